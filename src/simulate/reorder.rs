//! Putting requests back in the order in which they began. A log has them in the order in which they ended.
//!
//! The wait is counted in lines and not in time, so that memory is bounded and one wild time holds up nothing.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

/// Fewer lines wait if their values would take more than this many bytes each, on average.
const BYTES_PER_LINE: usize = 256;

pub struct Reorder {
    /// Each request's time, and where its values lie.
    waiting: Vec<(u64, Range<usize>)>,
    values: Vec<u8>,
    lines_kept: usize,
    order: Order,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// The times of the first and last requests.
    pub first: Option<u64>,
    pub last: u64,
    /// Requests that came after a later one had been released, and so took its time.
    pub late: u64,
    /// The furthest that one of them was moved, in microseconds.
    pub most_late: u64,
}

impl Reorder {
    pub fn new(lines_kept: usize) -> Self {
        Self { waiting: Vec::new(), values: Vec::new(), lines_kept, order: Order::default() }
    }

    /// Takes a request, and now and then gives `release` the earliest ones. Their times never run backwards.
    pub fn push<E>(
        &mut self,
        time: u64,
        values: &[u8],
        release: &mut impl FnMut(u64, Bytes) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.values.len();
        self.values.extend_from_slice(values);
        self.waiting.push((time, start..self.values.len()));
        if self.waiting.len() / 2 >= self.lines_kept || self.values.len() / 2 >= self.lines_kept * BYTES_PER_LINE {
            self.release_earliest(self.waiting.len().div_ceil(2), release)?;
        }
        Ok(())
    }

    pub fn finish<E>(mut self, release: &mut impl FnMut(u64, Bytes) -> Result<(), E>) -> Result<Order, E> {
        self.release_earliest(self.waiting.len(), release).map(|()| self.order)
    }

    /// Sorting in batches costs a fraction of what a heap would, since the lines are nearly in order already.
    fn release_earliest<E>(
        &mut self,
        count: usize,
        release: &mut impl FnMut(u64, Bytes) -> Result<(), E>,
    ) -> Result<(), E> {
        self.waiting.sort_by_key(|&(time, _)| time);
        let fresh = Vec::with_capacity(self.values.len());
        let values = Bytes::from(mem::replace(&mut self.values, fresh));
        let order = &mut self.order;
        for (time, range) in self.waiting.drain(..count) {
            order.first.get_or_insert(time);
            order.last = order.last.max(time);
            order.late += u64::from(time < order.last);
            order.most_late = order.most_late.max(order.last - time);
            release(order.last, values.slice(range))?;
        }
        for (_, range) in &mut self.waiting {
            let start = self.values.len();
            self.values.extend_from_slice(&values[range.clone()]);
            *range = start..self.values.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn reordered(lines_kept: usize, times: &[u64]) -> (Vec<(u64, u8)>, Order) {
        let (mut reorder, mut released) = (Reorder::new(lines_kept), Vec::new());
        let mut release = |time, values: Bytes| {
            released.push((time, values[0]));
            Ok::<_, ()>(())
        };
        (0..).zip(times).for_each(|(line, &time)| reorder.push(time, &[line], &mut release).unwrap());
        let order = reorder.finish(&mut release).unwrap();
        (released, order)
    }

    #[test]
    fn a_line_too_late_is_counted_and_takes_the_time_reached() {
        let (released, order) = reordered(1, &[10, 20, 30, 5]);
        assert_eq!(released, [(10, 0), (20, 1), (20, 3), (30, 2)]);
        assert_eq!(order, Order { first: Some(10), last: 30, late: 1, most_late: 15 });
    }

    #[test]
    fn one_time_far_ahead_makes_no_other_line_late() {
        assert_eq!(reordered(2, &[1, 999, 2, 3, 4, 5, 6, 7, 8]).1.late, 0);
    }

    #[test]
    fn long_values_do_not_pile_up() {
        let mut reorder = Reorder::new(1_000);
        for time in 0..100 {
            reorder.push(time, &[0; 60_000], &mut |_, _| Ok::<_, ()>(())).unwrap();
            assert!(reorder.values.len() < 2_000 * BYTES_PER_LINE);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn lines_overtaken_by_no_more_than_are_kept_come_out_sorted(durations in vec(0..=8_u64, 0..200)) {
            let times: Vec<_> = (100..).zip(durations).map(|(end, duration)| end - duration).collect();
            let mut expected: Vec<_> = times.iter().copied().zip(0..).collect();
            expected.sort();
            prop_assert_eq!(reordered(8, &times).0, expected);
        }
    }
}
