//! A question for the limiter, free of any wire format.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;

use crate::limit::Quota;

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost of each descriptor that has none of its own. Zero means 1.
    pub cost: u32,
    /// How long the caller will wait for the answer.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub entries: Vec<Entry>,
    /// Replaces the call's cost. Zero only checks for room.
    pub cost: Option<u64>,
    /// Give the cost back instead of taking it.
    pub refund: bool,
    /// Replaces the limits that the rules give.
    pub limit_override: Option<Quota>,
}

/// Keys and values are bytes, because Envoy forwards headers that are not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

impl Entry {
    /// A copy to keep: a clone would hold on to the whole message that the entry came in.
    pub fn detached(&self) -> Self {
        Self { key: Bytes::copy_from_slice(&self.key), value: Bytes::copy_from_slice(&self.value) }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DescriptorSyntax {
    #[error("`{0}` is not key=value; write a descriptor as key=value,key=value, and a comma in a value as \\,")]
    NotAnEntry(String),
}

/// Reads `key=value,key=value`, undoing the escapes that [`Escaped`] writes. Any other backslash is itself.
impl FromStr for Descriptor {
    type Err = DescriptorSyntax;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut entries = Vec::new();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let key = read_until(&mut rest, b"=,");
            if key.is_empty() || rest.split_off_first() != Some(&b'=') {
                return Err(DescriptorSyntax::NotAnEntry(if key.is_empty() {
                    text.into()
                } else {
                    Escaped(&key).to_string()
                }));
            }
            entries.push(Entry { key, value: read_until(&mut rest, b",") });
            rest.split_off_first();
        }
        Ok(Self { entries, ..Self::default() })
    }
}

fn read_until(rest: &mut &[u8], stops: &[u8]) -> Bytes {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    let mut read = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [b'\\', escaped @ (b'\\' | b',' | b'='), ..] => (*escaped, 2),
            [b'\\', b'x', high, low, ..] if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
                ((high * 16 + low) as u8, 4)
            }
            [byte, ..] if !stops.contains(byte) => (*byte, 1),
            _ => return read.into(),
        };
        read.push(byte);
        *rest = &rest[length..];
    }
}

/// Writes the form that [`Descriptor::from_str`] reads.
impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, entry) in self.entries.iter().enumerate() {
            write!(f, "{}{entry}", if position == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", Escaped(&self.key).to_string().replace('=', "\\="), Escaped(&self.value))
    }
}

/// Request bytes as one line of safe text: hidden characters and stray bytes become `\xHH`, and `\` and `,` get a
/// backslash.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write_hex =
            |f: &mut fmt::Formatter<'_>, bytes: &[u8]| bytes.iter().try_for_each(|b| write!(f, "\\x{b:02x}"));
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' | ',' => write!(f, "\\{character}")?,
                    _ if is_hidden(character) => write_hex(f, character.encode_utf8(&mut [0; 4]).as_bytes())?,
                    _ => f.write_char(character)?,
                }
            }
            write_hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Whether it cannot be seen, passes for a space, or reorders the text around it.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn characters_that_hide_or_reorder_text_are_spelled_out() {
        assert_eq!(Escaped("é \u{200b}\u{202e}\u{a0}".as_bytes()).to_string(), r"é \xe2\x80\x8b\xe2\x80\xae\xc2\xa0");
    }

    #[test]
    fn descriptors_read_as_typed() {
        let descriptor: Descriptor = r"path=/a?b=c\,d,empty=,raw=\xff\d".parse().unwrap();
        let entries: Vec<_> = descriptor.entries.iter().map(|entry| (&entry.key[..], &entry.value[..])).collect();
        assert_eq!(entries, [(&b"path"[..], &b"/a?b=c,d"[..]), (b"empty", b""), (b"raw", b"\xff\\d")]);
        assert_eq!("a=1,b".parse::<Descriptor>(), Err(DescriptorSyntax::NotAnEntry("b".into())));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_bytes_print_as_one_line_and_read_back(entries in vec((vec(any::<u8>(), 1..8), vec(any::<u8>(), 0..8)), 0..4)) {
            let entries = entries.into_iter().map(|(key, value)| Entry { key: key.into(), value: value.into() }).collect();
            let descriptor = Descriptor { entries, ..Descriptor::default() };
            let text = descriptor.to_string();
            prop_assert!(!text.contains(char::is_control));
            prop_assert_eq!(text.parse(), Ok(descriptor));
        }
    }
}
