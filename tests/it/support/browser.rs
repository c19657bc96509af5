//! Headless Chromium, driven over WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::{Process, free_port, http, wait_until};

/// Keeps Chromium from calling home.
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // A name that leads to loopback, as after DNS rebinding. No other name leads anywhere.
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start() -> Self {
        let path = std::env::var_os("PATH").unwrap();
        let chromium = std::env::split_paths(&path).map(|folder| folder.join("chromium")).find(|file| file.is_file());
        let chromium = chromium.expect("chromium is not on PATH; use tests/run");
        // Chromium's sandbox refuses to run as root.
        let flags: Vec<_> =
            FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")).collect();

        let port = free_port();
        let mut driver = Process::start(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.wait_for_line("started successfully");
        let wanted = json!({"goog:chromeOptions": {"binary": chromium, "args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let started = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("{}/{}", browser.session, started["sessionId"].as_str().unwrap());
        browser.command("/window/rect", json!({"width": 1280, "height": 1200}));
        browser
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        let request = http().post(format!("{}{path}", self.session)).content_type("application/json");
        let mut response = request.send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Finds and clicks in one step, since the page redraws its tables.
    pub fn click(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    /// Holds the mouse button down for longer than the page waits between redraws.
    pub fn click_slowly(&self, selector: &str) {
        let place = self.evaluate(&format!("document.querySelector({selector:?}).getBoundingClientRect()"));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() as u32 + 5);
        let steps = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pause", "duration": 1_500},
            {"type": "pointerUp", "button": 0},
        ]);
        self.command("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    pub fn type_in(&self, selector: &str, text: &str) {
        let found = self.command("/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("/element/{element}/clear"), json!({}));
        self.command(&format!("/element/{element}/value"), json!({"text": text}));
    }

    /// What an element shows; empty if it is missing or hidden.
    pub fn text(&self, selector: &str) -> String {
        let shown = format!("[...document.querySelectorAll({selector:?})].find(e => e.checkVisibility())?.innerText");
        self.evaluate(&shown).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        wait_until(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// Uncaught errors, failed requests and breaches of the content security policy so far.
    pub fn errors(&self) -> Value {
        self.command("/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http().delete(&self.session).call().ok();
    }
}
