//! Reads a Redis URL. The `redis` crate's own parser knows neither lists of hosts nor Sentinel.
//!
//! ```text
//! redis://[[USER]:PASSWORD@]HOST[:6379][/DB]
//! redis+sentinel://[[USER]:PASSWORD@]HOST[:26379],HOST.../MASTER[/DB]
//! redis+cluster://[[USER]:PASSWORD@]HOST[:6379],HOST...
//! unix:///PATH[?db=DB]
//! ```
//!
//! `rediss` in place of `redis` means TLS, and `valkey` and `valkeys` mean the same as they do. A bare `HOST:PORT` or
//! `/PATH` is a single server.

use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::settings::{Address, Login, Password, Settings, Tls, Topology};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// No message quotes the URL, since any part of a mistyped one may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadUrl {
    #[error("it must start with redis://, redis+sentinel://, redis+cluster:// (or rediss for TLS) or unix://")]
    Scheme,
    #[error("each server must be HOST, HOST:PORT or [IPV6]:PORT")]
    Host,
    #[error("several servers need redis+cluster:// or redis+sentinel://")]
    SeveralHosts,
    #[error("it must name the master, as in redis+sentinel://HOST:26379/mymaster")]
    NoMaster,
    #[error("the database must be a number, as in redis://HOST/0, and 0 on a Cluster")]
    Database,
    #[error("it takes no ?options; see the --redis-* flags")]
    Options,
    #[error("a %-escape in it is not UTF-8")]
    Escape,
}

impl FromStr for Settings {
    type Err = BadUrl;

    fn from_str(url: &str) -> Result<Self, BadUrl> {
        let url = url.trim();
        let bare = if url.starts_with('/') { ("unix", url) } else { ("redis", url) };
        let socket = || url.strip_prefix("unix:").map(|path| ("unix", path));
        let (scheme, rest) = url.split_once("://").or_else(socket).unwrap_or(bare);
        let scheme = scheme.to_ascii_lowercase();
        let (product, kind) = if scheme == "unix" { ("redis", "unix") } else { split(&scheme, '+') };
        let tls = match product {
            "redis" | "valkey" => None,
            "rediss" | "valkeys" if kind != "unix" => Some(Tls::default()),
            _ => return Err(BadUrl::Scheme),
        };
        // The last `@`, so that a password works unescaped too.
        let (login, rest) = match rest.rsplit_once('@') {
            Some((credentials, rest)) if !(kind == "unix" && credentials.starts_with('/')) => {
                (login(credentials)?, rest)
            }
            _ => (Login::default(), rest),
        };
        let (topology, database) = locate(kind, rest)?;
        let database = if database.is_empty() { 0 } else { database.parse().map_err(|_| BadUrl::Database)? };
        if topology.is_cluster() && database != 0 {
            return Err(BadUrl::Database);
        }
        Ok(Self { topology, database, login, tls, key_prefix: String::new() })
    }
}

/// The servers, and the text that names the database.
fn locate<'a>(kind: &str, location: &'a str) -> Result<(Topology, &'a str), BadUrl> {
    let (location, options) = split(location, '?');
    let (hosts, path) = split(location.trim_end_matches('/'), '/');
    let addresses = |port| hosts.split(',').map(|host| address(host.trim(), port)).collect::<Result<Vec<_>, _>>();
    match kind {
        "unix" if location.is_empty() => Err(BadUrl::Host),
        "unix" if options.is_empty() || options.starts_with("db=") => {
            Ok((Topology::Single(Address::Unix(location.into())), options.trim_start_matches("db=")))
        }
        _ if !options.is_empty() => Err(BadUrl::Options),
        "" if hosts.contains(',') => Err(BadUrl::SeveralHosts),
        "" => Ok((Topology::Single(address(hosts, REDIS_PORT)?), path)),
        "cluster" => Ok((Topology::Cluster { seeds: addresses(REDIS_PORT)? }, path)),
        "sentinel" => {
            let (master, database) = split(path, '/');
            let master = unescape(master)?.ok_or(BadUrl::NoMaster)?;
            Ok((Topology::Sentinel { sentinels: addresses(SENTINEL_PORT)?, master, login: Login::default() }, database))
        }
        _ => Err(BadUrl::Scheme),
    }
}

fn address(text: &str, default_port: u16) -> Result<Address, BadUrl> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().map_err(|_| BadUrl::Host)?),
        _ => (text, default_port),
    };
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let ipv6 =
        host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).filter(|ip| Ipv6Addr::from_str(ip).is_ok());
    Ok(Address::Tcp(ipv6.or(is_name.then_some(host)).ok_or(BadUrl::Host)?.into(), port))
}

/// Without a colon it is a password, as for `redis-cli`.
fn login(credentials: &str) -> Result<Login, BadUrl> {
    let (username, password) = credentials.split_once(':').unwrap_or(("", credentials));
    Ok(Login { username: unescape(username)?, password: unescape(password)?.map(Password::Text) })
}

fn unescape(text: &str) -> Result<Option<String>, BadUrl> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| BadUrl::Escape)?;
    Ok((!text.is_empty()).then(|| text.into()))
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_url_names_its_servers() {
        for (url, expected) in [
            ("redis://cache", "redis cache:6379 db 0"),
            (" REDISS://cache:6380/2\n", "redis cache:6380 db 2 tls"),
            ("valkey://[::1]/", "redis [::1]:6379 db 0"),
            ("cache:7000", "redis cache:7000 db 0"),
            ("/run/redis@1.sock", "redis /run/redis@1.sock db 0"),
            ("unix:/run/r.sock", "redis /run/r.sock db 0"),
            ("redis+unix://:pw@/run/r.sock?db=3", "redis /run/r.sock db 3"),
            ("redis+sentinel://a, b:1/main/4", "redis-sentinel a:26379 b:1 db 4"),
            ("rediss+cluster://u:p@a:1,[fd00::1]:2", "redis-cluster a:1 [fd00::1]:2 db 0 tls"),
        ] {
            let Settings { topology, database, tls, .. } = url.parse().unwrap();
            let seeds: Vec<_> = topology.seeds().iter().map(Address::to_string).collect();
            let tls = if tls.is_some() { " tls" } else { "" };
            assert_eq!(format!("{} {} db {database}{tls}", topology.name(), seeds.join(" ")), expected);
        }
    }

    #[test]
    fn a_password_works_escaped_or_not_and_is_never_shown() {
        for (url, username, password) in [
            ("redis://:s3cret@cache", None, "s3cret"),
            ("redis://s3cret@cache", None, "s3cret"),
            ("redis://ops:s3cret%40%2F@cache", Some("ops"), "s3cret@/"),
            ("redis://ops:s3cret@/#?,:@cache/1", Some("ops"), "s3cret@/#?,:"),
        ] {
            let settings: Settings = url.parse().unwrap();
            assert!(!format!("{settings:?}").contains("s3cret"));
            assert_eq!(settings.login.username.as_deref(), username);
            assert_eq!(settings.login.password, Some(Password::Text(password.into())));
        }
    }

    #[test]
    fn a_bad_url_is_told_what_to_change() {
        for (url, expected) in [
            ("http://cache", BadUrl::Scheme),
            ("redis+ring://cache", BadUrl::Scheme),
            ("", BadUrl::Host),
            ("redis://cache:port", BadUrl::Host),
            ("redis://::1", BadUrl::Host),
            ("redis://a,b", BadUrl::SeveralHosts),
            ("redis+sentinel://a,b", BadUrl::NoMaster),
            ("redis://cache/first", BadUrl::Database),
            ("redis+cluster://cache/1", BadUrl::Database),
            ("redis://cache?ssl=true", BadUrl::Options),
            ("redis://:%ff@cache", BadUrl::Escape),
        ] {
            assert_eq!(url.parse::<Settings>().unwrap_err(), expected, "{url}");
        }
    }
}
