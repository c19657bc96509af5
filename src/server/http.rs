//! HTTP/1 connections, `/healthcheck` and `/metrics`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::acceptor::Peer;
use super::health::Health;
use super::unread::Unread;
use crate::chore;
use crate::limiter::Limiter;
use crate::metrics::Exporter;

/// How long a connection may take to send a request's head, or sit idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 32 << 10;

/// What to do with each connection of a listener.
pub fn serving(routes: Router) -> impl Fn(Peer) {
    let unread = Unread::new();
    move |peer| drop(tokio::spawn(serve(peer, routes.clone(), unread.clone())))
}

async fn serve(peer: Peer, routes: Router, unread: Unread) {
    let Ok((io, lease)) = peer.open() else { return };
    let (routes, ticket) = (TowerToHyperService::new(routes), Mutex::new(lease.ticket));
    let service = service_fn(|request| async {
        ticket.lock().made_progress();
        let Ok(answer) = routes.call(request).await;
        unread.count(answer, &lease.evicted).await
    });
    let mut http1 = http1::Builder::new();
    http1.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(http1.serve_connection(TokioIo::new(io), service));
    let served = async {
        if lease.closing.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    };
    lease.evicted.run_until_cancelled(served).await;
}

pub fn routes(limiter: Arc<Limiter>, exporter: Exporter, health: Health) -> Router {
    let healthcheck =
        async move || health.trouble().map_or((StatusCode::OK, "OK"), |why| (StatusCode::SERVICE_UNAVAILABLE, why));
    let metrics = move || exposition(move || exporter.render(&limiter.loaded().tallies, limiter.store().memory()));
    Router::new().route("/healthcheck", get(healthcheck)).route("/metrics", get(metrics))
}

/// Answers a scrape, off the thread that answers health checks.
pub async fn exposition(render: impl FnOnce() -> String + Send + 'static) -> impl IntoResponse {
    static SCRAPES: Semaphore = Semaphore::const_new(2);
    let text = chore::run_for_client(&SCRAPES, render).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
