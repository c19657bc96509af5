//! Redis fails in every way it can, under load from a real Envoy that turns any error into a 500.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use rustix::process::Signal;

use crate::redis::{BURST, remaining, replica, wait_for_store};
use crate::support::envoy::Bootstrap;
use crate::support::redis::Redis;
use crate::support::{Server, wait_until};

const KEYS: u32 = 16;

struct Load {
    server: Server,
    admitted: AtomicU32,
    stopped: AtomicBool,
}

impl Load {
    /// Lets some more requests through.
    fn go_on(&self) {
        let target = self.admitted.load(SeqCst) + 3 * KEYS;
        wait_until("requests go on", || self.admitted.load(SeqCst) >= target || self.stopped.load(SeqCst));
    }

    fn go_on_without_redis(&self, cause: &str) {
        wait_until(cause, || self.server.metric("spillway_store_errors_total", &[cause]) > 0.0);
        wait_for_store(&self.server, false);
        self.go_on();
    }

    fn fallback_decisions(&self) -> f64 {
        self.server.metric("spillway_store_fallback_decisions_total", &[])
    }
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Every request must pass while `mishap` runs, and Redis must decide them all again afterwards.
fn under_load(url: &str, mishap: impl FnOnce(&Load)) -> Load {
    let load = Load { server: replica(url, &[]), admitted: 0.into(), stopped: false.into() };
    let envoy = Bootstrap::new(load.server.grpc_port()).start();
    std::thread::scope(|scope| {
        let _stop = Stop(&load.stopped);
        for _ in 0..4 {
            scope.spawn(|| {
                let _stop = Stop(&load.stopped);
                for key in (0..KEYS).cycle().take_while(|_| !load.stopped.load(SeqCst)) {
                    assert_eq!(envoy.status(&[("x-api-key", key.to_string().as_bytes())]), 200);
                    load.admitted.fetch_add(1, SeqCst);
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
            });
        }
        load.go_on();
        mishap(&load);
        wait_until("Redis decides every call again", || {
            let before = load.fallback_decisions();
            load.go_on();
            load.fallback_decisions() == before
        });
        wait_for_store(&load.server, true);
    });
    load
}

/// What a fresh replica finds spent in Redis comes to be what was admitted, but for `may_lose`.
fn assert_charged_once(url: &str, load: &Load, may_lose: u32) {
    let (witness, admitted) = (replica(url, &["--on-store-failure", "error"]), load.admitted.load(SeqCst));
    let client = witness.client();
    wait_for_store(&witness, true);
    wait_until(&format!("Redis is charged for {admitted} requests"), || {
        let spent: u32 = (0..KEYS).map(|key| BURST - remaining(&client, &format!("api_key={key}"))).sum();
        (admitted - may_lose..=admitted).contains(&spent)
    });
}

#[test]
#[ignore = "needs envoy and redis-server"]
fn a_single_server_is_killed_frozen_flushed_read_only_and_out_of_memory() {
    let mut redis = Redis::with("appendonly yes");
    let url = redis.url();
    let load = under_load(&url, |load| {
        redis.run::<()>("SCRIPT FLUSH");
        load.go_on();
        redis.run::<()>("CLIENT KILL TYPE normal");
        load.go_on();
        assert_eq!(load.fallback_decisions(), 0.0);

        redis.kill();
        load.go_on_without_redis("connection");
        redis.restart();
        wait_for_store(&load.server, true);

        redis.signal(Signal::STOP);
        load.go_on_without_redis("timeout");
        redis.signal(Signal::CONT);
        wait_for_store(&load.server, true);

        let demote = format!("REPLICAOF 127.0.0.1 {}", redis.second_port);
        for (cause, harm, mend) in [
            ("read_only", demote.as_str(), "REPLICAOF NO ONE"),
            ("out_of_memory", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ] {
            redis.run::<()>(harm);
            load.go_on_without_redis(cause);
            redis.run::<()>(mend);
            wait_for_store(&load.server, true);
        }
    });
    assert_eq!(load.server.metric("spillway_store_outages_total", &[]), 4.0);
    assert_charged_once(&url, &load, 0);
}

#[test]
#[ignore = "needs envoy and redis-server"]
fn sentinel_replaces_a_master_that_died() {
    let mut master = Redis::start();
    let (_standby, sentinel) = (Redis::replica_of(&master), Redis::sentinel_of(&master));
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port);
    let load = under_load(&url, |load| {
        master.kill();
        load.go_on_without_redis("connection");
    });
    // Replication lags, so the dead master's last writes can be lost.
    assert_charged_once(&url, &load, KEYS);
}

#[test]
#[ignore = "needs envoy and redis-server"]
fn sentinel_replaces_a_master_that_still_takes_writes() {
    let master = Redis::start();
    let (standby, mut sentinel) = (Redis::replica_of(&master), Redis::sentinel_of(&master));
    let load = under_load(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port), |load| {
        sentinel.run::<()>("SENTINEL FAILOVER main");
        wait_until("the new master is followed", || load.server.process.log().contains(&format!(":{}", standby.port)));
        sentinel.kill();
        load.go_on();
        standby.wait_for_info("commandstats", "cmdstat_evalsha");
    });
    assert_eq!(load.fallback_decisions(), 0.0);
}

#[test]
#[ignore = "needs envoy and redis-server"]
fn a_cluster_replaces_a_shard_that_died_while_the_others_go_on() {
    let mut cluster = Redis::cluster(true);
    let load = under_load(&cluster[0].cluster_url(), |load| {
        cluster[0].kill();
        load.go_on_without_redis("connection");
        let decided = load.server.metric("spillway_store_calls_total", &[]);
        load.go_on();
        assert!(load.server.metric("spillway_store_calls_total", &[]) > decided);
    });
    assert_charged_once(&cluster[1].cluster_url(), &load, KEYS);
}

#[test]
#[ignore = "needs envoy and redis-server"]
fn slots_move_between_shards() {
    let cluster = Redis::cluster(false);
    let (source, target) = (&cluster[0], &cluster[1]);
    let load = under_load(&source.cluster_url(), |load| {
        for bucket in source.buckets().iter().take(3) {
            let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {bucket}"));
            if source.run::<u32>(&format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0 {
                continue;
            }
            target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", source.id()));
            source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.id()));
            while let [key] = &source.run::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..] {
                source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port));
                load.go_on();
            }
            for node in [target, source, &cluster[2]] {
                node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", target.id()));
            }
            load.go_on();
        }
        assert!(load.server.metric("spillway_store_errors_total", &["migrating"]) > 0.0);
        source.wait_for_info("errorstats", "errorstat_ASK");
    });
    assert_charged_once(&target.cluster_url(), &load, 0);
}
