//! The benchmarks behind docs/performance.md. They need Linux, and two cores with nothing else to do.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod commands;
mod generator;
mod interfaces;
mod machine;
mod observer;
mod shapes;
mod steadiness;
mod throughput;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it"]
mod it {
    pub mod support;
}

use std::time::Duration;

use clap::{Parser, ValueEnum};
use it::support;

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    #[arg(value_enum, default_values = ["throughput", "memory"])]
    groups: Vec<Group>,
    /// Only these shapes of work, such as one,three
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<String>,
    /// Load this running rate-limit server instead of starting Spillway (throughput, memory and latency)
    #[arg(long, value_name = "HOST:PORT")]
    against: Option<String>,
    /// With --against: the processes whose CPU time and memory to count
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// How long each measurement runs [default: 5s; 10m for the soak]
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// Calls a second on one core, for each shape of work
    Throughput,
    /// The same with Redis sharing the core; needs redis-server
    Redis,
    /// CPU time for each call on two threads
    Threads,
    /// Bytes for each bucket
    Memory,
    /// Latency at 20,000 calls a second, alone and during reloads, scrapes, sweeps and saves
    Latency,
    /// TLS, /json and Envoy; needs h2load and envoy
    Interfaces,
    /// Start-up, a scrape, the state file, check and simulate
    Commands,
    /// What the admin lists and the audit log add to a denied or unmatched call
    Observer,
    /// Saturation with endless new keys and reloads
    Soak,
}

impl Options {
    fn time(&self) -> Duration {
        self.time.unwrap_or(Duration::from_secs(5))
    }

    fn wants(&self, shape: &shapes::Shape) -> bool {
        self.shapes.is_empty() || self.shapes.iter().any(|name| name == shape.name)
    }
}

fn main() {
    let options = Options::parse();
    for group in &options.groups {
        match group {
            Group::Throughput => throughput::in_memory(&options),
            Group::Redis => throughput::on_redis(&options),
            Group::Threads => throughput::on_two_threads(&options),
            Group::Memory => throughput::memory(&options),
            Group::Latency => steadiness::latency(&options),
            Group::Interfaces => interfaces::run(&options),
            Group::Commands => commands::run(),
            Group::Observer => observer::run(),
            Group::Soak => steadiness::soak(options.time.unwrap_or(Duration::from_secs(600))),
        }
    }
}
