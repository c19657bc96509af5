//! Replicas that share their limits through Redis.

use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use rustix::process::Signal;
use spillway::proto::rls::rate_limit_response::Code;
use spillway::proto::rls::rate_limit_service_client::RateLimitServiceClient;

use crate::support::redis::Redis;
use crate::support::{Client, Server, get, request, run, wait_until};

pub const BURST: u32 = 1_000_000;
const RULES: &str = "{domain: edge, descriptors: [
    {key: api_key, rate_limit: {rate: 1/day, burst: 1000000}},
    {key: quota, rate_limit: {rate: 1/day, burst: 5000}},
    {key: few, rate_limit: {rate: 1/day, burst: 2}},
    {key: brief, rate_limit: {rate: 10/s}}]}";

pub fn replica(url: &str, args: &[&str]) -> Server {
    Server::start(RULES, &[&["--redis", url, "--threads", "2"], args].concat())
}

/// What a descriptor has left, by a check that spends nothing.
pub fn remaining(client: &Client, descriptor: &str) -> u32 {
    let mut check = request("edge", &[descriptor]);
    check.descriptors[0].hits_addend = Some(0);
    client.call(check).unwrap().statuses[0].limit_remaining
}

pub fn wait_for_store(server: &Server, up: bool) {
    wait_until(&format!("the store's being up is {up}"), || server.metric("spillway_store_up", &[]) == f64::from(up));
}

/// Makes `calls` calls to each replica, 64 at a time, and counts those allowed.
fn saturate(replicas: &[Server], calls: usize, descriptors: &[&str]) -> usize {
    let load = |Client { channel, runtime }: Client| {
        let call = |_| async {
            let response =
                RateLimitServiceClient::new(channel.clone()).should_rate_limit(request("edge", descriptors)).await;
            usize::from(response.unwrap().into_inner().overall_code() == Code::Ok)
        };
        runtime
            .block_on(stream::iter(0..calls).map(call).buffer_unordered(64).collect::<Vec<_>>())
            .iter()
            .sum::<usize>()
    };
    std::thread::scope(|scope| {
        let loads: Vec<_> =
            replicas.iter().map(Server::client).map(|client| scope.spawn(move || load(client))).collect();
        loads.into_iter().map(|load| load.join().unwrap()).sum()
    })
}

#[test]
#[ignore = "needs redis-server"]
fn two_saturated_replicas_admit_exactly_the_burst_and_spare_redis_the_flood() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| replica(&redis.url(), &[]));
    assert_eq!(saturate(&replicas, 4_000, &["quota=q", "api_key=k"]), 5_000);
    assert_eq!(remaining(&replicas[0].client(), "api_key=k"), BURST - 5_000);
    let total = |name| replicas.iter().map(|replica| replica.metric(name, &[])).sum::<f64>();
    assert_eq!(total("spillway_store_fallback_decisions_total"), 0.0);
    assert!(total("spillway_store_local_denials_total") > 1_000.0);
    assert!(
        total("spillway_store_duration_seconds_count") < total("spillway_store_calls_total"),
        "calls go in batches"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_spreads_buckets_over_its_shards_and_never_over_admits_across_them() {
    let cluster = Redis::cluster(false);
    let replicas = [0, 1].map(|seed| replica(&cluster[seed].cluster_url(), &[]));
    let client = replicas[0].client();
    let many: Vec<_> = (0..300).map(|number| format!("api_key={number}")).collect();
    assert!(client.allows("edge", &many.iter().map(String::as_str).collect::<Vec<_>>()));
    for shard in &cluster {
        assert!((70..=130).contains(&shard.buckets().len()), "{}", shard.buckets().len());
    }
    assert_eq!(saturate(&replicas, 200, &["api_key=1", "few=f", "api_key=2"]), 2);
    let given_back = || ["api_key=1", "api_key=2"].map(|descriptor| remaining(&client, descriptor)) == [BURST - 3; 2];
    wait_until("the denied calls give back what they took", given_back);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_given_as_a_single_server_says_what_to_change() {
    let cluster = Redis::cluster(false);
    let mut server = replica(&cluster[0].url(), &[]);
    assert!(server.process.wait_for_line("redis+cluster://").contains("ERROR"));
    assert_eq!([(); 3].map(|()| server.client().allows("edge", &["few=f"])), [true, true, false]);
}

#[test]
#[ignore = "needs redis-server"]
fn keys_carry_the_prefix_and_a_version_hold_no_values_and_expire() {
    let redis = Redis::start();
    let server = replica(&redis.url(), &["--redis-key-prefix", "edge:"]);
    let client = server.client();
    let mut names = Vec::new();
    wait_until("the keys are seen", || {
        client.allows("edge", &["brief=alice"]);
        names = redis.run::<Vec<String>>("KEYS *");
        names.len() == 2
    });
    assert!(names.iter().all(|name| name.starts_with("edge:sw1:") && !name.contains("alice")), "{names:?}");
    wait_until("the keys expire", || redis.run::<u32>("DBSIZE") == 0);
}

#[test]
#[ignore = "needs redis-server"]
fn it_starts_healthy_without_redis_limits_alone_and_charges_redis_when_it_comes() {
    let mut redis = Redis::start();
    redis.kill();
    let mut server = replica(&redis.url(), &[]);
    assert_eq!([(); 3].map(|()| server.client().allows("edge", &["few=f"])), [true, true, false]);
    assert_eq!(get(&server.url("/healthcheck")).0, 200);
    assert_eq!(server.metric("spillway_store_fallback_decisions_total", &[]), 3.0);
    assert!(server.metric("spillway_store_errors_total", &["connection"]) > 0.0);

    redis.restart();
    server.process.wait_for_line("Redis is back");
    wait_until("Redis is charged", || redis.buckets().len() == 1);
    assert!(!replica(&redis.url(), &[]).client().allows("edge", &["few=f"]));
    assert_eq!(server.process.log().matches("Redis is unavailable").count(), 1);
    assert_eq!(["up", "outages_total"].map(|name| server.metric(&format!("spillway_store_{name}"), &[])), [1.0; 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_stops_waiting_for_a_frozen_redis_before_its_timeout_and_gets_the_chosen_answer() {
    let redis = Redis::start();
    let choices = [("local", Ok(Code::Ok)), ("allow", Ok(Code::Ok)), ("deny", Ok(Code::OverLimit))];
    for (choice, expected) in choices.into_iter().chain([("error", Err(tonic::Code::Unavailable))]) {
        let server = replica(&redis.url(), &["--on-store-failure", choice]);
        let client = server.client();
        assert!(client.allows("edge", &["api_key=k"]));
        redis.signal(Signal::STOP);
        let mut call = tonic::Request::new(request("edge", &["api_key=k", "unruled=u"]));
        call.set_timeout(Duration::from_millis(600));
        let answer = client.call(call).map(|response| response.overall_code()).map_err(|status| status.code());
        assert_eq!(answer, expected, "{choice}");
        assert_eq!(server.metric("spillway_store_fallback_decisions_total", &[]), 1.0);
        assert_eq!(server.metric("spillway_unmatched_total", &["edge"]), f64::from(answer.is_ok()), "{choice}");
        redis.signal(Signal::CONT);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_user_who_may_not_make_every_kind_of_write_gets_an_outage_and_loses_no_charge() {
    for command in ["psetex", "setrange"] {
        let redis = Redis::start();
        let mut server = replica(&redis.url(), &[]);
        wait_for_store(&server, true);
        redis.run::<()>(&format!("ACL SETUSER default -{command}"));
        assert!(server.client().allows("edge", &["api_key=k"]));
        server.process.wait_for_line("Redis is unavailable");
        assert_eq!(redis.run::<usize>("DBSIZE"), 0, "{command}");
        redis.run::<()>("ACL SETUSER default +@all");
        wait_until("Redis is charged", || redis.buckets().len() == 1);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn reading_a_balance_is_no_decision() {
    let redis = Redis::start();
    let server = replica(&redis.url(), &[]);
    wait_for_store(&server, true);
    assert_eq!(run(&["inspect", "--admin-addr", server.address("admin"), "edge", "api_key=k"]).0, 0);
    assert_eq!(server.metric("spillway_store_calls_total", &[]), 0.0);
}
