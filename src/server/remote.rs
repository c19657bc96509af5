//! Calling another server: the xDS management server, a trace collector, or for `ask` a Spillway.

use std::future::ready;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, iter};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};

use super::acceptor::Io;
use super::tls;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a server that vanished. HTTP/2 pings would too, but Go's gRPC servers hang up on frequent ones.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(5));

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

#[derive(Clone)]
pub struct Remote {
    /// `https` means TLS.
    pub url: Uri,
    pub tls: ClientTls,
    /// Sent with each request. They may be secret.
    pub headers: HeaderMap,
}

/// The files are read for each connection, so that they can be replaced.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// In place of the system's authorities.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// What the server's certificate must name, if not the URL's host.
    pub server_name: Option<String>,
}

impl ClientTls {
    pub fn config(&self) -> Result<ClientConfig, Failure> {
        let own_roots = self.ca.as_deref().map(tls::roots).transpose()?;
        let builder = ClientConfig::builder_with_provider(tls::crypto()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(own_roots.map_or_else(|| Arc::clone(&SYSTEM_ROOTS), Arc::new));
        Ok(match &self.identity {
            Some((certificate, key)) => builder.with_client_cert_resolver(tls::identity(certificate, key)?),
            None => builder.with_no_client_auth(),
        })
    }
}

impl Remote {
    pub fn uses_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// The host and port, for logs. The rest of a URL may be secret.
    pub fn name(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    /// `None` without TLS.
    pub fn tls_config(&self) -> Result<Option<ClientConfig>, Failure> {
        self.uses_tls().then(|| self.tls.config()).transpose()
    }

    /// A gRPC channel over one new connection.
    pub async fn channel(&self) -> Result<Channel, Failure> {
        let mut io = Some(self.connect(b"h2").await?);
        let once = tower::service_fn(move |_| ready(io.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
        Ok(Endpoint::from(self.url.clone()).connect_with_connector(once).await?)
    }

    pub fn grpc_request<Message>(&self, message: Message) -> tonic::Request<Message> {
        tonic::Request::from_parts(MetadataMap::from_headers(self.headers.clone()), Default::default(), message)
    }

    /// One HTTP/1 request over a new connection.
    pub async fn post(&self, content_type: &str, body: Vec<u8>) -> Result<StatusCode, Failure> {
        let request = http::Request::post(self.url.path_and_query().map_or("/", |path| path.as_str()));
        let request = request.header(HOST, self.name()).header(CONTENT_TYPE, content_type);
        let mut request = request.body(Full::new(Bytes::from(body)))?;
        request.headers_mut().extend(self.headers.clone());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(self.connect(b"http/1.1").await?).await?;
        let answer = async move { sender.send_request(request).await.map(|response| response.status()) };
        Ok(tokio::join!(answer, connection).0?)
    }

    async fn connect(&self, protocol: &[u8]) -> Result<TokioIo<Box<dyn Io>>, Failure> {
        let remote = self.clone();
        let config = tokio::task::spawn_blocking(move || remote.tls_config()).await??;
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.uses_tls() { 443 } else { 80 });
        let connect = async {
            let tcp = TcpStream::connect((host, port)).await?;
            tcp.set_nodelay(true)?;
            SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
            let Some(mut config) = config else { return Ok::<Box<dyn Io>, Failure>(Box::new(tcp)) };
            config.alpn_protocols = vec![protocol.to_vec()];
            let name = ServerName::try_from(self.tls.server_name.as_deref().unwrap_or(host).to_owned())?;
            Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, tcp).await?))
        };
        Ok(TokioIo::new(tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| "connecting timed out")??))
    }
}

/// The innermost cause, since the outer ones say only "transport error".
pub fn root_cause(failure: &Failure) -> String {
    let outer: &(dyn std::error::Error + 'static) = &**failure;
    let root = iter::successors(Some(outer), |error| error.source()).last().unwrap_or(outer);
    root.downcast_ref::<tonic::Status>()
        .map_or_else(|| root.to_string(), |status| format!("{:?}: {}", status.code(), status.message()))
}
