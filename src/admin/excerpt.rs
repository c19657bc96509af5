//! A copy of a descriptor that is small enough to keep, whatever the request held.

use bytes::Bytes;

use crate::call::{Descriptor, Entry};

const MAX_ENTRIES: usize = 16;
const MAX_PART_BYTES: usize = 256;
const MAX_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    pub domain: Bytes,
    pub descriptor: Descriptor,
    /// Whether anything was left out.
    pub truncated: bool,
}

impl Excerpt {
    pub fn new(domain: &[u8], descriptor: &Descriptor) -> Self {
        let (mut room, mut truncated) = (MAX_BYTES, descriptor.entries.len() > MAX_ENTRIES);
        // A slice would hold on to the whole message that it came in.
        let mut copy = |part: &[u8]| {
            let length = part.len().min(MAX_PART_BYTES).min(room);
            room -= length;
            truncated |= length < part.len();
            Bytes::copy_from_slice(&part[..length])
        };
        let domain = copy(domain);
        let entries = descriptor.entries.iter().take(MAX_ENTRIES);
        let entries = entries.map(|entry| Entry { key: copy(&entry.key), value: copy(&entry.value) }).collect();
        let descriptor = Descriptor { entries, limit_override: descriptor.limit_override, ..Descriptor::default() };
        Self { domain, descriptor, truncated }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_descriptor_is_cut_short_and_marked() {
        let small: Descriptor = "plan=pro,api_key=k".parse().unwrap();
        let whole = Excerpt { domain: "edge".into(), descriptor: small.clone(), truncated: false };
        assert_eq!(Excerpt::new(b"edge", &small), whole);

        for (count, length) in [(1, 60 << 10), (5_000, 0), (5_000, 60 << 10), (8, 200)] {
            let entry = Entry { key: "k".into(), value: vec![b'v'; length].into() };
            let huge = Descriptor { entries: vec![entry; count], ..Descriptor::default() };
            let Excerpt { descriptor: Descriptor { entries, .. }, truncated, .. } = Excerpt::new(b"edge", &huge);
            assert!(truncated && entries.len() <= MAX_ENTRIES);
            assert!(entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum::<usize>() <= MAX_BYTES);
        }
    }
}
