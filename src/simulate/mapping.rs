//! Which fields of a log line form each descriptor, and making the call from their values.

use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes};

use crate::call::{Call, Descriptor, DescriptorSyntax, Entry};

/// A descriptor whose values name fields: `key=FIELD`, or `key==TEXT` for a constant.
#[derive(Clone, Debug)]
pub struct Template {
    text: String,
    entries: Vec<Entry>,
}

#[derive(Debug, thiserror::Error)]
pub enum TemplateSyntax {
    #[error(transparent)]
    Descriptor(#[from] DescriptorSyntax),
    #[error("write each entry as key=FIELD, or as key==TEXT for a constant")]
    NoField,
}

impl FromStr for Template {
    type Err = TemplateSyntax;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entries = text.parse::<Descriptor>()?.entries;
        if entries.is_empty() || entries.iter().any(|entry| entry.value.is_empty()) {
            return Err(TemplateSyntax::NoField);
        }
        Ok(Self { text: text.to_owned(), entries })
    }
}

/// A value to take from each line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Whole,
    /// The last address of a list, without its port.
    Ip,
    NoQuery,
}

impl Field {
    fn new(entry: &Entry) -> Self {
        let written = String::from_utf8_lossy(&entry.value);
        let (name, part) = match written.rsplit_once(':') {
            Some((name, "ip")) => (name, Part::Ip),
            Some((name, "no-query")) => (name, Part::NoQuery),
            // Envoy's action of this name sends a bare address. With the port, each connection would get a bucket.
            _ if entry.key == "remote_address" => (&*written, Part::Ip),
            _ => (&*written, Part::Whole),
        };
        Self { name: name.to_owned(), part }
    }

    /// Appends its part of `logged` to a request's packed values. An empty value is an absent one.
    pub fn pack(&self, logged: &[u8], values: &mut Vec<u8>) {
        let value = match self.part {
            _ if logged == b"-" => &[],
            Part::Whole => logged,
            Part::Ip => last_ip(logged),
            Part::NoQuery => &logged[..memchr::memchr(b'?', logged).unwrap_or(logged.len())],
        };
        values.put_u32_ne(value.len() as u32);
        values.extend_from_slice(value);
    }
}

/// Clients can write anything in X-Forwarded-For but the end, which the nearest proxy adds.
pub fn last_ip(list: &[u8]) -> &[u8] {
    let last = list[memchr::memrchr(b',', list).map_or(0, |comma| comma + 1)..].trim_ascii();
    let (address, end) = match last {
        [b'[', rest @ ..] => (rest, memchr::memchr(b']', rest)),
        _ => (last, memchr::memchr(b':', last).filter(|&colon| !last[colon + 1..].contains(&b':'))),
    };
    &address[..end.unwrap_or(address.len())]
}

/// Refills one call over and over, so that a request allocates nothing.
pub struct Mapping {
    fields: Vec<Field>,
    shapes: Vec<Shape>,
    call: Call,
    values: Vec<Bytes>,
    spare: Vec<Descriptor>,
}

/// One descriptor of every call.
struct Shape {
    text: String,
    /// Each key, and where its value comes from.
    entries: Vec<(Bytes, Source)>,
    left_out: u64,
}

enum Source {
    Constant(Bytes),
    /// A position in [`Mapping::fields`].
    Field(usize),
}

impl Mapping {
    pub fn new(domain: &str, templates: Vec<Template>) -> Self {
        let mut fields = Vec::new();
        let mut source = |entry: &Entry| {
            if entry.value.starts_with(b"=") {
                return Source::Constant(entry.value.slice(1..));
            }
            let field = Field::new(entry);
            Source::Field(fields.iter().position(|known| *known == field).unwrap_or_else(|| {
                fields.push(field);
                fields.len() - 1
            }))
        };
        let shapes = templates.into_iter().map(|Template { text, entries }| {
            let entries = entries.iter().map(|entry| (entry.key.clone(), source(entry))).collect();
            Shape { text, entries, left_out: 0 }
        });
        let call = Call { domain: domain.to_owned().into(), ..Call::default() };
        Self { shapes: shapes.collect(), fields, call, values: Vec::new(), spare: Vec::new() }
    }

    /// In the order in which their values are packed.
    pub fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    /// As Envoy does, this leaves out a descriptor that lacks one of its values.
    pub fn call(&mut self, mut packed: Bytes) -> &Call {
        self.values.clear();
        while let Ok(length) = packed.try_get_u32_ne() {
            self.values.push(packed.split_to(length as usize));
        }
        self.spare.append(&mut self.call.descriptors);
        for shape in &mut self.shapes {
            let is_absent = |source: &Source| matches!(*source, Source::Field(field) if self.values[field].is_empty());
            if shape.entries.iter().any(|(_, source)| is_absent(source)) {
                shape.left_out += 1;
                continue;
            }
            let mut descriptor = self.spare.pop().unwrap_or_default();
            descriptor.entries.clear();
            descriptor.entries.extend(shape.entries.iter().map(|(key, source)| {
                let value = match source {
                    Source::Constant(value) => value,
                    Source::Field(field) => &self.values[*field],
                };
                Entry { key: key.clone(), value: value.clone() }
            }));
            self.call.descriptors.push(descriptor);
        }
        &self.call
    }

    /// Each descriptor that was ever left out, as it was written, and how often.
    pub fn left_out(self) -> Vec<(String, u64)> {
        self.shapes.into_iter().filter(|shape| shape.left_out > 0).map(|shape| (shape.text, shape.left_out)).collect()
    }
}
