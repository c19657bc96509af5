//! The result of a replay, as tables with the rule sets side by side.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use foldhash::HashMap;

use super::log::Reading;
use super::plot::Plot;
use super::reorder::Order;
use super::replay::Outcome;
use super::words::{counted, number, percent, shown, span, utc};
use crate::limit::MICROS_PER_SECOND;
use crate::metrics::Totals;

pub struct Report {
    pub(super) domain: String,
    pub(super) reading: Reading,
    pub(super) order: Order,
    /// Descriptors as the user wrote them, and how many requests lacked a value for each.
    pub(super) left_out: Vec<(String, u64)>,
    /// One for each rule set.
    pub(super) outcomes: Vec<Outcome>,
}

impl Report {
    /// A self-contained SVG of requests allowed and denied over time.
    pub fn plot(&self) -> impl fmt::Display {
        Plot { heading: self.heading(), outcomes: &self.outcomes }
    }

    fn heading(&self) -> String {
        let moment = |micros: u64| utc(micros / MICROS_PER_SECOND, "%F %T");
        let (first, last) = (moment(self.order.first.unwrap_or_default()), moment(self.order.last));
        let requests = counted(self.reading.requests, "request");
        format!("{requests} in domain {}, {first} to {last} UTC", shown(&self.domain))
    }

    /// Says which rule set a heading or note is about, if there are several.
    fn under(&self, outcome: &Outcome) -> String {
        if self.outcomes.len() > 1 { format!(" under {}", shown(&outcome.title)) } else { String::new() }
    }

    fn write_rules(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_rule = HashMap::<&str, Vec<Option<Totals>>>::default();
        for (position, outcome) in self.outcomes.iter().enumerate() {
            for (rule, totals) in &outcome.rules {
                by_rule.entry(rule).or_insert_with(|| vec![None; self.outcomes.len()])[position] = Some(*totals);
            }
        }
        let refused = |totals: &Totals| totals.denied + totals.shadow_denied;
        let mut by_rule: Vec<_> = by_rule.into_iter().collect();
        by_rule.sort_by_key(|(rule, totals)| (Reverse(totals.iter().flatten().map(refused).max()), *rule));

        let counts = |allowed, denied| [number(allowed), number(denied), percent(denied, allowed + denied)];
        let mut rows = vec![row("RULE", self.outcomes.iter().map(|_| ["ALLOWED", "DENIED", "SHARE"].map(From::from)))];
        rows.extend(by_rule.iter().map(|(rule, totals)| {
            let cells = totals.iter().map(|totals| {
                let Some(totals) = totals else { return ["-"; 3].map(From::from) };
                let [allowed, denied, share] = counts(totals.allowed, refused(totals));
                [allowed, if totals.shadow_denied > 0 { denied + SHADOW } else { denied }, share]
            });
            row(&shown(rule), cells)
        }));
        let totals = self.outcomes.iter().map(|outcome| outcome.timeline.total());
        rows.push(row("all requests", totals.map(|total| counts(total.allowed, total.denied))));

        let mut table = Table::new(rows, 1);
        if self.outcomes.len() > 1 {
            let mut titles = " ".repeat(table.widths[0]);
            for (outcome, widths) in self.outcomes.iter().zip(table.widths[1..].chunks_mut(3)) {
                let title = shown(&outcome.title);
                let needed = widths.iter().sum::<usize>() + 2 * GAP.len();
                let width = needed.max(title.chars().count()) + GAP.len();
                widths[0] += width - needed;
                titles += &format!("{GAP}{title:>width$}");
            }
            writeln!(f, "{titles}")?;
        }
        write!(f, "{table}")
    }

    fn write_clients(&self, f: &mut fmt::Formatter<'_>, outcome: &Outcome) -> fmt::Result {
        let mut rows = vec![vec![format!("HIT HARDEST{}", self.under(outcome)), "RULE".into(), "DENIED".into()]];
        rows.extend(outcome.clients.iter().map(|client| {
            let (bound, mode) = (if client.exact { "" } else { "at least " }, if client.shadow { SHADOW } else { "" });
            vec![client.descriptor.clone(), client.rule.clone(), format!("{bound}{}{mode}", number(client.denials))]
        }));
        write!(f, "\n{}", Table::new(rows, 2))
    }

    /// All that the tables leave out, or that could make them differ from a live server's figures.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for outcome in &self.outcomes {
            let under = self.under(outcome);
            if outcome.delayed > 0 {
                notes.push(format!("max_delay held {}{under} before allowing.", counted(outcome.delayed, "request")));
            }
            if let Some((count, first)) = &outcome.unmatched {
                let count = counted(*count, "descriptor");
                notes.push(format!("{count} met no limit{under}; `spillway explain` says why. The first is {first}"));
            }
            if outcome.evictions > 0 {
                let count = counted(outcome.evictions, "bucket");
                notes.push(format!("--max-buckets forgot {count} early{under}, so denials may be missing; raise it."));
            }
        }
        for (descriptor, count) in &self.left_out {
            notes.push(format!("{} had no value for {}.", counted(*count, "request"), shown(descriptor)));
        }
        if !self.reading.has_fractions_of_seconds {
            notes.push("Times are in whole seconds, so small bursts deny more here than they would live.".into());
        }
        if self.order.late > 0 {
            let (count, most) = (counted(self.order.late, "line"), span(Duration::from_micros(self.order.most_late)));
            notes.push(format!(
                "{count} came too late to reorder and ran up to {most} late, which can add denials; raise \
                 --reorder-lines, or give logs that were joined as separate files."
            ));
        }
        if let Some(first) = &self.reading.first_unreadable {
            notes.push(format!("{} could not be read. The first is {first}", counted(self.reading.unreadable, "line")));
        }
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.heading())?;
        self.write_rules(f)?;
        for outcome in self.outcomes.iter().filter(|outcome| !outcome.clients.is_empty()) {
            self.write_clients(f, outcome)?;
        }
        let notes = self.notes();
        if notes.is_empty() { Ok(()) } else { writeln!(f, "\n{}", notes.join("\n")) }
    }
}

const SHADOW: &str = " (shadow)";
const GAP: &str = "  ";

fn row(name: &str, cells: impl Iterator<Item = [String; 3]>) -> Vec<String> {
    std::iter::once(name.to_owned()).chain(cells.flatten()).collect()
}

/// Columns of text on the left, and then columns of numbers.
struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
    text_columns: usize,
}

impl Table {
    fn new(rows: Vec<Vec<String>>, text_columns: usize) -> Self {
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        Self { widths: (0..rows[0].len()).map(widest).collect(), rows, text_columns }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in &self.rows {
            let cells = row.iter().zip(&self.widths).enumerate().map(|(column, (cell, &width))| {
                if column < self.text_columns { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join(GAP))?;
        }
        Ok(())
    }
}
