use std::io::Cursor;

use super::*;

const PER_USER: &str = "{key: user, rate_limit: {name: per-user, rate: 1/s, burst: 2}}";

fn settings(rule_sets: &[&str]) -> Settings {
    let rules = |rules| RuleSet::from_yaml(&format!("{{domain: edge, descriptors: [{rules}]}}"), UnitLimits::Window);
    Settings {
        rule_sets: ["now", "next"]
            .iter()
            .zip(rule_sets)
            .map(|(&title, set)| (title.into(), rules(set).unwrap()))
            .collect(),
        domain: None,
        descriptors: vec!["user=user".parse().unwrap()],
        time_field: None,
        reorder_lines: 100,
        max_buckets: 20_000,
        unit_limits: UnitLimits::Window,
        top: 3,
    }
}

/// A line for each user, at so many milliseconds after 2027-01-15T08:00:00Z.
fn log(requests: impl IntoIterator<Item = (u64, impl serde::Serialize)>) -> String {
    let line =
        |(millis, user)| serde_json::json!({"time": 1_800_000_000_000 + millis, "user": user}).to_string() + "\n";
    requests.into_iter().map(line).collect()
}

fn simulate(settings: Settings, logs: &[&str]) -> Result<Report, Error> {
    run(settings, logs.iter().map(|log| Log::new("log", Cursor::new(log.to_string()))).collect())
}

/// Allowed and denied under the first rule set.
fn totals(report: &Report) -> (u64, u64) {
    let total = report.outcomes[0].timeline.total();
    (total.allowed, total.denied)
}

#[test]
fn the_report_sets_rules_side_by_side_and_accounts_for_every_line() {
    let next = "{key: user, value: ada, shadow_mode: true, rate_limit: {rate: 1/s}}";
    let log = log([(0, "ada"), (1, "ada"), (2, "ada"), (3, "bob"), (999, "ada"), (1_000, "ada"), (1_001, "-")]);
    let report = simulate(settings(&[PER_USER, next]), &[&format!("\n{log}oops\n{{\n")]).unwrap();
    let expected = "\
7 requests in domain edge, 2027-01-15 08:00:00 to 2027-01-15 08:00:01 UTC

                                   now                          next
RULE            ALLOWED  DENIED  SHARE    ALLOWED      DENIED  SHARE
user=ada              -       -      -          2  3 (shadow)  60.0%
per-user              4       2  33.3%          -           -      -
all requests          5       2  28.6%          7           0   0.0%

HIT HARDEST under now  RULE      DENIED
user=ada               per-user       2

HIT HARDEST under next  RULE          DENIED
user=ada                user=ada  3 (shadow)

1 descriptor met no limit under next; `spillway explain` says why. The first is user=bob
1 request had no value for user=user.
2 lines could not be read. The first is line 9 of log, as it is in no known format:
  oops
";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn lines_out_of_order_and_split_over_logs_give_the_result_of_a_sorted_log() {
    let times: Vec<u64> = (0..1_000).map(|request| request * 100 + 1).collect();
    let of = |times: &[u64]| log(times.iter().map(|&time| (time, "ada")));
    let sorted = simulate(settings(&[PER_USER]), &[&of(&times)]).unwrap();
    assert_eq!(totals(&sorted), (101, 899));

    let mut shuffled = times.clone();
    shuffled.chunks_mut(90).for_each(<[_]>::reverse);
    let (even, odd): (Vec<_>, Vec<_>) = times.iter().partition(|&time| time % 200 == 1);
    for logs in [vec![of(&shuffled)], vec![of(&even), of(&odd)], vec![of(&times[500..]), of(&[]), of(&times[..500])]] {
        let logs: Vec<_> = logs.iter().map(String::as_str).collect();
        assert_eq!(simulate(settings(&[PER_USER]), &logs).unwrap().to_string(), sorted.to_string());
    }
    let straggler = simulate(settings(&[PER_USER]), &[&(of(&times) + &of(&[1]))]).unwrap().to_string();
    assert!(straggler.contains("1 line came too late to reorder and ran up to 1m 29s 900ms late"), "{straggler}");
}

#[test]
fn windows_end_by_the_logs_calendar() {
    const UNTIL_FEBRUARY: u64 = (16 * 24 + 16) * 3_600_000;
    let log = log([0, 1, UNTIL_FEBRUARY - 1, UNTIL_FEBRUARY].map(|time| (time, "ada")));
    let monthly = "{key: user, rate_limit: {requests_per_unit: 1, unit: month}}";
    assert_eq!(totals(&simulate(settings(&[monthly]), &[&log]).unwrap()), (2, 2));
}

#[test]
fn held_calls_count_against_the_cap_until_the_logs_clock_frees_them() {
    let patient = "{key: user, rate_limit: {rate: 1000/s, burst: 1, max_delay: 1s}}";
    let log = log([0, 5_000].into_iter().flat_map(|time| [(time, "ada"); 300]));
    let report = simulate(settings(&[patient]), &[&log]).unwrap();
    assert_eq!((totals(&report), report.outcomes[0].delayed), ((2 * 257, 2 * 43), 2 * 256));
}

#[test]
fn only_buckets_forgotten_early_are_reported() {
    let crowd = |gap| log((0..3_000_u64).map(|user| (user * gap, user)));
    let report = |gap| simulate(Settings { max_buckets: 1_000, ..settings(&[PER_USER]) }, &[&crowd(gap)]).unwrap();
    assert!(!report(10).to_string().contains("--max-buckets"));
    assert!(report(0).to_string().contains("--max-buckets forgot 2,000 buckets early"));
}

#[test]
fn a_log_saved_on_windows_reads_the_same_and_an_endless_line_costs_only_itself() {
    let clean = log([(1, "ada"); 3]);
    let report = |log: &str| simulate(settings(&[PER_USER]), &[log]).unwrap().to_string();
    assert_eq!(report(&format!("\u{feff}{}", clean.replace('\n', "\r\n").trim_end())), report(&clean));
    let with_long_line = report(&(log([(0, "x".repeat(3 << 20))]) + &clean));
    assert!(with_long_line.starts_with(&report(&clean)) && with_long_line.len() < 1_000);
    assert!(
        with_long_line.contains("1 line could not be read. The first is line 1 of log, as it is longer than 1 MiB")
    );
}

#[test]
fn other_peoples_text_stays_text() {
    let rule = "{key: user, rate_limit: {rate: 0/s}}";
    let mut settings = settings(&[rule]);
    settings.rule_sets[0].0 = "<script>&\u{1b}".into();
    let report = simulate(settings, &[&(log([(1, "\u{1b}[2J\n".repeat(9_000))]) + "\u{1b}[2J\r.")]).unwrap();
    let (text, plot) = (report.to_string(), report.plot().to_string());
    assert!(text.contains(r"user=\x1b[2J\x0a") && text.len() < 2_000, "{text}");
    assert!(plot.contains(r"&lt;script&gt;&amp;\u{1b}: 1 denied") && !plot.contains("<script"));
    assert!(!(text + &plot).contains(|character: char| character.is_control() && character != '\n'));
}

#[test]
fn a_field_that_no_line_has_is_an_error_and_one_that_comes_late_is_not() {
    let without = r#"{"time": 1800000000, "users": "x"}"#.to_owned() + "\n";
    let error = simulate(settings(&[PER_USER]), &[&without]).err().unwrap().to_string();
    assert!(error.starts_with("the log has no field `user`; did you mean `users`? It has `time`, `users`"), "{error}");
    let late = without.repeat(2_000) + &log([(1, "ada")]);
    assert_eq!(totals(&simulate(settings(&[PER_USER]), &[&late]).unwrap()), (2_001, 0));
}
