//! What the admin lists and the audit log add to each call in a flood, with no network in the way.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use spillway::admin::{AuditSettings, Watch};
use spillway::call::{Descriptor, Entry};
use spillway::clock::Now;
use spillway::limiter::{Denial, Observer};
use spillway::store::Key;

use crate::machine::on_server_cores;

/// About what one thread answers in a second. A longer round would be sampled more thinly, and so look cheaper.
const CALLS_PER_ROUND: u32 = 300_000;
const ROUNDS: u32 = 20;

pub fn run() {
    let descriptor = |count, length| {
        let entry = Entry { key: "user".into(), value: vec![b'v'; length].into() };
        Descriptor { entries: vec![entry; count], ..Descriptor::default() }
    };
    let (small, huge) = (&descriptor(2, 16), &descriptor(1_000, 60 << 10));
    let deny = |watch: &Watch, descriptor, key: u32| {
        let key = Key(u128::from(key).to_le_bytes());
        watch.denied(black_box(Denial { domain: b"edge", descriptor, rule: "per-user", key, shadow: false }));
    };
    for threads in [1, 2] {
        measure("one key", threads, false, |watch, _| deny(watch, small, 0));
        measure("endless keys", threads, false, |watch, call| deny(watch, small, call));
        measure("huge descriptors", threads, false, |watch, call| deny(watch, huge, call));
        measure("misses", threads, false, |watch, _| Observer::unmatched(watch, b"edge", black_box(small)));
        measure("with the audit log", threads, true, |watch, call| deny(watch, small, call));
    }
}

fn measure(title: &str, threads: u32, audit: bool, observe: impl Fn(&Watch, u32) + Sync) {
    let watch =
        Watch::start(&AuditSettings { denials: audit, lines_per_second: 1, ..AuditSettings::default() }).unwrap();
    let (mut serving, mut background) = (Duration::ZERO, Duration::ZERO);
    for round in 0..ROUNDS {
        let flood = || {
            let start = Instant::now();
            (0..CALLS_PER_ROUND).for_each(|call| observe(&watch, round * CALLS_PER_ROUND + call));
            start.elapsed()
        };
        serving += thread::scope(|scope| {
            let floods: Vec<_> = on_server_cores(2, || (0..threads).map(|_| scope.spawn(flood)).collect());
            floods.into_iter().map(|flood| flood.join().unwrap()).sum::<Duration>()
        });
        let start = Instant::now();
        watch.tick(Now::at(0));
        background += start.elapsed();
    }
    let [serving, background] =
        [serving, background].map(|time| (time / (ROUNDS * CALLS_PER_ROUND * threads)).as_nanos());
    println!("{title:<24} {threads} thread(s) {serving:>4} ns/call serving {background:>4} ns/call in the background");
}
