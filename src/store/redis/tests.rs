//! The store against real servers, on an injected clock.

mod arithmetic;
mod clocks;
mod floods;
mod once_only;
mod proxy;
mod sentinels;

use std::time::Duration;

use super::testing::{self, servers::Redis};
use super::*;
use crate::clock::{ManualClock, Now};
use crate::limit::{Limit, MICROS_PER_SECOND as SECOND, Rate, Unit};

/// 2027-01-01T00:00:00Z.
const START: u64 = 1_798_761_600 * SECOND;
const KEY: Key = Key([7; 16]);

fn bucket(tokens: u64, micros: u64, burst: u64) -> Limit {
    Limit::bucket(Rate::new(tokens.into(), micros.into()).unwrap(), burst)
}

fn daily(burst: u64) -> Limit {
    bucket(1, Unit::Day.micros(), burst)
}

/// Settles a charge that is sure to be answered, by Redis if it is there.
async fn take(store: &RedisStore, charge: Charge) -> Verdict {
    store.take(&[KEY], &[charge], None).await.unwrap()
}

/// The balance in Redis.
async fn balance(store: &RedisStore, limit: Limit) -> i64 {
    let verdict = take(store, Charge::new(limit, 0)).await;
    assert!(!verdict.fallback);
    verdict.outcomes[0].balance
}

async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), polling).await.unwrap_or_else(|_| panic!("never: {what}"));
}
