//! Narrows thousands of patterns to the few that can match a value, in one pass over it.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::clues::{Clue, Place};
use crate::chore;

/// Holds what any ordinary value turns up without allocating.
type Ids = SmallVec<[u32; 32]>;

/// Up to this many patterns may hang on one literal before each needs a second.
const FEW: usize = 4;

#[derive(Debug)]
pub struct Sieve {
    literals: AhoCorasick,
    /// For each literal, the patterns whose rarest clue it is.
    suspects: Vec<SmallVec<[Suspect; 1]>>,
    /// The patterns that have no clue.
    always: Vec<u32>,
    /// How far from the start and from the end of a value the literals can be.
    reach: (usize, usize),
}

#[derive(Clone, Copy, Debug)]
struct Suspect {
    pattern: u32,
    /// Another literal that it needs.
    second: Option<u32>,
}

impl Sieve {
    /// Takes the clues of each pattern, or `None` for one that is never to be a candidate.
    pub fn new(patterns: &[Option<&[Clue]>]) -> Option<Self> {
        let mut uses: HashMap<&[u8], usize> = HashMap::default();
        for literal in patterns.iter().flatten().copied().flatten().flat_map(|clue| &clue.literals) {
            chore::give_way();
            *uses.entry(literal).or_default() += 1;
        }
        let commonness = |clue: &Clue| clue.literals.iter().filter_map(|literal| uses.get(&literal[..])).max().copied();

        let mut literals = Literals::default();
        let (mut always, mut hung) = (Vec::new(), Vec::new());
        for (pattern, clues) in (0..).zip(patterns) {
            chore::give_way();
            let Some(clues) = clues else { continue };
            let mut clues: Vec<_> = clues.iter().collect();
            clues.sort_by_key(|clue| (commonness(clue), Reverse(clue.shortest())));
            let Some((rarest, others)) = clues.split_first() else {
                always.push(pattern);
                continue;
            };
            let second = others.iter().find(|clue| clue.literals.len() == 1).filter(|_| commonness(rarest) > Some(FEW));
            let second = second.map(|clue| literals.id(&clue.literals[0], clue.place));
            hung.extend(
                rarest.literals.iter().map(|literal| (literals.id(literal, rarest.place), Suspect { pattern, second })),
            );
        }
        let mut suspects = vec![SmallVec::new(); literals.texts.len()];
        for (literal, suspect) in hung {
            suspects[literal as usize].push(suspect);
        }
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
        Some(Self { literals: builder.build(literals.texts).ok()?, suspects, always, reach: literals.reach })
    }

    /// The positions of the patterns that may match, in order.
    pub fn candidates(&self, value: &[u8]) -> Ids {
        let (head, tail) = self.reach;
        let stretches = match head.saturating_add(tail) < value.len() {
            true => [&value[..head], &value[value.len() - tail..]],
            false => [value, &[]],
        };
        let mut seen = Ids::new();
        for stretch in stretches.into_iter().filter(|stretch| !stretch.is_empty()) {
            for literal in self.literals.find_overlapping_iter(stretch).map(|found| found.pattern().as_u32()) {
                if let Err(place) = seen.binary_search(&literal) {
                    seen.insert(place, literal);
                }
            }
        }
        let mut candidates = Ids::from_slice(&self.always);
        for Suspect { pattern, second } in seen.iter().flat_map(|&literal| &self.suspects[literal as usize]) {
            if second.is_none_or(|second| seen.binary_search(&second).is_ok()) {
                candidates.push(*pattern);
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }
}

/// Numbers the literals to search for.
#[derive(Default)]
struct Literals<'a> {
    texts: Vec<&'a [u8]>,
    ids: HashMap<&'a [u8], u32>,
    reach: (usize, usize),
}

impl<'a> Literals<'a> {
    fn id(&mut self, text: &'a [u8], place: Place) -> u32 {
        let (head, tail) = &mut self.reach;
        match place {
            Place::Start => *head = text.len().max(*head),
            Place::End => *tail = text.len().max(*tail),
            Place::Anywhere => *head = usize::MAX,
        }
        *self.ids.entry(text).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() as u32 - 1
        })
    }
}
