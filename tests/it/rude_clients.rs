//! Clients that idle, stop half way or never read, against a server with little memory and few file descriptors.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::frames::{Frames, grpc_body};
use crate::support::server::on_any_ports;
use crate::support::{PATIENCE, Server, get, request, wait_until};

const MEMORY_CAP_MIB: u64 = 400;

fn capped_server(files: u32) -> Server {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let rules = "{domain: edge, descriptors: [{key: user, rate_limit: {rate: 1000000/s}}, {key: wide, rate_limit: {rate: 1/s, name: NAME}}]}";
    fs::write(folder.path().join("rules.yaml"), rules.replace("NAME", &"n".repeat(100))).unwrap();
    let script =
        format!(r#"ulimit -n {files}; ulimit -d {}; exec "$0" serve --threads 2 --rules "$1""#, MEMORY_CAP_MIB << 10);
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_spillway")]).arg(folder.path());
    Server::launch(on_any_ports(&mut command), folder)
}

/// Sends as much as the server takes before it hangs up.
fn connect_and_send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).ok();
    socket
}

/// Waits until the server rests, which shows that it does not spin, and then has it serve.
fn assert_serves(server: &Server) {
    let cpu_ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).collect::<String>()
    };
    let mut readings = Vec::new();
    wait_until("the server rests", || {
        readings.push(cpu_ticks());
        readings.last_chunk::<10>().is_some_and(|last| last[0] == last[9])
    });
    let mut large = request("edge", &["user="]);
    large.descriptors[0].entries[0].value = vec![b'x'; 3 << 20].into();
    assert!(server.client().call(large).is_ok());
    assert_eq!(get(&server.url("/healthcheck")).0, 200);
}

#[test]
fn thousands_of_idle_connections_displace_no_working_one() {
    for files in [64, 8_000] {
        let server = capped_server(files);
        let mut working = Frames::open(65_535);
        working.call(&grpc_body(&request("edge", &["user=ada"])), true);
        let mut socket = connect_and_send(server.address("grpc"), &std::mem::take(&mut working.bytes));
        wait_until("the first call arrives", || server.metric("spillway_requests_total", &[]) == 1.0);

        let greetings = [("grpc", Frames::open(65_535).bytes), ("grpc", Vec::new()), ("http", b"GET /met".to_vec())];
        let idle = greetings.iter().cycle().take(2_100);
        let _idle: Vec<_> =
            idle.map(|(listener, greeting)| connect_and_send(server.address(listener), greeting)).collect();
        assert_serves(&server);
        working.call(&grpc_body(&request("edge", &["user=ada"])), true);
        socket.write_all(&working.bytes).unwrap();
        wait_until("the old connection still works", || server.metric("spillway_requests_total", &[]) == 3.0);

        fs::write(server.rule_file(), "{domain: other, descriptors: []}").unwrap();
        wait_until("rules can still be read", || server.metric("spillway_rule_reloads_total", &["success"]) == 1.0);
    }
}

#[test]
fn half_sent_calls_cannot_use_up_memory() {
    let server = capped_server(8_000);
    let promise_of_4_mib = [&[0, 0, 64, 0, 0][..], &[0; 60_000]].concat();
    let mut rude = Vec::new();
    for (connections, calls, bytes) in [(40, 1_000, 5), (600, 15, promise_of_4_mib.len())] {
        let mut frames = Frames::open(65_535);
        (0..calls).for_each(|_| _ = frames.call(&promise_of_4_mib[..bytes], false));
        rude.extend((0..connections).map(|_| connect_and_send(server.address("grpc"), &frames.bytes)));
    }
    let half_json =
        [&b"POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 1000000\r\n\r\n"[..], &[b' '; 900_000]].concat();
    rude.extend((0..500).map(|_| connect_and_send(server.address("http"), &half_json)));
    assert_serves(&server);
}

#[test]
fn answers_that_nobody_reads_cannot_use_up_memory() {
    let server = capped_server(8_000);
    // Each call of 14 kB has an answer of 120 kB, and the window lets none of it out.
    let mut frames = Frames::open(0);
    let body = grpc_body(&request("edge", &["wide=x"; 1_000]));
    (0..40).for_each(|_| _ = frames.call(&body, true));
    let rude: Vec<_> = (0..16).map(|_| connect_and_send(server.address("grpc"), &frames.bytes)).collect();
    rude.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    let was_closed = |mut socket: &TcpStream| {
        std::io::copy(&mut socket, &mut std::io::sink())
            .map_or_else(|cause| cause.kind() != std::io::ErrorKind::WouldBlock, |_| true)
    };
    wait_until("the server sheds a connection", || rude.iter().any(was_closed));
    assert_serves(&server);
}
