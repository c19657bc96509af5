//! Windows, stacked limits, shared buckets, overrides and reloads.

use super::*;
use crate::limit::UnitLimits;

const DAY: f64 = 86_400.0;

#[test]
fn a_window_refills_whole_at_its_calendar_boundary() {
    for (unit, length) in
        [("minute, unit_multiplier: 5", 300.0), ("week", 3.0 * DAY), ("month", 31.0 * DAY), ("year", 365.0 * DAY)]
    {
        let bench = Bench::new(&format!("{{key: a, rate_limit: {{requests_per_unit: 3, unit: {unit}}}}}"));
        bench.wait(10.0);
        assert_eq!(bench.drain(&[plain("a=1")]), 3);
        bench.wait(length - 10.5);
        assert_eq!(bench.decide(&[plain("a=1")]).retry_after, Some(1), "{unit}");
        bench.wait(0.5);
        assert_eq!(bench.drain(&[plain("a=1")]), 3, "{unit}");
    }
}

#[test]
fn unit_limits_can_all_run_as_buckets() {
    let policy = Policy { unit_limits: UnitLimits::Bucket, ..Policy::default() };
    let bench = Bench::with_policy("{key: a, rate_limit: {requests_per_unit: 6, unit: minute}}", policy);
    let calls = [[plain("a=1")], [overriding("b=1", 6, Unit::Minute)]];
    assert_eq!(calls.each_ref().map(|call| bench.drain(call)), [6, 6]);
    bench.wait(20.0);
    assert_eq!(calls.each_ref().map(|call| bench.drain(call)), [2, 2]);
}

#[test]
fn zero_denies_everything_and_no_limit_allows_everything() {
    let bench = Bench::new("{key: a, rate_limit: {rate: 0/s}}, {key: b, rate_limit: {unlimited: true}}, {key: c}");
    for descriptor in [plain("a=1"), costing("a=1", 0)] {
        let decision = bench.decide(&[descriptor]);
        assert_eq!((decision.allowed, decision.retry_after), (false, None));
    }
    assert_eq!(bench.ask(&[plain("b=1"), plain("c=1"), plain("d=1"), plain("")]), (true, vec![u64::MAX, 0, 0, 0]));
    assert_eq!(bench.limiter.loaded().tallies.domains().next().unwrap().unmatched(), 3);
    assert_eq!(bench.limiter.store().memory().buckets(), 0);
}

#[test]
fn stacked_limits_are_charged_together_and_the_tightest_is_reported() {
    let bench = Bench::new(
        "{key: a, rate_limits: [{name: fast, rate: 2/s}, {name: slow, requests_per_unit: 5, unit: minute}]}",
    );
    let ask = || {
        let decision = bench.decide(&[plain("a=1")]);
        format!("{} {} {}", decision.allowed, decision.statuses[0].name, decision.statuses[0].remaining)
    };
    assert_eq!([ask(), ask(), ask(), ask()], ["true fast 1", "true fast 0", "false fast 0", "false fast 0"]);
    bench.wait(1.0);
    assert_eq!(bench.drain(&[plain("a=1")]), 2);
    bench.wait(1.0);
    assert_eq!([ask(), ask()], ["true slow 0", "false slow 0"]);
    assert_eq!(bench.decide(&[plain("a=1")]).retry_after, Some(58));
}

#[test]
fn share_threshold_gives_all_matches_one_bucket() {
    let bench = Bench::new(
        "{key: path, value: /files/*, share_threshold: true, descriptors: [{key: user, rate_limit: {rate: 3/day}}]},
         {key: path, value: /pages/*, rate_limit: {rate: 3/day}}",
    );
    let shared =
        ["path=/files/a,user=1", "path=/files/b,user=1", "path=/files/a,user=2", "path=/pages/a", "path=/pages/b"];
    assert_eq!(shared.map(|entries| bench.drain(&[plain(entries)])), [3, 0, 3, 3, 3]);
}

#[test]
fn an_override_replaces_any_limit_but_only_in_a_known_domain() {
    let bench =
        Bench::new("{key: a, rate_limit: {unlimited: true}}, {key: b, rate_limits: [{rate: 1/s}, {rate: 1/day}]}");
    assert_eq!(["a=1", "b=1", "c=1"].map(|entries| bench.drain(&[overriding(entries, 4, Unit::Hour)])), [4; 3]);
    assert!(bench.decide_call(&Call { domain: "other".into(), ..call(&[overriding("a=1", 0, Unit::Hour)]) }).allowed);
}

#[test]
fn an_override_keeps_a_lone_buckets_kind_and_never_erases_spending() {
    for (limit, after_six_minutes) in [("rate: 1/s", 1), ("requests_per_unit: 1, unit: second", 0)] {
        let bench = Bench::new(&format!("{{key: a, rate_limit: {{{limit}}}}}"));
        let drain = |count| bench.drain(&[overriding("a=1", count, Unit::Hour)]);
        assert_eq!([drain(8), drain(2), drain(8), drain(10)], [8, 0, 0, 2], "{limit}");
        bench.wait(360.0);
        assert_eq!(drain(10), after_six_minutes, "{limit}");
    }
}

#[test]
fn a_call_without_the_override_does_not_erase_its_spending() {
    let bench = Bench::new("{key: a, rate_limit: {rate: 5/hour}}");
    let generous = [overriding("a=1", 100, Unit::Hour)];
    assert_eq!([bench.drain(&generous), bench.drain(&[plain("a=1")]), bench.drain(&generous)], [100, 0, 0]);
}

#[test]
fn overrides_with_different_periods_in_one_call_both_hold() {
    let bench = Bench::new("{key: a}");
    let both = [overriding("a=1", 10, Unit::Second), overriding("a=1", 12, Unit::Day)];
    assert_eq!(bench.drain(&both), 10);
    bench.wait(1.0);
    assert_eq!(bench.drain(&both), 2);
    assert_eq!(bench.drain(&[overriding("a=1", 15, Unit::Day)]), 3);
}

#[test]
fn a_reload_keeps_spending_through_reordering_and_edits() {
    let bench =
        Bench::new("{key: a, rate_limits: [{rate: 5/hour}, {rate: 50/day}]}, {key: b, rate_limit: {rate: 100/day}}");
    assert_eq!([bench.drain(&[plain("a=1")]), bench.drain(&[plain("b=1")])], [5, 100]);
    bench.load("{key: b, rate_limit: {rate: 1/s, burst: 3}}, {key: a, rate_limits: [{rate: 50/day}, {rate: 7/hour}]}");
    assert_eq!([bench.drain(&[plain("a=1")]), bench.drain(&[plain("b=1")])], [2, 0]);
    bench.wait(1.0);
    assert_eq!(bench.drain(&[plain("b=1")]), 1);
    assert_eq!(bench.totals("b").allowed, 101);
}

#[test]
fn adding_a_burst_to_a_window_keeps_its_spending() {
    let bench = Bench::new("{key: a, rate_limit: {requests_per_unit: 10, unit: hour}}");
    bench.ask(&[costing("a=1", 6)]);
    bench.load("{key: a, rate_limit: {requests_per_unit: 10, unit: hour, burst: 10}}");
    assert_eq!(bench.drain(&[plain("a=1")]), 4);
}
