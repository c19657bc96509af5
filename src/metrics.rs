//! What Prometheus sees.
//!
//! Series that last as long as the process go through the global `metrics` recorder. Series that come and go with the
//! rules are counted in [`Tallies`] and pass through a recorder of their own at each scrape, because a recorder never
//! forgets a series.

mod hits;
pub mod reference;
mod tally;

use metrics::{Label, counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

pub use self::tally::{Counts, DomainTally, LimitTally, OVERRIDE_LABEL, Tallies, Totals};
use crate::store::MemoryStore;

pub const DECISION_DURATION: &str = "spillway_decision_duration_seconds";
pub const CALL_ERRORS: &str = "spillway_call_errors_total";
const RELOADS: &str = "spillway_rule_reloads_total";
const LAST_RELOAD_FAILED: &str = "spillway_rule_last_reload_failed";

/// From microseconds up, with an edge at Envoy's default timeout.
const DURATION_EDGES: [f64; 16] =
    [1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.25, 1.0];
/// With more limits than this, one that has never decided anything has no series.
const MAX_IDLE_LIMITS_LISTED: usize = 1_000;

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
        let mut text = render_once(|| {
            report_tallies(tallies);
            report_store(store);
        });
        text.push_str(&self.0.render());
        text
    }
}

/// The text of just the series that `report` records.
pub fn render_once(report: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, report);
    recorder.handle().render()
}

/// The exporter takes a backslash to be an escape already, so a real one is doubled.
pub fn label(name: &'static str, value: &str) -> Label {
    Label::new(name, std::sync::Arc::<str>::from(value.replace('\\', "\\\\")))
}

pub fn count_reload(succeeded: bool) {
    counter!(RELOADS, "result" => if succeeded { "success" } else { "failure" }).increment(1);
    gauge!(LAST_RELOAD_FAILED).set(u8::from(!succeeded));
}

fn report_store(store: &MemoryStore) {
    gauge!(description: "Buckets held in memory.", "spillway_buckets").set(store.buckets() as f64);
    counter!(description: "Buckets forgotten early to stay within --max-buckets.", "spillway_bucket_evictions_total")
        .absolute(store.evictions());
}

fn report_tallies(tallies: &Tallies) {
    describe_counter!("spillway_requests_total", "Calls answered.");
    describe_counter!("spillway_unmatched_total", "Descriptors to which the rules give no limit.");
    describe_counter!("spillway_decisions_total", "Decisions by one limit on one descriptor.");
    describe_counter!("spillway_near_limit_total", "Allowed decisions that left the limit nearly spent.");
    describe_counter!("spillway_tokens_spent_total", "Tokens taken, before refunds.");
    gauge!(description: "Limits in the rules in force.", "spillway_limits").set(tallies.limit_count() as f64);

    let with_result = |labels: &[Label], result| [labels, &[Label::from_static_parts("result", result)]].concat();
    for domain in tallies.domains() {
        let (labels, (allowed, denied)) = (vec![label("domain", &domain.name)], domain.calls());
        counter!("spillway_requests_total", with_result(&labels, "allowed")).increment(allowed);
        counter!("spillway_requests_total", with_result(&labels, "denied")).increment(denied);
        counter!("spillway_unmatched_total", labels).increment(domain.unmatched());
    }
    let list_idle = tallies.limit_count() <= MAX_IDLE_LIMITS_LISTED;
    for tally in tallies.limits() {
        for (detail, totals) in tally.series() {
            let listed = |count: u64| count > 0 || (list_idle && detail.is_none() && tally.rule != OVERRIDE_LABEL);
            if !listed(totals.allowed + totals.denied + totals.shadow_denied) {
                continue;
            }
            let mut labels = vec![label("domain", &tally.domain), label("rule", &tally.rule)];
            labels.extend(detail.as_deref().map(|detail| label("detail", detail)));
            for (name, result, count) in [
                ("spillway_decisions_total", Some("allowed"), totals.allowed),
                ("spillway_decisions_total", Some("denied"), totals.denied),
                ("spillway_decisions_total", Some("shadow_denied"), totals.shadow_denied),
                ("spillway_near_limit_total", None, totals.near_limit),
                ("spillway_tokens_spent_total", None, totals.spent),
            ] {
                if listed(count) {
                    let labels = result.map_or_else(|| labels.clone(), |result| with_result(&labels, result));
                    counter!(name, labels).increment(count);
                }
            }
        }
    }
}
