//! `spillway` with no command, in the place of envoyproxy/ratelimit.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, slice};

use tempfile::TempDir;

use crate::support::certificates::Authority;
use crate::support::redis::Redis;
use crate::support::server::on_any_ports;
use crate::support::{Process, Server, free_port, get, request, run, spillway, wait_until};

fn closed(domain: &str) -> String {
    format!("{{domain: {domain}, descriptors: [{{key: k, rate_limit: {{unit: day, requests_per_unit: 0}}}}]}}")
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// With rules under `root`, and `environment` as `NAME=VALUE NAME=VALUE`.
fn ratelimit(root: &TempDir, environment: &str) -> Command {
    let mut command = spillway();
    on_any_ports(&mut command).env("RUNTIME_ROOT", root.path()).env("RUNTIME_SUBDIRECTORY", "ratelimit");
    command.envs(environment.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    command
}

fn start(rules: &str, environment: &str) -> Server {
    let root = TempDir::new().unwrap();
    write(&root.path().join("ratelimit/config/config.yaml"), rules);
    Server::launch(&mut ratelimit(&root, &format!("LOG_LEVEL=info {environment}")), root)
}

#[test]
#[ignore = "needs redis-server"]
fn istios_environment_serves_from_redis_and_logs_no_value_or_password() {
    let (redis, root) = (Redis::with("user limits on >pa55:word ~* +@all"), TempDir::new().unwrap());
    let config = root.path().join("ratelimit/config");
    let rules = "{domain: edge, descriptors: [{key: k, rate_limit: {unit: year, requests_per_unit: 1}}]}";
    write(&config.join("..2027/config.yaml"), rules);
    symlink("..2027", config.join("..data")).unwrap();
    symlink("..data/config.yaml", config.join("config.yaml")).unwrap();
    let environment = format!(
        "LOG_LEVEL=debug USE_STATSD=false RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true HOST=127.0.0.1 PORT=0
         REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{} REDIS_AUTH=limits:pa55:word CACHE_KEY_PREFIX=edge_
         REDIS_PORT=tcp://127.0.0.1:1 GRPC_PORT=tcp://127.0.0.1:1 SPILLWAY_PORT=tcp://127.0.0.1:1",
        redis.port
    );
    let server = Server::launch(&mut ratelimit(&root, &environment), root);
    let client = server.client();
    assert_eq!([(); 2].map(|()| client.allows("edge", &["k=s3cret"])), [true, false]);
    wait_until("the bucket is in Redis", || redis.buckets().iter().any(|key| key.starts_with("edge_")));
    assert!(redis.run::<String>("CLIENT LIST").contains("user=limits"));
    assert!(get(&format!("http://{}/rlconfig", server.address("admin"))).1.starts_with("edge.k: unit=YEAR"));
    let log = server.process.log();
    assert!(!["s3cret", "pa55", "no effect"].iter().any(|text| log.contains(text)), "{log}");
}

#[test]
#[ignore = "needs redis-server"]
fn the_references_forms_for_a_socket_sentinel_and_cluster_reach_redis() {
    let (single, master, cluster) = (Redis::start(), Redis::start(), Redis::cluster(false));
    let sentinel = Redis::with(&format!("sentinel monitor main 127.0.0.1 {} 1\nrequirepass watch", master.port));
    let seeds: Vec<_> = cluster.iter().map(|node| format!("127.0.0.1:{}", node.port)).collect();
    for (environment, holders) in [
        (format!("REDIS_URL={}", single.path("redis.sock").display()), slice::from_ref(&single)),
        (
            format!("REDIS_TYPE=SENTINEL REDIS_URL=main,127.0.0.1:{} REDIS_SENTINEL_AUTH=watch", sentinel.port),
            slice::from_ref(&master),
        ),
        (format!("REDIS_TYPE=CLUSTER REDIS_URL={}", seeds.join(",")), &cluster),
    ] {
        let server = start("{domain: edge, descriptors: [{key: k, rate_limit: {rate: 1/day}}]}", &environment);
        assert!(server.client().allows("edge", &["k=v"]));
        wait_until(&environment, || holders.iter().any(|redis| !redis.buckets().is_empty()));
    }
}

#[test]
#[ignore = "needs openssl and redis-server"]
fn redis_tls_checks_the_server_and_shows_a_client_certificate() {
    let (authority, stranger) = (Authority::rsa(), Authority::new());
    let (ca, own) = (&authority.ca, authority.issue("spillway"));
    let redis = Redis::with(&authority.redis_config("localhost"));
    let connect = |host: &str, trust: String| {
        let environment = format!(
            "REDIS_SOCKET_TYPE=tcp REDIS_URL={host}:{} REDIS_TLS=true {trust}
             REDIS_TLS_CLIENT_CERT={} REDIS_TLS_CLIENT_KEY={}",
            redis.second_port, own.certificate, own.key
        );
        start("{domain: edge, descriptors: [{key: k, rate_limit: {rate: 1/day}}]}", &environment)
    };
    let any_name = |ca: &str| format!("REDIS_TLS_CACERT={ca} REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true");
    for server in [
        connect("localhost", format!("REDIS_TLS_CACERT={ca}")),
        // A CA of its own needs none from the system.
        connect("localhost", format!("REDIS_TLS_CACERT={ca} SSL_CERT_FILE=/dev/null")),
        // Envoy Gateway names no CA, and so relies on the system's.
        connect("localhost", format!("SSL_CERT_FILE={ca}")),
        connect("127.0.0.1", any_name(ca)),
    ] {
        redis.run::<()>("FLUSHALL");
        assert!(server.client().allows("edge", &["k=v"]));
        wait_until("the bucket is in Redis", || !redis.buckets().is_empty());
    }
    connect("127.0.0.1", format!("REDIS_TLS_CACERT={ca}")).process.wait_for_line("TLS failed");
    connect("localhost", any_name(&stranger.ca)).process.wait_for_line("TLS failed");
}

#[test]
fn it_finds_the_files_that_the_reference_finds() {
    let files = ["config/a.yaml", "config/deep/b.txt", "config.yaml", "config.d/d", "other.yaml", "config/.f.yaml"];
    let domains = ["a", "b", "c", "d", "e", "f"];
    for (environment, expected) in [("", "abcd"), ("RUNTIME_WATCH_ROOT=false", "ab")] {
        let root = TempDir::new().unwrap();
        for (file, domain) in files.iter().zip(domains) {
            write(&root.path().join("ratelimit").join(file), &closed(domain));
        }
        let server = Server::launch(ratelimit(&root, environment).env("LOG_LEVEL", "info"), root);
        let client = server.client();
        assert_eq!(domains.into_iter().filter(|domain| !client.allows(domain, &["k=v"])).collect::<String>(), expected);
    }
}

#[test]
fn rules_may_arrive_after_the_start_and_health_can_wait_for_them() {
    let root = TempDir::new().unwrap();
    let file = root.path().join("ratelimit/config/late.yaml");
    let server =
        Server::launch(&mut ratelimit(&root, "LOG_LEVEL=info HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true"), root);
    assert!(server.process.log().contains("there are no rules"));
    assert_eq!(get(&server.url("/healthcheck")).0, 503);
    write(&file, &closed("edge"));
    wait_until("the server is healthy", || get(&server.url("/healthcheck")).0 == 200);
    assert!(!server.client().allows("edge", &["k=v"]));
}

#[test]
fn flags_beat_the_references_variables_which_beat_spillways() {
    for (environment, flags, allowed) in [
        ("SPILLWAY_SHADOW=true", &[][..], true),
        ("SPILLWAY_SHADOW=true SHADOW_MODE=false SPILLWAY_RULES=/no/rules", &[], false),
        ("SHADOW_MODE=false", &["--shadow"], true),
    ] {
        let root = TempDir::new().unwrap();
        write(&root.path().join("ratelimit/config.yaml"), &closed("edge"));
        let server = Server::launch(ratelimit(&root, environment).args(["--log-level", "info"]).args(flags), root);
        assert_eq!(server.client().allows("edge", &["k=v"]), allowed, "{environment}");
    }
}

#[test]
fn serve_ignores_the_references_variables() {
    let root = TempDir::new().unwrap();
    write(&root.path().join("rules.yaml"), &closed("edge"));
    let mut command = ratelimit(&root, "SHADOW_MODE=true BACKEND_TYPE=memcache PORT=none");
    let server = Server::launch(command.args(["serve", "--rules"]).arg(root.path().join("rules.yaml")), root);
    assert!(!server.client().allows("edge", &["k=v"]));
}

#[test]
fn what_has_no_effect_is_named_at_the_default_log_level() {
    let root = TempDir::new().unwrap();
    let mut command = ratelimit(&root, "LOCAL_CACHE_SIZE_IN_BYTES=9 CACHE_KEY_PREFIX=s3cret");
    let mut process = Process::start(command.arg("--quotaRateLimitServiceAddr=s3cret"));
    process.wait_for_line("there are no rules");
    let log = process.log();
    for expected in [
        "ignoring the unknown flag --quotaRateLimitServiceAddr\n",
        "LOCAL_CACHE_SIZE_IN_BYTES has no effect",
        "CACHE_KEY_PREFIX has no effect: REDIS_URL is not set",
        "each replica counts alone",
    ] {
        assert!(log.contains(expected) && !log.contains("s3cret"), "{log}");
    }
}

#[test]
fn what_cannot_be_honoured_stops_it_with_the_variables_name() {
    for (environment, expected) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE asks for Memcached"),
        ("USE_PROMETHEUS=true PROMETHEUS_PATH=metrics", "(--reference-metrics-path is set by PROMETHEUS_PATH)"),
        ("REDIS_URL=127.0.0.1:x", "(--redis is set by REDIS_URL, "),
        (
            "REDIS_URL=127.0.0.1:1 REDIS_TLS=1 REDIS_TLS_CLIENT_CERT=c",
            "(--redis-tls-key is set by REDIS_TLS_CLIENT_KEY)",
        ),
    ] {
        let mut process = Process::start(&mut ratelimit(&TempDir::new().unwrap(), environment));
        assert_eq!(process.wait_for_exit().code(), Some(2));
        assert!(process.log().contains(expected), "{}", process.log());
    }
}

#[test]
fn a_newcomer_is_pointed_to_the_commands() {
    let mut process = Process::start(on_any_ports(&mut spillway()).envs([("PORT", "any"), ("LOG_LEVEL", "loud")]));
    assert_eq!(process.wait_for_exit().code(), Some(2));
    let error = process.log();
    assert!(["spillway serve", "--help", "spillway example"].iter().all(|hint| error.contains(hint)), "{error}");
    assert!(run(&["--help"]).1.contains("Commands:"));
    assert!(run(&["--unknown", "--version"]).1.starts_with("spillway "));
}

#[test]
fn the_references_metrics_have_the_labels_of_its_default_mapper() {
    let limit = "rate_limit: {name: shared, unit: year, requests_per_unit: 5}";
    let rules = format!(
        "{{domain: edge, descriptors: [
           {{key: path, value: /a/b, {limit}}},
           {{key: ip, value: 192.0.2.1, shadow_mode: true, {limit}}},
           {{key: host, value: a.example.com, {limit}}},
           {{key: plan, value: pro, descriptors: [{{key: user, detailed_metric: true, {limit}}}]}},
           {{key: a, descriptors: [{{key: b, descriptors: [{{key: c, {limit}}}, {{key: d, {limit}}}]}}]}}]}}"
    );
    let address = format!("127.0.0.1:{}", free_port());
    let server = start(&rules, &format!("USE_PROMETHEUS=true PROMETHEUS_ADDR={address} PROMETHEUS_PATH=/stats"));
    let client = server.client();
    for descriptor in
        ["path=/a/b", "ip=192.0.2.1", "host=a.example.com", "plan=pro,user=x:\"y", "a=1,b=1,c=1", "a=1,b=1,d=1"]
    {
        (0..7).for_each(|_| drop(client.call(request("edge", &[descriptor])).unwrap()));
    }
    client.call(request("edge", &[])).unwrap_err();

    assert_eq!(get(&format!("http://{address}/metrics")).0, 404);
    let (_, text) = get(&format!("http://{address}/stats"));
    for expected in [
        r#"rate_limit_total_hits{domain="edge",key1="path_/a/b"} 7"#,
        r#"rate_limit_within_limit{domain="edge",key1="path_/a/b"} 5"#,
        r#"rate_limit_near_limit{domain="edge",key1="path_/a/b"} 1"#,
        r#"rate_limit_over_limit{domain="edge",key1="ip_192_0_2_1"} 2"#,
        r#"rate_limit_shadow_mode{domain="edge",key1="ip_192_0_2_1"} 2"#,
        r#"rate_limit_total_hits{domain="edge",key1="host_a",key2="example"} 7"#,
        r#"rate_limit_total_hits{domain="edge",key1="plan_pro",key2="user_x_\"y"} 7"#,
        r#"rate_limit_total_hits{domain="edge",key1="a",key2="b"} 14"#,
        r#"total_requests{grpc_method="ShouldRateLimit"} 43"#,
        r#"response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="+Inf"} 42"#,
        r#"response_time_seconds_count{grpc_method="ShouldRateLimit"} 42"#,
        r#"should_rate_limit_error{err_type="service_error"} 1"#,
        "config_load_success 1",
        "config_load_error 0",
    ] {
        assert!(text.contains(&format!("\nratelimit_service_{expected}\n")), "no {expected} in:\n{text}");
    }
    assert!(text.contains("\nspillway_requests_total{"));
}

#[test]
fn the_references_hit_counters_weigh_each_descriptor_by_its_cost() {
    let rules = "{domain: llm, descriptors: [{key: k, rate_limit: {unit: year, requests_per_unit: 1000}}]}";
    let address = format!("127.0.0.1:{}", free_port());
    let server = start(rules, &format!("USE_PROMETHEUS=true PROMETHEUS_ADDR={address}"));
    let client = server.client();
    for cost in [0, 700, 150, 400, 0, 30] {
        let mut call = request("llm", &["k=v"]);
        call.descriptors[0].hits_addend = Some(cost);
        client.call(call).unwrap();
    }
    let (_, text) = get(&format!("http://{address}/metrics"));
    for (kind, hits) in [("total_hits", 1280), ("within_limit", 850), ("near_limit", 200), ("over_limit", 280)] {
        let expected = format!("ratelimit_service_rate_limit_{kind}{{domain=\"llm\",key1=\"k\"}} {hits}\n");
        assert!(text.contains(&expected), "no {expected} in:\n{text}");
    }
}
