//! Accepting connections, no more of them than the process can hold.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::warn;

use super::listener::{self, Address, Listener};
use super::roster::{Roster, Ticket};
use super::throttle::Throttle;

/// An idle connection costs some tens of kilobytes.
const MAX_CONNECTIONS: u64 = 10_000;
/// File descriptors kept from connections, for listeners, rule files, Redis and the like.
const RESERVED_FILES: u64 = 48;
/// Each serving thread has a runtime, and may have connections to Redis.
const RESERVED_FILES_PER_THREAD: u64 = 32;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(5);
/// Finds peers that vanished without closing.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// An accepted connection, not yet tied to a runtime.
pub struct Peer {
    socket: Socket,
    is_tcp: bool,
    lease: Lease,
}

/// A connection's right to stay open. The server does not exit while one is held.
pub struct Lease {
    pub ticket: Ticket,
    /// Close at once, to make room.
    pub evicted: CancellationToken,
    /// Finish the calls under way, then close.
    pub closing: CancellationToken,
    _tracked: TaskTrackerToken,
}

impl Peer {
    /// Ties the connection to the calling thread's runtime.
    pub fn open(self) -> io::Result<(Box<dyn Io>, Lease)> {
        if !self.is_tcp {
            return Ok((Box::new(tokio::net::UnixStream::from_std(self.socket.into())?), self.lease));
        }
        self.socket.set_tcp_nodelay(true)?;
        self.socket.set_tcp_keepalive(&KEEPALIVE)?;
        Ok((Box::new(tokio::net::TcpStream::from_std(self.socket.into())?), self.lease))
    }
}

/// Accepts for all listeners, which share one cap on connections.
#[derive(Clone)]
pub struct Acceptor {
    connections: Arc<Roster>,
    closing: CancellationToken,
    tracker: TaskTracker,
}

impl Acceptor {
    pub fn new(threads: usize) -> Self {
        let files = raise_file_limit().unwrap_or(u64::MAX);
        let reserved = (RESERVED_FILES + RESERVED_FILES_PER_THREAD * threads as u64).min(files - files / 4);
        let connections = Roster::new((files - reserved).min(MAX_CONNECTIONS) as usize);
        Self { connections, closing: CancellationToken::new(), tracker: TaskTracker::new() }
    }

    /// Hands each connection at `address` to `serve` until the server closes. Returns the address as bound.
    pub fn listen(
        &self,
        address: &Address,
        flag: &'static str,
        serve: impl Fn(Peer) + Send + Sync + 'static,
    ) -> Result<Address, listener::Error> {
        let (listener, acceptor) = (Listener::bind(address, flag)?, self.clone());
        let bound = listener.address().clone();
        self.tracker.spawn(async move {
            acceptor.closing.run_until_cancelled(acceptor.accept_for_ever(listener, serve)).await
        });
        Ok(bound)
    }

    /// Stops accepting and asks every connection to finish. Returns how many had not by the `deadline`.
    pub async fn close(self, deadline: impl Future<Output = ()>) -> usize {
        self.closing.cancel();
        self.tracker.close();
        tokio::select! {
            () = self.tracker.wait() => {}
            () = deadline => {}
        }
        self.tracker.len()
    }

    async fn accept_for_ever(&self, listener: Listener, serve: impl Fn(Peer)) {
        let warnings = Throttle::default();
        loop {
            match listener.accept().await {
                Ok(socket) => {
                    serve(Peer { socket, is_tcp: matches!(listener.address(), Address::Tcp(_)), lease: self.lease() });
                    // Lets a connection that this one evicted close before the next is accepted.
                    tokio::task::yield_now().await;
                }
                Err(cause) => {
                    if warnings.is_due() {
                        warn!(address = %listener.address(), %cause, "cannot accept connections");
                    }
                    // Linux says so as soon as the last descriptor is taken, whether or not anyone is waiting.
                    if Errno::from_io_error(&cause) == Some(Errno::MFILE) {
                        self.connections.evict_one();
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn lease(&self) -> Lease {
        let evicted = CancellationToken::new();
        let ticket = self.connections.join(1, evicted.clone());
        Lease { ticket, evicted, closing: self.closing.child_token(), _tracked: self.tracker.token() }
    }
}

/// Returns the limit in force; `None` if there is none.
fn raise_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current
}
