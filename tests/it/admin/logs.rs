//! The audit log of denials, and the log of resets.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{RULES, command, send};
use crate::support::server::on_any_ports;
use crate::support::{Process, Server, run, spillway, wait_until};

fn audit_lines(server: &Server) -> Vec<Value> {
    server.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn every_denial_is_written_or_counted_and_values_are_masked_unless_chosen() {
    let mut server = Server::start(RULES, &["--audit-log", "--audit-rate", "5", "--audit-show", "plan"]);
    send(&server, "plan=pro,api_key=s3cret", 103);
    let denials = |server: &_| audit_lines(server).iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>();
    wait_until("the log accounts for every denial", || denials(&server) == 100);
    let first = &audit_lines(&server)[0];
    assert_eq!([&first["event"], &first["rule"], &first["descriptor"]], ["denied", "burst", "plan=pro,api_key=***"]);
    assert!(!server.process.log().contains("s3cret"));
    let (_, inspected) = command(&server, "inspect", &["edge", "plan=pro,api_key=s3cret"]);
    assert!(inspected.contains(first["bucket"].as_str().unwrap()), "{inspected}");

    send(&server, "plan=pro,api_key=s3cret", 20);
    server.process.signal(rustix::process::Signal::INT);
    assert!(server.process.wait_for_exit().success());
    wait_until("the log accounts for the last second too", || denials(&server) == 120);
}

#[test]
fn a_log_reader_that_has_stopped_holds_up_no_call() {
    let folder = TempDir::new().unwrap();
    let (rules, pipe) = (folder.path().join("rules.yaml"), folder.path().join("pipe"));
    fs::write(&rules, RULES).unwrap();
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let _never_read = File::options().read(true).write(true).open(&pipe).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$@" >"$0""#]).arg(pipe).arg(spillway().get_program());
    shell.args(["serve", "--audit-log", "--audit-rate", "10000", "--audit-show", "*", "--rules"]).arg(rules);
    let mut server = Server::launch(on_any_ports(&mut shell), folder);

    // Several times what a pipe holds.
    let descriptor = format!("user={}", "x".repeat(250));
    assert_eq!(send(&server, &descriptor, 1_000), 2);
    assert_eq!(command(&server, "reset", &["edge", &descriptor]).0, 0);
    server.process.signal(rustix::process::Signal::INT);
    assert!(server.process.wait_for_exit().success());
}

#[test]
fn resets_are_logged_at_every_level_without_their_values() {
    let folder = TempDir::new().unwrap();
    let (rules, socket) = (folder.path().join("rules.yaml"), format!("unix:{}/admin", folder.path().display()));
    fs::write(&rules, RULES).unwrap();
    let mut serve = spillway();
    serve.args(["serve", "--log-level", "error", "--admin-addr", &socket, "--rules"]).arg(rules);
    let mut process = Process::start(on_any_ports(&mut serve));
    wait_until("a reset works", || run(&["reset", "--admin-addr", &socket, "edge", "user=s3cret"]).0 == 0);
    let line = process.wait_for_line("reset a bucket");
    assert!(line.contains(r#"descriptor="user=***" rule="per-user""#) && line.contains("balance_before=2"), "{line}");
}
