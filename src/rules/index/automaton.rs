//! Runs regular expressions over a whole value, in linear time.

use std::sync::Arc;

use foldhash::HashMap;
use regex_automata::dfa::{Automaton as _, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input, meta};
use regex_syntax::hir::{Hir, Look};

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
    pub fn new<'a>(regexes: impl IntoIterator<Item = &'a Hir>) -> Result<Self, BadRegex> {
        let whole = |hir: &Hir| Hir::concat(vec![Hir::look(Look::Start), hir.clone(), Hir::look(Look::End)]);
        let regexes: Vec<_> = regexes.into_iter().map(whole).collect();
        let room = |bytes_per_regex: usize| Some(MAX_BYTES.min(bytes_per_regex * regexes.len()));
        let (nfa_room, room) = (room(NFA_BYTES_PER_REGEX), room(TABLE_BYTES_PER_REGEX));
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(config.nfa_size_limit(nfa_room))
            .build_many_from_hir(&regexes)
            .map_err(|_| BadRegex::TooLarge)?;
        let config = dense::Config::new().start_kind(StartKind::Anchored);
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
                .build_many_from_hir(&regexes)
                .map(Self::Lazy)
                .map_err(|_| BadRegex::TooLarge),
        }
    }

    /// The position of the first expression that matches.
    pub fn find(&self, value: &[u8]) -> Option<usize> {
        let input = Input::new(value).anchored(Anchored::Yes);
        let found = match self {
            // A table fails only at quit bytes, and this one has none.
            Self::Table(table) => table.try_search_fwd(&input).ok()?,
            Self::Lazy(regex) => regex.search_half(&input),
        };
        Some(found?.pattern().as_usize())
    }
}

/// Builds each automaton once. Large sets of regexes mostly differ in their literal ends, which need none.
#[derive(Default)]
pub struct Automata(HashMap<String, Arc<Automaton>>);

impl Automata {
    pub fn get(&mut self, regex: &Hir) -> Result<Arc<Automaton>, BadRegex> {
        let text = regex.to_string();
        if let Some(built) = self.0.get(&text) {
            return Ok(built.clone());
        }
        Ok(self.0.entry(text).or_insert(Automaton::new([regex])?.into()).clone())
    }
}
