//! How decisions behave, whichever store holds the buckets.

mod any_call;
mod costs;
mod limits;
mod modes;

use std::sync::Arc;
use std::time::Duration;

use super::{Decision, Limiter, OnStoreFailure, Policy};
use crate::call::{Call, Descriptor};
use crate::clock::ManualClock;
use crate::limit::{Period, Quota, Unit};
use crate::metrics::Totals;
use crate::rules::RuleSet;
use crate::store::redis::{self, testing::servers::Redis};
use crate::store::{MemoryStore, Store};

/// 2027-01-01T00:00:00Z, a Friday.
const START: u64 = 1_798_761_600_000_000;

/// The variable that makes the suite use Redis.
const REDIS_URL: &str = "SUITE_REDIS_URL";

#[test]
#[ignore = "needs redis-server"]
fn the_whole_suite_holds_on_redis_and_on_a_cluster() {
    let (single, cluster) = (Redis::start(), Redis::cluster(false));
    for (url, server) in [(single.url(), &single), (cluster[0].cluster_url(), &cluster[0])] {
        let mut suite = std::process::Command::new(std::env::current_exe().unwrap());
        let output = suite.arg("limiter::tests::").env(REDIS_URL, &url).output().unwrap();
        assert!(output.status.success(), "on {url}:\n{}", String::from_utf8_lossy(&output.stdout));
        assert!(!server.buckets().is_empty());
    }
}

struct Bench {
    limiter: Limiter,
    clock: Arc<ManualClock>,
    runtime: tokio::runtime::Runtime,
}

impl Bench {
    fn new(descriptors: &str) -> Self {
        Self::with_policy(descriptors, Policy::default())
    }

    fn with_policy(descriptors: &str, policy: Policy) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let clock = ManualClock::at(START);
        let store = match std::env::var(REDIS_URL) {
            Ok(url) => Store::Redis(runtime.block_on(async { redis::testing::store_apart(&url, clock.clone()) })),
            Err(_) => Store::Memory(Arc::new(MemoryStore::new(10_000, clock.clone()))),
        };
        let policy = Policy { on_store_failure: OnStoreFailure::Error, ..policy };
        let bench = Self { limiter: Limiter::new(store, policy, None), clock, runtime };
        bench.load(descriptors);
        bench
    }

    /// `descriptors` is the list of that name in a rule file.
    fn load(&self, descriptors: &str) {
        let text = format!("{{domain: edge, descriptors: [{descriptors}]}}").replace('\n', " ");
        self.limiter.install(RuleSet::from_yaml(&text, self.limiter.policy.unit_limits).unwrap());
    }

    fn wait(&self, seconds: f64) {
        self.clock.advance(Duration::from_secs_f64(seconds));
    }

    fn decide_call(&self, call: &Call) -> Decision {
        self.runtime.block_on(self.limiter.decide(call)).unwrap()
    }

    fn decide(&self, descriptors: &[Descriptor]) -> Decision {
        self.decide_call(&call(descriptors))
    }

    /// Whether the call passed, and what each status says is left.
    fn ask(&self, descriptors: &[Descriptor]) -> (bool, Vec<u64>) {
        let decision = self.decide(descriptors);
        (decision.allowed, decision.statuses.iter().map(|status| status.remaining).collect())
    }

    /// How many calls in a row pass.
    fn drain(&self, descriptors: &[Descriptor]) -> usize {
        (0..1_000).take_while(|_| self.decide(descriptors).allowed).count()
    }

    fn totals(&self, rule: &str) -> Totals {
        self.limiter.loaded().tallies.limits().find(|tally| tally.rule == rule).unwrap().totals()
    }
}

fn call(descriptors: &[Descriptor]) -> Call {
    Call { domain: "edge".into(), descriptors: descriptors.to_vec(), ..Call::default() }
}

fn plain(entries: &str) -> Descriptor {
    entries.parse().unwrap()
}

fn costing(entries: &str, cost: u64) -> Descriptor {
    Descriptor { cost: Some(cost), ..plain(entries) }
}

fn refunding(entries: &str, cost: u64) -> Descriptor {
    Descriptor { refund: true, ..costing(entries, cost) }
}

fn overriding(entries: &str, count: u64, unit: Unit) -> Descriptor {
    Descriptor { limit_override: Some(Quota { count, period: Period::from(unit) }), ..plain(entries) }
}
