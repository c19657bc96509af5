//! The server's threads, and sharing connections out among them.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::chore;

/// Clients can occupy four, and the rest are enough for upkeep, a reload and a save at once.
const MAX_BACKGROUND_THREADS: usize = 8;

pub fn control_runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().thread_name("background").max_blocking_threads(MAX_BACKGROUND_THREADS);
    builder.on_thread_start(chore::dedicate_thread).build()
}

/// One single-threaded runtime for each core serves nearly twice the calls of a runtime that shares work.
pub struct ServingThreads(Vec<(Handle, Arc<AtomicUsize>)>);

/// A connection's place on a serving thread.
pub struct Seat {
    thread_load: Arc<AtomicUsize>,
    counted: bool,
}

impl ServingThreads {
    /// `prepare` runs once within each runtime.
    pub fn start(count: NonZeroUsize, prepare: impl Fn()) -> io::Result<Self> {
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            let _within = handle.enter();
            prepare();
            let thread = std::thread::Builder::new().name(format!("serve-{number}"));
            thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok((handle.clone(), Arc::default()))
        };
        (0..count.get()).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// Runs a connection on the thread that has fewest. Envoy keeps few, long connections, so each one counts.
    pub fn assign<Task: Future<Output = ()> + Send + 'static>(&self, serve: impl FnOnce(Seat) -> Task) {
        if let Some((thread, load)) = self.0.iter().min_by_key(|(_, load)| load.load(Relaxed)) {
            let mut seat = Seat { thread_load: Arc::clone(load), counted: false };
            seat.set_counted(true);
            thread.spawn(serve(seat));
        }
    }
}

impl Seat {
    /// A connection that only checks health should not count as load.
    pub fn set_counted(&mut self, counted: bool) {
        match (std::mem::replace(&mut self.counted, counted), counted) {
            (false, true) => drop(self.thread_load.fetch_add(1, Relaxed)),
            (true, false) => drop(self.thread_load.fetch_sub(1, Relaxed)),
            _ => {}
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.set_counted(false);
    }
}
