//! Where buckets live.

mod file;
mod key;
mod memory;
pub mod redis;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use file::{Error as StateFileError, Restored, StateFile};
pub use key::{Key, KeyBuilder};
pub use memory::MemoryStore;

pub use self::redis::RedisStore;
use crate::bucket::{Charge, Verdict};

pub enum Store {
    Memory(Arc<MemoryStore>),
    Redis(RedisStore),
}

/// The store gave no verdict in time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bucket store is unavailable")]
pub struct Unavailable;

/// How a store is doing. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// `memory`, `redis`, `redis-sentinel` or `redis-cluster`.
    pub kind: &'static str,
    /// False before the first reply, and while any shard is away.
    pub up: bool,
    /// When `up` took its value. `None` for memory, which is always up.
    pub since: Option<SystemTime>,
    /// The latest cause of an outage, which may be over.
    pub last_error: Option<String>,
}

impl Store {
    /// Settles one call atomically, within `timeout`. `keys` are distinct, and name the bucket of each charge.
    pub async fn take(
        &self,
        keys: &[Key],
        charges: &[Charge],
        timeout: Option<Duration>,
    ) -> Result<Verdict, Unavailable> {
        match self {
            _ if charges.is_empty() => Ok(Verdict { passed: true, ..Verdict::default() }),
            Self::Memory(store) => Ok(store.take(keys, charges)),
            Self::Redis(store) => store.take(keys, charges, timeout).await,
        }
    }

    /// Readies the current runtime for calls.
    pub fn warm_up(&self) {
        if let Self::Redis(store) = self {
            store.warm_up();
        }
    }

    /// Once calls have ceased, writes what is outstanding, taking at most `patience`.
    pub async fn finish(&self, patience: Duration) {
        if let Self::Redis(store) = self {
            store.finish(patience).await;
        }
    }

    /// The buckets held in this process.
    pub fn memory(&self) -> &Arc<MemoryStore> {
        match self {
            Self::Memory(store) => store,
            Self::Redis(store) => store.mirror(),
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Memory(_) => Status { kind: "memory", up: true, since: None, last_error: None },
            Self::Redis(store) => store.status(),
        }
    }
}
