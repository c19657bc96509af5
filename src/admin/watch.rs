//! The limiter's observer, which keeps the most-denied buckets and the descriptors that met no limit.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use parking_lot::{Mutex, MutexGuard};

use super::audit::{Audit, AuditSettings};
use super::excerpt::Excerpt;
use super::ranking::{Ranking, Row};
use super::sampler::{Sample, Sampler};
use crate::call::Descriptor;
use crate::clock::Now;
use crate::limiter::{Denial, Observer};
use crate::store::{Key, KeyBuilder};

pub struct Watch {
    pub(super) denied: Board<Denied>,
    pub(super) unmatched: Board<Excerpt>,
    audit: Option<Audit>,
}

/// A [`Denial`] to keep.
#[derive(Clone, PartialEq, Eq)]
pub struct Denied {
    pub excerpt: Excerpt,
    pub rule: String,
    pub key: Key,
    pub shadow: bool,
}

impl From<&Denial<'_>> for Denied {
    fn from(&Denial { domain, descriptor, rule, key, shadow }: &Denial<'_>) -> Self {
        Self { excerpt: Excerpt::new(domain, descriptor), rule: rule.to_owned(), key, shadow }
    }
}

impl Watch {
    pub fn start(audit: &AuditSettings) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            denied: Board::new(Ranking::new(512, 1), |denied| denied.key),
            unmatched: Board::new(Ranking::new(64, 5), shape),
            audit: audit.denials.then(|| Audit::start(audit, io::stdout())).transpose()?,
        }))
    }

    /// Ranks what was sampled, and starts a new round of sampling. Call it once a second.
    pub fn tick(&self, now: Now) {
        self.denied.tick(now);
        self.unmatched.tick(now);
    }

    /// Writes what the audit log has yet to tell. Call it after the last call.
    pub fn finish(&self) {
        if let Some(audit) = &self.audit {
            audit.flush();
        }
    }
}

impl Observer for Watch {
    fn denied(&self, denial: Denial<'_>) {
        self.denied.sampler.offer(|| Denied::from(&denial));
        if let Some(audit) = &self.audit {
            audit.offer(&denial);
        }
    }

    fn unmatched(&self, domain: &[u8], descriptor: &Descriptor) {
        self.unmatched.sampler.offer(|| Excerpt::new(domain, descriptor));
    }
}

/// Misses are grouped by domain and keys, so that one mistake with a million values crowds out no other.
fn shape(excerpt: &Excerpt) -> Key {
    let mut builder = KeyBuilder::new(&excerpt.domain);
    excerpt.descriptor.entries.iter().for_each(|entry| builder.entry(&entry.key, b""));
    builder.key("")
}

/// A ranking, fed by a sampler. Serving threads touch only the sampler.
pub struct Board<T> {
    sampler: Sampler<T>,
    group: fn(&T) -> Key,
    tally: Mutex<Tally<T>>,
}

struct Tally<T> {
    samples: Receiver<Box<Sample<T>>>,
    ranking: Ranking<T>,
}

impl<T: Clone + PartialEq> Board<T> {
    fn new(ranking: Ranking<T>, group: fn(&T) -> Key) -> Self {
        let (sampler, samples) = Sampler::new();
        Self { sampler, group, tally: Mutex::new(Tally { samples, ranking }) }
    }

    pub fn top(&self, count: usize, now: Now) -> Vec<Row<T>> {
        self.catch_up(now).ranking.top(count, now)
    }

    fn tick(&self, now: Now) {
        self.catch_up(now).ranking.advance(now);
        self.sampler.start_round();
    }

    fn catch_up(&self, now: Now) -> MutexGuard<'_, Tally<T>> {
        let mut tally = self.tally.lock();
        while let Ok(sample) = tally.samples.try_recv() {
            tally.ranking.add((self.group)(&sample.event), sample.event, sample.weight, now);
        }
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Now = Now { steady: 0, utc: 0 };

    #[test]
    fn a_flood_of_distinct_keys_hides_no_heavy_hitter() {
        fastrand::seed(1);
        let board = Board::new(Ranking::new(512, 1), |&client: &u32| Key(u128::from(client).to_le_bytes()));
        let mut described = 0;
        for call in 0..2_000_000 {
            // Each keeps perfect step with the flood: 10%, 5% and 1% of it.
            let client = [(0, 10), (1, 20), (2, 100)].iter().find(|(id, every)| call % every == *id);
            board.sampler.offer(|| {
                described += 1;
                client.map_or(call, |(id, _)| *id)
            });
            if call % 250_000 == 0 {
                board.tick(NOW);
            }
        }
        assert!(described < 80_000, "{described} events were copied");
        let top = board.top(3, NOW);
        assert_eq!(top.iter().map(|row| row.examples[0]).collect::<Vec<_>>(), [0, 1, 2]);
        for (row, truth) in top.iter().zip([200_000, 100_000, 20_000]) {
            assert!(row.estimated && row.count.abs_diff(truth) < truth / 5, "{} for {truth}", row.count);
        }
    }

    #[test]
    fn one_miss_with_endless_values_crowds_out_no_other() {
        let watch = Watch::start(&AuditSettings::default()).unwrap();
        Observer::unmatched(&*watch, b"edge", &"plan=gold".parse().unwrap());
        for client in 0..1_000 {
            Observer::unmatched(&*watch, b"edge", &format!("remote_adress={client}").parse().unwrap());
        }
        let top = watch.unmatched.top(9, NOW);
        let rows: Vec<_> = top.iter().map(|row| (row.count, row.examples[0].descriptor.to_string())).collect();
        assert_eq!(rows, [(1_000, "remote_adress=999".into()), (1, "plan=gold".into())]);
    }
}
