//! Buckets in this process, in many small shards so that growing, sweeping or saving one never holds up the rest.

mod shard;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::quality::RandomState;
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::shard::Shard;
use super::Key;
use crate::bucket::{self, Charge, State, Verdict};
use crate::clock::{Clock, Now};

/// At most this many buckets share a shard, on average, when the store is full. Larger shards would take too long to
/// scan, and more of them would crowd the cache.
const SHARD_SIZE: usize = 8_192;

pub struct MemoryStore {
    shards: Box<[Mutex<Shard>]>,
    /// Seeded at random, so that nobody can aim keys at one shard or slot.
    hasher: RandomState,
    clock: Arc<dyn Clock>,
    max_buckets: usize,
    buckets: AtomicUsize,
    evictions: AtomicU64,
}

/// The search for one of a call's buckets.
struct Lookup {
    hash: u64,
    /// Its shard's place among those locked.
    lock: usize,
    slot: Option<u16>,
    bucket: (Key, State),
}

impl Lookup {
    fn new(hash: u64) -> Self {
        Self { hash, lock: 0, slot: None, bucket: (Key([0; 16]), State::default()) }
    }
}

impl MemoryStore {
    pub fn new(max_buckets: usize, clock: Arc<dyn Clock>) -> Self {
        let hasher = RandomState::default();
        let shards = max_buckets.div_ceil(SHARD_SIZE).next_power_of_two();
        let shards = (0..shards).map(|_| Mutex::new(Shard::new(hasher.clone()))).collect();
        Self { shards, hasher, clock, max_buckets, buckets: 0.into(), evictions: 0.into() }
    }

    /// Settles one call atomically. `keys` are distinct, and name the bucket of each charge.
    pub fn take(&self, keys: &[Key], charges: &[Charge]) -> Verdict {
        self.update(keys, |states, now| {
            if charges.iter().all(Charge::changes_state) {
                return bucket::settle(charges, states, now);
            }
            let before = states.to_vec();
            let verdict = bucket::settle(charges, states, now);
            for ((charge, state), before) in charges.iter().zip(states).zip(before) {
                if !charge.changes_state() {
                    *state = before;
                }
            }
            verdict
        })
    }

    /// Lets `change` read and write the states of distinct `keys` while no other thread can.
    pub fn update<T>(&self, keys: &[Key], change: impl FnOnce(&mut [State], Now) -> T) -> T {
        // The usual call needs none of the bookkeeping below.
        if let [key] = keys {
            let mut shard = self.shards[self.shard_of(key)].lock();
            let (found, now) = (shard.find(key), self.clock.now());
            let mut state = [found.map_or_else(State::default, |slot| *shard.state(slot))];
            let result = change(&mut state, now);
            self.put(&mut shard, found, *key, state[0], now);
            return result;
        }
        let mut lookups: SmallVec<[Lookup; 4]> =
            keys.iter().map(|key| Lookup::new(self.hasher.hash_one(key))).collect();
        // Every thread locks in the same order, so none can deadlock.
        let mut order: SmallVec<[usize; 4]> = lookups.iter().map(|lookup| self.shard_at(lookup.hash)).collect();
        order.sort_unstable();
        order.dedup();
        let mut locked: SmallVec<[_; 4]> = order.iter().map(|&shard| self.shards[shard].lock()).collect();
        for lookup in &mut lookups {
            lookup.lock = order.partition_point(|&shard| shard < self.shard_at(lookup.hash));
        }

        // Each of these two loops misses the cache for every key. They are short, so that the misses overlap.
        for lookup in &mut lookups {
            lookup.slot = locked[lookup.lock].guess(lookup.hash);
        }
        for lookup in &mut lookups {
            if let Some(slot) = lookup.slot {
                lookup.bucket = locked[lookup.lock].bucket(slot);
            }
        }
        let mut states = SmallVec::<[State; 4]>::new();
        for (Lookup { lock, slot, bucket, .. }, key) in lookups.iter_mut().zip(keys) {
            if slot.is_some() && bucket.0 != *key {
                *slot = locked[*lock].find(key);
                bucket.1 = slot.map_or_else(State::default, |slot| *locked[*lock].state(slot));
            }
            states.push(bucket.1);
        }
        // Read under the locks, so that each bucket sees time run forwards.
        let now = self.clock.now();
        let result = change(&mut states, now);

        // Evicting moves slots, so the buckets that have one are written before any is added.
        for (&Lookup { lock, slot, .. }, state) in lookups.iter().zip(&states) {
            if let Some(slot) = slot {
                *locked[lock].state(slot) = *state;
            }
        }
        for ((&Lookup { lock, slot, .. }, state), key) in lookups.iter().zip(&states).zip(keys) {
            if slot.is_none() && state.matters(now) {
                self.add(&mut locked[lock], *key, *state, now);
            }
        }
        result
    }

    /// Sets many buckets, a shard at a time, which stays in the cache and is several times faster than one by one.
    pub fn set_all(&self, buckets: &[(Key, State)]) {
        let mut order: Vec<_> = buckets.iter().map(|bucket| (self.shard_of(&bucket.0), bucket)).collect();
        // Where they do not all fit, the first shards would take the room of the last.
        if self.buckets() + buckets.len() <= self.max_buckets {
            order.sort_unstable_by_key(|&(shard, _)| shard);
        }
        for group in order.chunk_by(|a, b| a.0 == b.0) {
            let (mut shard, now) = (self.shards[group[0].0].lock(), self.clock.now());
            for &(_, &(key, state)) in group {
                let found = shard.find(&key);
                self.put(&mut shard, found, key, state, now);
            }
        }
    }

    #[inline]
    fn put(&self, shard: &mut Shard, found: Option<u16>, key: Key, state: State, now: Now) {
        match found {
            Some(slot) => *shard.state(slot) = state,
            None if state.matters(now) => self.add(shard, key, state, now),
            None => {}
        }
    }

    fn add(&self, shard: &mut Shard, key: Key, state: State, now: Now) {
        if self.buckets.load(Relaxed) >= self.max_buckets || shard.is_full() {
            let evicted = shard.evict(now);
            self.buckets.fetch_sub(evicted.buckets, Relaxed);
            self.evictions.fetch_add(evicted.that_mattered as u64, Relaxed);
        }
        shard.add(key, state);
        self.buckets.fetch_add(1, Relaxed);
    }

    fn shard_of(&self, key: &Key) -> usize {
        self.shard_at(self.hasher.hash_one(key))
    }

    fn shard_at(&self, hash: u64) -> usize {
        // A shard's own table uses the lowest and highest bits of the same hash.
        (hash >> 24) as usize & (self.shards.len() - 1)
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// Forgets the buckets of one shard that are full again.
    pub fn sweep(&self, shard: usize) {
        if let Some(shard) = self.shards.get(shard) {
            let mut shard = shard.lock();
            self.buckets.fetch_sub(shard.sweep(self.clock.now()), Relaxed);
        }
    }

    /// A copy of one shard's buckets.
    pub fn snapshot(&self, shard: usize) -> Vec<(Key, State)> {
        self.shards.get(shard).map_or_else(Vec::new, |shard| shard.lock().to_vec())
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub fn buckets(&self) -> usize {
        self.buckets.load(Relaxed)
    }

    /// How many buckets were forgotten before they were full, to make room.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }
}
