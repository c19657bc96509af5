//! The chores that keep memory flat, done a little at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::chore;
use crate::limiter::Limiter;
use crate::metrics::Exporter;

const TICK: Duration = Duration::from_millis(50);
/// Every bucket is looked at once in this many ticks.
const TICKS_PER_SWEEP: usize = 100;

pub async fn run(limiter: Arc<Limiter>, exporter: Exporter) {
    for tick in (0..TICKS_PER_SWEEP).cycle() {
        tokio::time::sleep(TICK).await;
        let (limiter, exporter) = (Arc::clone(&limiter), exporter.clone());
        let chores = tokio::task::spawn_blocking(move || {
            exporter.fold_samples();
            limiter.free_retired_rules();
            let store = limiter.store().memory();
            for shard in (tick..store.shards()).step_by(TICKS_PER_SWEEP) {
                store.sweep(shard);
                chore::give_way();
            }
        });
        chores.await.ok();
    }
}
