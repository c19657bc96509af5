//! One wildcard or regex, as two literal ends and the parts to find between them.

use std::sync::Arc;

use foldhash::HashMap;
use memchr::memmem;
use regex_syntax::hir::{self, Dot, Hir, HirKind, Look};
use smallvec::{SmallVec, smallvec};

use super::automaton::Automaton;
use super::scan::Scan;
use super::sketch::{self, Step};

#[derive(Debug, thiserror::Error)]
pub enum BadRegex {
    #[error("{0}; the syntax is RE2's, and a backslash before punctuation matches the character itself")]
    Syntax(String),
    #[error("a regex matches bytes; put `(?u)` before it to use Unicode classes")]
    Unicode,
    #[error("the regex is too large; use smaller repeat counts, or split it into several rules")]
    TooLarge,
}

/// `.` matches any byte, and classes such as `\d` are ASCII.
pub fn parse_regex(text: &str) -> Result<Hir, BadRegex> {
    const LONGEST: usize = 64 << 10;
    if text.len() > LONGEST {
        return Err(BadRegex::TooLarge);
    }
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).dot_matches_new_line(true).build();
    parser.parse(text).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => BadRegex::Syntax(error.kind().to_string()),
        regex_syntax::Error::Translate(error) => match error.kind() {
            hir::ErrorKind::UnicodeNotAllowed => BadRegex::Unicode,
            kind => BadRegex::Syntax(kind.to_string()),
        },
        error => BadRegex::Syntax(error.to_string()),
    })
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The prefix and then the suffix, in one allocation.
    ends: Box<[u8]>,
    prefix_length: usize,
    /// To be found in this order, with any bytes around them. A regex holds on to an end by `^` or `$`.
    parts: SmallVec<[Part; 1]>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(Box<[u8]>),
    Regex(Arc<Compiled>),
}

#[derive(Debug)]
struct Compiled {
    automaton: Automaton,
    sketch: Vec<Step>,
}

/// Compiles each part once. Large sets of regexes mostly differ in their literals, which need no compiling.
#[derive(Default)]
pub struct Automata(HashMap<String, Arc<Compiled>>);

impl Automata {
    fn get(&mut self, regex: &Hir) -> Result<Arc<Compiled>, BadRegex> {
        // `Display` would not do: it writes `(?:a+)?` as it does `a+?`.
        let text = format!("{regex:?}");
        if let Some(built) = self.0.get(&text) {
            return Ok(built.clone());
        }
        // The automaton comes first, since it refuses what is too large.
        let compiled = Compiled { automaton: Automaton::new(regex)?, sketch: sketch::of(regex) };
        Ok(self.0.entry(text).or_insert(compiled.into()).clone())
    }
}

impl Part {
    /// What follows the match that ends soonest, which leaves the most for the next part.
    fn skip<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        let end = match self {
            Self::Literal(literal) => memmem::find(value, literal)? + literal.len(),
            Self::Regex(regex) => regex.automaton.find(value)?.offset(),
        };
        value.get(end..)
    }

    fn literal(&self) -> Option<&[u8]> {
        if let Self::Literal(literal) = self { Some(literal) } else { None }
    }
}

impl Pattern {
    fn new(prefix: &[u8], parts: SmallVec<[Part; 1]>, suffix: &[u8]) -> Self {
        Self { ends: [prefix, suffix].concat().into(), prefix_length: prefix.len(), parts }
    }

    /// `text` has at least one `*`.
    pub fn wildcard(text: &str) -> Self {
        let mut parts = text.split('*').map(str::as_bytes);
        let (prefix, suffix) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
        Self::new(
            prefix,
            parts.filter(|part| !part.is_empty()).map(|part| Part::Literal(part.into())).collect(),
            suffix,
        )
    }

    /// Splits the regex at each `.*`, which leaves parts that are plain text, or that many regexes share.
    pub fn regex(regex: &Hir, automata: &mut Automata) -> Result<Self, BadRegex> {
        let unsplit =
            |automata: &mut Automata| Ok(Self::new(&[], smallvec![Part::Regex(automata.get(&whole(regex))?)], &[]));
        let mut rest = pieces(regex);
        // An assertion such as `\b` has to see the bytes beside it.
        if rest.iter().any(|piece| !piece.properties().look_set().is_empty()) {
            return unsplit(automata);
        }
        let (mut prefix, mut suffix): (&[u8], &[u8]) = (&[], &[]);
        if let Some(HirKind::Literal(literal)) = rest.first().map(Hir::kind) {
            (prefix, rest) = (&literal.0, &rest[1..]);
        }
        if let Some(HirKind::Literal(literal)) = rest.last().map(Hir::kind) {
            (suffix, rest) = (&literal.0, &rest[..rest.len() - 1]);
        }
        let mut parts = SmallVec::new();
        for stretch in between_gaps(rest) {
            match stretch.kind() {
                HirKind::Empty | HirKind::Look(_) => {}
                HirKind::Literal(literal) => parts.push(Part::Literal(literal.0.clone())),
                _ => match automata.get(&stretch)? {
                    part if part.automaton.is_table() => parts.push(Part::Regex(part)),
                    // Only a table finds the match that ends soonest.
                    _ => return unsplit(automata),
                },
            }
        }
        Ok(Self::new(prefix, parts, suffix))
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let between = self.between_ends(value);
        between.and_then(|between| self.parts.iter().try_fold(between, |rest, part| part.skip(rest))).is_some()
    }

    /// True wherever [`Self::matches`] is, and elsewhere only if a sketch is loose or the scan has given up.
    pub fn may_match<'a>(&'a self, scan: &mut Scan<'a>) -> bool {
        let Some(between) = self.between_ends(scan.value) else { return false };
        if scan.has_given_up() {
            return true;
        }
        let (start, end) = (self.prefix_length, self.prefix_length + between.len());
        let reached = self.parts.iter().try_fold(start, |from, part| match part {
            Part::Literal(literal) => scan.after_literal(literal, from),
            Part::Regex(regex) => scan.after_sketch(&regex.sketch, from..end),
        });
        reached.is_some_and(|reached| reached <= end) || scan.has_given_up()
    }

    fn between_ends<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        let (prefix, suffix) = self.ends.split_at(self.prefix_length);
        value.strip_prefix(prefix)?.strip_suffix(suffix)
    }

    /// About how many times longer than a table it can take over a byte.
    pub fn slowness(&self) -> usize {
        const LAZY: usize = 100;
        if matches!(&self.parts[..], [Part::Regex(regex)] if !regex.automaton.is_table()) { LAZY } else { 1 }
    }

    /// Whether it is made of literals and gaps that take anything, as every wildcard is.
    pub fn is_wildcard(&self) -> bool {
        self.parts.iter().all(|part| part.literal().is_some())
    }

    /// Its literals, with a byte that no text holds in each gap. A wildcard that matches this can only have matched
    /// those bytes with a `*`, and so matches everything that this pattern does.
    pub fn outline(&self) -> Vec<u8> {
        let (prefix, suffix) = self.ends.split_at(self.prefix_length);
        let literals = self.parts.iter().filter_map(Part::literal);
        [prefix].into_iter().chain(literals).chain([suffix]).collect::<Vec<_>>().join(&0xFF)
    }
}

/// The regex, matching only a whole value.
pub fn whole(regex: &Hir) -> Hir {
    Hir::concat(vec![Hir::look(Look::Start), regex.clone(), Hir::look(Look::End)])
}

/// What a regex is a sequence of, without the `^` and `$` that a match of the whole value implies.
pub fn pieces(regex: &Hir) -> &[Hir] {
    let pieces = match regex.kind() {
        HirKind::Concat(pieces) => pieces,
        _ => std::slice::from_ref(regex),
    };
    let pieces = pieces.strip_prefix(&[Hir::look(Look::Start)]).unwrap_or(pieces);
    pieces.strip_suffix(&[Hir::look(Look::End)]).unwrap_or(pieces)
}

/// The stretches around each `.*` or `.+`, the first with a `^` and the last with a `$`.
fn between_gaps(pieces: &[Hir]) -> Vec<Hir> {
    let (mut stretches, mut open) = (Vec::new(), vec![Hir::look(Look::Start)]);
    for piece in pieces {
        let bare = if let HirKind::Capture(capture) = piece.kind() { &capture.sub } else { piece };
        match bare.kind() {
            HirKind::Repetition(gap) if gap.min <= 1 && gap.max.is_none() && *gap.sub == Hir::dot(Dot::AnyByte) => {
                open.extend((gap.min == 1).then(|| Hir::dot(Dot::AnyByte)));
                stretches.push(Hir::concat(std::mem::take(&mut open)));
            }
            _ => open.push(piece.clone()),
        }
    }
    open.push(Hir::look(Look::End));
    stretches.push(Hir::concat(open));
    stretches
}
