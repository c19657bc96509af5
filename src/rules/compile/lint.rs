//! Warns of rules that load but cannot do what they seem to.

use foldhash::HashSet;

use crate::rules::Domain;
use crate::rules::index::{Inexact, RuleId, parse_network};
use crate::rules::problem::Report;
use crate::rules::schema::{RuleSpec, Text};
use crate::rules::spelling::{closest, quoted};

/// What shows in one rule alone.
pub fn rule(spec: &RuleSpec, report: &mut Report) {
    let mut warn = |key: &str, message: &str| report.warn(spec.node.line_of(key), message);
    let (key, value) = (Text::given(spec.key).unwrap_or_default(), Text::given(spec.value));
    if key.contains('*') {
        warn("key", "`*` in a key is plain text; wildcards go in `value`");
    }
    if key == "remote_address" && value.is_some_and(|value| value.contains('/') && parse_network(value).is_some()) {
        warn("value", "this rule can never match an address, since `value` is plain text; write `cidr` for a network");
    }
    if spec.cidr.as_ref().is_some_and(|cidr| cidr.0.is_empty()) && value.is_none() && spec.regex.is_none() {
        warn("cidr", "this rule can never match, since `cidr` lists no network");
    }
    if spec.rate_limit.is_none() && spec.rate_limits.is_none() && spec.descriptors.is_some() {
        let flags = [
            ("shadow_mode", spec.shadow_mode),
            ("quota_mode", spec.quota_mode),
            ("detailed_metric", spec.detailed_metric),
        ];
        for (flag, _) in flags.into_iter().filter(|(_, set)| *set == Some(true)) {
            warn(flag, &format!("`{flag}` does not reach nested rules; set it on each rule that has a limit"));
        }
    }
}

/// What shows only once a domain is whole.
pub fn domain(domain: &Domain, report: &mut Report) {
    for branch in domain.lookup.branches() {
        let Some(inexact) = &branch.inexact else { continue };
        let patterns = inexact.wildcards.members().iter().chain(inexact.regexes.members());
        let outlines = patterns.map(|(id, pattern)| (*id, pattern.outline()));
        for (id, outline) in outlines.chain(branch.any.map(|id| (id, vec![0xFF]))) {
            let is_earlier = |regex: &RuleId| *regex < id || Some(id) == branch.any;
            let winner = inexact.wildcards.find(&outline).or_else(|| open_regex(inexact, &outline).filter(is_earlier));
            let Some(winner) = winner.filter(|winner| *winner != id) else { continue };
            let (hidden, winner) = (domain.rule(id), domain.rule(winner));
            let (path, by, at) = (quoted(&hidden.path), quoted(&winner.path), &winner.source);
            let remedy = "narrow that rule, or make this one a wildcard above it";
            let message = format!("{path} can never match, since {by} at {at} takes all its values first; {remedy}");
            report.warn_at(hidden.source.clone(), message);
        }
    }
    unknown_replacements(domain, report);
}

/// The first regex to match an outline, if it is a wildcard in all but name.
fn open_regex(inexact: &Inexact, outline: &[u8]) -> Option<RuleId> {
    let id = inexact.regexes.find(outline)?;
    let regexes = inexact.regexes.members();
    regexes[regexes.partition_point(|(member, _)| *member < id)].1.is_wildcard().then_some(id)
}

fn unknown_replacements(domain: &Domain, report: &mut Report) {
    /// Keeps the search for a misspelling from growing with the square of the rules.
    const COMPARED: usize = 200;
    let names = || domain.rules.iter().flat_map(|rule| &rule.limits).filter_map(|limit| limit.name.as_deref());
    let known: HashSet<_> = names().collect();
    let replaced = domain.rules.iter().flat_map(|rule| rule.replaces.iter().map(move |name| (rule, name)));
    for (count, (rule, name)) in replaced.filter(|(_, name)| !known.contains(name.as_str())).enumerate() {
        let meant = (count < COMPARED).then(|| closest(name, names().take(COMPARED))).flatten();
        let remedy =
            meant.map_or("give a limit that `name`".into(), |meant| format!("did you mean {}?", quoted(meant)));
        let message = format!("`replaces` names {}, which is no limit in this domain; {remedy}", quoted(name));
        report.warn_at(rule.source.clone(), message);
    }
}
