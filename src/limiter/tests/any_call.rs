//! What holds for every call, however odd.

use proptest::{collection::vec, option, prelude::*, sample::select};

use super::*;
use crate::call::Entry;

const RULES: &str = "
    {key: a, rate_limit: {rate: 3/s, max_delay: 2s}, descriptors: [{key: b, detailed_metric: true, rate_limit: {rate: 1/year}}]},
    {key: a, value: 'x*', share_threshold: true, quota_mode: true, rate_limits: [{rate: 2/s}, {requests_per_unit: 5, unit: month}]},
    {key: b, shadow_mode: true, rate_limit: {name: b, rate: 9007199254740992/s}},
    {key: b, value: x, quota_mode: true, rate_limit: {rate: 1/year, burst: 9007199254740992, overdraft: true}},
    {key: c, rate_limit: {unlimited: true, replaces: [{name: b}]}},
    {key: c, value: x, rate_limit: {rate: 0/s}}";

fn descriptors() -> impl Strategy<Value = Descriptor> {
    let entry = (select(&["a", "b", "c", ""]), select(vec![&b"x"[..], b"xy", b"", b"\xff\n"]));
    let entry = entry.prop_map(|(key, value)| Entry { key: key.into(), value: value.into() });
    let count = || prop_oneof![4 => 0..4u64, 1 => select(vec![u32::MAX.into(), 1 << 53, u64::MAX])];
    let quota = (count(), select(&Unit::ALL), 1..30u32).prop_map(|(count, unit, multiplier)| Quota {
        count: count.min(u32::MAX.into()),
        period: Period::new(unit, multiplier).unwrap(),
    });
    (vec(entry, 0..3), option::of(count()), prop::bool::weighted(0.2), option::weighted(0.2, quota))
        .prop_map(|(entries, cost, refund, limit_override)| Descriptor { entries, cost, refund, limit_override })
}

proptest! {
    #![proptest_config(crate::testing::seeded(24))]

    #[test]
    fn every_call_gets_a_consistent_answer(calls in vec((vec(descriptors(), 1..5), select(&[0, 1, u32::MAX]), select(&[0.0, 0.4, 1e6])), 100)) {
        let bench = Bench::new(RULES);
        for (descriptors, cost, pause) in calls {
            bench.wait(pause);
            let decision = bench.decide_call(&Call { cost, ..call(&descriptors) });
            prop_assert_eq!(decision.statuses.len(), descriptors.len());
            prop_assert_eq!(decision.allowed, decision.denied_by.is_none());
            prop_assert!(decision.allowed || decision.statuses.iter().any(|status| status.over_limit));
            prop_assert!(decision.allowed || descriptors.iter().any(|descriptor| !descriptor.refund));
            prop_assert!(decision.statuses.iter().all(|status| !status.over_limit || status.remaining == 0));
            prop_assert!(decision.hold.is_none_or(|hold| decision.allowed && hold.delay <= Duration::from_secs(2)));
        }
    }
}
