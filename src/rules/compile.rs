//! Builds the tree of rules from documents, finding every mistake on the way.

mod limits;
mod lint;
mod selector;

use super::index::{Automata, RuleId};
use super::node::{Content, Node};
use super::problem::{Problems, Report, Source};
use super::read::Read;
use super::schema::{Document, RuleSpec, Text};
use super::spelling::{printable, quoted};
use super::{Domain, Rule, RuleSet, yaml};
use crate::chore;
use crate::limit::UnitLimits;

pub const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_RULES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("the file is larger than {} MiB; split it, since files with one domain merge", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("this line is not UTF-8; save the file in that encoding")]
    Encoding,
    #[error("the file is empty; it needs at least a `domain`, and `spillway example` prints one to start from")]
    Empty,
    #[error("this is a Kubernetes {} manifest, not a rule file; mount it, or keep only the text under `data`", quoted(.0))]
    Manifest(String),
    #[error("`domain` is missing; add the one that Envoy's filter sends, as in `domain: edge`")]
    NoDomain,
    #[error("this rule has no `key`; add the key of the descriptor entry that it matches")]
    NoKey,
    #[error("{} duplicates the rule at {}; merge the two, with `rate_limits` for several limits", quoted(.0), .1)]
    Duplicate(String, Source),
    #[error("there are more than {MAX_RULES} rules; use a key with no value, a wildcard or `cidr` in place of lists")]
    TooManyRules,
}

#[derive(Default)]
pub struct Compiler {
    set: RuleSet,
    report: Report,
    unit_limits: UnitLimits,
    automata: Automata,
    rule_count: usize,
}

/// Where in the tree a rule is added, and what it inherits there.
#[derive(Clone, Default)]
struct Level {
    domain: usize,
    parent: Option<RuleId>,
    /// The position of the entry that the rule matches.
    position: usize,
    /// The positions above with `value_to_metric`.
    in_metrics: Vec<usize>,
}

impl Compiler {
    pub fn new(unit_limits: UnitLimits) -> Self {
        Self { unit_limits, ..Self::default() }
    }

    pub fn add_file(&mut self, name: &str, bytes: &[u8]) {
        if bytes.len() > MAX_FILE_BYTES {
            return self.add_failure(name, Mistake::TooLarge);
        }
        self.report.open(name);
        // A byte-order mark may name UTF-16 instead.
        let (mut text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
        // Files joined into one keep their byte-order marks.
        if text.contains("\n\u{feff}") {
            text = text.replace("\n\u{feff}", "\n").into();
        }
        if is_garbled {
            let first = (1..).zip(text.lines()).find(|(_, line)| line.contains(char::REPLACEMENT_CHARACTER));
            self.report.error(first.map_or(0, |(number, _)| number), Mistake::Encoding);
        }
        match yaml::parse(&text, &mut self.report) {
            Some(documents) if documents.is_empty() => self.report.error(0, Mistake::Empty),
            documents => documents.into_iter().flatten().for_each(|document| self.add_document(&document)),
        }
        self.report.close(&text);
    }

    pub fn add_value(&mut self, name: &str, document: &serde_json::Value) {
        self.report.open(name);
        self.add_document(&document.into());
        self.report.close("");
    }

    /// Records a source that could not be read.
    pub fn add_failure(&mut self, name: &str, cause: impl std::fmt::Display) {
        self.report.open(name);
        self.report.error(0, cause);
        self.report.close("");
    }

    pub fn finish(self) -> Result<RuleSet, Problems> {
        let Self { mut set, mut report, .. } = self;
        for domain in &mut set.domains {
            domain.lookup.seal();
            domain.rules.shrink_to_fit();
            for limit in domain.rules.iter_mut().flat_map(|rule| &mut rule.limits) {
                chore::give_way();
                limit.index = set.limit_count;
                set.limit_count += 1;
            }
            lint::domain(domain, &mut report);
        }
        let problems = report.finish();
        if problems.errors.is_empty() { Ok(RuleSet { warnings: problems.warnings, ..set }) } else { Err(problems) }
    }

    fn add_document(&mut self, node: &Node) {
        if let (Some(_), Some(kind)) = (node.field("apiVersion"), node.field("kind")) {
            return self.report.error(kind.line, Mistake::Manifest(kind.value.text().unwrap_or_default().into()));
        }
        let Some(document) = Document::read("document", node, &mut self.report) else { return };
        let name = Text::given(document.domain);
        if name.is_none() && !document.flawed {
            self.report.error(document.node.line_of("domain"), Mistake::NoDomain);
        }
        lint::stray_ends(document.node, "domain", &mut self.report);
        let RuleSet { domains, positions, .. } = &mut self.set;
        let mut add_domain = |name: &str| {
            let index = domains.len();
            domains.push(Domain { name: name.into(), index, ..Domain::default() });
            index
        };
        let domain = match name {
            Some(name) => *positions.entry(name.as_bytes().into()).or_insert_with(|| add_domain(name)),
            // Its rules are still checked.
            None => add_domain(""),
        };
        // Growing would copy all the rules in one long stretch.
        domains[domain].rules.reserve(rules_below(node).min(MAX_RULES));
        self.add_rules(document.descriptors, &Level { domain, ..Level::default() });
    }

    fn add_rules(&mut self, nodes: Option<Vec<&Node>>, level: &Level) {
        for node in nodes.into_iter().flatten() {
            chore::give_way();
            self.rule_count += 1;
            if self.rule_count > MAX_RULES {
                return self.report.error(0, Mistake::TooManyRules);
            }
            if let Some(spec) = RuleSpec::read("descriptors", node, &mut self.report) {
                self.add_rule(spec, level);
            }
        }
    }

    fn add_rule(&mut self, spec: RuleSpec, level: &Level) {
        /// Paths are labels, and each nested rule repeats its parent's.
        const LONGEST_STEP: usize = 256;
        let (domain, report) = (&mut self.set.domains[level.domain], &mut self.report);
        let id = domain.rules.len() as RuleId;
        let key = Text::given(spec.key);
        let choice = selector::compile(&spec, &mut self.automata, report);
        let step = [key.unwrap_or_default(), choice.as_ref().map_or("", |choice| &choice.label)].concat();
        let step = printable(&step, LONGEST_STEP);
        let parent = level.parent.map(|parent| domain.rule(parent));
        let path = parent.map_or_else(|| step.to_string(), |parent| [&parent.path, "/", &step].concat());
        let mut shared = parent.map(|parent| parent.shared.clone()).unwrap_or_default();

        match (key, choice) {
            _ if spec.flawed => {}
            (None, _) => report.error(spec.node.line, Mistake::NoKey),
            (Some(_), None) => {}
            (Some(key), Some(choice)) => {
                shared.extend(choice.shared.map(|pattern| (level.position, pattern)));
                if let Err(earlier) = domain.lookup.insert(level.parent, key, choice.selector, id) {
                    report.error(spec.node.line, Mistake::Duplicate(path.clone(), domain.rule(earlier).source.clone()));
                }
                lint::rule(&spec, report);
            }
        }

        let mut below = Level { parent: Some(id), position: level.position + 1, ..level.clone() };
        below.in_metrics.extend((spec.value_to_metric == Some(true)).then_some(level.position));
        let is_shown = |position: &usize| spec.detailed_metric == Some(true) || below.in_metrics.contains(position);
        let is_own = |position: &usize| shared.iter().all(|(shared, _)| shared != position);
        let metric_entries = (0..=level.position).filter(is_shown).filter(is_own).collect();
        let (limits, replaces) = limits::compile(&spec, self.unit_limits, report);
        domain.rules.push(Rule {
            path,
            source: report.source(spec.node.line),
            limits,
            shadow: spec.shadow_mode == Some(true),
            quota_mode: spec.quota_mode == Some(true),
            replaces,
            metadata: spec.metadata.unwrap_or_default(),
            shared,
            metric_entries,
            parent: level.parent,
            key: key.unwrap_or_default().into(),
        });
        self.add_rules(spec.descriptors, &below);
    }
}

fn rules_below(node: &Node) -> usize {
    chore::give_way();
    match node.field("descriptors").map(|field| &field.value.content) {
        Some(Content::List(rules)) => rules.len() + rules.iter().map(rules_below).sum::<usize>(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests;
