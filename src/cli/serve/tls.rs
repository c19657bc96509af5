//! Flags for TLS on the gRPC listener.

use std::path::PathBuf;

use crate::server::TlsFiles;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS for gRPC")]
pub struct TlsArgs {
    /// The server's certificate chain, in PEM. All TLS files reload when they change
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM: PKCS#1, PKCS#8 or SEC1
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require client certificates signed by this CA. Turns /json off
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Require this DNS name, address or URI in client certificates. Repeat to allow several
    #[arg(long, value_name = "SAN", requires = "tls_client_ca", value_delimiter = ',')]
    tls_client_san: Vec<String>,
}

impl TlsArgs {
    pub fn into_files(self) -> Option<TlsFiles> {
        let (certificate, key) = self.tls_cert.zip(self.tls_key)?;
        Some(TlsFiles { certificate, key, client_ca: self.tls_client_ca, client_names: self.tls_client_san })
    }
}
