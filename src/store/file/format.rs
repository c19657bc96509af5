//! The bytes of a state file, as docs/state-file.md lays them out.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};

use bytes::{Buf, BufMut};
use crc32fast::Hasher;

use crate::bucket::{Kind, State};
use crate::chore;
use crate::clock::Now;
use crate::limit::MAX_COUNT;
use crate::store::{Key, MemoryStore};

pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"SPILLWAY";
const RECORD_BYTES: usize = 56;
const MAX_BLOCK_RECORDS: usize = 4_096;
const BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it does not begin as a state file does")]
    Foreign,
    #[error("it is cut short")]
    CutShort,
    #[error("it does not match its checksum")]
    Checksum,
    #[error("it holds a value that no Spillway writes")]
    Impossible,
}

#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    Damaged(Damage),
    Newer(u32),
}

impl From<io::Error> for ReadError {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == ErrorKind::UnexpectedEof { Self::Damaged(Damage::CutShort) } else { Self::Io(cause) }
    }
}

/// Keeps a checksum of all that passes through.
struct Summed<T> {
    stream: T,
    sum: Hasher,
}

impl<T: Write> Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.update(bytes);
        self.stream.write_all(bytes)
    }

    fn write_checksum(&mut self) -> io::Result<()> {
        self.write(&self.sum.clone().finalize().to_le_bytes())
    }
}

impl<T: Read> Summed<T> {
    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.stream.read_exact(bytes).map(|()| self.sum.update(bytes))
    }

    fn read<const LENGTH: usize>(&mut self) -> io::Result<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn read_checksum(&mut self) -> Result<(), ReadError> {
        let expected = self.sum.clone().finalize();
        ensure(u32::from_le_bytes(self.read()?) == expected, Damage::Checksum)
    }
}

fn ensure(sound: bool, otherwise: Damage) -> Result<(), ReadError> {
    if sound { Ok(()) } else { Err(ReadError::Damaged(otherwise)) }
}

/// Writes the buckets that matter, holding a copy of one shard at a time, and returns how many they were.
pub fn write(store: &MemoryStore, out: impl Write) -> io::Result<u64> {
    let mut out = Summed { stream: BufWriter::with_capacity(BUFFER_BYTES, out), sum: Hasher::new() };
    out.write(MAGIC)?;
    out.write(&VERSION.to_le_bytes())?;
    out.write_checksum()?;

    let (mut block, mut written) = (Vec::new(), 0);
    for shard in 0..store.shards() {
        let (mut buckets, now) = (store.snapshot(shard), store.now());
        buckets.retain(|(_, state)| state.matters(now));
        for buckets in buckets.chunks(MAX_BLOCK_RECORDS) {
            block.clear();
            block.put_u32_le(buckets.len() as u32);
            buckets.iter().for_each(|(key, state)| block.extend_from_slice(&encode(key, state)));
            out.write(&block)?;
            chore::give_way();
        }
        written += buckets.len() as u64;
    }
    out.write(&0_u32.to_le_bytes())?;

    // Last, so that no bucket was counted after it.
    let saved = store.now();
    out.write(&saved.steady.to_le_bytes())?;
    out.write(&saved.utc.to_le_bytes())?;
    out.write_checksum()?;
    out.stream.flush().map(|()| written)
}

/// Hands each bucket to `visit`, and returns when the file was saved. Nothing is known to be sound until it returns.
pub fn read(input: impl Read, mut visit: impl FnMut(Key, State)) -> Result<Now, ReadError> {
    let mut input = Summed { stream: BufReader::with_capacity(BUFFER_BYTES, input), sum: Hasher::new() };
    ensure(input.read()? == *MAGIC, Damage::Foreign)?;
    let version = u32::from_le_bytes(input.read()?);
    // The header's own checksum tells a newer version from a flipped bit.
    input.read_checksum()?;
    if version > VERSION {
        return Err(ReadError::Newer(version));
    }
    ensure(version == VERSION, Damage::Impossible)?;

    let mut block = Vec::new();
    while let count @ 1.. = u32::from_le_bytes(input.read()?) as usize {
        ensure(count <= MAX_BLOCK_RECORDS, Damage::Impossible)?;
        block.resize(count * RECORD_BYTES, 0);
        input.fill(&mut block)?;
        for record in block.as_chunks().0 {
            let (key, state) = decode(record).ok_or(ReadError::Damaged(Damage::Impossible))?;
            visit(key, state);
        }
    }
    let saved = Now { steady: u64::from_le_bytes(input.read()?), utc: u64::from_le_bytes(input.read()?) };
    input.read_checksum()?;
    ensure(input.stream.fill_buf()?.is_empty(), Damage::Checksum).map(|()| saved)
}

fn encode(key: &Key, state: &State) -> [u8; RECORD_BYTES] {
    let State { balance, capacity, fraction, updated, full_at, checked_for, denied_for, kind } = *state;
    let mut record = [0; RECORD_BYTES];
    let mut rest = &mut record[..];
    rest.put_slice(&key.0);
    rest.put_i64_le(balance);
    rest.put_u64_le(capacity);
    rest.put_f64_le(fraction);
    rest.put_u64_le(updated);
    rest.put_u32_le(full_at);
    rest.put_u16_le(checked_for);
    rest.put_u8(denied_for);
    rest.put_u8(kind as u8);
    record
}

/// `None` for a state outside the range in which the bucket arithmetic holds.
fn decode(record: &[u8; RECORD_BYTES]) -> Option<(Key, State)> {
    let (key, mut rest) = record.split_first_chunk()?;
    let state = State {
        balance: rest.get_i64_le(),
        capacity: rest.get_u64_le(),
        fraction: rest.get_f64_le(),
        updated: rest.get_u64_le(),
        full_at: rest.get_u32_le(),
        checked_for: rest.get_u16_le(),
        denied_for: rest.get_u8(),
        kind: *[Kind::Bucket, Kind::Window, Kind::Overridden].get(usize::from(rest.get_u8()))?,
    };
    let is_possible = state.capacity <= MAX_COUNT
        && (-(MAX_COUNT as i64)..=state.capacity as i64).contains(&state.balance)
        && (0.0..=1.0).contains(&state.fraction);
    is_possible.then_some((Key(*key), state))
}
