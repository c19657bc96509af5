//! The calls that one run of the script settles, and the bytes that go to it and come back.

use foldhash::HashMap;
use redis::Cmd;
use smallvec::SmallVec;

use super::call::{Call, Moment, Ruling};
use super::names::Names;
use crate::bucket::{self, Charge, Kind, Role, State};
use crate::limit::{Boundaries, MAX_COUNT, MICROS_PER_SECOND, Refill};
use crate::store::Key;

pub const SCRIPT: &str = include_str!("settle.lua");
const STATE_SIZE: usize = 39;
/// How far back to look for an equal charge. Rules repeat within a few; costs may never.
const RECENT_CHARGES: usize = 16;

#[derive(Default)]
pub struct Batch {
    pub calls: Vec<Call>,
    keys: Vec<Key>,
    positions: HashMap<Key, u32>,
    /// The distinct charges, each with its call's expiry.
    charges: Vec<(Charge, u32)>,
    steps: Vec<Step>,
}

/// One charge of one call.
struct Step {
    key: u32,
    charge: u32,
    is_last: bool,
}

/// What the script found.
pub struct Reply {
    /// Redis's time as it answered.
    pub answered_at: u64,
    /// Earlier than that if the batch had run before, and this is its receipt.
    pub ran_at: u64,
    pub states: Vec<State>,
}

impl Batch {
    /// How many charges it holds, which is what the script's time depends on.
    pub fn size(&self) -> usize {
        self.steps.len()
    }

    pub fn buckets(&self) -> usize {
        self.keys.len()
    }

    pub fn push(&mut self, call: Call) {
        for (index, (key, charge)) in call.keys.iter().zip(&call.charges).enumerate() {
            let key = *self.positions.entry(*key).or_insert_with(|| {
                self.keys.push(*key);
                self.keys.len() as u32 - 1
            });
            let charge = (*charge, call.expires);
            let age = self.charges.iter().rev().take(RECENT_CHARGES).position(|known| *known == charge);
            let age = age.unwrap_or_else(|| {
                self.charges.push(charge);
                0
            });
            let charge = (self.charges.len() - 1 - age) as u32;
            self.steps.push(Step { key, charge, is_last: index + 1 == call.keys.len() });
        }
        self.calls.push(call);
    }

    /// Sending this any number of times has the effect of sending it once.
    pub fn command(&self, script_hash: &str, names: &Names, sender: u64, number: u64) -> Cmd {
        let mut command = Cmd::with_capacity(self.keys.len() + 8, 256 + 48 * self.size() + 144 * self.charges.len());
        command.arg("EVALSHA").arg(script_hash).arg(self.keys.len() + 1);
        let mut name = Vec::new();
        for key in &self.keys {
            command.arg(names.bucket(key, &mut name));
        }
        command.arg(names.receipt(sender)).arg(number);

        let numbers = self.charges.iter().flat_map(|(charge, expires)| numbers(charge, *expires));
        let mut charges = Vec::with_capacity(144 * self.charges.len());
        numbers.for_each(|number| charges.extend_from_slice(&number.to_le_bytes()));
        let mut steps = Vec::with_capacity(9 * self.size());
        for step in &self.steps {
            // Lua counts from 1.
            steps.extend_from_slice(&(step.key + 1).to_le_bytes());
            steps.extend_from_slice(&(step.charge + 1).to_le_bytes());
            steps.push(step.is_last.into());
        }
        command.arg(charges).arg(steps);
        command
    }

    /// Does as the script did, from the `states` that it found, and gives each call its ruling. That empties the
    /// batch. Returns each bucket that changed, unless `rule` returned false for a call that touched it.
    pub fn replay(
        &mut self,
        mut states: Vec<State>,
        moment: Moment,
        mut rule: impl FnMut(&mut Call, &mut Ruling) -> bool,
    ) -> (Vec<Key>, Vec<State>) {
        let mut worth_learning = vec![None; states.len()];
        let mut steps = self.steps.iter().map(|step| step.key as usize);
        for call in &mut self.calls {
            let positions: SmallVec<[usize; 4]> = steps.by_ref().take(call.keys.len()).collect();
            if moment.now.utc / MICROS_PER_SECOND >= call.expires.into() {
                continue;
            }
            let mut ruling = Ruling::new(&call.charges, positions.iter().map(|&at| states[at]).collect(), moment);
            let changed = positions.iter().zip(&call.charges).zip(&ruling.after);
            changed.filter(|((_, charge), _)| charge.changes_state()).for_each(|((&at, _), after)| states[at] = *after);
            let trusted = rule(call, &mut ruling);
            for (&at, _) in positions.iter().zip(&call.charges).filter(|(_, charge)| charge.changes_state()) {
                *worth_learning[at].get_or_insert(true) &= trusted;
            }
        }
        self.calls.clear();
        self.positions.clear();
        self.charges.clear();
        self.steps.clear();
        let buckets = self.keys.drain(..).zip(states).zip(worth_learning);
        buckets.filter_map(|(bucket, worth_learning)| worth_learning?.then_some(bucket)).unzip()
    }
}

/// A charge as the script reads it.
fn numbers(charge: &Charge, expires: u32) -> [f64; 18] {
    let (kind, tokens, period, lead) = match charge.limit.refill {
        Refill::Steady(rate) => (0, rate.tokens(), rate.micros(), 0),
        Refill::Window(period) => match period.boundaries() {
            Boundaries::Fixed { seconds, lead } => (1, 0, seconds, lead),
            Boundaries::Months(months) => (2, 0, months, 0),
        },
    };
    let (role, group) = match charge.role {
        Role::Required => (0, -1),
        Role::Optional(group) => (1, group.into()),
        Role::Alternative(group) => (2, group.into()),
    };
    let overdraft = charge.overdraft.or(charge.limit.is_window().then_some(true)).map_or(2, i32::from);
    [
        f64::from(kind),
        charge.limit.capacity as f64,
        tokens as f64,
        period as f64,
        lead as f64,
        charge.needs().map_or(f64::NEG_INFINITY, |tokens| tokens as f64),
        charge.cost as f64,
        charge.reported as f64,
        charge.refund as f64,
        bucket::max_debt(charge.limit) as f64,
        if charge.cost > 0 { charge.max_delay as f64 } else { 0.0 },
        f64::from(role),
        f64::from(group),
        f64::from(overdraft),
        f64::from(charge.check),
        f64::from(charge.keep_spending),
        f64::from(charge.changes_state()),
        f64::from(expires),
    ]
}

impl Reply {
    /// `None` unless `found` holds a time and the state of as many `buckets`.
    pub fn parse(answered_at: u64, found: &[u8], buckets: usize) -> Option<Self> {
        let (ran_at, states) = found.split_first_chunk()?;
        let states: Vec<_> = states.chunks(STATE_SIZE).map(parse_state).collect::<Option<_>>()?;
        (states.len() == buckets).then(|| Self { answered_at, ran_at: f64::from_le_bytes(*ran_at) as u64, states })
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
