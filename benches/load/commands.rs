//! How long things take that are not calls, on small and large inputs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use rustix::process::Signal;

use crate::machine::on_server_cores;
use crate::shapes::{LASTING, ONE, exact_rules, rule_file};
use crate::support::{http, spillway};
use crate::throughput::Target;

fn timed<T>(title: &str, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    println!("{title:<44} {:>7} ms", started.elapsed().as_millis());
    result
}

fn command(title: &str, args: &[&str]) {
    let status = on_server_cores(1, || timed(title, || spillway().args(args).stdout(Stdio::null()).status()));
    assert!(status.unwrap().success());
}

pub fn run() {
    for count in [10, 100_000] {
        let rules = rule_file(&exact_rules(count));
        let target = timed(&format!("start-up, {count} rules"), || Target::start(&rules, 1, &[]));
        command(&format!("check, {count} rules"), &["check", &target.server().rule_file().display().to_string()]);
        target.fill(&ONE, count);
        timed(&format!("scrape, {count} rules, all in use"), || {
            let body = http().get(target.server().url("/metrics")).call().unwrap().into_body();
            io::copy(&mut body.into_reader(), &mut io::sink()).unwrap()
        });
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();

    let start = || Target::start(&LASTING.rule_file(), 1, &["--state-file", &path("state")]);
    let mut target = start();
    target.fill(&LASTING, 1_000_000);
    timed("save 1000000 buckets and exit", || {
        let process = &mut target.server.as_mut().unwrap().process;
        process.signal(Signal::INT);
        process.wait_for_exit()
    });
    let target = timed("start-up with 1000000 saved buckets", start);
    assert_eq!(target.server().metric("spillway_buckets", &[]), 1e6);
    drop(target);

    fs::write(path("rules.yaml"), rule_file(&["key: ip, rate_limit: {rate: 10/min, burst: 5}".to_owned()])).unwrap();
    for lines in [1_000, 3_000_000] {
        write_access_log(&path("log"), lines).unwrap();
        let args = ["simulate", "--rules", &path("rules.yaml"), "--descriptor", "ip=remote_address", &path("log")];
        command(&format!("simulate, {lines} lines"), &args);
    }
}

/// The combined format, at 1,000 lines a second from 20,000 clients.
fn write_access_log(path: &str, lines: u64) -> io::Result<()> {
    let mut log = BufWriter::new(File::create(path)?);
    for line in 0..lines {
        let (client, second) = (line * line % 1_000_003 % 20_000, line / 1_000);
        let (address, time) =
            (format!("10.0.{}.{}", client / 250, client % 250), format!("10:{:02}:{:02}", second / 60, second % 60));
        writeln!(
            log,
            r#"{address} - - [02/Jan/2027:{time} +0000] "GET /items/{line} HTTP/1.1" 200 512 "-" "curl/8.5.0""#
        )?;
    }
    log.flush()
}
