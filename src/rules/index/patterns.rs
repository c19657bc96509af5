//! The first, in file order, of many wildcards or many regexes that matches a value.
//!
//! One automaton for all of them would have too many states, so a [`Sieve`] picks the few that are worth trying.
//! Regexes that it cannot tell apart, having the same literals or none, do share an automaton. Where a long value
//! leaves too many to try, a [`Scan`] rules them out first.

use foldhash::HashMap;
use regex_syntax::hir::Hir;

use super::automaton::Automaton;
use super::clues::{self, Clue};
use super::pattern::whole;
use super::scan::Scan;
use super::sieve::Sieve;
use super::{Automata, BadRegex, Pattern, RuleId};
use crate::chore;

/// Up to this many patterns are quicker to try in turn.
const FEW: usize = 8;
/// A value up to this long is never worth a scan.
const SHORT_VALUE: usize = 256;
/// Nor is one on which trying every candidate takes no longer than a table does to read this many bytes.
const SHORT_WALK: usize = 1 << 17;
/// A larger crowd's automaton reads a value sooner than a scan rules out each member.
const SMALL_CROWD: usize = 64;

/// A pattern, with what it takes to index it.
#[derive(Debug)]
pub struct Draft {
    pattern: Pattern,
    clues: Vec<Clue>,
    regex: Option<Hir>,
}

impl Draft {
    pub fn wildcard(text: &str) -> Self {
        Self { pattern: Pattern::wildcard(text), clues: clues::of_wildcard(text), regex: None }
    }

    pub fn regex(regex: Hir, automata: &mut Automata) -> Result<Self, BadRegex> {
        Ok(Self { pattern: Pattern::regex(&regex, automata)?, clues: clues::of_regex(&regex), regex: Some(regex) })
    }
}

#[derive(Debug, Default)]
pub struct Patterns {
    /// Until sealed: the rule that has each text, and the drafts in file order.
    texts: HashMap<String, RuleId>,
    drafts: Vec<(RuleId, Draft)>,
    /// In file order.
    members: Vec<(RuleId, Pattern)>,
    /// By the position of their first member, which stands for them all in the sieve.
    crowds: HashMap<u32, Crowd>,
    sieve: Option<Sieve>,
}

/// Regexes with the same clues, which share one table.
#[derive(Debug)]
struct Crowd {
    automaton: Automaton,
    /// In `members`.
    positions: Vec<u32>,
}

impl Patterns {
    /// Returns `id`, or the earlier rule that has the same text.
    pub fn insert(&mut self, text: &str, draft: Draft, id: RuleId) -> RuleId {
        *self.texts.entry(text.into()).or_insert_with(|| {
            self.drafts.push((id, draft));
            id
        })
    }

    pub fn seal(&mut self) {
        self.texts = HashMap::default();
        let drafts = std::mem::take(&mut self.drafts);
        if drafts.len() > FEW {
            let mut sifted: Vec<_> = drafts.iter().map(|(_, draft)| Some(&draft.clues[..])).collect();
            self.crowds = crowds(&drafts);
            for &follower in self.crowds.values().flat_map(|crowd| &crowd.positions[1..]) {
                sifted[follower as usize] = None;
            }
            self.sieve = Sieve::new(&sifted);
        }
        self.members =
            drafts.into_iter().inspect(|_| chore::give_way()).map(|(id, draft)| (id, draft.pattern)).collect();
        self.members.shrink_to_fit();
    }

    pub fn members(&self) -> &[(RuleId, Pattern)] {
        &self.members
    }

    pub fn find(&self, value: &[u8]) -> Option<RuleId> {
        let Some(sieve) = &self.sieve else {
            return self.members.iter().find(|(_, pattern)| pattern.matches(value)).map(|(id, _)| *id);
        };
        let candidates = sieve.candidates(value);
        let position = if self.is_worth_a_scan(&candidates, value) {
            let mut scan = Scan::new(value);
            self.try_each(candidates.iter().filter(|&&position| self.may_match(position, &mut scan)), value)
        } else {
            self.try_each(candidates.iter(), value)
        };
        position.map(|position| self.members[position as usize].0)
    }

    fn is_worth_a_scan(&self, candidates: &[u32], value: &[u8]) -> bool {
        let slowness = candidates.iter().map(|&position| self.pattern(position).slowness());
        value.len() > SHORT_VALUE && value.len().saturating_mul(slowness.sum()) > SHORT_WALK
    }

    fn may_match<'a>(&'a self, candidate: u32, scan: &mut Scan<'a>) -> bool {
        let positions = self.crowds.get(&candidate).map_or(std::slice::from_ref(&candidate), |crowd| &crowd.positions);
        positions.len() > SMALL_CROWD || positions.iter().any(|&position| self.pattern(position).may_match(scan))
    }

    fn try_each<'a>(&self, candidates: impl Iterator<Item = &'a u32>, value: &[u8]) -> Option<u32> {
        let mut first = None;
        for &position in candidates {
            // A crowd's match may be a later member than the candidates still to come.
            if first.is_some_and(|first| first < position) {
                break;
            }
            let found = match self.crowds.get(&position) {
                Some(crowd) => crowd.automaton.find(value).map(|found| crowd.positions[found.pattern().as_usize()]),
                None => self.pattern(position).matches(value).then_some(position),
            };
            first = first.into_iter().chain(found).min();
        }
        first
    }

    fn pattern(&self, position: u32) -> &Pattern {
        &self.members[position as usize].1
    }
}

/// Gathers the regexes that have the same clues, where they are many and fit in one table.
fn crowds(drafts: &[(RuleId, Draft)]) -> HashMap<u32, Crowd> {
    let mut alike: HashMap<&[Clue], Vec<(u32, &Hir)>> = HashMap::default();
    for (position, (_, draft)) in (0..).zip(drafts) {
        chore::give_way();
        if let Some(regex) = &draft.regex {
            alike.entry(&draft.clues).or_default().push((position, regex));
        }
    }
    let crowds = alike.into_values().filter(|members| members.len() > FEW).filter_map(|members| {
        let (positions, regexes): (Vec<_>, Vec<_>) = members.into_iter().map(|(at, regex)| (at, whole(regex))).unzip();
        Some((positions[0], Crowd { automaton: Automaton::table(&regexes)?, positions }))
    });
    crowds.collect()
}
