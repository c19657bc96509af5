//! Waiting for the order to stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use super::health::Health;

/// How long calls under way get to finish once the listeners have closed.
const GRACE: Duration = Duration::from_secs(5);
/// The same after Ctrl-C, when somebody is waiting for the prompt.
const SHORT_GRACE: Duration = Duration::from_millis(200);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Returns when it is time to close, with the grace for calls under way. After SIGTERM the server first goes on
    /// answering for a while, unhealthy, so that Envoy can turn elsewhere.
    pub async fn wait(mut self, health: &Health, drain_delay: Duration) -> Duration {
        let drain = async {
            self.terminate.recv().await;
            health.drain().await;
            info!(delay = %humantime::format_duration(drain_delay), "draining");
            tokio::time::sleep(drain_delay).await;
        };
        tokio::select! {
            () = drain => GRACE,
            _ = self.interrupt.recv() => SHORT_GRACE,
        }
    }
}
