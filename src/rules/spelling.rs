//! Small helpers for messages: quoting what a user wrote, and guessing what they meant.

use std::borrow::Cow;
use std::fmt::Display;

use crate::call::is_hidden;

/// At most `longest` characters of the text, on one line, with anything invisible spelled out.
pub fn printable(text: &str, longest: usize) -> Cow<'_, str> {
    if text.len() <= longest && !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::new();
    for (position, character) in text.chars().enumerate() {
        match character {
            _ if position == longest => return (shown + "…").into(),
            _ if is_hidden(character) => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown.into()
}

/// The text in backticks, fit for a message.
pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(text, 80))
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// From 0 to 1, ignoring letter case and word separators.
pub fn likeness(a: &str, b: &str) -> f64 {
    // Edit distance is quadratic, and one side may come from a request.
    const COMPARED: usize = 64;
    let bare = |text: &str| text.chars().take(COMPARED).collect::<String>().replace(['_', '-', ' '], "").to_lowercase();
    let (a, b) = (bare(a), bare(b));
    let (shorter, longer) = (a.chars().count().min(b.chars().count()), a.chars().count().max(b.chars().count()));
    let by_edits = 1.0 - strsim::osa_distance(&a, &b) as f64 / longer.max(1) as f64;
    if shorter >= 3 && (a.contains(&b) || b.contains(&a)) { ALIKE + (1.0 - ALIKE) * by_edits } else { by_edits }
}

/// The [`likeness`] from which one word is probably a slip for the other.
const ALIKE: f64 = 0.6;

/// The first of the candidates that are most like `word`, if they are much like it.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|candidate| (likeness(word, candidate), candidate));
    scored.filter(|(score, _)| *score >= ALIKE).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, candidate)| candidate)
}
