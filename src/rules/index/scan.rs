//! Rules out thousands of patterns against one long value, without walking it for each.
//!
//! A client can write a value that holds the clues of every pattern. A scan follows a pattern from all the places
//! that it has reached at once, and works out only once what patterns have in common. On `ab-1-c-1`, the steps of
//! `[a-z]+-1-` lead from every place to 1, 2 and 6, and from those to 5 alone.

use std::ops::Range;

use regex_automata::util::look::Look;

use super::occurrences::Occurrences;
use super::places::Places;
use super::sketch::{ByteSet, Step};

pub struct Scan<'a> {
    pub value: &'a [u8],
    occurrences: Occurrences<'a>,
    /// The part of the value that the last sketch was followed in, and every place of it.
    span: Range<usize>,
    origin: Places,
    /// The last sketch's steps and where each led, since the next sketch usually begins alike.
    trail: Vec<(&'a Step, Places)>,
}

impl<'a> Scan<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        let (span, origin) = (0..value.len(), Places::between(0, value.len()));
        Self { value, occurrences: Occurrences::new(value), span, origin, trail: Vec::new() }
    }

    /// Once out of memory it finds nothing, and so can rule nothing out.
    pub fn has_given_up(&self) -> bool {
        self.occurrences.is_full()
    }

    /// Where the first `literal` that starts at `from` or later ends.
    pub fn after_literal(&mut self, literal: &[u8], from: usize) -> Option<usize> {
        let starts = self.occurrences.of_run(literal.iter().map(|&byte| (ByteSet::of([byte]), 1)))?;
        Some(starts.first_from(from)? + literal.len())
    }

    /// The soonest place at which a sketch can end, starting anywhere in `span`, to whose ends `^` and `$` hold.
    pub fn after_sketch(&mut self, steps: &'a [Step], span: Range<usize>) -> Option<usize> {
        if self.span != span {
            self.origin = Places::between(span.start, span.end);
            self.span = span;
            self.trail.clear();
        }
        let Self { occurrences, span, origin, trail, .. } = self;
        let shared = trail.iter().zip(steps).take_while(|((taken, _), step)| taken == step).count();
        trail.truncate(shared);
        for step in &steps[shared..] {
            let reached = trail.last().map_or(&*origin, |(_, places)| places);
            trail.push((step, take(step, reached, span, occurrences)));
        }
        trail.last().map_or(&*origin, |(_, places)| places).first_from(0)
    }
}

/// Every place that the step leads to from one of `places`.
fn take(step: &Step, places: &Places, span: &Range<usize>, occurrences: &mut Occurrences) -> Places {
    match step {
        _ if places.is_empty() => Places::default(),
        Step::Run(streaks) => match occurrences.of_run(streaks.iter().copied()) {
            Some(starts) => places.common(starts).moved(streaks.iter().map(|(_, count)| count).sum()),
            None => Places::default(),
        },
        Step::Loop(set) => places.spread(occurrences.of_streak((*set, 1))),
        Step::Look(Look::Start) => places.common(&Places::between(span.start, span.start)),
        Step::Look(Look::End) => places.common(&Places::between(span.end, span.end)),
        Step::Look(look) => places.within(occurrences.of_look(*look), 0),
        Step::Either(choices) => {
            Places::union(choices.iter().map(|steps| {
                steps.iter().fold(places.clone(), |reached, step| take(step, &reached, span, occurrences))
            }))
        }
    }
}
