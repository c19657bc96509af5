//! Longest-prefix matching of IP addresses, by binary search.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::RuleId;
use crate::chore;

/// Reads a network, or an address as a network of one. An IPv4-mapped one counts as IPv4.
pub fn parse_network(text: &str) -> Option<IpNet> {
    const MAPPED_PREFIX: u8 = 96;
    let network = match text.split_once('/') {
        Some((address, prefix)) => IpNet::new(address.parse().ok()?, prefix.parse().ok()?).ok()?,
        None => text.parse::<IpAddr>().ok()?.into(),
    };
    match (network, network.addr().to_canonical(), network.prefix_len().checked_sub(MAPPED_PREFIX)) {
        (IpNet::V6(_), IpAddr::V4(address), Some(prefix)) => Ipv4Net::new(address, prefix).ok().map(IpNet::V4),
        _ => Some(network),
    }
}

/// A network in a form that is quick to compare. In their order a network comes just before those that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    is_v6: bool,
    /// The first address, in the highest bits.
    start: u128,
    prefix: u8,
}

impl From<IpNet> for Block {
    fn from(network: IpNet) -> Self {
        let (is_v6, start) = match network {
            IpNet::V4(network) => (false, u128::from(network.network().to_bits()) << 96),
            IpNet::V6(network) => (true, network.network().to_bits()),
        };
        Self { is_v6, start, prefix: network.prefix_len() }
    }
}

impl Block {
    fn holds(self, other: Self) -> bool {
        self.is_v6 == other.is_v6
            && self.prefix <= other.prefix
            && (self.start ^ other.start).leading_zeros() >= self.prefix.into()
    }
}

#[derive(Debug, Default)]
pub struct Networks {
    unsealed: BTreeMap<Block, RuleId>,
    /// In order, each with its rule and the position of the smallest block around it.
    blocks: Vec<(Block, RuleId, Option<u32>)>,
}

impl Networks {
    /// Returns `id`, or an earlier rule that has one of the networks.
    pub fn insert(&mut self, networks: &[IpNet], id: RuleId) -> RuleId {
        networks.iter().map(|&network| *self.unsealed.entry(network.into()).or_insert(id)).fold(id, RuleId::min)
    }

    pub fn seal(&mut self) {
        for (block, rule) in std::mem::take(&mut self.unsealed) {
            chore::give_way();
            self.blocks.push((block, rule, self.smallest_around(block, self.blocks.len())));
        }
    }

    /// A value that is itself a network, as Envoy's `masked_remote_address` is, matches where it fits whole.
    pub fn find(&self, value: &[u8]) -> Option<RuleId> {
        const LONGEST: usize = "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/128".len();
        if self.blocks.is_empty() || value.len() > LONGEST {
            return None;
        }
        let wanted = Block::from(parse_network(str::from_utf8(value).ok()?)?);
        let position = self.smallest_around(wanted, self.blocks.partition_point(|(block, ..)| *block <= wanted))?;
        Some(self.blocks[position as usize].1)
    }

    /// Any block that holds `wanted` is the one just before its place in the order, or is around that one.
    fn smallest_around(&self, wanted: Block, place: usize) -> Option<u32> {
        let before = place.checked_sub(1).and_then(|before| before.try_into().ok());
        std::iter::successors(before, |&position: &u32| self.blocks[position as usize].2)
            .find(|&position| self.blocks[position as usize].0.holds(wanted))
    }
}
