//! What Prometheus sees.
//!
//! Series that last as long as the process go through the global `metrics` recorder. Series that come and go with the
//! rules are counted in [`Tallies`] and written out at each scrape, because a recorder never forgets a series.

mod hits;
mod page;
pub mod reference;
mod report;
mod tally;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

pub use self::tally::{Counts, DomainTally, LimitTally, OVERRIDE_LABEL, Tallies, Totals};
use crate::rules::RuleSet;
use crate::store::MemoryStore;

pub const DECISION_DURATION: &str = "spillway_decision_duration_seconds";
pub const CALL_ERRORS: &str = "spillway_call_errors_total";
const RELOADS: &str = "spillway_rule_reloads_total";
const LAST_RELOAD_FAILED: &str = "spillway_rule_last_reload_failed";

/// From microseconds up, with an edge at Envoy's default timeout.
const DURATION_EDGES: [f64; 16] =
    [1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.25, 1.0];

#[derive(Clone)]
pub struct Exporter(PrometheusHandle);

impl Exporter {
    /// Sets the global recorder. Handles made before this record nothing.
    pub fn install() -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new().set_buckets(&DURATION_EDGES)?.install_recorder()?;
        describe_histogram!(DECISION_DURATION, "Time to decide a call, the store's included and max_delay's not.");
        describe_counter!(RELOADS, "Attempts to replace the rules after start-up.");
        describe_gauge!(LAST_RELOAD_FAILED, "1 while the newest rules are refused and older ones serve.");
        describe_gauge!("spillway_build_info", "Always 1; the label gives the version.");
        gauge!("spillway_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        gauge!(LAST_RELOAD_FAILED).set(0);
        for result in ["success", "failure"] {
            counter!(RELOADS, "result" => result).increment(0);
        }
        describe_counter!(CALL_ERRORS, "Calls answered with an error.");
        for cause in ["invalid", "store"] {
            counter!(CALL_ERRORS, "cause" => cause).increment(0);
        }
        Ok(Self(handle))
    }

    /// Histograms keep every sample until this runs, scraped or not.
    pub fn fold_samples(&self) {
        self.0.run_upkeep();
    }

    pub fn render(&self, tallies: &Tallies, store: &MemoryStore) -> String {
        report::page(tallies, store).into_text() + &self.0.render()
    }

    /// Likewise, with envoyproxy/ratelimit's series too. `first_loads` is the loads of rules that were no reload.
    pub fn render_with_reference(
        &self,
        rules: &RuleSet,
        tallies: &Tallies,
        store: &MemoryStore,
        first_loads: u64,
    ) -> String {
        let recorded = self.0.render();
        reference::render(rules, tallies, &recorded, first_loads)
            + &report::page(tallies, store).into_text()
            + &recorded
    }
}

pub fn count_reload(succeeded: bool) {
    counter!(RELOADS, "result" => if succeeded { "success" } else { "failure" }).increment(1);
    gauge!(LAST_RELOAD_FAILED).set(u8::from(!succeeded));
}
