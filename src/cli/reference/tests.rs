use super::table::{Row, TABLE};
use super::*;

fn translate(environment: &str) -> Result<Translation, String> {
    let variables = environment.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect();
    Translation::new(&variables).map_err(|refusal| refusal.to_string())
}

fn flags(environment: &str) -> Vec<String> {
    let arguments = translate(environment).unwrap().arguments(&serve_command());
    arguments.into_iter().map(|argument| argument.into_string().unwrap()).collect()
}

/// The flags that differ from those of an empty environment.
fn added(environment: &str) -> String {
    let defaults = flags("");
    flags(environment).into_iter().filter(|flag| !defaults.contains(flag)).collect::<Vec<_>>().join(" ")
}

fn warnings(environment: &str) -> Vec<String> {
    translate(environment).unwrap().warnings().collect()
}

fn rows() -> impl Iterator<Item = &'static Row> {
    TABLE.iter().flat_map(|section| section.rows)
}

#[test]
fn every_row_names_a_flag_of_serve() {
    let command = serve_command();
    for flag in rows().filter_map(Row::flag) {
        assert!(find_flag(&command, flag).is_some(), "{flag}");
    }
}

#[test]
fn the_migration_page_covers_every_variable() {
    let page = std::fs::read_to_string("docs/migration.md").unwrap();
    let listed: Vec<_> = page.split('`').collect();
    let covers = |text: &&str, name: &str| {
        *text == name || text.strip_suffix("_*").is_some_and(|family| name.starts_with(&format!("{family}_")))
    };
    for name in rows().flat_map(Row::variables) {
        let name = name.replace("OTLP_TRACES_", "OTLP_");
        assert!(listed.iter().any(|text| covers(text, &name)), "{name}");
    }
}

#[test]
fn the_references_defaults_apply_but_the_admin_listener_stays_on_loopback() {
    let expected = "--http-addr=[::]:8080 --admin-addr=127.0.0.1:6070 --max-connection-age=24h --log-level=warn \
        --healthy-when=loaded --grpc-addr=[::]:8081";
    assert_eq!(flags("").join(" "), expected);
}

#[test]
fn spillways_variables_beat_the_references_defaults_but_not_its_values() {
    let grpc = |environment| flags(environment).into_iter().find(|flag| flag.starts_with("--grpc-addr"));
    assert_eq!(grpc("SPILLWAY_GRPC_ADDR=a:1"), None);
    assert_eq!(grpc("SPILLWAY_GRPC_ADDR=a:1 GRPC_PORT=2").unwrap(), "--grpc-addr=[::]:2");
}

#[test]
fn variables_become_flags() {
    for (environment, expected) in [
        ("HOST=:: PORT=80 GRPC_HOST=10.0.0.1", "--http-addr=[::]:80 --grpc-addr=10.0.0.1:8081"),
        ("DEBUG_HOST=0.0.0.0 GRPC_UDS=/run/r.sock", "--admin-addr=[::]:6070 --grpc-addr=unix:/run/r.sock"),
        ("SHADOW_MODE=T QUOTA_MODE=0 RESPONSE_DYNAMIC_METADATA=True", "--shadow --echo-call"),
        ("LOG_LEVEL=TRACE LOG_FORMAT=JSON NEAR_LIMIT_RATIO=1.5", "--log-level=debug --log-format=json --near-limit=1"),
        ("USE_PROMETHEUS=true PROMETHEUS_ADDR=:19001", "--reference-metrics-addr=[::]:19001"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG=1", "--healthy-when=started"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG=1 HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=1", "--healthy-when=nonempty"),
        (
            "RUNTIME_ROOT=/no RUNTIME_SUBDIRECTORY=/sub RUNTIME_WATCH_ROOT=false",
            "--rules=/no/sub/config --lenient-rules",
        ),
        (
            "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=dns:///cp:1 CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=a:b%",
            "--xds-server=http://cp:1 --xds-headers=a=b%25",
        ),
        ("SHADOW_MODE= PORT= GRPC_PORT=tcp://10.0.0.1:1 STATSD_PORT=udp://10.0.0.1:1 REDIS_PORT=tcp://10.0.0.1:1", ""),
    ] {
        assert_eq!(added(environment), expected);
        assert_eq!(warnings(environment), [""; 0]);
    }
}

#[test]
fn each_kind_of_redis_becomes_a_url() {
    for (environment, expected) in [
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=cache:6379", "--redis=redis://cache:6379"),
        ("REDIS_URL=/run/r.sock CACHE_KEY_PREFIX=a_", "--redis=unix:/run/r.sock --redis-key-prefix=a_"),
        ("REDIS_URL=redis://u:p,q@cache/2 REDIS_TLS=true", "--redis=rediss://u:p,q@cache/2"),
        ("REDIS_TYPE=CLUSTER REDIS_URL=a:1,redis://b:2", "--redis=redis+cluster://a:1,b:2"),
        ("REDIS_URL=a:1 REDIS_AUTH=u:p:q", "--redis=redis://a:1 --redis-username=u --redis-password=p:q"),
        (
            "REDIS_TYPE=sentinel REDIS_URL=main,a:1,b:2 REDIS_SENTINEL_AUTH=p",
            "--redis=redis+sentinel://a:1,b:2/main --redis-sentinel-username= --redis-sentinel-password=p",
        ),
    ] {
        assert_eq!(added(environment), expected);
    }
}

#[test]
fn redis_auth_also_applies_to_a_redis_named_in_spillways_way() {
    assert_eq!(added("SPILLWAY_REDIS=a:1 REDIS_AUTH=p"), "--redis-username= --redis-password=p");
    let variables = Variables::from_iter([("REDIS_AUTH", "p")]).with_flags(["--redis".to_owned()].into_iter());
    assert!(Translation::new(&variables).unwrap().arguments(&serve_command()).contains(&"--redis-password=p".into()));
}

#[test]
fn the_collector_is_where_opentelemetry_would_look() {
    for (environment, expected) in [
        ("", "https://localhost:4318/v1/traces"),
        ("TRACING_EXPORTER_PROTOCOL=grpc OTEL_EXPORTER_OTLP_INSECURE=true", "http://localhost:4317"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=http://c:1/base/", "http://c:1/base/v1/traces"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=http://c:1 OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://d/t", "https://d/t"),
    ] {
        let flags = flags(&format!("TRACING_ENABLED=true {environment}"));
        assert!(flags.contains(&format!("--trace-server={expected}")), "{flags:?}");
    }
}

#[test]
fn durations_read_as_in_go() {
    let read = |text| forms::duration(text).ok().map(|text| humantime::parse_duration(&text).unwrap().as_micros());
    let good = ["0", "1h30m", "1.5s", ".5ms", "+2µs", "1m0.25s"].map(read);
    assert_eq!(good, [0, 5_400_000_000, 1_500_000, 500, 2, 60_250_000].map(Some));
    assert_eq!(["5", "1d", "-1s", "s", "1.2.3s", "1h 2m", "1h2", " "].map(read), [None; 8]);
}

#[test]
fn a_variable_with_no_effect_is_named_once_with_the_reason() {
    let environment = "USE_STATSD=true USE_DOG_STATSD=false GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k \
        REDIS_URL=a:1 REDIS_SENTINEL_AUTH=s3cret";
    let expected = [
        "USE_STATSD has no effect: Spillway sends nothing to statsd; scrape /metrics, or set USE_PROMETHEUS",
        "GRPC_SERVER_TLS_CERT, GRPC_SERVER_TLS_KEY have no effect: GRPC_SERVER_USE_TLS is not true",
        "REDIS_SENTINEL_AUTH has no effect: REDIS_TYPE is not SENTINEL",
    ];
    assert_eq!(warnings(environment), expected);
}

#[test]
fn what_cannot_be_honoured_is_refused_without_its_value() {
    for (environment, expected) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE asks for Memcached"),
        ("CONFIG_TYPE=s3cret", "CONFIG_TYPE must be"),
        ("SHADOW_MODE=s3cret", "SHADOW_MODE must be true or false"),
        ("GRPC_PORT=s3cret", "GRPC_PORT must be a port number"),
        ("GRPC_SERVER_USE_TLS=true", "GRPC_SERVER_USE_TLS needs"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=", "REDIS_SOCKET_TYPE is set, but REDIS_URL is missing"),
        ("REDIS_AUTH=s3cret", "REDIS_AUTH is set, but REDIS_URL is missing"),
        ("REDIS_URL=s3cret:1,b:1", "REDIS_URL lists several servers"),
        ("REDIS_URL=/s3cret REDIS_TLS=true", "REDIS_TLS cannot"),
        ("REDIS_URL=s3cret:1 REDIS_TYPE=sentinel", "REDIS_URL must be MASTER"),
        ("REDIS_URL=u:s3cret@a:1,b:1 REDIS_TYPE=cluster", "REDIS_URL holds a login"),
    ] {
        let refusal = translate(environment).err().unwrap();
        assert!(refusal.starts_with(expected) && !refusal.contains("s3cret"), "{refusal}");
    }
}

#[test]
fn unknown_flags_go_with_their_values_and_known_ones_stay() {
    let sift = |line: &str| sift(line.split(' ').map(OsString::from).collect(), &serve_command());
    let (kept, unknown) = sift("--a=1 --rules r --b 2 -c --shadow --threads=2").unwrap();
    assert_eq!(kept, ["--rules", "r", "--shadow", "--threads=2"]);
    assert_eq!(unknown, ["--a", "--b", "-c"]);
    assert!(sift("--shadow serve").is_err());
}
