//! The literal text that every match of a pattern must hold.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::pattern::pieces;

/// Every match holds one of these literals, whatever its letter case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Clue {
    /// In lower case, and none empty.
    pub literals: Vec<Vec<u8>>,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Start,
    End,
    Anywhere,
}

impl Clue {
    fn literal(text: &[u8], is_first: bool, is_last: bool) -> Option<Self> {
        let place = match (is_first, is_last) {
            (true, _) => Place::Start,
            (_, true) => Place::End,
            _ => Place::Anywhere,
        };
        (!text.is_empty()).then(|| Self { literals: vec![text.to_ascii_lowercase()], place })
    }

    pub fn shortest(&self) -> usize {
        self.literals.iter().map(Vec::len).min().unwrap_or(0)
    }
}

pub fn of_wildcard(text: &str) -> Vec<Clue> {
    let last = text.matches('*').count();
    text.split('*').enumerate().filter_map(|(at, part)| Clue::literal(part.as_bytes(), at == 0, at == last)).collect()
}

pub fn of_regex(regex: &Hir) -> Vec<Clue> {
    let (mut clues, mut run, mut is_first) = (Vec::new(), Vec::new(), true);
    for piece in pieces(regex) {
        match piece.kind() {
            HirKind::Literal(literal) => run.extend_from_slice(&literal.0),
            HirKind::Class(class) if let Some(letter) = letter_in_either_case(class) => run.push(letter),
            kind => {
                clues.extend(Clue::literal(&std::mem::take(&mut run), std::mem::take(&mut is_first), false));
                clues.extend(inside(kind).into_iter().map(|clue| Clue { place: Place::Anywhere, ..clue }));
            }
        }
    }
    clues.extend(Clue::literal(&run, is_first, true));
    clues
}

fn inside(group: &HirKind) -> Vec<Clue> {
    match group {
        HirKind::Capture(capture) => of_regex(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => of_regex(&repetition.sub),
        HirKind::Alternation(choices) => {
            let best = |choice| Some(of_regex(choice).into_iter().max_by_key(Clue::shortest)?.literals);
            let literals = choices.iter().map(best).collect::<Option<Vec<_>>>();
            literals.map(|literals| Clue { literals: literals.concat(), place: Place::Anywhere }).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// `(?i)` turns each letter into such a class.
fn letter_in_either_case(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else { return None };
    let mut bytes = class.iter().flat_map(|range| range.start()..=range.end());
    let first = bytes.next()?;
    bytes.all(|other| other.eq_ignore_ascii_case(&first)).then_some(first)
}
