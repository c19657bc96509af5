//! Restarts, stalls and reconnections under load, most behind a real Envoy.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::support::envoy::Bootstrap;
use crate::support::frames::{Connection, grpc_body};
use crate::support::{Envoy, Server, free_port, request, wait_until};

const ROOMY: &str = "{domain: edge, descriptors: [{key: remote_address, rate_limit: {rate: 1000000/s}}]}";
const CLOSED: &str = "{domain: edge, descriptors: [{key: remote_address, rate_limit: {rate: 0/s}}]}";

/// The statuses that `clients` saw while `events` ran, with how often.
fn under_load(envoy: &Envoy, clients: usize, events: impl FnOnce()) -> BTreeMap<u16, usize> {
    thread::scope(|scope| {
        let client = |_| {
            let (running, stopped) = mpsc::channel::<()>();
            let calls = (0..100_000).take_while(move |_| stopped.try_recv() == Err(TryRecvError::Empty));
            (running, scope.spawn(|| calls.map(|_| envoy.status(&[])).collect::<Vec<_>>()))
        };
        let (running, clients): (Vec<_>, Vec<_>) = (0..clients).map(client).unzip();
        events();
        drop(running);
        let mut counts = BTreeMap::new();
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .for_each(|status| *counts.entry(status).or_default() += 1);
        counts
    })
}

#[test]
#[ignore = "needs envoy"]
fn old_connections_are_retired_without_losing_a_call() {
    let server = Server::start(ROOMY, &["--max-connection-age", "20ms"]);
    let envoy = Bootstrap::new(server.grpc_port()).start();
    let reconnections = || wait_until("Envoy has reconnected often", || envoy.stat("spillway.upstream_cx_total") >= 20);
    let statuses = under_load(&envoy, 4, reconnections);
    assert!(statuses.keys().eq(&[200]), "{statuses:?}");
}

#[test]
#[ignore = "needs envoy"]
fn a_rolling_restart_of_two_replicas_fails_no_request() {
    let ports = [free_port(), free_port()];
    let start = |port: u16| Server::start(ROOMY, &["--grpc-addr", &format!("127.0.0.1:{port}"), "--drain-delay", "2s"]);
    let mut replicas = ports.map(start);
    let mut bootstrap = Bootstrap::new(ports[0]);
    let endpoint =
        |port| json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}});
    let cluster = bootstrap.spillway_cluster();
    cluster["load_assignment"]["endpoints"][0]["lb_endpoints"] = json!(ports.map(endpoint));
    cluster["health_checks"] = json!([{
        "grpc_health_check": {}, "timeout": "10s", "interval": "0.1s", "no_traffic_interval": "0.1s",
        "healthy_threshold": 1, "unhealthy_threshold": 1,
    }]);
    let envoy = bootstrap.start();

    let statuses = under_load(&envoy, 4, || {
        for (replica, port) in replicas.iter_mut().zip(ports) {
            replica.process.signal(Signal::TERM);
            assert!(replica.process.wait_for_exit().success());
            *replica = start(port);
            wait_until("the new replica gets calls", || replica.metric("spillway_requests_total", &[]) > 10.0);
        }
    });
    assert!(statuses.keys().eq(&[200]), "{statuses:?}");
}

#[test]
#[ignore = "needs envoy"]
fn the_connection_survives_a_stall_and_its_resets() {
    let server = Server::start(CLOSED, &[]);
    let mut bootstrap = Bootstrap::new(server.grpc_port());
    bootstrap.filter().as_object_mut().unwrap().remove("timeout");
    bootstrap.filter()["failure_mode_deny"] = json!(false);
    let envoy = bootstrap.start();
    wait_until("requests are limited", || envoy.status(&[]) == 429);

    let before = envoy.stat("spillway.upstream_rq_timeout");
    server.process.signal(Signal::STOP);
    // At Envoy's default of 20 ms, 15 timeouts for each of the 16 clients take 300 ms or more.
    under_load(&envoy, 16, || {
        wait_until("calls time out", || envoy.stat("spillway.upstream_rq_timeout") >= before + 240)
    });
    server.process.signal(Signal::CONT);
    wait_until("requests are limited again", || envoy.status(&[]) == 429);
    assert_eq!(envoy.stat("spillway.upstream_cx_total"), 1);
}

/// 300 ms at 20,000 calls a second, which is more than the tests can drive through Envoy.
#[test]
fn the_connection_survives_thousands_of_resets_that_arrive_at_once() {
    let (server, body) = (Server::start(ROOMY, &[]), grpc_body(&request("edge", &["remote_address=a"])));
    let mut connection = Connection::open(server.address("grpc"));
    for _stall in 0..3 {
        connection.call("remote_address=a");
        server.process.signal(Signal::STOP);
        for _ in 0..6_000 {
            let stream = connection.frames.call(&body, true);
            connection.frames.reset(stream);
        }
        connection.flush().unwrap();
        server.process.signal(Signal::CONT);
    }
    connection.call("remote_address=a");
}
