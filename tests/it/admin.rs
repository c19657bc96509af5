//! The admin API, `inspect` and `reset`, against a running server.

mod access;
mod logs;
mod page;
mod redis;

use std::fs;

use serde_json::{Value, json};
use spillway::proto::common::rate_limit_descriptor::RateLimitOverride;

use crate::support::{Server, get, http, request, run, wait_until};

/// Nothing here refills a token while a test runs.
const RULES: &str = "domain: edge
descriptors:
  - key: user
    rate_limit: {name: per-user, rate: 1/day, burst: 2}
  - key: plan
    value: pro
    descriptors:
      - key: api_key
        rate_limits:
          - {name: burst, rate: 1/day, burst: 3, overdraft: true}
          - {name: yearly, requests_per_unit: 10, unit: year}
  - key: path
    value: /files/*
    share_threshold: true
    shadow_mode: true
    rate_limit: {rate: 1/day, burst: 1}
  - key: internal
    rate_limit: {unlimited: true}
";

fn url(server: &Server, path: &str) -> String {
    format!("http://127.0.0.1:{}{path}", server.address("admin").rsplit(':').next().unwrap())
}

fn read(server: &Server, path: &str) -> Value {
    let (status, body) = get(&url(server, path));
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Runs `inspect` or `reset`: the exit code, and all that it printed.
fn command(server: &Server, name: &str, args: &[&str]) -> (i32, String) {
    let (code, out, err) = run(&[&[name, "--admin-addr", server.address("admin")], args].concat());
    (code, out + &err)
}

/// Returns how many of the calls were allowed.
fn send(server: &Server, descriptor: &str, calls: usize) -> usize {
    let client = server.client();
    (0..calls).filter(|_| client.allows("edge", &[descriptor])).count()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
fn assert_says((code, text): (i32, String), expected_code: i32, phrases: &[&str]) {
    assert!(code == expected_code && phrases.iter().all(|phrase| text.contains(phrase)), "{code}: {text}");
}

#[test]
fn inspecting_spends_nothing_and_counts_in_no_metric() {
    let server = Server::start(RULES, &[]);
    assert_says(command(&server, "inspect", &["edge", "user=ann"]), 0, &["per-user: 1 per day", "  2 of 2 left ("]);
    assert_eq!(server.metric("spillway_buckets", &[]), 0.0);
    send(&server, "user=ann", 1);
    for _ in 0..3 {
        assert_says(command(&server, "inspect", &["edge", "user=ann"]), 0, &["1 of 2 left, full in"]);
    }
    assert_says(command(&server, "reset", &["edge", "user=bob"]), 0, &["reset to 2"]);
    assert_says(command(&server, "inspect", &["edge", "usr=ann"]), 1, &["did you mean `user`?"]);
    assert_eq!(server.metric("spillway_decisions_total", &[]), 1.0);
    assert_eq!(server.metric("spillway_unmatched_total", &[]), 0.0);
    assert_eq!(send(&server, "user=ann", 3), 1);
    assert_says(command(&server, "inspect", &["edge", "user=ann"]), 0, &["0 of 2 left, next token in"]);
}

/// Runs against each store.
fn assert_reset_clears_the_deepest_debt_of_each_stacked_limit(server: &Server) {
    let (key, other) = ("plan=pro,api_key=k1", "plan=pro,api_key=k2");
    let mut report = request("edge", &[key]);
    report.descriptors[0].hits_addend = Some(u64::MAX);
    for _ in 0..2 {
        server.client().call(report.clone()).unwrap();
    }
    assert_eq!((send(server, key, 1), send(server, other, 4)), (0, 3));
    assert_says(command(server, "inspect", &["edge", key]), 0, &["0 of 3 left and 3 owed", "0 of 10 left and 9007"]);
    assert_says(command(server, "reset", &["edge", key]), 0, &["reset to 3; it had 0 of 3", "reset to 10"]);
    assert_says(command(server, "inspect", &["edge", key]), 0, &["  3 of 3 left (", "  10 of 10 left ("]);
    assert_eq!((send(server, key, 4), send(server, other, 1)), (3, 0));
}

#[test]
fn reset_clears_the_deepest_debt_of_each_stacked_limit() {
    assert_reset_clears_the_deepest_debt_of_each_stacked_limit(&Server::start(RULES, &[]));
}

#[test]
fn a_bucket_that_only_an_override_limits_is_found_by_what_the_denied_list_shows() {
    let server = Server::start(RULES, &[]);
    let mut call = request("edge", &[r"team=a\,b\xff"]);
    const YEAR: i32 = 6;
    call.descriptors[0].limit = Some(RateLimitOverride { requests_per_unit: 1, unit: YEAR, unit_multiplier: Some(2) });
    for _ in 0..2 {
        server.client().call(call.clone()).unwrap();
    }
    let row = &read(&server, "/api/denied")["denied"][0];
    let [limit, domain, descriptor, bucket] =
        ["override", "domain", "descriptor", "bucket"].map(|field| row[field].as_str().unwrap());
    assert_says(command(&server, "reset", &["--override", limit, domain, descriptor]), 0, &["had 0 of 1", bucket]);
    let question = json!({"domain": domain, "descriptor": descriptor, "override": limit}).to_string();
    let explained = http().post(url(&server, "/api/explain")).content_type("application/json").send(question);
    let explained = explained.unwrap().body_mut().read_to_string().unwrap();
    assert!(explained.contains(&format!("the override applies: {limit}")), "{explained}");
    for limit in ["5/Minute", "5/s", "5/10m"] {
        assert_says(command(&server, "inspect", &["--override", limit, domain, descriptor]), 0, &["5 of 5 left"]);
    }
    assert_says(command(&server, "inspect", &["--override", "5", domain, descriptor]), 2, &["such as 100/minute"]);
}

#[test]
fn the_commands_say_what_is_wrong_and_work_over_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(RULES, &["--admin-addr", &format!("unix:{}/admin", folder.path().display())]);
    assert_eq!(command(&server, "reset", &["edge", "internal=1"]), (0, "unlimited\n".into()));
    assert_says(command(&server, "reset", &["egde", "user=ann"]), 1, &["no limit applies", "did you mean `edge`?"]);
    let missing = format!("unix:{}/missing", folder.path().display());
    for (address, cause) in [(server.address("http"), "is not an admin listener"), (&missing, "no answer from")] {
        let (code, _, error) = run(&["reset", "--admin-addr", address, "edge", "user=ann"]);
        assert_says((code, error), 2, &[cause, "--admin-addr"]);
    }
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let server = Server::start(RULES, &[]);
    for (kind, body, status, cause) in [
        ("application/json", r#"{"domain": "edge", "descriptor": "user"}"#, 400, "is not key=value"),
        ("application/json", r#"{"domain": "edge"}"#, 422, "missing field `descriptor`"),
        ("text/plain", r#"{"domain": "edge", "descriptor": "user=ann"}"#, 415, "application/json"),
    ] {
        let mut response = http().post(url(&server, "/api/reset")).content_type(kind).send(body).unwrap();
        assert_says(
            (response.status().as_u16().into(), response.body_mut().read_to_string().unwrap()),
            status,
            &[cause],
        );
    }
    let (status, body) = get(&url(&server, "/api/rules?sort=size"));
    assert_says((status.into(), body), 400, &["deny_share"]);
    assert_eq!(get(&url(&server, "/api/reset")).0, 405);
}

#[test]
fn denied_buckets_are_ranked_with_exact_counts() {
    let server = Server::start(RULES, &[]);
    let long = format!("user={}", "x".repeat(60 << 10));
    for (descriptor, calls) in
        [("user=ann", 5), ("user=bob", 42), ("path=/files/a", 3), ("path=/files/b", 5), (&long, 3)]
    {
        send(&server, descriptor, calls);
    }
    let denied = &read(&server, "/api/denied")["denied"];
    assert_eq!(column(denied, "count"), json!([40, 7, 3, 1]));
    assert_eq!(column(denied, "descriptor"), json!(["user=bob", "path=/files/b", "user=ann", long[..261]]));
    assert_eq!(column(denied, "rule"), json!(["per-user", "path=/files/*", "per-user", "per-user"]));
    assert_eq!(column(denied, "shadow"), json!([false, true, false, false]));
    assert_eq!(column(denied, "truncated"), json!([false, false, false, true]));
    assert_eq!(column(denied, "estimated"), json!([false, false, false, false]));
    assert!(denied[0]["diagnosis"].as_str().unwrap().contains("rules.yaml:3"), "{denied}");
}

#[test]
fn unmatched_descriptors_come_with_the_diagnosis_of_explain() {
    let server = Server::start(RULES, &[]);
    send(&server, "plan=Pro,api_key=k", 2);
    send(&server, "usr=ann", 1);
    let unmatched = &read(&server, "/api/unmatched")["unmatched"];
    assert_eq!(column(unmatched, "count"), json!([2, 1]));
    let example = &unmatched[0]["examples"][0];
    assert!(example["cause"].as_str().unwrap().contains("letter case"), "{example}");
    let (_, explained, _) =
        run(&["explain", "--rules", server.rule_file().to_str().unwrap(), "edge", "plan=Pro,api_key=k"]);
    assert!(example["diagnosis"].as_str().unwrap().lines().all(|line| explained.contains(line)), "{explained}");
}

#[test]
fn rules_are_listed_with_their_source_traffic_and_the_last_reload_error() {
    let server = Server::start(RULES, &[]);
    send(&server, "plan=pro,api_key=k", 5);
    let listing = read(&server, "/api/rules?filter=PRO+api&sort=denied&limit=1");
    let limit = &listing["limits"][0];
    assert_eq!((&listing["matching"], column(&listing["limits"], "name")), (&json!(2), json!(["burst"])));
    assert_eq!(limit["source"], format!("{}:8", server.rule_file().display()));
    assert_eq!(limit["total"], json!({"allowed": 3, "denied": 2}));

    fs::write(server.rule_file(), RULES.replace("burst: 2", "brust: 2")).unwrap();
    let state = || read(&server, "/api/rules")["rules"].take();
    wait_until("the reload fails", || state()["last_error"]["message"].to_string().contains("brust"));
    assert_eq!(state()["loaded_at"], listing["rules"]["loaded_at"]);
    fs::write(server.rule_file(), RULES.replace("burst: 2", "burst: 9")).unwrap();
    wait_until("the reload succeeds", || state()["last_error"].is_null());
    assert!(state()["loaded_at"].as_str() > listing["rules"]["loaded_at"].as_str());
}

#[test]
fn rlconfig_lists_each_limit_on_a_line() {
    let expected = "\
edge.user: unit=DAY requests_per_unit=1, burst: 2, shadow_mode: false, quota_mode: false
edge.plan_pro.api_key: unit=DAY requests_per_unit=1, burst: 3, shadow_mode: false, quota_mode: false
edge.plan_pro.api_key: unit=YEAR requests_per_unit=10, shadow_mode: false, quota_mode: false
edge.path_/files/*: unit=DAY requests_per_unit=1, burst: 1, shadow_mode: true, quota_mode: false
edge.internal: unit=UNKNOWN requests_per_unit=0, unlimited: true, shadow_mode: false, quota_mode: false
";
    let server = Server::start(RULES, &[]);
    assert_eq!(get(&url(&server, "/rlconfig")), (200, expected.into()));
}
