//! Flags for OpenTelemetry traces.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::remote::{pairs, remote};
use super::share;
use crate::cli::Error;
use crate::server::{ClientTls, TraceProtocol, TraceSettings};

#[derive(clap::Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceArgs {
    /// Send traces to this OTLP collector, such as http://collector:4318. Over HTTP, no path means /v1/traces
    #[arg(long, value_name = "URL")]
    trace_server: Option<String>,
    /// How to send them
    #[arg(long, value_enum, default_value_t, value_name = "PROTOCOL")]
    trace_protocol: TraceProtocol,
    /// The share of calls to trace where Envoy has not decided
    #[arg(long, default_value_t = 1.0, value_name = "SHARE", value_parser = share)]
    trace_sampling: f64,
    /// Attributes of this process, such as service.name=limits,service.namespace=edge
    #[arg(long, value_name = "PAIRS")]
    trace_resource: Option<String>,
    /// Headers to send: NAME=VALUE,NAME=VALUE
    #[arg(long, value_name = "PAIRS")]
    trace_headers: Option<String>,
    /// Trust this CA in place of the system's
    #[arg(long, value_name = "FILE")]
    trace_tls_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "trace_tls_key")]
    trace_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "trace_tls_cert")]
    trace_tls_key: Option<PathBuf>,
}

impl TraceArgs {
    pub fn into_settings(self) -> Result<Option<TraceSettings>, Error> {
        let Some(url) = self.trace_server.filter(|url| !url.is_empty()) else { return Ok(None) };
        let identity = self.trace_tls_cert.zip(self.trace_tls_key);
        let tls = ClientTls { ca: self.trace_tls_ca, identity, server_name: None };
        let mut collector = remote("--trace", &url, tls, self.trace_headers.as_deref())?;
        match (self.trace_protocol, collector.url.path_and_query().map_or("/", |path| path.as_str())) {
            (TraceProtocol::Http, "/") => collector.url = format!("{}v1/traces", collector.url).parse()?,
            (TraceProtocol::Http, _) | (TraceProtocol::Grpc, "/") => {}
            (TraceProtocol::Grpc, _) => return Err("over gRPC, the address in --trace-server takes no path".into()),
        }
        let mut resource = BTreeMap::from([
            ("service.name".to_owned(), "spillway".to_owned()),
            ("service.version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
            ("service.instance.id".to_owned(), format!("{:032x}", fastrand::u128(..))),
        ]);
        resource.extend(pairs("--trace-resource", self.trace_resource.as_deref())?);
        let resource = resource.into_iter().collect();
        Ok(Some(TraceSettings { collector, protocol: self.trace_protocol, sampling: self.trace_sampling, resource }))
    }
}
