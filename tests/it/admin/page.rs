//! The page, in a real browser.

use std::fs;

use serde_json::json;

use super::{RULES, send, url};
use crate::support::browser::Browser;
use crate::support::redis::Redis;
use crate::support::{Server, wait_until};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

fn open(server: &Server) -> Browser {
    let browser = Browser::start();
    browser.open(&url(server, "/"));
    browser
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_follows_traffic_and_reloads_and_markup_stays_text() {
    let server = Server::start(RULES, &[]);
    let browser = open(&server);
    browser.wait_for_text("#state", "5 limits in 1 domain");
    browser.wait_for_text("#denied", "Nothing was denied");

    send(&server, &format!("user={MARKUP}"), 9);
    send(&server, &format!("plan={MARKUP}"), 1);
    browser.wait_for_text("#denied", MARKUP);
    browser.wait_for_text("#denied .number", "7");
    browser.wait_for_text("#unmatched", &format!("takes the value {MARKUP}"));
    browser.wait_for_text("#rules tr", "per-user");
    wait_until("the plot shows the denials", || {
        browser.evaluate("document.querySelector('polyline.denied')?.getBBox().height > 20") == true
    });

    browser.click_slowly("#denied button");
    browser.wait_for_text("#answer", "0 of 2 left, next token in 24 h");
    browser.click("#explain");
    browser.wait_for_text("#answer", &format!("user={MARKUP} matches user"));
    fs::write(server.rule_file(), format!("{RULES}{MARKUP}: 1")).unwrap();
    browser.wait_for_text("#alerts", "New rules were refused");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, td b, pre b').length"), 0);

    let origins = "[...new Set(performance.getEntriesByType('resource').map(entry => new URL(entry.name).origin))]";
    assert_eq!(browser.evaluate(origins), json!([url(&server, "")]));
    assert_eq!(browser.errors(), json!([]));
    drop(server);
    browser.wait_for_text("#trouble", "does not answer");
}

#[test]
#[ignore = "needs Chromium"]
fn ten_thousand_rules_are_paged_filtered_and_sorted() {
    let rule = |number| format!("- {{key: tenant, value: t{number}, rate_limit: {{rate: 1/day, burst: 1}}}}\n");
    let server =
        Server::start(&format!("domain: edge\ndescriptors:\n{}", (0..10_000).map(rule).collect::<String>()), &[]);
    send(&server, "tenant=t9876", 4);
    let browser = open(&server);
    browser.wait_for_text("#range", "1–50 of 10,000");
    browser.wait_for_text("#rules tr", "tenant=t9876");
    assert_eq!(browser.evaluate("document.querySelectorAll('#rules tr').length"), 50);

    browser.click("[data-sort=file]");
    browser.click("#next");
    browser.wait_for_text("#rules tr", "tenant=t50\t");
    browser.type_in("#filter", "t432");
    browser.wait_for_text("#range", "1–11 of 11");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs Chromium and Redis"]
fn the_page_tells_of_a_redis_outage() {
    let mut redis = Redis::start();
    let server = Server::start(RULES, &["--redis", &redis.url()]);
    let browser = open(&server);
    browser.wait_for_text("#state", "redis is up");
    redis.kill();
    browser.wait_for_text("#alerts", "This replica is limiting by its own counts");
    browser.type_in("#domain", "edge");
    browser.type_in("#descriptor", "user=ann\n");
    browser.wait_for_text("#answer", "this replica's own counts");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_asks_for_the_token_before_it_shows_request_values() {
    let server = Server::start(RULES, &["--admin-token", "open-sesame"]);
    send(&server, "user=s3cret", 3);
    let browser = open(&server);
    browser.wait_for_text("#unlock", "need the admin token");
    browser.wait_for_text("#rules", "per-user");
    assert!(!browser.text("body").contains("s3cret"));
    browser.type_in("#token", "open-sesame\n");
    browser.wait_for_text("#denied", "user=s3cret");
    assert_eq!(browser.text("#unlock"), "");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_from_another_origin_or_name_can_neither_read_nor_reset() {
    let server = Server::start(RULES, &[]);
    send(&server, "user=ann", 3);
    let browser = Browser::start();
    browser.open(&url(&server, "/api/denied").replace("127.0.0.1", "rebound.test"));
    browser.wait_for_text("body", "unknown host name");

    browser.open(&server.url("/healthcheck"));
    let body = json!({"domain": "edge", "descriptor": "user=ann"}).to_string();
    for (path, options) in [
        ("/api/denied", json!({})),
        ("/api/reset", json!({"method": "POST", "body": body, "mode": "no-cors"})),
        ("/api/reset", json!({"method": "POST", "body": body, "headers": {"content-type": "application/json"}})),
    ] {
        let attempt = format!("fetch({:?}, {options}).then(answer => answer.text(), () => '')", url(&server, path));
        assert_eq!(browser.evaluate(&attempt), "");
    }
    assert_eq!(send(&server, "user=ann", 1), 0);
}
