//! What this replica knows by itself: the last state it saw of each bucket, and what it owes Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::call::{Moment, RedisCall, Ruling, charged, reading};
use super::ledger::{Entry, Ledger, forced};
use super::meters::Meters;
use super::names::partition_of;
use crate::bucket::{self, Charge, Outcome, State, Verdict};
use crate::clock::Now;
use crate::limit::MICROS_PER_SECOND;
use crate::store::{Key, MemoryStore};

/// How long Redis's word that a bucket is empty stands, since another replica may refund or reset it.
const DENIAL_TRUSTED_MICROS: u64 = MICROS_PER_SECOND;
/// About as many buckets as can be repaid within seconds of Redis's return.
const MAX_OWING_BUCKETS: usize = 500_000;

pub struct Local {
    pub mirror: Arc<MemoryStore>,
    ledgers: Vec<Mutex<Ledger>>,
    /// Whether it decides the calls that Redis does not.
    stands_in: bool,
    /// While Redis has denied nothing lately, no call needs looking up in the mirror.
    last_denial: AtomicU64,
    meters: Arc<Meters>,
}

impl Local {
    pub fn new(mirror: Arc<MemoryStore>, partitions: usize, stands_in: bool, meters: Arc<Meters>) -> Self {
        let ledgers = (0..partitions).map(|_| Mutex::new(Ledger::new(MAX_OWING_BUCKETS / partitions))).collect();
        Self { mirror, ledgers, stands_in, last_denial: 0.into(), meters }
    }

    pub fn ledger(&self, partition: usize) -> MutexGuard<'_, Ledger> {
        self.ledgers[partition].lock()
    }

    pub fn owing_buckets(&self) -> usize {
        self.ledgers.iter().map(|ledger| ledger.lock().len()).sum()
    }

    /// Remembers states that Redis has just settled.
    pub fn learn(&self, keys: &[Key], states: &[State], moment: Moment) {
        /// Enough for their cache misses to overlap, without holding many locks.
        const AT_ONCE: usize = 4;
        if states.iter().any(|state| state.denied_for > 0) {
            self.last_denial.fetch_max(moment.local_steady, Relaxed);
        }
        for (keys, states) in keys.chunks(AT_ONCE).zip(states.chunks(AT_ONCE)) {
            self.mirror.update(keys, |known, _| {
                known.iter_mut().zip(states).for_each(|(known, &state)| *known = moment.localize(state));
            });
        }
    }

    /// Denies a call that Redis would deny too, and that would change nothing there. Other replicas only spend, so a
    /// bucket that is short here is short there.
    pub fn refuse(&self, keys: &[Key], charges: &[Charge]) -> Option<Verdict> {
        let is_recent = |time: u64, now: Now| now.steady.saturating_sub(time) < DENIAL_TRUSTED_MICROS;
        // A limit of zero keeps no count, so there is nothing to hear from Redis first.
        let is_barred = charges.iter().any(|charge| charge.limit.capacity == 0);
        if !is_barred && !is_recent(self.last_denial.load(Relaxed), self.mirror.now()) {
            return None;
        }
        let (known, now) = self.mirror.update(keys, |states, now| (SmallVec::<[State; 3]>::from_slice(states), now));
        let was_denied = |state: &State| state.denied_for > 0 && is_recent(state.updated, now);
        if !is_barred && !known.iter().any(was_denied) {
            return None;
        }
        let verdict = bucket::settle(charges, &mut known.clone(), now);
        let is_certain = |((charge, state), outcome): ((&Charge, &State), &Outcome)| {
            let may_be_a_report = charge.reported > 0 && charge.overdraft != Some(false);
            let is_first_check = charge.check && !charge.limit.is_window() && state.checked_for == 0;
            let is_known_short = was_denied(state) && state.capacity == charge.limit.capacity;
            let leaves_no_trace = charge.refund == 0 && !may_be_a_report && !is_first_check;
            charge.limit.capacity == 0 || ((outcome.had_room || is_known_short) && leaves_no_trace)
        };
        let refused = !verdict.passed && charges.iter().zip(&known).zip(&verdict.outcomes).all(is_certain);
        refused.then(|| self.meters.local_denials.increment(1)).map(|()| verdict)
    }

    /// Decides a call in Redis's place, if that is the policy, and notes what Redis missed.
    pub fn stand_in(&self, keys: &[Key], charges: &[Charge]) -> Option<Ruling> {
        self.stands_in.then(|| {
            self.mirror.update(keys, |states, now| {
                let mut ruling = Ruling::new(charges, SmallVec::from_slice(states), Moment::here(now));
                ruling.verdict.fallback = true;
                for (index, charge) in charges.iter().enumerate().filter(|(_, charge)| charge.changes_state()) {
                    let (believed, actual) = (charged(states[index], reading(charge), now), ruling.after[index]);
                    let checked = charge.check && !charge.limit.is_window();
                    self.owe(keys[index], Entry::new(charge, believed, actual).checked(checked), now);
                    states[index] = actual;
                }
                ruling
            })
        })
    }

    /// Undoes what Redis made of a call that had been answered without it.
    pub fn undo(&self, call: &RedisCall, ruling: &Ruling) {
        for (index, (key, charge)) in call.keys.iter().zip(&call.charges).enumerate() {
            let untouched = charged(ruling.before[index], reading(charge), ruling.moment.now);
            self.correct(*key, charge, ruling.after[index], untouched, ruling.moment);
            if charge.changes_state() && !ruling.verdict.outcomes[index].had_room {
                self.lower(*key, charge, ruling.moment.localize(untouched));
            }
        }
    }

    /// Heeds a late word that a bucket is short, for a slow Redis may give no other. Such a word lacks what was
    /// admitted here since, so it never raises a balance.
    fn lower(&self, key: Key, charge: &Charge, told: State) {
        self.mirror.update(&[key], |states, now| {
            let [known, told] = [states[0], told].map(|state| charged(state, reading(charge), now));
            if told.balance < known.balance {
                states[0] = told;
            }
        });
    }

    /// Gives back what a ruling took from one bucket beyond the `rightful` state, here and in Redis.
    pub fn give_back(&self, key: Key, charge: &Charge, ruled: State, rightful: State, moment: Moment) {
        self.mirror.take(&[key], &[forced(charge.limit, ruled.balance - rightful.balance)]);
        self.correct(key, charge, ruled, rightful, moment);
    }

    fn correct(&self, key: Key, charge: &Charge, ruled: State, rightful: State, moment: Moment) {
        if charge.changes_state() {
            let [believed, actual] = [ruled, rightful].map(|state| moment.localize(state));
            self.owe(key, Entry::new(charge, believed, actual), self.mirror.now());
        }
    }

    fn owe(&self, key: Key, entry: Entry, now: Now) {
        if self.ledger(partition_of(&key, self.ledgers.len())).record(key, entry, now).is_err() {
            self.meters.unrecorded.increment(1);
        }
    }
}
