//! The most frequent events of the last few minutes, in fixed memory.
//!
//! Each minute is a Space-Saving summary that evicts in batches. It never loses a key that makes up more than one
//! in `capacity` of that minute's events, and it never counts an event that it was not given.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;

use crate::clock::Now;
use crate::limit::Unit;
use crate::store::Key;

/// The current minute counts as one.
pub const MINUTES: u64 = 5;

pub struct Ranking<T> {
    capacity: usize,
    examples_per_key: usize,
    /// Oldest first.
    minutes: VecDeque<Minute<T>>,
}

struct Minute<T> {
    number: u64,
    /// Each with the most that it can have counted before it was last evicted.
    rows: HashMap<Key, (u64, Row<T>)>,
    /// The most that any key without a row can have counted.
    floor: u64,
}

pub struct Row<T> {
    pub key: Key,
    pub count: u64,
    /// Whether the count comes from a sample, or may have missed some events.
    pub estimated: bool,
    /// In microseconds since 1970.
    pub last_seen: u64,
    /// Distinct, the newest first.
    pub examples: Vec<T>,
}

impl<T: Clone + PartialEq> Ranking<T> {
    pub fn new(capacity: usize, examples_per_key: usize) -> Self {
        Self { capacity, examples_per_key, minutes: VecDeque::new() }
    }

    pub fn add(&mut self, key: Key, example: T, weight: u64, now: Now) {
        let examples_per_key = self.examples_per_key;
        if let Some(row) = self.count(key, weight, now) {
            row.remember(example, examples_per_key);
        }
    }

    /// Counts an event, and leaves the examples to the caller.
    pub fn count(&mut self, key: Key, weight: u64, now: Now) -> Option<&mut Row<T>> {
        self.advance(now);
        let minute = self.minutes.back_mut()?;
        if minute.rows.len() >= 2 * self.capacity {
            minute.keep_largest(self.capacity);
        }
        let (missed, row) = minute.rows.entry(key).or_insert_with(|| (minute.floor, Row::new(key)));
        row.add(weight, weight > 1 || *missed > 0, now.utc);
        Some(row)
    }

    /// The largest counts first.
    pub fn top(&mut self, count: usize, now: Now) -> Vec<Row<T>> {
        self.advance(now);
        let mut merged = HashMap::default();
        for (_, row) in self.minutes.iter().flat_map(|minute| minute.rows.values()) {
            let sum = merged.entry(row.key).or_insert_with(|| Row::new(row.key));
            sum.add(row.count, row.estimated, row.last_seen);
            row.examples.iter().rev().for_each(|example| sum.remember(example, self.examples_per_key));
        }
        let mut rows: Vec<_> = merged.into_values().collect();
        rows.sort_unstable_by_key(|row| (Reverse(row.count), row.key));
        let may_be_evicted =
            |key| self.minutes.iter().any(|minute| minute.floor > 0 && !minute.rows.contains_key(&key));
        let owned = |Row { key, count, estimated, last_seen, examples }: Row<&T>| {
            let (estimated, examples) = (estimated || may_be_evicted(key), examples.into_iter().cloned().collect());
            Row { key, count, estimated, last_seen, examples }
        };
        rows.into_iter().take(count).map(owned).collect()
    }

    /// Opens the current minute, and forgets those that are too old.
    pub fn advance(&mut self, now: Now) {
        let number = now.steady / Unit::Minute.micros();
        if self.minutes.back().is_none_or(|minute| minute.number < number) {
            self.minutes.retain(|minute| minute.number + MINUTES > number);
            self.minutes.push_back(Minute { number, rows: HashMap::default(), floor: 0 });
        }
    }
}

impl<T> Minute<T> {
    fn keep_largest(&mut self, count: usize) {
        let mut bounds: Vec<_> = self.rows.values().map(|(missed, row)| missed + row.count).collect();
        self.floor = *bounds.select_nth_unstable_by_key(count, |&bound| Reverse(bound)).1;
        self.rows.retain(|_, (missed, row)| *missed + row.count > self.floor);
    }
}

impl<T: PartialEq> Row<T> {
    fn new(key: Key) -> Self {
        Self { key, count: 0, estimated: false, last_seen: 0, examples: Vec::with_capacity(1) }
    }

    fn add(&mut self, count: u64, estimated: bool, seen: u64) {
        self.count += count;
        self.estimated |= estimated;
        self.last_seen = seen;
    }

    fn remember(&mut self, example: T, at_most: usize) {
        self.examples.retain(|known| *known != example);
        self.examples.truncate(at_most - 1);
        self.examples.insert(0, example);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn key(number: u32) -> Key {
        Key(u128::from(number).to_le_bytes())
    }

    fn minute(number: u64) -> Now {
        Now::at(number * Unit::Minute.micros())
    }

    #[test]
    fn counts_add_up_across_recent_minutes_and_old_ones_are_forgotten() {
        let mut ranking = Ranking::new(8, 2);
        for (at, number, example) in [(0, 1, "a"), (0, 1, "b"), (0, 1, "a"), (3, 2, "x"), (3, 2, "x"), (4, 1, "c")] {
            ranking.add(key(number), example, 1, minute(at));
        }
        let mut top = |at| -> Vec<_> {
            ranking.top(9, minute(at)).into_iter().map(|row| (row.count, row.estimated, row.examples)).collect()
        };
        assert_eq!(top(4), [(4, false, vec!["c", "a"]), (2, false, vec!["x"])]);
        assert_eq!(top(5), [(2, false, vec!["x"]), (1, false, vec!["c"])]);
        assert_eq!(top(9), []);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn no_frequent_key_is_lost_and_no_count_is_off_by_more_than_its_share(
            events in vec((prop_oneof![0..4_u32, any::<u32>()], 1..3_u64), 0..600),
        ) {
            const CAPACITY: usize = 16;
            let (mut ranking, mut truth) = (Ranking::new(CAPACITY, 1), HashMap::<_, u64>::default());
            for (number, weight) in events {
                ranking.add(key(number), (), weight, minute(0));
                *truth.entry(key(number)).or_default() += weight;
            }
            let (top, share) = (ranking.top(usize::MAX, minute(0)), truth.values().sum::<u64>() / CAPACITY as u64);
            prop_assert!(top.len() <= 2 * CAPACITY);
            for (key, count) in truth {
                let row = top.iter().find(|row| row.key == key);
                prop_assert!((count.saturating_sub(share)..=count).contains(&row.map_or(0, |row| row.count)));
                prop_assert!(row.is_none_or(|row| row.estimated || row.count == count));
            }
        }
    }
}
