//! Traces, as a collector written in Python receives them.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::certificates::Authority;
use crate::support::envoy::Bootstrap;
use crate::support::peer::Peer;
use crate::support::server::on_any_ports;
use crate::support::{Server, free_port, request, spillway};

const RULES: &str = "{domain: edge, descriptors: [{key: api_key, value: s3cret, rate_limit: {rate: 1/day}}]}";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

/// With its ports for gRPC and HTTP.
fn collector(identity: &[&str]) -> (Peer, u16, u16) {
    let (grpc, http) = (free_port(), free_port());
    (Peer::start("collector", &[&[&*grpc.to_string(), &http.to_string()], identity].concat()), grpc, http)
}

fn is_ours(span: &Value) -> bool {
    span["attributes"]["spillway.domain"].is_string()
}

#[test]
#[ignore = "needs envoy and grpcio"]
fn a_span_continues_envoys_trace_and_holds_no_descriptor_value() {
    let (collector, grpc_port, _) = collector(&[]);
    let url = format!("http://127.0.0.1:{grpc_port}");
    let server = Server::start(RULES, &["--trace-server", &url, "--trace-protocol", "grpc", "--trace-sampling", "0"]);
    let mut bootstrap = Bootstrap::new(server.grpc_port());
    let mut cluster = bootstrap.spillway_cluster().clone();
    cluster["name"] = json!("collector");
    let endpoint = &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"];
    endpoint["address"]["socket_address"]["port_value"] = json!(grpc_port);
    bootstrap.config["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    let flush_at_once = json!({"tracing.opentelemetry.min_flush_spans": 1});
    bootstrap.config["layered_runtime"] = json!({"layers": [{"name": "test", "static_layer": flush_at_once}]});
    bootstrap.connection_manager(0)["tracing"] = json!({"provider": {"name": "otel", "typed_config": {
        "@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig",
        "grpc_service": {"envoy_grpc": {"cluster_name": "collector"}},
    }}});
    let envoy = bootstrap.start();
    let statuses = ["00", "01"].map(|sampled| {
        let parent = format!("00-{TRACE}-b7ad6b7169203331-{sampled}");
        envoy.status(&[("x-api-key", b"s3cret"), ("traceparent", parent.as_bytes())])
    });
    assert_eq!(statuses, [200, 429]);

    let span = collector.wait_for("Spillway's span arrives", is_ours);
    let parent = collector.wait_for("Envoy's span arrives", |envoys| envoys["id"] == span["parent"]);
    assert_eq!([&span["trace"], &parent["trace"]], [TRACE; 2]);
    assert_eq!([&span["kind"], &span["attributes"]["spillway.result"]], ["SPAN_KIND_SERVER", "denied"]);
    let times = [&parent["start"], &span["start"], &span["end"]].map(|time| time.as_u64().unwrap());
    assert!(times.is_sorted(), "{times:?}");
    assert!(!span.to_string().contains("s3cret"));
    assert_eq!(collector.received().into_iter().filter(is_ours).count(), 1, "Envoy did not sample the first");
}

#[test]
#[ignore = "needs grpcio"]
fn the_references_variables_export_over_https_and_the_last_spans_leave_at_exit() {
    let authority = Authority::new();
    let identity = authority.issue("127.0.0.1");
    let ((collector, _, http_port), folder) =
        (collector(&[&identity.certificate, &identity.key]), TempDir::new().unwrap());
    fs::write(folder.path().join("config.yaml"), RULES).unwrap();
    let mut command = spillway();
    command.env("RUNTIME_ROOT", folder.path()).envs([
        ("LOG_LEVEL", "info"),
        ("TRACING_ENABLED", "true"),
        ("TRACING_SERVICE_NAMESPACE", "a,b"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("https://127.0.0.1:{http_port}")),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &authority.ca),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20t0ken"),
    ]);
    let mut server = Server::launch(on_any_ports(&mut command), folder);
    assert!(server.client().allows("edge", &["api_key=s3cret"]));
    server.client().call(request("edge", &[])).unwrap_err();
    server.process.signal(Signal::INT);
    assert!(server.process.wait_for_exit().success());

    let [allowed, invalid] = &collector.received()[..] else { panic!("not two spans") };
    assert_eq!([&allowed["parent"], &allowed["attributes"]["spillway.result"]], ["", "allowed"]);
    assert_ne!(allowed["trace"], invalid["trace"]);
    assert_eq!([&allowed["status"], &invalid["status"]], ["STATUS_CODE_UNSET", "STATUS_CODE_ERROR"]);
    assert_eq!([&allowed["resource"]["service.name"], &allowed["resource"]["service.namespace"]], ["RateLimit", "a,b"]);
    assert_eq!(allowed["headers"]["authorization"], "Bearer t0ken");
    assert!(!server.process.log().contains("t0ken"));
}

#[test]
#[ignore = "needs grpcio"]
fn a_collector_that_is_away_costs_only_spans() {
    let (grpc_port, http_port) = (free_port().to_string(), free_port().to_string());
    let mut server = Server::start(RULES, &["--trace-server", &format!("127.0.0.1:{http_port}")]);
    assert!(server.client().allows("edge", &["a=b"]));
    server.process.wait_for_line("cannot export traces");
    assert_eq!(server.metric("spillway_spans_dropped_total", &[]), 1.0);
    let collector = Peer::start("collector", &[&grpc_port, &http_port]);
    assert!(server.client().allows("edge", &["a=b"]));
    server.process.wait_for_line("exporting traces again");
    assert_eq!(collector.received().len(), 1);
}
