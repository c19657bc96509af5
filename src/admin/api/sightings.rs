//! `/api/denied` and `/api/unmatched`: what the last few minutes' requests ran into.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};

use super::buckets::{Explanation, Question};
use super::{Refusal, bucket_id, in_background, timestamp};
use crate::admin::Admin;
use crate::admin::excerpt::Excerpt;
use crate::admin::ranking::{MINUTES, Row};
use crate::admin::watch::Denied;
use crate::rules::RuleSet;

const DENIED_LISTED: usize = 50;
const UNMATCHED_LISTED: usize = 20;

#[derive(Serialize)]
struct Counted<T> {
    count: u64,
    estimated: bool,
    last_seen: String,
    #[serde(flatten)]
    what: T,
}

impl<T> Counted<T> {
    fn new<Event>(row: &Row<Event>, what: T) -> Self {
        let last_seen = timestamp(SystemTime::UNIX_EPOCH + Duration::from_micros(row.last_seen));
        Self { count: row.count, estimated: row.estimated, last_seen, what }
    }
}

/// A descriptor as it was seen, diagnosed against the rules now in force.
#[derive(Serialize)]
struct Example {
    #[serde(flatten)]
    question: Question,
    truncated: bool,
    #[serde(flatten)]
    explanation: Explanation,
}

impl Example {
    fn new(rules: &RuleSet, Excerpt { domain, descriptor, truncated }: &Excerpt) -> Self {
        let (question, explanation) =
            (Question::about(domain, descriptor), Explanation::new(rules, domain, descriptor));
        Self { question, truncated: *truncated, explanation }
    }
}

#[derive(Serialize)]
struct DeniedBucket {
    rule: String,
    bucket: String,
    shadow: bool,
    #[serde(flatten)]
    example: Example,
}

pub async fn denied(State(admin): State<Arc<Admin>>) -> Result<Response, Refusal> {
    in_background(admin, |admin| {
        let (loaded, rows) = (admin.limiter.loaded(), admin.watch.denied.top(DENIED_LISTED, admin.now()));
        let describe = |row: &Row<Denied>| {
            let Denied { excerpt, rule, key, shadow } = row.examples.first()?;
            let (bucket, example) = (bucket_id(*key), Example::new(&loaded.rules, excerpt));
            Some(Counted::new(row, DeniedBucket { rule: rule.clone(), bucket, shadow: *shadow, example }))
        };
        Json(json!({"minutes": MINUTES, "denied": rows.iter().filter_map(describe).collect::<Vec<_>>()}))
    })
    .await
}

pub async fn unmatched(State(admin): State<Arc<Admin>>) -> Result<Response, Refusal> {
    in_background(admin, |admin| {
        let (loaded, rows) = (admin.limiter.loaded(), admin.watch.unmatched.top(UNMATCHED_LISTED, admin.now()));
        let describe = |row: &Row<Excerpt>| -> Counted<Value> {
            let examples: Vec<_> = row.examples.iter().map(|excerpt| Example::new(&loaded.rules, excerpt)).collect();
            Counted::new(row, json!({"examples": examples}))
        };
        Json(json!({"minutes": MINUTES, "unmatched": rows.iter().map(describe).collect::<Vec<_>>()}))
    })
    .await
}
