//! Where buckets live.

mod key;
mod memory;

use std::sync::Arc;
use std::time::Duration;

pub use key::{Key, KeyBuilder};
pub use memory::MemoryStore;

use crate::bucket::{Charge, Verdict};

pub enum Store {
    Memory(Arc<MemoryStore>),
}

/// The store gave no verdict in time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bucket store is unavailable")]
pub struct Unavailable;

impl Store {
    /// Settles one call atomically, within `timeout`. `keys` are distinct, and name the bucket of each charge.
    pub async fn take(
        &self,
        keys: &[Key],
        charges: &[Charge],
        _timeout: Option<Duration>,
    ) -> Result<Verdict, Unavailable> {
        match self {
            Self::Memory(store) => Ok(store.take(keys, charges)),
        }
    }

    /// The buckets held in this process.
    pub fn memory(&self) -> &Arc<MemoryStore> {
        match self {
            Self::Memory(store) => store,
        }
    }
}
