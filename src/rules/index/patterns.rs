//! The first, in file order, of many wildcards or many regexes that matches a value.
//!
//! One automaton for all of them would have too many states, so a [`Sieve`] picks the few that are worth trying.
//! Regexes that it cannot tell apart, having the same literals or none, do share an automaton.

use foldhash::HashMap;
use regex_syntax::hir::Hir;

use super::automaton::{Automata, Automaton};
use super::clues::{self, Clue};
use super::pattern::whole;
use super::sieve::Sieve;
use super::{BadRegex, Pattern, RuleId};

/// Up to this many patterns are quicker to try in turn.
const FEW: usize = 8;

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
    unsealed: HashMap<String, (RuleId, Draft)>,
    /// In file order.
    members: Vec<(RuleId, Pattern)>,
    /// By the position of their first member, which stands for them all in the sieve.
    crowds: HashMap<u32, Crowd>,
    sieve: Option<Sieve>,
}

#[derive(Debug)]
struct Crowd {
    automaton: Automaton,
    rules: Vec<RuleId>,
}

impl Patterns {
    /// Returns `id`, or the earlier rule that has the same text.
    pub fn insert(&mut self, text: &str, draft: Draft, id: RuleId) -> RuleId {
        self.unsealed.entry(text.into()).or_insert((id, draft)).0
    }

    pub fn seal(&mut self) {
        let mut drafts: Vec<_> = std::mem::take(&mut self.unsealed).into_values().collect();
        drafts.sort_unstable_by_key(|(id, _)| *id);
        if drafts.len() > FEW {
            let mut sifted: Vec<_> = drafts.iter().map(|(_, draft)| Some(&draft.clues[..])).collect();
            let mut alike: HashMap<&[Clue], Vec<usize>> = HashMap::default();
            for (position, (_, draft)) in drafts.iter().enumerate().filter(|(_, (_, draft))| draft.regex.is_some()) {
                alike.entry(&draft.clues).or_default().push(position);
            }
            for positions in alike.values().filter(|positions| positions.len() > FEW) {
                let members = || positions.iter().map(|&position| &drafts[position]);
                let regexes: Vec<_> = members().filter_map(|(_, draft)| draft.regex.as_ref()).map(whole).collect();
                let Ok(automaton) = Automaton::new(&regexes) else { continue };
                let rules = members().map(|(id, _)| *id).collect();
                self.crowds.insert(positions[0] as u32, Crowd { automaton, rules });
                positions[1..].iter().for_each(|&position| sifted[position] = None);
            }
            self.sieve = Sieve::new(&sifted);
        }
        self.members = drafts.into_iter().map(|(id, draft)| (id, draft.pattern)).collect();
        self.members.shrink_to_fit();
    }

    pub fn members(&self) -> &[(RuleId, Pattern)] {
        &self.members
    }

    pub fn find(&self, value: &[u8]) -> Option<RuleId> {
        let Some(sieve) = &self.sieve else {
            return self.members.iter().find(|(_, pattern)| pattern.matches(value)).map(|(id, _)| *id);
        };
        let mut first = None;
        for position in sieve.candidates(value) {
            let (id, pattern) = &self.members[position as usize];
            if first.is_some_and(|first| first < *id) {
                break;
            }
            let found = match self.crowds.get(&position) {
                Some(crowd) => crowd.automaton.find(value).map(|found| crowd.rules[found.pattern().as_usize()]),
                None => pattern.matches(value).then_some(*id),
            };
            first = first.into_iter().chain(found).min();
        }
        first
    }
}
