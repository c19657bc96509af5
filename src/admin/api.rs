//! The admin API's routes, and what their handlers share.

mod buckets;
mod rules;
mod sightings;
mod status;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{StatusCode, header::WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::buckets::{Balance, Balances, Question};
use super::Admin;
use crate::chore;
use crate::store::Key;

/// Room for a 60 KiB value of which every byte is escaped.
const MAX_BODY_BYTES: usize = 512 << 10;

/// These show nothing that came from a request.
pub(super) fn open_routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/api/status", get(status::status))
        .route("/api/rules", get(rules::list))
        .route("/rlconfig", get(rules::rlconfig))
}

pub(super) fn private_routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/api/denied", get(sightings::denied))
        .route("/api/unmatched", get(sightings::unmatched))
        .route("/api/explain", post(buckets::explain))
        .route("/api/inspect", post(buckets::inspect))
        .route("/api/reset", post(buckets::reset))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// The body of a refusal.
#[derive(Serialize, Deserialize)]
pub struct Complaint {
    pub error: String,
}

pub struct Refusal(StatusCode, Complaint);

impl Refusal {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, Complaint { error: cause.to_string() })
    }
}

impl From<tokio::task::JoinError> for Refusal {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(self.1)).into_response()
    }
}

/// Works out and encodes an answer off the control runtime, which also accepts Envoy's connections.
async fn in_background<T: IntoResponse>(
    admin: Arc<Admin>,
    answer: impl FnOnce(&Admin) -> T + Send + 'static,
) -> Result<Response, Refusal> {
    static SLOW_REQUESTS: Semaphore = Semaphore::const_new(2);
    Ok(chore::run_for_client(&SLOW_REQUESTS, move || answer(&admin).into_response()).await?)
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// Names a bucket in logs without showing its values.
pub fn bucket_id(key: Key) -> String {
    format!("{:016x}", u128::from_be_bytes(key.0) >> 64)
}
