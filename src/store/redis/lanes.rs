//! One thread's lanes, and finding the lane for a call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::call::{Caller, Recipient, RedisCall};
use super::lane::Lane;
use super::pool::Pool;
use super::{Shared, names, spanning};
use crate::bucket::{Charge, Verdict};
use crate::store::Key;

pub struct Lanes {
    pub shared: Arc<Shared>,
    /// By partition.
    inboxes: Vec<mpsc::UnboundedSender<RedisCall>>,
}

impl Lanes {
    /// Starts a lane to each partition, on the current runtime.
    pub fn spawn(shared: Arc<Shared>) -> Arc<Self> {
        let Shared { settings, partitions, .. } = &*shared;
        let pool = Arc::new(Pool::new(settings.login.clone(), settings.database, settings.tls.clone()));
        let inboxes = (0..partitions.len()).map(|index| Lane::spawn(shared.clone(), pool.clone(), index)).collect();
        Arc::new(Self { shared, inboxes })
    }

    pub fn partition_of(&self, key: &Key) -> usize {
        names::partition_of(key, self.inboxes.len())
    }

    pub fn take(self: Arc<Self>, keys: &[Key], charges: &[Charge], until: Instant) -> oneshot::Receiver<Verdict> {
        if keys.windows(2).all(|pair| self.partition_of(&pair[0]) == self.partition_of(&pair[1])) {
            return self.submit(keys.into(), charges.into(), until, Recipient::Verdict);
        }
        let (caller, receiver) = oneshot::channel();
        let verdict = spanning::take(self, keys.into(), charges.into(), until);
        // A task of its own, so that tokens are given back even if the caller goes away.
        tokio::spawn(async { verdict.await.map(|verdict| caller.send(verdict).ok()) });
        receiver
    }

    /// `keys` share a partition. The answer comes by `until`, unless Redis gives none and nothing stands in for it.
    pub fn submit<T>(
        &self,
        keys: Vec<Key>,
        charges: Vec<Charge>,
        until: Instant,
        wanted: fn(oneshot::Sender<T>) -> Recipient,
    ) -> oneshot::Receiver<T> {
        let (partition, (sender, receiver)) =
            (keys.first().map_or(0, |key| self.partition_of(key)), oneshot::channel());
        let caller = Caller::Waiting { until, recipient: wanted(sender) };
        self.send(partition, RedisCall { keys, charges, expires: u32::MAX, caller });
        receiver
    }

    pub fn send(&self, partition: usize, call: RedisCall) {
        // A lane ends only with its runtime.
        _ = self.inboxes[partition].send(call);
    }

    pub fn probe(&self, partition: usize) {
        self.send(partition, RedisCall::probe(names::unused_key(partition)));
    }

    /// Finds out about outages, and repays what is owed, without needing traffic.
    pub fn beat(&self) {
        let Shared { partitions, local, meters, .. } = &*self.shared;
        meters.owing_buckets.set(local.owing_buckets() as f64);
        for (index, partition) in partitions.iter().enumerate() {
            if !partition.answered.swap(false, Relaxed) || local.ledger(index).len() > 0 {
                self.probe(index);
            }
        }
    }
}
