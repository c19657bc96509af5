//! `spillway reset`: refills a live bucket.

use std::process::ExitCode;

use super::Error;
use super::admin_client::{Args, tokens_left};

pub fn run(args: Args) -> Result<ExitCode, Error> {
    args.run("/api/reset", |before| Some(format!("reset to {}; it had {}", before.capacity?, tokens_left(before)?)))
}
