//! Putting new rules in force, wherever they come from, and watching rule files.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::Notify;
use tracing::{error, info, warn};

use crate::limiter::Limiter;
use crate::metrics;
use crate::rules::{Problems, RuleSet, Watcher};

/// A change needs two polls that agree, so it takes effect within twice this.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

pub struct Reloads {
    limiter: Arc<Limiter>,
    status: Mutex<ReloadStatus>,
    /// Wakes the one task that keeps health in step with the rules.
    pub(super) loaded: Notify,
}

#[derive(Clone, Debug, Default)]
pub struct ReloadStatus {
    /// When the rules in force were loaded.
    pub loaded_at: Option<SystemTime>,
    /// When and why newer rules were refused, until good ones load.
    pub failure: Option<(SystemTime, String)>,
}

impl Reloads {
    pub fn new(limiter: Arc<Limiter>) -> Arc<Self> {
        Arc::new(Self { limiter, status: Mutex::default(), loaded: Notify::new() })
    }

    pub fn start_with(&self, rules: RuleSet) {
        if rules.domains().is_empty() {
            warn!("there are no rules, so every call is allowed");
        }
        if let Some(first) = rules.warnings().first() {
            warn!(
                first = first.to_string(),
                count = rules.warnings().len(),
                "the rules have warnings, which `spillway check` lists"
            );
        }
        self.limiter.install(rules);
        *self.status.lock() = ReloadStatus { loaded_at: Some(SystemTime::now()), failure: None };
        self.loaded.notify_one();
    }

    /// Puts good rules in force, and reports bad ones. It can take a while, so it belongs on a background thread.
    pub fn apply(&self, rules: Result<RuleSet, Problems>) {
        let succeeded = rules.is_ok();
        match rules {
            Ok(rules) => {
                let summary = rules.to_string();
                self.start_with(rules);
                info!(rules = summary, "reloaded the rules");
            }
            Err(problems) => {
                let problems = problems.to_string();
                error!(problems, "refused new rules; the last good ones stay in force");
                self.status.lock().failure = Some((SystemTime::now(), problems));
            }
        }
        metrics::count_reload(succeeded);
    }

    pub fn status(&self) -> ReloadStatus {
        self.status.lock().clone()
    }
}

/// Polls, because file watches miss ConfigMap swaps and network mounts. SIGHUP reloads at once.
pub async fn watch_files(mut watcher: Watcher, reloads: Arc<Reloads>, mut hangup: Signal) {
    loop {
        let asked = tokio::time::timeout(POLL_INTERVAL, hangup.recv()).await.is_ok();
        let reloads = Arc::clone(&reloads);
        let poll = tokio::task::spawn_blocking(move || {
            if let Some(rules) = if asked { Some(watcher.load()) } else { watcher.poll() } {
                reloads.apply(rules);
            }
            watcher
        });
        let Ok(returned) = poll.await else { return };
        watcher = returned;
    }
}
