//! Who may use the admin listener: no foreign web page, and off loopback nobody without the token.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::api::Refusal;
use crate::server::Address;

const RESPONSE_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Only a hash is kept. Hashes compare in constant time, whatever the length of a guess.
#[derive(PartialEq, Eq)]
pub struct Token(blake3::Hash);

impl Token {
    pub fn new(secret: &str) -> Self {
        Self(blake3::hash(secret.as_bytes()))
    }
}

pub struct Access {
    /// Whether only this machine can connect.
    local: bool,
    token: Option<Token>,
    hosts: Vec<String>,
}

impl Access {
    pub fn new(address: &Address, token: Option<Token>, hosts: Vec<String>) -> Self {
        let local = match address {
            Address::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Address::Unix(_) => true,
        };
        Self { local, token, hosts }
    }

    /// `private` routes show request values or change state.
    pub fn guard<S: Clone + Send + Sync + 'static>(self: Arc<Self>, open: Router<S>, private: Router<S>) -> Router<S> {
        open.merge(private.route_layer(from_fn_with_state(Arc::clone(&self), require_token)))
            .layer(from_fn_with_state(self, keep_out_other_sites))
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        credentials.is_some_and(|(scheme, secret)| {
            scheme.eq_ignore_ascii_case("bearer") && self.token == Some(Token::new(secret.trim()))
        })
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self.token {
            None if self.local => Ok(()),
            None => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "off loopback this needs a token, and the server has none; start it with --admin-token-file or \
                 SPILLWAY_ADMIN_TOKEN, or with --admin-addr 127.0.0.1:6070 and forward the port",
            )),
            Some(_) if self.has_token(headers) => Ok(()),
            Some(_) => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the admin token is missing or wrong; give --admin-token-file or SPILLWAY_ADMIN_TOKEN, or send \
                 `Authorization: Bearer TOKEN`",
            )),
        }
    }

    /// A page can point its own name at this machine, but cannot take over an address or `localhost`. The port is
    /// free, since forwarding changes it.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().map(String::as_str).chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(name))
    }

    fn check_site(&self, path: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").unwrap_or_default();
        // Across a network the listener has names that it cannot know, and no foreign page has the token.
        if !self.is_own_host(host) && (self.local || !self.has_token(headers)) {
            let remedy = "unknown host name; use localhost or an IP address, or allow the name with --admin-host";
            return Err(Refusal::new(StatusCode::FORBIDDEN, remedy));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host));
        // A link from elsewhere may open the page, which holds no data itself.
        let asked_here = path == "/" || matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"));
        if asked_here && text("origin").is_none_or(is_own) {
            Ok(())
        } else {
            Err(Refusal::new(StatusCode::FORBIDDEN, "the admin listener does not answer other web pages"))
        }
    }
}

async fn require_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response, Refusal> {
    access.check_token(request.headers())?;
    Ok(next.run(request).await)
}

async fn keep_out_other_sites(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.check_site(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let headers =
        RESPONSE_HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
