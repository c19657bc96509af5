//! Finds the cause of a miss by mending the descriptor in each of the usual ways, until one leads to a limit.

use super::{Cause, sample, shown, shown_entry};
use crate::call::Entry;
use crate::rules::Domain;
use crate::rules::index::{Pattern, RuleId};
use crate::rules::spelling::{closest, likeness};

/// How many lookups any one kind of repair may try.
const TRIES: usize = 256;

/// The cause, and the rule that the mended descriptor reaches.
type Repair = Option<(Cause, RuleId)>;

pub struct Repairs<'a> {
    domain: &'a Domain,
    entries: &'a [Entry],
    /// The rule that took each entry, as far as they matched.
    pub taken: Vec<RuleId>,
}

impl<'a> Repairs<'a> {
    pub fn new(domain: &'a Domain, entries: &'a [Entry]) -> Self {
        let mut taken = Vec::new();
        for entry in entries {
            let Some(id) = domain.lookup.step(taken.last().copied(), entry) else { break };
            taken.push(id);
        }
        Self { domain, entries, taken }
    }

    /// The likeliest cause, and the nearest rule.
    pub fn best(&self) -> (Cause, Option<RuleId>) {
        let position = self.taken.len();
        let Some(entry) = self.entries.get(position) else {
            let Some(&end) = self.taken.last() else { return (Cause::NoEntries, None) };
            let too_few = || self.first_limited(end).map(|below| (self.lacking(Some(end), below), below));
            // A rule with no limit at or below it is an exemption, and no mistake.
            let repair = self.letter_case().or_else(|| self.order()).or_else(too_few);
            return repair.map_or((Cause::NoLimit, None), |(cause, nearest)| (cause, Some(nearest)));
        };
        let repair = self
            .letter_case()
            .or_else(|| self.order())
            .or_else(|| self.dead_end())
            .or_else(|| self.missing_entries())
            .or_else(|| self.unknown_value(entry))
            .or_else(|| self.misspelled_key(entry))
            .or_else(|| self.extra_entries());
        if let Some((cause, nearest)) = repair {
            return (cause, Some(nearest));
        }
        let parent = self.parent_at(position);
        let known = sample(self.domain.keys_near(parent, &entry.key));
        let nearest = self.domain.with_key(&entry.key).first().copied().or(parent);
        let cause = match parent {
            Some(_) if known.is_empty() => self.too_many(position, self.entries.len() - position),
            _ => Cause::UnknownKey { key: shown(&entry.key), meant: None, known },
        };
        (cause, nearest.map(|id| self.first_limited(id).unwrap_or(id)))
    }

    pub fn letter_case(&self) -> Repair {
        let (mut parent, mut cause) = (None, None);
        for entry in self.entries {
            let id = self.step_in_any_case(parent, entry)?;
            if cause.is_none() && self.domain.lookup.step(parent, entry) != Some(id) {
                cause = Some(Cause::LetterCase { entry: shown_entry(entry), rule: self.domain.own_step(id).into() });
            }
            parent = Some(id);
        }
        cause.zip(self.limited(parent, &[]))
    }

    fn step_in_any_case(&self, parent: Option<RuleId>, entry: &Entry) -> Option<RuleId> {
        let (domain, lower) = (self.domain, entry.value.to_ascii_lowercase());
        let near = domain.rules_near(parent, entry);
        let other_key = || domain.lookup.branch(parent, domain.rule(*near.first()?).key.as_bytes());
        let branch = domain.lookup.branch(parent, &entry.key).or_else(other_key)?;
        let specific = |value: &[u8]| branch.find(value).filter(|id| Some(*id) != branch.any);
        let fits = |id: &RuleId| match domain.value(*id).to_ascii_lowercase() {
            value if value.contains('*') => Pattern::wildcard(&value).matches(&lower),
            value => !value.is_empty() && value.as_bytes() == lower,
        };
        specific(&entry.value)
            .or_else(|| near.iter().copied().find(fits))
            .or_else(|| specific(&lower))
            .or_else(|| specific(&entry.value.to_ascii_uppercase()))
            .or(branch.any)
    }

    fn order(&self) -> Repair {
        let (mut entries, mut tries) = (Vec::from_iter(self.entries), TRIES);
        let nearest = self.permute(None, &mut entries, &mut tries)?;
        Some((Cause::WrongOrder { expected: entries.iter().map(|entry| shown(&entry.key)).collect() }, nearest))
    }

    /// Leaves `rest` in an order that leads from `parent` to a limit, if it finds one.
    fn permute(&self, parent: Option<RuleId>, rest: &mut [&Entry], tries: &mut usize) -> Option<RuleId> {
        if rest.is_empty() {
            return self.limited(parent, &[]);
        }
        for next in 0..rest.len() {
            *tries = tries.checked_sub(1)?;
            rest.swap(0, next);
            let step = self.domain.lookup.step(parent, rest[0]);
            if let Some(found) = step.and_then(|id| self.permute(Some(id), &mut rest[1..], tries)) {
                return Some(found);
            }
            rest.swap(0, next);
        }
        None
    }

    fn dead_end(&self) -> Repair {
        self.entries.iter().zip(&self.taken).enumerate().rev().find_map(|(position, (entry, &taken))| {
            let branch = self.domain.lookup.branch(self.parent_at(position), &entry.key)?;
            let patterns = branch.inexact.iter().flat_map(|inexact| {
                [inexact.find(&entry.value), inexact.wildcards.find(&entry.value), inexact.regexes.find(&entry.value)]
            });
            let mut passed_over = patterns.chain([branch.any]).flatten();
            let nearest = passed_over.find_map(|other| self.limited(Some(other), &self.entries[position + 1..]))?;
            Some((Cause::DeadEnd { entry: shown_entry(entry), taken: self.domain.own_step(taken).into() }, nearest))
        })
    }

    /// Entries are missing before one of those sent.
    fn missing_entries(&self) -> Repair {
        (0..=self.taken.len()).rev().find_map(|position| {
            let above = self.parent_at(position);
            let namesakes = self.domain.with_key(&self.entries[position].key);
            let later = &namesakes[namesakes.partition_point(|&id| Some(id) <= above)..];
            let mut parents = later.iter().take(TRIES).filter_map(|&id| self.domain.rule(id).parent);
            parents.find_map(|parent| {
                let is_below = above.is_none_or(|above| self.is_below(parent, above));
                let nearest = self.limited(Some(parent), &self.entries[position..]).filter(|_| is_below)?;
                Some((self.lacking(above, parent), nearest))
            })
        })
    }

    fn unknown_value(&self, entry: &Entry) -> Repair {
        let parent = self.parent_at(self.taken.len());
        self.domain.lookup.branch(parent, &entry.key)?;
        let value = shown(&entry.value);
        let reach = |id| self.limited(Some(id), &self.entries[self.taken.len() + 1..]);
        let scored =
            self.domain.rules_near(parent, entry).iter().map(|&id| (id, likeness(&value, self.domain.value(id))));
        let (near, _) = scored.min_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)))?;
        let nearest = reach(near).or_else(|| self.first_limited(near)).unwrap_or(near);
        Some((Cause::UnknownValue { key: shown(&entry.key), value }, nearest))
    }

    fn misspelled_key(&self, entry: &Entry) -> Repair {
        let (parent, key) = (self.parent_at(self.taken.len()), shown(&entry.key));
        let meant = closest(&key, self.domain.keys_near(parent, &entry.key))?;
        let id = self.domain.lookup.branch(parent, meant.as_bytes())?.find(&entry.value)?;
        let nearest = self.limited(Some(id), &self.entries[self.taken.len() + 1..])?;
        Some((Cause::UnknownKey { key, meant: sample([meant]).pop(), known: Vec::new() }, nearest))
    }

    /// One entry too many, anywhere, or else several at the end.
    fn extra_entries(&self) -> Repair {
        let without = |position: usize, count: usize| {
            let nearest = self.limited(self.parent_at(position), &self.entries[position + count..])?;
            Some((self.too_many(position, count), nearest))
        };
        let positions = || (0..=self.taken.len()).rev();
        let one = positions().find_map(|position| without(position, 1));
        one.or_else(|| positions().find_map(|position| without(position, self.entries.len() - position)))
    }

    fn too_many(&self, position: usize, count: usize) -> Cause {
        Cause::TooManyEntries { count, entry: shown_entry(&self.entries[position]) }
    }

    /// The levels under `above`, down to `last`, are missing.
    fn lacking(&self, above: Option<RuleId>, last: RuleId) -> Cause {
        let mut missing: Vec<_> = self.domain.lineage(Some(last)).take_while(|&id| Some(id) != above).collect();
        missing.reverse();
        Cause::TooFewEntries {
            count: missing.len(),
            keys: sample(missing.iter().map(|&id| &*self.domain.rule(id).key)),
        }
    }

    fn parent_at(&self, position: usize) -> Option<RuleId> {
        self.taken[..position].last().copied()
    }

    /// The rule that the entries lead to from `start`, if it has a limit.
    fn limited(&self, start: Option<RuleId>, entries: &[Entry]) -> Option<RuleId> {
        self.domain.lookup.descend(start, entries).filter(|&id| !self.domain.rule(id).limits.is_empty())
    }

    /// The first rule with a limit, at or below `top`. In file order, those below it come straight after it.
    fn first_limited(&self, top: RuleId) -> Option<RuleId> {
        let below = (top + 1..self.domain.rules.len() as RuleId).take_while(|&id| self.is_below(id, top));
        [top].into_iter().chain(below.take(TRIES)).find_map(|id| self.limited(Some(id), &[]))
    }

    fn is_below(&self, id: RuleId, above: RuleId) -> bool {
        self.domain.lineage(Some(id)).skip(1).any(|ancestor| ancestor == above)
    }
}
