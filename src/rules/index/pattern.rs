//! One wildcard or regex, as two literal ends and what lies between them.

use std::sync::Arc;

use memchr::memmem;
use regex_syntax::hir::{self, Dot, Hir, HirKind, Look};

use super::automaton::{Automata, Automaton};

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
    middle: Middle,
}

#[derive(Clone, Debug)]
enum Middle {
    /// These, in order, with any bytes around them.
    Parts(Box<[Box<[u8]>]>),
    Regex(Arc<Automaton>),
}

impl Pattern {
    fn new(prefix: &[u8], middle: Middle, suffix: &[u8]) -> Self {
        Self { ends: [prefix, suffix].concat().into(), prefix_length: prefix.len(), middle }
    }

    /// `text` has at least one `*`.
    pub fn wildcard(text: &str) -> Self {
        let mut parts = text.split('*').map(str::as_bytes);
        let (prefix, suffix) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
        Self::new(prefix, Middle::Parts(parts.filter(|part| !part.is_empty()).map(Box::from).collect()), suffix)
    }

    pub fn regex(regex: &Hir, automata: &mut Automata) -> Result<Self, BadRegex> {
        let mut rest = pieces(regex);
        let (mut prefix, mut suffix): (&[u8], &[u8]) = (&[], &[]);
        // An assertion such as `\b` has to see the bytes beside it.
        if rest.iter().all(|piece| piece.properties().look_set().is_empty()) {
            if let Some(HirKind::Literal(literal)) = rest.first().map(Hir::kind) {
                (prefix, rest) = (&literal.0, &rest[1..]);
            }
            if let Some(HirKind::Literal(literal)) = rest.last().map(Hir::kind) {
                (suffix, rest) = (&literal.0, &rest[..rest.len() - 1]);
            }
        }
        let middle = match rest {
            [only] if is_anything(only) => Middle::Parts([].into()),
            _ => Middle::Regex(automata.get(&Hir::concat(rest.to_vec()))?),
        };
        Ok(Self::new(prefix, middle, suffix))
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let (prefix, suffix) = self.ends.split_at(self.prefix_length);
        let Some(between) = value.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)) else { return false };
        match &self.middle {
            Middle::Parts(parts) => parts
                .iter()
                .try_fold(between, |rest, part| rest.get(memmem::find(rest, part)? + part.len()..))
                .is_some(),
            Middle::Regex(automaton) => automaton.find(between).is_some(),
        }
    }

    /// Whether it is made of literals and gaps that take anything, as every wildcard is.
    pub fn is_wildcard(&self) -> bool {
        matches!(self.middle, Middle::Parts(_))
    }

    /// Its literals, with a byte that no text holds in each gap. A wildcard that matches this can only have matched
    /// those bytes with a `*`, and so matches everything that this pattern does.
    pub fn outline(&self) -> Vec<u8> {
        let (prefix, suffix) = self.ends.split_at(self.prefix_length);
        let parts = match &self.middle {
            Middle::Parts(parts) => &parts[..],
            Middle::Regex(_) => &[],
        };
        [prefix].into_iter().chain(parts.iter().map(AsRef::as_ref)).chain([suffix]).collect::<Vec<_>>().join(&0xFF)
    }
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

fn is_anything(regex: &Hir) -> bool {
    matches!(regex.kind(), HirKind::Repetition(any) if any.min == 0 && any.max.is_none() && *any.sub == Hir::dot(Dot::AnyByte))
}
