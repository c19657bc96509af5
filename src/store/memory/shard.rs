//! A small table of buckets. The buckets lie packed in fixed chunks, and only a two-byte index has empty slots.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use hashbrown::HashTable;

use crate::bucket::State;
use crate::clock::Now;
use crate::store::Key;

/// Chunks of one size never move and leave the allocator no gaps.
const CHUNK: usize = 64;
/// One scan for victims evicts one bucket in this many, which spreads its cost over as many newcomers.
const EVICTED_ONE_IN: usize = 64;

pub struct Shard {
    index: HashTable<u16>,
    chunks: Vec<Vec<(Key, State)>>,
    hasher: RandomState,
}

pub struct Evicted {
    pub buckets: usize,
    pub that_mattered: usize,
}

fn at(chunks: &[Vec<(Key, State)>], slot: u16) -> &(Key, State) {
    &chunks[usize::from(slot) / CHUNK][usize::from(slot) % CHUNK]
}

impl Shard {
    pub fn new(hasher: RandomState) -> Self {
        Self { index: HashTable::new(), chunks: Vec::new(), hasher }
    }

    pub fn find(&self, key: &Key) -> Option<u16> {
        self.index.find(self.hasher.hash_one(key), |&slot| at(&self.chunks, slot).0 == *key).copied()
    }

    /// The slot that [`Self::find`] would try first, without the wait for its bucket. `None` if it would try none.
    #[inline]
    pub fn guess(&self, hash: u64) -> Option<u16> {
        self.index.iter_hash(hash).next().copied()
    }

    #[inline]
    pub fn bucket(&self, slot: u16) -> (Key, State) {
        *at(&self.chunks, slot)
    }

    pub fn state(&mut self, slot: u16) -> &mut State {
        &mut self.at_mut(slot).1
    }

    fn at_mut(&mut self, slot: u16) -> &mut (Key, State) {
        &mut self.chunks[usize::from(slot) / CHUNK][usize::from(slot) % CHUNK]
    }

    pub fn is_full(&self) -> bool {
        self.index.len() >= u16::MAX.into()
    }

    pub fn add(&mut self, key: Key, state: State) {
        let slot = self.index.len();
        if slot.is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[slot / CHUNK].push((key, state));
        let rehash = |&slot: &u16| self.hasher.hash_one(at(&self.chunks, slot).0);
        self.index.insert_unique(self.hasher.hash_one(key), slot as u16, rehash);
    }

    /// Removes a bucket, and moves the last one into its slot.
    fn remove(&mut self, slot: u16) {
        let hash = self.hasher.hash_one(at(&self.chunks, slot).0);
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == slot) {
            entry.remove();
        }
        let Some(last) = self.chunks.last_mut().and_then(Vec::pop) else { return };
        self.chunks.pop_if(|chunk| chunk.is_empty());
        let last_slot = self.index.len() as u16;
        if let Some(moved) = self.index.find_mut(self.hasher.hash_one(last.0), |&other| other == last_slot) {
            *moved = slot;
            *self.at_mut(slot) = last;
        }
    }

    /// Forgets what no longer matters, and returns how many buckets that was.
    pub fn sweep(&mut self, now: Now) -> usize {
        let before = self.index.len();
        for slot in (0..before as u16).rev() {
            if !at(&self.chunks, slot).1.matters(now) {
                self.remove(slot);
            }
        }
        if self.index.len() < self.index.capacity() / 8 {
            self.index.shrink_to_fit(|&slot| self.hasher.hash_one(at(&self.chunks, slot).0));
        }
        before - self.index.len()
    }

    /// Forgets the buckets with the smallest spent share, the least lately used of equals first, and those that
    /// lately denied a call last.
    pub fn evict(&mut self, now: Now) -> Evicted {
        let mut ranked = Vec::with_capacity(self.index.len());
        ranked.extend(self.chunks.iter().flatten().zip(0..u16::MAX).map(|((_, state), slot)| {
            let matters = state.matters(now);
            // The bits of a float that is not negative sort as the float does.
            (matters, state.was_lately_denied(now), state.spent_share(now).to_bits(), state.updated, slot)
        }));
        let count = ranked.len().div_ceil(EVICTED_ONE_IN);
        if count < ranked.len() {
            ranked.select_nth_unstable(count);
        }
        let victims = &mut ranked[..count];
        victims.sort_unstable_by_key(|&(.., slot)| slot);
        victims.iter().rev().for_each(|&(.., slot)| self.remove(slot));
        Evicted { buckets: count, that_mattered: victims.iter().filter(|(matters, ..)| *matters).count() }
    }

    pub fn to_vec(&self) -> Vec<(Key, State)> {
        self.chunks.concat()
    }
}
