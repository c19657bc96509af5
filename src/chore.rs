//! Keeps slow background work from delaying calls that need the same core.
//!
//! A low priority is not enough: once a chore is running, a call can wait for the scheduler's next tick, which is
//! commonly 4 ms away. So each long loop of a chore calls [`give_way`].

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};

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

/// Runs a chore that a client asked for, once one of `places` is free. So clients cannot take the threads that reloads
/// need, and one that leaves before then costs nothing.
pub async fn run_for_client<T: Send + 'static>(
    places: &'static Semaphore,
    chore: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let place = places.acquire().await;
    spawn_blocking(move || {
        let _place = place;
        chore()
    })
    .await
}

/// On a thread for chores whose turn is over, lets any waiting thread run. Call it holding no lock that calls need.
pub fn give_way() {
    if TURN_BEGAN.get().is_some_and(|began| began.elapsed() >= TURN) {
        // The scheduler may ignore a yield, but not a sleep.
        std::thread::sleep(Duration::from_nanos(1));
        TURN_BEGAN.set(Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_abandoned_chore_keeps_its_place_if_it_has_begun_and_otherwise_never_runs() {
        static PLACES: Semaphore = Semaphore::const_new(1);
        let ((finish, may_finish), (second_ran, has_run)) = (mpsc::channel(), mpsc::channel());
        assert!(run_for_client(&PLACES, move || may_finish.recv()).now_or_never().is_none());
        assert!(run_for_client(&PLACES, move || second_ran.send(())).now_or_never().is_none());
        assert!(has_run.recv().is_err());
        finish.send(()).unwrap();
        assert_eq!(run_for_client(&PLACES, || 3).await.unwrap(), 3);
    }
}
