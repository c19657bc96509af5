//! The clients denied most, in fixed memory.

use super::words::{shown, shown_descriptor};
use crate::admin::{Excerpt, Ranking};
use crate::clock::Now;
use crate::limiter::Denial;
use crate::store::KeyBuilder;

/// Counts are exact while no more clients than this are denied.
const TRACKED: usize = 16_384;
/// A ranking forgets old minutes, so the whole log goes into one.
const ALWAYS: Now = Now { steady: 0, utc: 0 };

/// A descriptor, and a rule that denied it. Both are fit to print.
pub struct Client {
    pub descriptor: String,
    pub rule: String,
    pub shadow: bool,
    /// Never more than the truth.
    pub denials: u64,
    pub exact: bool,
}

pub struct TopClients {
    listed: usize,
    /// Each with its rule, and whether that is in shadow mode.
    ranking: Ranking<(Excerpt, String, bool)>,
}

impl TopClients {
    pub fn new(listed: usize) -> Self {
        Self { listed, ranking: Ranking::new(TRACKED / 2, 1) }
    }

    pub fn count(&mut self, denial: &Denial<'_>) {
        // Not the bucket's key, which under `share_threshold` is the same for many clients.
        let mut client = KeyBuilder::new(denial.rule.as_bytes());
        denial.descriptor.entries.iter().for_each(|entry| client.entry(&entry.key, &entry.value));
        if let Some(row) = self.ranking.count(client.key(""), 1, ALWAYS).filter(|row| row.examples.is_empty()) {
            row.examples.push((Excerpt::new(b"", denial.descriptor), denial.rule.to_owned(), denial.shadow));
        }
    }

    pub fn hardest_hit(&mut self) -> Vec<Client> {
        let clients = self.ranking.top(self.listed, ALWAYS).into_iter().filter_map(|mut row| {
            let (excerpt, rule, shadow) = row.examples.pop()?;
            let descriptor = shown_descriptor(&excerpt.descriptor.entries);
            Some(Client { descriptor, rule: shown(&rule), shadow, denials: row.count, exact: !row.estimated })
        });
        clients.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Key;

    #[test]
    fn heavy_clients_stand_out_from_a_crowd_that_does_not_fit() {
        let mut top = TopClients::new(2);
        let mut deny = |client: &str| {
            let descriptor = &format!("ip={client}").parse().unwrap();
            top.count(&Denial { domain: b"edge", descriptor, rule: "per-ip", key: Key([0; 16]), shadow: false });
        };
        for number in 0..60_000 {
            deny(&number.to_string());
            match number % 100 {
                0 => deny("early"),
                1 if number > 40_000 => deny("late"),
                _ => {}
            }
        }
        let found: Vec<_> = top.hardest_hit().into_iter().map(|one| (one.descriptor, one.denials, one.exact)).collect();
        assert_eq!(found, [("ip=early".into(), 600, true), ("ip=late".into(), 200, false)]);
    }
}
