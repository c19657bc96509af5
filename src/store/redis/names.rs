//! What keys are called in Redis, and which partition holds each. Both are part of the stored format.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::settings::Settings;
use crate::store::Key;

/// Stands for the names, the partitions and the layout of values.
const FORMAT: &str = "sw1:";
/// A script's keys must share a slot. So a Cluster's buckets go to few slots, for batches to form, yet to enough for
/// tens of shards to get even shares.
const CLUSTER_PARTITIONS: usize = 128;
const CLUSTER_SLOTS: usize = 16_384;
const ENCODED_KEY: usize = 22;

/// The names in one partition.
pub struct Names {
    prefix: String,
}

impl Names {
    /// One for each partition.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let tags = if settings.topology.is_cluster() { hash_tags() } else { vec![String::new()] };
        tags.into_iter().map(|tag| Self { prefix: format!("{}{FORMAT}{tag}", settings.key_prefix) }).collect()
    }

    pub fn bucket<'a>(&self, key: &Key, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        buffer.extend_from_slice(self.prefix.as_bytes());
        buffer.resize(self.prefix.len() + ENCODED_KEY, 0);
        // It fails only for want of room.
        _ = URL_SAFE_NO_PAD.encode_slice(key.0, &mut buffer[self.prefix.len()..]);
        buffer
    }

    pub fn receipt(&self, sender: u64) -> String {
        format!("{}receipt:{sender:x}", self.prefix)
    }
}

pub fn partition_of(key: &Key, partitions: usize) -> usize {
    usize::from(key.0[0]) % partitions
}

/// A key of the given partition that names no bucket.
pub fn unused_key(partition: usize) -> Key {
    Key(u128::from(partition as u8).to_le_bytes())
}

/// For each equal stretch of the slots, the smallest number that hashes into it.
fn hash_tags() -> Vec<String> {
    let mut tags = vec![String::new(); CLUSTER_PARTITIONS];
    for number in (0..10_000).rev() {
        let slot = usize::from(crc16::State::<crc16::XMODEM>::calculate(number.to_string().as_bytes())) % CLUSTER_SLOTS;
        tags[slot * CLUSTER_PARTITIONS / CLUSTER_SLOTS] = format!("{{{number}}}");
    }
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(url: &str, key: Key) -> String {
        let names = Names::all(&Settings { key_prefix: "edge:".into(), ..url.parse().unwrap() });
        String::from_utf8(names[partition_of(&key, names.len())].bucket(&key, &mut Vec::new()).to_vec()).unwrap()
    }

    #[test]
    fn the_stored_format_stays_fixed() {
        assert_eq!(name("redis://a", Key([0xff; 16])), "edge:sw1:_____________________w");
        assert_eq!(name("redis+cluster://a", Key([0xff; 16])), "edge:sw1:{44}_____________________w");
    }

    #[test]
    fn every_partition_has_a_hash_tag() {
        assert!(hash_tags().iter().all(|tag| !tag.is_empty()));
    }
}
