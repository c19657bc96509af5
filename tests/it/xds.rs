//! Rules by xDS, from a management server written in Python.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::certificates::Authority;
use crate::support::envoy::Bootstrap;
use crate::support::peer::Peer;
use crate::support::redis::Redis;
use crate::support::server::on_any_ports;
use crate::support::{Server, free_port, get, request, spillway, wait_until};

struct ControlPlane {
    port: u16,
    folder: TempDir,
}

impl ControlPlane {
    fn new() -> Self {
        Self { port: free_port(), folder: TempDir::new().unwrap() }
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn publish(&self, version: &str, resources: Value) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, json!({"version": version, "resources": resources}).to_string()).unwrap();
        fs::rename(draft, self.folder.path().join("snapshot")).unwrap();
    }

    fn start(&self, tls_files: &[&str]) -> Peer {
        let (port, snapshot) = (self.port.to_string(), self.folder.path().join("snapshot"));
        Peer::start("management_server", &[&[&port, snapshot.to_str().unwrap()], tls_files].concat())
    }

    fn subscriber(&self, args: &[&str]) -> Server {
        let mut command = spillway();
        command.args(["serve", "--xds-server", &self.address(), "--xds-max-backoff", "100ms"]).args(args);
        Server::launch(on_any_ports(&mut command), TempDir::new().unwrap())
    }
}

fn per_key(count: u32) -> Value {
    let rule = json!({"key": "api_key", "rate_limit": {"unit": "YEAR", "requests_per_unit": count}});
    json!([{"name": "keys", "domain": "edge", "descriptors": [rule]}])
}

fn wait_for_ack(peer: &Peer, version: &str) -> Value {
    peer.wait_for("the rules are accepted", |seen| seen["version_info"] == version && seen["error_detail"].is_null())
}

fn limit(server: &Server) -> Option<u32> {
    let mut answer = server.client().call(request("edge", &["api_key=probe"])).unwrap();
    answer.statuses.remove(0).current_limit.map(|limit| limit.requests_per_unit)
}

fn health(server: &Server) -> u16 {
    get(&server.url("/healthcheck")).0
}

#[test]
#[ignore = "needs envoy, openssl, redis-server and grpcio"]
fn envoy_gateways_environment_works_end_to_end() {
    let (authority, control, redis, metrics_port) =
        (Authority::rsa(), ControlPlane::new(), Redis::start(), free_port());
    let (own, controllers) = (authority.issue("*.envoy-gateway-system"), authority.issue("127.0.0.1"));
    let environment = format!(
        "RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false
         LOG_LEVEL=info USE_STATSD=false FORCE_START_WITHOUT_INITIAL_CONFIG=true
         CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL={xds} CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit
         CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_SERVER_TLS_CACERT={ca}
         CONFIG_GRPC_XDS_CLIENT_TLS_CERT={certificate} CONFIG_GRPC_XDS_CLIENT_TLS_KEY={key}
         GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT={certificate} GRPC_SERVER_TLS_KEY={key}
         GRPC_SERVER_TLS_CA_CERT={ca} REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{redis}
         USE_PROMETHEUS=true PROMETHEUS_ADDR=127.0.0.1:{metrics_port}
         PROMETHEUS_MAPPER_YAML=/etc/statsd-exporter/conf.yaml",
        xds = control.address(),
        ca = authority.ca,
        certificate = own.certificate,
        key = own.key,
        redis = redis.port,
    );
    let mut command = spillway();
    command.envs(environment.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    let server = Server::launch(on_any_ports(&mut command), TempDir::new().unwrap());
    assert_eq!(health(&server), 200, "the probes pass before any rules arrive");

    control.publish("1", per_key(2));
    let peer = control.start(&[&authority.ca, &controllers.certificate, &controllers.key]);
    let ack = wait_for_ack(&peer, "1");
    assert_eq!([&ack["node"]["id"], &ack["peer"][0]], ["envoy-ratelimit", "*.envoy-gateway-system"]);
    assert_eq!(ack["type_url"], "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig");

    let mut bootstrap = Bootstrap::new(server.grpc_port());
    bootstrap.spillway_cluster()["transport_socket"] = authority.envoy_socket(Some(&authority.issue("envoy")), &[]);
    let envoy = bootstrap.start();
    assert_eq!([(); 3].map(|()| envoy.status(&[("x-api-key", b"a")])), [200, 200, 429]);
    wait_until("the bucket is in Redis", || redis.buckets().len() == 1);
    let (_, metrics) = get(&format!("http://127.0.0.1:{metrics_port}/metrics"));
    assert!(metrics.contains("ratelimit_service_rate_limit_over_limit{domain=\"edge\",key1=\"api_key\"} 1\n"));
    assert!(metrics.contains("ratelimit_service_config_load_success 1\n"));
}

#[test]
#[ignore = "needs grpcio"]
fn bad_rules_are_nacked_and_the_last_good_ones_stay() {
    let control = ControlPlane::new();
    control.publish("1", per_key(10));
    let (peer, server) = (control.start(&[]), control.subscriber(&[]));
    wait_for_ack(&peer, "1");

    control.publish("2", json!([per_key(20)[0], {"name": "broken", "domain": "b", "descriptors": [{"value": "v"}]}]));
    let nack = peer.wait_for("the NACK is repeated", |seen| seen["response_nonce"] == "3");
    assert_eq!(nack["version_info"], "1");
    assert!(
        nack["error_detail"]["message"].as_str().unwrap().starts_with("xDS resource broken: this rule has no `key`")
    );
    assert_eq!((limit(&server), health(&server)), (Some(10), 200));
    assert_eq!(server.metric("spillway_rule_reloads_total", &["failure"]), 1.0);

    control.publish("3", per_key(30));
    wait_for_ack(&peer, "3");
    assert_eq!((limit(&server), server.metric("spillway_rule_last_reload_failed", &[])), (Some(30), 0.0));
    control.publish("4", json!([]));
    wait_for_ack(&peer, "4");
    assert_eq!((limit(&server), health(&server)), (None, 200));
}

#[test]
#[ignore = "needs grpcio"]
fn a_restarted_server_is_followed_though_it_reuses_a_version_or_has_none() {
    let control = ControlPlane::new();
    let server = control.subscriber(&["--xds-headers", "x-team=a%20b", "--xds-node-metadata", "zone=west"]);
    assert_eq!(health(&server), 503);
    control.publish("1", per_key(10));
    let peer = control.start(&[]);
    let ack = wait_for_ack(&peer, "1");
    assert_eq!([&ack["headers"]["x-team"], &ack["node"]["metadata"]["zone"]], ["a b", "west"]);
    wait_until("the server is healthy", || health(&server) == 200);

    drop(peer);
    wait_until("the loss shows", || server.metric("spillway_xds_connected", &[]) == 0.0);
    assert_eq!((limit(&server), health(&server)), (Some(10), 200));
    control.publish("1", per_key(20));
    let peer = control.start(&[]);
    wait_for_ack(&peer, "1");
    assert_eq!((limit(&server), server.metric("spillway_xds_connected", &[])), (Some(20), 1.0));

    drop(peer);
    control.publish("", json!([]));
    let _peer = control.start(&[]);
    wait_until("the rules are gone", || limit(&server).is_none());
}

#[test]
#[ignore = "needs grpcio"]
fn every_field_of_a_resource_has_its_effect() {
    let control = ControlPlane::new();
    let limited = |unit: &str, count: u32| json!({"unit": unit, "requests_per_unit": count});
    let rules = json!([
        {"key": "plan", "value": "007", "descriptors": [
            {"key": "user", "detailed_metric": true, "metadata": {"tier": {"rank": 1}}, "rate_limit": limited("WEEK", 5)},
        ]},
        {"key": "closed", "rate_limit": {"unit": "SECOND", "name": "shut"}},
        {"key": "staff", "rate_limit": {"unlimited": true, "replaces": [{"name": "shut"}]}},
        {"key": "trial", "shadow_mode": true, "rate_limit": limited("MONTH", 0)},
        {"key": "quota", "value": "out", "quota_mode": true, "rate_limit": limited("DAY", 0)},
        {"key": "quota", "quota_mode": true, "rate_limit": limited("HOUR", 9)},
    ]);
    control.publish("1", json!([{"domain": "edge", "descriptors": rules}]));
    let (peer, server) = (control.start(&[]), control.subscriber(&[]));
    wait_for_ack(&peer, "1");

    let client = server.client();
    let calls: [&[&str]; 5] =
        [&["closed=a"], &["closed=a", "staff=a"], &["trial=a"], &["quota=out"], &["quota=out", "quota=a"]];
    assert_eq!(calls.map(|call| client.allows("edge", call)), [false, true, true, false, true]);
    let answer = client.call(request("edge", &["plan=007,user=ada"])).unwrap();
    assert_eq!(answer.statuses[0].current_limit.as_ref().unwrap().unit().as_str_name(), "WEEK");
    assert!(format!("{:?}", answer.dynamic_metadata).contains(r#""rank": Value { kind: Some(NumberValue(1.0))"#));
    assert_eq!(server.metric("spillway_decisions_total", &[r#"detail="plan=007,user=ada""#]), 1.0);
}

#[test]
#[ignore = "needs grpcio"]
fn thousands_of_routes_named_as_envoy_gateway_names_them_load_and_match() {
    let route = |number: usize| format!("httproute/default/app-{number}/rule/0/match/0/*");
    let per_address = json!({"key": "remote_address", "rate_limit": {"unit": "YEAR", "requests_per_unit": 1}});
    let any_network = json!({"key": "masked_remote_address", "value": "0.0.0.0/0", "descriptors": [per_address]});
    let rules = (0..2_000).map(route).map(|name| json!({"key": name, "value": name, "descriptors": [any_network]}));
    let control = ControlPlane::new();
    control.publish("1", json!([{"domain": "default/gateway/http", "descriptors": rules.collect::<Vec<_>>()}]));
    let (peer, server) = (control.start(&[]), control.subscriber(&[]));
    wait_for_ack(&peer, "1");
    let descriptor = format!("{0}={0},masked_remote_address=0.0.0.0/0,remote_address=192.0.2.1", route(1_999));
    let client = server.client();
    assert_eq!([(); 2].map(|()| client.allows("default/gateway/http", &[&descriptor])), [true, false]);
    assert!(server.process.log().lines().count() < 50);
}

#[test]
#[ignore = "needs grpcio"]
fn health_can_ask_for_at_least_one_domain() {
    let control = ControlPlane::new();
    control.publish("1", json!([]));
    let (peer, server) = (control.start(&[]), control.subscriber(&["--healthy-when", "nonempty"]));
    wait_for_ack(&peer, "1");
    assert_eq!(health(&server), 503);
    for (version, resources, expected) in [("2", per_key(1), 200), ("3", json!([]), 503)] {
        control.publish(version, resources);
        wait_until("health follows the rules", || health(&server) == expected);
    }
}

#[test]
#[ignore = "needs grpcio"]
fn the_server_must_prove_its_name_and_a_replaced_ca_is_picked_up() {
    let (authority, stale, control) = (Authority::new(), Authority::new(), ControlPlane::new());
    let (own, controllers) = (authority.issue("spillway"), authority.issue("controller.test"));
    control.publish("1", per_key(10));
    let peer = control.start(&[&authority.ca, &controllers.certificate, &controllers.key]);
    let identity = ["--xds-tls-cert", &own.certificate, "--xds-tls-key", &own.key];

    let mut misnamed = control.subscriber(&[&identity[..], &["--xds-tls-ca", &authority.ca]].concat());
    assert!(misnamed.process.wait_for_line("no stream").contains("not valid for name"));
    let trust = ["--xds-tls-ca", &stale.ca, "--xds-tls-name", "controller.test"];
    let mut server = control.subscriber(&[identity, trust].concat());
    assert!(server.process.wait_for_line("no stream").contains("invalid peer certificate"));
    assert_eq!(peer.received(), [""; 0]);
    fs::copy(&authority.ca, &stale.ca).unwrap();
    wait_for_ack(&peer, "1");
    assert_eq!((limit(&misnamed), limit(&server)), (None, Some(10)));
}
