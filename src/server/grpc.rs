//! The gRPC services: rate limits, health and reflection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::BoxFuture;
use tonic_reflection::server::Builder as Reflection;
use tower::Service;

use super::decider::Decider;
use super::health::Health;
use super::traces::Tracer;
use crate::limiter::{self, MAX_DESCRIPTORS};
use crate::proto::rls::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// A flag and a length come before each message.
const PREFIX_BYTES: usize = 5;
pub const MAX_BODY_BYTES: usize = PREFIX_BYTES + MAX_MESSAGE_BYTES;
/// Over all the descriptors of a call.
const MAX_ENTRIES: usize = 64 * MAX_DESCRIPTORS;
/// A message up to this size cannot decode to more than a few hundred kilobytes.
const SMALL_MESSAGE_BYTES: usize = 8 << 10;

struct RateLimit {
    decider: Arc<Decider>,
    tracer: Option<Arc<Tracer>>,
}

/// The size of a message that is not small, which tonic does not pass on.
#[derive(Clone)]
struct MessageBytes(usize);

#[tonic::async_trait]
impl RateLimitService for RateLimit {
    async fn should_rate_limit(
        &self,
        request: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let timeout = request.metadata().as_ref().get(&GRPC_TIMEOUT).and_then(|text| parse_timeout(text.as_bytes()));
        let bytes = request.extensions().get().map_or(0, |&MessageBytes(bytes)| bytes);
        let answer = |request| self.decider.answer(request, bytes, timeout);
        if let Some(tracer) = &self.tracer {
            return Ok(Box::pin(tracer.trace(request, answer)).await?.into());
        }
        Ok(answer(request.into_inner()).await?.into())
    }
}

static GRPC_TIMEOUT: http::HeaderName = http::HeaderName::from_static("grpc-timeout");

fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3_600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count)
}

impl From<limiter::Error> for Status {
    fn from(error: limiter::Error) -> Self {
        match error {
            limiter::Error::Store(_) => Self::unavailable(error.to_string()),
            _ => Self::invalid_argument(error.to_string()),
        }
    }
}

pub fn is_decision<B>(request: &Request<B>) -> bool {
    request.uri().path() == "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
}

type ResponseFuture = BoxFuture<Response<Body>, Infallible>;
type Handler = Box<dyn Fn(Request<Body>) -> ResponseFuture + Send + Sync>;

pub struct Services {
    rate_limit: RateLimitServiceServer<RateLimit>,
    others: [(&'static str, Handler); 3],
}

impl Services {
    pub fn new(
        decider: Arc<Decider>,
        tracer: Option<Arc<Tracer>>,
        health: &Health,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            let descriptors = [crate::proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
            descriptors.into_iter().fold(Reflection::configure(), Reflection::register_encoded_file_descriptor_set)
        };
        let others = [
            handler(health.service().max_decoding_message_size(SMALL_MESSAGE_BYTES)),
            handler(reflection().build_v1()?.max_decoding_message_size(SMALL_MESSAGE_BYTES)),
            handler(reflection().build_v1alpha()?.max_decoding_message_size(SMALL_MESSAGE_BYTES)),
        ];
        let rate_limit =
            RateLimitServiceServer::new(RateLimit { decider, tracer }).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { rate_limit, others })
    }

    pub fn decide(&self, mut request: Request<Bytes>) -> ResponseFuture {
        let message = request.body().get(PREFIX_BYTES..).unwrap_or_default();
        if message.len() > SMALL_MESSAGE_BYTES {
            if let Err(status) = check_counts(message) {
                return refuse(status);
            }
            let bytes = MessageBytes(message.len());
            request.extensions_mut().insert(bytes);
        }
        self.rate_limit.clone().call(request.map(Full::new))
    }

    pub fn other(&self, request: Request<Body>) -> ResponseFuture {
        let service = request.uri().path().split('/').nth(1);
        match self.others.iter().find(|(name, _)| Some(*name) == service) {
            Some((_, handle)) => handle(request),
            None => {
                refuse(Status::unimplemented("no such method; Spillway serves version 3 of Envoy's rate-limit API"))
            }
        }
    }
}

pub fn refuse(status: Status) -> ResponseFuture {
    Box::pin(std::future::ready(Ok(status.into_http())))
}

fn handler<S>(service: S) -> (&'static str, Handler)
where
    S: Service<Request<Body>, Future = ResponseFuture>,
    S: tonic::server::NamedService + Clone + Send + Sync + 'static,
{
    (S::NAME, Box::new(move |request| service.clone().call(request)))
}

/// Two bytes on the wire can decode to seventy in memory, so the parts of a large message are counted first.
fn check_counts(message: &[u8]) -> Result<(), Status> {
    /// A `Vec<()>` counts without allocating.
    #[derive(Message)]
    struct Descriptors(#[prost(message, repeated, tag = "2")] Vec<()>);
    /// Read as a single field, all the descriptors merge into one.
    #[derive(Message)]
    struct MergedDescriptors(#[prost(message, required, tag = "2")] Entries);
    #[derive(Message)]
    struct Entries(#[prost(message, repeated, tag = "1")] Vec<()>);

    let malformed = |cause: prost::DecodeError| Status::invalid_argument(cause.to_string());
    if Descriptors::decode(message).map_err(malformed)?.0.len() > MAX_DESCRIPTORS {
        return Err(limiter::Error::TooManyDescriptors.into());
    }
    if MergedDescriptors::decode(message).map_err(malformed)?.0.0.len() > MAX_ENTRIES {
        return Err(Status::invalid_argument(format!("the call has more than {MAX_ENTRIES} entries")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_read_in_every_unit() {
        let micros = |text: &str| parse_timeout(text.as_bytes()).map(|timeout| timeout.as_micros());
        let read = ["1H", "2M", "3S", "20m", "99999999u", "5000n"].map(micros);
        assert_eq!(read, [3_600_000_000, 120_000_000, 3_000_000, 20_000, 99_999_999, 5].map(Some));
        assert_eq!(["", "m", "20", "-1m", "1e3m"].map(micros), [None; 5]);
    }
}
