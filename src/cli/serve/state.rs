//! Flags that keep buckets across restarts.

use std::path::PathBuf;
use std::time::Duration;

use crate::server::StateSettings;

const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(24);

#[derive(clap::Args)]
#[command(next_help_heading = "State file")]
pub struct StateArgs {
    /// Keep in-memory buckets across restarts in this file. Not with --redis, which keeps them itself
    #[arg(long, value_name = "PATH", conflicts_with = "redis")]
    state_file: Option<PathBuf>,
    /// How often to save it, which is what a crash can lose. It is also saved on shutdown
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = interval)]
    state_interval: Duration,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = humantime::parse_duration(text).ok().filter(|interval| INTERVALS.contains(interval));
    interval.ok_or("write a time from 1ms to 24h, such as 10s")
}

impl StateArgs {
    pub fn into_settings(self) -> Option<StateSettings> {
        self.state_file.map(|path| StateSettings { path, interval: self.state_interval })
    }
}
