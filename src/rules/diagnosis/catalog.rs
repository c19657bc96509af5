//! A domain's rules in alphabetical order, to find those spelled like an entry without reading them all.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::call::Entry;
use crate::chore;
use crate::rules::Domain;
use crate::rules::index::RuleId;

/// How many rules or keys on either side of an entry's place are compared with it.
const NEARBY: usize = 32;

/// Both orders ignore letter case.
#[derive(Debug)]
pub struct Catalog {
    /// By parent, key and value.
    by_place: Vec<RuleId>,
    /// By key, then in file order.
    by_key: Vec<RuleId>,
}

fn compare(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> Ordering {
    a.as_ref().iter().map(u8::to_ascii_lowercase).cmp(b.as_ref().iter().map(u8::to_ascii_lowercase))
}

/// The run of `ids` that `order` finds equal.
fn equal_range(ids: &[RuleId], order: impl Fn(RuleId) -> Ordering) -> std::ops::Range<usize> {
    ids.partition_point(|&id| order(id).is_lt())..ids.partition_point(|&id| order(id).is_le())
}

impl Domain {
    fn catalog(&self) -> &Catalog {
        self.catalog.get_or_init(|| {
            let key = |id| self.rule(id).key.to_ascii_lowercase();
            let place = |id| (self.rule(id).parent, key(id), self.value(id).to_ascii_lowercase());
            Catalog { by_place: self.sorted_by(place), by_key: self.sorted_by(key) }
        })
    }

    /// Equal ones stay in file order. Unlike a sort, this can give way as it goes.
    fn sorted_by<Key: Ord>(&self, key: impl Fn(RuleId) -> Key) -> Vec<RuleId> {
        let mut sorted = BTreeSet::new();
        for id in 0..self.rules.len() as RuleId {
            chore::give_way();
            sorted.insert((key(id), id));
        }
        sorted.into_iter().inspect(|_| chore::give_way()).map(|(_, id)| id).collect()
    }

    /// The last step of a rule's path, such as `plan=pro`.
    pub(super) fn own_step(&self, id: RuleId) -> &str {
        let rule = self.rule(id);
        &rule.path[rule.parent.map_or(0, |parent| self.rule(parent).path.len() + 1)..]
    }

    /// A rule's `value`, or nothing.
    pub(super) fn value(&self, id: RuleId) -> &str {
        let after_key = self.own_step(id).strip_prefix(&*self.rule(id).key);
        after_key.and_then(|rest| rest.strip_prefix('=')).unwrap_or_default()
    }

    fn children(&self, parent: Option<RuleId>) -> &[RuleId] {
        let ids = &self.catalog().by_place;
        &ids[equal_range(ids, |id| self.rule(id).parent.cmp(&parent))]
    }

    fn key_range(&self, ids: &[RuleId], key: &[u8]) -> std::ops::Range<usize> {
        equal_range(ids, |id| compare(&*self.rule(id).key, key))
    }

    /// The rules, at any level, that have the key in any letter case.
    pub(super) fn with_key(&self, key: &[u8]) -> &[RuleId] {
        let ids = &self.catalog().by_key;
        &ids[self.key_range(ids, key)]
    }

    /// The keys under `parent` that sort near `key`, in order.
    pub(super) fn keys_near(&self, parent: Option<RuleId>, key: &[u8]) -> Vec<&str> {
        let children = self.children(parent);
        let key_at = |position: usize| Some(&*self.rule(*children.get(position)?).key);
        let range = |key: &str| self.key_range(children, key.as_bytes());
        let place = self.key_range(children, key).start;
        let before = |end: usize| key_at(end.checked_sub(1)?);
        let earlier = std::iter::successors(before(place), |key| before(range(key).start));
        let mut keys: Vec<_> = earlier.take(NEARBY).collect();
        keys.reverse();
        keys.extend(std::iter::successors(key_at(place), |key| key_at(range(key).end)).take(NEARBY));
        keys
    }

    /// The rules under `parent` that have the entry's key in any letter case, and a value that sorts near its own.
    pub(super) fn rules_near(&self, parent: Option<RuleId>, entry: &Entry) -> &[RuleId] {
        let children = self.children(parent);
        let ids = &children[self.key_range(children, &entry.key)];
        let place = ids.partition_point(|&id| compare(self.value(id), &entry.value).is_lt());
        let start = place.saturating_sub(NEARBY).min(ids.len().saturating_sub(2 * NEARBY));
        &ids[start..ids.len().min(start + 2 * NEARBY)]
    }
}
