//! The log flags, and starting the log.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, prelude::*};

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// error, warn, info or debug. No level logs descriptor values or single calls
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl LogArgs {
    pub fn start(&self) {
        // Libraries log frames and headers when asked for detail, which is slow and could show request values.
        let levels =
            Targets::new().with_target("spillway", self.log_level).with_default(self.log_level.min(LevelFilter::WARN));
        // Resets are logged at every level.
        let levels = levels.with_target("audit", LevelFilter::INFO);
        let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(levels).try_init().ok();
    }
}
