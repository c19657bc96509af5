//! Latency while the server does its chores, and memory over a long run.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::Signal;

use crate::Options;
use crate::generator::{self, Pace};
use crate::machine::resident_bytes;
use crate::shapes::{self, KEYS, Shape, exact_rules, rule_file};
use crate::support::http;
use crate::throughput::Target;

const CALLS_PER_SECOND: u32 = 20_000;

pub fn time_calls(title: &str, target: &Target, shape: &Shape, rate: u32, time: Duration) {
    let report = target.load(shape, Pace::Fixed(rate, time));
    let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|quantile| report.latency_micros(quantile));
    println!("{title:<24} p50 {p50:>5} µs  p99 {p99:>5} µs  p99.9 {p999:>5} µs  max {max:>6} µs  {} lost", report.lost);
}

/// Runs `work` while another thread does `chore` at intervals.
fn while_repeating(interval: Duration, mut chore: impl FnMut() + Send, work: impl FnOnce()) {
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                chore();
            }
        });
        work();
        drop(working);
    });
}

pub fn latency(options: &Options) {
    let second = Duration::from_secs(1);
    let measure = |title, target: &Target| time_calls(title, target, &shapes::ONE, CALLS_PER_SECOND, options.time());
    let many_rules = rule_file(&exact_rules(10_000)) + "  - {key: user, rate_limit: {rate: 1/day, burst: 1000000}}\n";
    let warm = |rules: &str, args: &[&str], keys| {
        let target = Target::choose(options, rules, args);
        target.fill(&shapes::ONE, keys);
        target
    };
    let target = warm(&many_rules, &[], KEYS);
    measure("undisturbed", &target);
    let Some(server) = &target.server else { return };

    let reload = || server.process.signal(Signal::HUP);
    while_repeating(second, reload, || measure("reloading 10,000 rules", &target));
    let scrape = || {
        let body = http().get(server.url("/metrics")).call().unwrap().into_body();
        io::copy(&mut body.into_reader(), &mut io::sink()).unwrap();
    };
    while_repeating(second, scrape, || measure("scraping 10,000 rules", &target));
    drop(target);

    let short_lived = rule_file(&["key: user, rate_limit: {rate: 1/4s, burst: 1000}".to_owned()]);
    measure("sweeping 1,000,000", &warm(&short_lived, &[], 10 * KEYS));

    let folder = tempfile::tempdir().unwrap();
    let state = folder.path().join("state").display().to_string();
    let target = warm(&shapes::LASTING.rule_file(), &["--state-file", &state, "--state-interval", "2s"], 10 * KEYS);
    measure("saving 1,000,000", &target);
}

/// Nobody scrapes, each call has a new key, and the rules change every second and a half.
pub fn soak(time: Duration) {
    const STEPS: u32 = 10;
    let rules = |edition: u32| {
        rule_file(&[format!("key: user, rate_limit: {{name: edition-{edition}, rate: 1/day, burst: 10}}")])
    };
    let target = Target::start(&rules(0), 1, &[]);
    let (mut edition, mut calls, mut sizes) = (0, 0, Vec::new());
    let edit = || {
        edition += 1;
        fs::write(target.server().rule_file(), rules(edition)).unwrap();
    };
    while_repeating(Duration::from_millis(1_500), edit, || {
        for step in 1..=STEPS {
            let request = |serial| shapes::ONE.request(calls + serial);
            let report = generator::run(&target.address, Pace::Saturate(time / STEPS), request).unwrap();
            calls += report.decided();
            let mebibytes = resident_bytes(&target.processes) >> 20;
            println!(
                "{:>5}s {calls:>11} calls {} lost {mebibytes:>5} MiB",
                (time * step / STEPS).as_secs(),
                report.lost
            );
            assert_eq!(report.lost, 0);
            sizes.push(mebibytes);
        }
    });
    println!("{} reloads", target.server().metric("spillway_rule_reloads_total", &["success"]));
    assert!(sizes[sizes.len() - 1] * 10 <= sizes[sizes.len() / 2] * 11, "memory grew by a tenth in the second half");
}
