//! Compiles a rule's `rate_limit` or `rate_limits`.

use foldhash::HashMap;

use crate::limit::{Boundaries, Limit, Period, Quota, Rate, UnitLimits};
use crate::rules::problem::{Report, Source};
use crate::rules::schema::{Count, LimitSpec, RuleSpec, Text};
use crate::rules::spelling::quoted;
use crate::rules::{RuleLimit, RuleLimits};

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("a rule takes `rate_limit` or `rate_limits`, not both; move this limit into the list")]
    BothForms,
    #[error("the limit needs a `rate`, or `requests_per_unit` and `unit`, or `unlimited: true`")]
    NoAmount,
    #[error("`requests_per_unit` needs a `unit`, such as `unit: minute`")]
    NoUnit,
    #[error("`rate` cannot go with `{0}`; write either `rate: 10/min`, or `requests_per_unit: 10` and `unit: minute`")]
    RateWith(&'static str),
    #[error("`unlimited: true` cannot go with `{0}`; remove one of them")]
    UnlimitedWith(&'static str),
    #[error("`unit_multiplier` must be at least 1, and the period at most 35 years")]
    Period,
    #[error("`max_delay` needs a token bucket, and this is a window; add a `burst`, or write it as a `rate`")]
    DelayedWindow,
    #[error("the name {} holds a control character, and names go into headers; remove it", quoted(.0))]
    Name(String),
    #[error("this limit and the one at {0} have the same name, or the same kind and period; give each its own `name`")]
    Clash(Source),
    #[error("`replaces` needs the `name` of a limit")]
    ReplacesNothing,
    #[error("{} is a limit of this same rule, which cannot replace itself; name another rule's", quoted(.0))]
    ReplacesItself(String),
}

impl Mistake {
    /// The key whose line a message points to.
    fn key(&self) -> &'static str {
        match self {
            Self::RateWith(key) | Self::UnlimitedWith(key) => key,
            Self::NoUnit => "requests_per_unit",
            Self::Period => "unit_multiplier",
            Self::DelayedWindow => "max_delay",
            Self::Name(_) => "name",
            _ => "",
        }
    }
}

/// Returns the rule's limits, and the names that they replace.
pub fn compile(rule: &RuleSpec, unit_limits: UnitLimits, report: &mut Report) -> (RuleLimits, Vec<String>) {
    let stacked = rule.rate_limits.as_deref().unwrap_or_default();
    if rule.rate_limit.is_some() && !stacked.is_empty() {
        report.error(rule.node.line_of("rate_limit"), Mistake::BothForms);
    }
    let specs = || rule.rate_limit.iter().chain(stacked);
    let mut limits = RuleLimits::with_capacity(specs().count());
    let mut lines = HashMap::default();
    for spec in specs().filter(|spec| !spec.flawed) {
        match limit(spec, unit_limits, report) {
            Err(mistake) => report.error(spec.node.line_of(mistake.key()), mistake),
            Ok(limit) if stacked.is_empty() => limits.push(RuleLimit { identity: String::new(), ..limit }),
            Ok(limit) => {
                if let Some(earlier) = lines.insert(limit.identity.clone(), spec.node.line) {
                    report.error(spec.node.line, Mistake::Clash(report.source(earlier)));
                }
                limits.push(limit);
            }
        }
    }
    let mut replaces = Vec::new();
    for replaced in specs().flat_map(|spec| spec.replaces.iter().flatten()).filter(|replaced| !replaced.flawed) {
        match Text::given(replaced.name) {
            None => report.error(replaced.node.line, Mistake::ReplacesNothing),
            Some(name) if limits.iter().any(|limit| limit.name.as_deref() == Some(name)) => {
                report.error(replaced.node.line, Mistake::ReplacesItself(name.into()));
            }
            Some(name) => replaces.push(name.into()),
        }
    }
    (limits, replaces)
}

fn limit(spec: &LimitSpec, unit_limits: UnitLimits, report: &mut Report) -> Result<RuleLimit, Mistake> {
    let name = Text::given(spec.name);
    if let Some(name) = name.filter(|name| name.contains(char::is_control)) {
        return Err(Mistake::Name(name.into()));
    }
    let (bound, shape) = amount(spec, unit_limits, report)?;
    let max_delay = spec.max_delay.map(|delay| delay.0).unwrap_or_default();
    match bound {
        None if !max_delay.is_zero() => return Err(Mistake::UnlimitedWith("max_delay")),
        Some((limit, _)) if limit.is_window() && !max_delay.is_zero() => return Err(Mistake::DelayedWindow),
        Some((_, quota)) if quota.count > 0 && matches!(spec.burst, Some(Count(0))) => {
            report.warn(spec.node.line_of("burst"), "`burst: 0` denies everything; for no bursts write `burst: 1`");
        }
        _ => {}
    }
    let identity = name.map_or(shape, |name| format!("name:{name}"));
    Ok(RuleLimit { index: 0, name: name.map(Into::into), bound, identity, overdraft: spec.overdraft, max_delay })
}

/// Returns the bound, and its kind and period as written, which are part of the stored format.
fn amount(
    spec: &LimitSpec,
    unit_limits: UnitLimits,
    report: &mut Report,
) -> Result<(Option<(Limit, Quota)>, String), Mistake> {
    let unit = spec.unit.and_then(|unit| unit.0);
    let count = spec.requests_per_unit.map(|count| count.0);
    let burst = spec.burst.map(|burst| burst.0);
    let first_given = |keys: [(&'static str, bool); 3]| keys.into_iter().find_map(|(key, given)| given.then_some(key));

    if spec.unlimited == Some(true) {
        if let Some(key) =
            first_given([("rate", spec.rate.is_some()), ("unit", unit.is_some()), ("burst", burst.is_some())])
        {
            return Err(Mistake::UnlimitedWith(key));
        }
        if count > Some(0) {
            report.warn(spec.node.line_of("requests_per_unit"), "`requests_per_unit` has no effect beside `unlimited`");
        }
        return Ok((None, "unlimited".into()));
    }

    if let Some(written) = spec.rate {
        let multiplied = spec.unit_multiplier.is_some();
        let rivals =
            [("unit", unit.is_some()), ("requests_per_unit", count.is_some()), ("unit_multiplier", multiplied)];
        if let Some(key) = first_given(rivals) {
            return Err(Mistake::RateWith(key));
        }
        let bound = (Limit::bucket(written.rate, burst.unwrap_or(written.count)), written.rate.quota(written.unit));
        return Ok((Some(bound), bucket_shape(written.period_micros)));
    }

    let unit = unit.ok_or(if count.is_some() { Mistake::NoUnit } else { Mistake::NoAmount })?;
    let multiplier = u32::try_from(spec.unit_multiplier.map_or(1, |multiplier| multiplier.0)).ok();
    let period = multiplier.and_then(|multiplier| Period::new(unit, multiplier)).ok_or(Mistake::Period)?;
    // Protobuf leaves out a count of zero, and envoyproxy/ratelimit reads its absence so.
    let count = count.unwrap_or_else(|| {
        report.warn(spec.node.line_of("unit"), "with no `requests_per_unit` the count is 0, which denies everything");
        0
    });
    let rate = Rate::new(count.into(), period.micros().into()).ok_or(Mistake::Period)?;
    let (limit, shape) = match burst {
        Some(burst) => (Limit::bucket(rate, burst), bucket_shape(period.micros())),
        None => (Limit::per_period(count, period, unit_limits), window_shape(period)),
    };
    let quota = if limit.is_window() { Quota { count, period } } else { rate.quota(Some(unit)) };
    Ok((Some((limit, quota)), shape))
}

fn bucket_shape(period_micros: u64) -> String {
    format!("bucket:{period_micros}us")
}

/// Periods with the same boundaries, such as 60 seconds and a minute, are one.
fn window_shape(period: Period) -> String {
    match period.boundaries() {
        Boundaries::Fixed { seconds, lead: 0 } => format!("window:{seconds}s"),
        Boundaries::Fixed { .. } => format!("window:{}w", period.multiplier()),
        Boundaries::Months(months) => format!("window:{months}mo"),
    }
}
