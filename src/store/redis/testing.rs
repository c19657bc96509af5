//! A Redis store on an injected clock.

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../../tests/it/support/process.rs"]
mod process;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../../tests/it/support/redis.rs"]
pub mod servers;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::{RedisStore, Settings, batch::SCRIPT};
use crate::clock::{Clock, Now};
use crate::limit::MICROS_PER_SECOND;
use crate::store::MemoryStore;

/// Goes before the script, which then gets its time from `with_time`. Keys expire by the real clock, so each
/// millisecond of their lives is stretched to an hour.
const INJECTED_CLOCK: &str = "local redis = { call = function(name, ...)
    if name == 'TIME' then return { ARGV[4], ARGV[5] } end
    if name ~= 'PSETEX' then return redis.call(name, ...) end
    local key, millis, value = ...
    return redis.call(name, key, ('%d'):format(math.min(millis, 1e9) * 3600000), value)
end }
";

pub(super) fn with_time(mut command: redis::Cmd, now: Now) -> redis::Cmd {
    command.arg(now.utc / MICROS_PER_SECOND).arg(now.utc % MICROS_PER_SECOND);
    command
}

/// Starts a store for which both Redis and the mirror go by `clock`.
pub fn store(url: &str, clock: Arc<dyn Clock>, stands_in: bool) -> RedisStore {
    start(url.parse().unwrap(), clock, stands_in)
}

/// Likewise, with buckets that no other store shares, and no fallback that could hide a fault.
pub fn store_apart(url: &str, clock: Arc<dyn Clock>) -> RedisStore {
    let key_prefix = RandomState::new().hash_one(()).to_string();
    start(Settings { key_prefix, ..url.parse().unwrap() }, clock, false)
}

fn start(settings: Settings, clock: Arc<dyn Clock>, stands_in: bool) -> RedisStore {
    let mirror = Arc::new(MemoryStore::new(100_000, clock));
    RedisStore::with_script(settings, mirror, stands_in, format!("{INJECTED_CLOCK}{SCRIPT}"))
}
