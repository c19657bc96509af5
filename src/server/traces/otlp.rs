//! Sending spans to a collector.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use prost::Message;

use super::{Span, TraceProtocol, TraceSettings};
use crate::call::Escaped;
use crate::proto::opentelemetry::proto::collector::trace::v1::any_value::Value::{self, IntValue, StringValue};
use crate::proto::opentelemetry::proto::collector::trace::v1::{
    self as otlp, trace_service_client::TraceServiceClient,
};
use crate::proto::rls::rate_limit_service_server::SERVICE_NAME;
use crate::server::remote::Failure;

pub async fn send(spans: Vec<Span>, settings: &TraceSettings) -> Result<(), Failure> {
    let (collector, resource) = (&settings.collector, settings.resource.clone());
    let request = tokio::task::spawn_blocking(move || request(spans, resource)).await?;
    match settings.protocol {
        TraceProtocol::Grpc => {
            TraceServiceClient::new(collector.channel().await?).export(collector.grpc_request(request)).await?;
            Ok(())
        }
        TraceProtocol::Http => match collector.post("application/x-protobuf", request.encode_to_vec()).await? {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}").into()),
        },
    }
}

fn request(spans: Vec<Span>, resource: Vec<(String, String)>) -> otlp::ExportTraceServiceRequest {
    let attributes = resource.into_iter().map(|(key, value)| attribute(&key, StringValue(value))).collect();
    let scope = otlp::InstrumentationScope { name: "spillway".into(), version: env!("CARGO_PKG_VERSION").into() };
    let scope_spans = vec![otlp::ScopeSpans { scope: Some(scope), spans: spans.into_iter().map(span).collect() }];
    let resource = Some(otlp::Resource { attributes });
    otlp::ExportTraceServiceRequest { resource_spans: vec![otlp::ResourceSpans { resource, scope_spans }] }
}

fn span(span: Span) -> otlp::Span {
    let text = |key, text: &str| attribute(key, StringValue(text.to_owned()));
    let code = span.outcome.as_ref().map_or_else(tonic::Status::code, |_| tonic::Code::Ok);
    let mut attributes = vec![
        text("rpc.system", "grpc"),
        text("rpc.service", SERVICE_NAME),
        text("rpc.method", "ShouldRateLimit"),
        attribute("rpc.grpc.status_code", IntValue(code as i64)),
        text("spillway.domain", &Escaped(&span.domain).to_string()),
        attribute("spillway.descriptors", IntValue(span.descriptors as i64)),
    ];
    let result = span.outcome.as_ref().map(|&allowed| if allowed { "allowed" } else { "denied" });
    attributes.extend(result.map(|result| text("spillway.result", result)));
    let error = otlp::status::Code::Error.into();
    otlp::Span {
        trace_id: Bytes::copy_from_slice(&span.trace.to_be_bytes()),
        span_id: span_id(fastrand::u64(1..)),
        parent_span_id: span.parent.map(span_id).unwrap_or_default(),
        name: format!("{SERVICE_NAME}/ShouldRateLimit"),
        kind: otlp::span::Kind::Server.into(),
        start_time_unix_nano: nanos(span.start),
        end_time_unix_nano: nanos(span.start + span.duration),
        attributes,
        status: span.outcome.err().map(|status| otlp::Status { message: status.message().into(), code: error }),
    }
}

fn attribute(key: &str, value: Value) -> otlp::KeyValue {
    otlp::KeyValue { key: key.into(), value: Some(otlp::AnyValue { value: Some(value) }) }
}

fn span_id(id: u64) -> Bytes {
    Bytes::copy_from_slice(&id.to_be_bytes())
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::server::traces::{MAX_DOMAIN_BYTES, MAX_QUEUED};

    #[test]
    fn a_full_queue_of_the_largest_spans_fits_in_what_collectors_accept() {
        let largest = |_| Span {
            trace: 1,
            parent: Some(1),
            start: SystemTime::now(),
            duration: Duration::ZERO,
            domain: vec![0xff; MAX_DOMAIN_BYTES],
            descriptors: usize::MAX,
            outcome: Err(crate::limiter::Error::TooManyDescriptors.into()),
        };
        assert!(request((0..MAX_QUEUED).map(largest).collect(), Vec::new()).encoded_len() < 4 << 20);
    }
}
