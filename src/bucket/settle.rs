//! Settling all the charges of one call together: all or nothing.

use smallvec::SmallVec;

use super::{CHECK_MEMORY_SECONDS, DENIAL_MEMORY_SECONDS, LOWEST_BALANCE, State, max_debt};
use crate::clock::Now;
use crate::limit::Limit;

/// What one call asks of one bucket. No count exceeds [`crate::limit::MAX_COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub limit: Limit,
    pub role: Role,
    /// Tokens to take if the call passes.
    pub cost: u64,
    /// The part of the cost that may be usage already incurred, and so is taken from an overdrawn limit even on a
    /// denial.
    pub reported: u64,
    /// Tokens to give back, whatever the verdict.
    pub refund: u64,
    /// A cost-0 check: it needs one whole token, and marks the bucket as checked.
    pub check: bool,
    /// Whether the limit can be overdrawn. Unless forced, windows and lately checked buckets can.
    pub overdraft: Option<bool>,
    /// Count earlier spending in full, even where it exceeds this limit's capacity.
    pub keep_spending: bool,
    /// Tokens that arrive within this many microseconds may be reserved. Zero for a window.
    pub max_delay: u64,
}

/// What a lack of room means for the call. Charges with the same group number are taken together or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The call is denied.
    Required,
    /// Nothing: the call goes on without this group.
    Optional(u16),
    /// The call is denied if no alternative group has room.
    Alternative(u16),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub passed: bool,
    /// One for each charge, in order.
    pub outcomes: SmallVec<[Outcome; 3]>,
    /// Decided by this replica alone, because the shared store did not answer.
    pub fallback: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub had_room: bool,
    /// Tokens taken, before any refund.
    pub taken: u64,
    /// Whole tokens left afterwards; below zero, debt.
    pub balance: i64,
    /// Microseconds until reserved tokens arrive or, without room, until there is room. `None` if there never will be.
    pub wait: Option<u64>,
    /// Microseconds.
    pub until_full: u64,
}

impl Charge {
    /// A plain, enforced charge. With no cost it only reads the balance.
    pub fn new(limit: Limit, cost: u64) -> Self {
        Self {
            limit,
            role: Role::Required,
            cost,
            reported: 0,
            refund: 0,
            check: false,
            overdraft: None,
            keep_spending: false,
            max_delay: 0,
        }
    }

    /// The balance that counts as room; `None` if any will do.
    pub fn needs(&self) -> Option<i64> {
        let tokens = self.cost.max(self.check.into());
        let refund = if self.limit.capacity == 0 { 0 } else { self.refund };
        (tokens > 0).then(|| tokens as i64 - refund as i64)
    }

    /// A reading leaves the state as it was, and so does a limit of zero, which keeps no count.
    pub fn changes_state(&self) -> bool {
        self.limit.capacity > 0 && (self.cost > 0 || self.refund > 0 || self.check)
    }

    fn wait(&self, state: &State, now: Now) -> Option<u64> {
        self.needs().map_or(Some(0), |tokens| state.wait_for(tokens, self.limit, now))
    }

    /// Finds out whether there is room, taking nothing yet.
    fn weigh(&self, state: &mut State, now: Now) -> Outcome {
        state.bring_forward(self.limit, self.keep_spending, now);
        if self.check && !self.limit.is_window() {
            state.checked_for = CHECK_MEMORY_SECONDS;
        }
        let wait = self.wait(state, now);
        let patience = if self.cost > 0 { self.max_delay } else { 0 };
        Outcome { had_room: wait.is_some_and(|wait| wait <= patience), wait, ..Outcome::default() }
    }

    fn apply(&self, granted: bool, state: &mut State, outcome: &mut Outcome, now: Now) {
        let overdraws = || self.overdraft.unwrap_or(self.limit.is_window() || state.checked_for > 0);
        let (taken, lowest) = if granted {
            (self.cost, LOWEST_BALANCE)
        } else if self.reported > 0 && self.limit.capacity > 0 && overdraws() {
            (self.reported, -(max_debt(self.limit) as i64))
        } else {
            (0, LOWEST_BALANCE)
        };
        state.take(taken as i64 - self.refund as i64, lowest);
        if !outcome.had_room {
            state.denied_for = DENIAL_MEMORY_SECONDS;
            outcome.wait = self.wait(state, now);
        } else if !granted {
            outcome.wait = Some(0);
        }
        (outcome.taken, outcome.balance) = (taken, state.balance);
        outcome.until_full = state.schedule(self.limit, now);
    }
}

/// Decides a call, given the state of each charge's bucket. No two charges may be for one bucket.
///
/// The caller stores each new state for which [`Charge::changes_state`] holds.
pub fn settle(charges: &[Charge], states: &mut [State], now: Now) -> Verdict {
    let mut verdict = Verdict { passed: true, ..Verdict::default() };
    let mut short_groups = SmallVec::<[bool; 16]>::new();
    for (charge, state) in charges.iter().zip(&mut *states) {
        let outcome = charge.weigh(state, now);
        match charge.role {
            _ if outcome.had_room => {}
            Role::Required => verdict.passed = false,
            Role::Optional(group) | Role::Alternative(group) => {
                short_groups.resize(short_groups.len().max(usize::from(group) + 1), false);
                short_groups[usize::from(group)] = true;
            }
        }
        verdict.outcomes.push(outcome);
    }

    let group_has_room = |charge: &Charge| match charge.role {
        Role::Required => true,
        Role::Optional(group) | Role::Alternative(group) => short_groups.get(usize::from(group)) != Some(&true),
    };
    let mut alternatives = charges.iter().filter(|charge| matches!(charge.role, Role::Alternative(_))).peekable();
    verdict.passed &= alternatives.peek().is_none() || alternatives.any(group_has_room);

    for ((charge, state), outcome) in charges.iter().zip(states).zip(&mut verdict.outcomes) {
        charge.apply(verdict.passed && group_has_room(charge), state, outcome, now);
    }
    verdict
}
