//! TLS, `/json` and a real Envoy, loaded by h2load on one key.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::Options;
use crate::machine::{cpu_time, on_server_cores};
use crate::shapes::HOT;
use crate::support::envoy::Bootstrap;
use crate::support::frames::grpc_body;
use crate::throughput::Target;

pub fn run(options: &Options) {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, contents: &[u8]| {
        fs::write(folder.path().join(name), contents).unwrap();
        folder.path().join(name).display().to_string()
    };
    let call = file("call", &grpc_body(&HOT.request(0)));
    let grpc = ["-c4", "-m32", "-d", &call, "-H", "content-type: application/grpc", "-H", "te: trailers"];
    let method = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

    let plain = Target::start(&HOT.rule_file(), 1, &[]);
    h2load(options, "gRPC", &format!("http://{}/{method}", plain.address), &grpc, &[("Spillway", plain.processes[0])]);

    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let certificate = file("tls.crt", identity.cert.pem().as_bytes());
    let key = file("tls.key", identity.signing_key.serialize_pem().as_bytes());
    let tls = Target::start(&HOT.rule_file(), 1, &["--tls-cert", &certificate, "--tls-key", &key]);
    h2load(
        options,
        "gRPC over TLS",
        &format!("https://{}/{method}", tls.address),
        &grpc,
        &[("Spillway", tls.processes[0])],
    );

    for (title, count) in [("/json", 1), ("/json, 100 descriptors", 100)] {
        let descriptors: Vec<_> =
            (0..count).map(|n| json!({"entries": [{"key": "user", "value": format!("u{n}")}]})).collect();
        let body = file("call.json", json!({"domain": "bench", "descriptors": descriptors}).to_string().as_bytes());
        h2load(
            options,
            title,
            &plain.server().url("/json"),
            &["--h1", "-c64", "-d", &body],
            &[("Spillway", plain.processes[0])],
        );
    }

    for (title, asks) in [("Envoy alone", false), ("Envoy asking Spillway", true)] {
        let mut bootstrap = Bootstrap::new(plain.server().grpc_port());
        bootstrap.filter()["domain"] = json!("bench");
        bootstrap.filter()["rate_limits"] =
            json!([{"actions": [{"generic_key": {"descriptor_key": "user", "descriptor_value": "u0"}}]}]);
        if !asks {
            bootstrap.connection_manager(0)["http_filters"].as_array_mut().unwrap().remove(0);
        }
        let envoy = on_server_cores(1, || bootstrap.start());
        let processes = [("Envoy", envoy.process.id()), ("Spillway", plain.processes[0])];
        h2load(options, title, &format!("http://127.0.0.1:{}/", envoy.port), &["--h1", "-c64"], &processes);
    }
}

fn h2load(options: &Options, title: &str, url: &str, args: &[&str], processes: &[(&str, u32)]) {
    let before: Vec<_> = processes.iter().map(|&(_, id)| cpu_time(&[id])).collect();
    let seconds = options.time().as_secs();
    let output = Command::new("h2load").args(["-D", &seconds.to_string()]).args(args).arg(url).output();
    let output = String::from_utf8(output.expect("h2load is in Debian's nghttp2-client").stdout).unwrap();
    let counts =
        output.split_once("status codes: ").and_then(|(_, counts)| counts.split_once(" 2xx, 0 3xx, 0 4xx, 0 5xx"));
    let calls: f64 = counts.unwrap_or_else(|| panic!("not every request succeeded:\n{output}")).0.parse().unwrap();
    print!("{title:<24} {:>8.0} calls/s", calls / seconds as f64);
    for (&(name, id), before) in processes.iter().zip(before) {
        print!(" {:>7.2} µs CPU/call in {name}", (cpu_time(&[id]) - before).as_secs_f64() * 1e6 / calls);
    }
    println!();
}
