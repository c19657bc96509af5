//! One rule set in a real limiter, whose clock the log sets.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::timeline::Timeline;
use super::top::{Client, TopClients};
use super::words::shown_descriptor;
use crate::call::{Call, Descriptor};
use crate::clock::{ManualClock, Now, micros};
use crate::limit::UnitLimits;
use crate::limiter::{self, Denial, Hold, Limiter, Observer, Policy};
use crate::metrics::Totals;
use crate::rules::RuleSet;
use crate::store::{MemoryStore, Store, Unavailable};

/// The store is swept each time it has doubled, from this size on, which costs each request a constant.
const SMALLEST_SWEEP: usize = 8_192;

pub struct Replay {
    limiter: Limiter,
    clock: Arc<ManualClock>,
    witness: Arc<Witness>,
    /// Calls that `max_delay` holds, by their end. Each keeps its place under the limiter's cap until then.
    held: BTreeMap<(u64, u64), Hold>,
    next_sweep: usize,
    outcome: Outcome,
}

/// What one rule set made of the log.
#[derive(Default)]
pub struct Outcome {
    pub title: String,
    pub timeline: Timeline,
    /// Of the requests allowed, those held first.
    pub delayed: u64,
    /// The rules that decided anything, in file order.
    pub rules: Vec<(String, Totals)>,
    pub clients: Vec<Client>,
    /// Descriptors that met no limit, and the first of them.
    pub unmatched: Option<(u64, String)>,
    pub evictions: u64,
}

struct Witness {
    clients: Mutex<TopClients>,
    first_unmatched: OnceLock<String>,
}

impl Observer for Witness {
    fn denied(&self, denial: Denial<'_>) {
        self.clients.lock().count(&denial);
    }

    fn unmatched(&self, _: &[u8], descriptor: &Descriptor) {
        self.first_unmatched.get_or_init(|| shown_descriptor(&descriptor.entries));
    }
}

impl Replay {
    pub fn new(title: String, rules: RuleSet, max_buckets: usize, unit_limits: UnitLimits, top: usize) -> Self {
        let clock = ManualClock::at(0);
        let store = Store::Memory(Arc::new(MemoryStore::new(max_buckets, clock.clone())));
        let witness = Arc::new(Witness { clients: TopClients::new(top).into(), first_unmatched: OnceLock::new() });
        let limiter = Limiter::new(store, Policy { unit_limits, ..Policy::default() }, Some(witness.clone()));
        limiter.install(rules);
        let outcome = Outcome { title, ..Outcome::default() };
        Self { limiter, clock, witness, held: BTreeMap::new(), next_sweep: SMALLEST_SWEEP, outcome }
    }

    /// `time` never runs backwards.
    pub fn decide(&mut self, time: u64, call: &Call) -> Result<(), limiter::Error> {
        // Envoy asks about no request that has no descriptor.
        if call.descriptors.is_empty() {
            self.outcome.timeline.count(time, true);
            return Ok(());
        }
        self.move_clock(time);
        // A store in memory answers without waiting.
        let decision = self.limiter.decide(call).now_or_never().ok_or(Unavailable)??;
        self.outcome.timeline.count(time, decision.allowed);
        if let Some(hold) = decision.hold {
            self.outcome.delayed += 1;
            self.held.insert((time.saturating_add(micros(hold.delay)), self.outcome.delayed), hold);
        }
        Ok(())
    }

    fn move_clock(&mut self, time: u64) {
        self.clock.set(Now::at(time));
        while let Some(ended) = self.held.first_entry().filter(|hold| hold.key().0 <= time) {
            ended.remove();
        }
        let store = self.limiter.store().memory();
        if store.buckets() >= self.next_sweep {
            (0..store.shards()).for_each(|shard| store.sweep(shard));
            self.next_sweep = SMALLEST_SWEEP.max(2 * store.buckets());
        }
    }

    pub fn finish(self) -> Outcome {
        let tallies = &self.limiter.loaded().tallies;
        let rules = tallies.limits().map(|tally| (tally.rule.clone(), tally.totals()));
        let unmatched = tallies.domains().map(|domain| domain.unmatched()).sum();
        Outcome {
            rules: rules.filter(|(_, totals)| *totals != Totals::default()).collect(),
            clients: self.witness.clients.lock().hardest_hit(),
            unmatched: self.witness.first_unmatched.get().map(|first| (unmatched, first.clone())),
            evictions: self.limiter.store().memory().evictions(),
            ..self.outcome
        }
    }
}
