//! The listener for envoyproxy/ratelimit's Prometheus names.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, Uri};
use tracing::info;

use super::acceptor::Acceptor;
use super::listener::{self, Address};
use crate::limiter::Limiter;
use crate::metrics::Exporter;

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
        let path = self.path.clone();
        // The path is compared here, because a router would read `{` and `*` in it as patterns.
        let scrape = async move |uri: Uri| {
            if uri.path() != path {
                return Err(StatusCode::NOT_FOUND);
            }
            Ok(super::http::exposition(move || {
                let loaded = limiter.loaded();
                exporter.render_with_reference(&loaded.rules, &loaded.tallies, limiter.store().memory(), first_loads)
            })
            .await)
        };
        let routes = Router::new().fallback_service(get(scrape));
        let address = acceptor.listen(&self.address, "--reference-metrics-addr", super::http::serving(routes))?;
        info!(%address, path = self.path, "serving envoyproxy/ratelimit's metrics");
        Ok(())
    }
}
