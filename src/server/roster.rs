//! Connections that share something scarce. When it runs out, those that have gone longest without progress are closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub struct Roster {
    capacity: usize,
    members: Mutex<Members>,
}

/// Whether it has ever made progress, then when it joined or last did. The lowest is evicted first.
type Rank = (bool, u64);

#[derive(Default)]
struct Members {
    by_rank: BTreeMap<Rank, (usize, CancellationToken)>,
    used: usize,
    turns: u64,
    /// The rank with which the newest member joined.
    newcomer: Rank,
}

/// One member's share, returned on drop.
pub struct Ticket {
    roster: Arc<Roster>,
    rank: Rank,
}

impl Roster {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, members: Mutex::default() })
    }

    /// Takes `share` for a member that is evicted by cancelling `evict`.
    pub fn join(self: &Arc<Self>, share: usize, evict: CancellationToken) -> Ticket {
        let mut members = self.members.lock();
        // Room is made first, so that a newcomer gets its chance.
        members.evict_down_to(self.capacity.saturating_sub(share));
        members.turns += 1;
        let rank = (false, members.turns);
        members.by_rank.insert(rank, (share, evict));
        members.used += share;
        members.newcomer = rank;
        Ticket { roster: Arc::clone(self), rank }
    }

    /// Spares the newest member, which may not have had its chance yet.
    pub fn evict_one(&self) {
        let mut members = self.members.lock();
        if let Some(&rank) = members.by_rank.keys().find(|&&rank| rank != members.newcomer) {
            members.evict(rank);
        }
    }
}

impl Members {
    fn evict_down_to(&mut self, capacity: usize) {
        while self.used > capacity
            && let Some(&rank) = self.by_rank.keys().next()
        {
            self.evict(rank);
        }
    }

    fn evict(&mut self, rank: Rank) {
        if let Some((share, evict)) = self.by_rank.remove(&rank) {
            self.used -= share;
            evict.cancel();
        }
    }
}

impl Ticket {
    /// Moves it to the end of the line for eviction.
    pub fn made_progress(&mut self) {
        let mut members = self.roster.members.lock();
        if let Some(member) = members.by_rank.remove(&self.rank) {
            members.turns += 1;
            self.rank = (true, members.turns);
            members.by_rank.insert(self.rank, member);
        }
    }

    pub fn resize(&mut self, share: usize) {
        let mut members = self.roster.members.lock();
        if let Some((held, _)) = members.by_rank.get_mut(&self.rank) {
            let held = std::mem::replace(held, share);
            members.used = members.used - held + share;
            members.evict_down_to(self.roster.capacity);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut members = self.roster.members.lock();
        if let Some((share, _)) = members.by_rank.remove(&self.rank) {
            members.used -= share;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_without_progress_goes_first_and_a_share_returns_on_drop() {
        let (roster, tokens) = (Roster::new(30), [(); 5].map(|()| CancellationToken::new()));
        let evicted = || tokens.each_ref().map(CancellationToken::is_cancelled);
        let mut tickets: Vec<_> = tokens[..3].iter().map(|token| roster.join(10, token.clone())).collect();
        tickets[0].made_progress();
        tickets.push(roster.join(10, tokens[3].clone()));
        assert_eq!(evicted(), [false, true, false, false, false]);
        tickets[3].resize(20);
        assert_eq!(evicted(), [false, true, true, false, false]);
        tickets.pop();
        tickets.push(roster.join(20, tokens[4].clone()));
        assert_eq!(evicted(), [false, true, true, false, false]);
    }
}
