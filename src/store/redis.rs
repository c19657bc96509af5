//! Buckets in Redis, shared by any number of replicas.
//!
//! ```text
//! take ──► local (refuses a flood; stands in while Redis is away, and keeps a ledger of what it missed)
//!   └────► lane (batches, deadlines, retries) ──► router ──► pool ──► settle.lua
//! ```
//!
//! Buckets are divided into partitions: one, or on a Cluster one for each hash tag. Every thread has a lane to each.

mod batch;
mod call;
mod failure;
mod health;
mod lane;
mod lanes;
mod ledger;
mod local;
mod meters;
mod names;
mod pool;
mod reply;
mod router;
mod sentinel;
mod settings;
mod spanning;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::runtime::{self, Handle};
use tokio::time::Instant;

pub use self::settings::{Address, Login, Password, Settings, Tls, Topology, UnreadableFile};
pub use self::url::BadUrl;
use self::{batch::Batch, health::Health, lanes::Lanes, local::Local, meters::Meters, names::Names, router::Router};
use super::{Key, MemoryStore, Status, Unavailable};
use crate::bucket::{Charge, Verdict};

/// How often a partition that gets no calls is probed.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a replica that is stopping waits for a Redis that is away: long enough for one more try.
const LAST_CHANCE: Duration = Duration::from_millis(200);
const FINISH_POLL: Duration = Duration::from_millis(5);

pub struct RedisStore {
    shared: Arc<Shared>,
    /// Each runtime has lanes and connections of its own, so that a call stays on its thread.
    lanes: ArcSwap<Vec<(runtime::Id, Arc<Lanes>)>>,
}

/// What all threads share.
struct Shared {
    settings: Settings,
    script: String,
    script_hash: String,
    partitions: Vec<Partition>,
    router: Router,
    local: Local,
    health: Arc<Health>,
    meters: Arc<Meters>,
}

struct Partition {
    names: Names,
    /// Whether Redis has replied for it since the last heartbeat.
    answered: AtomicBool,
    /// Batches that Redis has yet to reply to.
    batches_out: AtomicUsize,
}

impl RedisStore {
    /// Starts connecting on the current runtime, which must outlive the store's use. `mirror` keeps the last state
    /// seen of each bucket. With `stands_in` it decides the calls that Redis does not, and `take` never fails.
    pub fn start(settings: Settings, mirror: Arc<MemoryStore>, stands_in: bool) -> Self {
        Self::with_script(settings, mirror, stands_in, batch::SCRIPT.into())
    }

    fn with_script(settings: Settings, mirror: Arc<MemoryStore>, stands_in: bool, script: String) -> Self {
        let partition = |names| Partition { names, answered: false.into(), batches_out: 0.into() };
        let partitions: Vec<_> = Names::all(&settings).into_iter().map(partition).collect();
        let meters = Arc::new(Meters::register());
        let shared = Arc::new(Shared {
            script_hash: redis::Script::new(&script).get_hash().into(),
            script,
            router: Router::new(&settings, partitions.len()),
            local: Local::new(mirror, partitions.len(), stands_in, meters.clone()),
            health: Health::new(settings.topology.name(), partitions.len(), meters.clone()),
            settings,
            partitions,
            meters,
        });
        let store = Self { shared, lanes: ArcSwap::default() };
        let lanes = Arc::downgrade(&store.lanes());
        tokio::spawn(async move {
            while lanes.upgrade().inspect(|lanes| lanes.beat()).is_some() {
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
        store
    }

    /// Connects the current runtime, so that its first calls need not wait for that.
    pub fn warm_up(&self) {
        let lanes = self.lanes();
        (0..self.shared.partitions.len()).for_each(|partition| lanes.probe(partition));
    }

    pub async fn take(
        &self,
        keys: &[Key],
        charges: &[Charge],
        timeout: Option<Duration>,
    ) -> Result<Verdict, Unavailable> {
        let Shared { local, health, meters, partitions, .. } = &*self.shared;
        let is_down = keys.first().is_some_and(|key| health.is_down(names::partition_of(key, partitions.len())));
        if !is_down && let Some(verdict) = local.refuse(keys, charges) {
            return Ok(verdict);
        }
        let verdict = self.lanes().take(keys, charges, call::give_up_time(timeout)).await;
        match verdict {
            // Reading a balance decides nothing.
            _ if charges.iter().all(|charge| charge.needs().is_none() && charge.refund == 0) => {}
            Ok(Verdict { fallback: false, .. }) => meters.calls.increment(1),
            _ => meters.fallback_decisions.increment(1),
        }
        verdict.map_err(|_| Unavailable)
    }

    /// Once calls have ceased, tells Redis what it is still owed, taking at most `patience`.
    pub async fn finish(&self, patience: Duration) {
        let (lanes, shared, started) = (self.lanes(), &*self.shared, Instant::now());
        let partitions = 0..shared.partitions.len();
        let is_awaited = |partition| {
            let has_hope = !shared.health.is_down(partition) || started.elapsed() < LAST_CHANCE;
            has_hope && !shared.is_settled(partition)
        };
        while started.elapsed() < patience && partitions.clone().any(is_awaited) {
            let owing = partitions.clone().filter(|&partition| shared.local.ledger(partition).len() > 0);
            owing.for_each(|partition| lanes.probe(partition));
            tokio::time::sleep(FINISH_POLL).await;
        }
        if let buckets @ 1.. = shared.local.owing_buckets() {
            tracing::warn!(buckets, "stopping with spending that Redis was not told of");
        }
    }

    pub fn mirror(&self) -> &Arc<MemoryStore> {
        &self.shared.local.mirror
    }

    pub fn status(&self) -> Status {
        self.shared.health.status()
    }

    fn lanes(&self) -> Arc<Lanes> {
        let runtime = Handle::current().id();
        if let Some((_, lanes)) = self.lanes.load().iter().find(|(id, _)| *id == runtime) {
            return lanes.clone();
        }
        let lanes = Lanes::spawn(self.shared.clone());
        self.lanes.rcu(|others| [others.as_slice(), &[(runtime, lanes.clone())]].concat());
        lanes
    }
}

impl Shared {
    /// A reply can leave a debt, and a debt leaves in a batch, so batches are looked for on both sides of the ledger.
    fn is_settled(&self, partition: usize) -> bool {
        let is_quiet = || self.partitions[partition].batches_out.load(SeqCst) == 0;
        is_quiet() && self.local.ledger(partition).len() == 0 && is_quiet()
    }

    fn command(&self, batch: &Batch, partition: usize, sender: u64, number: u64) -> redis::Cmd {
        let command = batch.command(&self.script_hash, &self.partitions[partition].names, sender, number);
        #[cfg(test)]
        let command = testing::with_time(command, self.local.mirror.now());
        command
    }
}
