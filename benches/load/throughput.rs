//! Calls a second, and bytes a bucket.

use std::time::Duration;

use crate::Options;
use crate::generator::{self, Pace, Report};
use crate::machine::{cpu_time, on_server_cores, resident_bytes};
use crate::shapes::{self, KEYS, Shape};
use crate::support::{Server, redis::Redis};

const REDIS_CALLS_PER_SECOND: u32 = 5_000;

/// A server under test, and the processes that count as part of it.
pub struct Target {
    pub address: String,
    pub processes: Vec<u32>,
    pub server: Option<Server>,
}

impl Target {
    pub fn start(rules: &str, threads: usize, args: &[&str]) -> Self {
        let server =
            on_server_cores(threads, || Server::start(rules, &[&["--threads", &threads.to_string()], args].concat()));
        Self { address: server.address("grpc").to_owned(), processes: vec![server.process.id()], server: Some(server) }
    }

    /// The server that `--against` names, or else Spillway on one core.
    pub fn choose(options: &Options, rules: &str, args: &[&str]) -> Self {
        match options.against.clone() {
            Some(address) => on_server_cores(1, || Self { address, processes: options.pid.clone(), server: None }),
            None => Self::start(rules, 1, args),
        }
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("only Spillway can do this")
    }

    pub fn load(&self, shape: &Shape, pace: Pace) -> Report {
        generator::run(&self.address, pace, |serial| shape.random_request(serial)).unwrap()
    }

    /// One call on each of so many keys.
    pub fn fill(&self, shape: &Shape, keys: u64) {
        assert_eq!(generator::run(&self.address, Pace::Calls(keys), |serial| shape.request(serial)).unwrap().lost, 0);
    }

    fn saturate(&self, title: &str, shape: &Shape, time: Duration) {
        self.load(shape, Pace::Saturate(Duration::from_secs(1)));
        // The first process is the server, and any others are its store.
        let cpu = || [&self.processes[..], self.processes.get(1..).unwrap_or_default()].map(cpu_time);
        let before = cpu();
        let Report { allowed, denied, lost, elapsed, .. } = self.load(shape, Pace::Saturate(time));
        let (after, calls) = (cpu(), (allowed + denied) as f64);
        let [all, store] = [0, 1].map(|part| (after[part] - before[part]).as_secs_f64() * 1e6 / calls);
        let per_second = calls / elapsed.as_secs_f64();
        println!(
            "{title:<24} {per_second:>8.0} calls/s {all:>7.2} µs CPU/call {store:>6.2} in Redis {denied:>8} denied {lost} lost"
        );
    }
}

pub fn in_memory(options: &Options) {
    for shape in shapes::ALL.iter().filter(|shape| options.wants(shape)) {
        Target::choose(options, &shape.rule_file(), &[]).saturate(shape.name, shape, options.time());
    }
}

pub fn on_two_threads(options: &Options) {
    for shape in [shapes::ONE, shapes::HOT].iter().filter(|shape| options.wants(shape)) {
        Target::start(&shape.rule_file(), 2, &[]).saturate(
            &format!("{}, two threads", shape.name),
            shape,
            options.time(),
        );
    }
}

pub fn on_redis(options: &Options) {
    let start = |shape: &Shape, is_cluster| {
        let nodes = on_server_cores(1, || if is_cluster { Redis::cluster(false) } else { vec![Redis::start()] });
        let url = if is_cluster { nodes[0].cluster_url() } else { nodes[0].url() };
        let mut target = Target::start(&shape.rule_file(), 1, &["--redis", &url]);
        target.processes.extend(nodes.iter().map(|node| node.process.id()));
        (target, nodes)
    };
    for (store, is_cluster) in [("Redis", false), ("Cluster", true)] {
        for shape in [shapes::ONE, shapes::THREE].iter().filter(|shape| options.wants(shape)) {
            let ((target, _nodes), title) = (start(shape, is_cluster), format!("{}, {store}", shape.name));
            // Before saturating, which leaves Redis a mass of keys to expire.
            if !is_cluster {
                crate::steadiness::time_calls(&title, &target, shape, REDIS_CALLS_PER_SECOND, options.time());
            }
            target.saturate(&title, shape, options.time());
            assert_eq!(target.server().metric("spillway_store_fallback_decisions_total", &[]), 0.0);
        }
    }
    for shape in [shapes::THREE_WINDOWS, shapes::THREE_LASTING].iter().filter(|shape| options.wants(shape)) {
        let (target, _nodes) = start(shape, false);
        target.fill(shape, KEYS);
        target.saturate(&format!("{}, Redis", shape.name), shape, options.time());
    }
    if options.wants(&shapes::LASTING) {
        let (target, _nodes) = start(&shapes::LASTING, false);
        report_memory("in Redis", &target, &target.processes[1..], 10 * KEYS);
    }
}

pub fn memory(options: &Options) {
    let sizes: &[u64] = if options.against.is_some() { &[1_000_000] } else { &[1_000_000, 10_000_000] };
    for &buckets in sizes {
        let room = (2 * buckets).to_string();
        let target = Target::choose(options, &shapes::LASTING.rule_file(), &["--max-buckets", &room]);
        report_memory("in memory", &target, &target.processes, buckets);
    }
}

fn report_memory(place: &str, target: &Target, processes: &[u32], buckets: u64) {
    let before = resident_bytes(processes);
    target.fill(&shapes::LASTING, buckets);
    let after = resident_bytes(processes);
    let (each, all_told) = ((after - before) / buckets, after / buckets);
    println!("{buckets:>8} buckets {place}: {each} bytes each, {all_told} counting the whole process");
}
