//! Questions about one descriptor: `/api/explain`, `/api/inspect` and `/api/reset`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Refusal, bucket_id, in_background};
use crate::admin::Admin;
use crate::admin::excerpt::Excerpt;
use crate::call::{Call, Descriptor, Escaped};
use crate::limit::{MICROS_PER_SECOND, Period, Quota};
use crate::limiter::{Inspection, Reading, ResetError};
use crate::rules::{Outcome, RuleSet, quantity};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub domain: String,
    /// `key=value,key=value`
    pub descriptor: String,
    /// The limit that Envoy sends with the descriptor, such as `100/minute`.
    #[serde(rename = "override", default, skip_serializing_if = "Option::is_none")]
    pub limit_override: Option<String>,
}

#[derive(Serialize)]
pub struct Explanation {
    /// What `spillway explain` prints.
    diagnosis: String,
    /// Why no limit applies, if none does.
    cause: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Balances {
    pub limits: Vec<Balance>,
    /// Whether Redis gave no answer, so that these are the replica's own counts.
    pub fallback: bool,
}

/// All but the first two fields are `None` if unlimited.
#[derive(Default, Serialize, Deserialize)]
pub struct Balance {
    pub rule: String,
    pub limit: String,
    pub bucket: Option<String>,
    pub capacity: Option<u64>,
    /// Below zero, debt.
    pub remaining: Option<i64>,
    pub seconds_until_token: Option<u64>,
    pub seconds_until_full: Option<u64>,
}

impl Question {
    pub(super) fn about(domain: &[u8], descriptor: &Descriptor) -> Self {
        let domain = String::from_utf8_lossy(domain).into();
        let limit_override = descriptor.limit_override.as_ref().map(Quota::to_string);
        Self { domain, descriptor: descriptor.to_string(), limit_override }
    }

    fn into_call(self) -> Result<Call, String> {
        let mut descriptor = self.descriptor.parse::<Descriptor>().map_err(|cause| cause.to_string())?;
        let remedy = "write the override as COUNT/UNIT, such as 100/minute";
        descriptor.limit_override = self.limit_override.map(|text| read_override(&text).ok_or(remedy)).transpose()?;
        Ok(Call { domain: self.domain.into(), descriptors: vec![descriptor], ..Call::default() })
    }
}

/// Reads `100/minute` with any unit that a rule file takes, or `100 per 5 minutes` as a [`Quota`] prints.
fn read_override(text: &str) -> Option<Quota> {
    let text = text.to_lowercase();
    let (count, period) = text.split_once('/').or_else(|| text.split_once("per"))?;
    let (multiplier, unit) = period.split_at(period.find(char::is_alphabetic)?);
    let unit = quantity::unit(unit).ok()??;
    let multiplier = if multiplier.trim().is_empty() { 1 } else { multiplier.trim().parse().ok()? };
    Some(Quota { count: count.trim().parse::<u32>().ok()?.into(), period: Period::new(unit, multiplier)? })
}

/// A [`Question`], as a call with one descriptor.
pub struct Asked(Call);

impl<S: Send + Sync> FromRequest<S> for Asked {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = tokio::time::timeout(BODY_TIMEOUT, Json::<Question>::from_request(request, state)).await;
        let body = body.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"))?;
        let Json(question) = body.map_err(|cause| Refusal::new(cause.status(), cause.body_text()))?;
        question.into_call().map(Self).map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))
    }
}

impl Explanation {
    pub fn new(rules: &RuleSet, domain: &[u8], descriptor: &Descriptor) -> Self {
        let diagnosis = rules.explain(domain, &descriptor.entries);
        let cause = match &diagnosis.outcome {
            Outcome::Limited { .. } => None,
            Outcome::Missed { cause, .. } => Some(cause.to_string()),
        };
        match descriptor.limit_override.filter(|_| rules.domain(domain).is_some()) {
            Some(quota) => Self { diagnosis: format!("{diagnosis}\nbut the override applies: {quota}"), cause: None },
            None => Self { diagnosis: diagnosis.to_string(), cause },
        }
    }

    fn of(admin: &Admin, call: &Call) -> Self {
        Self::new(&admin.limiter.loaded().rules, &call.domain, &call.descriptors[0])
    }
}

impl From<Reading> for Balance {
    fn from(Reading { rule, in_words: limit, level }: Reading) -> Self {
        let Some(level) = level else { return Self { rule, limit, ..Self::default() } };
        let seconds = |micros: u64| micros.div_ceil(MICROS_PER_SECOND);
        Self {
            rule,
            limit,
            bucket: Some(bucket_id(level.key)),
            capacity: Some(level.capacity),
            remaining: Some(level.balance),
            seconds_until_token: level.until_token.map(seconds),
            seconds_until_full: Some(seconds(level.until_full)),
        }
    }
}

pub async fn explain(State(admin): State<Arc<Admin>>, Asked(call): Asked) -> Result<Response, Refusal> {
    in_background(admin, move |admin| Json(Explanation::of(admin, &call))).await
}

pub async fn inspect(State(admin): State<Arc<Admin>>, Asked(call): Asked) -> Result<Response, Refusal> {
    let inspection = admin.limiter.inspect(&call).await;
    answer(admin, call, inspection).await
}

pub async fn reset(State(admin): State<Arc<Admin>>, Asked(call): Asked) -> Result<Response, Refusal> {
    // A task of its own, so that the reset is finished and logged even if the caller goes away.
    let task = tokio::spawn(async move {
        let result = admin.limiter.reset(&call).await;
        let logged = tokio::task::spawn_blocking(move || {
            log_reset(&admin, &call, &result);
            (admin, call, result)
        });
        logged.await
    });
    let (admin, call, result) = task.await??;
    answer(admin, call, result).await
}

fn log_reset(admin: &Admin, call: &Call, result: &Result<Inspection, ResetError>) {
    let excerpt = Excerpt::new(&call.domain, &call.descriptors[0]);
    let (domain, descriptor) = (Escaped(&excerpt.domain).to_string(), admin.shown_keys.mask(&excerpt.descriptor));
    match result {
        Ok(before) => {
            for (rule, level) in before.limits.iter().filter_map(|limit| Some((&limit.rule, limit.level.as_ref()?))) {
                let (bucket, balance_before) = (bucket_id(level.key), level.balance);
                tracing::info!(target: "audit", domain, descriptor, rule, bucket, balance_before, "reset a bucket");
            }
        }
        Err(cause) => tracing::warn!(target: "audit", domain, descriptor, "a reset failed: {cause}"),
    }
}

async fn answer(admin: Arc<Admin>, call: Call, result: Result<Inspection, impl ToString>) -> Result<Response, Refusal> {
    let Inspection { limits, fallback } =
        result.map_err(|cause| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause))?;
    if limits.is_empty() {
        let why = move |admin: &Admin| Refusal::new(StatusCode::NOT_FOUND, Explanation::of(admin, &call).diagnosis);
        return in_background(admin, why).await;
    }
    Ok(Json(Balances { limits: limits.into_iter().map(Balance::from).collect(), fallback }).into_response())
}
