//! Counters for each domain and limit, found by position while serving and by name across reloads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet, HashSetExt};
use parking_lot::RwLock;

use super::hits::{HitTotals, Hits};
use crate::call::{Descriptor, Entry};
use crate::chore;
use crate::rules::{Domain, RuleLimit, RuleSet};

/// The `rule` of an override that replaces no lone limit.
pub const OVERRIDE_LABEL: &str = "(override)";
const UNKNOWN_DOMAIN_LABEL: &str = "(unknown)";
const OVERFLOW_LABEL: &str = "(other)";
/// Request values in labels are capped in number, for each rule, and in length.
const MAX_DETAILS: usize = 1_000;
const MAX_DETAIL_VALUE_BYTES: usize = 256;

#[derive(Default)]
pub struct Tallies {
    domains: Vec<Arc<DomainTally>>,
    unknown_domain: Arc<DomainTally>,
    /// By [`RuleLimit::index`]. Limits with one label share a tally.
    limits: Vec<Arc<LimitTally>>,
}

pub struct DomainTally {
    pub name: Arc<str>,
    allowed: AtomicU64,
    denied: AtomicU64,
    unmatched: AtomicU64,
    overrides: LimitTally,
}

pub struct LimitTally {
    pub domain: Arc<str>,
    pub rule: String,
    /// The rule's path where rules that share a name are counted apart, else empty.
    pub path: String,
    counts: Counts,
    details: OnceLock<Box<Details>>,
}

#[derive(Default)]
struct Details {
    by_value: RwLock<HashMap<Vec<Entry>, Counts>>,
    overflow: Counts,
}

#[derive(Default)]
pub struct Counts {
    allowed: AtomicU64,
    /// Beside `allowed`, since most calls touch just these two.
    spent: AtomicU64,
    denied: AtomicU64,
    shadow_denied: AtomicU64,
    near_limit: AtomicU64,
    pub hits: Hits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub allowed: u64,
    pub denied: u64,
    pub shadow_denied: u64,
    pub near_limit: u64,
    pub spent: u64,
    pub hits: HitTotals,
}

impl Tallies {
    /// Counters for `rules`, going on from those in `previous` that have the same labels.
    pub fn new(rules: &RuleSet, previous: &Self, by_path: bool) -> Self {
        let known_domains: HashMap<_, _> = previous.domains.iter().map(|tally| (&*tally.name, tally)).collect();
        let mut known_limits: HashMap<_, _> = previous
            .limits
            .iter()
            .inspect(|_| chore::give_way())
            .map(|tally| ((&*tally.domain, &*tally.rule, &*tally.path), Arc::clone(tally)))
            .collect();
        let mut tallies = Self { unknown_domain: Arc::clone(&previous.unknown_domain), ..Self::default() };
        for domain in rules.domains() {
            let known = known_domains.get(&*domain.name).copied().cloned();
            let domain_tally = known.unwrap_or_else(|| Arc::new(DomainTally::new(&domain.name)));
            for rule in domain.rules() {
                chore::give_way();
                for limit in &rule.limits {
                    let (label, path) = (rule.label(limit), if by_path { &rule.path[..] } else { "" });
                    let fresh = || Arc::new(LimitTally::new(&domain_tally.name, label, path));
                    tallies
                        .limits
                        .push(Arc::clone(known_limits.entry((&domain.name, label, path)).or_insert_with(fresh)));
                }
            }
            tallies.domains.push(domain_tally);
        }
        tallies
    }

    pub fn domain(&self, domain: Option<&Domain>) -> &DomainTally {
        domain.map_or(&self.unknown_domain, |domain| &self.domains[domain.index])
    }

    pub fn limit(&self, limit: &RuleLimit) -> &LimitTally {
        &self.limits[limit.index]
    }

    pub fn limit_count(&self) -> usize {
        self.limits.len()
    }

    pub fn domains(&self) -> impl Iterator<Item = &DomainTally> {
        self.domains.iter().chain([&self.unknown_domain]).map(Arc::as_ref)
    }

    /// Each tally once, those for overrides included.
    pub fn limits(&self) -> impl Iterator<Item = &LimitTally> {
        let mut seen = HashSet::with_capacity(self.limits.len());
        let distinct = self
            .limits
            .iter()
            .inspect(|_| chore::give_way())
            .filter(move |tally| seen.insert(Arc::as_ptr(tally).addr()));
        distinct.map(Arc::as_ref).chain(self.domains.iter().map(|domain| &domain.overrides))
    }
}

impl Default for DomainTally {
    fn default() -> Self {
        Self::new(UNKNOWN_DOMAIN_LABEL)
    }
}

impl DomainTally {
    fn new(name: &str) -> Self {
        let name = Arc::from(name);
        let overrides = LimitTally::new(&name, OVERRIDE_LABEL, "");
        Self { name, allowed: 0.into(), denied: 0.into(), unmatched: 0.into(), overrides }
    }

    pub fn count_call(&self, allowed: bool) {
        if allowed { &self.allowed } else { &self.denied }.fetch_add(1, Relaxed);
    }

    pub fn count_unmatched(&self) {
        self.unmatched.fetch_add(1, Relaxed);
    }

    /// Allowed, and denied.
    pub fn calls(&self) -> (u64, u64) {
        (self.allowed.load(Relaxed), self.denied.load(Relaxed))
    }

    pub fn unmatched(&self) -> u64 {
        self.unmatched.load(Relaxed)
    }

    pub fn overrides(&self) -> &LimitTally {
        &self.overrides
    }
}

impl LimitTally {
    fn new(domain: &Arc<str>, rule: &str, path: &str) -> Self {
        let (domain, rule, path) = (Arc::clone(domain), rule.to_owned(), path.to_owned());
        Self { domain, rule, path, counts: Counts::default(), details: OnceLock::new() }
    }

    /// Lets `count` update the series for a descriptor, of which the entries at `shown` go into the label.
    pub fn with_counts(&self, descriptor: &Descriptor, shown: &[usize], count: impl FnOnce(&Counts)) {
        if shown.is_empty() {
            return count(&self.counts);
        }
        let shortened = |entry: &Entry| {
            let value = entry.value.slice(..entry.value.len().min(MAX_DETAIL_VALUE_BYTES));
            Entry { key: entry.key.clone(), value }
        };
        let entries: Vec<_> =
            shown.iter().filter_map(|&position| descriptor.entries.get(position)).map(shortened).collect();
        let details = self.details.get_or_init(Box::default);
        let known = details.by_value.read();
        match known.get(&entries) {
            Some(counts) => return count(counts),
            None if known.len() >= MAX_DETAILS => return count(&details.overflow),
            None => drop(known),
        }
        let mut known = details.by_value.write();
        let has_room = known.len() < MAX_DETAILS;
        count(if has_room {
            known.entry(entries.iter().map(Entry::detached).collect()).or_default()
        } else {
            &details.overflow
        });
    }

    /// The totals of each series, with its `detail` label if it has one.
    pub fn series(&self) -> Vec<(Option<String>, Totals)> {
        let mut series = vec![(None, self.counts.totals())];
        if let Some(details) = self.details.get() {
            // Copied first, so that no serving thread waits for the formatting.
            let known: Vec<_> =
                details.by_value.read().iter().map(|(entries, counts)| (entries.clone(), counts.totals())).collect();
            let text = |entries| Descriptor { entries, ..Descriptor::default() }.to_string();
            series.extend(known.into_iter().map(|(entries, totals)| (Some(text(entries)), totals)));
            series.push((Some(OVERFLOW_LABEL.to_owned()), details.overflow.totals()));
        }
        series
    }

    /// The sum over all its series.
    pub fn totals(&self) -> Totals {
        let Some(details) = self.details.get() else { return self.counts.totals() };
        let known = details.by_value.read();
        known.values().chain([&details.overflow]).map(Counts::totals).fold(self.counts.totals(), |sum, totals| Totals {
            allowed: sum.allowed + totals.allowed,
            denied: sum.denied + totals.denied,
            shadow_denied: sum.shadow_denied + totals.shadow_denied,
            near_limit: sum.near_limit + totals.near_limit,
            spent: sum.spent.wrapping_add(totals.spent),
            hits: std::array::from_fn(|kind| sum.hits[kind].wrapping_add(totals.hits[kind])),
        })
    }
}

impl Counts {
    pub fn count_allowed(&self, near_limit: bool) {
        self.allowed.fetch_add(1, Relaxed);
        if near_limit {
            self.near_limit.fetch_add(1, Relaxed);
        }
    }

    pub fn count_denied(&self, shadow: bool) {
        if shadow { &self.shadow_denied } else { &self.denied }.fetch_add(1, Relaxed);
    }

    pub fn count_spent(&self, tokens: u64) {
        self.spent.fetch_add(tokens, Relaxed);
    }

    fn totals(&self) -> Totals {
        Totals {
            allowed: self.allowed.load(Relaxed),
            denied: self.denied.load(Relaxed),
            shadow_denied: self.shadow_denied.load(Relaxed),
            near_limit: self.near_limit.load(Relaxed),
            spent: self.spent.load(Relaxed),
            hits: self.hits.totals(),
        }
    }
}
