//! The listener for envoyproxy/ratelimit's Prometheus names.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, Uri};
use tracing::info;

use super::listener::{self, Acceptor, Address, Listener};
use crate::limiter::Limiter;
use crate::metrics::{Exporter, reference};

pub struct ReferenceMetrics {
    pub address: Address,
    pub path: String,
}

impl ReferenceMetrics {
    /// `first_loads` is 1 if the server started with rules, which Spillway does not count as a reload.
    pub fn serve(
        self,
        acceptor: &Acceptor,
        limiter: Arc<Limiter>,
        exporter: Exporter,
        first_loads: u64,
    ) -> Result<(), listener::Error> {
        let listener = Listener::bind(&self.address, "--reference-metrics-addr")?;
        info!(address = %listener.address(), path = self.path, "serving envoyproxy/ratelimit's metrics");
        // The path is compared here, because a router would read `{` and `*` in it as patterns.
        let scrape = async move |uri: Uri| {
            if uri.path() != self.path {
                return Err(StatusCode::NOT_FOUND);
            }
            Ok(super::http::exposition(move || {
                let loaded = limiter.loaded();
                let own = exporter.render(&loaded.tallies, limiter.store().memory());
                reference::render(&loaded.rules, &loaded.tallies, &own, first_loads) + &own
            })
            .await)
        };
        let routes = Router::new().fallback_service(get(scrape));
        acceptor.accept(listener, move |peer| drop(tokio::spawn(super::http::serve(peer, routes.clone()))));
        Ok(())
    }
}
