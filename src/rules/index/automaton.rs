//! Runs regular expressions in linear time.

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
    pub fn new(regex: &Hir) -> Result<Self, BadRegex> {
        let lazy = || {
            let config = meta::Config::new().utf8_empty(false).which_captures(WhichCaptures::Implicit);
            let built =
                meta::Builder::new().configure(config.nfa_size_limit(Some(NFA_BYTES_PER_REGEX))).build_from_hir(regex);
            built.ok().map(Self::Lazy)
        };
        Self::table(std::slice::from_ref(regex)).or_else(lazy).ok_or(BadRegex::TooLarge)
    }

    /// Several regexes share a table or nothing: one lazy automaton for thousands can take seconds on a short value.
    pub fn table(regexes: &[Hir]) -> Option<Self> {
        let room = |bytes_per_regex: usize| Some(MAX_BYTES.min(bytes_per_regex * regexes.len()));
        let (nfa_room, room) = (room(NFA_BYTES_PER_REGEX), room(TABLE_BYTES_PER_REGEX));
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(nfa_room);
        let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(regexes).ok()?;
        let is_floating = !nfa.is_always_start_anchored();
        let prefilter = is_floating.then(|| Prefilter::from_hirs_prefix(MatchKind::LeftmostFirst, regexes)).flatten();
        let config = dense::Config::new().start_kind(StartKind::Unanchored).prefilter(prefilter);
        let config = config.dfa_size_limit(room).determinize_size_limit(room);
        Some(Self::Table(dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()?.into()))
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

    pub fn is_table(&self) -> bool {
        matches!(self, Self::Table(_))
    }
}
