//! Listening on TCP or a Unix socket, and keeping the number of connections within what the process can hold.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockAddr, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::warn;

use super::roster::{Roster, Ticket};

/// An idle connection costs some tens of kilobytes.
const MAX_CONNECTIONS: u64 = 10_000;
/// File descriptors kept from connections, for listeners, rule files, Redis and the like.
const RESERVED_FILES: u64 = 48;
/// Each serving thread has a runtime, and may have connections to Redis.
const RESERVED_FILES_PER_THREAD: u64 = 32;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Finds peers that vanished without closing.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let remedy = "write HOST:PORT, such as 127.0.0.1:8081 or [::]:8081, or unix:PATH";
        let found = text.to_socket_addrs().map_err(|cause| format!("{cause}; {remedy}"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self::Tcp).ok_or_else(|| remedy.to_owned())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
pub struct Error {
    address: Address,
    flag: &'static str,
    cause: io::Error,
}

pub struct Listener {
    socket: Either<TcpListener, UnixListener>,
    address: Address,
}

impl Listener {
    pub fn bind(address: &Address, flag: &'static str) -> Result<Self, Error> {
        let bound = match address {
            Address::Tcp(address) => Self::bind_tcp(*address),
            Address::Unix(path) => Self::bind_unix(path),
        };
        bound.map_err(|cause| Error { address: address.clone(), flag, cause })
    }

    fn bind_tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = match Socket::new(socket2::Domain::for_address(address), Type::STREAM, None) {
            // `[::]` means every interface, also on a host without IPv6.
            Err(cause)
                if Errno::from_io_error(&cause) == Some(Errno::AFNOSUPPORT)
                    && address.is_ipv6()
                    && address.ip().is_unspecified() =>
            {
                return Self::bind_tcp((Ipv4Addr::UNSPECIFIED, address.port()).into());
            }
            socket => socket?,
        };
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        let address = Address::Tcp(socket.local_addr()?.as_socket().unwrap_or(address));
        Self::listen(socket, address)
    }

    fn bind_unix(path: &Path) -> io::Result<Self> {
        // A socket that nobody answers was left by a process that was killed.
        let is_socket = fs::metadata(path).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(path).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(socket2::Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        Self::listen(socket, Address::Unix(path.to_owned()))
    }

    fn listen(socket: Socket, address: Address) -> io::Result<Self> {
        socket.listen(4_096)?;
        socket.set_nonblocking(true)?;
        let socket = match address {
            Address::Tcp(_) => Either::Left(TcpListener::from_std(socket.into())?),
            Address::Unix(_) => Either::Right(UnixListener::from_std(socket.into())?),
        };
        Ok(Self { socket, address })
    }

    async fn accept(&self) -> io::Result<Socket> {
        Ok(match &self.socket {
            Either::Left(tcp) => tcp.accept().await?.0.into_std()?.into(),
            Either::Right(unix) => unix.accept().await?.0.into_std()?.into(),
        })
    }

    /// With the port that the system chose, if it was 0.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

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
    pub fn new(closing: CancellationToken, tracker: TaskTracker, threads: usize) -> Self {
        let files = raise_file_limit().unwrap_or(u64::MAX);
        let reserved = (RESERVED_FILES + RESERVED_FILES_PER_THREAD * threads as u64).min(files - files / 4);
        let connections = Roster::new((files - reserved).min(MAX_CONNECTIONS) as usize);
        Self { connections, closing, tracker }
    }

    /// Hands each connection to `serve` until the server closes.
    pub fn accept(&self, listener: Listener, serve: impl Fn(Peer) + Send + Sync + 'static) {
        let acceptor = self.clone();
        self.tracker.spawn(async move {
            acceptor.closing.run_until_cancelled(acceptor.accept_for_ever(&listener, serve)).await;
            if let Address::Unix(path) = &listener.address {
                fs::remove_file(path).ok();
            }
        });
    }

    async fn accept_for_ever(&self, listener: &Listener, serve: impl Fn(Peer)) {
        let mut warned_at = None::<Instant>;
        loop {
            match listener.accept().await {
                Ok(socket) => {
                    serve(Peer { socket, is_tcp: matches!(listener.address, Address::Tcp(_)), lease: self.lease() });
                    // Lets a connection that this one evicted close before the next is accepted.
                    tokio::task::yield_now().await;
                }
                Err(cause) => {
                    if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                        warned_at = Some(Instant::now());
                        warn!(address = %listener.address, %cause, "cannot accept connections");
                    }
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
