//! Reading and refilling the buckets of one descriptor. Neither counts as a decision.

use super::plan::Plan;
use super::{Limiter, Policy};
use crate::bucket::{Charge, Outcome};
use crate::call::Call;
use crate::limit::{Limit, MAX_COUNT, Refill};
use crate::store::{Key, Unavailable};

pub struct Inspection {
    /// One for each limit; none if no limit applies.
    pub limits: Vec<Reading>,
    /// Whether Redis gave no answer, so that the balances are this replica's own.
    pub fallback: bool,
}

pub struct Reading {
    pub rule: String,
    pub in_words: String,
    /// `None` if unlimited.
    pub level: Option<Level>,
}

pub struct Level {
    pub key: Key,
    pub capacity: u64,
    /// Whole tokens; below zero, debt.
    pub balance: i64,
    /// Microseconds until it holds a token; `None` if it never will.
    pub until_token: Option<u64>,
    /// Microseconds.
    pub until_full: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResetError {
    #[error("Redis is unavailable, so nothing was reset")]
    NotTried,
    #[error("Redis did not confirm the reset; repeat it once Redis is back")]
    Unconfirmed,
}

impl Limiter {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub async fn inspect(&self, call: &Call) -> Result<Inspection, Unavailable> {
        self.refund(call, 0).await
    }

    /// Fills each bucket and forgives its debt. Returns the balances from before.
    pub async fn reset(&self, call: &Call) -> Result<Inspection, ResetError> {
        let confirmed = |answer: Result<Inspection, _>| answer.ok().filter(|inspection| !inspection.fallback);
        let before = confirmed(self.inspect(call).await).ok_or(ResetError::NotTried)?;
        // The deepest debt takes one whole refund by itself.
        for _ in 0..2 {
            confirmed(self.refund(call, MAX_COUNT).await).ok_or(ResetError::Unconfirmed)?;
        }
        Ok(before)
    }

    async fn refund(&self, call: &Call, refund: u64) -> Result<Inspection, Unavailable> {
        let loaded = self.loaded();
        let mut plan = Plan::default();
        plan.draw_up(&loaded.rules, call, &self.policy);
        for charge in &mut plan.charges {
            *charge = Charge { refund, keep_spending: charge.keep_spending, ..Charge::new(charge.limit, 0) };
        }
        let verdict = self.store.take(&plan.keys, &plan.charges, call.timeout).await?;
        let limits = plan.claims.iter().map(|claim| {
            let overridden = call.descriptors[usize::from(claim.descriptor)].limit_override;
            let in_words = match (overridden, claim.rule.zip(claim.limit)) {
                (Some(quota), _) => format!("{quota}, by override"),
                (None, written) => written.map(|(rule, limit)| rule.describe(limit)).unwrap_or_default(),
            };
            let level = claim.charge.map(|at| Level::new(plan.keys[at], plan.charges[at].limit, verdict.outcomes[at]));
            Reading { rule: claim.label().to_owned(), in_words, level }
        });
        Ok(Inspection { limits: limits.collect(), fallback: verdict.fallback })
    }
}

impl Level {
    fn new(key: Key, limit: Limit, Outcome { balance, until_full, .. }: Outcome) -> Self {
        let until_token = (limit.capacity > 0).then(|| match limit.refill {
            _ if balance > 0 => 0,
            Refill::Window(_) => until_full,
            Refill::Steady(rate) => {
                let the_rest = u128::from(limit.capacity - 1) * u128::from(rate.micros()) / u128::from(rate.tokens());
                u128::from(until_full).saturating_sub(the_rest) as u64
            }
        });
        Self { key, capacity: limit.capacity, balance, until_token, until_full }
    }
}
