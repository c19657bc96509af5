//! `inspect` and `reset` on buckets in Redis, and without it.

use rustix::process::Signal;

use super::{RULES, assert_reset_clears_the_deepest_debt_of_each_stacked_limit, assert_says, command, read, send};
use crate::support::redis::Redis;
use crate::support::{Server, wait_until};

const ANN: [&str; 2] = ["edge", "user=ann"];

fn replica(url: &str, args: &[&str]) -> Server {
    let server = Server::start(RULES, &[&["--redis", url], args].concat());
    wait_for_store(&server, true);
    server
}

fn wait_for_store(server: &Server, up: bool) {
    wait_until(&format!("the store's `up` is {up}"), || read(server, "/api/status")["store"]["up"] == up);
}

#[test]
#[ignore = "needs Redis"]
fn reset_clears_debt_in_redis_and_in_a_cluster() {
    let (redis, cluster) = (Redis::start(), Redis::cluster(false));
    for url in [redis.url(), cluster[0].cluster_url()] {
        assert_reset_clears_the_deepest_debt_of_each_stacked_limit(&replica(&url, &[]));
    }
}

#[test]
#[ignore = "needs Redis"]
fn any_replica_reads_and_resets_for_all() {
    let redis = Redis::start();
    let (busy, quiet) = (replica(&redis.url(), &[]), replica(&redis.url(), &[]));
    assert_says(command(&quiet, "inspect", &ANN), 0, &["2 of 2 left"]);
    assert_eq!(redis.buckets(), [""; 0]);
    assert_eq!(send(&busy, "user=ann", 5), 2);
    assert_says(command(&quiet, "inspect", &ANN), 0, &["0 of 2 left"]);
    assert_says(command(&quiet, "reset", &ANN), 0, &["reset to 2"]);
    assert_says(command(&busy, "inspect", &ANN), 0, &["2 of 2 left"]);
    wait_until("the other replica allows a call", || send(&busy, "user=ann", 1) == 1);
    assert_eq!(send(&busy, "user=ann", 3), 1);
}

#[test]
#[ignore = "needs Redis"]
fn without_redis_a_reset_is_refused_and_a_local_balance_is_marked() {
    let redis = Redis::start();
    let (local, blind) = (replica(&redis.url(), &[]), replica(&redis.url(), &["--on-store-failure", "allow"]));
    send(&local, "user=ann", 2);
    redis.signal(Signal::STOP);
    for server in [&local, &blind] {
        assert_says(command(server, "reset", &ANN), 2, &["nothing was reset"]);
        wait_for_store(server, false);
        assert!(read(server, "/api/status")["store"]["last_error"].is_string());
        assert!(server.process.log().contains("a reset failed"));
    }
    assert_says(command(&local, "inspect", &ANN), 0, &["0 of 2 left", "this replica's own counts"]);
    assert_says(command(&blind, "inspect", &ANN), 2, &["unavailable"]);

    redis.signal(Signal::CONT);
    wait_for_store(&blind, true);
    assert_says(command(&blind, "inspect", &ANN), 0, &["0 of 2 left"]);
}

#[test]
#[ignore = "needs Redis"]
fn a_reset_that_redis_reads_but_does_not_write_is_not_reported_as_done() {
    let redis = Redis::start();
    let server = replica(&redis.url(), &[]);
    send(&server, "user=ann", 2);
    redis.run::<()>("CONFIG SET min-replicas-to-write 1");
    assert_says(command(&server, "reset", &ANN), 2, &["Redis"]);
}
