//! Protobuf to the limiter's own types, and back.

use std::time::Duration;

use prost_types::{ListValue, Struct, value::Kind};
use serde_json::{Map, Value, json};

use crate::call::{Call, Descriptor, Entry};
use crate::limit::{Period, Quota, Unit};
use crate::limiter::{Decision, Status};
use crate::proto::common::{RateLimitDescriptor, rate_limit_descriptor::RateLimitOverride};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::rls::rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit::Unit as WireUnit};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

pub const RETRY_AFTER: &str = "retry-after";
/// The most that a protobuf `Duration` may hold: 10,000 years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;

#[derive(Clone, Debug, Default)]
pub struct AnswerOptions {
    /// Add these headers, for the limit with least left.
    pub headers: Option<HeaderNames>,
    /// Repeat the call in `dynamic_metadata`.
    pub echo_call: bool,
}

#[derive(Clone, Debug)]
pub struct HeaderNames {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

pub fn call(request: RateLimitRequest, timeout: Option<Duration>) -> Call {
    let descriptors = request.descriptors.into_iter().map(descriptor).collect();
    Call { domain: request.domain, descriptors, cost: request.hits_addend, timeout }
}

fn descriptor(descriptor: RateLimitDescriptor) -> Descriptor {
    Descriptor {
        entries: descriptor.entries.into_iter().map(|entry| Entry { key: entry.key, value: entry.value }).collect(),
        cost: descriptor.hits_addend,
        refund: descriptor.is_negative_hits,
        limit_override: descriptor.limit.and_then(limit_override),
    }
}

fn limit_override(limit: RateLimitOverride) -> Option<Quota> {
    // An override's units have the same numbers as an answer's.
    let unit = Unit::ALL.into_iter().find(|&unit| wire_unit(unit) as i32 == limit.unit)?;
    let period = Period::new(unit, limit.unit_multiplier.unwrap_or(1).max(1))?;
    Some(Quota { count: limit.requests_per_unit.into(), period })
}

fn wire_unit(unit: Unit) -> WireUnit {
    match unit {
        Unit::Second => WireUnit::Second,
        Unit::Minute => WireUnit::Minute,
        Unit::Hour => WireUnit::Hour,
        Unit::Day => WireUnit::Day,
        Unit::Week => WireUnit::Week,
        Unit::Month => WireUnit::Month,
        Unit::Year => WireUnit::Year,
    }
}

pub fn response(call: &Call, decision: Decision, options: &AnswerOptions) -> RateLimitResponse {
    let mut headers = options.headers.as_ref().map_or_else(Vec::new, |names| limit_headers(names, &decision));
    if let Some(seconds) = decision.retry_after {
        headers.push(header(RETRY_AFTER, seconds));
    }
    let mut metadata = if options.echo_call { structure(echo(call)) } else { Struct::default() };
    if let Some(rule) = decision.denied_by {
        metadata.fields.insert("rule".to_owned(), rule.into());
    }
    if !decision.metadata.is_empty() {
        metadata.fields.insert("metadata".to_owned(), value(decision.metadata.into()));
    }
    RateLimitResponse {
        overall_code: code(!decision.allowed),
        statuses: decision.statuses.into_iter().map(status).collect(),
        response_headers_to_add: headers,
        dynamic_metadata: (!metadata.fields.is_empty()).then_some(metadata),
    }
}

fn status(status: Status) -> DescriptorStatus {
    let reset = prost_types::Duration { seconds: status.reset.min(MAX_DURATION_SECONDS) as i64, nanos: 0 };
    DescriptorStatus {
        code: code(status.over_limit),
        current_limit: status.quota.map(|Quota { count, period }| RateLimit {
            requests_per_unit: saturate(count),
            unit: wire_unit(period.unit()).into(),
            name: status.name,
            unit_multiplier: Some(period.multiplier()).filter(|&multiplier| multiplier > 1),
        }),
        limit_remaining: saturate(status.remaining),
        duration_until_reset: status.quota.map(|_| reset),
    }
}

fn code(over_limit: bool) -> i32 {
    if over_limit { Code::OverLimit } else { Code::Ok }.into()
}

fn saturate(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn header(name: &str, number: u64) -> HeaderValue {
    HeaderValue { key: name.to_owned(), value: number.to_string() }
}

fn limit_headers(names: &HeaderNames, decision: &Decision) -> Vec<HeaderValue> {
    let limited = decision.statuses.iter().filter_map(|status| Some((status.quota?, status)));
    // On a denial, a limit that denied; otherwise, a limit that has room.
    let shown = limited.min_by_key(|(_, status)| (status.over_limit == decision.allowed, status.remaining));
    shown.map_or_else(Vec::new, |(quota, status)| {
        vec![
            header(&names.limit, quota.count),
            header(&names.remaining, status.remaining),
            header(&names.reset, status.reset),
        ]
    })
}

/// The call in envoyproxy/ratelimit's layout, its bytes escaped.
fn echo(call: &Call) -> Map<String, Value> {
    let descriptor = |descriptor: &Descriptor| {
        let entries: Vec<_> = descriptor.entries.iter().map(Entry::to_string).collect();
        let mut fields = Map::from_iter([("entries".to_owned(), json!(entries))]);
        fields.extend(descriptor.limit_override.map(|quota| ("limit".to_owned(), json!(quota.to_string()))));
        fields.extend(descriptor.cost.map(|cost| ("hitsAddend".to_owned(), json!(cost))));
        Value::Object(fields)
    };
    let mut fields = Map::from_iter([
        ("domain".to_owned(), json!(crate::call::Escaped(&call.domain).to_string())),
        ("descriptors".to_owned(), call.descriptors.iter().map(descriptor).collect()),
    ]);
    fields.extend((call.cost > 0).then(|| ("hitsAddend".to_owned(), json!(call.cost))));
    fields
}

fn structure(fields: Map<String, Value>) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, field)| (name, value(field))).collect() }
}

fn value(json: Value) -> prost_types::Value {
    match json {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(value).collect() }),
        Value::Object(fields) => Kind::StructValue(structure(fields)),
    }
    .into()
}
