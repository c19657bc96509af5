//! Warns of rules that load but cannot do what they seem to.

use foldhash::HashSet;

use crate::chore;
use crate::rules::index::{Inexact, RuleId, parse_network};
use crate::rules::node::Node;
use crate::rules::problem::Report;
use crate::rules::schema::{RuleSpec, Text};
use crate::rules::spelling::{closest, quoted};
use crate::rules::{Domain, Rule};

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
    if spec.node.has_blank("value") && spec.cidr.is_none() && spec.regex.is_none() {
        warn("value", "`value` is blank, so this rule matches every value; put one that starts with `#` in quotes");
    }
    for limit in ["rate_limit", "rate_limits"].into_iter().filter(|limit| spec.node.has_blank(limit)) {
        warn(limit, &format!("`{limit}` is blank, so it limits nothing; fill it in, or remove it"));
    }
    let regex = spec.regex.as_ref().map_or("", |regex| regex.text);
    if regex.starts_with("/^") || (regex.ends_with("$/") && !regex.ends_with("\\$/")) {
        warn("regex", "this rule can never match, since slashes around a regex are part of it; remove them");
    }
    stray_ends(spec.node, "key", report);
    stray_ends(spec.node, "value", report);
    if !regex.starts_with("(?x") {
        stray_ends(spec.node, "regex", report);
    }
}

/// Pasting from a document or a web page leaves marks around text, and they become part of it.
pub fn stray_ends(node: &Node, key: &str, report: &mut Report) {
    let is_stray = |c: char| c.is_whitespace() || matches!(c, '“' | '”' | '‘' | '’' | '\u{200b}' | '\u{feff}');
    let Some(field) = node.field(key) else { return };
    if let Some(text) = field.value.text().filter(|text| text.starts_with(is_stray) || text.ends_with(is_stray)) {
        let text = quoted(text);
        report.warn(
            field.line,
            format_args!("{text} matches only with the spaces, line breaks or curly quotes at its ends; remove them"),
        );
    }
}

/// What shows only once a domain is whole.
pub fn domain(domain: &Domain, report: &mut Report) {
    for branch in domain.lookup.branches() {
        chore::give_way();
        let Some(inexact) = &branch.inexact else { continue };
        let patterns = inexact.wildcards.members().iter().chain(inexact.regexes.members());
        let outlines = patterns.map(|(id, pattern)| (*id, pattern.outline()));
        for (id, outline) in outlines.chain(branch.any.map(|id| (id, vec![0xFF]))) {
            chore::give_way();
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
    modes_not_inherited(domain, report);
    unknown_replacements(domain, report);
}

fn unhurried(domain: &Domain) -> impl Iterator<Item = &Rule> {
    domain.rules.iter().inspect(|_| chore::give_way())
}

fn modes_not_inherited(domain: &Domain, report: &mut Report) {
    let modes = |rule: &Rule| [("shadow_mode", rule.shadow), ("quota_mode", rule.quota_mode)];
    for rule in unhurried(domain).filter(|rule| !rule.limits.is_empty()) {
        let above = domain.lineage(rule.parent).map(|id| domain.rule(id));
        for group in above.filter(|group| group.limits.is_empty()) {
            for ((mode, is_set), (_, is_set_below)) in modes(group).into_iter().zip(modes(rule)) {
                if is_set && !is_set_below {
                    let message = format!("`{mode}` does not reach nested rules; set it on each rule that has a limit");
                    report.warn_at(group.source.clone(), message);
                }
            }
        }
    }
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
    let names = || unhurried(domain).flat_map(|rule| &rule.limits).filter_map(|limit| limit.name.as_deref());
    let known: HashSet<_> = names().collect();
    let replaced = unhurried(domain).flat_map(|rule| rule.replaces.iter().map(move |name| (rule, name)));
    for (count, (rule, name)) in replaced.filter(|(_, name)| !known.contains(name.as_str())).enumerate() {
        let meant = (count < COMPARED).then(|| closest(name, names().take(COMPARED))).flatten();
        let remedy =
            meant.map_or("give a limit that `name`".into(), |meant| format!("did you mean {}?", quoted(meant)));
        let message = format!("`replaces` names {}, which is no limit in this domain; {remedy}", quoted(name));
        report.warn_at(rule.source.clone(), message);
    }
}
