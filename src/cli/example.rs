//! `spillway example`: prints a rule file to start from.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Error;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode, Error> {
    io::stdout().write_all(include_bytes!("../../config/example.yaml"))?;
    Ok(ExitCode::SUCCESS)
}
