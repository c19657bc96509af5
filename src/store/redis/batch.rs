//! The calls that one run of the script settles, and the command that carries them.

use foldhash::HashMap;
use redis::Cmd;
use rmp::encode::{ByteBuf, write_array_len, write_uint};
use smallvec::SmallVec;

use super::call::{Moment, RedisCall, Ruling};
use super::names::Names;
use crate::bucket::{self, Charge, Role, State};
use crate::limit::{Boundaries, MICROS_PER_SECOND, Refill};
use crate::store::Key;

pub const SCRIPT: &str = include_str!("settle.lua");
/// How far back to look for an equal charge. Rules repeat within a few; costs may never.
const RECENT_CHARGES: usize = 16;

#[derive(Default)]
pub struct Batch {
    pub calls: Vec<RedisCall>,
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
}

impl Batch {
    /// How many charges it holds, which is what the script's time depends on.
    pub fn size(&self) -> usize {
        self.steps.len()
    }

    pub fn buckets(&self) -> usize {
        self.keys.len()
    }

    pub fn push(&mut self, call: RedisCall) {
        for (key, charge) in call.keys.iter().zip(&call.charges) {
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
            self.steps.push(Step { key, charge });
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
        command.arg(charges).arg(self.packed_steps().as_slice());
        command
    }

    fn packed_steps(&self) -> ByteBuf {
        let (mut packed, mut steps) = (ByteBuf::with_capacity(8 * self.size()), self.steps.iter());
        _ = write_array_len(&mut packed, (self.calls.len() + 2 * self.size()) as u32);
        for size in self.calls.iter().map(|call| call.keys.len()) {
            // Lua counts from 1.
            let places = steps.by_ref().take(size).flat_map(|step| [step.key + 1, step.charge + 1]);
            // Writing to memory cannot fail.
            [size as u32].into_iter().chain(places).for_each(|number| _ = write_uint(&mut packed, number.into()));
        }
        packed
    }

    /// Does as the script did, from the `states` that it found, and gives each call its ruling. That empties the
    /// batch. Returns each bucket that changed, unless `rule` returned false for a call that touched it.
    pub fn replay(
        &mut self,
        mut states: Vec<State>,
        moment: Moment,
        mut rule: impl FnMut(&mut RedisCall, &mut Ruling) -> bool,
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
