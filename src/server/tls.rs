//! TLS for the gRPC listener, with certificates that reload.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tracing::{error, info, warn};

use super::acceptor::Io;
use super::throttle::Throttle;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If set, clients must show a certificate that it signed.
    pub client_ca: Option<PathBuf>,
    /// If any, that certificate must carry one of these DNS names, addresses or URIs.
    pub client_names: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

pub struct Tls {
    files: TlsFiles,
    config: ArcSwap<ServerConfig>,
    /// A refused Envoy tries again with every request.
    warnings: Throttle,
}

impl Tls {
    /// Loads the files, and reloads them whenever they change.
    pub fn watch(files: TlsFiles) -> Result<Arc<Self>, Error> {
        let seen = files.contents();
        let tls = Arc::new(Self { config: ArcSwap::from_pointee(files.load()?), files, warnings: Throttle::default() });
        tokio::spawn(Arc::clone(&tls).reload_on_change(seen));
        Ok(tls)
    }

    async fn reload_on_change(self: Arc<Self>, mut seen: blake3::Hash) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let tls = Arc::clone(&self);
            let poll = tokio::task::spawn_blocking(move || {
                let contents = tls.files.contents();
                if contents != seen {
                    match tls.files.load().map(|config| tls.config.store(Arc::new(config))) {
                        Ok(()) => info!("reloaded the TLS certificates"),
                        Err(cause) => error!(%cause, "refused new TLS files; the last good ones stay in use"),
                    }
                }
                contents
            });
            seen = poll.await.unwrap_or(seen);
        }
    }

    pub fn demands_client_certificates(&self) -> bool {
        self.files.client_ca.is_some()
    }

    pub async fn accept(&self, io: Box<dyn Io>) -> io::Result<Box<dyn Io>> {
        self.handshake(io).await.inspect_err(|cause| {
            // Probes that only open the port fail with other kinds.
            if cause.kind() == io::ErrorKind::InvalidData && self.warnings.is_due() {
                warn!(%cause, "a TLS handshake failed; further failures within a minute are logged at debug level");
            }
        })
    }

    async fn handshake(&self, io: Box<dyn Io>) -> io::Result<Box<dyn Io>> {
        let stream = TlsAcceptor::from(self.config.load_full()).accept(io).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = &self.files.client_names;
        if !names.is_empty() && !shown.is_some_and(|shown| names.iter().any(|name| carries(shown, name))) {
            let cause = "the client's certificate carries none of the allowed names";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        Ok(Box::new(stream))
    }
}

fn carries(certificate: &CertificateDer, name: &str) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|certificate| {
        certificate.valid_uri_names().chain(certificate.valid_dns_names()).any(|carried| carried == name)
            || ServerName::try_from(name).is_ok_and(|name| certificate.verify_is_valid_for_subject_name(&name).is_ok())
    })
}

impl TlsFiles {
    /// A digest of all the files, to tell when one changes.
    fn contents(&self) -> blake3::Hash {
        let paths = [&self.certificate, &self.key].into_iter().chain(&self.client_ca);
        blake3::hash(&paths.flat_map(|path| fs::read(path).unwrap_or_default()).collect::<Vec<_>>())
    }

    fn load(&self) -> Result<ServerConfig, Error> {
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), crypto())
                .build()
                .map_err(blame(path))?,
        };
        let builder = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let builder = builder.map_err(blame(&self.certificate))?.with_client_cert_verifier(clients);
        // Each configuration has a session cache of its own, so no session outlives the CA that admitted it.
        let mut config = builder.with_cert_resolver(identity(&self.certificate, &self.key)?);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }
}

pub fn crypto() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    // The first random byte takes longer to seed than Envoy waits, so it is drawn at the start, not in a handshake.
    provider.secure_random.fill(&mut [0]).ok();
    Arc::new(provider)
}

pub fn roots(path: &Path) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(blame(path))?;
    Ok(roots)
}

/// A certificate chain, with the key that belongs to it.
pub fn identity(certificate: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, Error> {
    // The parser's own message can quote a line of the key.
    let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
        .map_err(|_| blame(key)("it holds no unencrypted private key in PEM form"))?;
    let pair = CertifiedKey::from_der(certificates(certificate)?, secret, &crypto()).map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => blame(key)(format!("it is not the key of {}", certificate.display())),
        rustls::Error::InvalidCertificate(_) => blame(certificate)(format!("{cause}; it must be X.509 version 3")),
        _ => blame(key)(format!("{cause}; use RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")),
    })?;
    Ok(Arc::new(pair.into()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| blame(path)("it holds no certificate in PEM form"))
}

/// The parser would skip a first block that follows a byte-order mark.
fn read_pem(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = fs::read(path).map_err(blame(path))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn blame<Cause: ToString>(path: &Path) -> impl FnOnce(Cause) -> Error {
    move |cause| Error { path: path.to_owned(), cause: cause.to_string() }
}
