//! Requests allowed and denied over time, as an SVG with one panel for each rule set, all on one scale.

use std::fmt::{self, Write};
use std::time::Duration;

use super::replay::Outcome;
use super::timeline::{Bin, Timeline, round_span};
use super::words::{number, percent, shown, span, utc};
use crate::limit::Unit;

const WIDTH: f64 = 960.0;
const LEFT: f64 = 84.0;
const CHART_WIDTH: f64 = 840.0;
const CHART_HEIGHT: f64 = 200.0;
/// Above the first chart, and between charts.
const TOP: f64 = 100.0;
const PANEL_HEIGHT: f64 = CHART_HEIGHT + 76.0;
const MOST_TIME_LABELS: u64 = 9;
const MOST_GRID_STEPS: u64 = 5;

/// Blue and orange stay apart for colour-blind readers.
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#57606a}.title{font-weight:600;fill:#1f2328}\
                     .allowed{fill:#7fb0dd}.denied{fill:#d9541e}line{stroke:#000;stroke-opacity:.12}";

pub struct Plot<'report> {
    pub heading: String,
    pub outcomes: &'report [Outcome],
}

impl fmt::Display for Plot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heading, height) = (Xml(&self.heading), TOP + PANEL_HEIGHT * self.outcomes.len() as f64 - 36.0);
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        writeln!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" role="img">"#)?;
        writeln!(f, r##"<title>{heading}</title><style>{STYLE}</style><rect {size} fill="#fff"/>"##)?;
        writeln!(f, r#"<text x="{LEFT}" y="28" class="title">{heading}</text>"#)?;
        for (x, kind) in [(LEFT, "allowed"), (LEFT + 90.0, "denied")] {
            writeln!(f, r#"<rect x="{x}" y="41" width="12" height="12" class="{kind}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="52">{kind}</text>"#, x + 18.0)?;
        }
        for (position, outcome) in self.outcomes.iter().enumerate() {
            writeln!(f, r#"<g transform="translate({LEFT} {})">"#, TOP + PANEL_HEIGHT * position as f64)?;
            write_panel(f, outcome)?;
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}

fn write_panel(f: &mut fmt::Formatter<'_>, outcome: &Outcome) -> fmt::Result {
    let (timeline, total) = (&outcome.timeline, outcome.timeline.total());
    let (title, denied, share) = (shown(&outcome.title), number(total.denied), percent(total.denied, total.requests()));
    let per = span(Duration::from_secs(timeline.width));
    writeln!(f, r#"<text y="-12" class="title">{}</text>"#, Xml(&format!("{title}: {denied} denied, {share}")))?;
    writeln!(f, r#"<text x="{CHART_WIDTH}" y="-12" text-anchor="end">requests per {per}</text>"#)?;

    // Every rule set saw the same requests, so each panel arrives at the same scale.
    let peak = timeline.bins.iter().map(|bin| bin.requests()).max().unwrap_or(0).max(1);
    let step = round_count(peak.div_ceil(MOST_GRID_STEPS));
    let y = |count: u64| CHART_HEIGHT * (1.0 - count as f64 / peak.next_multiple_of(step) as f64);
    write_area(f, "denied", timeline, |bin| y(bin.requests()), |bin| y(bin.allowed))?;
    write_area(f, "allowed", timeline, |bin| y(bin.allowed), |_| y(0))?;
    for count in (0..=peak.div_ceil(step)).map(|line| line * step) {
        let (y, label) = (y(count), number(count));
        writeln!(f, r#"<line x2="{CHART_WIDTH}" y1="{y:.1}" y2="{y:.1}"/>"#)?;
        writeln!(f, r#"<text x="-8" y="{:.1}" text-anchor="end">{label}</text>"#, y + 4.0)?;
    }
    write_times(f, timeline)
}

/// Fills the steps between two heights of each bin.
fn write_area(
    f: &mut fmt::Formatter<'_>,
    kind: &str,
    timeline: &Timeline,
    upper: impl Fn(Bin) -> f64,
    lower: impl Fn(Bin) -> f64,
) -> fmt::Result {
    let x = |edge: usize| CHART_WIDTH * edge as f64 / timeline.bins.len() as f64;
    let bins = timeline.bins.iter().copied().enumerate();
    write!(f, r#"<path class="{kind}" d="M0 {CHART_HEIGHT}"#)?;
    bins.clone().try_for_each(|(position, bin)| write!(f, "V{:.1}H{:.1}", upper(bin), x(position + 1)))?;
    bins.rev().try_for_each(|(position, bin)| write!(f, "V{:.1}H{:.1}", lower(bin), x(position)))?;
    writeln!(f, r#"Z"/>"#)
}

fn write_times(f: &mut fmt::Formatter<'_>, timeline: &Timeline) -> fmt::Result {
    let length = (timeline.end() - timeline.start).max(1);
    let step = round_span(length.div_ceil(MOST_TIME_LABELS));
    let format = match step {
        _ if step >= Unit::Day.seconds() => "%F",
        _ if length > Unit::Day.seconds() => "%b %-d %R",
        _ if step >= Unit::Minute.seconds() => "%R",
        _ => "%T",
    };
    for second in (timeline.start.next_multiple_of(step)..=timeline.end()).step_by(step as usize) {
        let (x, label) = (CHART_WIDTH * (second - timeline.start) as f64 / length as f64, utc(second, format));
        writeln!(f, r#"<line x1="{x:.1}" x2="{x:.1}" y2="{}"/>"#, CHART_HEIGHT + 5.0)?;
        writeln!(f, r#"<text x="{x:.1}" y="{}" text-anchor="middle">{label}</text>"#, CHART_HEIGHT + 20.0)?;
    }
    Ok(())
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `count`, which is above zero.
fn round_count(count: u64) -> u64 {
    let power = 10_u64.pow(count.ilog10());
    [1, 2, 5].map(|factor| factor * power).into_iter().find(|&round| round >= count).unwrap_or(10 * power)
}

/// Text without control characters, as the content of an element.
struct Xml<'text>(&'text str);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
