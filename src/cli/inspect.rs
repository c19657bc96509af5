//! `spillway inspect`: a live bucket's balance, without spending it.

use std::process::ExitCode;
use std::time::Duration;

use super::Error;
use super::admin_client::{Args, tokens_left};

pub fn run(args: Args) -> Result<ExitCode, Error> {
    args.run("/api/inspect", |balance| {
        let waits = [("next token", balance.seconds_until_token), ("full", balance.seconds_until_full)];
        let waits = waits.into_iter().filter_map(|(what, seconds)| {
            let wait = Duration::from_secs(seconds.filter(|&seconds| seconds > 0)?);
            Some(format!(", {what} in {}", humantime::format_duration(wait)))
        });
        Some(tokens_left(balance)? + &waits.collect::<String>())
    })
}
