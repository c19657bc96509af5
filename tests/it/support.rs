//! Real processes and clients for the tests. Everything listens on loopback.

pub mod browser;
pub mod certificates;
pub mod client;
pub mod envoy;
pub mod frames;
pub mod peer;
pub mod process;
pub mod redis;
pub mod server;

use std::process::{Command, Output};

pub use self::client::{Client, request};
pub use self::envoy::Envoy;
pub use self::process::{PATIENCE, Process, free_port, wait_until};
pub use self::server::Server;

/// The binary, with none of this shell's variables.
pub fn spillway() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillway"));
    command.env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// Runs the binary to its end: the exit code, standard output and standard error.
pub fn run(args: &[&str]) -> (i32, String, String) {
    let Output { status, stdout, stderr } = spillway().args(args).output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// An HTTP client for which no status is an error.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(PATIENCE)).build().into()
}

/// The status and body.
pub fn get(url: &str) -> (u16, String) {
    let mut response = http().get(url).call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
