//! What the flags for xDS and for traces have in common. No message quotes a value, since any may hold a secret.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::cli::Error;
use crate::server::{ClientTls, Remote};

/// `family` is how the flags begin, such as `--xds`. A `url` with no scheme has TLS if `tls` sets anything.
pub fn remote(family: &str, url: &str, tls: ClientTls, headers: Option<&str>) -> Result<Remote, Error> {
    let wants_tls = tls != ClientTls::default();
    let url =
        if url.contains("://") { url.to_owned() } else { format!("http{}://{url}", if wants_tls { "s" } else { "" }) };
    let url = url.trim().parse().ok().filter(is_usable).ok_or_else(|| {
        format!(
            "the address in {family}-server must be HOST:PORT, http://HOST:PORT or https://HOST:PORT, with no login"
        )
    })?;
    let remote = Remote { url, tls, headers: header_map(&format!("{family}-headers"), headers)? };
    if remote.tls_config()?.is_none() && wants_tls {
        return Err(format!("the {family}-tls-* flags need an https:// address in {family}-server").into());
    }
    Ok(remote)
}

fn is_usable(url: &Uri) -> bool {
    let (host, port) = (url.host().unwrap_or_default(), url.port().map(|port| format!(":{}", port.as_str())));
    let is_host_and_port =
        url.authority().is_some_and(|all| all.as_str() == [host, &port.unwrap_or_default()].concat());
    matches!(url.scheme_str(), Some("http" | "https")) && !host.is_empty() && is_host_and_port
}

/// Reads `NAME=VALUE,NAME=VALUE` with %-escapes in the values, as OpenTelemetry's variables have it.
pub fn pairs(flag: &str, list: Option<&str>) -> Result<Vec<(String, String)>, Error> {
    let pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        Some((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    let items = list.unwrap_or_default().split(',').filter(|item| !item.trim().is_empty());
    Ok(items.map(pair).collect::<Option<_>>().ok_or_else(|| format!("{flag} must be NAME=VALUE,NAME=VALUE"))?)
}

fn header_map(flag: &str, list: Option<&str>) -> Result<HeaderMap, Error> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers = pairs(flag, list)?.into_iter().map(header).collect::<Option<_>>();
    Ok(headers.ok_or_else(|| format!("{flag} holds a character that headers cannot"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(url: &str, tls: ClientTls, headers: &str) -> String {
        remote("--xds", url, tls, Some(headers)).err().unwrap().to_string()
    }

    #[test]
    fn headers_are_unescaped_and_a_bare_address_is_plain() {
        let remote = remote("--xds", "[::1]:18000", ClientTls::default(), Some("A=Bearer%20x==, b=1%2C2,")).unwrap();
        assert_eq!((remote.name(), remote.uses_tls()), ("[::1]:18000", false));
        assert_eq!([&remote.headers["a"], &remote.headers["b"]], ["Bearer x==", "1,2"]);
    }

    #[test]
    fn mistakes_are_refused_without_quoting_them() {
        for url in ["", ":1", "ftp://a", "a:s3cret", "a:99999", "https://me:s3cret@a", "unix:///s3cret"] {
            assert!(refusal(url, ClientTls::default(), "").ends_with("with no login"), "{url}");
        }
        assert_eq!(refusal("a:1", ClientTls::default(), "s3cret"), "--xds-headers must be NAME=VALUE,NAME=VALUE");
        assert!(refusal("a:1", ClientTls::default(), "a=s3cret%0A").ends_with("headers cannot"));
        let tls = ClientTls { ca: Some("/no/ca.pem".into()), ..ClientTls::default() };
        assert!(refusal("http://a:1", tls.clone(), "").contains("need an https:// address"));
        assert!(refusal("a:1", tls, "").starts_with("cannot use /no/ca.pem for TLS"));
    }
}
