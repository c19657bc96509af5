//! A call on its way to Redis, and the ruling that it gets.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::bucket::{self, Charge, State, Verdict};
use crate::clock::Now;
use crate::limit::{Limit, MICROS_PER_SECOND, Unit};
use crate::store::Key;

/// No call waits longer for Redis, whatever its timeout.
const MAX_PATIENCE: Duration = Duration::from_secs(2);
/// The most of a timeout that is kept for the answer's way back.
const MAX_MARGIN: Duration = Duration::from_millis(100);
/// Tokio's timers fire up to this much late.
const TIMER_TICK: Duration = Duration::from_millis(1);

/// Charges whose buckets are all in one partition.
pub struct RedisCall {
    pub keys: Vec<Key>,
    pub charges: Vec<Charge>,
    /// The second, in UTC, from which it must have no effect.
    pub expires: u32,
    pub caller: Caller,
}

pub enum Caller {
    /// Dropping the sender tells the caller that the store is unavailable.
    Waiting { until: Instant, recipient: Recipient },
    /// It was answered without Redis, so whatever Redis makes of it must be undone.
    AnsweredLocally,
    /// The store's own errand.
    Nobody,
}

/// Most callers need only the verdict, which is far less to copy.
pub enum Recipient {
    Verdict(oneshot::Sender<Verdict>),
    Ruling(oneshot::Sender<Ruling>),
}

impl Recipient {
    /// A caller that has gone away is charged all the same, as it would be in memory.
    pub fn give(self, ruling: &mut Ruling) {
        match self {
            Self::Verdict(caller) => _ = caller.send(std::mem::take(&mut ruling.verdict)),
            Self::Ruling(caller) => _ = caller.send(ruling.clone()),
        }
    }
}

impl RedisCall {
    pub fn errand(key: Key, charge: Charge, expires: u32) -> Self {
        Self { keys: vec![key], charges: vec![charge], expires, caller: Caller::Nobody }
    }

    /// Changes nothing itself, but shows whether Redis answers, and takes along what is owed.
    pub fn probe(key: Key) -> Self {
        Self::errand(key, Charge::new(Limit::window(0, Unit::Second.into()), 0), u32::MAX)
    }
}

/// When to stop waiting for Redis, so that the answer still arrives within `timeout`.
pub fn give_up_time(timeout: Option<Duration>) -> Instant {
    let patience = timeout.map(|timeout| timeout.saturating_sub((timeout / 3).min(MAX_MARGIN) + TIMER_TICK));
    Instant::now() + patience.map_or(MAX_PATIENCE, |patience| patience.min(MAX_PATIENCE))
}

/// A verdict, with what it takes to revise it.
#[derive(Clone)]
pub struct Ruling {
    pub verdict: Verdict,
    pub before: SmallVec<[State; 3]>,
    pub after: SmallVec<[State; 3]>,
    pub moment: Moment,
}

impl Ruling {
    pub fn new(charges: &[Charge], before: SmallVec<[State; 3]>, moment: Moment) -> Self {
        let mut after = before.clone();
        Self { verdict: bucket::settle(charges, &mut after, moment.now), before, after, moment }
    }
}

/// When a ruling was made.
#[derive(Clone, Copy)]
pub struct Moment {
    /// By the clock of whoever made it.
    pub now: Now,
    /// The same instant by this process's steady clock.
    pub local_steady: u64,
}

impl Moment {
    pub fn here(now: Now) -> Self {
        Self { now, local_steady: now.steady }
    }

    /// Moves a state that was counted at this moment onto the local clock. A window keeps its boundary.
    pub fn localize(self, mut state: State) -> State {
        if !state.is_window() && state.full_at > 0 {
            let wait = (u64::from(state.full_at) * MICROS_PER_SECOND).saturating_sub(self.now.steady);
            state.full_at = (self.local_steady + wait).div_ceil(MICROS_PER_SECOND).try_into().unwrap_or(u32::MAX);
        }
        State { updated: self.local_steady, ..state }
    }
}

/// The state after one charge of its own.
pub fn charged(state: State, charge: Charge, now: Now) -> State {
    let mut states = [state];
    bucket::settle(&[charge], &mut states, now);
    states[0]
}

/// Reads the bucket of `charge` as `charge` would find it.
pub fn reading(charge: &Charge) -> Charge {
    Charge { keep_spending: charge.keep_spending, ..Charge::new(charge.limit, 0) }
}
