//! The one decision path: find a call's limits, take the tokens, and apply shadow and failure policy.

mod decision;
mod inspect;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::decision::{Decision, Hold, Status};
pub use self::inspect::{Inspection, Reading, ResetError};
use self::plan::Plan;
use crate::bucket::{Outcome, Verdict};
use crate::call::{Call, Descriptor};
use crate::clock::micros;
use crate::limit::UnitLimits;
use crate::metrics::Tallies;
use crate::rules::RuleSet;
use crate::store::{Key, Store, Unavailable};

pub const MAX_DESCRIPTORS: usize = 1_024;
/// Held calls count against Envoy's breaker of 1,024, whose overflow lets everything through.
const MAX_HELD_CALLS: usize = 256;
/// A held answer must leave this long before the caller's deadline.
const DEADLINE_MARGIN: Duration = Duration::from_millis(5);

pub struct Limiter {
    loaded: ArcSwap<Loaded>,
    /// Replaced rules wait here, so that no serving thread has to free them.
    retired: Mutex<Vec<Arc<Loaded>>>,
    store: Store,
    policy: Policy,
    holds: Arc<Semaphore>,
    observer: Option<Arc<dyn Observer>>,
}

/// The rules in force, and their counters.
#[derive(Default)]
pub struct Loaded {
    pub rules: RuleSet,
    pub tallies: Tallies,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Count denials but allow everything.
    pub shadow: bool,
    /// Treat every rule as `quota_mode`.
    pub quota_mode: bool,
    /// How overrides run, where no lone bucket decides it.
    pub unit_limits: UnitLimits,
    pub on_store_failure: OnStoreFailure,
    /// An allowed decision is near its limit once more than this share is spent.
    pub near_limit: f64,
    /// Also count as envoyproxy/ratelimit's metrics need: hits by their weight, and rules that share a name apart.
    pub reference_metrics: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            shadow: false,
            quota_mode: false,
            unit_limits: UnitLimits::default(),
            on_store_failure: OnStoreFailure::default(),
            near_limit: 0.8,
            reference_metrics: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnStoreFailure {
    /// Go on limiting in this replica, from the last balances it saw
    #[default]
    Local,
    /// Allow every call
    Allow,
    /// Deny every call that has an enforced limit
    Deny,
    /// Answer UNAVAILABLE, and leave it to Envoy's failure mode
    Error,
}

/// Hears of denials and misses, on the serving threads.
pub trait Observer: Send + Sync {
    fn denied(&self, denial: Denial<'_>);
    fn unmatched(&self, domain: &[u8], descriptor: &Descriptor);
}

/// A limit had no room for a descriptor.
pub struct Denial<'a> {
    pub domain: &'a [u8],
    pub descriptor: &'a Descriptor,
    pub rule: &'a str,
    pub key: Key,
    pub shadow: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the call has no domain")]
    NoDomain,
    #[error("the call has no descriptors")]
    NoDescriptors,
    #[error("the call has more than {MAX_DESCRIPTORS} descriptors")]
    TooManyDescriptors,
    #[error(transparent)]
    Store(#[from] Unavailable),
}

impl Limiter {
    /// A limiter with no rules yet, which allows everything.
    pub fn new(store: Store, policy: Policy, observer: Option<Arc<dyn Observer>>) -> Self {
        let holds = Arc::new(Semaphore::new(MAX_HELD_CALLS));
        Self { loaded: ArcSwap::default(), retired: Mutex::default(), store, policy, holds, observer }
    }

    /// Puts `rules` in force. Balances and counters carry over.
    pub fn install(&self, rules: RuleSet) {
        let tallies = Tallies::new(&rules, &self.loaded().tallies, self.policy.reference_metrics);
        let replaced = self.loaded.swap(Arc::new(Loaded { rules, tallies }));
        self.retired.lock().push(replaced);
        self.free_retired_rules();
    }

    pub fn free_retired_rules(&self) {
        self.retired.lock().retain(|loaded| Arc::strong_count(loaded) > 1);
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        self.loaded.load_full()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Decides at once. If the decision has a [`Hold`], the caller waits it out before answering.
    pub async fn decide(&self, call: &Call) -> Result<Decision, Error> {
        match call.descriptors.len() {
            _ if call.domain.is_empty() => return Err(Error::NoDomain),
            0 => return Err(Error::NoDescriptors),
            count if count > MAX_DESCRIPTORS => return Err(Error::TooManyDescriptors),
            _ => {}
        }
        let loaded = self.loaded.load();
        // Boxed, because every layer above copies this function's future.
        let mut plan = Box::<Plan>::default();
        plan.draw_up(&loaded.rules, call, &self.policy);

        let permit = plan.may_delay().then(|| Arc::clone(&self.holds).try_acquire_owned().ok()).flatten();
        let time_to_spare = call.timeout.map_or(u64::MAX, |timeout| micros(timeout.saturating_sub(DEADLINE_MARGIN)));
        plan.delay_at_most(if permit.is_some() { time_to_spare } else { 0 });

        let verdict = self.store.take(&plan.keys, &plan.charges, call.timeout).await;
        let decision = match (verdict, self.policy.on_store_failure) {
            (Ok(verdict), _) => {
                self.record_limits(call, &plan, &verdict, &loaded.tallies);
                Decision::new(call, &plan, &verdict, permit, &self.policy)
            }
            (Err(unavailable), OnStoreFailure::Error) => return Err(unavailable.into()),
            (Err(_), choice) => Decision::blind(call, &plan, choice != OnStoreFailure::Deny),
        };
        self.record_call(call, &plan, decision.allowed, &loaded.tallies);
        Ok(decision)
    }

    fn record_call(&self, call: &Call, plan: &Plan, allowed: bool, tallies: &Tallies) {
        let domain = tallies.domain(plan.domain);
        domain.count_call(allowed);
        for &position in &plan.unmatched {
            domain.count_unmatched();
            if let Some(observer) = &self.observer {
                observer.unmatched(&call.domain, &call.descriptors[usize::from(position)]);
            }
        }
    }

    /// Tells the counters and the observer what each limit decided.
    fn record_limits(&self, call: &Call, plan: &Plan, verdict: &Verdict, tallies: &Tallies) {
        let domain = tallies.domain(plan.domain);
        for claim in &plan.claims {
            let descriptor = &call.descriptors[usize::from(claim.descriptor)];
            let tally = claim.limit.map_or(domain.overrides(), |limit| tallies.limit(limit));
            let shown = claim.rule.map_or(&[][..], |rule| &rule.metric_entries);
            tally.with_counts(descriptor, shown, |counts| {
                let Some(charge) = claim.charge else { return counts.count_allowed(false) };
                let outcome @ Outcome { had_room, taken, balance, .. } = verdict.outcomes[charge];
                let capacity = plan.charges[charge].limit.capacity;
                if self.policy.reference_metrics && !descriptor.refund {
                    counts.hits.count(claim.cost, outcome, capacity, self.policy.near_limit, claim.shadow);
                }
                // Descriptors on one bucket share a charge, so each counts its own part.
                counts.count_spent(taken.min(claim.cost));
                if had_room {
                    let spent = capacity as f64 - balance as f64;
                    return counts.count_allowed(spent > capacity as f64 * self.policy.near_limit);
                }
                counts.count_denied(claim.shadow);
                if let Some(observer) = &self.observer {
                    let (rule, key, shadow) = (claim.label(), plan.keys[charge], claim.shadow);
                    observer.denied(Denial { domain: &call.domain, descriptor, rule, key, shadow });
                }
            });
        }
    }
}
