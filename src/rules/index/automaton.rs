//! Runs regular expressions in linear time.

use std::sync::Arc;

use foldhash::HashMap;
use regex_automata::dfa::{Automaton as _, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{HalfMatch, Input, MatchKind, meta};
use regex_syntax::hir::Hir;

use super::BadRegex;

const NFA_BYTES_PER_REGEX: usize = 4 << 20;
const TABLE_BYTES_PER_REGEX: usize = 64 << 10;
/// For either form, however many regexes share it.
const MAX_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub enum Automaton {
    /// Built in full, so that threads share it with no cache to fill, lock or thrash.
    Table(Box<dense::DFA<Vec<u32>>>),
    /// For the few expressions whose table would be too large.
    Lazy(meta::Regex),
}

impl Automaton {
    pub fn new(regexes: &[Hir]) -> Result<Self, BadRegex> {
        let room = |bytes_per_regex: usize| Some(MAX_BYTES.min(bytes_per_regex * regexes.len()));
        let (nfa_room, room) = (room(NFA_BYTES_PER_REGEX), room(TABLE_BYTES_PER_REGEX));
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(config.nfa_size_limit(nfa_room))
            .build_many_from_hir(regexes)
            .map_err(|_| BadRegex::TooLarge)?;
        let is_floating = !nfa.is_always_start_anchored();
        let prefilter = is_floating.then(|| Prefilter::from_hirs_prefix(MatchKind::LeftmostFirst, regexes)).flatten();
        let config = dense::Config::new().start_kind(StartKind::Unanchored).prefilter(prefilter);
        match dense::Builder::new()
            .configure(config.dfa_size_limit(room).determinize_size_limit(room))
            .build_from_nfa(&nfa)
        {
            Ok(table) => Ok(Self::Table(table.into())),
            Err(_) => meta::Builder::new()
                .configure(
                    meta::Config::new()
                        .utf8_empty(false)
                        .which_captures(WhichCaptures::Implicit)
                        .nfa_size_limit(nfa_room),
                )
                .build_many_from_hir(regexes)
                .map(Self::Lazy)
                .map_err(|_| BadRegex::TooLarge),
        }
    }

    /// The first expression that matches, and where a match of it ends.
    pub fn find(&self, value: &[u8]) -> Option<HalfMatch> {
        let input = Input::new(value);
        match self {
            // A table fails only at quit bytes, and this one has none.
            Self::Table(table) => table.try_search_fwd(&input.earliest(true)).ok()?,
            Self::Lazy(regex) => regex.search_half(&input),
        }
    }

    pub fn finds_soonest_end(&self) -> bool {
        matches!(self, Self::Table(_))
    }
}

/// Builds each automaton once. Large sets of regexes mostly differ in their literal ends, which need none.
#[derive(Default)]
pub struct Automata(HashMap<String, Arc<Automaton>>);

impl Automata {
    pub fn get(&mut self, regex: &Hir) -> Result<Arc<Automaton>, BadRegex> {
        // `Display` would not do: it writes `(?:a+)?` as it does `a+?`.
        let text = format!("{regex:?}");
        if let Some(built) = self.0.get(&text) {
            return Ok(built.clone());
        }
        Ok(self.0.entry(text).or_insert(Automaton::new(std::slice::from_ref(regex))?.into()).clone())
    }
}
