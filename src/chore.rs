//! Keeps slow background work from delaying calls that need the same core.
//!
//! A low priority is not enough: once a chore is running, a call can wait for the scheduler's next tick, which is
//! commonly 4 ms away. So each long loop of a chore calls [`give_way`].

use std::cell::Cell;
use std::time::{Duration, Instant};

/// On a busy core, a thread this nice gets about a tenth of the time.
const NICENESS: i32 = 10;
/// How long a chore keeps the core at a time.
const TURN: Duration = Duration::from_micros(300);

thread_local! {
    /// `None` on a thread that is not for chores.
    static TURN_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Makes the current thread one for chores.
pub fn dedicate_thread() {
    // Only Linux gives each thread a priority of its own.
    if cfg!(target_os = "linux") {
        rustix::process::nice(NICENESS).ok();
    }
    TURN_BEGAN.set(Some(Instant::now()));
}

/// On a thread for chores whose turn is over, lets any waiting thread run. Call it holding no lock that calls need.
pub fn give_way() {
    if TURN_BEGAN.get().is_some_and(|began| began.elapsed() >= TURN) {
        // The scheduler may ignore a yield, but not a sleep.
        std::thread::sleep(Duration::from_nanos(1));
        TURN_BEGAN.set(Some(Instant::now()));
    }
}
