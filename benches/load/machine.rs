//! Cores, CPU time and memory, as Linux reports them.

use std::fs;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};

/// Runs `start` so that the processes it starts stay on the servers' core, or on both, and this one on the other.
pub fn on_server_cores<T>(cores: usize, start: impl FnOnce() -> T) -> T {
    pin(0..cores);
    let started = start();
    pin(1..2);
    started
}

fn pin(cores: std::ops::Range<usize>) {
    let mut set = CpuSet::new();
    cores.for_each(|core| set.set(core));
    sched_setaffinity(None, &set).expect("the benchmark needs cores 0 and 1");
}

/// User and system time together.
pub fn cpu_time(processes: &[u32]) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let ticks = |id: &u32| -> u32 {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).expect("the process is running");
        let after_name = stat.rsplit_once(')').unwrap().1;
        after_name.split_whitespace().skip(11).take(2).map(|field| field.parse::<u32>().unwrap()).sum()
    };
    TICK * processes.iter().map(ticks).sum()
}

pub fn resident_bytes(processes: &[u32]) -> u64 {
    let pages = |id: &u32| -> u64 {
        let sizes = fs::read_to_string(format!("/proc/{id}/statm")).expect("the process is running");
        sizes.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    processes.iter().map(pages).sum::<u64>() * rustix::param::page_size() as u64
}
