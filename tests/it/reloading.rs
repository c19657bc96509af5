//! Rules changing under a running server.

use std::os::unix::fs::symlink;
use std::{fs, thread};

use rustix::process::Signal;

use crate::support::server::on_any_ports;
use crate::support::{Server, spillway, wait_until};

fn rules(burst: u32) -> String {
    format!("domain: edge\ndescriptors:\n  - key: user\n    rate_limit: {{rate: 1/year, burst: {burst}}}\n")
}

fn wait_for_reloads(server: &Server, result: &str, count: f64) {
    wait_until(&format!("{count} reloads end in {result}"), || {
        server.metric("spillway_rule_reloads_total", &[result]) >= count
    });
}

fn drain(server: &Server) -> usize {
    let client = server.client();
    (0..100).take_while(|_| client.allows("edge", &["user=ada"])).count()
}

#[test]
fn reloads_under_load_lose_no_call_and_mint_no_token() {
    let server = Server::start(&rules(1_000), &["--threads", "2"]);
    let spend = || {
        let client = server.client();
        (0..400).filter(|_| client.allows("edge", &["user=ada"])).count()
    };
    let allowed: usize = thread::scope(|scope| {
        let clients = [(); 4].map(|()| scope.spawn(spend));
        for reloads in 1.. {
            server.process.signal(Signal::HUP);
            wait_for_reloads(&server, "success", reloads.into());
            if clients.iter().all(|client| client.is_finished()) {
                break;
            }
        }
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(allowed, 1_000);
    assert_eq!(server.metric("spillway_decisions_total", &[r#"result="denied""#]), 600.0);
}

#[test]
fn bad_rules_leave_the_last_good_ones_serving() {
    let mut server = Server::start(&rules(2), &[]);
    fs::write(server.rule_file(), rules(9).replace("burst", "brust")).unwrap();
    wait_for_reloads(&server, "failure", 1.0);
    assert!(server.process.wait_for_line("refused").contains("rules.yaml:4"));
    assert_eq!((drain(&server), server.metric("spillway_rule_last_reload_failed", &[])), (2, 1.0));

    fs::write(server.rule_file(), rules(9)).unwrap();
    wait_for_reloads(&server, "success", 1.0);
    assert_eq!((drain(&server), server.metric("spillway_rule_last_reload_failed", &[])), (7, 0.0));
}

#[test]
fn a_configmap_update_takes_effect() {
    let folder = tempfile::tempdir().unwrap();
    let mount = folder.path().to_owned();
    // The kubelet writes a new folder, then swaps one link to it.
    let publish = |version: &str, burst| {
        fs::create_dir(mount.join(version)).unwrap();
        fs::write(mount.join(version).join("edge.yaml"), rules(burst)).unwrap();
        symlink(version, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    publish("..first", 2);
    symlink("..data/edge.yaml", mount.join("edge.yaml")).unwrap();
    let server = Server::launch(on_any_ports(spillway().arg("serve").arg("--rules").arg(&mount)), folder);
    assert_eq!(drain(&server), 2);
    publish("..second", 5);
    wait_for_reloads(&server, "success", 1.0);
    assert_eq!(drain(&server), 3);
}
