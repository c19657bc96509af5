//! The immutable tree of rules, and finding the rule for a descriptor.
//!
//! ```text
//! files ──► yaml ──► node ──► schema ──► compile ──► RuleSet ──► index, diagnosis
//! ```

mod compile;
mod diagnosis;
mod files;
mod index;
mod node;
mod problem;
pub(crate) mod quantity;
mod read;
mod schema;
pub(crate) mod spelling;
mod watcher;
mod yaml;

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use self::compile::Compiler;
use self::diagnosis::Catalog;
pub use self::diagnosis::{Cause, Diagnosis, Outcome, Step};
pub use self::files::RuleFiles;
use self::index::{Index, RuleId};
pub use self::problem::{Problem, Problems, Source};
pub use self::schema::json_schema;
use self::spelling::{counted, printable};
pub use self::watcher::Watcher;
use crate::call::Entry;
use crate::chore;
use crate::limit::{Limit, Quota, UnitLimits};

/// Every domain's rules.
#[derive(Debug, Default)]
pub struct RuleSet {
    domains: Vec<Domain>,
    positions: HashMap<Box<[u8]>, usize>,
    limit_count: usize,
    warnings: Vec<Problem>,
}

#[derive(Debug, Default)]
pub struct Domain {
    pub name: String,
    /// Its position in [`RuleSet::domains`].
    pub index: usize,
    rules: Vec<Rule>,
    lookup: Index,
    /// Built by the first diagnosis.
    catalog: OnceLock<Catalog>,
}

/// One node of the tree.
#[derive(Debug, Default)]
pub struct Rule {
    /// The way to it, such as `plan=pro/api_key`.
    pub path: String,
    pub source: Source,
    /// Empty where the rule sets no limit. The first is inline, which saves a cache miss among many rules.
    pub limits: RuleLimits,
    pub shadow: bool,
    pub quota_mode: bool,
    /// The names of the limits that this rule drops from a call.
    pub replaces: Vec<String>,
    pub metadata: serde_json::Map<String, serde_json::Value>,
    /// For each level down to here with `share_threshold`: the entry's position, and the pattern that stands in
    /// for its value. The pattern is part of the stored format.
    pub shared: Vec<(usize, String)>,
    /// The positions of the entries whose values show in metrics. Shared entries are never among them.
    pub metric_entries: Vec<usize>,
    parent: Option<RuleId>,
    key: Box<str>,
}

pub type RuleLimits = SmallVec<[RuleLimit; 1]>;

#[derive(Debug)]
pub struct RuleLimit {
    /// Its position among all the limits of the [`RuleSet`], in the order of domains, rules and limits.
    pub index: usize,
    pub name: Option<String>,
    /// The limit and how it is told to clients; `None` if unlimited.
    pub bound: Option<(Limit, Quota)>,
    /// What tells its buckets from those of the limits stacked with it; empty for a `rate_limit`. It is part of the
    /// stored format.
    pub identity: String,
    pub overdraft: Option<bool>,
    pub max_delay: Duration,
}

impl RuleSet {
    /// Compiles the text of one rule file.
    pub fn from_yaml(text: &str, unit_limits: UnitLimits) -> Result<Self, Problems> {
        let mut compiler = Compiler::new(unit_limits);
        compiler.add_file("rules", text.as_bytes());
        compiler.finish()
    }

    /// Compiles documents built in code. Each has the shape of a rule file, and a name that stands in for file and
    /// line in messages.
    pub fn from_values(
        documents: impl IntoIterator<Item = (String, serde_json::Value)>,
        unit_limits: UnitLimits,
    ) -> Result<Self, Problems> {
        let mut compiler = Compiler::new(unit_limits);
        for (name, document) in documents {
            compiler.add_value(&name, &document);
        }
        compiler.finish()
    }

    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(*self.positions.get(name)?)
    }

    /// One more than the largest [`RuleLimit::index`].
    pub fn limit_count(&self) -> usize {
        self.limit_count
    }

    /// What loaded, but is unlikely to do what its author meant.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

/// Writes the counts, such as `1 domain, 3 limits`.
impl fmt::Display for RuleSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", counted(self.domains.len(), "domain"), counted(self.limit_count, "limit"))
    }
}

impl Domain {
    /// Every node of the tree, in file order.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule at which the entries end.
    pub fn find(&self, entries: &[Entry]) -> Option<&Rule> {
        Some(self.rule(self.lookup.descend(None, entries)?))
    }

    pub fn parent(&self, rule: &Rule) -> Option<&Rule> {
        rule.parent.map(|id| self.rule(id))
    }

    fn rule(&self, id: RuleId) -> &Rule {
        &self.rules[id as usize]
    }

    /// The rule, and then each one above it.
    fn lineage(&self, id: Option<RuleId>) -> impl Iterator<Item = RuleId> {
        std::iter::successors(id, |&id| self.rule(id).parent)
    }
}

impl Rule {
    /// What metrics and answers call one of its limits.
    pub fn label<'a>(&'a self, limit: &'a RuleLimit) -> &'a str {
        limit.name.as_deref().unwrap_or(&self.path)
    }

    /// One of its limits in words, with its name and all that the rule adds to it.
    pub fn describe(&self, limit: &RuleLimit) -> String {
        let notes = [
            (!self.shared.is_empty()).then(|| "shared by all matching values".to_owned()),
            self.shadow.then(|| "shadow mode".to_owned()),
            self.quota_mode.then(|| "quota mode".to_owned()),
            (!self.replaces.is_empty())
                .then(|| format!("replaces {}", printable(&self.replaces.join(" and "), usize::MAX))),
        ];
        let name = limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        notes.iter().flatten().fold(format!("{name}{limit}"), |words, note| format!("{words}, {note}"))
    }
}

/// Freeing replaced rules is a long loop too.
impl Drop for Rule {
    fn drop(&mut self) {
        chore::give_way();
    }
}

/// Writes the limit in words, such as `10 per minute, token bucket with burst 5`.
impl fmt::Display for RuleLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bound {
            None => return f.write_str("unlimited"),
            Some((limit, _)) if limit.capacity == 0 => return f.write_str("denies everything"),
            Some((limit, quota)) if limit.is_window() => write!(f, "{quota}, fixed window")?,
            Some((limit, quota)) => write!(f, "{quota}, token bucket with burst {}", limit.capacity)?,
        }
        if !self.max_delay.is_zero() {
            write!(f, ", waits up to {}", humantime::format_duration(self.max_delay))?;
        }
        match self.overdraft {
            Some(true) => f.write_str(", with overdraft"),
            Some(false) => f.write_str(", no overdraft"),
            None => Ok(()),
        }
    }
}
