//! What `inspect` and `reset` share: their arguments, the admin token, and one request to the admin API.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::Error;
use crate::admin::{Balance, Balances, Complaint, Question};
use crate::call::Descriptor;
use crate::server::Address;

pub const DEFAULT_ADMIN_ADDR: &str = "127.0.0.1:6070";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct TokenArgs {
    /// The admin token. Other users can see flags, so prefer the variable or a file
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    admin_token: Option<String>,
    /// A file that holds the admin token; it wins over --admin-token
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl TokenArgs {
    pub fn read(&self) -> Result<Option<String>, Error> {
        let text = match &self.admin_token_file {
            Some(path) => fs::read_to_string(path)
                .map_err(|cause| format!("cannot read the admin token from {}: {cause}", path.display()))?,
            None => self.admin_token.clone().unwrap_or_default(),
        };
        match (text.trim_start_matches('\u{feff}').trim(), &self.admin_token_file) {
            ("", Some(path)) => Err(format!("the admin token file {} is empty", path.display()).into()),
            ("", None) => Ok(None),
            (token, _) if token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Ok(Some(token.to_owned())),
            _ => Err("the admin token must be one line of printable ASCII".into()),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The server's admin listener: HOST:PORT or unix:PATH
    #[arg(long, default_value = DEFAULT_ADMIN_ADDR, value_name = "ADDR", value_parser = address)]
    admin_addr: Address,
    #[command(flatten)]
    token: TokenArgs,
    /// The limit that Envoy sends with this descriptor, if any, such as 100/minute
    #[arg(long = "override", value_name = "COUNT/UNIT")]
    limit_override: Option<String>,
    domain: String,
    /// key=value,key=value
    descriptor: Descriptor,
}

/// The page's URL will do too.
fn address(text: &str) -> Result<Address, String> {
    text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/')).parse()
}

impl Args {
    /// Posts the descriptor to `path`, and prints each limit with what `in_words` says of its bucket.
    pub fn run(self, path: &str, in_words: impl Fn(&Balance) -> Option<String>) -> Result<ExitCode, Error> {
        let (request, address) = (self.request(path)?, &self.admin_addr);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, send(address, request)).await? });
        let (status, body) = answer.map_err(|cause| {
            format!("no answer from {address}: {cause}; give --admin-addr the address of the server's admin listener")
        })?;
        let foreign = |_| format!("{address} answered {status}, and is not an admin listener; check --admin-addr");
        let mut out = io::stdout().lock();
        if !status.is_success() {
            let Complaint { error } = serde_json::from_slice(&body).map_err(foreign)?;
            if status != StatusCode::NOT_FOUND {
                return Err(error.into());
            }
            writeln!(out, "{error}").ok();
            return Ok(ExitCode::FAILURE);
        }
        let Balances { limits, fallback } = serde_json::from_slice(&body).map_err(foreign)?;
        for balance in &limits {
            writeln!(out, "{}", balance.limit)?;
            if let Some((words, bucket)) = in_words(balance).zip(balance.bucket.as_ref()) {
                writeln!(out, "  {words} (bucket {bucket})")?;
            }
        }
        if fallback {
            writeln!(out, "Redis is unavailable, so these are this replica's own counts")?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn request(&self, path: &str) -> Result<Request<Full<Bytes>>, Error> {
        let (domain, limit_override) = (self.domain.clone(), self.limit_override.clone());
        let body = serde_json::to_vec(&Question { domain, descriptor: self.descriptor.to_string(), limit_override })?;
        let host = match &self.admin_addr {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(_) => "localhost".into(),
        };
        let mut request =
            Request::post(path).header(header::HOST, host).header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = self.token.read()? {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        Ok(request.body(body.into())?)
    }
}

async fn send(address: &Address, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Error> {
    let stream = match address {
        Address::Tcp(address) => Either::Left(TcpStream::connect(address).await?),
        Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await?;
    Ok((response.status(), Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await?.to_bytes()))
}

/// Such as `3 of 5 left`; `None` if unlimited.
pub fn tokens_left(balance: &Balance) -> Option<String> {
    let (remaining, capacity) = balance.remaining.zip(balance.capacity)?;
    let debt = if remaining < 0 { format!(" and {} owed", remaining.unsigned_abs()) } else { String::new() };
    Some(format!("{} of {capacity} left{debt}", remaining.max(0)))
}
