//! Rules out thousands of patterns against one long value, without walking it for each.
//!
//! A client can write a value that holds the clues of every pattern. A scan follows a pattern from all the places
//! that it has reached at once, and works out only once what patterns have in common.

use std::mem;
use std::ops::Range;

use foldhash::HashMap;
use regex_automata::util::look::{Look, LookMatcher};

use super::places::{Mask, Places};
use super::sketch::{ByteSet, Step};

pub struct Scan<'a> {
    pub value: &'a [u8],
    /// Where each of the 16 high halves of a byte occurs, and each low half.
    halves: [[Mask; 16]; 2],
    sets: HashMap<ByteSet, Mask>,
    looks: HashMap<u32, Mask>,
    /// Where each run looked for so far starts. The first is the empty run.
    runs: Vec<Places>,
    /// From a run and one more byte to the longer run.
    longer: HashMap<(usize, ByteSet), usize>,
    /// Where the last sketch could start and where each of its steps led, since the next one usually begins alike.
    span: Range<usize>,
    origin: Places,
    trail: Vec<(&'a Step, Places)>,
}

impl<'a> Scan<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        let mut halves = [(); 2].map(|()| [(); 16].map(|()| Mask::empty(value)));
        for (place, &byte) in value.iter().enumerate() {
            halves[0][usize::from(byte / 16)].insert(place);
            halves[1][usize::from(byte % 16)].insert(place);
        }
        let (sets, looks, longer, trail) = Default::default();
        let (span, origin) = (0..value.len(), Places::all(0..value.len()));
        Self { value, halves, sets, looks, runs: vec![origin.clone()], longer, span, origin, trail }
    }

    /// Where the first `literal` that starts at `from` or later ends.
    pub fn after_literal(&mut self, literal: &[u8], from: usize) -> Option<usize> {
        Some(self.starts(literal.iter().map(|&byte| ByteSet::of([byte]))).first_from(from)? + literal.len())
    }

    /// The soonest place at which a sketch can end, starting anywhere in `span`, to whose ends `^` and `$` hold.
    pub fn after_sketch(&mut self, steps: &'a [Step], span: Range<usize>) -> Option<usize> {
        if self.span != span {
            (self.span, self.origin, self.trail) = (span.clone(), Places::all(span), Vec::new());
        }
        let (origin, mut trail) = (mem::take(&mut self.origin), mem::take(&mut self.trail));
        trail.truncate(trail.iter().zip(steps).take_while(|((taken, _), step)| taken == step).count());
        for step in &steps[trail.len()..] {
            trail.push((step, self.take(step, trail.last().map_or(&origin, |(_, places)| places))));
        }
        let soonest = trail.last().map_or(&origin, |(_, places)| places).first_from(0);
        (self.origin, self.trail) = (origin, trail);
        soonest
    }

    fn take(&mut self, step: &Step, places: &Places) -> Places {
        match step {
            _ if places.is_empty() => Places::default(),
            Step::Run(run) => places.common(self.starts(run.iter().copied())).moved(run.len()),
            Step::Loop(set) => places.spread(self.set(*set)),
            Step::Look(Look::Start) => places.common(&Places::all(self.span.start..self.span.start)),
            Step::Look(Look::End) => places.common(&Places::all(self.span.end..self.span.end)),
            Step::Look(look) => places.within(self.look(*look), 0),
            Step::Either(choices) => Places::union(
                choices.iter().map(|steps| steps.iter().fold(places.clone(), |places, step| self.take(step, &places))),
            ),
        }
    }

    /// Each byte of the run narrows down the starts of the run before it.
    fn starts(&mut self, run: impl Iterator<Item = ByteSet>) -> &Places {
        let mut known = 0;
        for (offset, set) in run.enumerate() {
            if self.runs[known].is_empty() {
                break;
            }
            let longer = *self.longer.entry((known, set)).or_insert(self.runs.len());
            if longer == self.runs.len() {
                self.set(set);
                self.runs.push(self.runs[known].within(&self.sets[&set], offset));
            }
            known = longer;
        }
        &self.runs[known]
    }

    /// The places before a byte of the set.
    fn set(&mut self, set: ByteSet) -> &Mask {
        let [highs, lows] = &self.halves;
        self.sets.entry(set).or_insert_with(|| {
            let mut mask = Mask::empty(self.value);
            set.bytes().map(usize::from).for_each(|byte| mask.insert_common(&highs[byte / 16], &lows[byte % 16]));
            mask
        })
    }

    fn look(&mut self, look: Look) -> &Mask {
        self.looks.entry(look.as_repr()).or_insert_with(|| {
            let (mut mask, matcher) = (Mask::empty(self.value), LookMatcher::new());
            let holding = (0..=self.value.len()).filter(|&place| matcher.matches(look, self.value, place));
            holding.for_each(|place| mask.insert(place));
            mask
        })
    }
}
