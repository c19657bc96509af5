//! Where byte sets, runs of them and assertions occur in one value. Each is worked out once, for all patterns.

use foldhash::HashMap;
use regex_automata::util::look::{Look, LookMatcher};

use super::places::{Mask, Places};
use super::sketch::Streak;

/// What may be kept about one value, whatever the rules: this many bytes, and more for each byte of the value.
const ROOM: usize = 16 << 20;
const ROOM_PER_BYTE: usize = 32;

/// A position in `run_starts`.
type RunId = usize;
const EMPTY_RUN: RunId = 0;

pub struct Occurrences<'a> {
    value: &'a [u8],
    /// By a byte's high four bits, and by its low four. A byte is where both its halves are, so 32 masks do for 256.
    high_halves: [Mask; 16],
    low_halves: [Mask; 16],
    streaks: HashMap<Streak, Mask>,
    looks: HashMap<u32, Mask>,
    run_starts: Vec<Places>,
    /// A trie, from a run and the streak after it to the longer run.
    longer_runs: HashMap<(RunId, Streak), RunId>,
    bytes_kept: usize,
}

impl<'a> Occurrences<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        let masks = || std::array::from_fn(|_| Mask::empty(value));
        let (mut high_halves, mut low_halves) = (masks(), masks());
        for (place, &byte) in value.iter().enumerate() {
            high_halves[usize::from(byte / 16)].insert(place);
            low_halves[usize::from(byte % 16)].insert(place);
        }
        let (streaks, looks, longer_runs, bytes_kept) = Default::default();
        let run_starts = vec![Places::between(0, value.len())];
        Self { value, high_halves, low_halves, streaks, looks, run_starts, longer_runs, bytes_kept }
    }

    pub fn is_full(&self) -> bool {
        self.bytes_kept > ROOM + ROOM_PER_BYTE * self.value.len()
    }

    /// Where the streaks start, one after the other: each narrows down the starts of those before it. `None` if that
    /// is nowhere, or there is no room to find out.
    pub fn of_run(&mut self, streaks: impl Iterator<Item = Streak>) -> Option<&Places> {
        let (mut run, mut length) = (EMPTY_RUN, 0);
        for streak @ (_, count) in streaks {
            let unused = self.run_starts.len();
            let longer = *self.longer_runs.entry((run, streak)).or_insert(unused);
            if longer == unused {
                self.of_streak(streak);
                let starts = self.run_starts[run].within(&self.streaks[&streak], length);
                self.bytes_kept += starts.bytes();
                self.run_starts.push(starts);
            }
            if self.run_starts[longer].is_empty() || self.is_full() {
                return None;
            }
            (run, length) = (longer, length + count);
        }
        Some(&self.run_starts[run])
    }

    /// Where the streak starts. A long one is made of its halves, so `.{4096}` takes a dozen masks.
    pub fn of_streak(&mut self, streak @ (set, count): Streak) -> &Mask {
        if !self.streaks.contains_key(&streak) {
            let mut mask = Mask::empty(self.value);
            if count == 1 {
                for byte in set.bytes().map(usize::from) {
                    mask.insert_common(&self.high_halves[byte / 16], &self.low_halves[byte % 16]);
                }
            } else {
                // The halves of an odd count overlap by a byte.
                mask = self.of_streak((set, count.div_ceil(2))).recurring_after(count / 2);
            }
            self.bytes_kept += mask.bytes();
            self.streaks.insert(streak, mask);
        }
        &self.streaks[&streak]
    }

    /// Where an assertion such as `\b` holds.
    pub fn of_look(&mut self, look: Look) -> &Mask {
        self.looks.entry(look.as_repr()).or_insert_with(|| {
            let (mut mask, matcher) = (Mask::empty(self.value), LookMatcher::new());
            let holding = (0..=self.value.len()).filter(|&place| matcher.matches(look, self.value, place));
            holding.for_each(|place| mask.insert(place));
            mask
        })
    }
}
