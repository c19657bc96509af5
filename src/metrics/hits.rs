//! Hits as envoyproxy/ratelimit counts them: a descriptor weighs what it costs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::page::Metric;
use crate::bucket::Outcome;

const fn metric(name: &'static str) -> Metric {
    Metric::counter(name, "Hits on a rule, each weighing its hits_addend.")
}

const KINDS: usize = 5;
pub const METRICS: [Metric; KINDS] = [
    metric("ratelimit_service_rate_limit_total_hits"),
    metric("ratelimit_service_rate_limit_within_limit"),
    metric("ratelimit_service_rate_limit_near_limit"),
    metric("ratelimit_service_rate_limit_over_limit"),
    metric("ratelimit_service_rate_limit_shadow_mode"),
];

/// In the order of [`METRICS`].
pub type HitTotals = [u64; KINDS];

#[derive(Default)]
pub struct Hits([AtomicU64; KINDS]);

impl Hits {
    /// Of a cost that has no room, only the part past the limit is over it. The part past `near_share` of `capacity`,
    /// but short of the limit, is near it.
    pub fn count(&self, cost: u64, outcome: Outcome, capacity: u64, near_share: f64, shadow: bool) {
        let left_before = outcome.balance.saturating_add_unsigned(outcome.taken).max(0) as u64;
        let (within, fits) = if outcome.had_room { (cost, cost) } else { (0, cost.min(left_before)) };
        let spent_after = capacity.saturating_sub(left_before) + fits;
        let near = fits.min(spent_after.saturating_sub((capacity as f64 * near_share) as u64));
        let over = cost - fits;
        for (counter, hits) in self.0.iter().zip([cost, within, near, over, if shadow { over } else { 0 }]) {
            if hits > 0 {
                counter.fetch_add(hits, Relaxed);
            }
        }
    }

    pub fn totals(&self) -> HitTotals {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }
}
