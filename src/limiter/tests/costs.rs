//! Costs, checks, debt and refunds.

use super::*;

const A_AND_B: &str = "{key: a, rate_limit: {rate: 1/s, burst: 10}}, {key: b, rate_limit: {rate: 1/s, burst: 2}}";

#[test]
fn a_descriptors_cost_beats_the_calls_and_zero_on_the_call_means_one() {
    let bench = Bench::new(A_AND_B);
    assert_eq!(bench.ask(&[plain("a=1")]), (true, vec![9]));
    let decision = bench.decide_call(&Call { cost: 4, ..call(&[plain("a=2"), costing("a=3", 7)]) });
    assert_eq!((decision.statuses[0].remaining, decision.statuses[1].remaining), (6, 3));
}

#[test]
fn a_denied_call_takes_nothing() {
    let bench = Bench::new(A_AND_B);
    assert_eq!(bench.drain(&[plain("a=1"), plain("b=1")]), 2);
    let decision = bench.decide(&[plain("a=1"), plain("b=1")]);
    let statuses: Vec<_> =
        decision.statuses.iter().map(|status| (status.over_limit, status.remaining, status.reset)).collect();
    assert_eq!(statuses, [(false, 8, 2), (true, 0, 1)]);
    assert_eq!((decision.denied_by.as_deref(), decision.retry_after), (Some("b"), Some(1)));
    assert_eq!((bench.totals("a").spent, bench.totals("b").denied, bench.totals("b").near_limit), (2, 2, 1));
}

#[test]
fn descriptors_on_one_bucket_add_up() {
    let bench = Bench::new(A_AND_B);
    assert_eq!(bench.ask(&[plain("b=1"), plain("a=1"), plain("b=1"), plain("b=1")]), (false, vec![0, 10, 0, 0]));
    assert_eq!(bench.ask(&[plain("b=1"), plain("a=1"), plain("b=1")]), (true, vec![0, 9, 0]));
    assert_eq!(bench.ask(&[costing("a=2", 8), refunding("a=2", 3)]), (true, vec![5, 5]));
}

#[test]
fn a_cost_above_the_burst_gets_no_retry_after() {
    let bench = Bench::new(A_AND_B);
    for cost in [11, u64::MAX] {
        let decision = bench.decide(&[costing("a=1", cost)]);
        assert_eq!((decision.allowed, decision.retry_after, decision.statuses[0].reset), (false, None, 1));
    }
    assert_eq!(bench.drain(&[plain("a=1")]), 10);
}

#[test]
fn a_check_takes_nothing_and_needs_a_whole_token() {
    let bench = Bench::new(A_AND_B);
    assert_eq!(bench.ask(&[costing("b=1", 0)]), (true, vec![2]));
    assert_eq!(bench.drain(&[plain("b=1")]), 2);
    bench.wait(0.999);
    assert_eq!(bench.ask(&[costing("b=1", 0)]), (false, vec![0]));
    bench.wait(0.001);
    assert_eq!(bench.ask(&[costing("b=1", 0)]), (true, vec![1]));
}

#[test]
fn reports_overdraw_windows_and_checked_buckets_unless_the_rule_says_otherwise() {
    for (limit, checked, overdrawn) in [
        ("rate: 10/hour", false, false),
        ("rate: 10/hour", true, true),
        ("rate: 10/hour, overdraft: true", false, true),
        ("rate: 10/hour, overdraft: false", true, false),
        ("requests_per_unit: 10, unit: hour", false, true),
        ("requests_per_unit: 10, unit: hour, overdraft: false", true, false),
    ] {
        let bench = Bench::new(&format!("{{key: a, rate_limit: {{{limit}}}}}"));
        if checked {
            bench.ask(&[costing("a=1", 0)]);
        }
        assert!(!bench.decide_call(&Call { cost: 12, ..call(&[plain("a=1")]) }).allowed);
        assert_eq!(bench.ask(&[plain("a=1")]), (true, vec![9]), "{limit}: the call's own cost is no report");
        assert!(!bench.decide(&[costing("a=1", 12)]).allowed);
        assert_eq!(bench.decide(&[plain("a=1")]).allowed, !overdrawn, "{limit}");
    }
}

#[test]
fn a_check_is_remembered_for_an_hour() {
    for (seconds, overdrawn) in [(3_599.0, true), (3_600.0, false)] {
        let bench = Bench::new(A_AND_B);
        bench.ask(&[costing("a=1", 0)]);
        bench.wait(seconds);
        bench.ask(&[costing("a=1", 11)]);
        assert_eq!(bench.decide(&[plain("a=1")]).allowed, !overdrawn);
    }
}

#[test]
fn a_bucket_owes_a_burst_or_an_hours_refill_and_a_window_owes_until_its_boundary() {
    for (limit, wait) in [
        ("rate: 1/s, burst: 10", 3_601),
        ("rate: 1/s, burst: 5000", 5_001),
        ("requests_per_unit: 10, unit: minute", 60),
    ] {
        let bench = Bench::new(&format!("{{key: a, rate_limit: {{{limit}, overdraft: true}}}}"));
        bench.ask(&[costing("a=1", u64::MAX)]);
        assert_eq!(bench.decide(&[plain("a=1")]).retry_after, Some(wait), "{limit}");
        bench.wait(wait as f64);
        assert!(bench.decide(&[plain("a=1")]).allowed, "{limit}");
    }
}

#[test]
fn a_refund_always_passes_and_stops_at_full() {
    let bench = Bench::new(A_AND_B);
    bench.drain(&[plain("a=1")]);
    assert_eq!(bench.ask(&[refunding("a=1", 3)]), (true, vec![3]));
    assert_eq!(bench.ask(&[refunding("a=1", 1), costing("b=1", 3)]), (false, vec![4, 0]));
    assert_eq!(bench.ask(&[refunding("a=1", u64::MAX)]), (true, vec![10]));
}

#[test]
fn budgets_are_exact_up_to_2_to_the_53() {
    let bench = Bench::new("{key: a, rate_limit: {requests_per_unit: 9007199254740992, unit: month}}");
    assert_eq!(bench.ask(&[plain("a=1")]), (true, vec![(1 << 53) - 1]));
    assert_eq!(bench.ask(&[costing("a=1", (1 << 53) - 2)]), (true, vec![1]));
    assert_eq!(bench.drain(&[plain("a=1")]), 1);
}
