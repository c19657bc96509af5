//! Flags for rules that come from a management server.

use std::path::PathBuf;
use std::time::Duration;

use super::remote::{pairs, remote};
use crate::cli::Error;
use crate::limit::UnitLimits;
use crate::server::{ClientTls, XdsSettings};

#[derive(clap::Args)]
#[command(next_help_heading = "Rules by xDS")]
pub struct XdsArgs {
    /// Take the rules from this management server, in place of --rules: HOST:PORT, or https://HOST:PORT for TLS
    #[arg(long, value_name = "ADDR")]
    xds_server: Option<String>,
    /// The node whose rules to ask for
    #[arg(long, default_value = "default", value_name = "ID")]
    xds_node_id: String,
    /// The node's metadata: NAME=VALUE,NAME=VALUE
    #[arg(long, value_name = "PAIRS")]
    xds_node_metadata: Option<String>,
    /// Headers to send: NAME=VALUE,NAME=VALUE
    #[arg(long, value_name = "PAIRS")]
    xds_headers: Option<String>,
    /// The wait before reconnecting, which doubles with each failure
    #[arg(long, default_value = "500ms", value_name = "TIME", value_parser = humantime::parse_duration)]
    xds_backoff: Duration,
    /// The longest such wait
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = humantime::parse_duration)]
    xds_max_backoff: Duration,
    /// Trust this CA in place of the system's
    #[arg(long, value_name = "FILE")]
    xds_tls_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "xds_tls_key")]
    xds_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "xds_tls_cert")]
    xds_tls_key: Option<PathBuf>,
    /// The name that the server's certificate must carry [default: its host]
    #[arg(long, value_name = "NAME")]
    xds_tls_name: Option<String>,
}

impl XdsArgs {
    pub fn into_settings(self, unit_limits: UnitLimits) -> Result<Option<XdsSettings>, Error> {
        let Some(address) = self.xds_server.filter(|address| !address.is_empty()) else { return Ok(None) };
        let identity = self.xds_tls_cert.zip(self.xds_tls_key);
        let tls = ClientTls { ca: self.xds_tls_ca, identity, server_name: self.xds_tls_name };
        Ok(Some(XdsSettings {
            server: remote("--xds", &address, tls, self.xds_headers.as_deref())?,
            node_id: self.xds_node_id,
            node_metadata: pairs("--xds-node-metadata", self.xds_node_metadata.as_deref())?,
            first_backoff: self.xds_backoff,
            longest_backoff: self.xds_max_backoff,
            unit_limits,
        }))
    }
}
