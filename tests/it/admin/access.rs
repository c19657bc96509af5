//! Who gets an answer from the admin listener. The rules for other addresses than loopback are in src/admin/tests.rs.

use std::fs;

use super::{RULES, assert_says, command, send, url};
use crate::support::{Server, http, spillway};

const OPEN: [&str; 4] = ["/", "/rlconfig", "/api/status", "/api/rules"];
const PRIVATE: [&str; 5] = ["/api/denied", "/api/unmatched", "/api/explain", "/api/inspect", "/api/reset"];

/// The status of each path. No answer may allow other origins or framing, and no open one may show a request value.
fn statuses<const N: usize>(server: &Server, paths: [&str; N], headers: &[(&str, &str)]) -> [u16; N] {
    paths.map(|path| {
        let (method, body) = if PRIVATE[2..].contains(&path) {
            ("POST", r#"{"domain": "edge", "descriptor": "user=s3cret"}"#)
        } else {
            ("GET", "")
        };
        let request = http::Request::builder().method(method).uri(url(server, path));
        let headers = headers.iter().chain(&[("content-type", "application/json")]);
        let request = headers.fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = http().run(request.body(body).unwrap()).unwrap();
        assert!(response.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
        assert!(!response.headers().keys().any(|name| name.as_str().starts_with("access-control")));
        let may_show_values = PRIVATE.contains(&path) && response.status().is_success();
        assert!(may_show_values || !response.body_mut().read_to_string().unwrap().contains("s3cret"));
        response.status().as_u16()
    })
}

#[test]
fn other_origins_and_host_names_are_refused() {
    let server = Server::start(RULES, &["--admin-host", "http://Spillway.test:6070/"]);
    send(&server, "user=s3cret", 3);
    for headers in [
        &[("host", "rebound.test:6070")][..],
        &[("host", "127.0.0.1.rebound.test")],
        &[("host", "localhost.rebound.test"), ("origin", "http://localhost.rebound.test")],
        &[("origin", "http://other.test")],
        &[("origin", "null")],
        &[("host", "localhost:6070"), ("origin", "http://localhost:3000")],
    ] {
        assert_eq!(statuses(&server, PRIVATE, headers), [403; 5], "{headers:?}");
        assert_eq!(statuses(&server, OPEN, headers), [403; 4], "{headers:?}");
    }
    assert_eq!(statuses(&server, OPEN, &[("sec-fetch-site", "same-site")]), [200, 403, 403, 403]);
    assert_eq!(send(&server, "user=s3cret", 1), 0);

    for host in ["localhost:16070", "LOCALHOST", "[::1]:6070", "127.0.0.1:1", "spillway.test"] {
        let headers = [("host", host), ("origin", &format!("http://{host}")), ("sec-fetch-site", "same-origin")];
        assert_eq!(statuses(&server, PRIVATE, &headers), [200; 5], "{host}");
    }
}

#[test]
fn an_empty_token_is_no_token() {
    let server = Server::start(RULES, &["--admin-token", ""]);
    assert_eq!(statuses(&server, PRIVATE, &[]), [200; 5]);
}

#[test]
fn each_private_route_and_no_other_needs_the_token() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}open-sesame\r\n").unwrap();
    let server = Server::start(RULES, &["--admin-token-file", file.path().to_str().unwrap()]);
    send(&server, "user=s3cret", 3);
    for wrong in ["", "open-sesame", "Bearer open-sesam", "Bearer open-sesame1", "Basic open-sesame"] {
        assert_eq!(statuses(&server, PRIVATE, &[("authorization", wrong)]), [401; 5], "{wrong}");
    }
    assert_eq!(statuses(&server, OPEN, &[]), [200; 4]);
    assert_eq!(send(&server, "user=s3cret", 1), 0);
    assert_eq!(statuses(&server, PRIVATE, &[("authorization", "bearer open-sesame")]), [200; 5]);

    let variables = [("SPILLWAY_ADMIN_ADDR", &url(&server, "")[..]), ("SPILLWAY_ADMIN_TOKEN", "open-sesame")];
    assert!(spillway().args(["reset", "edge", "user=ann"]).envs(variables).output().unwrap().status.success());
    assert!(!server.process.log().contains("sesame"));
}

#[test]
fn the_commands_say_what_is_wrong_with_a_token() {
    let server = Server::start(RULES, &["--admin-token", "open-sesame"]);
    assert_says(command(&server, "inspect", &["edge", "user=ann"]), 2, &["missing or wrong"]);
    assert_says(command(&server, "inspect", &["--admin-token", "open-sesame", "edge", "user=ann"]), 0, &["2 of 2"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    for (content, cause) in [("\n", "is empty"), ("open\nsesame", "one line")] {
        fs::write(&file, content).unwrap();
        let args = ["--admin-token-file", file.path().to_str().unwrap(), "edge", "user=ann"];
        assert_says(command(&server, "inspect", &args), 2, &[cause]);
    }
}
