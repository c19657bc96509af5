//! Buckets across restarts of a real server.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::server::on_any_ports;
use crate::support::{Process, Server, spillway, wait_until};

const RULES: &str = "
domain: edge
descriptors:
  - {key: bucket, rate_limit: {rate: 1/day, burst: 2}}
  - {key: quota, rate_limit: {requests_per_unit: 2, unit: year}}
";
const BOTH: &[&str] = &["bucket=a", "quota=a"];

/// A folder for the rules, with one inside it for the state file.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
        fs::create_dir(folder.path().join("data")).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join("data").join(name)
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("")).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn serving(&self, mut command: Command, args: &[&str]) -> Command {
        on_any_ports(&mut command).current_dir(self.0.path()).env("SPILLWAY_STATE_FILE", "data/state");
        command.args(["serve", "--rules", "rules.yaml", "--drain-delay", "0s"]).args(args);
        command
    }

    fn start(&self, interval: &str) -> Server {
        Server::launch(&mut self.serving(spillway(), &["--state-interval", interval]), TempDir::new().unwrap())
    }

    #[track_caller]
    fn refuses(&self, args: &[&str], message: &str) {
        let mut process = Process::start(&mut self.serving(spillway(), args));
        assert_eq!(process.wait_for_exit().code(), Some(2));
        assert!(process.log().contains(message), "{}", process.log());
    }
}

fn saves(server: &Server, result: &str) -> f64 {
    server.metric("spillway_state_saves_total", &[result])
}

/// The first save to end may have begun before now.
fn wait_for_a_whole_save(server: &Server) {
    let before = saves(server, "success");
    wait_until("a save begins and ends", || saves(server, "success") >= before + 2.0);
}

fn stop(mut server: Server, signal: Signal) -> Option<i32> {
    server.process.signal(signal);
    server.process.wait_for_exit().code()
}

#[track_caller]
fn assert_one_left_of_each(server: &Server) {
    let client = server.client();
    for descriptor in BOTH {
        assert_eq!([(); 2].map(|()| client.allows("edge", &[descriptor])), [true, false], "{descriptor}");
    }
}

#[test]
fn sigterm_and_ctrl_c_save_what_was_spent_since_the_last_interval() {
    for (signal, interval) in [(Signal::TERM, "1h"), (Signal::INT, "1h"), (Signal::TERM, "1ms")] {
        let site = Site::new();
        let server = site.start(interval);
        wait_until("the first save ends", || saves(&server, "success") >= 1.0);
        assert!(server.client().allows("edge", BOTH));
        assert_eq!(stop(server, signal), Some(0));
        assert_eq!(site.files(), ["state", "state.lock"]);
        assert_one_left_of_each(&site.start("1h"));
    }
}

#[test]
fn after_kill_9_the_last_interval_loads_and_a_half_written_save_is_cleared_away() {
    let site = Site::new();
    let server = site.start("10ms");
    assert!(server.client().allows("edge", BOTH));
    wait_for_a_whole_save(&server);
    assert!(server.metric("spillway_state_last_save_timestamp_seconds", &[]) > 1.7e9);
    stop(server, Signal::KILL);
    fs::write(site.path("state.saving"), "SPILL").unwrap();

    let server = site.start("1h");
    assert_one_left_of_each(&server);
    stop(server, Signal::INT);
    assert_eq!(site.files(), ["state", "state.lock"]);
}

#[test]
fn a_damaged_file_is_set_aside_and_the_server_starts() {
    let site = Site::new();
    fs::write(site.path("state"), "SPILLWAY").unwrap();
    let mut server = site.start("1h");
    let line = server.process.wait_for_line("damaged state file");
    assert!(line.contains("cut short") && line.contains("data/state.damaged-1"), "{line}");
    assert!(server.client().allows("edge", BOTH));
    assert_eq!(stop(server, Signal::INT), Some(0));
    assert_eq!(fs::read(site.path("state.damaged-1")).unwrap(), b"SPILLWAY");
}

#[test]
fn a_start_that_cannot_go_ahead_says_why_and_leaves_the_file_alone() {
    let site = Site::new();
    let first = site.start("1h");
    assert!(first.client().allows("edge", BOTH));
    site.refuses(&[], "in use by another Spillway");
    stop(first, Signal::INT);
    let saved = fs::read(site.path("state")).unwrap();

    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    site.refuses(&["--http-addr", &busy.local_addr().unwrap().to_string()], "cannot listen");
    site.refuses(&["--state-file", "data"], "not a regular file");
    site.refuses(&["--state-file", "missing/state"], "needs a folder that exists");
    site.refuses(&["--redis", "unix:///nowhere"], "cannot be used with");
    site.refuses(&["--state-interval", "0s"], "from 1ms to 24h");
    assert_eq!(fs::read(site.path("state")).unwrap(), saved);
}

#[test]
fn without_room_on_disk_decisions_go_on_and_the_last_good_file_stays() {
    let site = Site::new();
    let mut limited = Command::new("/bin/sh");
    limited.env_clear().args(["-c", r#"ulimit -f 16 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_spillway")]);
    let mut server = Server::launch(&mut site.serving(limited, &["--state-interval", "10ms"]), TempDir::new().unwrap());
    let client = server.client();
    assert!(client.allows("edge", BOTH));
    wait_for_a_whole_save(&server);

    let crowd: Vec<_> = (0..1_000).map(|number| format!("bucket={number}")).collect();
    let crowd: Vec<_> = crowd.iter().map(String::as_str).collect();
    assert!(client.allows("edge", &crowd));
    wait_until("saves fail", || saves(&server, "failure") >= 3.0);
    assert_eq!(server.process.log().matches("cannot be saved").count(), 1);
    assert_eq!([(); 2].map(|()| client.allows("edge", &crowd)), [true, false]);
    drop(client);
    server.process.signal(Signal::TERM);
    assert_eq!(server.process.wait_for_exit().code(), Some(2));
    assert_eq!(site.files(), ["state", "state.lock"]);
    assert_one_left_of_each(&site.start("1h"));
}

#[test]
fn saving_resumes_when_the_folder_comes_back() {
    let site = Site::new();
    let mut server = site.start("10ms");
    fs::rename(site.path(""), site.0.path().join("away")).unwrap();
    server.process.wait_for_line("cannot be saved");
    fs::rename(site.0.path().join("away"), site.path("")).unwrap();
    server.process.wait_for_line("saved the state file again");
}
