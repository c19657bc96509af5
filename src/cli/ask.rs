//! `spillway ask`: one real call, and its answer in words.

use std::error::Error as _;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

use super::Error;
use super::serve::DEFAULT_GRPC_ADDR;
use crate::call::Descriptor;
use crate::proto::common::{RateLimitDescriptor, rate_limit_descriptor::Entry};
use crate::proto::rls::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::rls::rate_limit_service_client::RateLimitServiceClient;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::{ClientTls, Remote, root_cause};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The server: HOST:PORT or unix:PATH
    #[arg(long, default_value = DEFAULT_GRPC_ADDR, value_name = "ADDR")]
    grpc_addr: String,
    /// Tokens to take for each descriptor; 0 only checks for room. From 2^32 it counts as usage, even if denied
    /// [default: 1]
    #[arg(long, value_name = "N")]
    cost: Option<u64>,
    /// Use TLS, and trust this CA
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    domain: String,
    /// key=value,key=value
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Descriptor>,
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(ask(&args));
    let answer = answer.map_err(|error| format!("no decision from {}: {}", args.grpc_addr, root_cause(&error)))?;
    let denied = answer.overall_code() == Code::OverLimit;
    // The exit code is the answer, even if nobody reads the words.
    print(&args.descriptors, &answer, denied).ok();
    Ok(u8::from(denied).into())
}

async fn ask(args: &Args) -> Result<RateLimitResponse, Error> {
    let mut request = tonic::Request::new(request(args));
    request.set_timeout(TIMEOUT);
    match RateLimitServiceClient::new(connect(args).await?).should_rate_limit(request).await {
        Ok(response) => Ok(response.into_inner()),
        // A status that the server sent has no source.
        Err(status) if status.source().is_some() && args.tls_ca.is_none() => {
            let remedy = "check that this is the gRPC listener, and add --tls-ca if it uses TLS";
            Err(format!("{}; {remedy}", root_cause(&status.into())).into())
        }
        Err(status) => Err(status.into()),
    }
}

async fn connect(args: &Args) -> Result<Channel, Error> {
    let scheme = match (args.grpc_addr.starts_with("unix:"), &args.tls_ca) {
        (true, Some(_)) => return Err("--tls-ca needs HOST:PORT, since a socket has no name to check".into()),
        (true, None) => return Ok(Endpoint::from_shared(args.grpc_addr.clone())?.connect().await?),
        (false, Some(_)) => "https",
        (false, None) => "http",
    };
    let url = format!("{scheme}://{}", args.grpc_addr).parse().ok().filter(|url: &http::Uri| url.port().is_some());
    let url = url.ok_or("write --grpc-addr as HOST:PORT or unix:PATH")?;
    let identity = args.tls_cert.clone().zip(args.tls_key.clone());
    let tls = ClientTls { ca: args.tls_ca.clone(), identity, server_name: None };
    Remote { url, tls, headers: http::HeaderMap::new() }.channel().await
}

/// The cost goes on the request where it can: on a descriptor it may count as usage, and be charged even if denied.
fn request(args: &Args) -> RateLimitRequest {
    let on_request = args.cost.and_then(|cost| u32::try_from(cost).ok()).filter(|&cost| cost > 0);
    let descriptor = |descriptor: &Descriptor| RateLimitDescriptor {
        entries: descriptor
            .entries
            .iter()
            .map(|entry| Entry { key: entry.key.clone(), value: entry.value.clone() })
            .collect(),
        hits_addend: args.cost.filter(|_| on_request.is_none()),
        ..RateLimitDescriptor::default()
    };
    let descriptors = args.descriptors.iter().map(descriptor).collect();
    RateLimitRequest { domain: args.domain.clone().into(), descriptors, hits_addend: on_request.unwrap_or(0) }
}

fn print(descriptors: &[Descriptor], answer: &RateLimitResponse, denied: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", if denied { "denied (OVER_LIMIT)" } else { "allowed (OK)" })?;
    for (descriptor, status) in descriptors.iter().zip(&answer.statuses) {
        writeln!(out, "  {descriptor}: {}", in_words(status))?;
    }
    answer.response_headers_to_add.iter().try_for_each(|header| writeln!(out, "  {}: {}", header.key, header.value))
}

fn in_words(status: &DescriptorStatus) -> String {
    let over_limit = status.code() == Code::OverLimit;
    let Some(limit) = &status.current_limit else {
        return match status.limit_remaining {
            _ if over_limit => "over the limit",
            u32::MAX => "unlimited",
            _ => "no limit applies; `spillway explain` says why",
        }
        .to_owned();
    };
    let unit = limit.unit().as_str_name().to_lowercase();
    let period = limit.unit_multiplier.map_or_else(|| unit.clone(), |multiplier| format!("{multiplier} {unit}s"));
    let name = if limit.name.is_empty() { String::new() } else { format!(" ({})", limit.name) };
    let state = if over_limit { "over the limit".to_owned() } else { format!("{} left", status.limit_remaining) };
    let reset = status.duration_until_reset.unwrap_or_default().seconds;
    format!("{state}, {} per {period}{name}, resets in {reset}s", limit.requests_per_unit)
}
