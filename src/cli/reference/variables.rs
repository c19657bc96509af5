//! The environment, as envoyproxy/ratelimit's settings read it.

use std::collections::HashMap;
use std::ffi::OsString;

use super::forms::{self, Form};
use crate::cli::serve::variable_for;

pub struct Variables {
    values: HashMap<OsString, OsString>,
    /// Those on the command line, such as `--shadow`.
    flags: Vec<String>,
}

/// It never quotes the value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{variable} {reason}")]
pub struct Refusal {
    pub variable: &'static str,
    pub reason: &'static str,
}

impl<Text: Into<OsString>> FromIterator<(Text, Text)> for Variables {
    /// Leaves out what is empty, and what Kubernetes sets for a service that is called `grpc`, `statsd` or the like.
    fn from_iter<Pairs: IntoIterator<Item = (Text, Text)>>(pairs: Pairs) -> Self {
        let is_service = |name: &[u8], value: &[u8]| {
            name.ends_with(b"_PORT")
                && ["tcp://", "udp://", "sctp://"].iter().any(|url| value.starts_with(url.as_bytes()))
        };
        let mut all: HashMap<OsString, OsString> =
            pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        all.retain(|name, value| !value.is_empty() && !is_service(name.as_encoded_bytes(), value.as_encoded_bytes()));
        Self { values: all, flags: Vec::new() }
    }
}

impl Variables {
    pub fn with_flags(self, flags: impl Iterator<Item = String>) -> Self {
        Self { flags: flags.collect(), ..self }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(&format!("--{flag}"))
    }

    /// Whether a flag of `serve` is set in Spillway's own way: on the command line, or by its variable.
    pub fn has_own(&self, flag: &str) -> bool {
        self.has_flag(flag) || self.is_set(&variable_for(flag))
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.values.contains_key(&OsString::from(name))
    }

    pub fn text(&self, variable: &'static str) -> Result<Option<&str>, Refusal> {
        let value = self.values.get(&OsString::from(variable));
        value.map(|value| value.to_str().ok_or(Refusal { variable, reason: "is not UTF-8" })).transpose()
    }

    pub fn read<T>(&self, variable: &'static str, form: Form<T>) -> Result<Option<T>, Refusal> {
        self.text(variable)?.map(form).transpose().map_err(|reason| Refusal { variable, reason })
    }

    /// In lower case.
    pub fn word(&self, variable: &'static str) -> Result<Option<String>, Refusal> {
        self.read(variable, forms::word)
    }

    /// False unless set.
    pub fn is_on(&self, variable: &'static str) -> Result<bool, Refusal> {
        Ok(self.read(variable, forms::boolean)? == Some(true))
    }
}
