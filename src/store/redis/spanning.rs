//! A call whose buckets lie in several partitions of a Cluster.
//!
//! Each partition rules on its own part, all at once. A part may take tokens for a call that another denies, and then
//! they are given back. So such a call can make a neighbour wait a round trip for tokens, but never over-admits.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::call::{Recipient, RedisCall, Ruling, charged, reading};
use super::lanes::Lanes;
use crate::bucket::{self, Charge, Role, State, Verdict};
use crate::clock::Now;
use crate::limit::{Limit, Unit};
use crate::store::Key;

/// `None` if some part got no ruling.
pub async fn take(lanes: Arc<Lanes>, keys: Vec<Key>, charges: Vec<Charge>, until: Instant) -> Option<Verdict> {
    let mut parts = BTreeMap::<usize, Vec<usize>>::new();
    keys.iter().enumerate().for_each(|(index, key)| parts.entry(lanes.partition_of(key)).or_default().push(index));
    let submit = |members: &Vec<usize>| {
        let (keys, charges) = members.iter().map(|&index| (keys[index], as_part(charges[index]))).unzip();
        lanes.submit(keys, charges, until, Recipient::Ruling)
    };
    let pending: Vec<_> = parts.values().map(submit).collect();
    let mut rulings = Vec::with_capacity(pending.len());
    for ruling in pending {
        rulings.push(ruling.await.ok());
    }

    // For each charge, its part's ruling and its place in that.
    let mut places: Vec<Option<(&Ruling, usize)>> = vec![None; keys.len()];
    for (members, ruling) in parts.values().zip(&rulings) {
        members.iter().enumerate().for_each(|(at, &index)| places[index] = ruling.as_ref().map(|ruling| (ruling, at)));
    }
    let rooms: Option<Vec<_>> =
        places.iter().map(|place| place.map(|(it, at)| it.verdict.outcomes[at].had_room)).collect();
    let mut verdict = rooms.map(|rooms| vote(&charges, rooms));

    for (index, place) in places.into_iter().enumerate() {
        let (Some((ruling, at)), charge) = (place, &charges[index]) else { continue };
        let (before, ruled, now) = (ruling.before[at], ruling.after[at], ruling.moment.now);
        let rightful = match &mut verdict {
            Some(verdict) => {
                verdict.fallback |= ruling.verdict.fallback;
                let granted = verdict.outcomes[index].taken > 0;
                let mut states = [before, State::default()];
                let ruling = bucket::settle(&[*charge, ballot(Role::Required, granted)], &mut states, now);
                verdict.outcomes[index] = ruling.outcomes[0];
                states[0]
            }
            None => charged(before, reading(charge), now),
        };
        if rightful.balance != ruled.balance {
            lanes.shared.local.give_back(keys[index], charge, ruled, rightful, ruling.moment);
            lanes.send(lanes.partition_of(&keys[index]), RedisCall::probe(keys[index]));
        }
    }
    verdict
}

/// Alone, a part cannot know that every alternative is out, so it must not deny for that.
fn as_part(charge: Charge) -> Charge {
    match charge.role {
        Role::Alternative(group) => Charge { role: Role::Optional(group), ..charge },
        _ => charge,
    }
}

/// Settles the roles alone, given which charges had room. A charge is granted if its outcome took a token.
fn vote(charges: &[Charge], rooms: Vec<bool>) -> Verdict {
    let ballots: Vec<_> = charges.iter().zip(rooms).map(|(charge, has_room)| ballot(charge.role, has_room)).collect();
    bucket::settle(&ballots, &mut vec![State::default(); ballots.len()], Now::at(0))
}

/// Stands in for a charge of which only the role and the room matter.
fn ballot(role: Role, has_room: bool) -> Charge {
    Charge { role, ..Charge::new(Limit::window(has_room.into(), Unit::Second.into()), 1) }
}
