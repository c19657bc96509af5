//! Tells which rule a descriptor matches and, if it meets no limit, why not.

mod catalog;
mod repair;

use std::fmt;

pub use self::catalog::Catalog;
use self::repair::Repairs;
use super::spelling::{closest, printable};
use super::{Rule, RuleSet};
use crate::call::{Entry, Escaped};

/// Request bytes in it are escaped and cut short. Its `Display` is several lines of plain text.
#[derive(Debug)]
pub struct Diagnosis<'a> {
    /// The entries that matched, in order.
    pub steps: Vec<Step<'a>>,
    pub outcome: Outcome<'a>,
}

#[derive(Debug)]
pub struct Step<'a> {
    pub entry: String,
    pub rule: &'a Rule,
}

#[derive(Debug)]
pub enum Outcome<'a> {
    /// `but_for_case` is a more specific rule that only letter case kept from matching.
    Limited { rule: &'a Rule, but_for_case: Option<&'a Rule> },
    /// The descriptor is allowed, since it meets no limit.
    Missed { cause: Cause, nearest: Option<&'a Rule> },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("unknown domain `{domain}`; {}", hint(meant, "the domains are", known))]
    UnknownDomain { domain: String, meant: Option<String>, known: Vec<String> },
    #[error("the descriptor has no entries")]
    NoEntries,
    #[error("the rule that matches sets no limit")]
    NoLimit,
    #[error("`{entry}` differs from `{rule}` in letter case, and matching is case-sensitive")]
    LetterCase { entry: String, rule: String },
    #[error("the entries are in the wrong order; the rules expect {}", expected.join(", then "))]
    WrongOrder { expected: Vec<String> },
    #[error(
        "`{entry}` went to the more specific rule `{taken}`, and matching never goes back; nest the rule there too"
    )]
    DeadEnd { entry: String, taken: String },
    #[error("{} too few: a limit applies only where a descriptor ends, and this one lacks `{}`", entries(*count), keys.join("`, `"))]
    TooFewEntries { count: usize, keys: Vec<String> },
    #[error("{} too many, from `{entry}`: each entry needs a level of rules; drop it, or send it as its own descriptor", entries(*count))]
    TooManyEntries { count: usize, entry: String },
    #[error("no rule for the key `{key}` takes the value `{value}`")]
    UnknownValue { key: String, value: String },
    #[error("no rule at this level has the key `{key}`; {}", hint(meant, "the keys here are", known))]
    UnknownKey { key: String, meant: Option<String>, known: Vec<String> },
}

fn entries(count: usize) -> String {
    if count == 1 { "one entry".into() } else { format!("{count} entries") }
}

fn hint(meant: &Option<String>, lead: &str, known: &[String]) -> String {
    match (meant, known) {
        (Some(meant), _) => format!("did you mean `{meant}`?"),
        (None, []) => "there are none".into(),
        (None, known) => format!("{lead} {}", known.join(", ")),
    }
}

const LONGEST_SHOWN: usize = 120;

/// Request bytes, fit for a message.
fn shown(bytes: &[u8]) -> String {
    printable(&Escaped(&bytes[..bytes.len().min(4 * LONGEST_SHOWN + 1)]).to_string(), LONGEST_SHOWN).into()
}

fn shown_entry(entry: &Entry) -> String {
    format!("{}={}", shown(&entry.key), shown(&entry.value))
}

/// The first few names, and an ellipsis for the rest.
fn sample<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    const SHOWN: usize = 8;
    let name = |(position, name)| if position < SHOWN { printable(name, LONGEST_SHOWN).into() } else { "…".into() };
    names.into_iter().take(SHOWN + 1).enumerate().map(name).collect()
}

impl RuleSet {
    /// Does a bounded amount of work, however many rules there are, once a first call has sorted the domain.
    pub fn explain(&self, domain: &[u8], entries: &[Entry]) -> Diagnosis<'_> {
        let Some(domain) = self.domain(domain) else {
            return Diagnosis { steps: Vec::new(), outcome: self.unknown_domain(domain, entries) };
        };
        let repairs = Repairs::new(domain, entries);
        let step = |(entry, &id)| Step { entry: shown_entry(entry), rule: domain.rule(id) };
        let outcome = match domain.find(entries).filter(|rule| !rule.limits.is_empty()) {
            Some(rule) => Outcome::Limited { rule, but_for_case: repairs.letter_case().map(|(_, id)| domain.rule(id)) },
            None => {
                let (cause, nearest) = repairs.best();
                Outcome::Missed { cause, nearest: nearest.map(|id| domain.rule(id)) }
            }
        };
        Diagnosis { steps: entries.iter().zip(&repairs.taken).map(step).collect(), outcome }
    }

    fn unknown_domain(&self, name: &[u8], entries: &[Entry]) -> Outcome<'_> {
        const COMPARED: usize = 256;
        let domains = || self.domains.iter().take(COMPARED);
        let names = || domains().map(|domain| domain.name.as_str());
        let domain = shown(name);
        let meant = closest(&domain, names()).and_then(|name| self.domain(name.as_bytes()));
        let nearest = meant.into_iter().chain(domains()).find_map(|domain| domain.find(entries));
        let meant = meant.map(|meant| printable(&meant.name, LONGEST_SHOWN).into());
        Outcome::Missed { cause: Cause::UnknownDomain { domain, meant, known: sample(names()) }, nearest }
    }
}

impl fmt::Display for Diagnosis<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let placed = |rule: &Rule| format!("{} ({})", rule.path, rule.source);
        let steps = self.steps.iter().map(|step| format!("{} matches {}", step.entry, placed(step.rule)));
        let mut lines: Vec<_> = steps.collect();
        match &self.outcome {
            Outcome::Limited { rule, but_for_case } => {
                lines.extend(rule.limits.iter().map(|limit| format!("limit: {}", rule.describe(limit))));
                lines.extend(
                    but_for_case.map(|rule| format!("note: but for letter case it would match {}", placed(rule))),
                );
            }
            Outcome::Missed { cause, nearest } => {
                lines.push(format!("no limit applies: {cause}"));
                lines.extend(nearest.map(|rule| format!("nearest rule: {}", placed(rule))));
            }
        }
        f.write_str(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests;
