//! From one line of any known format to a request's time and the values that its descriptors need.

mod json;
#[cfg(test)]
mod tests;
mod text;
mod time;

use std::collections::BTreeSet;

use self::json::JsonReader;
use self::text::{Format, Values};
use self::time::TimeReader;
use super::mapping::Field;
use super::words::listed;
use crate::rules::spelling::{closest, quoted};

#[derive(Debug, Default)]
pub struct Request {
    /// When it began, in microseconds since 1970.
    pub time: u64,
    /// One for each field, as [`Field::pack`] writes them.
    pub values: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is in no known format")]
    Format,
    #[error("it holds a carriage return; end lines with LF or CRLF")]
    CarriageReturn,
    #[error("it is not valid JSON")]
    Json,
    #[error("it has no time field; name one with --time-field")]
    NoTime,
    #[error("its time is not a date from 1970 to 2099 in RFC 3339, common log or Unix form")]
    Time,
    #[error("it is longer than 1 MiB")]
    TooLong,
}

#[derive(Debug, thiserror::Error)]
#[error("the log has no field {field}; {guess}It has {known}. For a constant, write key==TEXT")]
pub struct NoSuchField {
    field: String,
    guess: String,
    known: String,
}

/// Tells the format line by line, since a container's output can mix them.
pub struct Parser {
    fields: Vec<Field>,
    /// For each text format, where it has each field.
    positions: [Vec<Option<usize>>; Format::ALL.len()],
    text_seen: [bool; Format::ALL.len()],
    json: JsonReader,
    times: TimeReader,
}

impl Parser {
    pub fn new(fields: Vec<Field>, time_field: Option<String>) -> Self {
        let position = |format: Format, field: &Field| format.fields().iter().position(|name| *name == field.name);
        let positions = Format::ALL.map(|format| fields.iter().map(|field| position(format, field)).collect());
        let json = JsonReader::new(fields.iter().map(|field| field.name.clone()).collect(), time_field);
        Self { fields, positions, text_seen: Default::default(), json, times: TimeReader::default() }
    }

    pub fn parse(&mut self, line: &[u8], request: &mut Request) -> Result<(), Unreadable> {
        // Otherwise all that follows one would pass for fields added at the end.
        if memchr::memchr(b'\r', line).is_some() {
            return Err(Unreadable::CarriageReturn);
        }
        request.values.clear();
        if line.starts_with(b"{") {
            request.time = self.json.read(line, &mut self.times)?;
            for (position, field) in self.fields.iter().enumerate() {
                field.pack(self.json.value(position), &mut request.values);
            }
            return Ok(());
        }
        let mut values = Values::new();
        let (format, time) = text::split(line, &mut values).ok_or(Unreadable::Format)?;
        request.time = self.times.read(time).ok_or(Unreadable::Time)?;
        self.text_seen[format as usize] = true;
        for (field, position) in self.fields.iter().zip(&self.positions[format as usize]) {
            let value = position.and_then(|position| values.get(position));
            field.pack(value.copied().unwrap_or_default(), &mut request.values);
        }
        Ok(())
    }

    pub fn has_met_json(&self) -> bool {
        self.json.names_seen().next().is_some()
    }

    /// Makes sure that each field has been in some line so far.
    pub fn check_fields(&self) -> Result<(), NoSuchField> {
        let formats = Format::ALL.into_iter().filter(|&format| self.text_seen[format as usize]);
        let mut known: BTreeSet<_> = self.json.names_seen().collect();
        formats.for_each(|format| known.extend(format.fields()));
        let Some(missing) = self.fields.iter().find(|field| !known.contains(&*field.name)) else { return Ok(()) };
        let guess = closest(&missing.name, known.iter().copied());
        let guess =
            guess.map_or_else(|| "check --descriptor. ".into(), |name| format!("did you mean {}? ", quoted(name)));
        Err(NoSuchField { field: quoted(&missing.name), guess, known: listed(known) })
    }
}
