//! A regex as steps simple enough for a [`Scan`](super::scan::Scan) to take from many places at once.
//!
//! A sketch matches all that its regex does. It matches more only where it is loose: a group repeated without bound
//! counts as any run of the bytes in it, and a Unicode class takes every character beyond ASCII.

use regex_automata::util::look::Look;
use regex_syntax::hir::{Class, Hir, HirKind};

/// With more steps than this, the automaton is the quicker way through a value.
const MOST_STEPS: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// A fixed number of bytes: `ab\d{3}` is three streaks.
    Run(Vec<Streak>),
    /// Any number of bytes of the set.
    Loop(ByteSet),
    Either(Vec<Vec<Step>>),
    Look(Look),
}

/// So many bytes in a row, all of one set.
pub type Streak = (ByteSet, usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ByteSet([u64; 4]);

impl ByteSet {
    pub fn of(bytes: impl IntoIterator<Item = u8>) -> Self {
        let mut set = Self::default();
        bytes.into_iter().for_each(|byte| set.0[usize::from(byte / 64)] |= 1 << (byte % 64));
        set
    }

    pub fn bytes(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |byte| self.0[usize::from(byte / 64)] & (1 << (byte % 64)) != 0)
    }
}

/// No steps, which rule nothing out, if it would take too many.
pub fn of(regex: &Hir) -> Vec<Step> {
    let steps = sequence([regex]);
    if count(&steps) <= MOST_STEPS { steps } else { Vec::new() }
}

fn count(steps: &[Step]) -> usize {
    let inside = |step: &Step| match step {
        Step::Either(choices) => choices.iter().map(|choice| count(choice)).sum(),
        _ => 0,
    };
    steps.len() + steps.iter().map(inside).sum::<usize>()
}

fn sequence<'a>(regexes: impl IntoIterator<Item = &'a Hir>) -> Vec<Step> {
    let mut steps = Vec::new();
    regexes.into_iter().for_each(|regex| append(regex, &mut steps));
    steps
}

fn append(regex: &Hir, steps: &mut Vec<Step>) {
    match regex.kind() {
        HirKind::Literal(literal) => literal.0.iter().for_each(|&byte| append_byte(ByteSet::of([byte]), steps)),
        HirKind::Class(Class::Bytes(_)) => append_byte(bytes_in(regex), steps),
        HirKind::Class(Class::Unicode(_)) => {
            // The first byte of a character, and then UTF-8's continuation bytes.
            append_byte(bytes_in(regex), steps);
            steps.push(Step::Loop(ByteSet::of(0x80..=0xBF)));
        }
        HirKind::Look(look) => steps.extend(Look::from_repr(look.as_repr()).map(Step::Look)),
        HirKind::Alternation(choices) => steps.push(Step::Either(choices.iter().map(|one| sequence([one])).collect())),
        HirKind::Repetition(repetition) => {
            (0..repetition.min).for_each(|_| append(&repetition.sub, steps));
            let Some(max) = repetition.max else { return steps.push(Step::Loop(bytes_in(regex))) };
            // Optional batches of 1, 2, 4 and so on add up to any count.
            let (mut left, mut batch) = ((max - repetition.min) as usize, 1);
            while left > 0 {
                steps.push(Step::Either(vec![Vec::new(), sequence(std::iter::repeat_n(&*repetition.sub, batch))]));
                left -= batch;
                batch = left.min(2 * batch);
            }
        }
        kind @ (HirKind::Empty | HirKind::Capture(_) | HirKind::Concat(_)) => {
            kind.subs().iter().for_each(|sub| append(sub, steps));
        }
    }
}

fn append_byte(set: ByteSet, steps: &mut Vec<Step>) {
    let Some(Step::Run(streaks)) = steps.last_mut() else { return steps.push(Step::Run(vec![(set, 1)])) };
    match streaks.last_mut() {
        Some((last, count)) if *last == set => *count += 1,
        _ => streaks.push((set, 1)),
    }
}

/// Every byte that a match can hold.
fn bytes_in(regex: &Hir) -> ByteSet {
    match regex.kind() {
        HirKind::Literal(literal) => ByteSet::of(literal.0.iter().copied()),
        HirKind::Class(Class::Bytes(class)) => ByteSet::of(class.iter().flat_map(|range| range.start()..=range.end())),
        HirKind::Class(Class::Unicode(class)) => {
            let characters = class.iter().flat_map(|range| range.start()..=range.end());
            ByteSet::of(characters.take_while(char::is_ascii).map(|ascii| ascii as u8).chain(0x80..=0xFF))
        }
        kind => ByteSet::of(kind.subs().iter().flat_map(|sub| bytes_in(sub).bytes())),
    }
}
