//! Flags that exist to stand in for envoyproxy/ratelimit.

use crate::server::{Address, ReferenceMetrics};

#[derive(clap::Args)]
#[command(next_help_heading = "In place of envoyproxy/ratelimit")]
pub struct ReferenceArgs {
    /// Read rule files of any extension, and accept --rules paths that are missing or empty
    #[arg(long)]
    pub lenient_rules: bool,
    /// Also serve metrics here, with envoyproxy/ratelimit's names beside Spillway's
    #[arg(long, value_name = "ADDR")]
    reference_metrics_addr: Option<Address>,
    /// The path at which to serve them
    #[arg(long, default_value = "/metrics", value_name = "PATH", value_parser = url_path)]
    reference_metrics_path: String,
}

fn url_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("it must start with /")
}

impl ReferenceArgs {
    pub fn metrics(&self) -> Option<ReferenceMetrics> {
        let address = self.reference_metrics_addr.clone()?;
        Some(ReferenceMetrics { address, path: self.reference_metrics_path.clone() })
    }
}
