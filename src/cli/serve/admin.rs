//! Flags for the admin listener and the audit log.

use crate::admin::{AuditSettings, Settings, ShownKeys, Token};
use crate::cli::Error;
use crate::cli::admin_client::{DEFAULT_ADMIN_ADDR, TokenArgs};
use crate::server::Address;

#[derive(clap::Args)]
#[command(next_help_heading = "Admin")]
pub struct AdminArgs {
    /// Serves the admin API and page. Off loopback, request values and resets need a token
    #[arg(long, default_value = DEFAULT_ADMIN_ADDR, value_name = "ADDR")]
    admin_addr: Address,
    #[command(flatten)]
    token: TokenArgs,
    /// A name by which the admin listener is reached, besides localhost and IP addresses. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    admin_host: Vec<String>,
    /// Write denials to standard output, a line of JSON each
    #[arg(long)]
    audit_log: bool,
    /// The most denials to write in a second; the rest are counted
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    audit_rate: u64,
    /// Show this key's values in the audit log and the log of resets; * for all. Repeatable
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    audit_show: Vec<String>,
}

/// Takes the name out of `NAME:PORT` or a URL too.
fn host_name(text: &str) -> Result<String, &'static str> {
    let uri = text.trim().parse::<http::Uri>().ok();
    let name = uri.as_ref().and_then(http::Uri::host).filter(|name| !name.contains('*'));
    name.map(str::to_owned).ok_or("write one host name, such as spillway.internal")
}

impl AdminArgs {
    pub fn into_settings(self) -> Result<Settings, Error> {
        let shown_keys = ShownKeys(self.audit_show.iter().map(|key| key.trim().to_owned()).collect());
        Ok(Settings {
            addr: self.admin_addr,
            token: self.token.read()?.as_deref().map(Token::new),
            hosts: self.admin_host,
            audit: AuditSettings { denials: self.audit_log, lines_per_second: self.audit_rate, shown_keys },
        })
    }
}
