//! Spillway behind a real Envoy.

use std::fs;

use serde_json::json;

use crate::support::envoy::Bootstrap;
use crate::support::{Envoy, Server, wait_until};

const PER_KEY: &str = "{domain: edge, descriptors: [{key: api_key, rate_limit: {rate: 1/day, burst: 2}}]}";

fn behind_envoy(rules: &str) -> (Server, Envoy) {
    let server = Server::start(rules, &[]);
    let envoy = Bootstrap::new(server.grpc_port()).start();
    (server, envoy)
}

fn header(response: &http::Response<ureq::Body>, name: &str) -> Option<String> {
    response.headers().get(name).map(|value| value.to_str().unwrap().to_owned())
}

#[test]
#[ignore = "needs envoy"]
fn the_example_gives_200s_then_429s_with_headers_and_follows_an_edit() {
    // The example's own rate would refill while a slow machine ran the test.
    let example = fs::read_to_string("config/example.yaml").unwrap().replace("10/min", "10/day");
    let (server, envoy) = behind_envoy(&example);
    for remaining in (0..5).rev() {
        let response = envoy.get("/", &[]);
        assert_eq!(response.status(), 200);
        assert_eq!(header(&response, "x-ratelimit-limit").unwrap(), r#"10, 10;w=86400;name="per-ip""#);
        assert_eq!(header(&response, "x-ratelimit-remaining").unwrap(), remaining.to_string());
        assert_eq!(header(&response, "retry-after"), None);
    }
    let response = envoy.get("/", &[]);
    assert_eq!(response.status(), 429);
    assert_eq!(header(&response, "x-ratelimit-remaining").unwrap(), "0");
    assert_eq!(header(&response, "retry-after"), header(&response, "x-ratelimit-reset"));
    assert!((8_600..=8_640).contains(&header(&response, "retry-after").unwrap().parse::<u32>().unwrap()));

    fs::write(server.rule_file(), example.replacen("burst: 5", "burst: 7", 1)).unwrap();
    wait_until("the edit loads", || server.metric("spillway_rule_reloads_total", &["success"]) == 1.0);
    assert_eq!([(); 3].map(|()| envoy.status(&[])), [200, 200, 429]);
    assert_eq!(server.metric("spillway_requests_total", &[r#"domain="edge""#, "allowed"]), 7.0);
    assert_eq!(server.metric("spillway_decisions_total", &[r#"rule="per-ip""#, r#"result="denied""#]), 2.0);
}

#[test]
#[ignore = "needs envoy"]
fn odd_header_values_are_limited_like_any_other() {
    let (_server, envoy) = behind_envoy(PER_KEY);
    for key in [&b"abc\xff"[..], b"abc\xfe", b"", &[b'a'; 60_000], &[b'a'; 60_001]] {
        assert_eq!([(); 3].map(|()| envoy.status(&[("x-api-key", key)])), [200, 200, 429]);
    }
}

#[test]
#[ignore = "needs envoy"]
fn a_token_budget_reported_afterwards_holds_for_a_bucket_and_for_a_window() {
    for limit in ["{rate: 1000/day}", "{requests_per_unit: 1000, unit: year}"] {
        let server =
            Server::start(&format!("{{domain: edge, descriptors: [{{key: user, rate_limit: {limit}}}]}}"), &[]);
        let mut bootstrap = Bootstrap::new(server.grpc_port());
        let actions = json!([{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]);
        bootstrap.filter()["rate_limits"] = json!([
            {"actions": actions, "hits_addend": {"number": 0}},
            {"actions": actions, "hits_addend": {"format": "%RESP(x-cost)%"}, "apply_on_stream_done": true},
        ]);
        bootstrap.connection_manager(1)["route_config"]["response_headers_to_add"] =
            json!([{"header": {"key": "x-cost", "value": "400"}}]);
        let envoy = bootstrap.start();
        for spent in [400.0, 800.0, 1200.0] {
            assert_eq!(envoy.status(&[("x-user", b"ada")]), 200, "{limit}");
            wait_until("the usage is reported", || server.metric("spillway_tokens_spent_total", &[]) == spent);
        }
        assert_eq!(envoy.status(&[("x-user", b"ada")]), 429, "{limit}");
    }
}
