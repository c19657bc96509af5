//! Real processes and clients for the tests. Everything listens on loopback.

pub mod client;
pub mod envoy;
pub mod process;
pub mod server;

use std::net::TcpListener;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use self::client::{Client, request};
pub use self::envoy::Envoy;
pub use self::process::Process;
pub use self::server::Server;

/// Generous, because the tests share their cores. Nothing waits this long unless it fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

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

/// Waits for another process to bring something about.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A port for a program that cannot choose its own. It is below the range that the system hands out, and no two
/// tests get the same one.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (12_000 + (std::process::id() % 40 * 250 + TAKEN.fetch_add(1, Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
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
