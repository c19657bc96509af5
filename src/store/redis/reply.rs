//! What a run of the script found.

use rmp::Marker;
use rmp::decode::{ValueReadError, read_array_len, read_str_len};

use crate::bucket::{Kind, State};
use crate::limit::MAX_COUNT;

pub struct Reply {
    /// Redis's time as it answered.
    pub answered_at: u64,
    /// Earlier than that if the batch had run before, and this is its receipt.
    pub ran_at: u64,
    pub states: Vec<State>,
}

impl Reply {
    /// `None` unless `found` is a MessagePack array of the values of as many `buckets`, and then a time.
    pub fn parse(answered_at: u64, mut found: &[u8], buckets: usize) -> Option<Self> {
        read_array_len(&mut found).ok().filter(|&length| length as usize == buckets + 1)?;
        let mut next = || match read_str_len(&mut found) {
            Err(ValueReadError::TypeMismatch(Marker::False)) => Some(&[][..]),
            length => found.split_off(..length.ok()? as usize),
        };
        let mut states = Vec::with_capacity(buckets);
        for _ in 0..buckets {
            states.push(parse_state(next()?).unwrap_or_default());
        }
        Some(Self { answered_at, ran_at: f64::from_le_bytes(next()?.try_into().ok()?) as u64, states })
    }
}

/// Counts are clamped, so that the arithmetic is safe whoever wrote the key.
fn parse_state(bytes: &[u8]) -> Option<State> {
    let ([balance, capacity, fraction, updated], &[a, b, c, d, e, f, overridden]) = bytes.as_chunks() else {
        return None;
    };
    let [balance, capacity, fraction, updated] = [*balance, *capacity, *fraction, *updated].map(f64::from_le_bytes);
    let capacity = (capacity as u64).min(MAX_COUNT);
    Some(State {
        balance: (balance as i64).clamp(-(MAX_COUNT as i64), capacity as i64),
        capacity,
        fraction,
        updated: updated as u64,
        full_at: u32::from_le_bytes([a, b, c, d]),
        checked_for: u16::from_le_bytes([e, f]),
        denied_for: 0,
        // Redis has one clock, so it need not mark windows.
        kind: if overridden == 0 { Kind::Bucket } else { Kind::Overridden },
    })
}
