//! Carries events off the serving threads: all of them while they are few, and a fair, weighted sample of a flood.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// The chance of being taken halves after each so many samples of a round, so the work grows with the logarithm of
/// the traffic.
const SAMPLES_PER_HALVING: usize = 1_024;
/// Enough for 16 million events a round.
const MAX_SAMPLES: usize = 14 * SAMPLES_PER_HALVING;

/// Every serving thread reads it, so it shares a cache line with nothing that they write.
#[repr(align(128))]
pub struct Sampler<T> {
    taken: AtomicUsize,
    samples: SyncSender<Box<Sample<T>>>,
}

pub struct Sample<T> {
    pub event: T,
    /// How many events it stands for.
    pub weight: u64,
}

impl<T> Sampler<T> {
    pub fn new() -> (Self, Receiver<Box<Sample<T>>>) {
        let (samples, receiver) = sync_channel(MAX_SAMPLES);
        (Self { taken: 0.into(), samples }, receiver)
    }

    /// Never waits, and describes the event only if it is taken.
    pub fn offer(&self, describe: impl FnOnce() -> T) {
        let weight = 1 << (self.taken.load(Relaxed) / SAMPLES_PER_HALVING).min(32);
        // By chance rather than by turn, which would miss a client whose calls keep step with another's.
        if fastrand::u64(..) & (weight - 1) == 0 {
            self.taken.fetch_add(1, Relaxed);
            self.samples.try_send(Box::new(Sample { event: describe(), weight })).ok();
        }
    }

    pub fn start_round(&self) {
        self.taken.store(0, Relaxed);
    }
}
