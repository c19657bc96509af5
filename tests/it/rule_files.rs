//! The commands that work on rule files: `example`, `check`, `explain` and `schema`.

use std::fs;

use tempfile::TempDir;

use crate::support::{run, spillway};

/// A folder of files, and its path.
fn folder(files: &[(&str, &str)]) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let path = folder.path().to_str().unwrap().to_owned();
    (folder, path)
}

#[test]
fn the_example_is_the_one_in_config_and_checks_clean() {
    assert_eq!(run(&["example"]), (0, fs::read_to_string("config/example.yaml").unwrap(), String::new()));
    let listing = "\
domain edge
  remote_address       per-ip: 10 per minute, token bucket with burst 5
  api_key              per-key: 10 per second, token bucket with burst 20
  api_key              per-key-daily: 10000 per day, fixed window
  api_key=revoked-key  revoked: denies everything
ok: 1 domain, 4 limits
";
    assert_eq!(run(&["check", "config"]), (0, listing.into(), String::new()));
}

#[test]
fn bad_rules_fail_even_if_nobody_reads_the_errors() {
    let (_folder, path) = folder(&[("a.yaml", "domian: d")]);
    for args in [&["check", &path][..], &["explain", "--rules", &path, "d", "k=v"]] {
        let unread = std::io::pipe().unwrap().1;
        assert_eq!(spillway().args(args).stderr(unread).status().unwrap().code(), Some(1), "{args:?}");
    }
}

#[test]
fn check_reports_every_error_of_every_file_and_exits_with_1() {
    let (_folder, path) = folder(&[
        (
            "a.yaml",
            "domain: d\ndescriptors:\n  - key: k\n    rate_limit:\n      unlimied: true\n  - key: j\n    valeu: v\n",
        ),
        ("b.json", "{\"domain\": \"d\", \"descriptors\": [\n{\"key\": \"k\"}]}"),
    ]);
    let (code, listing, errors) = run(&["check", &path]);
    assert_eq!((code, &*listing), (1, ""));
    assert_eq!(
        errors.replace(&path, "."),
        r#"error: ./a.yaml:5: unknown key `unlimied`; did you mean `unlimited`?
     5 |       unlimied: true
error: ./a.yaml:7: unknown key `valeu`; did you mean `value`?
     7 |     valeu: v
error: ./b.json:2: `k` duplicates the rule at ./a.yaml:3; merge the two, with `rate_limits` for several limits
     2 | {"key": "k"}]}
"#
    );
}

#[test]
fn check_passes_with_warnings() {
    let (_folder, path) = folder(&[("a.yaml", "domain: d\ndescriptors: [{key: k, value: '*'}, {key: k}]")]);
    let (code, listing, warnings) = run(&["check", "--quiet", &path]);
    assert_eq!((code, &*listing), (0, ""));
    assert!(warnings.starts_with("warning: ") && warnings.contains("`k` can never match"), "{warnings}");
}

#[test]
fn check_spells_out_hidden_characters_in_the_names_that_a_rule_replaces() {
    let rules =
        r#"{domain: d, descriptors: [{key: k, rate_limit: {unlimited: true, replaces: [{name: "a\n\e[2J"}]}}]}"#;
    let (_folder, path) = folder(&[("a.yaml", rules)]);
    let (_, listing, _) = run(&["check", &path]);
    assert!(listing.contains(r"k  unlimited, replaces a\n\u{1b}[2J"), "{listing}");
}

#[test]
fn explain_tells_when_another_descriptor_replaces_a_limit() {
    let rules = "domain: d\ndescriptors:\n- {key: a, rate_limit: {rate: 1, name: base}}\n\
                 - {key: b, rate_limit: {unlimited: true, replaces: [{name: base}]}}";
    let (_folder, path) = folder(&[("a.yaml", rules)]);
    let (code, together, _) = run(&["explain", "--rules", &path, "d", "a=1", "b=1"]);
    assert!(code == 0 && together.contains("base is dropped from this call, because b replaces it"), "{together}");
    assert!(!run(&["explain", "--rules", &path, "d", "a=1"]).1.contains("dropped"));
}

#[test]
fn explain_fails_on_rules_that_do_not_load() {
    let (code, _, errors) = run(&["explain", "--rules", "absent.yaml", "d", "a=1"]);
    assert!(code == 1 && errors.starts_with("error: absent.yaml: there is no such file"), "{errors}");
}

#[test]
fn the_published_schema_is_current() {
    let published = fs::read_to_string("docs/rules.schema.json").unwrap();
    assert!(run(&["schema"]).1 == published, "run `cargo run -- schema > docs/rules.schema.json`");
}
