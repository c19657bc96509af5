//! From envoyproxy/ratelimit's Redis variables to one URL.

use std::path::Path;

use super::forms;
use super::table::Values;
use super::variables::{Refusal, Variables};

const DEFAULT_SOCKET: &str = "/var/run/nutcracker/ratelimit.sock";
/// Whoever sets one of these means to share limits.
const SIGNS_OF_REDIS: [&str; 5] =
    ["BACKEND_TYPE", "REDIS_SOCKET_TYPE", "REDIS_TYPE", "REDIS_AUTH", "REDIS_PERSECOND_URL"];

/// The default socket counts only where its folder is mounted.
fn location(set: &Variables) -> Result<Option<&str>, Refusal> {
    let is_mounted = || Path::new(DEFAULT_SOCKET).parent().is_some_and(Path::exists);
    Ok(set.text("REDIS_URL")?.map(str::trim).or_else(|| is_mounted().then_some(DEFAULT_SOCKET)))
}

pub fn is_used(set: &Variables) -> Result<bool, Refusal> {
    let refuse = |variable, reason| Err(Refusal { variable, reason });
    match set.word("BACKEND_TYPE")?.as_deref() {
        None | Some("redis") if location(set)?.is_some() || set.has_own("redis") => Ok(true),
        None | Some("redis") => match SIGNS_OF_REDIS.into_iter().find(|name| set.is_set(name)) {
            Some(name) => refuse(
                name,
                "is set, but REDIS_URL is missing or empty. Counting in each replica instead would multiply every \
                 limit; set REDIS_URL, or unset this to keep buckets in memory",
            ),
            None => Ok(false),
        },
        Some("memcache") => refuse(
            "BACKEND_TYPE",
            "asks for Memcached, which cannot update a bucket atomically. Counting in each replica instead would \
             multiply every limit; set BACKEND_TYPE=redis and REDIS_URL",
        ),
        Some(_) => refuse("BACKEND_TYPE", "must be redis"),
    }
}

pub fn uses_sentinels(set: &Variables) -> Result<bool, Refusal> {
    Ok(is_used(set)? && set.word("REDIS_TYPE")?.as_deref() == Some("sentinel"))
}

pub fn uses_tls(set: &Variables) -> Result<bool, Refusal> {
    Ok(is_used(set)? && (set.is_on("REDIS_TLS")? || location(set)?.is_some_and(|url| url.starts_with("rediss://"))))
}

pub fn url(set: &Variables) -> Values {
    let refuse = |variable, reason| Err(Refusal { variable, reason });
    let (location, tls) = (location(set)?, uses_tls(set)?);
    let Some(location) = location else {
        return if tls { refuse("REDIS_TLS", "needs REDIS_URL") } else { Ok(Vec::new()) };
    };
    let scheme = if tls { "rediss" } else { "redis" };
    let is_socket = location.starts_with('/')
        || (set.word("REDIS_SOCKET_TYPE")?.is_none_or(|kind| kind == "unix") && !location.contains(':'));
    let servers: Vec<_> = location.split(',').map(without_scheme).collect();
    let url = match (set.word("REDIS_TYPE")?.as_deref().unwrap_or("single"), &servers[..]) {
        ("single", _) if is_socket && tls => return refuse("REDIS_TLS", "cannot be used with a Unix socket"),
        ("single", _) if is_socket => format!("unix:{location}"),
        ("single", [_, _, ..]) if !location.contains('@') => {
            return refuse("REDIS_URL", "lists several servers, so REDIS_TYPE must be CLUSTER or SENTINEL");
        }
        ("single", _) => format!("{scheme}://{}", without_scheme(location)),
        ("cluster" | "sentinel", [_, _, ..]) if location.contains('@') => {
            return refuse("REDIS_URL", "holds a login in a list; move it to REDIS_AUTH or REDIS_SENTINEL_AUTH");
        }
        ("cluster", _) => format!("{scheme}+cluster://{}", servers.join(",")),
        ("sentinel", [master, sentinels @ ..]) if !sentinels.is_empty() => {
            format!("{scheme}+sentinel://{}/{}", sentinels.join(","), forms::escaped(master))
        }
        ("sentinel", _) => return refuse("REDIS_URL", "must be MASTER,SENTINEL,SENTINEL... for REDIS_TYPE=SENTINEL"),
        _ => return refuse("REDIS_TYPE", "must be SINGLE, SENTINEL or CLUSTER"),
    };
    Ok(vec![url])
}

fn without_scheme(server: &str) -> &str {
    server.trim().trim_start_matches("redis://").trim_start_matches("rediss://")
}

/// From `PASSWORD` or `USER:PASSWORD`.
pub fn username(login: &str) -> Result<String, &'static str> {
    Ok(login.split_once(':').map_or("", |(username, _)| username).to_owned())
}

pub fn password(login: &str) -> Result<String, &'static str> {
    Ok(login.split_once(':').map_or(login, |(_, password)| password).to_owned())
}
