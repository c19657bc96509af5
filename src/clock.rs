//! Where the time comes from, so that tests and replays can supply their own.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// One reading of two clocks, both in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Never steps, so it drifts from UTC when the wall clock is set. Buckets refill by it.
    pub steady: u64,
    /// Windows end by it.
    pub utc: u64,
}

impl Now {
    /// A moment at which both clocks agree.
    pub fn at(micros: u64) -> Self {
        Self { steady: micros, utc: micros }
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;
}

pub struct SystemClock {
    started: Instant,
    started_utc: u64,
}

impl SystemClock {
    pub fn start() -> Arc<Self> {
        Arc::new(Self { started: Instant::now(), started_utc: utc_micros() })
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now { steady: self.started_utc + micros(self.started.elapsed()), utc: utc_micros() }
    }
}

fn utc_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros)
}

/// Whole microseconds, saturating.
pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// A clock that moves only when told to.
pub struct ManualClock(Mutex<Now>);

impl ManualClock {
    pub fn at(micros: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Now::at(micros))))
    }

    pub fn set(&self, now: Now) {
        *self.0.lock() = now;
    }

    pub fn advance(&self, by: Duration) {
        let mut now = self.0.lock();
        *now = Now { steady: now.steady + micros(by), utc: now.utc + micros(by) };
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Now {
        *self.0.lock()
    }
}
