//! Sets of places in a value, as bits, so that 64 move at a time. Place `n` is just before byte `n`.

/// A bit for every place, and a spare word so that 64 can be read from any place on.
pub struct Mask(Vec<u64>);

impl Mask {
    pub fn empty(value: &[u8]) -> Self {
        Self(vec![0; value.len() / 64 + 2])
    }

    pub fn insert(&mut self, place: usize) {
        self.0[place / 64] |= 1 << (place % 64);
    }

    pub fn insert_common(&mut self, a: &Self, b: &Self) {
        self.0.iter_mut().zip(a.0.iter().zip(&b.0)).for_each(|(word, (a, b))| *word |= a & b);
    }

    /// The places that are in the mask along with the one `distance` further on.
    pub fn recurring_after(&self, distance: usize) -> Self {
        let in_reach = self.0.len().saturating_sub(distance / 64 + 1);
        let ahead = |index| if index < in_reach { self.word_at(64 * index + distance) } else { 0 };
        Self(self.0.iter().enumerate().map(|(index, word)| word & ahead(index)).collect())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// The 64 places from `place` on.
    fn word_at(&self, place: usize) -> u64 {
        let pair = u128::from(self.0[place / 64 + 1]) << 64 | u128::from(self.0[place / 64]);
        (pair >> (place % 64)) as u64
    }
}

/// Only the words that are not zero, in order and each with its index, so that a few places cost little.
#[derive(Clone, Default)]
pub struct Places(Vec<(usize, u64)>);

impl Places {
    /// With both ends, and none if `last` is before `first`.
    pub fn between(first: usize, last: usize) -> Self {
        if last < first {
            return Self::default();
        }
        let mut words: Vec<_> = (first / 64..last / 64 + 1).map(|index| (index, u64::MAX)).collect();
        words[0].1 &= u64::MAX << (first % 64);
        words[last / 64 - first / 64].1 &= u64::MAX >> (63 - last % 64);
        Self(words)
    }

    pub fn union(sets: impl Iterator<Item = Self>) -> Self {
        let mut words: Vec<_> = sets.flat_map(|set| set.0).collect();
        words.sort_by_key(|&(index, _)| index);
        words.into_iter().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn first_from(&self, from: usize) -> Option<usize> {
        seek(&self.0, from / 64).iter().find_map(|&(index, word)| {
            let word = if index == from / 64 { word & (u64::MAX << (from % 64)) } else { word };
            (word != 0).then(|| 64 * index + word.trailing_zeros() as usize)
        })
    }

    pub fn common(&self, other: &Self) -> Self {
        let (fewer, mut more) = if self.0.len() < other.0.len() { (self, &*other.0) } else { (other, &*self.0) };
        let words = fewer.0.iter().filter_map(|&(index, word)| {
            more = seek(more, index);
            more.first().filter(|(found, _)| *found == index).map(|(_, other)| (index, word & other))
        });
        words.collect()
    }

    /// The places for which the one `offset` further on is in the mask.
    pub fn within(&self, mask: &Mask, offset: usize) -> Self {
        self.0.iter().map(|&(index, word)| (index, word & mask.word_at(64 * index + offset))).collect()
    }

    pub fn moved(&self, by: usize) -> Self {
        let words = self.0.iter().flat_map(|&(index, word)| {
            let pair = u128::from(word) << (by % 64);
            [(index + by / 64, pair as u64), (index + by / 64 + 1, (pair >> 64) as u64)]
        });
        words.collect()
    }

    /// With every place that bytes of the mask lead on to. Adding a bit to a stretch of ones carries to the end of
    /// the stretch, and flips each bit on the way.
    pub fn spread(&self, mask: &Mask) -> Self {
        let (mut words, mut spread) = (self.0.iter().copied().peekable(), Vec::with_capacity(self.0.len()));
        while let Some((first, mut word)) = words.next() {
            let mut carry = false;
            for (index, &ones) in (first..).zip(&mask.0[first..]) {
                let sum;
                (sum, carry) = ones.carrying_add(word & ones, carry);
                spread.push((index, word | (sum ^ ones)));
                if !carry {
                    break;
                }
                word = words.next_if(|&(next, _)| next == index + 1).map_or(0, |(_, word)| word);
            }
        }
        Self(spread)
    }
}

/// Takes words in order, of which some may be zero or have the same index.
impl FromIterator<(usize, u64)> for Places {
    fn from_iter<I: IntoIterator<Item = (usize, u64)>>(words: I) -> Self {
        let mut kept: Vec<(usize, u64)> = Vec::new();
        words.into_iter().filter(|&(_, word)| word != 0).for_each(|(index, word)| match kept.last_mut() {
            Some((last, bits)) if *last == index => *bits |= word,
            _ => kept.push((index, word)),
        });
        Self(kept)
    }
}

/// The words from `index` on. Indexes rise by at least one a word, which keeps the search short for a near one.
fn seek(words: &[(usize, u64)], index: usize) -> &[(usize, u64)] {
    let furthest = words.first().map_or(0, |(first, _)| index.saturating_sub(*first)).min(words.len());
    &words[words[..furthest].partition_point(|(found, _)| *found < index)..]
}
