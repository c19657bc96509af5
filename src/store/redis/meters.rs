//! The store's metrics.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::failure::Cause;

pub struct Meters {
    pub up: Gauge,
    pub outages: Counter,
    pub duration: Histogram,
    pub calls: Counter,
    pub late_calls: Counter,
    pub fallback_decisions: Counter,
    pub local_denials: Counter,
    pub owing_buckets: Gauge,
    pub unrecorded: Counter,
    errors: [Counter; Cause::ALL.len()],
}

impl Meters {
    pub fn register() -> Self {
        let errors = |cause: Cause| counter!(description: "Failed round trips.", "spillway_store_errors_total", "cause" => cause.label());
        Self {
            up: gauge!(description: "1 while Redis answers for every bucket, else 0.", "spillway_store_up"),
            outages: counter!(description: "Times that Redis became unavailable.", "spillway_store_outages_total"),
            duration: histogram!(description: "Round trips to Redis, one a batch.", "spillway_store_duration_seconds"),
            calls: counter!(description: "Calls that Redis decided.", "spillway_store_calls_total"),
            late_calls: counter!(
                description: "Calls that could wait no longer for Redis.",
                "spillway_store_late_calls_total"
            ),
            fallback_decisions: counter!(
                description: "Calls that Redis did not decide, and so were left to --on-store-failure.",
                "spillway_store_fallback_decisions_total"
            ),
            local_denials: counter!(
                description: "Calls denied without asking Redis, which had just found their bucket empty.",
                "spillway_store_local_denials_total"
            ),
            owing_buckets: gauge!(
                description: "Buckets with spending that Redis has yet to be told of.",
                "spillway_store_owing_buckets"
            ),
            unrecorded: counter!(
                description: "Charges that Redis will never be told of, because too many buckets were owing.",
                "spillway_store_unrecorded_charges_total"
            ),
            errors: Cause::ALL.map(errors),
        }
    }

    pub fn errors(&self, cause: Cause) -> &Counter {
        &self.errors[cause as usize]
    }
}
