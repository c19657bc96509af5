//! Flags that add to answers.

use http::HeaderName;

use crate::server::{AnswerOptions, HeaderNames};

#[derive(clap::Args)]
#[command(next_help_heading = "Answers")]
pub struct AnswerArgs {
    /// Have Envoy add RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset to responses
    #[arg(long)]
    response_headers: bool,
    /// The name of the limit header
    #[arg(long, default_value = "RateLimit-Limit", value_name = "NAME", value_parser = header_name)]
    limit_header: String,
    /// The name of the remaining header
    #[arg(long, default_value = "RateLimit-Remaining", value_name = "NAME", value_parser = header_name)]
    remaining_header: String,
    /// The name of the reset header
    #[arg(long, default_value = "RateLimit-Reset", value_name = "NAME", value_parser = header_name)]
    reset_header: String,
    /// Repeat each call's domain and descriptors in dynamic_metadata
    #[arg(long)]
    echo_call: bool,
}

/// Envoy does not check header names.
fn header_name(text: &str) -> Result<String, http::header::InvalidHeaderName> {
    HeaderName::try_from(text).map(|_| text.to_owned())
}

impl From<AnswerArgs> for AnswerOptions {
    fn from(args: AnswerArgs) -> Self {
        let names =
            HeaderNames { limit: args.limit_header, remaining: args.remaining_header, reset: args.reset_header };
        Self { headers: args.response_headers.then_some(names), echo_call: args.echo_call }
    }
}
