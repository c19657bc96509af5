//! Finds the rule for an entry without trying rules one by one.
//!
//! ```text
//! exact values   a hash table
//! networks       a binary search
//! patterns       sieve (by clues) ──► scan (by sketches, for long values only) ──► pattern (by automata)
//! ```
//!
//! A pattern is a wildcard or a regex. Its clues are text that every match holds, and its sketch is a simpler
//! regex that matches at least as much. So the sieve and the scan only rule patterns out, and never decide a match.

mod automaton;
mod clues;
mod networks;
mod occurrences;
mod pattern;
mod patterns;
mod places;
mod scan;
mod sieve;
mod sketch;

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use ipnet::IpNet;
use smallvec::SmallVec;

use self::networks::Networks;
pub use self::networks::parse_network;
pub use self::pattern::{Automata, BadRegex, Pattern, parse_regex};
pub use self::patterns::Draft;
use self::patterns::Patterns;
use crate::call::Entry;
use crate::chore;

/// A rule's position in its domain, which is also its place in file order.
pub type RuleId = u32;

/// What a rule asks of an entry's value.
pub enum Selector<'a> {
    Exact(&'a str),
    Networks(&'a [IpNet]),
    Wildcard(&'a str),
    Regex(&'a str, Draft),
    Any,
}

#[derive(Debug, Default)]
pub struct Index {
    branches: HashTable<Branch>,
    hasher: RandomState,
}

/// The rules that have one parent and one key.
#[derive(Debug, Default)]
pub struct Branch {
    parent: Option<RuleId>,
    key: Box<[u8]>,
    /// Short values are inline, which saves a cache miss in a large table.
    exact: HashMap<SmallVec<[u8; 24]>, RuleId>,
    pub inexact: Option<Box<Inexact>>,
    pub any: Option<RuleId>,
}

#[derive(Debug, Default)]
pub struct Inexact {
    pub networks: Networks,
    pub wildcards: Patterns,
    pub regexes: Patterns,
}

impl Index {
    /// Adds a rule, or returns the one that already asks for the same. It takes effect with [`Self::seal`].
    pub fn insert(&mut self, parent: Option<RuleId>, key: &str, selector: Selector, id: RuleId) -> Result<(), RuleId> {
        let (hasher, key) = (&self.hasher, key.as_bytes());
        let entry = self.branches.entry(
            hasher.hash_one((parent, key)),
            |branch| branch.is_at(parent, key),
            |branch| hasher.hash_one((branch.parent, &*branch.key)),
        );
        let branch = entry.or_insert_with(|| Branch { parent, key: key.into(), ..Branch::default() }).into_mut();
        let holder = match selector {
            Selector::Exact(value) => *branch.exact.entry(value.as_bytes().into()).or_insert(id),
            Selector::Networks(networks) => branch.inexact.get_or_insert_default().networks.insert(networks, id),
            Selector::Wildcard(text) => {
                branch.inexact.get_or_insert_default().wildcards.insert(text, Draft::wildcard(text), id)
            }
            Selector::Regex(text, draft) => branch.inexact.get_or_insert_default().regexes.insert(text, draft, id),
            Selector::Any => *branch.any.get_or_insert(id),
        };
        if holder == id { Ok(()) } else { Err(holder) }
    }

    pub fn seal(&mut self) {
        for inexact in self.branches.iter_mut().filter_map(|branch| branch.inexact.as_mut()) {
            chore::give_way();
            inexact.networks.seal();
            inexact.wildcards.seal();
            inexact.regexes.seal();
        }
    }

    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.branches.iter()
    }

    pub fn branch(&self, parent: Option<RuleId>, key: &[u8]) -> Option<&Branch> {
        self.branches.find(self.hasher.hash_one((parent, key)), |branch| branch.is_at(parent, key))
    }

    /// The rule under `parent` that takes the entry. The top level has no parent.
    pub fn step(&self, parent: Option<RuleId>, entry: &Entry) -> Option<RuleId> {
        self.branch(parent, &entry.key)?.find(&entry.value)
    }

    /// The rule that the entries lead to from `start`.
    pub fn descend(&self, start: Option<RuleId>, entries: &[Entry]) -> Option<RuleId> {
        entries.iter().try_fold(start, |parent, entry| self.step(parent, entry).map(Some))?
    }
}

impl Branch {
    fn is_at(&self, parent: Option<RuleId>, key: &[u8]) -> bool {
        self.parent == parent && *self.key == *key
    }

    pub fn find(&self, value: &[u8]) -> Option<RuleId> {
        self.exact.get(value).copied().or_else(|| self.inexact.as_ref()?.find(value)).or(self.any)
    }
}

impl Inexact {
    pub fn find(&self, value: &[u8]) -> Option<RuleId> {
        self.networks.find(value).or_else(|| self.wildcards.find(value)).or_else(|| self.regexes.find(value))
    }
}

#[cfg(test)]
mod tests;
