//! What rule files compile to, and what is said of the ones that do not.

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::*;

fn compile(bytes: impl AsRef<[u8]>) -> Result<RuleSet, Problems> {
    let mut compiler = Compiler::new(UnitLimits::Window);
    compiler.add_file("f", bytes.as_ref());
    compiler.finish()
}

/// A file with a rule on each line from the third on.
fn file(rules: &[&str]) -> String {
    rules.iter().fold("domain: d\ndescriptors:\n".into(), |text, rule| format!("{text}- {{{rule}}}\n"))
}

fn limited(limit: &str) -> String {
    file(&[&format!("key: k, rate_limit: {{{limit}}}")])
}

fn rules(set: &RuleSet) -> impl Iterator<Item = &Rule> {
    set.domains().iter().flat_map(Domain::rules)
}

fn listing(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let line = |rule: &Rule| rule.limits.iter().fold(rule.path.clone(), |line, limit| format!("{line}: {limit}"));
    rules(&compile(bytes).unwrap()).map(line).collect()
}

#[track_caller]
fn assert_says(problems: &[crate::rules::Problem], expected: &[&str]) {
    let said: Vec<_> = problems.iter().map(ToString::to_string).collect();
    assert_eq!(said.len(), expected.len(), "{said:#?}");
    for (said, expected) in said.iter().zip(expected) {
        assert!(expected.split('…').all(|part| said.contains(part)), "{said}\nlacks {expected}");
    }
}

#[test]
fn limits_compile_to_their_kind() {
    for (limit, words) in [
        ("rate: 0.5/s", "30 per minute, token bucket with burst 1"),
        ("rate: 120/min, burst: 7, overdraft: yes", "120 per minute, token bucket with burst 7, with overdraft"),
        ("rate: 1, max_delay: 0.2s", "1 per second, token bucket with burst 1, waits up to 200ms"),
        ("unit: MINUTE, requests_per_unit: '30'", "30 per minute, fixed window"),
        ("unit: minute, requests_per_unit: 30, burst: 2", "30 per minute, token bucket with burst 2"),
        ("unit: minute, requests_per_unit: 100, unit_multiplier: 5", "100 per 5 minutes, fixed window"),
        ("unit: month, requests_per_unit: 50000000000", "50000000000 per month, fixed window"),
        ("unit: day, requests_per_unit: 0, burst: 9", "denies everything"),
        ("rate: 0/s, burst: 9", "denies everything"),
        ("unlimited: true, unit: UNKNOWN, requests_per_unit: 0, name: '', replaces: []", "unlimited"),
    ] {
        assert_eq!(listing(limited(limit)), [format!("k: {words}")]);
    }
    let as_bucket = RuleSet::from_yaml(&limited("unit: hour, requests_per_unit: 6"), UnitLimits::Bucket).unwrap();
    assert_eq!(rules(&as_bucket).next().unwrap().limits[0].to_string(), "6 per hour, token bucket with burst 6");
}

#[test]
fn scalars_stay_as_typed() {
    let values =
        ["true", "007", "1.10", "no", "1e3", "'null'", "!!str ~", "null"].map(|v| format!("key: k, value: {v}"));
    let text = file(&values.each_ref().map(String::as_str));
    assert_eq!(listing(text), ["k=true", "k=007", "k=1.10", "k=no", "k=1e3", "k=null", "k=~", "k"]);

    let set = compile(file(&["key: k, metadata: {a: 7, b: '7', c: 007, d: 1.10, e: [true, 0.5, {f: ~}]}"])).unwrap();
    let expected = json!({"a": 7, "b": "7", "c": "007", "d": "1.10", "e": [true, 0.5, {"f": null}]});
    assert_eq!(Some(&rules(&set).next().unwrap().metadata), expected.as_object());
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let text = "domain: d\ndescriptors:\n  - key: k\n    value: é😀\n    rate_limit:\n      rate: 5\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "{\n\t\"domain\":\"d\",\n\t\"descriptors\":[\n\t\t{\"key\":\"k\",\"value\":\"\\u00e9\\ud83d\\ude00\",\"rate_limit\":{\"rate\":5}}\n\t]\n}";
    let documents = format!("---\n# nothing\n---\ndomain: d\ndescriptors: []\n---\n{text}...\n---\n");
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r\n").into(),
        utf16,
        json.into(),
        documents.into(),
    ] {
        assert_eq!(listing(bytes), ["k=é😀: 5 per second, token bucket with burst 5"]);
    }
}

#[test]
fn anchors_and_merge_keys_load() {
    let mut text = file(&[
        "key: a, rate_limit: &slow {unit: hour, requests_per_unit: 1}",
        "key: b, rate_limit: &fast {unit: second, <<: *slow}",
        "key: c, rate_limit: {<<: [*fast, *slow], requests_per_unit: 3}",
    ]);
    text.extend((0..500).map(|n| format!("- {{key: d, value: {n}, rate_limit: *slow}}\n")));
    let listed = listing(text);
    assert_eq!(listed[1..3], ["b: 1 per second, fixed window", "c: 3 per second, fixed window"]);
    assert_eq!(listed[502], "d=499: 1 per hour, fixed window");
}

#[test]
fn each_mistake_gets_one_message_with_its_line_and_remedy() {
    for (text, expected) in [
        (limited("unlimied: true"), "f:3: unknown key `unlimied`; did you mean `unlimited`?"),
        (limited("unit: day, requestsPerUnit: 1"), "did you mean `requests_per_unit`?"),
        (limited("rate: 1, burst_limit: 1"), "did you mean `burst`?"),
        (limited("rate: 1, colour: red"), "the keys here are name, rate, burst"),
        (limited("rate: 1, shadow_mode: true"), "`shadow_mode` is in the wrong place…level with its `key`"),
        (limited("rate: 1, unit: day"), "`rate` cannot go with `unit`"),
        (limited("unit: day, requests_per_unit: -1"), "`-1`: it cannot be negative"),
        (limited("unit: huor, requests_per_unit: 1"), "did you mean `hour`?"),
        (limited("unit: 5m, requests_per_unit: 1"), "`unit_multiplier`"),
        (limited("unit: day, requests_per_unit: 1, unit_multiplier: 0"), "at least 1"),
        (limited("requests_per_unit: 1"), "needs a `unit`"),
        (limited("burst: 1"), "needs a `rate`"),
        (limited("unlimited: true, unit: day"), "cannot go with `unit`"),
        (limited("unit: day, requests_per_unit: 1, max_delay: 1s"), "add a `burst`"),
        (limited("rate: 1, max_delay: 200"), "such as 200ms"),
        (limited(r#"rate: 1, name: "a\r\nb""#), r"`a\r\nb` holds a control character"),
        (limited("rate: 1, name: a, replaces: [{name: a}]"), "cannot replace itself"),
        (limited("rate: 1, replaces: [a]"), "a mapping such as {name: per-ip}"),
        (limited("rate: 1, rate: 2"), "`rate` is already set on line 3"),
        (file(&["key: k, rate_limits: [{rate: 1/min}, {rate: 2/60s}]"]), "give each its own `name`"),
        (file(&["key: k, rate_limit: {rate: 1}, rate_limits: [{rate: 1/h}]"]), "not both"),
        (file(&["key: k, cidr: [10.0.0.0/8, 10.0.0.0/33]"]), "bad `cidr` `10.0.0.0/33`"),
        (file(&["key: k, regex: '(a'"]), "bad `regex` `(a`: unclosed group"),
        (file(&[r"key: k, regex: '\p{L}'"]), "`(?u)`"),
        (file(&["key: k, regex: '(a{1000}){1000}'"]), "too large"),
        (file(&["key: k, value: a, regex: b"]), "only one of"),
        (file(&["key: k, value: [a, b]"]), "`value` needs a single value here, but has a list"),
        (file(&["key: k, value: *.com"]), "put a wildcard in quotes"),
        (file(&["key: k, value: !admin "]), "`!admin` is a YAML tag"),
        (file(&["key: k, value: a, share_threshold: true"]), "needs a `*`"),
        (file(&["key: k, shadow_mode: maybe"]), "write true or false"),
        (file(&["value: a"]), "has no `key`"),
        (file(&["key: k", "key: k, value: ''"]), "f:4: `k` duplicates the rule at f:3"),
        (file(&["key: k, cidr: 10.0.0.0/8", "key: k, cidr: ['::1', '::ffff:10.0.0.0/104']"]), "f:4…at f:3"),
        ("domain: d\ndescriptors:\n\t- key: k\n".into(), "f:3: this line is indented with a tab"),
        ("domain: d\ndescriptors:\n  - key: k\n\tvalue: v\n".into(), "f:4: this line is indented with a tab"),
        ("domain:\u{a0}d\n\n# rules\ndescriptors: []\n".into(), "f:1: this line has a non-breaking space"),
        ("domain: d\ndescriptors:\n- key:k\n  value: v\n".into(), "f:3: a key needs a space after its colon"),
        ("domain: \"d\ndescriptors:\n- key: k\n  value: \"v\"\n".into(), "f:1: a quote on this line is not closed"),
        ("domain: d\ndescriptors:\n- key: 'k\n  value: v\n".into(), "f:3: a quote on this line is not closed"),
        (file(&["key: k, rate_limit: {rate: 1,000/s}"]), "`000/s`; between braces a comma ends a value"),
        ("```yaml\ndomain: d\n```\n".into(), "f:1: this is a Markdown code fence"),
        ("// note\n{\n\"domain\": \"d\"}".into(), "f:1: `//` starts no comment"),
        (file(&[r#"key: k, regex: "\d+""#]), "f:3…single quotes"),
        ("domain: d\ndescriptors:\n- key: k\n  cidr:\n  # - 10.0.0.0/8\n".into(), "f:4: `cidr` is blank"),
        ("domain: d\ndescriptors:\n  key: k\n".into(), "with `- ` before each item"),
        ("domain: d\ndescriptors: &a [{key: k, descriptors: *a}]".into(), "inside its own anchor"),
        ("apiVersion: v1\nkind: ConfigMap\ndata: {a.yaml: 'domain: d'}".into(), "f:2…`ConfigMap` manifest"),
        ("descriptors: []".into(), "`domain` is missing"),
        ("# nothing\n".into(), "f: the file is empty"),
    ] {
        assert_says(&compile(&text).expect_err(&text).errors, &[expected]);
    }
    assert_says(&compile(b"domain: d\n# caf\xe9\n").unwrap_err().errors, &["f:2: this line is not UTF-8"]);
}

#[test]
fn all_mistakes_are_reported_at_once_and_one_under_an_anchor_once() {
    let text =
        file(&["key: a, valu: x, rate_limit: &x {rat: 1}", "key: b, rate_limit: *x", "key: b", "key: c, cidr: x"]);
    let errors = compile(&text).unwrap_err().errors;
    assert_says(&errors, &["f:3…`rat`", "f:3…`valu`", "f:5…duplicates", "f:6…`x`"]);
    assert!(format!("{:#}", errors[3]).ends_with("\n     6 | - {key: c, cidr: x}"));
}

#[test]
fn rules_that_cannot_do_what_they_seem_to_get_a_warning() {
    for (rules, expected) in [
        (&["key: k, value: /a*", "key: k, value: /a/*/b"][..], &["f:4: `k=/a/*/b` can never match…at f:3"][..]),
        (&["key: k, value: /a/*/b", "key: k, value: /a*", "key: k, regex: '.+'", "key: k"], &[]),
        (&[r"key: k, regex: '/a/\d+'", "key: k, value: /a*"], &["f:3…can never match"]),
        (&["key: k, value: '*'", "key: k", "key: k, value: a"], &["f:4: `k` can never match"]),
        (&["key: k, regex: '.*'", "key: k, regex: a+"], &["f:4…can never match"]),
        (&["key: k, regex: '.*/a/.*'", r"key: k, regex: '/b/a/\d+'"], &["f:4…can never match"]),
        (&["key: k, regex: a.b", "key: k, regex: a.+b"], &[]),
        (&["key: k, cidr: []"], &["can never match"]),
        (&["key: k, cidr: 10.1.2.3/8"], &["matches all of 10.0.0.0/8"]),
        (&["key: remote_address, value: 10.0.0.0/8"], &["write `cidr`"]),
        (
            &["key: k, shadow_mode: true, descriptors: [{key: j, rate_limit: {rate: 1}}]"],
            &["does not reach nested rules"],
        ),
        (&["key: k, shadow_mode: true, descriptors: [{key: j, shadow_mode: true, rate_limit: {rate: 1}}]"], &[]),
        (&["key: k, value: “a”", "key: j\u{a0}"], &["f:3…curly quotes", r"f:4: `j\u{a0}`"]),
        (&["key: k, value: ", "key: j, value: null, cidr: ~"], &["f:3: `value` is blank"]),
        (&["key: k, rate_limit: ", "key: j, rate_limit: null"], &["f:3: `rate_limit` is blank"]),
        (&["key: k, name: label"], &["`name` has no effect here"]),
        (&["key: k, rate_limit: {unit: day}"], &["denies everything"]),
        (&["key: k, rate_limit: {rate: 1, burst: 0}"], &["denies everything"]),
        (
            &[
                "key: a, rate_limit: {rate: 1, name: per-ip}",
                "key: b, rate_limit: {rate: 1, replaces: [{name: per_ip}]}",
            ],
            &["f:4: `replaces` names `per_ip`…did you mean `per-ip`?"],
        ),
    ] {
        assert_says(compile(file(rules)).unwrap().warnings(), expected);
    }
}

#[test]
fn input_past_a_stated_limit_is_refused() {
    let mut bomb = "domain: d\nname: [&a0 [x, x]".to_owned();
    bomb.extend((1..40).map(|n| format!(", &a{n} [*a{0}, *a{0}]", n - 1)));
    assert_says(&compile(bomb + "]").unwrap_err().errors, &["aliases written out"]);

    let mut chain = "domain: d\nname: [&a0 [x]".to_owned();
    chain.extend((1..200).map(|n| format!(", &a{n} [*a{}]", n - 1)));
    assert_says(&compile(chain + "]").unwrap_err().errors, &["more than 100 deep"]);
    assert_says(&compile("[".repeat(100_000)).unwrap_err().errors, &["more than 100 deep"]);
    assert_says(&compile(vec![0; MAX_FILE_BYTES + 1]).unwrap_err().errors, &["larger than 64 MiB"]);

    let innermost = "key: k, rate_limits: [{rate: 1}]".to_owned();
    let nested = (1..48).fold(innermost, |inner, _| format!("key: k, descriptors: [{{{inner}}}]"));
    assert_eq!(listing(file(&[&nested])).len(), 48);
}

#[test]
fn the_stored_format_of_identities_and_shared_patterns_stays_fixed() {
    let set = compile(file(&[
        "key: a, rate_limit: {rate: 1, name: lone}",
        "key: b, rate_limits: [{rate: 1, name: 'n'}, {rate: 7/5m}, {unit: second, requests_per_unit: 1, burst: 2}]",
        "key: c, rate_limits: [{unit: second, unit_multiplier: 60, requests_per_unit: 1}, {unlimited: true}]",
        "key: d, rate_limits: [{unit: week, requests_per_unit: 1}, {unit: year, requests_per_unit: 1}]",
        "key: e, share_threshold: true, cidr: ['fd00:0::/8', 10.0.0.0/8], descriptors: [{key: f, descriptors: [\
            {key: g, share_threshold: true, regex: a*}, {key: g, share_threshold: true, value: a*}]}]",
    ]))
    .unwrap();
    let limits: Vec<_> = rules(&set).flat_map(|rule| &rule.limits).collect();
    let identities = limits.iter().map(|limit| &*limit.identity).collect::<Vec<_>>().join(" ");
    assert_eq!(identities, " name:n bucket:300000000us bucket:1000000us window:60s unlimited window:1w window:12mo");
    assert!(limits.iter().map(|limit| limit.index).eq(0..set.limit_count()));

    let networks = (0, "cidr:10.0.0.0/8,fd00::/8".to_owned());
    let shared: Vec<_> = rules(&set).skip(6).map(|rule| rule.shared.clone()).collect();
    assert_eq!(shared, [[networks.clone(), (2, "regex:a*".into())], [networks, (2, "value:a*".into())]]);
}

#[test]
fn metrics_show_the_values_asked_for_but_never_shared_ones() {
    let set = compile(file(&["key: a, value_to_metric: true, descriptors: [{key: b, descriptors: [\
        {key: c}, {key: d, detailed_metric: true}, {key: e, value: '*', share_threshold: true, detailed_metric: true}]}]"]));
    let shown: Vec<_> = rules(&set.unwrap()).map(|rule| rule.metric_entries.clone()).collect();
    assert_eq!(shown, [&[0][..], &[0], &[0], &[0, 1, 2], &[0, 1]]);
}

#[test]
fn documents_built_in_code_are_named_in_place_of_file_and_line() {
    let document = |unit| json!({"domain": "d", "descriptors": [{"key": "k", "rate_limit": {"unit": unit}}]});
    let documents = [("one".into(), document("DAY")), ("two".into(), document("eon"))];
    let errors = RuleSet::from_values(documents, UnitLimits::Window).unwrap_err().errors;
    assert_says(&errors, &["two: `k` duplicates the rule at one;", "two: bad `unit` `eon`"]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    #[test]
    fn a_damaged_file_loads_or_gets_one_line_messages(
        edits in vec((any::<prop::sample::Index>(), 0..6usize, select(&b"{}[]:,-*&!|'\"\n\t 0.e/\x1b\xff"[..])), 1..5),
    ) {
        let mut bytes = include_bytes!("../../../config/example.yaml").to_vec();
        for (place, length, byte) in edits {
            let start = place.index(bytes.len() - length);
            bytes.splice(start..start + length, [byte]);
        }
        for error in compile(bytes).err().into_iter().flat_map(|problems| problems.errors) {
            prop_assert!(!error.to_string().contains(char::is_control), "{}", error);
        }
    }
}

#[test]
fn files_joined_with_their_byte_order_marks_load() {
    let second = file(&["key: b"]);
    for joint in ["---\n\u{feff}", "\u{feff}---\n"] {
        assert_eq!(listing(format!("\u{feff}{}{joint}{second}", file(&["key: a"]))), ["a", "b"]);
    }
}

#[test]
fn damage_to_a_file_is_named() {
    for (text, expected) in [
        ("d\0o\0m\0a\0i\0n\0:\0 \0d\0", "f:1: …not UTF-8"),
        ("domain: d\ndescriptors:\n<<<<<<< HEAD\n- key: a\n=======\n- key: b\n>>>>>>> b\n", "f:3: …merge conflict"),
        ("domain: d\ndomain: e\n", "f:2: …`---`"),
    ] {
        assert_says(&compile(text).unwrap_err().errors, &[expected]);
    }
}

#[test]
fn a_regex_with_marks_around_it_is_warned_of() {
    for (regex, expected) in [
        ("|\n    a+", &["f:4: …line breaks"][..]),
        ("/^a+$/", &["f:4: …slashes"]),
        ("|\n    (?x) a+", &[]),
        (r"/a+/\$/", &[]),
    ] {
        assert_says(
            compile(format!("domain: d\ndescriptors:\n- key: k\n  regex: {regex}\n")).unwrap().warnings(),
            expected,
        );
    }
}
