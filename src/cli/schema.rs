//! `spillway schema`: prints the JSON Schema of rule files, for editors.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Error;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode, Error> {
    io::stdout().write_all(crate::rules::json_schema().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
