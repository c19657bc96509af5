//! All that the server is told.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::{
    Address, AnswerOptions, HealthyWhen, ReferenceMetrics, StateSettings, TlsFiles, TraceSettings, XdsSettings,
};
use crate::admin;
use crate::limiter::Policy;
use crate::rules::RuleFiles;
use crate::store::redis;

pub struct Settings {
    pub rules: RuleSource,
    pub healthy_when: HealthyWhen,
    pub grpc_addr: Address,
    pub http_addr: Address,
    pub admin: admin::Settings,
    pub threads: NonZeroUsize,
    pub max_buckets: usize,
    pub redis: Option<redis::Settings>,
    pub state: Option<StateSettings>,
    pub policy: Policy,
    pub answers: AnswerOptions,
    pub tls: Option<TlsFiles>,
    pub traces: Option<TraceSettings>,
    pub reference_metrics: Option<ReferenceMetrics>,
    pub max_connection_age: Option<Duration>,
    pub drain_delay: Duration,
}

pub enum RuleSource {
    Files(RuleFiles),
    Xds(Box<XdsSettings>),
}
