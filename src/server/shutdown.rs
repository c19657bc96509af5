//! Waiting for the order to stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::health::Health;

/// How long calls under way get to finish once the listeners have closed.
const GRACE: Duration = Duration::from_secs(5);
/// The same after Ctrl-C, when somebody is waiting for the prompt.
const SHORT_GRACE: Duration = Duration::from_millis(200);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    /// How long each step of closing may take.
    pub grace: Duration,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            grace: GRACE,
        })
    }

    /// Does `work` on a thread of its own, since it may block for ever. `None` if told to stop first.
    pub async fn unless_stopped<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Option<T>> {
        let (sender, done) = oneshot::channel();
        std::thread::Builder::new().spawn(|| sender.send(work()))?;
        tokio::select! {
            result = done => result.map(Some).map_err(io::Error::other),
            _ = self.terminate.recv() => Ok(None),
            _ = self.interrupt.recv() => Ok(None),
        }
    }

    /// Returns when it is time to close. After SIGTERM the server first goes on answering for a while, unhealthy, so
    /// that Envoy can turn elsewhere.
    pub async fn wait(&mut self, health: &Health, drain_delay: Duration) {
        let drain = async {
            self.terminate.recv().await;
            health.drain().await;
            info!(delay = %humantime::format_duration(drain_delay), "draining");
            sleep(drain_delay).await;
        };
        tokio::select! {
            () = drain => {}
            _ = self.interrupt.recv() => self.grace = SHORT_GRACE,
        }
    }

    /// Waits out the grace, which Ctrl-C cuts short.
    pub async fn end_of_grace(&mut self) {
        if timeout(self.grace, self.interrupt.recv()).await.is_ok() {
            self.grace = SHORT_GRACE;
        }
    }
}
