//! Requests allowed and denied over time, in a fixed number of bins that widen as the log goes on.

use std::mem;

use crate::limit::MICROS_PER_SECOND;

const MAX_BINS: u64 = 480;
/// Widths in seconds, up to a day, after which they double. Each divides the next, so bins merge exactly.
const WIDTHS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 10_800, 21_600, 43_200, 86_400];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bin {
    pub allowed: u64,
    pub denied: u64,
}

impl Bin {
    pub fn requests(self) -> u64 {
        self.allowed + self.denied
    }

    fn plus(self, other: &Self) -> Self {
        Self { allowed: self.allowed + other.allowed, denied: self.denied + other.denied }
    }
}

#[derive(Debug)]
pub struct Timeline {
    /// The second at which the first bin begins: a multiple of the width.
    pub start: u64,
    pub width: u64,
    pub bins: Vec<Bin>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { start: 0, width: WIDTHS[0], bins: Vec::new() }
    }
}

impl Timeline {
    /// `time` never runs backwards.
    pub fn count(&mut self, time: u64, allowed: bool) {
        let second = time / MICROS_PER_SECOND;
        if self.bins.is_empty() {
            self.start = second;
        }
        while second >= self.start + MAX_BINS * self.width {
            self.widen();
        }
        self.add(second, Bin { allowed: allowed.into(), denied: (!allowed).into() });
    }

    pub fn end(&self) -> u64 {
        self.start + self.bins.len() as u64 * self.width
    }

    pub fn total(&self) -> Bin {
        self.bins.iter().fold(Bin::default(), Bin::plus)
    }

    /// Adds to the last bin or a later one.
    fn add(&mut self, second: u64, counts: Bin) {
        if second >= self.end() {
            self.bins.resize(((second - self.start) / self.width) as usize + 1, Bin::default());
        }
        if let Some(last) = self.bins.last_mut() {
            *last = last.plus(&counts);
        }
    }

    fn widen(&mut self) {
        let width = round_span(self.width + 1);
        let narrow = mem::replace(self, Self { start: self.start - self.start % width, width, bins: Vec::new() });
        (0..).zip(narrow.bins).for_each(|(position, bin)| self.add(narrow.start + position * narrow.width, bin));
    }
}

/// The shortest round span of at least `seconds`.
pub fn round_span(seconds: u64) -> u64 {
    let day = WIDTHS[WIDTHS.len() - 1];
    WIDTHS.into_iter().find(|&width| width >= seconds).unwrap_or(seconds.div_ceil(day).next_power_of_two() * day)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn each_request_ends_up_in_the_bin_of_its_time(gaps in vec((0..40_u32, 0..1_000_u64, any::<bool>()), 1..30)) {
            let (mut timeline, mut time, mut requests) = (Timeline::default(), 1_800_000_007_000_000, Vec::new());
            for (magnitude, gap, allowed) in gaps {
                time += gap << magnitude;
                timeline.count(time, allowed);
                requests.push((time / MICROS_PER_SECOND, allowed));
            }
            let mut expected = vec![Bin::default(); timeline.bins.len()];
            for (second, allowed) in requests {
                let bin = &mut expected[((second - timeline.start) / timeline.width) as usize];
                *if allowed { &mut bin.allowed } else { &mut bin.denied } += 1;
            }
            prop_assert!(expected.len() as u64 <= MAX_BINS);
            prop_assert_eq!(timeline.bins, expected);
        }
    }
}
