//! `spillway simulate`, as a user runs it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::envoy::Bootstrap;
use crate::support::{Server, spillway, wait_until};

const RULES: &str = "
domain: edge
descriptors:
  - {key: agent, rate_limit: {name: per-agent, rate: 1/day, burst: 3}}
";
const LINE: &str = "192.0.2.7 - - [15/Jan/2027:08:00:00 +0000] \"GET / HTTP/1.1\" 200 6 \"-\" \"curl/8\"\n";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("now.yaml"), RULES).unwrap();
    fs::write(folder.path().join("next.yaml"), RULES.replace("burst: 3", "burst: 4")).unwrap();
    fs::write(folder.path().join("access.log"), LINE.repeat(5)).unwrap();
    folder
}

/// The exit code and all output, with single spaces. Standard input is `access.log`.
fn simulate(folder: &Path, args: &str) -> (i32, String) {
    simulate_with(spillway(), folder, args)
}

fn simulate_with(mut command: Command, folder: &Path, args: &str) -> (i32, String) {
    command.current_dir(folder).args(["simulate", "--rules", "now.yaml"]).args(args.split(' '));
    let output = command.stdin(File::open(folder.join("access.log")).unwrap()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

#[test]
fn a_file_and_standard_input_give_the_same_comparison_and_a_plot() {
    let folder = folder();
    let (code, report) = simulate(folder.path(), "--compare next.yaml -d agent=user_agent --plot plot.svg access.log");
    assert_eq!(code, 0, "{report}");
    assert!(report.contains("\nper-agent 3 2 40.0% 4 1 20.0%\n") && report.contains("whole seconds"), "{report}");
    assert_eq!(simulate(folder.path(), "--compare next.yaml -d agent=user_agent"), (0, report));
    let plot = fs::read_to_string(folder.path().join("plot.svg")).unwrap();
    assert!(plot.contains("now.yaml: 2 denied, 40.0%") && plot.contains("next.yaml: 1 denied, 20.0%"), "{plot}");
}

#[test]
fn the_servers_variable_chooses_how_unit_limits_run_unless_the_flag_does() {
    let folder = folder();
    let rules = RULES.replace("rate: 1/day, burst: 3", "unit: hour, requests_per_unit: 3");
    fs::write(folder.path().join("now.yaml"), rules).unwrap();
    // A window is refilled on the hour, between the two bursts. A bucket is not.
    let log = LINE.replace("08:00:00", "07:59:59").repeat(5) + &LINE.repeat(5);
    fs::write(folder.path().join("access.log"), log).unwrap();
    for (variable, flag, expected_code, expected) in [
        (None, "", 0, "\nper-agent 6 4 "),
        (Some("bucket"), "", 0, "\nper-agent 3 7 "),
        (Some("bucket"), " --unit-limits window", 0, "\nper-agent 6 4 "),
        (Some("leaky"), "", 2, "invalid value 'leaky'"),
    ] {
        let mut command = spillway();
        command.envs(variable.map(|kind| ("SPILLWAY_UNIT_LIMITS", kind)));
        let (code, output) = simulate_with(command, folder.path(), &format!("-d agent=user_agent{flag}"));
        assert!(code == expected_code && output.contains(expected), "{variable:?}{flag}: {output}");
    }
}

#[test]
fn mistakes_are_named_and_overwrite_nothing() {
    let folder = folder();
    fs::write(folder.path().join("empty.log"), "").unwrap();
    fs::write(folder.path().join("other.yaml"), RULES.replace("edge", "mesh")).unwrap();
    for (args, message) in [
        ("-d agent=useragent", "no field `useragent`; did you mean `user_agent`?"),
        ("-d agent=user_agent,plan=free", "For a constant, write key==TEXT"),
        ("-d agent=", "key=FIELD"),
        ("-d agent=path --domain egde", "has no domain `egde`, only `edge`"),
        ("-d agent=path --rules other.yaml", "choose one with --domain"),
        ("-d agent=path --compare other.yaml", "`other.yaml` has no domain `edge`"),
        ("-d agent=path missing.log", "cannot read missing.log"),
        ("-d agent=path empty.log", "the log is empty"),
        ("-d agent=path next.yaml", "no line could be read; the first is line 2 of next.yaml"),
        ("-d agent=path --plot access.log", "end its name in .svg"),
        ("-d agent=path --plot missing/plot.svg", "no such folder"),
    ] {
        let (code, output) = simulate(folder.path(), args);
        assert!(code == 2 && output.contains(message), "{args}: {output}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("access.log")).unwrap(), LINE.repeat(5));
}

#[test]
#[ignore = "needs envoy"]
fn replaying_envoys_own_logs_denies_what_the_server_did() {
    let (folder, server) = (folder(), Server::start(RULES, &[]));
    let mut bootstrap = Bootstrap::new(server.grpc_port());
    bootstrap.filter()["rate_limits"] =
        json!([{"actions": [{"request_headers": {"header_name": "user-agent", "descriptor_key": "agent"}}]}]);
    let as_json = json!({"json_format": {"start_time": "%START_TIME%", "user_agent": "%REQ(USER-AGENT)%"}});
    let logs = [("default.log", json!(null)), ("json.log", as_json)];
    let logger = |(name, format): &(&str, _)| {
        let kind = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog";
        json!({"name": name, "typed_config": {"@type": kind, "path": folder.path().join(name), "log_format": format}})
    };
    bootstrap.connection_manager(0)["access_log"] = logs.iter().map(logger).collect();
    let envoy = bootstrap.start();

    let agents = [(&b"curl/8"[..], 9), (b"a\" \"b\\", 5), (b"a\" \"c\\", 2), (b"\xff", 4), (b"\xfe", 3)];
    let requests = agents.iter().flat_map(|&(agent, count)| vec![agent; count]);
    assert_eq!(requests.filter(|agent| envoy.status(&[("user-agent", agent)]) == 429).count(), 9);
    for (name, _) in logs {
        let lines = || fs::read(folder.path().join(name)).unwrap().iter().filter(|&&byte| byte == b'\n').count();
        wait_until("Envoy flushes its log", || lines() == 23);
        let (_, report) = simulate(folder.path(), &format!("-d agent=user_agent {name}"));
        assert!(report.contains("\nper-agent 14 9 39.1%\nall requests 14 9 39.1%\n"), "{report}");
        assert!(report.contains("\nagent=curl/8 per-agent 6\nagent=a\" \"b\\\\ per-agent 2\n"), "{report}");
    }
}
