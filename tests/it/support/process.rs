//! A child process whose output can be read while it runs, and that ends with the test.

use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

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
            eprintln!("--- output of process {}:\n{}", self.child.id(), self.log());
        }
    }
}
