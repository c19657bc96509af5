//! The breaker. A partition is down while any batch sent to it is stuck, and that batch's retries are the only
//! traffic it gets. So it comes back only when Redis can really do the work, and never flaps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::failure::{Cause, Failure};
use super::meters::Meters;
use crate::store::Status;

pub struct Health {
    /// How many batches are stuck in each partition.
    stuck: Vec<AtomicUsize>,
    report: Mutex<Report>,
    meters: Arc<Meters>,
}

struct Report {
    status: Status,
    /// Those of the present outage. Each is logged once.
    causes: Vec<Cause>,
}

/// Keeps a partition down until dropped.
pub struct Stuck {
    health: Arc<Health>,
    partition: usize,
}

impl Health {
    pub fn new(kind: &'static str, partitions: usize, meters: Arc<Meters>) -> Arc<Self> {
        let status = Status { kind, up: false, since: Some(SystemTime::now()), last_error: None };
        let stuck = (0..partitions).map(|_| 0.into()).collect();
        Arc::new(Self { stuck, report: Mutex::new(Report { status, causes: Vec::new() }), meters })
    }

    pub fn status(&self) -> Status {
        self.report.lock().status.clone()
    }

    pub fn is_down(&self, partition: usize) -> bool {
        self.stuck[partition].load(Relaxed) > 0
    }

    /// Notes why a batch is stuck, in the `marker` that it keeps until it gets through.
    pub fn trip(self: &Arc<Self>, partition: usize, marker: &mut Option<Stuck>, failure: &Failure) {
        let mut report = self.report.lock();
        marker.get_or_insert_with(|| {
            self.stuck[partition].fetch_add(1, Relaxed);
            Stuck { health: self.clone(), partition }
        });
        if report.causes.is_empty() {
            self.meters.outages.increment(1);
            self.set_up(&mut report.status, false);
        }
        if !report.causes.contains(&failure.cause) {
            report.causes.push(failure.cause);
            tracing::error!(cause = failure.cause.label(), "Redis is unavailable: {failure}");
        }
        report.status.last_error = Some(failure.to_string());
    }

    /// Notes that a batch got through, after its marker is dropped.
    pub fn recover(&self) {
        let mut report = self.report.lock();
        if report.status.up || (0..self.stuck.len()).any(|partition| self.is_down(partition)) {
            return;
        }
        match report.status.since.and_then(|since| since.elapsed().ok()).filter(|_| !report.causes.is_empty()) {
            Some(outage) => tracing::info!("Redis is back after {outage:.1?}"),
            None => tracing::info!("connected to Redis"),
        }
        report.causes.clear();
        self.set_up(&mut report.status, true);
    }

    fn set_up(&self, status: &mut Status, up: bool) {
        (status.up, status.since) = (up, Some(SystemTime::now()));
        self.meters.up.set(f64::from(up));
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        self.health.stuck[self.partition].fetch_sub(1, Relaxed);
    }
}
