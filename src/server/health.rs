//! Whether this replica should get traffic, for gRPC and HTTP alike. The store has no say: limiting goes on without it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::proto::rls::rate_limit_service_server::SERVICE_NAME;

/// The whole server, the service's own name, and the name that envoyproxy/ratelimit answers to.
const SERVICE_NAMES: [&str; 3] = ["", SERVICE_NAME, "ratelimit"];

#[derive(Clone, Default)]
pub struct Health {
    reporter: HealthReporter,
    draining: Arc<AtomicBool>,
    lacks_rules: Arc<AtomicBool>,
}

impl Health {
    pub async fn new() -> Self {
        let health = Self::default();
        health.publish().await;
        health
    }

    /// Why it is unhealthy, if it is.
    pub fn trouble(&self) -> Option<&'static str> {
        let troubles = [(&self.draining, "draining"), (&self.lacks_rules, "no rules are loaded")];
        troubles.into_iter().find(|(flag, _)| flag.load(Relaxed)).map(|(_, trouble)| trouble)
    }

    pub async fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.publish().await;
    }

    pub async fn set_lacks_rules(&self, lacks_rules: bool) {
        self.lacks_rules.store(lacks_rules, Relaxed);
        self.publish().await;
    }

    pub fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }

    async fn publish(&self) {
        for name in SERVICE_NAMES {
            let status = if self.trouble().is_none() { ServingStatus::Serving } else { ServingStatus::NotServing };
            self.reporter.set_service_status(name, status).await;
        }
    }
}
