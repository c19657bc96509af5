//! Certificate authorities for tests, and TLS on Envoy's and Redis's side.

use std::fs;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

pub struct Authority {
    /// The path of its certificate.
    pub ca: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Makes a key, and its PEM file.
    new_key: fn() -> (KeyPair, String),
    folder: TempDir,
}

/// The paths of a certificate and its key.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Self {
        Self::with(|| {
            let key = KeyPair::generate().unwrap();
            let pem = key.serialize_pem();
            (key, pem)
        })
    }

    /// With RSA keys in PKCS#1, as Envoy Gateway writes them. It needs openssl.
    pub fn rsa() -> Self {
        Self::with(|| {
            let file = NamedTempFile::new().unwrap();
            let openssl = |args: &[&str]| Command::new("openssl").args(args).arg(file.path()).output().unwrap().stdout;
            openssl(&["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048", "-out"]);
            let pkcs1 = String::from_utf8(openssl(&["rsa", "-traditional", "-in"])).unwrap();
            assert!(pkcs1.starts_with("-----BEGIN RSA PRIVATE KEY"));
            (KeyPair::from_pem(&fs::read_to_string(file.path()).unwrap()).unwrap(), pkcs1)
        })
    }

    fn with(new_key: fn() -> (KeyPair, String)) -> Self {
        let (folder, mut params) = (TempDir::new().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        let issuer = CertifiedIssuer::self_signed(params, new_key().0).unwrap();
        Self { ca: write(&folder, &issuer.pem()), issuer, new_key, folder }
    }

    /// `name` is a DNS name, an address or a URI. The certificate has no extended key usage.
    pub fn issue(&self, name: &str) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        if name.contains("://") {
            params.subject_alt_names = vec![SanType::URI(name.try_into().unwrap())];
        }
        let (key, key_pem) = (self.new_key)();
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { certificate: write(&self.folder, &certificate), key: write(&self.folder, &key_pem) }
    }

    /// For a Redis called `name` that speaks TLS on its second port, and trusts this authority.
    pub fn redis_config(&self, name: &str) -> String {
        let (ca, Identity { certificate, key }) = (&self.ca, self.issue(name));
        format!("tls-port SECOND_PORT\ntls-ca-cert-file {ca}\ntls-cert-file {certificate}\ntls-key-file {key}")
    }

    /// A `transport_socket` for an Envoy cluster that trusts this authority.
    pub fn envoy_socket(&self, identity: Option<&Identity>, alpn: &[&str]) -> Value {
        let files = |own: &Identity| json!({"certificate_chain": {"filename": own.certificate}, "private_key": {"filename": own.key}});
        json!({"name": "envoy.transport_sockets.tls", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
            "common_tls_context": {
                "alpn_protocols": alpn,
                "tls_certificates": Vec::from_iter(identity.map(files)),
                "validation_context": {"trusted_ca": {"filename": self.ca}},
            },
        }})
    }
}

fn write(folder: &TempDir, text: &str) -> String {
    let (_, path) = NamedTempFile::new_in(folder).unwrap().keep().unwrap();
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}
