//! envoyproxy/ratelimit's Prometheus series, worked out at each scrape from Spillway's own.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;
use regex::{Captures, Regex};

use super::hits::{self, HitTotals};
use super::page::{Labels, Metric, Page};
use super::{CALL_ERRORS, DECISION_DURATION, OVERRIDE_LABEL, RELOADS, Tallies, Totals};
use crate::call::{Descriptor, Escaped};
use crate::chore;
use crate::rules::{Domain, Rule, RuleSet};

const RESPONSE_TIME: &str = "ratelimit_service_response_time_seconds";
const METHOD: &str = "ShouldRateLimit";
const CALLS: Metric = Metric::counter("ratelimit_service_total_requests", "Calls received.");
const LOADS: Metric = Metric::counter("ratelimit_service_config_load_success", "Sets of rules loaded.");
const REFUSALS: Metric = Metric::counter("ratelimit_service_config_load_error", "Sets of rules refused.");
const ERRORS: Metric =
    Metric::counter("ratelimit_service_should_rate_limit_error", "Invalid calls, and failed round trips to Redis.");

/// `tallies` must be kept by path. `own` is the recorder's text, since it shows its values no other way.
pub(super) fn render(rules: &RuleSet, tallies: &Tallies, own: &str, first_loads: u64) -> String {
    let mut page = Page::default();
    rules.domains().iter().for_each(|domain| report_domain(&mut page, domain, tallies));
    report_service(&mut page, own, first_loads);
    page.into_text() + &response_times(own)
}

/// What envoyproxy/ratelimit calls each level down to a rule: `key` or `key_value`.
pub fn steps(domain: &Domain, rule: &Rule) -> Vec<String> {
    let (mut steps, own) = match domain.parent(rule) {
        Some(parent) => (steps(domain, parent), rule.path.get(parent.path.len() + 1..).unwrap_or_default()),
        None => (Vec::new(), &rule.path[..]),
    };
    steps.push(own.replacen('=', "_", 1));
    steps
}

fn report_domain(page: &mut Page, domain: &Domain, tallies: &Tallies) {
    let mut seen = HashSet::default();
    for rule in domain.rules() {
        chore::give_way();
        let own = rule.limits.iter().map(|limit| tallies.limit(limit));
        for (detail, totals) in own.filter(|&tally| seen.insert(&raw const *tally)).flat_map(|tally| tally.series()) {
            report_totals(page, &domain.name, totals, || {
                let mut steps = steps(domain, rule);
                // The series for all values past the cap has no entries, and so counts under the rule's plain name.
                let shown = detail.and_then(|detail| detail.parse::<Descriptor>().ok()).unwrap_or_default().entries;
                for (&position, entry) in rule.metric_entries.iter().zip(shown) {
                    steps[position] = format!("{}_{}", text(&entry.key), text(&entry.value));
                }
                steps.join(".")
            });
        }
    }
    report_totals(page, &domain.name, tallies.domain(Some(domain)).overrides().totals(), || OVERRIDE_LABEL.to_owned());
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    let plain = str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control));
    plain.map_or_else(|| Escaped(bytes).to_string().into(), Cow::from)
}

/// Rules that come to the same labels add up.
fn report_totals(page: &mut Page, domain: &str, totals: Totals, rule: impl FnOnce() -> String) {
    if totals.hits == HitTotals::default() {
        return;
    }
    let labels = labels(&format!("{domain}.{}", rule()));
    for (metric, hits) in hits::METRICS.into_iter().zip(totals.hits) {
        page.add(metric, labels.clone(), hits);
    }
}

/// The default mapper cuts a statsd name at every dot, even one in a value, and keeps three parts.
fn labels(name: &str) -> Labels {
    static IPV4: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").ok());
    let name = name.replace([':', '|'], "_");
    let undotted = |address: &Captures| address[0].replace('.', "_");
    let name = IPV4.as_ref().map_or(Cow::from(&name), |ipv4| ipv4.replace_all(&name, undotted));
    let parts = ["domain", "key1", "key2"].into_iter().zip(name.split('.'));
    parts.fold(Labels::default(), |labels, (name, value)| labels.and(name, value))
}

fn report_service(page: &mut Page, own: &str, first_loads: u64) {
    let sum = |series: &str| -> u64 {
        let lines = own.lines().filter(|line| line.starts_with(series));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    };
    let reloads = |result| sum(&format!("{RELOADS}{{result=\"{result}\""));
    let calls = sum(&format!("{DECISION_DURATION}_count")) + sum(CALL_ERRORS);
    page.add(CALLS, Labels::of("grpc_method", METHOD), calls);
    page.add(LOADS, Labels::default(), first_loads + reloads("success"));
    page.add(REFUSALS, Labels::default(), reloads("failure"));
    page.add(ERRORS, Labels::of("err_type", "service_error"), sum(&format!("{CALL_ERRORS}{{cause=\"invalid\"")));
    page.add(ERRORS, Labels::of("err_type", "redis_error"), sum("spillway_store_errors_total"));
}

/// Spillway's histogram of decision times, renamed and given the method's label.
fn response_times(own: &str) -> String {
    let renamed = |line: &str| {
        let (before, after) = line.split_once(DECISION_DURATION)?;
        match (before, after.split_once('{'), after.split_once(' ')) {
            ("# HELP " | "# TYPE ", ..) => Some(format!("{before}{RESPONSE_TIME}{after}\n")),
            ("", Some((part, rest)), _) => Some(format!("{RESPONSE_TIME}{part}{{grpc_method=\"{METHOD}\",{rest}\n")),
            ("", None, Some((part, value))) => {
                Some(format!("{RESPONSE_TIME}{part}{{grpc_method=\"{METHOD}\"}} {value}\n"))
            }
            _ => None,
        }
    };
    own.lines().filter_map(renamed).collect()
}
