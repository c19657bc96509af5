//! `POST /json`: the gRPC call in proto3's JSON form.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tokio::sync::Semaphore;

use super::decider::Decider;
use super::wire::RETRY_AFTER;
use crate::limiter;
use crate::proto::rls::{RateLimitRequest, rate_limit_response::Code};

/// Less than gRPC takes, because JSON decodes to many times its size on the thread that also answers health checks.
const MAX_BODY_BYTES: usize = 1 << 20;
/// What all bodies still arriving may hold together, beyond the first bytes of each.
const MAX_PENDING_BYTES: usize = 32 << 20;
const FREE_BYTES: usize = 4 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, String);

struct JsonFrontEnd {
    decider: Arc<Decider>,
    request: MessageDescriptor,
    response: MessageDescriptor,
    pending_bytes: Semaphore,
}

#[derive(Debug, thiserror::Error)]
#[error("the built-in protobuf descriptors are incomplete")]
pub struct MissingSchema;

/// With no decider the route refuses everyone, so that it is no way round gRPC's client certificates.
pub fn routes(decider: Option<Arc<Decider>>) -> Result<Router, MissingSchema> {
    let Some(decider) = decider else {
        let refuse = async || (StatusCode::FORBIDDEN, "/json is off because gRPC requires client certificates\n");
        return Ok(Router::new().route("/json", post(refuse)));
    };
    let pool = DescriptorPool::decode(crate::proto::DESCRIPTORS).map_err(|_| MissingSchema)?;
    let message = |name| pool.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).ok_or(MissingSchema);
    let (request, response) = (message("RateLimitRequest")?, message("RateLimitResponse")?);
    let front_end = JsonFrontEnd { decider, request, response, pending_bytes: Semaphore::new(MAX_PENDING_BYTES) };
    Ok(Router::new().route("/json", post(answer)).with_state(Arc::new(front_end)))
}

async fn answer(
    State(front_end): State<Arc<JsonFrontEnd>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    // Browsers alone send this header. A page has no business spending other people's tokens.
    if headers.contains_key(header::ORIGIN) {
        return Err(refusal(StatusCode::FORBIDDEN, "/json does not answer web pages"));
    }
    let body = tokio::time::timeout(BODY_TIMEOUT, front_end.receive(body)).await;
    let body = body.map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"))??;
    let bytes = body.len();
    let request = front_end.parse(body).map_err(|cause| refusal(StatusCode::BAD_REQUEST, cause))?;
    let answer = front_end.decider.answer(request, bytes, None).await.map_err(|cause| match cause {
        limiter::Error::Store(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, cause),
        _ => refusal(StatusCode::BAD_REQUEST, cause),
    })?;

    let mut message = DynamicMessage::new(front_end.response.clone());
    message.transcode_from(&answer).map_err(|cause| refusal(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    let status = if answer.overall_code() == Code::OverLimit { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let retry_after = answer.response_headers_to_add.into_iter().find(|header| header.key == RETRY_AFTER);
    Ok((status, retry_after.map(|header| [(RETRY_AFTER, header.value)]), Json(message)).into_response())
}

impl JsonFrontEnd {
    async fn receive(&self, mut body: Body) -> Result<Vec<u8>, Refusal> {
        let (mut whole, mut permits) = (Vec::new(), Vec::new());
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|cause| refusal(StatusCode::BAD_REQUEST, cause))?.into_data().unwrap_or_default();
            if whole.len() + data.len() > MAX_BODY_BYTES {
                return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 1 MiB"));
            }
            let before = whole.capacity().max(FREE_BYTES);
            whole.extend_from_slice(&data);
            if whole.capacity() > before {
                let permit = self.pending_bytes.try_acquire_many((whole.capacity() - before) as u32);
                permits.push(
                    permit.map_err(|_| refusal(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies at once"))?,
                );
            }
        }
        Ok(whole)
    }

    fn parse(&self, body: Vec<u8>) -> Result<RateLimitRequest, Box<dyn std::error::Error>> {
        let mut json = serde_json::Deserializer::from_slice(&body);
        let message = DynamicMessage::deserialize(self.request.clone(), &mut json)?;
        json.end()?;
        Ok(message.transcode_to()?)
    }
}

fn refusal(status: StatusCode, cause: impl std::fmt::Display) -> Refusal {
    (status, format!("{cause}\n"))
}
