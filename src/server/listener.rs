//! Addresses, and listening on TCP or a Unix socket.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use rustix::io::Errno;
use socket2::{SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let remedy = "write HOST:PORT, such as 127.0.0.1:8081 or [::]:8081, or unix:PATH";
        match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            // Linux would bind such a socket to a name of its own choice.
            Some("") => return Err(remedy.to_owned()),
            Some(path) => return Ok(Self::Unix(path.into())),
            None => {}
        }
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

    pub async fn accept(&self) -> io::Result<Socket> {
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

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            fs::remove_file(path).ok();
        }
    }
}
