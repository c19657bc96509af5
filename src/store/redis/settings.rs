//! Where Redis is and how to log in to it.

use std::fmt;
use std::path::{Path, PathBuf};

use redis::{ClientTlsConfig, TlsCertificates};

/// Everything the Redis store is told by its operator.
#[derive(Clone, Debug)]
pub struct Settings {
    pub topology: Topology,
    pub database: u16,
    pub login: Login,
    /// Applies to Sentinels too.
    pub tls: Option<Tls>,
    pub key_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Single(Address),
    Sentinel { sentinels: Vec<Address>, master: String, login: Login },
    Cluster { seeds: Vec<Address> },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<Password>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    Text(String),
    /// Read for each new connection, so that it can be rotated.
    File(PathBuf),
}

/// PEM files, read for each new connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// In place of the system's authorities.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub skip_hostname_check: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct UnreadableFile {
    path: PathBuf,
    cause: std::io::Error,
}

fn read(path: &Path) -> Result<String, UnreadableFile> {
    let text = std::fs::read_to_string(path).map_err(|cause| UnreadableFile { path: path.into(), cause })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Password {
    /// A file's closing line break is no part of the password.
    pub fn reveal(&self) -> Result<String, UnreadableFile> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => Ok(read(path)?.trim_end_matches(['\r', '\n']).into()),
        }
    }
}

impl Tls {
    pub fn read(&self) -> Result<TlsCertificates, UnreadableFile> {
        let pem = |path: &PathBuf| read(path).map(String::into_bytes);
        let identity = |(cert, key): &(_, _)| Ok(ClientTlsConfig { client_cert: pem(cert)?, client_key: pem(key)? });
        Ok(TlsCertificates {
            root_cert: self.ca.as_ref().map(pem).transpose()?,
            client_tls: self.identity.as_ref().map(identity).transpose()?,
        })
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Topology {
    /// The servers that were named: where the search for a master starts.
    pub fn seeds(&self) -> &[Address] {
        match self {
            Self::Single(address) => std::slice::from_ref(address),
            Self::Sentinel { sentinels: seeds, .. } | Self::Cluster { seeds } => seeds,
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Single(_) => "redis",
            Self::Sentinel { .. } => "redis-sentinel",
            Self::Cluster { .. } => "redis-cluster",
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
