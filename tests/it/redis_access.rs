//! Reaching Redis: sockets, passwords, ACL users and TLS.

use std::fs;

use crate::redis::{replica, wait_for_store};
use crate::support::Server;
use crate::support::certificates::{Authority, Identity};
use crate::support::redis::Redis;

#[track_caller]
fn assert_redis_decides(server: &Server) {
    wait_for_store(server, true);
    let before = server.metric("spillway_store_calls_total", &[]);
    assert!(server.client().allows("edge", &["api_key=k"]));
    assert_eq!(server.metric("spillway_store_calls_total", &[]), before + 1.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_socket_and_a_database_can_be_named() {
    let redis = Redis::start();
    assert_redis_decides(&replica(&format!("unix://{}?db=3", redis.path("redis.sock").display()), &[]));
    assert!(redis.run::<String>("INFO keyspace").contains("db3:keys="));
}

#[test]
#[ignore = "needs redis-server"]
fn a_wrong_or_missing_password_is_reported_as_that_and_never_shown() {
    let redis = Redis::with("requirepass s3cret-right");
    for login in ["", ":s3cret-wrong@", "nobody:s3cret-right@"] {
        let mut server = replica(&format!("redis://{login}127.0.0.1:{}", redis.port), &[]);
        assert!(server.process.wait_for_line("authentication failed; check the password").contains("ERROR"));
        assert!(server.client().allows("edge", &["api_key=k"]));
        assert!(server.metric("spillway_store_errors_total", &["auth"]) > 0.0);
        assert!(!server.process.log().contains("s3cret"));
    }
    assert_redis_decides(&replica(&format!("redis://:s3cret-right@127.0.0.1:{}", redis.port), &[]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_that_the_server_quotes_back_is_not_shown() {
    let redis = Redis::with("rename-command AUTH \"\"");
    let mut server = replica(&format!("redis://:s3cret@127.0.0.1:{}", redis.port), &[]);
    assert!(server.process.wait_for_line("Redis is unavailable").contains("unknown command 'AUTH'"));
    assert!(!server.process.log().contains("s3cret"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_refusal_while_connecting_is_reported_by_its_cause() {
    for (config, database, cause) in [
        ("requirepass s3cret", 1, "auth"),
        ("user default on nopass ~* +@all -select", 1, "auth"),
        ("databases 2", 2, "config"),
        ("cluster-enabled yes\ncluster-port SECOND_PORT", 1, "config"),
    ] {
        let redis = Redis::with(config);
        let mut server = replica(&format!("{}/{database}", redis.url()), &[]);
        let line = server.process.wait_for_line("Redis is unavailable");
        assert!(line.contains(&format!("cause={cause:?}")), "{line}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_acl_suffices_and_a_password_file_is_read_again() {
    let redis = Redis::start();
    let acl = include_str!("../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run::<()>(&acl.replace("PASSWORD", "first"));
    let file = redis.path("password");
    fs::write(&file, "first\r\n").unwrap();
    let args = ["--redis-username", "spillway", "--redis-password-file", file.to_str().unwrap()];
    let mut server = replica(&format!("{}/1", redis.url()), &args);
    assert_redis_decides(&server);
    assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);

    redis.run::<()>("ACL SETUSER spillway resetpass >second");
    redis.run::<()>("CLIENT KILL USER spillway");
    server.process.wait_for_line("authentication failed");
    fs::write(&file, "second\n").unwrap();
    assert_redis_decides(&server);
}

#[test]
#[ignore = "needs redis-server"]
fn sentinels_have_a_password_of_their_own_and_an_unknown_master_is_reported() {
    let master = Redis::start();
    let sentinel = Redis::with(&format!("requirepass watch\nsentinel monitor main 127.0.0.1 {} 1", master.port));
    // The first Sentinel named is not there.
    let url = |name| format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/{name}", sentinel.second_port, sentinel.port);
    assert_redis_decides(&replica(&url("main"), &["--redis-sentinel-password", "watch"]));
    replica(&url("main"), &[]).process.wait_for_line("authentication failed");
    replica(&url("other"), &["--redis-sentinel-password", "watch"]).process.wait_for_line("no master named \"other\"");
}

#[test]
#[ignore = "needs redis-server"]
fn tls_works_with_a_client_certificate_and_a_wrong_one_is_reported_as_that() {
    let (right, wrong) = (Authority::new(), Authority::new());
    let (member, stranger) = (right.issue("spillway"), wrong.issue("spillway"));
    let redis = Redis::with(&right.redis_config("localhost"));
    let start = |host: &str, trusted: &Authority, own: Option<&Identity>, more: &[&str]| {
        let mut args = [&["--redis-tls-ca", &trusted.ca], more].concat();
        args.extend(own.iter().flat_map(|own| ["--redis-tls-cert", &own.certificate, "--redis-tls-key", &own.key]));
        replica(&format!("rediss://{host}:{}", redis.second_port), &args)
    };

    assert_redis_decides(&start("localhost", &right, Some(&member), &[]));
    assert_redis_decides(&start("127.0.0.1", &right, Some(&member), &["--redis-tls-skip-hostname-check"]));
    for mut server in [
        start("127.0.0.1", &right, Some(&member), &[]),
        start("localhost", &wrong, Some(&member), &["--redis-tls-skip-hostname-check"]),
        start("localhost", &right, Some(&stranger), &[]),
        start("localhost", &right, None, &[]),
    ] {
        assert!(server.process.wait_for_line("TLS failed; check the certificates").contains("ERROR"));
    }
}
