//! Starting the server, and stopping it without losing a call.
//!
//! Serving threads each run their own single-threaded runtime and do nothing but answer gRPC. The control runtime
//! accepts connections and serves HTTP. Anything slow runs on its low-priority blocking threads.

mod backlog;
mod connection;
mod grpc;
mod health;
mod http;
mod json;
mod listener;
mod readiness;
mod reference;
mod reload;
mod remote;
mod roster;
mod state;
mod threads;
mod tls;
mod traces;
mod upkeep;
mod wire;
mod xds;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

pub use self::health::Health;
pub use self::listener::Address;
use self::listener::{Acceptor, Listener};
pub use self::readiness::HealthyWhen;
pub use self::reference::ReferenceMetrics;
pub use self::reload::{ReloadStatus, Reloads};
pub use self::remote::{ClientTls, Remote};
pub use self::state::StateSettings;
pub use self::tls::TlsFiles;
pub use self::traces::{TraceProtocol, TraceSettings};
pub use self::wire::{AnswerOptions, HeaderNames};
pub use self::xds::XdsSettings;
use crate::admin;
use crate::clock::SystemClock;
use crate::limiter::{Limiter, OnStoreFailure, Policy};
use crate::metrics::Exporter;
use crate::rules::{self, RuleFiles, Watcher};
use crate::store::{MemoryStore, RedisStore, Store, redis};

/// How long calls under way get to finish once the listeners have closed.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

pub struct Settings {
    pub rules: RuleFiles,
    /// In place of `rules`.
    pub xds: Option<XdsSettings>,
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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Rules(#[from] rules::Problems),
    #[error(transparent)]
    Listen(#[from] listener::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    State(#[from] crate::store::StateFileError),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error("cannot set up gRPC reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("cannot set up /json: {0}")]
    Json(#[from] json::MissingSchema),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Serves until SIGTERM or Ctrl-C.
pub fn run(settings: Settings) -> Result<(), Error> {
    let runtime = threads::control_runtime()?;
    let result = runtime.block_on(serve(settings));
    runtime.shutdown_background();
    result
}

async fn serve(settings: Settings) -> Result<(), Error> {
    let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let exporter = Exporter::install()?;

    let memory = Arc::new(MemoryStore::new(settings.max_buckets, SystemClock::start()));
    let stands_in = settings.policy.on_store_failure == OnStoreFailure::Local;
    let store = match settings.redis {
        Some(redis) => Store::Redis(RedisStore::start(redis, memory, stands_in)),
        None => Store::Memory(memory),
    };
    let watch = admin::Watch::start(&settings.admin.audit)?;
    let limiter = Arc::new(Limiter::new(store, settings.policy, Some(watch.clone())));
    let health = Health::new().await;
    let mut watcher = Watcher::new(settings.rules);
    let reloads = Reloads::new(Arc::clone(&limiter));
    let first_loads = u64::from(settings.xds.is_none());
    if let Some(xds) = settings.xds {
        tokio::spawn(xds::follow(xds, Arc::clone(&reloads)));
    } else {
        reloads.start_with(watcher.load()?);
        tokio::spawn(reload::watch_files(watcher, Arc::clone(&reloads), hangup));
    }
    readiness::follow(settings.healthy_when, Arc::clone(&limiter), Arc::clone(&reloads), health.clone()).await;
    tokio::spawn(upkeep::run(Arc::clone(&limiter), exporter.clone()));

    let tls = settings.tls.map(tls::Tls::watch).transpose()?;
    let tracer = settings.traces.map(traces::Tracer::start);
    let decider = Arc::new(grpc::Decider::new(Arc::clone(&limiter), settings.answers, tracer.clone()));
    let json_is_open = !tls.as_ref().is_some_and(|tls| tls.demands_client_certificates());
    let routes = http::routes(Arc::clone(&limiter), exporter.clone(), health.clone())
        .merge(json::routes(json_is_open.then(|| Arc::clone(&decider)))?);

    let keeper = settings.state.map(|state| state::Keeper::restore(state, limiter.store().memory())).transpose()?;
    let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
    let acceptor = Acceptor::new(closing.clone(), connections.clone(), settings.threads.get());
    let grpc = Listener::bind(&settings.grpc_addr, "--grpc-addr")?;
    let http = Listener::bind(&settings.http_addr, "--http-addr")?;
    let admin = Listener::bind(&settings.admin.addr, "--admin-addr")?;
    let [grpc_addr, http_addr, admin_addr] = [&grpc, &http, &admin].map(|listener| listener.address().clone());
    let admin_routes = admin::start(settings.admin, Arc::clone(&limiter), Arc::clone(&reloads), watch);
    if let Some(reference_metrics) = settings.reference_metrics {
        reference_metrics.serve(&acceptor, Arc::clone(&limiter), exporter, first_loads)?;
    }
    let endpoint = connection::Endpoint::new(grpc::Services::new(decider, &health)?, tls, settings.max_connection_age);
    let serving_threads = threads::ServingThreads::start(settings.threads, || limiter.store().warm_up())?;
    acceptor.accept(grpc, move |peer| serving_threads.assign(|seat| Arc::clone(&endpoint).serve(peer, seat)));
    acceptor.accept(http, move |peer| drop(tokio::spawn(http::serve(peer, routes.clone()))));
    acceptor.accept(admin, move |peer| drop(tokio::spawn(http::serve(peer, admin_routes.clone()))));

    let saving = keeper.map(state::Keeper::keep_saving);
    let loaded = limiter.loaded();
    let (domains, limits) = (loaded.rules.domains().len(), loaded.tallies.limit_count());
    drop(loaded);
    info!(domains, limits, grpc = %grpc_addr, http = %http_addr, admin = %admin_addr, threads = settings.threads, "serving");

    wait_for_stop(terminate, interrupt, &health, settings.drain_delay).await;
    closing.cancel();
    connections.close();
    let finished = tokio::time::timeout(CLOSING_GRACE, connections.wait()).await.is_ok();
    if let Some(tracer) = tracer {
        tracer.finish().await;
    }
    if let Some(saving) = saving {
        saving.finish().await?;
    }
    info!(unfinished_connections = if finished { 0 } else { connections.len() }, "stopped");
    Ok(())
}

/// After SIGTERM the server goes on answering for a while, unhealthy, so that Envoy can turn elsewhere first.
async fn wait_for_stop(mut terminate: Signal, mut interrupt: Signal, health: &Health, drain_delay: Duration) {
    let drain = async {
        terminate.recv().await;
        health.drain().await;
        info!(delay = %humantime::format_duration(drain_delay), "draining");
        tokio::time::sleep(drain_delay).await;
    };
    tokio::select! {
        () = drain => {}
        _ = interrupt.recv() => {}
    }
}
