//! Keeping buckets across restarts: restoring the state file, saving it periodically, and once more at the end.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::Error;
use crate::store::{MemoryStore, Restored, StateFile, StateFileError};

const SAVES: &str = "spillway_state_saves_total";
const LAST_SAVE: &str = "spillway_state_last_save_timestamp_seconds";

pub struct StateSettings {
    pub path: PathBuf,
    /// Above zero.
    pub interval: Duration,
}

/// A store and the file that it was restored from. Dropping it saves nothing, so a failed start loses nothing.
pub struct Keeper {
    file: StateFile,
    store: Arc<MemoryStore>,
    interval: Duration,
    failing: bool,
}

/// The periodic saves, under way.
pub struct Saving {
    stop: CancellationToken,
    task: JoinHandle<io::Result<Keeper>>,
}

impl Keeper {
    pub fn restore(settings: StateSettings, store: &Arc<MemoryStore>) -> Result<Self, Error> {
        // With a handler, a limit on file size fails the save instead of killing the process.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        let (file, started) = (StateFile::open(&settings.path)?, Instant::now());
        let path = file.path().display();
        match file.restore(store)? {
            Restored::Nothing => info!(%path, "no state file yet; every bucket starts full"),
            Restored::SetAside { damage, moved_to } => {
                error!(%path, moved_to = %moved_to.display(), "set aside a damaged state file ({damage}); every bucket starts full");
            }
            Restored::Buckets { clock_behind } => {
                info!(%path, buckets = store.buckets(), took = ?started.elapsed(), "restored the state file");
                if clock_behind > 0 {
                    let behind = Duration::from_micros(clock_behind);
                    warn!(?behind, "the clock is behind the state file's, so the downtime refilled nothing");
                }
                if let forgotten @ 1.. = store.evictions() {
                    warn!(forgotten, "the state file holds more than --max-buckets; kept those that have spent most");
                }
            }
        }
        Ok(Self { file, store: Arc::clone(store), interval: settings.interval, failing: false })
    }

    /// Saves now, so that a fault shows at once, and then at each interval.
    pub fn keep_saving(mut self) -> Saving {
        describe_counter!(SAVES, "Attempts to write the state file.");
        describe_gauge!(LAST_SAVE, "When the state file was last written; 0 until it has been.");
        gauge!(LAST_SAVE).set(0);
        for result in ["success", "failure"] {
            counter!(SAVES, "result" => result).increment(0);
        }
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut ticks = tokio::time::interval(self.interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while stopped.run_until_cancelled(ticks.tick()).await.is_some() {
                let stopped = stopped.clone();
                self = tokio::task::spawn_blocking(move || self.save_periodically(&stopped)).await?;
            }
            Ok(self)
        });
        Saving { stop, task }
    }

    /// Logs only the start and end of a run of failures, since the log may be on the same full disk.
    fn save_periodically(mut self, stop: &CancellationToken) -> Self {
        let due = Instant::now() + self.interval / 2;
        let saved = self.file.save_gently(&self.store, || Instant::now() < due && !stop.is_cancelled());
        self.count(&saved);
        match (&saved, self.failing) {
            (Err(cause), false) => error!("{cause}; decisions go on, and the last good file stays"),
            (Ok(buckets), true) => info!(buckets, "saved the state file again"),
            _ => {}
        }
        Self { failing: saved.is_err(), ..self }
    }

    fn count(&self, saved: &Result<u64, StateFileError>) {
        if saved.is_ok() {
            gauge!(LAST_SAVE).set(Duration::from_micros(self.store.now().utc));
        }
        counter!(SAVES, "result" => if saved.is_ok() { "success" } else { "failure" }).increment(1);
    }
}

impl Saving {
    /// Lets a save under way end, and then makes the last one.
    pub async fn finish(self) -> Result<(), Error> {
        self.stop.cancel();
        let mut keeper = self.task.await.map_err(io::Error::from)??;
        let started = Instant::now();
        let buckets = keeper.file.save(&keeper.store)?;
        info!(buckets, took = ?started.elapsed(), "saved the state file");
        Ok(())
    }
}
