//! The series of one scrape, as Prometheus reads them.
//!
//! A recorder would do, but it takes several times as long and cannot give way to calls meanwhile.

use std::collections::BTreeMap;

use metrics_exporter_prometheus::formatting::{sanitize_label_value, write_help_line, write_type_line};

use crate::chore;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
}

impl Metric {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: "counter", help }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: "gauge", help }
    }
}

/// Labels as they stand between the braces.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

impl Labels {
    pub fn of(name: &'static str, value: &str) -> Self {
        Self::default().and(name, value)
    }

    pub fn and(&self, name: &'static str, value: &str) -> Self {
        // The exporter takes a backslash to be an escape already, so a real one is doubled.
        let value = sanitize_label_value(&value.replace('\\', "\\\\"));
        Self([self.0.as_str(), if self.0.is_empty() { "" } else { "," }, name, "=\"", &value, "\""].concat())
    }
}

#[derive(Default)]
pub struct Page(BTreeMap<Metric, BTreeMap<Labels, u64>>);

impl Page {
    /// Values for the same series add up.
    pub fn add(&mut self, metric: Metric, labels: Labels, value: u64) {
        chore::give_way();
        let sum = self.0.entry(metric).or_default().entry(labels).or_default();
        *sum = sum.wrapping_add(value);
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        for (Metric { name, kind, help }, series) in self.0 {
            write_help_line(&mut text, name, None, None, help);
            write_type_line(&mut text, name, None, None, kind);
            for (Labels(labels), value) in series {
                chore::give_way();
                let (open, close) = if labels.is_empty() { ("", " ") } else { ("{", "} ") };
                text.extend([name, open, &labels, close, &value.to_string(), "\n"]);
            }
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_series_add_up_and_a_label_stays_text() {
        let (mut page, calls) = (Page::default(), Metric::counter("calls_total", "Calls."));
        let labels = Labels::of("rule", "a\\\"}\n\\\\").and("result", "ok");
        page.add(calls, labels.clone(), 1);
        page.add(Metric::gauge("up", "Up."), Labels::default(), 1);
        page.add(calls, labels, 2);
        let expected = r#"# HELP calls_total Calls.
# TYPE calls_total counter
calls_total{rule="a\\\"}\n\\\\",result="ok"} 3

# HELP up Up.
# TYPE up gauge
up 1

"#;
        assert_eq!(page.into_text(), expected);
    }
}
