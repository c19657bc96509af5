//! The arithmetic of one bucket or window: exact, with no clock and no I/O.

mod settle;
#[cfg(test)]
mod tests;

pub use settle::{Charge, Outcome, Role, Verdict, settle};

use crate::clock::Now;
use crate::limit::{Limit, MAX_COUNT, MICROS_PER_SECOND, Rate, Refill, Unit};

/// How long a cost-0 check marks a bucket as one whose usage is reported afterwards.
pub const CHECK_MEMORY_SECONDS: u16 = 3_600;
/// How long a denial shields a bucket from eviction.
const DENIAL_MEMORY_SECONDS: u8 = u8::MAX;
const LOWEST_BALANCE: i64 = -(MAX_COUNT as i64);

/// All that is remembered about a bucket. The default is a bucket never seen, which is full under any limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct State {
    /// Whole tokens left; below zero, debt.
    pub balance: i64,
    /// The capacity that the balance was counted against, so that a changed limit can give or take the difference.
    pub capacity: u64,
    /// The part of the next token earned so far. A fraction means the same under any rate, and for every rate
    /// allowed it converts back to the exact remainder.
    pub fraction: f64,
    /// When the balance was counted, on the steady clock.
    pub updated: u64,
    /// The second by which it is full again: in UTC for a window, else on the steady clock.
    pub full_at: u32,
    /// For how many seconds after `updated` it counts as checked.
    pub checked_for: u16,
    /// For how many seconds after `updated` it counts as lately denied.
    pub denied_for: u8,
    pub kind: Kind,
}

/// The numbers are part of the state file's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A lowered limit leaves it no worse than empty.
    #[default]
    Bucket = 0,
    /// Its overspending ends at its boundary, so it never needs forgiving.
    Window = 1,
    /// A bucket spent under an override. Were it forgiven, each call under a lower limit would erase that spending.
    Overridden = 2,
}

impl State {
    pub fn is_window(&self) -> bool {
        self.kind == Kind::Window
    }

    /// Whether forgetting it would change any later decision.
    pub fn matters(&self, now: Now) -> bool {
        !self.is_full(now) || u64::from(self.checked_for) > self.age_seconds(now)
    }

    pub fn was_lately_denied(&self, now: Now) -> bool {
        u64::from(self.denied_for) > self.age_seconds(now)
    }

    /// About how much of its capacity is spent by now; above 1 in debt.
    pub fn spent_share(&self, now: Now) -> f32 {
        if self.is_full(now) {
            return 0.0;
        }
        let share = (self.capacity as i64 - self.balance) as f32 / self.capacity as f32;
        let left_since = |time: u64| (u64::from(self.full_at) * MICROS_PER_SECOND).saturating_sub(time).max(1) as f32;
        if self.is_window() { share } else { share * left_since(now.steady) / left_since(self.updated) }
    }

    fn is_full(&self, now: Now) -> bool {
        let time = if self.is_window() { now.utc } else { now.steady };
        time >= u64::from(self.full_at) * MICROS_PER_SECOND
    }

    fn age_seconds(&self, now: Now) -> u64 {
        (now.steady / MICROS_PER_SECOND).saturating_sub(self.updated / MICROS_PER_SECOND)
    }

    /// Recounts the balance as of `now` under `limit`, which may differ from the one it was last counted under.
    fn bring_forward(&mut self, limit: Limit, keep_spending: bool, now: Now) {
        let capacity = limit.capacity as i64;
        let was_full = self.is_full(now);
        self.kind = match self.kind {
            _ if limit.is_window() => Kind::Window,
            _ if keep_spending => Kind::Overridden,
            Kind::Overridden if !was_full => Kind::Overridden,
            _ => Kind::Bucket,
        };
        let counted_against = std::mem::replace(&mut self.capacity, limit.capacity) as i64;
        if was_full {
            (self.balance, self.fraction) = (capacity, 0.0);
        } else {
            let lowest = if self.kind == Kind::Bucket { self.balance.min(0) } else { LOWEST_BALANCE };
            self.balance = (self.balance + capacity - counted_against).max(lowest);
            if let Refill::Steady(rate) = limit.refill {
                self.refill(rate, now.steady.saturating_sub(self.updated));
            }
        }
        let age = self.age_seconds(now);
        self.checked_for = u64::from(self.checked_for).saturating_sub(age) as u16;
        self.denied_for = u64::from(self.denied_for).saturating_sub(age) as u8;
        self.updated = now.steady;
    }

    fn refill(&mut self, rate: Rate, elapsed: u64) {
        let parts = u128::from(elapsed) * u128::from(rate.tokens()) + self.parts_earned(rate);
        let per_token = u128::from(rate.micros());
        if parts >= self.spent() * per_token {
            (self.balance, self.fraction) = (self.capacity as i64, 0.0);
        } else {
            self.balance += (parts / per_token) as i64;
            self.fraction = (parts % per_token) as u64 as f64 / rate.micros() as f64;
        }
    }

    /// A token has `rate.micros()` parts, of which `rate.tokens()` arrive each microsecond.
    fn parts_earned(&self, rate: Rate) -> u128 {
        ((self.fraction * rate.micros() as f64 + 0.5) as u64).min(rate.micros() - 1).into()
    }

    fn spent(&self) -> u128 {
        (self.capacity as i64 - self.balance).max(0) as u128
    }

    /// Takes `tokens`, or gives them back if negative, going no lower than `lowest` unless already there.
    fn take(&mut self, tokens: i64, lowest: i64) {
        self.balance = (self.balance - tokens).max(lowest.min(self.balance));
        if self.spent() == 0 {
            (self.balance, self.fraction) = (self.capacity as i64, 0.0);
        }
    }

    /// Microseconds until the balance reaches `tokens`; `None` if it never will.
    fn wait_for(&self, tokens: i64, limit: Limit, now: Now) -> Option<u64> {
        if self.balance >= tokens {
            return Some(0);
        }
        (tokens <= limit.capacity as i64).then(|| match limit.refill {
            Refill::Steady(rate) => {
                let parts = (tokens - self.balance) as u128 * u128::from(rate.micros()) - self.parts_earned(rate);
                parts.div_ceil(rate.tokens().max(1).into()).try_into().unwrap_or(u64::MAX)
            }
            Refill::Window(period) => {
                period.next_boundary(now.utc / MICROS_PER_SECOND).saturating_mul(MICROS_PER_SECOND) - now.utc
            }
        })
    }

    /// Notes when it will be full, and returns the microseconds until then.
    fn schedule(&mut self, limit: Limit, now: Now) -> u64 {
        let wait = self.wait_for(limit.capacity as i64, limit, now).unwrap_or(0);
        let time = if self.is_window() { now.utc } else { now.steady };
        let second = time.saturating_add(wait).div_ceil(MICROS_PER_SECOND);
        self.full_at = if wait == 0 { 0 } else { second.try_into().unwrap_or(u32::MAX) };
        wait
    }
}

/// The most that reports can make a limit owe. A bucket owes one burst or an hour's refill, whichever is more.
pub fn max_debt(limit: Limit) -> u64 {
    match limit.refill {
        Refill::Window(_) => MAX_COUNT,
        Refill::Steady(rate) => {
            let hourly = u128::from(rate.tokens()) * u128::from(Unit::Hour.micros()) / u128::from(rate.micros());
            (hourly.min(MAX_COUNT.into()) as u64).max(limit.capacity)
        }
    }
}
