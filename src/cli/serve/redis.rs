//! The flags of `serve` that say where Redis is and how to log in to it.

use std::path::PathBuf;

use crate::server::ClientTls;
use crate::store::redis::{BadUrl, Login, Password, Settings, Tls, Topology, UnreadableFile};

// Secrets are plain strings here, because clap quotes any value that its own parsers refuse.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisFlags {
    /// Share buckets with other replicas through Redis or Valkey
    ///
    ///   redis://[[USER]:PASSWORD@]HOST[:6379][/DB]
    ///   redis+sentinel://[[USER]:PASSWORD@]HOST[:26379],HOST.../MASTER[/DB]
    ///   redis+cluster://[[USER]:PASSWORD@]HOST[:6379],HOST...
    ///   unix:///PATH[?db=DB]
    ///
    /// Write rediss in place of redis for TLS. A bare HOST:PORT or /PATH is a single server.
    #[arg(long, value_name = "URL", hide_env_values = true, verbatim_doc_comment)]
    pub redis: Option<String>,

    /// ACL user, in place of the URL's
    #[arg(long, value_name = "USER")]
    pub redis_username: Option<String>,

    /// Password, in place of the URL's
    #[arg(long, value_name = "PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    pub redis_password: Option<String>,

    /// File that holds the password, read again for each new connection
    #[arg(long, value_name = "PATH", conflicts_with = "redis_password")]
    pub redis_password_file: Option<PathBuf>,

    /// ACL user on the Sentinels
    #[arg(long, value_name = "USER")]
    pub redis_sentinel_username: Option<String>,

    /// Password of the Sentinels, which is not taken from the URL
    #[arg(long, value_name = "PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    pub redis_sentinel_password: Option<String>,

    /// File that holds the password of the Sentinels
    #[arg(long, value_name = "PATH", conflicts_with = "redis_sentinel_password")]
    pub redis_sentinel_password_file: Option<PathBuf>,

    /// PEM certificates to trust in place of the system's
    #[arg(long, value_name = "PATH")]
    pub redis_tls_ca: Option<PathBuf>,

    /// PEM client certificate
    #[arg(long, value_name = "PATH", requires = "redis_tls_key")]
    pub redis_tls_cert: Option<PathBuf>,

    /// PEM key of the client certificate
    #[arg(long, value_name = "PATH", requires = "redis_tls_cert")]
    pub redis_tls_key: Option<PathBuf>,

    /// Accept a trusted certificate whichever host it names
    #[arg(long)]
    pub redis_tls_skip_hostname_check: bool,

    /// Text to put before every key; replicas share limits only if theirs is the same
    #[arg(long, value_name = "TEXT")]
    pub redis_key_prefix: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RedisFlagsError {
    #[error("the --redis URL is not valid: {0}")]
    Url(BadUrl),
    #[error("the --redis-tls-* flags need a --redis URL that starts with rediss")]
    TlsFlagsWithoutTls,
    #[error("a Redis user name needs a password; any will do for a `nopass` user")]
    UserWithoutPassword,
    #[error("on a Cluster, --redis-key-prefix cannot hold `{{`, which would put every bucket on one shard")]
    HashTagInPrefix,
    #[error(transparent)]
    Tls(crate::cli::Error),
    #[error(transparent)]
    File(#[from] UnreadableFile),
}

impl RedisFlags {
    /// `None` without `--redis`.
    pub fn settings(&self) -> Result<Option<Settings>, RedisFlagsError> {
        let Some(url) = &self.redis else { return Ok(None) };
        let mut settings: Settings = url.parse().map_err(RedisFlagsError::Url)?;
        amend(&mut settings.login, &self.redis_username, &self.redis_password, &self.redis_password_file)?;
        if let Topology::Sentinel { login, .. } = &mut settings.topology {
            let (username, password) = (&self.redis_sentinel_username, &self.redis_sentinel_password);
            amend(login, username, password, &self.redis_sentinel_password_file)?;
        }

        let tls = Tls {
            ca: self.redis_tls_ca.clone(),
            identity: self.redis_tls_cert.clone().zip(self.redis_tls_key.clone()),
            skip_hostname_check: self.redis_tls_skip_hostname_check,
        };
        if settings.tls.is_some() {
            let files = ClientTls { ca: tls.ca.clone(), identity: tls.identity.clone(), server_name: None };
            files.config().map_err(RedisFlagsError::Tls)?;
            settings.tls = Some(tls);
        } else if tls != Tls::default() {
            return Err(RedisFlagsError::TlsFlagsWithoutTls);
        }

        settings.key_prefix = self.redis_key_prefix.clone().unwrap_or_default();
        if settings.topology.is_cluster() && settings.key_prefix.contains('{') {
            return Err(RedisFlagsError::HashTagInPrefix);
        }
        Ok(Some(settings))
    }
}

/// Lays flags over what the URL gave. An empty value, as templates leave behind, is no value.
fn amend(
    login: &mut Login,
    username: &Option<String>,
    password: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<(), RedisFlagsError> {
    let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
    login.username = given(username).or(login.username.take());
    login.password = file.clone().map(Password::File).or(given(password).map(Password::Text)).or(login.password.take());
    match &login.password {
        Some(password) => Ok(password.reveal().map(drop)?),
        None if login.username.is_some() => Err(RedisFlagsError::UserWithoutPassword),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn settings(flags: &str) -> Result<Settings, String> {
        let command = RedisFlags::augment_args(Command::new("serve").no_binary_name(true));
        let flags = RedisFlags::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap();
        flags.settings().map(Option::unwrap).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_beat_the_url_and_sentinels_have_their_own_login() {
        let settings =
            settings("--redis redis+sentinel://ops:old@a/m --redis-password new --redis-sentinel-password s");
        let Settings { login, topology: Topology::Sentinel { login: sentinel, .. }, .. } = settings.unwrap() else {
            panic!("not Sentinel");
        };
        assert_eq!(login, Login { username: Some("ops".into()), password: Some(Password::Text("new".into())) });
        assert_eq!(sentinel, Login { username: None, password: Some(Password::Text("s".into())) });
    }

    #[test]
    fn flags_that_cannot_work_are_refused_at_the_start() {
        for (flags, expected) in [
            ("--redis redis://a --redis-tls-ca ca.pem", "starts with rediss"),
            ("--redis rediss://a --redis-tls-ca /no/ca.pem", "cannot use /no/ca.pem"),
            ("--redis rediss://a --redis-tls-ca Cargo.toml", "it holds no certificate"),
            ("--redis redis://a --redis-password-file /no/password", "cannot read /no/password"),
            ("--redis redis://a --redis-username ops", "needs a password"),
            ("--redis redis+cluster://a --redis-key-prefix {edge}", "one shard"),
        ] {
            let error = settings(flags).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
