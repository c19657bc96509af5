//! The immutable tree of rules, and finding the rule for a descriptor.

use std::path::PathBuf;
use std::time::Duration;

use crate::call::Entry;
use crate::limit::{Limit, Quota, UnitLimits};

/// Every domain's rules.
#[derive(Debug, Default)]
pub struct RuleSet {
    domains: Vec<Domain>,
}

#[derive(Debug)]
pub struct Domain {
    pub name: String,
    /// Its position in [`RuleSet::domains`].
    pub index: usize,
    rules: Vec<Rule>,
}

/// One node of the tree.
#[derive(Debug, Default)]
pub struct Rule {
    /// The way to it, such as `plan=pro/api_key`.
    pub path: String,
    /// Empty where the rule sets no limit.
    pub limits: Vec<RuleLimit>,
    pub shadow: bool,
    pub quota_mode: bool,
    /// The names of the limits that this rule drops from a call.
    pub replaces: Vec<String>,
    pub metadata: serde_json::Map<String, serde_json::Value>,
    /// For each level down to here with `share_threshold`: the entry's position, and the pattern that stands in
    /// for its value. The pattern is part of the stored format.
    pub shared: Vec<(usize, String)>,
    /// The positions of the entries whose values show in metrics.
    pub metric_entries: Vec<usize>,
}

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
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.iter().find(|domain| domain.name.as_bytes() == name)
    }

    /// Compiles the text of one rule file.
    pub fn from_yaml(_text: &str, _unit_limits: UnitLimits) -> Result<Self, Problems> {
        Err(Problems)
    }
}

impl Domain {
    /// Every node of the tree, in file order.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule at which the entries end.
    pub fn find(&self, _entries: &[Entry]) -> Option<&Rule> {
        None
    }
}

impl Rule {
    /// What metrics and answers call one of its limits.
    pub fn label<'a>(&'a self, limit: &'a RuleLimit) -> &'a str {
        limit.name.as_deref().unwrap_or(&self.path)
    }
}

/// Everything that is wrong with a set of rules.
#[derive(Debug, thiserror::Error)]
#[error("rules cannot be compiled yet")]
pub struct Problems;

/// Where rule files are.
#[derive(Clone, Debug, Default)]
pub struct RuleFiles {
    /// Files and folders.
    pub paths: Vec<PathBuf>,
    /// Find files as envoyproxy/ratelimit does: any extension counts, and a path that is missing or holds no file
    /// is no error.
    pub lenient: bool,
    pub unit_limits: UnitLimits,
}

/// Notices changes to rule files.
pub struct Watcher(pub RuleFiles);

impl Watcher {
    pub fn new(files: RuleFiles) -> Self {
        Self(files)
    }

    /// Reads and compiles the files now.
    pub fn load(&mut self) -> Result<RuleSet, Problems> {
        Err(Problems)
    }

    /// Compiles the files if they differ from the last load and two polls in a row agree on them.
    pub fn poll(&mut self) -> Option<Result<RuleSet, Problems>> {
        None
    }
}
