//! Numbers, times and other people's text, made fit to print.

use std::time::Duration;

use jiff::Timestamp;

use crate::call::{Descriptor, Entry};
use crate::rules::spelling::{self, printable, quoted};

/// Longer names and values are cut to this many bytes or characters.
const LONGEST_SHOWN: usize = 100;
const LONGEST_LINE_SHOWN: usize = 300;

pub fn shown(text: &str) -> String {
    printable(text, LONGEST_SHOWN).into()
}

pub fn shown_bytes(line: &[u8]) -> String {
    printable(&String::from_utf8_lossy(line), LONGEST_LINE_SHOWN).into()
}

/// As `explain` and `inspect` read it, unless a value had to be cut.
pub fn shown_descriptor(entries: &[Entry]) -> String {
    let cut = |entry: &Entry| match entry.value.split_at_checked(LONGEST_SHOWN) {
        Some((start, [_, ..])) => Entry { key: entry.key.clone(), value: [start, "…".as_bytes()].concat().into() },
        _ => entry.clone(),
    };
    Descriptor { entries: entries.iter().map(cut).collect(), ..Descriptor::default() }.to_string()
}

pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// With commas between thousands.
pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn counted(count: u64, noun: &str) -> String {
    spelling::counted(number(count), noun)
}

/// Never rounds a few to none, or nearly all to all.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.1 => "<0.1%".into(),
        share if part < whole && share > 99.9 => ">99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

pub fn utc(second: u64, format: &str) -> String {
    Timestamp::from_second(second as i64).unwrap_or_default().strftime(format).to_string()
}

pub fn span(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}
