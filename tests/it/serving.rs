//! The server's interfaces, start-up and shutdown.

use rustix::process::Signal;
use serde_json::{Value, json};
use spillway::proto::common::rate_limit_descriptor::{Entry, RateLimitOverride};
use spillway::proto::rls::rate_limit_response::{Code, rate_limit::Unit};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

use crate::support::server::on_any_ports;
use crate::support::{Client, Process, Server, get, http, request, run, spillway, wait_until};

pub const RULES: &str = "
domain: edge
descriptors:
  - key: user
    rate_limit: {name: per-user, rate: 1/hour, burst: 2}
    metadata: {tier: free}
  - key: user
    value: root
    rate_limit: {unlimited: true}
  - key: tenant
    detailed_metric: true
    rate_limit: {rate: 1/hour, burst: 2}
";

fn grpc_health(client: &Client) -> ServingStatus {
    let mut health = HealthClient::new(client.channel.clone());
    client.runtime.block_on(health.check(HealthCheckRequest::default())).unwrap().into_inner().status()
}

fn post_json(server: &Server, body: &str) -> (u16, Option<String>, String) {
    let mut response = http().post(server.url("/json")).send(body).unwrap();
    let retry_after = response.headers().get("retry-after").map(|value| value.to_str().unwrap().to_owned());
    (response.status().as_u16(), retry_after, response.body_mut().read_to_string().unwrap())
}

#[test]
fn ask_reports_the_answer_in_words_and_in_its_exit_code() {
    let server = Server::start(RULES, &[]);
    let ask = |args: &[&str]| run(&[&["ask", "--grpc-addr", server.address("grpc")], args].concat());
    let (code, out, _) = ask(&["--cost", "2", "edge", "user=ada", "user=root", "other=x"]);
    let expected = "allowed (OK)\n  user=ada: 0 left, 1 per hour (per-user), resets in 7200s\n  user=root: unlimited\n  \
                    other=x: no limit applies; `spillway explain` says why\n";
    assert_eq!((code, &*out), (0, expected));
    let (code, out, _) = ask(&["edge", "user=ada"]);
    assert!(code == 1 && out.starts_with("denied") && out.contains("retry-after: "), "{out}");
    let (code, _, error) = ask(&["", "user=ada"]);
    assert!(code == 2 && error.contains("no domain"), "{error}");
    let (code, _, error) = run(&["ask", "--grpc-addr", "127.0.0.1", "edge", "user=ada"]);
    assert!(code == 2 && error.contains("HOST:PORT"), "{error}");
}

#[test]
fn a_bad_start_gets_one_line_with_the_cause() {
    let server = Server::start(RULES, &[]);
    let rules = server.rule_file().display().to_string();
    for (args, cause) in [
        (&["--rules", &rules, "--grpc-addr", server.address("grpc")][..], "in use"),
        (&["--rules", &rules, "--threads", "0"], "--threads"),
        (&["--rules", &rules, "--grpc-addr", "8081"], "HOST:PORT"),
        (&["--rules", &rules, "--grpc-addr", "unix:"], "unix:PATH"),
        (&["--rule", &rules], "--rules"),
        (&[], "spillway example"),
    ] {
        let mut process = Process::start(on_any_ports(spillway().arg("serve").args(args)));
        assert_eq!(process.wait_for_exit().code(), Some(2));
        assert!(process.log().contains(cause) && process.log().lines().count() == 1, "{}", process.log());
    }
}

#[test]
fn flags_are_variables_too_and_logs_can_be_json() {
    let mut command = spillway();
    command.arg("serve").envs([
        ("SPILLWAY_RULES", "config"),
        ("SPILLWAY_LOG_FORMAT", "json"),
        ("SPILLWAY_SHADOW", "1"),
    ]);
    let line: Value =
        serde_json::from_str(&Process::start(on_any_ports(&mut command)).wait_for_line("serving")).unwrap();
    assert_eq!((&line["level"], &line["rules"]), (&json!("INFO"), &json!("1 domain, 4 limits")));
}

#[test]
fn an_answer_carries_the_limit_headers_and_metadata() {
    let server = Server::start(RULES, &["--response-headers"]);
    let mut call = request("edge", &["user=ada"]);
    call.descriptors[0].limit = Some(RateLimitOverride { requests_per_unit: 1, unit: 3, unit_multiplier: Some(5) });
    let allowed = server.client().call(call.clone()).unwrap();
    let limit = allowed.statuses[0].current_limit.as_ref().unwrap();
    assert_eq!((limit.requests_per_unit, limit.unit(), limit.unit_multiplier), (1, Unit::Hour, Some(5)));
    let headers: Vec<_> =
        allowed.response_headers_to_add.iter().map(|header| format!("{}: {}", header.key, header.value)).collect();
    assert_eq!(headers, ["RateLimit-Limit: 1", "RateLimit-Remaining: 0", "RateLimit-Reset: 18000"]);
    assert_eq!(allowed.dynamic_metadata.unwrap().fields.keys().collect::<Vec<_>>(), ["metadata"]);

    let denied = server.client().call(call).unwrap();
    assert_eq!(denied.overall_code(), Code::OverLimit);
    assert_eq!(denied.dynamic_metadata.unwrap().fields, [("rule".to_owned(), "per-user".into())].into());
}

#[test]
fn only_calls_that_are_empty_or_too_large_are_refused() {
    let server = Server::start(RULES, &[]);
    let client = server.client();
    let with_value = |length| {
        let mut call = request("edge", &["user="]);
        call.descriptors[0].entries[0].value = vec![0xff; length].into();
        call
    };
    let mut many_entries = request("edge", &[""]);
    many_entries.descriptors[0].entries = vec![Entry::default(); 70_000];
    let many = |count| request("edge", &vec!["other=x"; count]);
    for call in [request("", &["user=a"]), many(0), many(1_025), many(100_000), many_entries, with_value(4 << 20)] {
        assert_eq!(client.call(call).unwrap_err().code(), tonic::Code::InvalidArgument);
    }
    for call in [request("edge", &[""]), request("\u{ff}", &["user="]), many(1_024), with_value((4 << 20) - 100)] {
        assert_eq!(client.call(call).unwrap().overall_code(), Code::Ok);
    }
}

#[test]
fn json_answers_200_then_429_with_retry_after() {
    let server = Server::start(RULES, &[]);
    let body = r#"{"domain": "edge", "hits_addend": 2, "descriptors": [{"entries": [{"key": "user", "value": "é"}]}]}"#;
    let (status, retry_after, answer) = post_json(&server, body);
    assert_eq!((status, retry_after), (200, None));
    let limit = json!({"requestsPerUnit": 1, "unit": "HOUR", "name": "per-user"});
    let statuses = json!([{"code": "OK", "currentLimit": limit, "durationUntilReset": "7200s"}]);
    let expected =
        json!({"overallCode": "OK", "statuses": statuses, "dynamicMetadata": {"metadata": {"tier": "free"}}});
    assert_eq!(serde_json::from_str::<Value>(&answer).unwrap(), expected);

    let (status, retry_after, _) = post_json(&server, body);
    assert!(status == 429 && (7_100..=7_200).contains(&retry_after.unwrap().parse::<u32>().unwrap()));
    assert!(!server.client().allows("edge", &["user=é"]));
    for bad in ["", "{}", r#"{"domian": "edge"}"#, &format!("{body} x")] {
        assert_eq!(post_json(&server, bad).0, 400, "{bad}");
    }
    let from_a_page = http().post(server.url("/json")).header("origin", "http://example.test").send(body).unwrap();
    assert_eq!(from_a_page.status(), 403);
}

#[test]
fn reflection_shows_values_as_text() {
    let server = Server::start(RULES, &[]);
    let client = server.client();
    let symbol = "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor".to_owned();
    let question = ServerReflectionRequest {
        message_request: Some(MessageRequest::FileContainingSymbol(symbol)),
        host: String::new(),
    };
    let answer = client.runtime.block_on(async {
        let mut reflection = ServerReflectionClient::new(client.channel.clone());
        let mut answers =
            reflection.server_reflection_info(futures_util::stream::iter([question])).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().message_response.unwrap()
    });
    let tonic_reflection::pb::v1::server_reflection_response::MessageResponse::FileDescriptorResponse(files) = answer
    else {
        panic!("{answer:?}")
    };
    let file: prost_types::FileDescriptorProto = prost::Message::decode(&files.file_descriptor_proto[0][..]).unwrap();
    let types: Vec<_> =
        file.message_type[0].nested_type[0].field.iter().map(|field| field.r#type().as_str_name()).collect();
    assert_eq!(types, ["TYPE_STRING"; 2]);
}

#[test]
fn request_values_reach_labels_only_where_asked_escaped_and_capped() {
    let server = Server::start(RULES, &[]);
    let client = server.client();
    client.allows("edge", &["user=secret", "other=secret", r#"tenant=a"\x0a\xff"#]);
    client.allows("secret", &["user=ada"]);
    let tenants: Vec<_> = (0..1_010).map(|number| format!("tenant={number}")).collect();
    client.allows("edge", &tenants.iter().map(String::as_str).collect::<Vec<_>>());

    assert!(!get(&server.url("/metrics")).1.contains("secret"));
    assert_eq!(server.metric("spillway_decisions_total", &[r#"detail="tenant=a\"\\x0a\\xff""#]), 1.0);
    assert_eq!(server.metric("spillway_decisions_total", &[r#"detail="(other)""#]), 11.0);
    assert_eq!(server.metric("spillway_unmatched_total", &[r#"domain="edge""#]), 1.0);
    assert_eq!(server.metric("spillway_unmatched_total", &[r#"domain="(unknown)""#]), 1.0);
    assert_eq!(server.metric("spillway_buckets", &[]), 1_012.0);
    assert_eq!(server.metric("spillway_decision_duration_seconds_count", &[]), 3.0);
}

#[test]
fn sigterm_serves_on_unhealthy_and_ctrl_c_does_not_wait() {
    let mut server = Server::start(RULES, &["--drain-delay", "1h"]);
    let client = server.client();
    assert_eq!((get(&server.url("/healthcheck")).0, grpc_health(&client)), (200, ServingStatus::Serving));
    server.process.signal(Signal::TERM);
    server.process.wait_for_line("draining");
    assert_eq!((get(&server.url("/healthcheck")).0, grpc_health(&client)), (503, ServingStatus::NotServing));
    assert!(server.client().allows("edge", &["user=ada"]));
    drop(client);
    server.process.signal(Signal::INT);
    assert!(server.process.wait_for_exit().success());
}

#[test]
fn a_health_watch_does_not_hold_up_the_exit() {
    let mut server = Server::start(RULES, &["--drain-delay", "0s"]);
    let client = server.client();
    client.runtime.block_on(async {
        let watch = HealthClient::new(client.channel.clone()).watch(HealthCheckRequest::default()).await;
        let mut watch = watch.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        server.process.signal(Signal::TERM);
        while let Ok(Some(news)) = watch.message().await {
            assert_eq!(news.status(), ServingStatus::NotServing);
        }
    });
    let stopped =
        client.runtime.block_on(client.runtime.spawn_blocking(move || server.process.wait_for_line("stopped")));
    assert!(stopped.unwrap().contains("unfinished_connections=0"));
}

#[test]
fn either_signal_ends_a_start_that_is_stuck_reading_rules() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("rules");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Process::start(on_any_ports(spillway().args(["serve", "--rules"]).arg(&pipe)));
        // This returns once the server has opened the other end.
        let _writer = std::fs::File::create(&pipe).unwrap();
        server.signal(signal);
        assert!(server.wait_for_exit().success());
    }
}

#[test]
fn a_bad_variable_is_named_unless_its_flag_was_typed() {
    for (args, is_named) in [(&[][..], true), (&["--max-buckets", "many"], false)] {
        let output = spillway().arg("serve").args(args).env("SPILLWAY_MAX_BUCKETS", "").output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains("--max-buckets") && error.contains("SPILLWAY_MAX_BUCKETS") == is_named, "{error}");
    }
}

#[test]
fn a_held_call_is_answered_before_the_server_exits() {
    let rules = "{domain: edge, descriptors: [{key: user, rate_limit: {rate: 1/2s, burst: 1, max_delay: 5s}}]}";
    let mut server = Server::start(rules, &["--drain-delay", "0s"]);
    let client = server.client();
    let calls = std::thread::spawn(move || [(); 2].map(|()| client.allows("edge", &["user=ada"])));
    wait_until("both calls arrive", || server.metric("spillway_requests_total", &["allowed"]) == 2.0);
    server.process.signal(Signal::TERM);
    assert_eq!(calls.join().unwrap(), [true, true]);
    assert!(server.process.wait_for_exit().success());
}

#[test]
fn a_unix_socket_serves_even_after_a_kill_left_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("unix:{}/grpc.sock", folder.path().display());
    for _ in 0..2 {
        let _server = Server::start(RULES, &["--grpc-addr", &address]);
        assert_eq!(run(&["ask", "--grpc-addr", &address, "edge", "user=ada"]).0, 0);
    }
}
