//! Starting the server, and stopping it without losing a call.
//!
//! Serving threads each run their own single-threaded runtime and do nothing but answer gRPC. The control runtime
//! accepts connections and serves HTTP. Anything slow runs on its low-priority blocking threads.

mod acceptor;
mod backlog;
mod connection;
mod decider;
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
mod settings;
mod shutdown;
mod state;
mod threads;
mod throttle;
mod tls;
mod traces;
mod unread;
mod upkeep;
mod wire;
mod xds;

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use self::acceptor::Acceptor;
pub use self::health::Health;
pub use self::listener::Address;
pub use self::readiness::HealthyWhen;
pub use self::reference::ReferenceMetrics;
pub use self::reload::{ReloadStatus, Reloads};
pub use self::remote::{ClientTls, Remote, root_cause};
pub use self::settings::{RuleSource, Settings};
use self::shutdown::StopSignals;
pub use self::state::StateSettings;
pub use self::tls::TlsFiles;
pub use self::traces::{TraceProtocol, TraceSettings};
pub use self::wire::{AnswerOptions, HeaderNames};
pub use self::xds::XdsSettings;
use crate::admin;
use crate::clock::SystemClock;
use crate::limiter::{Limiter, OnStoreFailure};
use crate::metrics::Exporter;
use crate::rules::{self, Watcher};
use crate::store::{MemoryStore, RedisStore, Store, redis};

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
    let (mut stop, hangup) = (StopSignals::listen()?, signal(SignalKind::hangup())?);
    let (exporter, health) = (Exporter::install()?, Health::new().await);

    let store = open_store(settings.max_buckets, settings.redis, settings.policy.on_store_failure);
    let watch = admin::Watch::start(&settings.admin.audit)?;
    let limiter = Arc::new(Limiter::new(store, settings.policy, Some(watch.clone())));
    let Some(reloads) = follow_rules(settings.rules, &limiter, hangup, &mut stop).await? else { return Ok(()) };
    readiness::follow(settings.healthy_when, Arc::clone(&limiter), Arc::clone(&reloads), health.clone()).await;
    tokio::spawn(upkeep::run(Arc::clone(&limiter), exporter.clone()));
    let keeper = settings.state.map(|state| state::Keeper::restore(state, limiter.store().memory())).transpose()?;

    let tls = settings.tls.map(tls::Tls::watch).transpose()?;
    let tracer = settings.traces.map(traces::Tracer::start);
    let decider = Arc::new(decider::Decider::new(Arc::clone(&limiter), settings.answers));
    let json_is_open = !tls.as_ref().is_some_and(|tls| tls.demands_client_certificates());
    let json = json::routes(json_is_open.then(|| Arc::clone(&decider)))?;
    let services = grpc::Services::new(decider, tracer.clone(), &health)?;
    let endpoint = connection::Endpoint::new(services, tls, settings.max_connection_age);
    let serving_threads = threads::ServingThreads::start(settings.threads, || limiter.store().warm_up())?;

    // Nothing is accepted before the next await, so a start that fails here has answered no call.
    let acceptor = Acceptor::new(settings.threads.get());
    let assign = move |peer| serving_threads.assign(|seat| Arc::clone(&endpoint).serve(peer, seat));
    let grpc = acceptor.listen(&settings.grpc_addr, "--grpc-addr", assign)?;
    let routes = http::routes(Arc::clone(&limiter), exporter.clone(), health.clone()).merge(json);
    let http = acceptor.listen(&settings.http_addr, "--http-addr", http::serving(routes))?;
    let (admin_addr, first_loads) = (settings.admin.addr.clone(), reloads.status().loaded_at.is_some().into());
    let routes = admin::start(settings.admin, Arc::clone(&limiter), reloads, Arc::clone(&watch));
    let admin = acceptor.listen(&admin_addr, "--admin-addr", http::serving(routes))?;
    if let Some(reference_metrics) = settings.reference_metrics {
        reference_metrics.serve(&acceptor, Arc::clone(&limiter), exporter, first_loads)?;
    }

    let saving = keeper.map(state::Keeper::keep_saving);
    let (rules, store) = (limiter.loaded().rules.to_string(), limiter.store().status().kind);
    info!(rules, %store, %grpc, %http, %admin, threads = settings.threads, "serving");

    stop.wait(&health, settings.drain_delay).await;
    let unfinished_connections = acceptor.close(stop.end_of_grace()).await;
    limiter.store().finish(stop.grace).await;
    watch.finish();
    if let Some(tracer) = tracer {
        tracer.finish().await;
    }
    if let Some(saving) = saving {
        saving.finish().await?;
    }
    info!(unfinished_connections, "stopped");
    Ok(())
}

fn open_store(max_buckets: usize, redis: Option<redis::Settings>, on_failure: OnStoreFailure) -> Store {
    let memory = Arc::new(MemoryStore::new(max_buckets, SystemClock::start()));
    match redis {
        Some(redis) => Store::Redis(RedisStore::start(redis, memory, on_failure == OnStoreFailure::Local)),
        None => Store::Memory(memory),
    }
}

/// Rule files must load now, whereas xDS delivers when it can. `None` if told to stop meanwhile.
async fn follow_rules(
    source: RuleSource,
    limiter: &Arc<Limiter>,
    hangup: Signal,
    stop: &mut StopSignals,
) -> Result<Option<Arc<Reloads>>, Error> {
    let reloads = Reloads::new(Arc::clone(limiter));
    match source {
        RuleSource::Xds(xds) => tokio::spawn(xds::follow(*xds, Arc::clone(&reloads))),
        RuleSource::Files(files) => {
            let mut watcher = Watcher::new(files);
            let Some((rules, watcher)) = stop.unless_stopped(|| (watcher.load(), watcher)).await? else {
                return Ok(None);
            };
            reloads.start_with(rules?);
            tokio::spawn(reload::watch_files(watcher, Arc::clone(&reloads), hangup))
        }
    };
    Ok(Some(reloads))
}
