//! The loaded rules: `/api/rules` with their traffic, and `/rlconfig` as envoyproxy/ratelimit prints them.

use std::fmt::Write;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Refusal, in_background, status};
use crate::admin::Admin;
use crate::admin::traffic::Split;
use crate::metrics::reference::steps;
use crate::rules::{Domain, Rule, RuleLimit, RuleSet};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Words that must each be in the domain, path, name or source, in any letter case.
    filter: String,
    sort: Order,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    File,
    Allowed,
    Denied,
    DenyShare,
}

#[derive(Serialize)]
struct Listing<'a> {
    rules: Value,
    /// How many pass the filter.
    matching: usize,
    limits: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    domain: &'a str,
    path: &'a str,
    name: Option<&'a str>,
    limit: String,
    source: String,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
struct Usage {
    total: Split<u64>,
    per_second: Split<f64>,
    /// Of recent decisions; `None` if there were none.
    deny_share: Option<f64>,
}

impl Usage {
    /// Recent traffic comes first, and totals tell quiet rules apart.
    fn rank(&self, order: Order) -> [f64; 3] {
        let Self { total, per_second, deny_share } = self;
        match order {
            Order::File => [0.0; 3],
            Order::Allowed => [per_second.allowed, total.allowed as f64, 0.0],
            Order::Denied => [per_second.denied, per_second.allowed, total.denied as f64],
            Order::DenyShare => [deny_share.unwrap_or(-1.0), per_second.denied, per_second.allowed],
        }
    }
}

pub async fn list(
    State(admin): State<Arc<Admin>>,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(selection) = selection.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause.body_text()))?;
    in_background(admin, move |admin| {
        let (loaded, now) = (admin.limiter.loaded(), admin.now());
        let baseline = admin.traffic.lock().baseline(&loaded, now);
        let measure = |(domain, rule, limit)| {
            let total = loaded.tallies.limit(limit).totals().into();
            let per_second = baseline.rates(limit.index, total, now);
            let decisions = per_second.allowed + per_second.denied;
            let deny_share = (decisions > 0.0).then(|| per_second.denied / decisions);
            (Usage { total, per_second, deny_share }, domain, rule, limit)
        };
        let mut found: Vec<_> = limits_matching(&loaded.rules, &selection.filter).map(measure).collect();
        let rank = |usage: &Usage| usage.rank(selection.sort);
        found.sort_by(|(a, ..), (b, ..)| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));

        let matching = found.len();
        let page = found.into_iter().skip(selection.offset).take(selection.limit.unwrap_or(usize::MAX));
        let rows = page.map(|(usage, domain, rule, limit)| Row::new(domain, rule, limit, usage));
        Json(Listing { rules: status::rules(admin, &loaded), matching, limits: rows.collect() }).into_response()
    })
    .await
}

impl<'a> Row<'a> {
    fn new(domain: &'a Domain, rule: &'a Rule, limit: &'a RuleLimit, usage: Usage) -> Self {
        let (name, words) = (limit.name.as_deref(), rule.describe(limit));
        let unnamed = name.and_then(|name| words.strip_prefix(name)?.strip_prefix(": ")).unwrap_or(&words);
        let (limit, source) = (unnamed.to_owned(), rule.source.to_string());
        Self { domain: &domain.name, path: &rule.path, name, limit, source, usage }
    }
}

fn limits(rules: &RuleSet) -> impl Iterator<Item = (&Domain, &Rule, &RuleLimit)> {
    let rules = rules.domains().iter().flat_map(|domain| domain.rules().iter().map(move |rule| (domain, rule)));
    rules.flat_map(|(domain, rule)| rule.limits.iter().map(move |limit| (domain, rule, limit)))
}

fn limits_matching<'a>(
    rules: &'a RuleSet,
    filter: &str,
) -> impl Iterator<Item = (&'a Domain, &'a Rule, &'a RuleLimit)> {
    const MAX_WORDS: usize = 16;
    let words: Vec<_> = filter.split_whitespace().take(MAX_WORDS).map(str::to_lowercase).collect();
    limits(rules).filter(move |(domain, rule, limit)| {
        words.is_empty() || {
            let text = format!("{} {} {} {}", domain.name, rule.path, rule.label(limit), rule.source).to_lowercase();
            words.iter().all(|word| text.contains(word))
        }
    })
}

pub async fn rlconfig(State(admin): State<Arc<Admin>>) -> Result<Response, Refusal> {
    in_background(admin, |admin| {
        let mut text = String::new();
        for (domain, rule, limit) in limits(&admin.limiter.loaded().rules) {
            let (name, amount) = (format!("{}.{}", domain.name, steps(domain, rule).join(".")), amount(limit));
            writeln!(text, "{name}: {amount}, shadow_mode: {}, quota_mode: {}", rule.shadow, rule.quota_mode).ok();
        }
        text
    })
    .await
}

fn amount(limit: &RuleLimit) -> String {
    let Some((bound, quota)) = limit.bound else { return "unit=UNKNOWN requests_per_unit=0, unlimited: true".into() };
    let mut text = format!("unit={} requests_per_unit={}", quota.period.unit().name().to_uppercase(), quota.count);
    if quota.period.multiplier() > 1 {
        write!(text, ", unit_multiplier: {}", quota.period.multiplier()).ok();
    }
    if !bound.is_window() {
        write!(text, ", burst: {}", bound.capacity).ok();
    }
    text
}
