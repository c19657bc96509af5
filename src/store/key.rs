//! A bucket's name in a store. Replicas and restarts must agree on it, so it is part of every stored format.

/// The first 128 bits of a BLAKE3 hash. End users choose the input, and a cryptographic hash keeps them from aiming
/// at somebody else's bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// Another bucket on the same entries. Its input starts with another tag than any [`KeyBuilder`]'s.
    pub fn for_period(self, micros: u64) -> Self {
        Self::hashing(&[&b"o"[..], &self.0, &micros.to_le_bytes()].concat())
    }

    fn hashing(identity: &[u8]) -> Self {
        let mut key = Self([0; 16]);
        key.0.copy_from_slice(&blake3::hash(identity).as_bytes()[..16]);
        key
    }
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from_le_bytes(self.0));
    }
}

/// Collects a bucket's identity. Each part has a tag and a length, so no two identities read the same.
pub struct KeyBuilder(Vec<u8>);

impl KeyBuilder {
    pub fn new(domain: &[u8]) -> Self {
        let mut builder = Self(Vec::with_capacity(128));
        builder.push(b'd', domain);
        builder
    }

    pub fn entry(&mut self, key: &[u8], value: &[u8]) {
        self.push(b'k', key);
        self.push(b'v', value);
    }

    /// An entry whose value is any that matches `pattern`.
    pub fn shared_entry(&mut self, key: &[u8], pattern: &str) {
        self.push(b'k', key);
        self.push(b'p', pattern.as_bytes());
    }

    /// The key for one of the limits on these entries. A lone limit has an empty identity.
    pub fn key(&mut self, limit_identity: &str) -> Key {
        let length = self.0.len();
        if !limit_identity.is_empty() {
            self.push(b'l', limit_identity.as_bytes());
        }
        let key = Key::hashing(&self.0);
        self.0.truncate(length);
        key
    }

    fn push(&mut self, tag: u8, part: &[u8]) {
        let [a, b, c, d] = (part.len() as u32).to_le_bytes();
        self.0.extend_from_slice(&[tag, a, b, c, d]);
        self.0.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn key(domain: &str, entries: &[(&str, &str)], limit: &str) -> Key {
        let mut builder = KeyBuilder::new(domain.as_bytes());
        entries.iter().for_each(|(key, value)| builder.entry(key.as_bytes(), value.as_bytes()));
        builder.key(limit)
    }

    #[test]
    fn the_stored_format_stays_fixed() {
        let expected = blake3::hash(b"d\x04\0\0\0edgek\x02\0\0\0ipv\x03\0\0\0::1l\x01\0\0\0x");
        assert_eq!(key("edge", &[("ip", "::1")], "x").0, expected.as_bytes()[..16]);
    }

    #[test]
    fn identities_that_join_to_the_same_text_have_different_keys() {
        let mut shared = KeyBuilder::new(b"a");
        shared.shared_entry(b"b", "c");
        let keys = [
            shared.key(""),
            key("a", &[("b", "c")], ""),
            key("a", &[("bc", "")], ""),
            key("a", &[("b", ""), ("c", "")], ""),
            key("a", &[("b", "")], "c"),
            key("ab", &[("c", "")], ""),
            key("abc", &[], ""),
        ];
        assert_eq!(HashSet::from(keys).len(), keys.len());
    }
}
