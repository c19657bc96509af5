//! The kinds of work: rules, and the calls that exercise them.

use spillway::proto::common::{RateLimitDescriptor, rate_limit_descriptor::Entry};
use spillway::proto::rls::RateLimitRequest;

pub const KEYS: u64 = 100_000;
/// Never reached, unless one key gets every call.
const ROOMY: &str = "rate_limit: {rate: 1000000/hour}";
const SLOW: &str = "rate_limit: {rate: 1/day, burst: 1000000}";
const PATTERNS: u64 = 2_000;

pub struct Shape {
    pub name: &'static str,
    /// The items of the `descriptors` list, without their braces.
    pub rules: fn() -> Vec<String>,
    /// One key and value for each descriptor, from a number below [`KEYS`].
    pub entries: fn(u64) -> Vec<(&'static str, String)>,
}

pub const ONE: Shape = Shape { name: "one", rules: || vec![format!("key: user, {ROOMY}")], entries: user };
pub const THREE: Shape = Shape {
    name: "three",
    rules: || three_rules(ROOMY),
    entries: |n| vec![("user", format!("u{n}")), ("ip", format!("a{n}")), ("path", format!("/p{n}"))],
};
/// Its keys last, so that Redis holds all 300,000 at once.
pub const THREE_WINDOWS: Shape = Shape {
    name: "three-windows",
    rules: || three_rules("rate_limit: {requests_per_unit: 1000000, unit: day}"),
    ..THREE
};
/// Likewise, and every call moves their expiry.
pub const THREE_LASTING: Shape = Shape { name: "three-lasting", rules: || three_rules(SLOW), ..THREE };
pub const HOT: Shape = Shape {
    name: "hot",
    rules: || vec!["key: user, rate_limit: {rate: 1000000000/hour}".into()],
    entries: |_| user(0),
};
/// Every bucket stays spent, so that none is swept.
pub const LASTING: Shape = Shape { name: "lasting", rules: || vec![format!("key: user, {SLOW}")], entries: user };

pub const ALL: [Shape; 12] = [
    ONE,
    THREE,
    HOT,
    Shape { name: "denied", rules: || vec!["key: user, rate_limit: {rate: 1/day}".into()], entries: user },
    Shape { name: "unmatched", rules: || vec![format!("key: tenant, {ROOMY}")], entries: user },
    Shape {
        name: "window",
        rules: || vec!["key: user, rate_limit: {requests_per_unit: 1000000, unit: month}".into()],
        entries: user,
    },
    Shape {
        name: "stacked",
        rules: || vec!["key: user, rate_limits: [{rate: 1000/s}, {requests_per_unit: 1000000, unit: day}]".into()],
        entries: user,
    },
    Shape { name: "exact-50k", rules: || exact_rules(50_000), entries: |n| user(n % 50_000) },
    Shape { name: "exact-100k", rules: || exact_rules(100_000), entries: user },
    Shape {
        name: "wildcards",
        rules: || (0..PATTERNS).map(|n| format!("key: path, value: '/api/svc{n}/*', {ROOMY}")).collect(),
        entries: |n| vec![("path", format!("/api/svc{}/item{n}", n % PATTERNS))],
    },
    Shape {
        name: "cidrs",
        rules: || (0..PATTERNS).map(|n| format!("key: ip, cidr: [10.{}.{}.0/24], {ROOMY}", n / 250, n % 250)).collect(),
        entries: |n| vec![("ip", format!("10.{}.{}.{}", n % PATTERNS / 250, n % 250, n / PATTERNS))],
    },
    Shape {
        name: "regexes",
        rules: || (0..PATTERNS).map(|n| format!(r"key: path, regex: '/svc{n}/users/\d+', {ROOMY}")).collect(),
        entries: |n| vec![("path", format!("/svc{}/users/{n}", n % PATTERNS))],
    },
];

fn three_rules(limit: &str) -> Vec<String> {
    ["user", "ip", "path"].map(|key| format!("key: {key}, {limit}")).into()
}

fn user(n: u64) -> Vec<(&'static str, String)> {
    vec![("user", format!("u{n}"))]
}

pub fn exact_rules(count: u64) -> Vec<String> {
    (0..count).map(|n| format!("key: user, value: u{n}, {ROOMY}")).collect()
}

pub fn rule_file(rules: &[String]) -> String {
    format!("domain: bench\ndescriptors:\n{}", rules.iter().map(|rule| format!("  - {{{rule}}}\n")).collect::<String>())
}

impl Shape {
    pub fn rule_file(&self) -> String {
        rule_file(&(self.rules)())
    }

    pub fn request(&self, key: u64) -> RateLimitRequest {
        let descriptor = |(key, value): (&'static str, String)| RateLimitDescriptor {
            entries: vec![Entry { key: key.into(), value: value.into() }],
            ..RateLimitDescriptor::default()
        };
        RateLimitRequest {
            domain: "bench".into(),
            descriptors: (self.entries)(key).into_iter().map(descriptor).collect(),
            hits_addend: 0,
        }
    }

    /// A call on a key drawn at random, the same in every run.
    pub fn random_request(&self, serial: u64) -> RateLimitRequest {
        use std::hash::BuildHasher;
        self.request(foldhash::quality::FixedState::default().hash_one(serial) % KEYS)
    }
}
