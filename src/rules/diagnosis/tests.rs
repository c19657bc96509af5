//! The cause and the nearest rule, for each of the usual mistakes.

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::Outcome;
use crate::call::Descriptor;
use crate::limit::UnitLimits;
use crate::rules::RuleSet;

const RULES: &str = "\
domain: edge
descriptors:
  - {key: remote_address, rate_limit: &limit {rate: 10/min, burst: 5}}
  - {key: remote_address, cidr: 10.0.0.0/8}
  - {key: api_key, rate_limit: *limit}
  - {key: api_key, value: gold, rate_limit: *limit}
  - {key: plan, value: pro, descriptors: [{key: api_key, rate_limit: *limit}]}
  - {key: plan, value: enterprise, descriptors: [{key: api_key, rate_limit: *limit}]}
  - {key: route, value: /Admin/*, rate_limit: *limit}
  - {key: method, regex: GET|HEAD, rate_limit: *limit}
  - {key: host, value: a.example, descriptors: [{key: cookie, rate_limit: *limit}]}
  - {key: host, descriptors: [{key: team, descriptors: [{key: user, rate_limit: *limit}]}]}
";

fn explain(rules: &RuleSet, domain: &str, descriptor: &str) -> String {
    rules.explain(domain.as_bytes(), &descriptor.parse::<Descriptor>().unwrap().entries).to_string()
}

fn assert_missed(rules: &RuleSet, domain: &str, descriptor: &str, cause: &str, nearest: Option<&str>) {
    let diagnosis = rules.explain(domain.as_bytes(), &descriptor.parse::<Descriptor>().unwrap().entries);
    let Outcome::Missed { cause: found, nearest: rule } = &diagnosis.outcome else { panic!("{diagnosis}") };
    assert!(found.to_string().contains(cause), "{descriptor}: {diagnosis}");
    assert_eq!(rule.map(|rule| &*rule.path), nearest, "{descriptor}: {diagnosis}");
}

fn rules() -> RuleSet {
    RuleSet::from_yaml(RULES, UnitLimits::Window).unwrap()
}

#[test]
fn a_match_shows_each_step_and_the_limit_in_words() {
    assert_eq!(
        explain(&rules(), "edge", r"plan=pro,api_key=a\xff\x0a"),
        "plan=pro matches plan=pro (rules:7)\n\
         api_key=a\\xff\\x0a matches plan=pro/api_key (rules:7)\n\
         limit: 10 per minute, token bucket with burst 5"
    );
}

#[test]
fn a_match_mentions_the_rule_that_letter_case_kept_it_from() {
    assert!(explain(&rules(), "edge", "api_key=Gold").ends_with("it would match api_key=gold (rules:6)"));
    assert!(!explain(&rules(), "edge", "api_key=Silver").contains("letter case"));
}

#[test]
fn a_miss_names_its_cause_and_the_nearest_rule() {
    let rules = rules();
    for (descriptor, cause, nearest) in [
        ("api_key=k,plan=pro", "wrong order; the rules expect plan, then api_key", Some("plan=pro/api_key")),
        ("user=u,host=h,team=t", "expect host, then team, then user", Some("host/team/user")),
        ("plan=Pro,api_key=k", "`plan=Pro` differs from `plan=pro` in letter case", Some("plan=pro/api_key")),
        ("Remote_Address=1.1.1.1", "letter case", Some("remote_address")),
        ("route=/admin/users", "letter case", Some("route=/Admin/*")),
        ("method=get", "letter case", Some("method~GET|HEAD")),
        ("host=A.example,cookie=c", "letter case", Some("host=a.example/cookie")),
        ("plan=pro", "one entry too few", Some("plan=pro/api_key")),
        ("host=h", "lacks `team`, `user`", Some("host/team/user")),
        ("host=h,user=u", "lacks `team`", Some("host/team/user")),
        ("user=u", "2 entries too few", Some("host/team/user")),
        ("remote_address=1.1.1.1,path=/", "one entry too many, from `path=/`", Some("remote_address")),
        ("generic_key=x,plan=pro,api_key=k", "one entry too many, from `generic_key=x`", Some("plan=pro/api_key")),
        ("api_key=k,a=1,b=2", "2 entries too many, from `a=1`", Some("api_key")),
        ("host=a.example,team=t,user=u", "never goes back", Some("host/team/user")),
        ("plan=entreprise,api_key=k", "takes the value `entreprise`", Some("plan=enterprise/api_key")),
        ("remote_addr=1.1.1.1", "did you mean `remote_address`?", Some("remote_address")),
        ("plan=pro,zzz=1", "the keys here are api_key", Some("plan=pro/api_key")),
        ("zzz=1", "the keys here are api_key, host, method, plan, remote_address, route", None),
        ("remote_address=10.0.0.1", "sets no limit", None),
        ("", "no entries", None),
    ] {
        assert_missed(&rules, "edge", descriptor, cause, nearest);
    }
    assert_missed(&rules, "Edge", "api_key=k", "unknown domain `Edge`; did you mean `edge`?", Some("api_key"));
    assert_missed(&rules, "shop", "zzz=1", "unknown domain `shop`; the domains are edge", None);
}

#[test]
fn the_nearest_rule_is_found_among_thousands() {
    let tenant = |n| {
        let nested = json!([{"key": format!("only{n}"), "rate_limit": {"rate": 1}}]);
        json!({"key": "tenant", "value": format!("Tenant-{n:04}"), "descriptors": nested})
    };
    let document = json!({"domain": "d", "descriptors": (0..3000).map(tenant).collect::<Vec<_>>()});
    let rules = RuleSet::from_values([("many".into(), document)], UnitLimits::Window).unwrap();
    let nearest = Some("tenant=Tenant-2517/only2517");
    assert_missed(&rules, "d", "tenant=tenant-2517,only2517=x", "letter case", nearest);
    assert_missed(&rules, "d", "tenant=Tenant-2517x,only2517=x", "takes the value", nearest);
    assert_missed(&rules, "d", "only2517=x", "lacks `tenant`", nearest);
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    #[test]
    fn any_descriptor_gets_a_short_diagnosis_that_agrees_with_matching(
        entries in vec((
            select(&["plan", "api_key", "host", "HOST", "team", "user", r"\xff"][..]),
            select(vec!["pro".into(), "a.example".into(), String::new(), r"\x1b".repeat(2_000)]),
        ), 0..5),
    ) {
        let text = entries.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let (rules, entries) = (rules(), text.parse::<Descriptor>().unwrap().entries);
        let diagnosis = rules.explain(b"edge", &entries);
        let is_limited = rules.domains()[0].find(&entries).is_some_and(|rule| !rule.limits.is_empty());
        prop_assert_eq!(matches!(diagnosis.outcome, Outcome::Limited { .. }), is_limited);
        prop_assert!(diagnosis.to_string().len() < 1_500 && !diagnosis.to_string().contains('\x1b'));
    }
}
