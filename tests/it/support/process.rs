//! A child process whose output can be read while it runs, and that ends with the test.

use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Generous, because the tests share their cores. Nothing waits this long unless it fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn();
        let child =
            child.unwrap_or_else(|cause| panic!("cannot start {:?} ({cause}); use tests/run", command.get_program()));
        Self { child, output }
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// The first whole line that contains `text`.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        let find = |log: String| {
            log.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n')).map(str::to_owned)
        };
        wait_until(&format!("the log says {text:?}"), || !self.is_running() || find(self.log()).is_some());
        find(self.log()).unwrap_or_else(|| panic!("the process ended before it said {text:?}"))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the process exits", || !self.is_running());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- output of process {}:\n{}", self.id(), self.log());
        }
    }
}

/// Waits for another process to bring something about.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A port for a program that cannot choose its own. It is below the range that the system hands out, and no two
/// tests get the same one.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (12_000 + (std::process::id() % 40 * 250 + TAKEN.fetch_add(1, Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
