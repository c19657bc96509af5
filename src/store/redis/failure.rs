//! Why a round trip failed, in an operator's terms.

use std::fmt::Display;

use redis::{ErrorKind, RedisError};

use super::settings::UnreadableFile;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {detail}", cause.explanation())]
pub struct Failure {
    pub cause: Cause,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Connection,
    Timeout,
    Auth,
    Tls,
    Config,
    ReadOnly,
    OutOfMemory,
    Migrating,
    NotReady,
    Other,
}

/// Errors raised inside a script, a `SELECT` or a TLS handshake keep their kind only in their text. The first wins.
const TELLTALES: [(Cause, &[&str]); 8] = [
    (Cause::Auth, &["noauth", "wrongpass", "unauthenticated", "authentication required", "protected mode"]),
    (Cause::Auth, &["noperm", "no permissions", "acl failure", "user executing the script"]),
    (Cause::Tls, &["certificate", "fatal alert", "corrupt message", " pem", "tls "]),
    (Cause::ReadOnly, &["readonly", "read only"]),
    (Cause::OutOfMemory, &["oom ", "'maxmemory'"]),
    (Cause::Migrating, &["tryagain"]),
    (
        Cause::NotReady,
        &["loading", "clusterdown", "masterdown", "busy", "noreplicas", "misconf", "max number of clients"],
    ),
    (Cause::Config, &["refused to switch database"]),
];

impl Failure {
    pub fn new(cause: Cause, detail: impl Display) -> Self {
        Self { cause, detail: detail.to_string() }
    }

    pub fn at(self, server: impl Display) -> Self {
        Self::new(self.cause, format_args!("{server}: {}", self.detail))
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        // Redis quotes the arguments of a command that it does not know, and those of `AUTH` are secret.
        let whole = error.to_string();
        let detail = whole.split_once(", with args beginning with").map_or(&*whole, |(detail, _)| detail);
        let text = detail.to_ascii_lowercase();
        let told = TELLTALES.iter().find(|(_, signs)| signs.iter().any(|sign| text.contains(sign)));
        let cause = match (error.kind(), told) {
            (ErrorKind::AuthenticationFailed, _) => Cause::Auth,
            _ if error.is_timeout() => Cause::Timeout,
            (_, Some((cause, _))) => *cause,
            (ErrorKind::Io, None) => Cause::Connection,
            (ErrorKind::InvalidClientConfig, None) => Cause::Config,
            _ => Cause::Other,
        };
        Self::new(cause, detail)
    }
}

impl From<UnreadableFile> for Failure {
    fn from(error: UnreadableFile) -> Self {
        Self::new(Cause::Config, error)
    }
}

impl Cause {
    /// In the order of declaration.
    pub const ALL: [Self; 10] = [
        Self::Connection,
        Self::Timeout,
        Self::Auth,
        Self::Tls,
        Self::Config,
        Self::ReadOnly,
        Self::OutOfMemory,
        Self::Migrating,
        Self::NotReady,
        Self::Other,
    ];

    pub fn label(self) -> &'static str {
        self.words().0
    }

    fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Connection => ("connection", "the connection failed"),
            Self::Timeout => ("timeout", "no reply in time"),
            Self::Auth => ("auth", "authentication failed; check the password, the user and its ACL"),
            Self::Tls => ("tls", "TLS failed; check the certificates and the --redis-tls-* flags"),
            Self::Config => ("config", "the settings do not fit"),
            Self::ReadOnly => ("read_only", "the server is a read-only replica"),
            Self::OutOfMemory => ("out_of_memory", "the server is out of memory"),
            Self::Migrating => ("migrating", "a slot is moving between shards"),
            Self::NotReady => ("not_ready", "the server is not ready"),
            Self::Other => ("other", "the server's reply was unexpected"),
        }
    }
}
