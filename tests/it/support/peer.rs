//! The Python servers in `tests/peers/`, which print what they receive as lines of JSON.

use std::process::Command;

use serde_json::Value;

use super::{Process, wait_until};

pub struct Peer(Process);

impl Peer {
    pub fn start(script: &str, args: &[&str]) -> Self {
        let mut command = Command::new("target/tools/venv/bin/python");
        let mut process = Process::start(command.arg(format!("tests/peers/{script}.py")).args(args));
        process.wait_for_line("listening");
        Self(process)
    }

    pub fn received(&self) -> Vec<Value> {
        self.0.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The first thing received that is `wanted`.
    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let find = || self.received().into_iter().find(&wanted);
        wait_until(what, || find().is_some());
        find().unwrap()
    }
}
