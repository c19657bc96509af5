//! A running Spillway.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Process, get, spillway};

pub struct Server {
    pub process: Process,
    /// The start-up line of the log.
    announcement: String,
    folder: TempDir,
}

impl Server {
    /// Serves `rules` on ports of its own choice, which `args` can override.
    pub fn start(rules: &str, args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        let mut command = spillway();
        command.arg("serve").arg("--rules").arg(folder.path().join("rules.yaml")).args(args);
        Self::launch(on_any_ports(&mut command), folder)
    }

    /// Runs a command that logs at `info`, and keeps `folder` for as long.
    pub fn launch(command: &mut Command, folder: TempDir) -> Self {
        let mut process = Process::start(command);
        let announcement = process.wait_for_line("grpc=");
        Self { process, announcement, folder }
    }

    /// Where a listener is, such as `grpc` or `http`.
    pub fn address(&self, listener: &str) -> &str {
        let field =
            self.announcement.split_whitespace().find_map(|field| field.strip_prefix(listener)?.strip_prefix('='));
        field.unwrap_or_else(|| panic!("no {listener} in {}", self.announcement))
    }

    pub fn grpc_port(&self) -> u16 {
        self.address("grpc").rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address("grpc"))
    }

    /// A path on the HTTP listener.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address("http"))
    }

    pub fn rule_file(&self) -> PathBuf {
        self.folder.path().join("rules.yaml")
    }

    /// The sum of the series called `name` whose labels contain each of `labels`, such as `result="denied"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, text) = get(&self.url("/metrics"));
        let series =
            text.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
        let chosen = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        let values = chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {name} with {labels:?} in:\n{text}"))
    }
}

pub fn on_any_ports(command: &mut Command) -> &mut Command {
    command.envs(["GRPC", "HTTP", "ADMIN"].map(|listener| (format!("SPILLWAY_{listener}_ADDR"), "127.0.0.1:0")))
}
