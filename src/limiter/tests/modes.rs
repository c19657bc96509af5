//! Shadow, quota mode, `replaces`, metadata and `max_delay`.

use serde_json::json;

use super::*;

#[test]
fn a_shadow_limit_keeps_its_own_count_and_never_denies() {
    let bench =
        Bench::new("{key: a, shadow_mode: true, rate_limit: {rate: 2/day}}, {key: b, rate_limit: {rate: 5/day}}");
    assert_eq!(bench.drain(&[plain("a=1"), plain("b=1")]), 5);
    let totals = bench.totals("a");
    assert_eq!((totals.allowed, totals.shadow_denied, totals.denied, totals.spent), (2, 4, 0, 2));
    assert_eq!(bench.ask(&[plain("a=2"), plain("b=1")]), (false, vec![2, 0]));
    assert!(!bench.decide(&[overriding("a=3", 0, Unit::Day)]).statuses[0].over_limit);
}

#[test]
fn an_override_keeps_the_shadow_mode_of_a_rule_with_no_limit() {
    let bench = Bench::new("{key: a, shadow_mode: true}");
    assert!(bench.decide(&[overriding("a=1", 0, Unit::Day)]).allowed);
}

#[test]
fn a_shadow_server_counts_as_an_enforcing_one_would_and_allows_everything() {
    let rules = "{key: a, rate_limit: {rate: 2/day}}, {key: b, rate_limit: {rate: 5/day}}";
    let bench = Bench::with_policy(rules, Policy { shadow: true, ..Policy::default() });
    for _ in 0..10 {
        let decision = bench.decide(&[plain("a=1"), plain("b=1")]);
        assert!(decision.allowed && decision.retry_after.is_none() && !decision.statuses[0].over_limit);
    }
    assert_eq!((bench.totals("a").shadow_denied, bench.totals("b").shadow_denied), (8, 0));
}

#[test]
fn quotas_deny_only_when_all_are_out_and_only_those_with_room_add_metadata() {
    let bench = Bench::new(
        "{key: a, quota_mode: true, rate_limit: {rate: 1/day}, metadata: {backend: a, seen: {a: 1}}},
         {key: b, quota_mode: true, rate_limit: {rate: 2/hour}, metadata: {backend: b, seen: {b: 1}}},
         {key: c, quota_mode: true, rate_limit: {unlimited: true}}",
    );
    let ask = || {
        let decision = bench.decide(&[plain("a=1"), plain("b=1")]);
        (
            decision.allowed,
            [0, 1].map(|at| decision.statuses[at].over_limit),
            json!(decision.metadata),
            decision.retry_after,
        )
    };
    assert_eq!(ask(), (true, [false, false], json!({"backend": "a", "seen": {"a": 1, "b": 1}}), None));
    assert_eq!(ask(), (true, [true, false], json!({"backend": "b", "seen": {"b": 1}}), None));
    assert_eq!(ask(), (false, [true, true], json!({}), Some(1_800)));
    assert!(bench.decide(&[plain("a=1"), plain("b=1"), plain("c=1")]).allowed);
}

#[test]
fn an_enforced_limit_denies_even_where_a_quota_has_room() {
    let bench =
        Bench::new("{key: a, quota_mode: true, rate_limit: {rate: 5/day}}, {key: b, rate_limit: {rate: 1/day}}");
    assert_eq!(bench.drain(&[plain("a=1"), plain("b=1")]), 1);
    assert_eq!(bench.drain(&[plain("a=1")]), 4);
}

#[test]
fn replaces_drops_the_named_limit_from_the_call() {
    let bench = Bench::new(
        "{key: a, rate_limit: {name: basic, rate: 1/day}},
         {key: b, rate_limit: {rate: 3/day, replaces: [{name: basic}]}},
         {key: c, rate_limit: {unlimited: true, replaces: [{name: basic}]}}",
    );
    assert_eq!(bench.drain(&[plain("a=1"), plain("b=1")]), 3);
    assert_eq!(bench.decide(&[plain("a=1"), plain("c=1")]).statuses[0].quota, None);
    assert_eq!(bench.drain(&[plain("a=1")]), 1);
}

fn delay_ms(decision: &Decision) -> Option<u128> {
    decision.allowed.then(|| decision.hold.as_ref().map_or(0, |hold| hold.delay.as_millis()))
}

#[test]
fn max_delay_reserves_tokens_that_arrive_in_time() {
    let bench = Bench::new("{key: a, rate_limit: {rate: 10/s, burst: 1, max_delay: 250ms}}");
    let ask = |timeout_ms: Option<u64>| {
        delay_ms(&bench.decide_call(&Call { timeout: timeout_ms.map(Duration::from_millis), ..call(&[plain("a=1")]) }))
    };
    assert_eq!(
        [ask(None), ask(Some(104)), ask(Some(105)), ask(None), ask(None)],
        [Some(0), None, Some(100), Some(200), None]
    );
    bench.wait(0.05);
    assert_eq!(ask(None), Some(250));
}

#[test]
fn at_most_256_calls_are_held() {
    let bench = Bench::new("{key: a, rate_limit: {rate: 1000/s, burst: 1, max_delay: 1s}}");
    let mut decisions: Vec<_> = (0..300).map(|_| bench.decide(&[plain("a=1")])).collect();
    assert_eq!(decisions.iter().filter_map(delay_ms).collect::<Vec<_>>(), (0..=256).collect::<Vec<_>>());
    assert_eq!(delay_ms(&bench.decide(&[plain("a=2")])), Some(0));
    decisions.clear();
    assert_eq!(delay_ms(&bench.decide(&[plain("a=1")])), Some(257));
}
