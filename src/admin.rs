//! The admin listener: who is being denied, by which rule, and how much they have left.
//!
//! ```text
//! serving threads ──► watch ──► sampler ──► ranking ──┐
//!                       └─────► audit                 ├──► api ──► access ──► page, inspect, reset
//! limiter's counters ─────────► traffic ──────────────┘
//! ```

mod access;
mod api;
mod audit;
mod excerpt;
mod page;
mod ranking;
mod sampler;
#[cfg(test)]
mod tests;
mod traffic;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use self::access::Access;
pub use self::access::Token;
pub use self::api::{Balance, Balances, Complaint, Question};
pub use self::audit::{AuditSettings, ShownKeys};
use self::traffic::Traffic;
pub use self::watch::Watch;
pub(crate) use self::{excerpt::Excerpt, ranking::Ranking};
use crate::clock::Now;
use crate::limiter::Limiter;
use crate::server::{Address, Reloads};

const TICK: Duration = Duration::from_secs(1);

pub struct Settings {
    pub addr: Address,
    pub token: Option<Token>,
    /// Names by which it may be reached, besides `localhost` and IP addresses.
    pub hosts: Vec<String>,
    pub audit: AuditSettings,
}

/// What the routes share.
struct Admin {
    limiter: Arc<Limiter>,
    reloads: Arc<Reloads>,
    watch: Arc<Watch>,
    traffic: Mutex<Traffic>,
    shown_keys: ShownKeys,
}

/// Starts keeping recent history on the current runtime, and returns the routes. `watch` is the limiter's observer.
pub fn start(settings: Settings, limiter: Arc<Limiter>, reloads: Arc<Reloads>, watch: Arc<Watch>) -> Router {
    let access = Arc::new(Access::new(&settings.addr, settings.token, settings.hosts));
    let traffic = Mutex::new(Traffic::new(&limiter.loaded(), limiter.store().memory().now()));
    let shown_keys = settings.audit.shown_keys;
    let admin = Arc::new(Admin { limiter, reloads, watch, traffic, shown_keys });
    tokio::spawn(keep_history(Arc::clone(&admin)));
    access.guard(api::open_routes().merge(page::routes()), api::private_routes()).with_state(admin)
}

async fn keep_history(admin: Arc<Admin>) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let admin = Arc::clone(&admin);
        let chores = tokio::task::spawn_blocking(move || {
            admin.traffic.lock().tick(&admin.limiter.loaded(), admin.now());
            admin.watch.tick(admin.now());
        });
        chores.await.ok();
    }
}

impl Admin {
    fn now(&self) -> Now {
        self.limiter.store().memory().now()
    }
}
