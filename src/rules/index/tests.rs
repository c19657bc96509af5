//! Matching, by example and against a matcher that tries every rule.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::scan::Scan;
use super::{Automata, Pattern, parse_regex};
use crate::call::{Descriptor, Entry};
use crate::limit::UnitLimits;
use crate::rules::RuleSet;

#[test]
fn each_level_prefers_value_then_cidr_then_wildcard_then_regex_then_key() {
    let rules = r#"
        domain: d
        descriptors:
          - {key: k}
          - {key: k, regex: '1.*|\w+\.txt'}
          - {key: k, regex: 'a.b|\d+'}
          - {key: k, value: "10.*"}
          - {key: k, value: "*.1"}
          - {key: k, cidr: [10.0.0.0/8, "fd00::/8"]}
          - {key: k, cidr: 10.1.0.0/16}
          - {key: k, value: 10.1.0.1}
          - {key: k, value: 0.0.0.0/0}
          - {key: any, value: "*"}
          - {key: plan, value: pro, descriptors: [{key: user}]}
          - {key: plan, value: "", descriptors: [{key: team}]}
    "#;
    let rules = RuleSet::from_yaml(rules, UnitLimits::Window).unwrap();
    for (descriptor, expected) in [
        ("k=10.1.0.1", Some("k=10.1.0.1")),
        ("k=10.1.0.2", Some("k in 10.1.0.0/16")),
        ("k=::ffff:10.1.0.2", Some("k in 10.1.0.0/16")),
        ("k=10.1.2.0/24", Some("k in 10.1.0.0/16")),
        ("k=10.0.0.0/15", Some("k in 10.0.0.0/8,fd00::/8")),
        ("k=fd12::1", Some("k in 10.0.0.0/8,fd00::/8")),
        ("k=10.x.1", Some("k=10.*")),
        ("k=11.0.0.1", Some("k=*.1")),
        ("k=12", Some(r"k~1.*|\w+\.txt")),
        ("k=22", Some(r"k~a.b|\d+")),
        (r"k=a\x0ab", Some(r"k~a.b|\d+")),
        (r"k=a\xffb", Some(r"k~a.b|\d+")),
        (r"k=22\x0a", Some("k")),
        ("k=x22", Some("k")),
        ("k=9.9.9.9", Some("k")),
        ("k=0.0.0.0/0", Some("k=0.0.0.0/0")),
        ("k=", Some("k")),
        ("any=", Some("any=*")),
        (r"any=\xff\x0a", Some("any=*")),
        ("plan=pro,user=a", Some("plan=pro/user")),
        ("plan=free,team=a", Some("plan/team")),
        ("plan=pro,team=a", None),
        ("k=a,k=a", None),
        ("K=a", None),
        ("", None),
    ] {
        let entries = descriptor.parse::<Descriptor>().unwrap().entries;
        assert_eq!(rules.domain(b"d").unwrap().find(&entries).map(|rule| &*rule.path), expected, "{descriptor}");
    }
}

/// Compiles rules for the key `k`, each given by its `field`, and returns the position of the one that matches.
fn indexed(field: &str, texts: &[String]) -> impl Fn(&[u8]) -> Option<usize> + use<> {
    let rules: Vec<Value> = texts.iter().map(|text| json!({"key": "k", field: text})).collect();
    let document = ("test".into(), json!({"domain": "d", "descriptors": rules}));
    let rules = RuleSet::from_values([document], UnitLimits::Window).unwrap();
    move |value| {
        let domain = &rules.domains()[0];
        let found = domain.find(&[Entry { key: "k".into(), value: value.to_vec().into() }])?;
        domain.rules().iter().position(|rule| std::ptr::eq(rule, found))
    }
}

fn distinct<T: PartialEq + Clone>(items: Vec<T>) -> Vec<T> {
    (0..items.len()).filter(|&at| !items[..at].contains(&items[at])).map(|at| items[at].clone()).collect()
}

fn joined(pieces: &'static [&'static str], length: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    vec(select(pieces), length).prop_map(|pieces| pieces.concat())
}

fn values() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(select(&b"aaabbb//A1\n\xff"[..]), 0..12), 200)
}

fn naive(regexes: impl Iterator<Item = String>) -> impl Fn(&[u8]) -> Option<usize> {
    let regexes: Vec<_> =
        regexes.map(|text| regex::bytes::Regex::new(&format!("(?s-u)^(?:{text})$")).unwrap()).collect();
    move |value| regexes.iter().position(|regex| regex.is_match(value))
}

fn addresses() -> impl Strategy<Value = IpAddr> {
    // Few bits vary, so that networks nest.
    prop_oneof![
        any::<u32>().prop_map(|bits| Ipv4Addr::from_bits(bits & 0xC101_0103).into()),
        any::<u128>().prop_map(|bits| Ipv6Addr::from_bits(bits & (0xC1 << 120 | 1 << 64 | 3)).into()),
    ]
}

const REGEX_PIECES: &[&str] = &[
    "a", "b", "ab", "/", "/a", "1", "A", ".", ".*", r"\d+", "[ab]+", "(a|b/)", "(ab|/1)+", "(?i:ab)", "(b/)?", r"\b",
    "(^a|b)", "$", "|", "(a|)", "[^/]*", "(/a){2}",
];

const GAPPED_PIECES: &[&str] = &[".*", ".+", "(.*?)", "a", "/b", "b+", "(ab/|b)", "[a1]{2}", "a?"];

/// Those whose sketch matches just what they do.
const TIGHT_PIECES: &[&str] = &[
    ".*",
    ".*",
    ".+",
    "a",
    "b",
    "ab",
    "/",
    "(?i:a)",
    "a*",
    "[ab]+",
    "[^/]*",
    "(a|b/|)",
    ".{0,70}",
    "[^1]{65}",
    "(a/){1,3}",
    r"\b",
    "(^a|b)",
    "$",
];
const LOOSE_PIECES: &[&str] = &[".*", "a", "/", "[^/]+", "(a+/)*", r"(\bb|a1?)+", r"(?u:\w)", "(?u:[^a])+", r"(?u:\b)"];

/// Stretches of one character, which cross the words of a scan.
fn stretched_values() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let character = select(vec![&b"a"[..], b"a", b"b", b"/", b"A", b"1", b"\xff", "é".as_bytes()]);
    let stretch = (character, select(&[1, 1, 1, 2, 31, 63, 64, 65, 128])).prop_map(|(one, count)| one.repeat(count));
    vec(vec(stretch, 0..7).prop_map(|stretches| stretches.concat()), 30)
}

fn compiled(regexes: &[String]) -> Vec<Pattern> {
    let mut automata = Automata::default();
    regexes.iter().map(|text| Pattern::regex(&parse_regex(text).unwrap(), &mut automata).unwrap()).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded(24))]

    #[test]
    fn a_scan_rules_out_just_what_does_not_match(texts in vec(joined(TIGHT_PIECES, 1..5), 12), values in stretched_values()) {
        let patterns = compiled(&texts);
        for value in &values {
            let mut scan = Scan::new(value);
            for (text, pattern) in texts.iter().zip(&patterns) {
                prop_assert_eq!(pattern.may_match(&mut scan), pattern.matches(value), "{} on {}", text, value.escape_ascii());
            }
        }
    }

    #[test]
    fn a_loose_sketch_rules_out_no_match(texts in vec(joined(LOOSE_PIECES, 1..5), 4), values in stretched_values()) {
        for (text, pattern) in texts.iter().zip(compiled(&texts)) {
            for value in values.iter().filter(|value| pattern.matches(value)) {
                prop_assert!(pattern.may_match(&mut Scan::new(value)), "{} on {}", text, value.escape_ascii());
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(48))]

    #[test]
    fn wildcards_match_as_if_tried_in_file_order(
        texts in vec((joined(&["a", "b", "/", "A", "*"], 0..4), joined(&["a", "b", "/", "1", "*"], 1..4)), 1..60),
        values in values(),
    ) {
        let texts = distinct(texts.iter().map(|(head, tail)| format!("{head}*{tail}")).collect());
        let (indexed, naive) = (indexed("value", &texts), naive(texts.iter().map(|text| text.replace('*', ".*"))));
        for value in values {
            prop_assert_eq!(indexed(&value), naive(&value), "{}", value.escape_ascii());
        }
    }

    #[test]
    fn regexes_match_as_if_tried_in_file_order(
        texts in vec(prop_oneof![joined(REGEX_PIECES, 2..6), joined(GAPPED_PIECES, 3..7), joined(&["[ab]", r"\W", r"\w{2}", "[/1]"], 2..5)], 1..50),
        values in values(),
    ) {
        let texts = distinct(texts);
        let (indexed, naive) = (indexed("regex", &texts), naive(texts.iter().cloned()));
        for value in values {
            prop_assert_eq!(indexed(&value), naive(&value), "{}", value.escape_ascii());
        }
    }

    #[test]
    fn a_regex_split_at_its_gaps_matches_as_it_does_whole(texts in vec(joined(GAPPED_PIECES, 1..7), 8), values in values()) {
        for text in texts {
            let (indexed, naive) = (indexed("regex", std::slice::from_ref(&text)), naive([text.clone()].into_iter()));
            for value in &values {
                prop_assert_eq!(indexed(value), naive(value), "{} on {}", text, value.escape_ascii());
            }
        }
    }

    #[test]
    fn the_longest_prefix_wins(networks in vec((addresses(), 0..=128u8), 1..60), addresses in vec(addresses(), 200)) {
        let network = |(address, bits): (IpAddr, u8)| IpNet::new(address, bits).or(IpNet::new(address, bits % 33));
        let networks = distinct(networks.into_iter().map(|drawn| network(drawn).unwrap().trunc()).collect());
        let indexed = indexed("cidr", &networks.iter().map(IpNet::to_string).collect::<Vec<_>>());
        for address in addresses {
            let around = (0..networks.len()).filter(|&at| networks[at].contains(&address));
            prop_assert_eq!(indexed(address.to_string().as_bytes()), around.max_by_key(|&at| networks[at].prefix_len()));
        }
    }
}

#[test]
fn a_regex_too_intricate_for_a_table_still_matches_long_values() {
    let find = indexed("regex", &["[ab]*a[ab]{20}".into(), "(a*)*c".into()]);
    assert_eq!(find(&b"ab".repeat(30_000)), None);
    assert_eq!(find(&b"ba".repeat(30_000)), Some(0));
    assert_eq!(find(&[&b"a".repeat(60_000)[..], b"c"].concat()), Some(1));
}

#[test]
fn a_long_value_with_the_clues_of_every_rule_matches_the_right_one() {
    const RULES: usize = 200;
    // `#` is a rule's number. The value is a long run of letters, every rule's bait, and an ending.
    for (field, shape, bait, ending, expected) in [
        ("regex", r"[a-z]+-#-\d+", "-#-", "", None),
        ("regex", r"[^!]+-#-\d+", "-#-", "-17-1", Some(17)),
        ("regex", r"(?i).*\bbot#\b.*", "bot#x", " BOT150 bot17", Some(17)),
        ("regex", r".*<#>\d{0,9}!.*", "<#>0123456789!", "<150>012345678!", Some(150)),
        ("regex", r".*<#>(ab)+!.*", "<#>abba!", "<150>abab!", Some(150)),
        ("value", "*<#>*(#)*", "<#>(#", "", None),
        ("value", "*<#>*(#)*", "<#>(#", "(150)(17)", Some(17)),
        ("value", "*<#>*>", "<#", "<17>", None),
    ] {
        let numbered = |text: &'static str| (0..RULES).map(move |number| text.replace('#', &number.to_string()));
        let value = "a".repeat(45_000) + &numbered(bait).collect::<String>() + ending;
        assert_eq!(
            indexed(field, &numbered(shape).collect::<Vec<_>>())(value.as_bytes()),
            expected,
            "{shape} {ending}"
        );
    }
}

#[test]
fn regexes_with_no_clues_keep_their_order_among_others_on_a_long_value() {
    for crowd in [19, 70] {
        let clueless = (1..=crowd).rev().map(|digits| format!(r"[ab]*\d{{{digits}}}"));
        let texts: Vec<_> =
            [".*a.*b.*c".into()].into_iter().chain(clueless).chain([".*a.*", ".*b.*"].map(Into::into)).collect();
        let find = indexed("regex", &texts);
        assert_eq!(find(("ab".repeat(30_000) + "123").as_bytes()), Some(crowd - 2));
        assert_eq!(find("ab".repeat(30_000).as_bytes()), Some(crowd + 1));
    }
}

#[test]
fn a_scan_counts_long_repeats_exactly_and_in_little_memory() {
    let texts = ["a{4095}b.*", ".*ba{4097}b.*", ".*ba{0,4095}b.*", ".*ba{4096}b.*", "a{4096}b.*"].map(Into::into);
    let (patterns, value) = (compiled(&texts), ("a".repeat(4096) + "b").repeat(15));
    let mut scan = Scan::new(value.as_bytes());
    let verdicts: Vec<_> = patterns.iter().map(|pattern| pattern.may_match(&mut scan)).collect();
    assert_eq!(verdicts, [false, false, false, true, true]);
    assert!(!scan.has_given_up());
}

#[test]
fn a_scan_that_runs_out_of_memory_rules_out_no_match() {
    // Every prefix of the literal occurs all over the value, and a scan remembers where.
    let (literal, value) = ("ab".repeat(2_000), "ab".repeat(30_000) + "!");
    let texts: Vec<_> = (0..10).rev().map(|extra| format!("*{literal}*{}!", "!*".repeat(extra))).collect();
    let (pattern, mut scan) = (Pattern::wildcard(&texts[9]), Scan::new(value.as_bytes()));
    assert!(pattern.may_match(&mut scan) && scan.has_given_up());
    assert_eq!(indexed("value", &texts)(value.as_bytes()), Some(9));
}

#[test]
fn regexes_that_print_alike_keep_their_own_meaning() {
    let find = indexed("regex", &[r"/a/\d+?", r"/b/(?:\d+)?", "/c/x{2}?", "/d/(?:x{2})?"].map(Into::into));
    assert_eq!([b"/a/", b"/b/", b"/c/", b"/d/"].map(|value| find(value)), [None, Some(1), None, Some(3)]);
}
