//! Compiles a rule's `value`, `cidr` or `regex`.

use ipnet::IpNet;

use crate::rules::index::{Automata, Draft, Selector};
use crate::rules::problem::Report;
use crate::rules::schema::{RuleSpec, Text};

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("a rule takes only one of `value`, `cidr` and `regex`; write a rule for each")]
    Several,
    #[error("`{0}` is blank, which would match every value; fill it in, or remove it if that is what you mean")]
    Blank(&'static str),
    #[error("`share_threshold` needs a `*` in `value`, a `cidr` or a `regex`; to share all values write value: \"*\"")]
    NothingToShare,
}

pub struct Choice<'a> {
    pub selector: Selector<'a>,
    /// What follows the key in the rule's path.
    pub label: String,
    /// What stands in for the value under `share_threshold`.
    pub shared: Option<String>,
}

/// `None` once the mistake is reported.
pub fn compile<'a>(spec: &'a RuleSpec, automata: &mut Automata, report: &mut Report) -> Option<Choice<'a>> {
    let regex = spec.regex.as_ref().filter(|regex| !regex.text.is_empty());
    let (selector, label) = match (Text::given(spec.value), &spec.cidr, regex) {
        (None, Some(cidr), None) => (Selector::Networks(&cidr.0), format!(" in {}", abridged(&cidr.0))),
        (_, Some(cidr), _) if !cidr.0.is_empty() => return several(spec, report),
        (Some(_), _, Some(_)) => return several(spec, report),
        (Some(value), ..) if value.contains('*') => (Selector::Wildcard(value), format!("={value}")),
        (Some(value), ..) => (Selector::Exact(value), format!("={value}")),
        (None, _, Some(regex)) => {
            let draft = Draft::regex(regex.hir.clone(), automata);
            let draft = draft.map_err(|error| report.error(spec.node.line_of("regex"), error)).ok()?;
            (Selector::Regex(regex.text, draft), format!("~{}", regex.text))
        }
        (None, None, None) if let Some(key) = ["cidr", "regex"].into_iter().find(|key| spec.node.has_blank(key)) => {
            report.error(spec.node.line_of(key), Mistake::Blank(key));
            return None;
        }
        (None, None, None) => (Selector::Any, String::new()),
    };
    let is_shared = spec.share_threshold == Some(true);
    let shared = is_shared.then(|| shared_pattern(&selector)).flatten();
    if is_shared && shared.is_none() && !spec.flawed {
        report.error(spec.node.line_of("share_threshold"), Mistake::NothingToShare);
    }
    Some(Choice { selector, label, shared })
}

fn several<T>(spec: &RuleSpec, report: &mut Report) -> Option<T> {
    report.error(spec.node.line, Mistake::Several);
    None
}

fn abridged(networks: &[IpNet]) -> String {
    const SHOWN: usize = 3;
    let shown = networks.iter().take(SHOWN).map(IpNet::to_string).collect::<Vec<_>>().join(",");
    match networks.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Part of the stored format. It is hashed on every call, so a long one is replaced by its digest.
fn shared_pattern(selector: &Selector) -> Option<String> {
    const LONGEST: usize = 128;
    let pattern = match selector {
        Selector::Exact(_) | Selector::Any => return None,
        Selector::Wildcard(text) => format!("value:{text}"),
        Selector::Regex(text, _) => format!("regex:{text}"),
        Selector::Networks(networks) => {
            let mut networks: Vec<_> = networks.iter().map(IpNet::to_string).collect();
            networks.sort_unstable();
            networks.dedup();
            format!("cidr:{}", networks.join(","))
        }
    };
    Some(if pattern.len() <= LONGEST { pattern } else { format!("blake3:{}", blake3::hash(pattern.as_bytes())) })
}
