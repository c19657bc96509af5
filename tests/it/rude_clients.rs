//! Clients that idle, stop half way or never read, against a server with little memory and few file descriptors.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use futures_util::future::join_all;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use spillway::proto::rls::{RateLimitRequest, rate_limit_service_client::RateLimitServiceClient};

use crate::support::frames::{Connection, Frames, grpc_body};
use crate::support::server::on_any_ports;
use crate::support::{PATIENCE, Server, get, http, request, wait_until};

const MEMORY_CAP_MIB: u64 = 400;
const MANY_FILES: u32 = 8_000;
const RULES: &str = "{domain: edge, descriptors: [
    {key: user, rate_limit: {rate: 1000000/s}},
    {key: slow, rate_limit: {rate: 1/m, max_delay: 5h}},
    {key: wide, rate_limit: {rate: 1/s, name: LONG_NAME}},
    {key: detailed, detailed_metric: true, rate_limit: {rate: 1/s, name: LONG_NAME-2}}]}";

fn capped_server(files: u32) -> Server {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.yaml"), RULES.replace("LONG_NAME", &"n".repeat(2_000))).unwrap();
    let script =
        format!(r#"ulimit -n {files}; ulimit -d {}; exec "$0" serve --threads 2 --rules "$1""#, MEMORY_CAP_MIB << 10);
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_spillway")]).arg(folder.path());
    Server::launch(on_any_ports(command.env("SPILLWAY_LOG_LEVEL", "debug")), folder)
}

/// Sends as much as the server takes before it hangs up.
fn connect_and_send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).ok();
    socket
}

/// The same for gRPC, on `count` connections where the server may send `window` bytes on each stream.
fn flood(server: &Server, count: usize, window: u32, write: impl Fn(&mut Frames)) -> Vec<Connection> {
    let connect_and_send = |_| {
        let mut connection = Connection::with_window(server.address("grpc"), window);
        write(&mut connection.frames);
        connection.flush().ok();
        connection
    };
    (0..count).map(connect_and_send).collect()
}

fn process_file(server: &Server, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", server.process.id())).unwrap()
}

/// Runs `rudeness` beside a client that must get every answer on the one connection, and then checks the server,
/// while whatever `rudeness` returned is still open.
fn assert_withstands<Open: Send>(server: &Server, rudeness: impl FnOnce() -> Open + Send) {
    let mut polite = Connection::open(server.address("grpc"));
    polite.call("user=ada");
    // One stream stays open throughout, as a health watch does.
    polite.frames.call(&[], false);
    let _open = thread::scope(|scope| {
        let rude = scope.spawn(rudeness);
        while !rude.is_finished() {
            polite.call("user=ada");
            thread::sleep(Duration::from_millis(5));
        }
        rude.join().unwrap()
    });
    wait_until_it_rests(server);
    polite.call("user=ada");
    assert!(server.client().call(large_call(3 << 20)).is_ok());
    assert_eq!(get(&server.url("/healthcheck")).0, 200);
    assert!(!server.process.log().contains("error detected"), "a client that breaks HTTP/2's rules strains nothing");

    let status = process_file(server, "status");
    let peak_kib = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap();
    assert!(peak_kib.parse::<u64>().unwrap() < MEMORY_CAP_MIB << 10, "{peak_kib} KiB");
}

/// A server that spins never does.
fn wait_until_it_rests(server: &Server) {
    let mut cpu_ticks = Vec::new();
    wait_until("the server rests", || {
        cpu_ticks.push(process_file(server, "stat").split(' ').skip(13).take(2).collect::<String>());
        cpu_ticks.last_chunk::<10>().is_some_and(|last| last[0] == last[9])
    });
}

fn large_call(value_bytes: usize) -> RateLimitRequest {
    let mut call = request("edge", &["user="]);
    call.descriptors[0].entries[0].value = vec![b'x'; value_bytes].into();
    call
}

fn idle_connections(server: &Server, count: usize) -> Vec<TcpStream> {
    let greetings = [("grpc", Frames::open(65_535).bytes), ("grpc", Vec::new()), ("http", b"GET /met".to_vec())];
    let idle = greetings.iter().cycle().take(count);
    idle.map(|(listener, greeting)| connect_and_send(server.address(listener), greeting)).collect()
}

#[test]
fn thousands_of_idle_connections_displace_no_working_one() {
    for files in [64, MANY_FILES] {
        let server = capped_server(files);
        assert_withstands(&server, || {
            let idle = idle_connections(&server, 2_100);
            fs::write(server.rule_file(), "{domain: other, descriptors: []}").unwrap();
            wait_until_it_rests(&server);
            wait_until("rules can be read", || server.metric("spillway_rule_reloads_total", &["success"]) == 1.0);
            idle
        });
    }
}

/// Sets the limit on file descriptors behind the server's back, so that it runs out of them.
fn leave_files(server: &Server, spare: u64) {
    let id = server.process.id();
    let limit = Some(fs::read_dir(format!("/proc/{id}/fd")).unwrap().count() as u64 + spare);
    prlimit(Pid::from_raw(id as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
}

#[test]
fn with_no_file_descriptor_left_idle_connections_make_room() {
    let mut server = capped_server(MANY_FILES);
    leave_files(&server, 20);
    assert_withstands(&server, || idle_connections(&server, 200));
    server.process.wait_for_line("cannot accept connections");
}

#[test]
fn with_no_file_descriptor_left_a_newcomer_displaces_the_longest_idle_client() {
    let server = capped_server(MANY_FILES);
    leave_files(&server, 20);
    let mut clients = Vec::new();
    for _ in 0..40 {
        let mut client = Connection::open(server.address("grpc"));
        client.call("user=ada");
        clients.push(client);
    }
}

#[test]
fn half_sent_calls_cannot_use_up_memory() {
    let promise_of_4_mib = [&[0, 0, 64, 0, 0][..], &[0; 60_000]].concat();
    for (connections, calls, bytes) in [(40, 1_000, 5), (600, 15, promise_of_4_mib.len())] {
        let mut server = capped_server(MANY_FILES);
        let write = |frames: &mut Frames| (0..calls).for_each(|_| _ = frames.call(&promise_of_4_mib[..bytes], false));
        assert_withstands(&server, || flood(&server, connections, 65_535, write));
        server.process.wait_for_line("closed to make room");
    }
}

#[test]
fn half_sent_json_cannot_use_up_memory() {
    let server = capped_server(MANY_FILES);
    let half = [&b"POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 1000000\r\n\r\n"[..], &[b' '; 900_000]].concat();
    assert_withstands(&server, || [(); 500].map(|()| connect_and_send(server.address("http"), &half)));
}

#[test]
fn answers_that_nobody_reads_cannot_use_up_memory() {
    // Each call has an answer of 2 MB. HTTP/2's window holds it back, or else TCP's does.
    let body = grpc_body(&request("edge", &["wide=x"; 1_000]));
    for window in [0, 1 << 30] {
        let mut server = capped_server(MANY_FILES);
        let write = |frames: &mut Frames| (0..8).for_each(|_| _ = frames.call(&body, true));
        assert_withstands(&server, || flood(&server, 40, window, write));
        server.process.wait_for_line("closed to make room");
    }
}

#[test]
fn scrapes_that_nobody_reads_cannot_use_up_memory() {
    let (server, values) = (capped_server(MANY_FILES), Vec::from_iter((0..1_000).map(|n| format!("detailed={n}"))));
    assert!(server.client().allows("edge", &Vec::from_iter(values.iter().map(String::as_str))));
    let page_bytes = || http().get(server.url("/metrics")).call().unwrap().body().content_length().unwrap();
    let scrapes = (MEMORY_CAP_MIB << 20) / page_bytes() + 1;
    assert_withstands(&server, || {
        let scrape = |_| {
            let socket = connect_and_send(server.address("http"), b"GET /metrics HTTP/1.1\r\nhost: a\r\n\r\n");
            assert_eq!(socket.peek(&mut [0]).unwrap(), 1);
            socket
        };
        (Vec::from_iter((0..scrapes).map(scrape)), page_bytes())
    });
}

#[test]
fn calls_of_the_largest_size_cannot_use_up_memory() {
    let (server, call) = (capped_server(MANY_FILES), large_call((4 << 20) - 100));
    assert_withstands(&server, || {
        // 512 MiB at once. Some lose their connection to make room for the rest.
        let send_eight = || {
            let client = server.client();
            let call =
                || async { RateLimitServiceClient::new(client.channel.clone()).should_rate_limit(call.clone()).await };
            client.runtime.block_on(join_all((0..8).map(|_| call()))).iter().flatten().count()
        };
        let answered = thread::scope(|scope| [(); 16].map(|()| scope.spawn(send_eight)).map(|it| it.join().unwrap()));
        assert!(answered.iter().sum::<usize>() > 0);
    });
}

#[test]
fn held_calls_cannot_use_up_memory() {
    let (server, mut call) = (capped_server(MANY_FILES), large_call(3 << 20));
    call.descriptors.extend(request("edge", &["slow=x"]).descriptors);
    assert_withstands(&server, || {
        let client = server.client();
        for sent in 1..=150 {
            let (mut service, call) = (RateLimitServiceClient::new(client.channel.clone()), call.clone());
            client.runtime.spawn(async move { service.should_rate_limit(call).await });
            wait_until("the call is decided", || {
                client.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(20)).await });
                server.metric("spillway_decisions_total", &["slow", "allowed"]) == f64::from(sent)
            });
        }
        client
    });
}

#[test]
fn calls_that_are_reset_at_once_cannot_use_up_memory() {
    let server = capped_server(MANY_FILES);
    let write = |frames: &mut Frames| {
        for _ in 0..25_000 {
            let stream = frames.call(&[], false);
            frames.reset(stream);
        }
    };
    assert_withstands(&server, || flood(&server, 8, 65_535, write));
}
