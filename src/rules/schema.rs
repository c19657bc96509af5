//! The keys of a rule file. The comments on them are the help that editors show.

mod values;

use schemars::generate::SchemaSettings;

pub use self::values::{Cidrs, Count, Delay, Regex, Text, UnitName};
use super::node::{Content, Field, Node};
use super::problem::Report;
use super::quantity::WrittenRate;
use super::read::{Read, fields, mapping};
use super::spelling::{closest, quoted};

mapping! {
    /// The rate-limit rules of one domain.
    #[schemars(title = "Spillway rules")]
    struct Document like "{domain: edge, descriptors: [...]}" {
        /// The `domain` of Envoy's rate-limit filter. Documents with the same domain merge.
        #[schemars(required)]
        domain: Text<'a>,
        /// A label for readers. It has no effect.
        name: Text<'a>,
        /// The rules for the first entry of a descriptor.
        #[schemars(with = "Option<Vec<RuleSpec>>")]
        descriptors: Vec<&'a Node<'a>>,
    }
}

mapping! {
    /// Matches one entry of a descriptor. With no `value`, `cidr` or `regex` it matches any value.
    #[schemars(rename = "Rule")]
    struct RuleSpec like "{key: remote_address, rate_limit: {rate: 10/s}}" {
        /// The entry's key.
        #[schemars(required)]
        key: Text<'a>,
        /// The entry's exact value. `*` stands for any bytes.
        value: Text<'a>,
        /// IPv4 or IPv6 networks that hold the value. The longest prefix wins.
        cidr: Cidrs,
        /// A regular expression that matches the whole value.
        regex: Regex<'a>,
        /// The limit for descriptors that end at this rule.
        rate_limit: LimitSpec<'a>,
        /// Several limits, all of which must have room.
        rate_limits: Vec<LimitSpec<'a>>,
        /// The rules for the next entry of the descriptor.
        #[schemars(with = "Option<Vec<RuleSpec>>")]
        descriptors: Vec<&'a Node<'a>>,
        /// One bucket for all the values that the wildcard, `cidr` or `regex` matches, rather than one for each.
        share_threshold: bool,
        /// Count denials, but allow the call.
        shadow_mode: bool,
        /// Deny only when every quota-mode descriptor of the call is out.
        quota_mode: bool,
        /// Show the values of all the entries in metrics.
        detailed_metric: bool,
        /// Show this entry's value in metrics, here and in nested rules.
        value_to_metric: bool,
        /// Returned to Envoy in `dynamic_metadata`.
        metadata: serde_json::Map<String, serde_json::Value>,
    }
}

mapping! {
    /// A token bucket (`rate`), a window (`requests_per_unit` and `unit`), or `unlimited`.
    #[schemars(rename = "Limit")]
    struct LimitSpec like "{rate: 10/s, burst: 20}" {
        /// What metrics, answers and `replaces` call this limit.
        name: Text<'a>,
        /// How fast a token bucket refills, such as `10/s` or `100/5m`.
        rate: WrittenRate,
        /// How many tokens the bucket holds; by default the count in `rate`. It makes a `unit` limit a token bucket.
        burst: Count,
        /// The count for each `unit`. Zero denies everything.
        requests_per_unit: Count,
        /// The period of `requests_per_unit`. Windows begin at UTC boundaries.
        unit: UnitName,
        /// Makes the period several units long.
        unit_multiplier: Count,
        /// Always allow.
        unlimited: bool,
        /// Limits to drop from any call that matches this rule.
        replaces: Vec<Replaced<'a>>,
        /// Whether a cost set on the descriptor is charged, into debt, even when it is denied.
        overdraft: bool,
        /// How long a call may be held for a token bucket to refill, such as `200ms`.
        max_delay: Delay,
    }
}

mapping! {
    /// A limit to drop.
    struct Replaced like "{name: per-ip}" {
        /// The limit's `name`.
        #[schemars(required)]
        name: Text<'a>,
    }
}

/// The JSON Schema of a rule file, in the draft that most editors read.
pub fn json_schema() -> String {
    format!("{:#}\n", SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>().as_value())
}

/// Returns whether it was an error.
fn report_unknown(field: &Field, known: &[&str], report: &mut Report) -> bool {
    /// envoyproxy/ratelimit ignores its keys in the wrong place. These ones change no decision by that.
    const HARMLESS: [&str; 3] = ["name", "detailed_metric", "value_to_metric"];
    let homes = [
        (LimitSpec::KEYS, "inside `rate_limit`"),
        (RuleSpec::KEYS, "in a rule under `descriptors`, level with its `key`"),
        (Document::KEYS, "at the top of a document, and `---` starts a new document"),
    ];
    let home_of = |key: &str| homes.iter().find(|(keys, _)| keys.contains(&key)).map(|(_, home)| home);
    let key = quoted(&field.key);
    let message = if let Some(home) = home_of(&field.key) {
        if HARMLESS.contains(&&*field.key) {
            report.warn(field.line, format_args!("{key} has no effect here; it belongs {home}"));
            return false;
        }
        format!("{key} is in the wrong place; it belongs {home}")
    } else if field.key.starts_with(|first: char| first.is_ascii_digit()) {
        format!("unknown key {key}; between braces a comma ends a value, so write numbers without one")
    } else if let Some(meant) = closest(&field.key, known.iter().chain(homes.iter().flat_map(|home| home.0)).copied()) {
        let home = home_of(meant).filter(|_| !known.contains(&meant)).map(|home| format!(", {home}"));
        format!("unknown key {key}; did you mean `{meant}`{}?", home.unwrap_or_default())
    } else {
        format!("unknown key {key}; the keys here are {}", known.join(", "))
    };
    report.error(field.line, message);
    true
}
