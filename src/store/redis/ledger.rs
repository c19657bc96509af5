//! The tokens that Redis has yet to be told of: those admitted without it, and those it took in vain.
//!
//! An entry is two states of one bucket, the one Redis is believed to hold and the one it should hold. Both go on
//! refilling, and what is owed is the gap between them. So it shrinks as it would have in Redis, and ends with its
//! window: a client that kept to its rate through a long outage is not charged for all of it at once.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::call::{RedisCall, charged};
use crate::bucket::{Charge, State};
use crate::clock::Now;
use crate::limit::{Limit, MAX_COUNT, MICROS_PER_SECOND};
use crate::store::Key;

/// How far Redis's clock may be ahead without a bucket's repayment seeming stale to it.
const CLOCK_SLACK_SECONDS: u64 = 60;

/// A tree, because a hash table would hold up every call while it grew.
pub struct Ledger {
    entries: BTreeMap<Key, Entry>,
    max_entries: usize,
}

#[derive(Clone, Copy)]
pub struct Entry {
    limit: Limit,
    keep_spending: bool,
    believed: State,
    actual: State,
    /// Redis missed a cost-0 check.
    checked: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LedgerFull;

impl Ledger {
    pub fn new(max_entries: usize) -> Self {
        Self { entries: BTreeMap::new(), max_entries }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn record(&mut self, key: Key, mut news: Entry, now: Now) -> Result<(), LedgerFull> {
        if news.is_settled(now) {
            return Ok(());
        }
        if let Some(entry) = self.entries.get_mut(&key) {
            (entry.limit, entry.keep_spending) = (news.limit, news.keep_spending);
            entry.checked |= news.checked;
            let owed = news.owed(now);
            // Lowering one state rather than raising the other loses nothing at the brim.
            let state = if owed > 0 { &mut entry.actual } else { &mut entry.believed };
            *state = charged(*state, news.charge(owed.abs()), now);
            return Ok(());
        }
        // Keys are hashes, so looking at two neighbours of each newcomer sweeps the whole ledger in time.
        let neighbours = self.entries.range_mut((Excluded(key), Unbounded)).take(2);
        let settled: Vec<_> = neighbours.filter_map(|(key, entry)| entry.is_settled(now).then_some(*key)).collect();
        settled.iter().for_each(|key| _ = self.entries.remove(key));
        if self.entries.len() >= self.max_entries {
            return Err(LedgerFull);
        }
        self.entries.insert(key, news);
        Ok(())
    }

    /// Takes out the call that brings one bucket up to date, if it needs any.
    pub fn repayment(&mut self, key: &Key, now: Now) -> Option<RedisCall> {
        self.entries.remove(key)?.repayment(*key, now)
    }

    /// Takes out the next call that brings a bucket up to date.
    pub fn next_repayment(&mut self, now: Now) -> Option<RedisCall> {
        std::iter::from_fn(|| self.entries.pop_first()).find_map(|(key, entry)| entry.repayment(key, now))
    }
}

impl Entry {
    pub fn new(charge: &Charge, believed: State, actual: State) -> Self {
        Self { limit: charge.limit, keep_spending: charge.keep_spending, believed, actual, checked: false }
    }

    pub fn checked(self, checked: bool) -> Self {
        Self { checked, ..self }
    }

    fn charge(&self, tokens: i64) -> Charge {
        Charge { keep_spending: self.keep_spending, ..forced(self.limit, tokens) }
    }

    /// Tokens to take from Redis, or to give to it if negative.
    fn owed(&mut self, now: Now) -> i64 {
        [self.believed, self.actual] = [self.believed, self.actual].map(|state| charged(state, self.charge(0), now));
        self.believed.balance - self.actual.balance
    }

    fn is_settled(&mut self, now: Now) -> bool {
        self.owed(now) == 0 && !self.checked
    }

    fn repayment(mut self, key: Key, now: Now) -> Option<RedisCall> {
        let owed = self.owed(now);
        let charge = Charge { check: self.checked, ..self.charge(owed) };
        // It may reach Redis much later, when its window is over or its tokens would have come back.
        let mut expires = self.believed.full_at.max(self.actual.full_at);
        if !self.limit.is_window() {
            let left = u64::from(expires).saturating_sub(now.steady / MICROS_PER_SECOND);
            expires = (now.utc / MICROS_PER_SECOND + left + CLOCK_SLACK_SECONDS).try_into().unwrap_or(u32::MAX);
        }
        charge.changes_state().then(|| RedisCall::errand(key, charge, expires))
    }
}

/// Takes `tokens` with or without room, or gives them back if negative.
pub fn forced(limit: Limit, tokens: i64) -> Charge {
    let count = tokens.unsigned_abs().min(MAX_COUNT);
    let (cost, refund) = if tokens < 0 { (0, count) } else { (count, 0) };
    Charge { reported: cost, refund, overdraft: Some(true), ..Charge::new(limit, cost) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::{Rate, Unit};

    /// On a minute's boundary.
    const START: u64 = 1_800_000_000;
    const KEY: Key = Key([1; 16]);

    fn at(second: u64) -> Now {
        Now::at((START + second) * MICROS_PER_SECOND)
    }

    fn one_a_second(burst: u64) -> Limit {
        Limit::bucket(Rate::new(1, MICROS_PER_SECOND.into()).unwrap(), burst)
    }

    /// Redis missed the taking of `tokens` from a bucket of which `spent` were gone.
    fn missed(limit: Limit, spent: i64, tokens: i64, second: u64) -> Entry {
        let believed = charged(State::default(), forced(limit, spent), at(second));
        Entry::new(&forced(limit, 0), believed, charged(believed, forced(limit, tokens), at(second)))
    }

    fn owed(entries: &[Entry], second: u64) -> i64 {
        let mut ledger = Ledger::new(1);
        entries.iter().for_each(|entry| ledger.record(KEY, *entry, Now::at(entry.actual.updated)).unwrap());
        ledger.repayment(&KEY, at(second)).map_or(0, |call| call.charges[0].cost as i64 - call.charges[0].refund as i64)
    }

    #[test]
    fn a_debt_shrinks_only_once_redis_would_have_been_full() {
        let entry = missed(one_a_second(100), 20, 30, 0);
        assert_eq!([0, 20, 35, 50].map(|second| owed(&[entry], second)), [30, 30, 15, 0]);
    }

    #[test]
    fn a_client_that_kept_to_its_rate_owes_one_burst_at_most() {
        let entries: Vec<_> = (0..600).map(|second| missed(one_a_second(10), 9, 1, second)).collect();
        assert_eq!(owed(&entries, 599), 10);
    }

    #[test]
    fn what_redis_took_in_vain_is_set_against_what_it_missed() {
        let limit = one_a_second(100);
        assert_eq!(owed(&[missed(limit, 0, 3, 0), missed(limit, 8, -8, 0)], 0), -5);
    }

    #[test]
    fn a_debt_ends_with_its_window_even_on_its_way_to_redis() {
        let entry = missed(Limit::window(10, Unit::Minute.into()), 0, 4, 30);
        assert_eq!([59, 60].map(|second| owed(&[entry], second)), [4, 0]);
        assert_eq!(u64::from(entry.repayment(KEY, at(59)).unwrap().expires), START + 60);
    }

    #[test]
    fn a_full_ledger_makes_room_only_by_dropping_what_is_settled() {
        let (mut ledger, limit) = (Ledger::new(1), one_a_second(10));
        assert_eq!(ledger.record(KEY, missed(limit, 0, 2, 0), at(0)), Ok(()));
        assert_eq!(ledger.record(Key([0; 16]), missed(limit, 0, 2, 1), at(1)), Err(LedgerFull));
        assert_eq!(ledger.record(Key([0; 16]), missed(limit, 0, 2, 2), at(2)), Ok(()));
        assert_eq!(ledger.len(), 1);
    }
}
