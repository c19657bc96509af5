//! Splitting a line of Envoy's or Istio's default format, or of the common or combined format, into its fields.

use memchr::{memchr, memchr_iter, memrchr};
use smallvec::SmallVec;

use crate::simulate::mapping::last_ip;

/// In the order of [`Format::fields`]. A line may stop short of the last ones.
pub type Values<'line> = SmallVec<[&'line [u8]; 24]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Envoy,
    Istio,
    Common,
    Combined,
}

/// Istio's fields, of which Envoy has the first, named as in Istio's JSON.
const PROXY_FIELDS: [&str; 21] = [
    "method",
    "path",
    "protocol",
    "response_code",
    "response_flags",
    "bytes_received",
    "bytes_sent",
    "duration",
    "upstream_service_time",
    "x_forwarded_for",
    "user_agent",
    "request_id",
    "authority",
    "upstream_host",
    "remote_address",
    "upstream_cluster",
    "upstream_local_address",
    "downstream_local_address",
    "downstream_remote_address",
    "requested_server_name",
    "route_name",
];
const ENVOY_FIELD_COUNT: usize = 15;

/// The combined format's fields, of which the common format has the first. nginx often adds the last.
const WEB_FIELDS: [&str; 10] = [
    "remote_address",
    "user",
    "method",
    "path",
    "protocol",
    "response_code",
    "bytes_sent",
    "referer",
    "user_agent",
    "x_forwarded_for",
];
const COMMON_FIELD_COUNT: usize = 7;

impl Format {
    pub const ALL: [Self; 4] = [Self::Envoy, Self::Istio, Self::Common, Self::Combined];

    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Envoy => &PROXY_FIELDS[..ENVOY_FIELD_COUNT],
            Self::Istio => &PROXY_FIELDS,
            Self::Common => &WEB_FIELDS[..COMMON_FIELD_COUNT],
            Self::Combined => &WEB_FIELDS,
        }
    }
}

/// Fills `values`, and returns the line's format and the text of its time. Fields added at the end are ignored.
pub fn split<'line>(line: &'line [u8], values: &mut Values<'line>) -> Option<(Format, &'line [u8])> {
    match line.strip_prefix(b"[") {
        Some(rest) => split_proxy(Rest(rest), values),
        None => split_web(Rest(line), values),
    }
}

/// Envoy escapes nothing, so a quote in a value is told from a closing one by what follows it.
fn split_proxy<'line>(mut rest: Rest<'line>, values: &mut Values<'line>) -> Option<(Format, &'line [u8])> {
    let time = rest.until(b"] \"")?;
    values.extend(split_request(rest.until(b"\" ")?));
    values.extend([rest.word().filter(|code| is_number(code))?, rest.word()?]);
    let format = if rest.0.first()?.is_ascii_digit() { Format::Envoy } else { Format::Istio };
    if format == Format::Istio {
        rest.until(b" \"")?;
        rest.until(b"\" ")?;
    }
    for _ in 0..3 {
        values.push(rest.word().filter(|count| is_number(count) || *count == b"-")?);
    }
    values.push(rest.until(b" \"")?);
    let forwarded_for = rest.until(BETWEEN_QUOTED)?;
    let user_agent = rest.until_where(BETWEEN_QUOTED, starts_with_uuid).or_else(|| rest.until(BETWEEN_QUOTED))?;
    values.extend([forwarded_for, user_agent, rest.until(BETWEEN_QUOTED)?, rest.until(BETWEEN_QUOTED)?]);
    values.push(rest.until(b"\"")?);
    if format == Format::Envoy {
        values.push(last_ip(forwarded_for));
    } else {
        rest.until(b" ")?;
        let [cluster, upstream_local, local, remote] = [rest.word()?, rest.word()?, rest.word()?, rest.word()?];
        values.extend([last_ip(remote), cluster, upstream_local, local, remote, rest.word()?, rest.word()?]);
    }
    Some((format, time))
}

fn split_web<'line>(mut rest: Rest<'line>, values: &mut Values<'line>) -> Option<(Format, &'line [u8])> {
    let (mut address, mut identity) = (rest.word()?, rest.word()?);
    // Apache's vhost_combined begins with the host and port.
    if identity != b"-" && rest.0.starts_with(b"- ") && !rest.0.starts_with(b"- [") {
        (address, identity) = (identity, rest.word()?);
    }
    let user = rest.until(b" [").filter(|_| !identity.contains(&b'"'))?;
    let time = rest.until(b"] ")?;
    values.extend([address, user]);
    values.extend(split_request(rest.escaped_string()?));
    values.extend([rest.word().filter(|code| is_number(code))?, rest.word()?]);
    if !rest.0.starts_with(b"\"") {
        return Some((Format::Common, time));
    }
    values.extend([rest.escaped_string()?, rest.escaped_string()?]);
    values.extend(rest.escaped_string());
    Some((Format::Combined, time))
}

/// The method, path and protocol. What a client sends need not have all three.
fn split_request(request: &[u8]) -> [&[u8]; 3] {
    match (memchr(b' ', request), memrchr(b' ', request)) {
        (Some(first), Some(last)) if first < last => {
            [&request[..first], &request[first + 1..last], &request[last + 1..]]
        }
        (Some(only), _) => [&request[..only], &request[only + 1..], b""],
        _ => [b""; 3],
    }
}

fn is_number(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_digit)
}

/// Whether the text goes on with a request ID such as Envoy makes, and its closing quote.
fn starts_with_uuid(text: &[u8]) -> bool {
    text.get(36) == Some(&b'"') && [8, 13, 18, 23].iter().all(|&position| text[position] == b'-')
}

const BETWEEN_QUOTED: &[u8; 3] = b"\" \"";

/// What is left of a line.
struct Rest<'line>(&'line [u8]);

impl<'line> Rest<'line> {
    fn until<const LENGTH: usize>(&mut self, mark: &[u8; LENGTH]) -> Option<&'line [u8]> {
        self.until_where(mark, |_| true)
    }

    /// Takes the text before the first `mark` whose sequel `fits`, and drops the mark.
    fn until_where<const LENGTH: usize>(
        &mut self,
        mark: &[u8; LENGTH],
        fits: impl Fn(&[u8]) -> bool,
    ) -> Option<&'line [u8]> {
        let text = self.0;
        let sequel = |start: usize| text[start..].strip_prefix(mark).filter(|sequel| fits(sequel));
        let (end, sequel) = memchr_iter(mark[0], text).find_map(|start| Some((start, sequel(start)?)))?;
        self.0 = sequel;
        Some(&text[..end])
    }

    fn word(&mut self) -> Option<&'line [u8]> {
        let end = self.0.iter().position(|&byte| byte == b' ').unwrap_or(self.0.len());
        let word = self.0.split_off(..end).filter(|word| !word.is_empty())?;
        self.0.split_off_first();
        Some(word)
    }

    /// Takes a quoted string in which a backslash escapes a quote. The escapes stay in the value.
    fn escaped_string(&mut self) -> Option<&'line [u8]> {
        let text = self.0.strip_prefix(b"\"")?;
        let backslashes_before = |end: usize| text[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
        let end = memchr_iter(b'"', text).find(|&end| backslashes_before(end) % 2 == 0)?;
        self.0 = text[end + 1..].trim_ascii_start();
        Some(&text[..end])
    }
}
