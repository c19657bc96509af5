//! Replaying access logs through the real limiter, on the logs' own clock and in bounded memory.
//!
//! ```text
//! log ──► line ──► reorder ──► mapping ──► replay ──► report
//!                                             └─────► timeline ──► plot
//! ```

mod line;
mod log;
mod mapping;
mod plot;
mod reorder;
mod replay;
mod report;
#[cfg(test)]
mod tests;
mod timeline;
mod top;
mod words;

use std::io;

pub use self::log::Log;
use self::log::Logs;
use self::mapping::Mapping;
pub use self::mapping::Template;
use self::reorder::Reorder;
use self::replay::Replay;
pub use self::report::Report;
use crate::limit::UnitLimits;
use crate::limiter;
use crate::rules::RuleSet;
use crate::rules::spelling::quoted;

pub struct Settings {
    /// Each with a title. All see the same requests.
    pub rule_sets: Vec<(String, RuleSet)>,
    /// Needed only where the rules have several.
    pub domain: Option<String>,
    pub descriptors: Vec<Template>,
    /// The JSON field that holds a request's start, if it has an unusual name.
    pub time_field: Option<String>,
    /// How many lines may overtake a request before it is too late to put in its place.
    pub reorder_lines: usize,
    pub max_buckets: usize,
    pub unit_limits: UnitLimits,
    /// How many of the clients hit hardest to list.
    pub top: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the rules have the domains {0}; choose one with --domain")]
    WhichDomain(String),
    #[error("{rules} has no domain {domain}, only {known}")]
    NoSuchDomain { rules: String, domain: String, known: String },
    #[error("cannot read {0}: {1}")]
    Read(String, io::Error),
    #[error("the log is empty")]
    Empty,
    #[error(
        "no line could be read; the first is {0}\nSpillway reads Envoy's and Istio's default formats, JSON, and \
         common or combined, as plain UTF-8 text; pipe a compressed log through zcat"
    )]
    NothingReadable(String),
    #[error(transparent)]
    NoSuchField(#[from] line::NoSuchField),
    #[error(transparent)]
    Limiter(#[from] limiter::Error),
}

pub fn run(settings: Settings, logs: Vec<Log>) -> Result<Report, Error> {
    let domain = choose_domain(&settings)?;
    let mut mapping = Mapping::new(&domain, settings.descriptors);
    let mut logs = Logs::open(logs, line::Parser::new(mapping.fields(), settings.time_field))?;
    let start = |(title, rules)| Replay::new(title, rules, settings.max_buckets, settings.unit_limits, settings.top);
    let mut replays: Vec<_> = settings.rule_sets.into_iter().map(start).collect();

    let mut reorder = Reorder::new(settings.reorder_lines);
    let mut replay = |time, values| {
        let call = mapping.call(values);
        replays.iter_mut().try_for_each(|replay| replay.decide(time, call))
    };
    while let Some(request) = logs.next()? {
        reorder.push(request.time, &request.values, &mut replay)?;
    }
    let order = reorder.finish(&mut replay)?;
    let outcomes = replays.into_iter().map(Replay::finish).collect();
    Ok(Report { domain, reading: logs.finish()?, order, left_out: mapping.left_out(), outcomes })
}

fn choose_domain(settings: &Settings) -> Result<String, Error> {
    let listed = |rules: &RuleSet| words::listed(rules.domains().iter().map(|domain| &domain.name));
    let domain = match (&settings.domain, settings.rule_sets.first()) {
        (Some(domain), _) => domain,
        (None, Some((_, rules))) if let [only] = rules.domains() => &only.name,
        (None, first) => return Err(Error::WhichDomain(first.map(|(_, rules)| listed(rules)).unwrap_or_default())),
    };
    match settings.rule_sets.iter().find(|(_, rules)| rules.domain(domain.as_bytes()).is_none()) {
        Some((title, rules)) => {
            Err(Error::NoSuchDomain { rules: quoted(title), domain: quoted(domain), known: listed(rules) })
        }
        None => Ok(domain.clone()),
    }
}
