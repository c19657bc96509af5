//! Picking a few fields out of a JSON line, without building the rest.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Unreadable;
use super::time::TimeReader;

/// The first of these that a line has is its time.
const USUAL_TIME_FIELDS: [&str; 8] =
    ["start_time", "startTime", "timestamp", "@timestamp", "time", "ts", "time_iso8601", "time_local"];
/// Names are collected for error messages from this many lines, and up to this many.
const SURVEYED: usize = 100;

pub struct JsonReader {
    /// The descriptors' fields, and then those that may hold the time.
    slots: Vec<Slot>,
    first_time_slot: usize,
    /// The way to the value being read, such as `request.path`.
    path: String,
    lines: usize,
    surveyed_names: BTreeSet<String>,
}

struct Slot {
    name: String,
    value: Vec<u8>,
    seen: bool,
}

impl JsonReader {
    pub fn new(mut names: Vec<String>, time_field: Option<String>) -> Self {
        let first_time_slot = names.len();
        names.extend(time_field.map_or_else(|| USUAL_TIME_FIELDS.map(String::from).to_vec(), |name| vec![name]));
        let slots = names.into_iter().map(|name| Slot { name, value: Vec::new(), seen: false }).collect();
        Self { slots, first_time_slot, path: String::new(), lines: 0, surveyed_names: BTreeSet::new() }
    }

    /// Returns the line's time, and keeps its values until the next.
    pub fn read(&mut self, line: &[u8], times: &mut TimeReader) -> Result<u64, Unreadable> {
        self.slots.iter_mut().for_each(|slot| slot.value.clear());
        self.path.clear();
        self.lines += 1;
        let text = as_text(line);
        let mut json = serde_json::Deserializer::from_str(&text);
        Value(self).deserialize(&mut json).and_then(|()| json.end()).map_err(|_| Unreadable::Json)?;
        let time = self.slots[self.first_time_slot..].iter().find(|slot| !slot.value.is_empty());
        times.read(&time.ok_or(Unreadable::NoTime)?.value).ok_or(Unreadable::Time)
    }

    /// Empty if the line lacks the field, or has no scalar there.
    pub fn value(&self, field: usize) -> &[u8] {
        &self.slots[field].value
    }

    /// Every field asked for that any line has had, and a sample of the others.
    pub fn names_seen(&self) -> impl Iterator<Item = &str> {
        let asked_for = self.slots.iter().filter(|slot| slot.seen).map(|slot| &slot.name);
        asked_for.chain(&self.surveyed_names).map(String::as_str)
    }

    fn keep(&mut self, value: &str) {
        for slot in self.slots.iter_mut().filter(|slot| slot.name == self.path) {
            value.as_bytes().clone_into(&mut slot.value);
            slot.seen = true;
        }
        if self.lines <= SURVEYED && self.surveyed_names.len() < SURVEYED {
            self.surveyed_names.insert(self.path.clone());
        }
    }

    fn looks_into_path(&self) -> bool {
        self.lines <= SURVEYED || self.slots.iter().any(|slot| slot.name.starts_with(&self.path))
    }
}

/// A stray byte becomes the character of the same number, as in Envoy's JSON, so that different values stay different.
fn as_text(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line).map(Cow::from).unwrap_or_else(|_| {
        let chunks = line.utf8_chunks();
        chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|&byte| byte.into()))).collect()
    })
}

/// Reads the value at the reader's path.
struct Value<'reader>(&'reader mut JsonReader);

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! keep_as_text {
    ($($visit:ident: $scalar:ty),*) => {$(
        fn $visit<E>(self, value: $scalar) -> Result<(), E> {
            self.0.keep(&value.to_string());
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    keep_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.0.keep(value);
        Ok(())
    }

    fn visit_unit<E: serde::de::Error>(self) -> Result<(), E> {
        self.visit_str("")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if !self.0.path.is_empty() {
            self.0.path.push('.');
        }
        let parent = self.0.path.len();
        while map.next_key_seed(Name(&mut self.0.path))?.is_some() {
            if self.0.looks_into_path() {
                map.next_value_seed(Value(self.0))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
            self.0.path.truncate(parent);
        }
        Ok(())
    }
}

/// Appends a key to a path.
struct Name<'path>(&'path mut String);

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<(), E> {
        self.0.push_str(key);
        Ok(())
    }
}
