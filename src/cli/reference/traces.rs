//! OpenTelemetry's variables, which envoyproxy/ratelimit's exporter reads. In each pair the one for traces wins.

use super::forms;
use super::table::Values;
use super::variables::Variables;

type Names = &'static [&'static str];

pub const ENDPOINT_AND_INSECURE: Names = &[
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_INSECURE",
    "OTEL_EXPORTER_OTLP_INSECURE",
];
pub const HEADERS: Names = &["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];
pub const CA: Names = &["OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE"];
pub const CERTIFICATE: Names =
    &["OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"];
pub const KEY: Names = &["OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "OTEL_EXPORTER_OTLP_CLIENT_KEY"];

pub fn either(set: &Variables, pair: Names) -> Values {
    pair.iter().filter_map(|name| set.read(name, forms::text).transpose()).take(1).collect()
}

pub fn server(set: &Variables) -> Values {
    let (endpoints, insecure) = ENDPOINT_AND_INSECURE.split_at(2);
    let is_grpc = set.word("TRACING_EXPORTER_PROTOCOL")?.as_deref() == Some("grpc");
    let default = if is_grpc { "localhost:4317" } else { "localhost:4318" };
    let endpoint = either(set, endpoints)?.pop().unwrap_or_else(|| default.to_owned());
    let is_insecure = insecure.iter().find(|name| set.is_set(name)).map_or(Ok(false), |name| set.is_on(name))?;
    let (scheme, rest) = endpoint.split_once("://").unwrap_or(("https", &endpoint));
    let scheme = if is_insecure { "http" } else { scheme };
    // The endpoint for all signals is a base, under which each has its path.
    let is_base = !is_grpc && !set.is_set(endpoints[0]);
    let location = if is_base { &format!("{}/v1/traces", rest.trim_end_matches('/')) } else { rest };
    Ok(vec![format!("{scheme}://{location}")])
}

pub fn resource(set: &Variables) -> Values {
    let mut attributes = Vec::from_iter(set.read("OTEL_RESOURCE_ATTRIBUTES", forms::text)?);
    for (attribute, value) in [
        ("service.name", set.text("TRACING_SERVICE_NAME")?.or(Some("RateLimit"))),
        ("service.namespace", set.text("TRACING_SERVICE_NAMESPACE")?),
        ("service.instance.id", set.text("TRACING_SERVICE_INSTANCE_ID")?),
    ] {
        attributes.extend(value.map(|value| forms::pair(attribute, value)));
    }
    Ok(vec![attributes.join(",")])
}
