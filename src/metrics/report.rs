//! Spillway's own series that are worked out at each scrape.

use super::page::{Labels, Metric, Page};
use super::{DomainTally, LimitTally, OVERRIDE_LABEL, Tallies};
use crate::store::MemoryStore;

const REQUESTS: Metric = Metric::counter("spillway_requests_total", "Calls answered.");
const UNMATCHED: Metric = Metric::counter("spillway_unmatched_total", "Descriptors to which the rules give no limit.");
const DECISIONS: Metric = Metric::counter("spillway_decisions_total", "Decisions by one limit on one descriptor.");
const NEAR_LIMIT: Metric =
    Metric::counter("spillway_near_limit_total", "Allowed decisions that left the limit nearly spent.");
const SPENT: Metric = Metric::counter("spillway_tokens_spent_total", "Tokens taken, before refunds.");
const LIMITS: Metric = Metric::gauge("spillway_limits", "Limits in the rules in force.");
const BUCKETS: Metric = Metric::gauge("spillway_buckets", "Buckets held in memory.");
const EVICTIONS: Metric =
    Metric::counter("spillway_bucket_evictions_total", "Buckets forgotten early to stay within --max-buckets.");

/// With more limits than this, one that has never decided anything has no series.
const MAX_IDLE_LIMITS_LISTED: usize = 1_000;

pub fn page(tallies: &Tallies, store: &MemoryStore) -> Page {
    let mut page = Page::default();
    page.add(LIMITS, Labels::default(), tallies.limit_count() as u64);
    page.add(BUCKETS, Labels::default(), store.buckets() as u64);
    page.add(EVICTIONS, Labels::default(), store.evictions());
    tallies.domains().for_each(|domain| add_domain(&mut page, domain));
    let list_idle = tallies.limit_count() <= MAX_IDLE_LIMITS_LISTED;
    tallies.limits().for_each(|limit| add_limit(&mut page, limit, list_idle));
    page
}

fn add_domain(page: &mut Page, domain: &DomainTally) {
    let (labels, (allowed, denied)) = (Labels::of("domain", &domain.name), domain.calls());
    page.add(REQUESTS, labels.and("result", "allowed"), allowed);
    page.add(REQUESTS, labels.and("result", "denied"), denied);
    page.add(UNMATCHED, labels, domain.unmatched());
}

fn add_limit(page: &mut Page, limit: &LimitTally, list_idle: bool) {
    for (detail, totals) in limit.series() {
        let listed = |count: u64| count > 0 || (list_idle && detail.is_none() && limit.rule != OVERRIDE_LABEL);
        if !listed(totals.allowed + totals.denied + totals.shadow_denied) {
            continue;
        }
        let mut labels = Labels::of("domain", &limit.domain).and("rule", &limit.rule);
        if let Some(detail) = &detail {
            labels = labels.and("detail", detail);
        }
        for (metric, result, count) in [
            (DECISIONS, Some("allowed"), totals.allowed),
            (DECISIONS, Some("denied"), totals.denied),
            (DECISIONS, Some("shadow_denied"), totals.shadow_denied),
            (NEAR_LIMIT, None, totals.near_limit),
            (SPENT, None, totals.spent),
        ] {
            if listed(count) {
                page.add(metric, result.map_or_else(|| labels.clone(), |result| labels.and("result", result)), count);
            }
        }
    }
}
