//! `spillway serve`: its flags, and the server's settings made from them.

mod admin;
mod answers;
mod redis;
mod reference;
mod remote;
mod state;
mod tls;
mod traces;
mod xds;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Arg, ArgAction};

use super::Error;
use super::logging::LogArgs;
use crate::limit::UnitLimits;
use crate::limiter::{OnStoreFailure, Policy};
use crate::rules::RuleFiles;
use crate::server::{self, Address, HealthyWhen, RuleSource, Settings};

pub const DEFAULT_GRPC_ADDR: &str = "127.0.0.1:8081";
const NO_RULES: &str =
    "no rules: give --rules a file or folder; `spillway example > rules.yaml` writes one to start from";

#[derive(clap::Args)]
pub struct Args {
    /// A rule file or folder, reloaded when it changes. Repeatable
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// Where Envoy calls: HOST:PORT or unix:PATH
    #[arg(long, default_value = DEFAULT_GRPC_ADDR, value_name = "ADDR")]
    grpc_addr: Address,
    /// Serves /metrics, /healthcheck and /json
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    http_addr: Address,
    /// Threads that answer calls [default: the CPUs available]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The most buckets to hold in memory
    #[arg(long, default_value_t = 2_000_000, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000_000))]
    max_buckets: usize,
    /// How long to keep serving after SIGTERM, unhealthy, before closing
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = humantime::parse_duration)]
    drain_delay: Duration,
    /// Ask gRPC clients to reconnect after about this long, so that new replicas get traffic; 0 for never
    #[arg(long, default_value = "30m", value_name = "TIME", value_parser = humantime::parse_duration)]
    max_connection_age: Duration,
    /// What /healthcheck asks of the rules
    #[arg(long, value_enum, default_value_t, value_name = "RULES")]
    healthy_when: HealthyWhen,
    /// Count denials but allow everything
    #[arg(long)]
    shadow: bool,
    /// Treat every rule as quota_mode
    #[arg(long)]
    quota_mode: bool,
    /// How limits with a unit and no burst run
    #[arg(long, value_enum, default_value_t, value_name = "KIND")]
    unit_limits: UnitLimits,
    /// What to answer while Redis cannot
    #[arg(long, value_enum, default_value_t, value_name = "CHOICE")]
    on_store_failure: OnStoreFailure,
    /// The spent share past which a decision counts as near its limit
    #[arg(long, default_value_t = Policy::default().near_limit, value_name = "SHARE", value_parser = share)]
    near_limit: f64,
    #[command(flatten)]
    admin: admin::AdminArgs,
    #[command(flatten)]
    state: state::StateArgs,
    #[command(flatten)]
    answers: answers::AnswerArgs,
    #[command(flatten)]
    tls: tls::TlsArgs,
    #[command(flatten)]
    xds: xds::XdsArgs,
    #[command(flatten)]
    traces: traces::TraceArgs,
    #[command(flatten)]
    reference: reference::ReferenceArgs,
    #[command(flatten)]
    redis: redis::RedisFlags,
    #[command(flatten)]
    log: LogArgs,
}

/// Makes each flag a variable too: `--max-buckets` is `SPILLWAY_MAX_BUCKETS`.
pub fn with_variable(flag: Arg) -> Arg {
    let Some(variable) = flag.get_long().map(variable_for) else { return flag };
    let flag = flag.env(variable).hide_env_values(true);
    if matches!(flag.get_action(), ArgAction::SetTrue) { flag.value_parser(BoolishValueParser::new()) } else { flag }
}

pub fn variable_for(flag: &str) -> String {
    format!("SPILLWAY_{}", flag.to_uppercase().replace('-', "_"))
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("write a number from 0 to 1")
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    args.log.start();
    server::run(args.into_settings()?)?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn into_settings(self) -> Result<Settings, Error> {
        let reference_metrics = self.reference.metrics();
        let rules = match (self.xds.into_settings(self.unit_limits)?, self.rules.is_empty()) {
            (Some(xds), true) => RuleSource::Xds(Box::new(xds)),
            (None, false) => RuleSource::Files(RuleFiles {
                paths: self.rules,
                lenient: self.reference.lenient_rules,
                unit_limits: self.unit_limits,
            }),
            (Some(_), false) => return Err("rules come from --rules or from --xds-server, not from both".into()),
            (None, true) => return Err(NO_RULES.into()),
        };
        Ok(Settings {
            rules,
            healthy_when: self.healthy_when,
            grpc_addr: self.grpc_addr,
            http_addr: self.http_addr,
            admin: self.admin.into_settings()?,
            threads: self.threads.map_or_else(std::thread::available_parallelism, Ok)?,
            max_buckets: self.max_buckets,
            redis: self.redis.settings()?,
            state: self.state.into_settings(),
            policy: Policy {
                shadow: self.shadow,
                quota_mode: self.quota_mode,
                unit_limits: self.unit_limits,
                on_store_failure: self.on_store_failure,
                near_limit: self.near_limit,
                reference_metrics: reference_metrics.is_some(),
            },
            answers: self.answers.into(),
            tls: self.tls.into_files(),
            traces: self.traces.into_settings()?,
            reference_metrics,
            max_connection_age: Some(self.max_connection_age).filter(|age| !age.is_zero()),
            drain_delay: self.drain_delay,
        })
    }
}
