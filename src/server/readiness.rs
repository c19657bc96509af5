//! Holding traffic off a replica that has no rules to apply.

use std::sync::Arc;

use super::health::Health;
use super::reload::Reloads;
use crate::limiter::Limiter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum HealthyWhen {
    /// From the start, though all is allowed until rules arrive
    Started,
    /// Once a set of rules has loaded, even an empty one
    #[default]
    Loaded,
    /// While the rules have at least one domain
    Nonempty,
}

/// Sets the health now, and again after each load.
pub async fn follow(when: HealthyWhen, limiter: Arc<Limiter>, reloads: Arc<Reloads>, health: Health) {
    let watched = Arc::clone(&reloads);
    let lacks_rules = move || match when {
        HealthyWhen::Started => false,
        HealthyWhen::Loaded => reloads.status().loaded_at.is_none(),
        HealthyWhen::Nonempty => limiter.loaded().rules.domains().is_empty(),
    };
    health.set_lacks_rules(lacks_rules()).await;
    tokio::spawn(async move {
        loop {
            watched.loaded.notified().await;
            health.set_lacks_rules(lacks_rules()).await;
        }
    });
}
