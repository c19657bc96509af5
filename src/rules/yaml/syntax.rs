//! Names the cause of a YAML syntax error. The parser often notices one a line or two from where it was made.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

#[derive(Debug, thiserror::Error)]
pub enum Syntax {
    #[error("this line is indented with a tab; YAML needs spaces")]
    Tab,
    #[error("`*` starts a YAML alias, and no anchor has this name; put a wildcard in quotes, as in value: \"*.com\"")]
    Alias,
    #[error("a backslash between double quotes starts an escape; use single quotes, as in regex: '\\d+'")]
    Escape,
    #[error("this line has a non-breaking space, which YAML reads as text; type an ordinary one in its place")]
    NonBreakingSpace,
    #[error("a key needs a space after its colon")]
    TightColon,
    #[error("this is a Markdown code fence; remove it")]
    Fence,
    #[error("`//` starts no comment in YAML or JSON; write `#`, or remove the line")]
    SlashComment,
    #[error("this line has a NUL byte, so the file is damaged or is not UTF-8; save it in that encoding")]
    Nul,
    #[error("this is the marker of a merge conflict; resolve it")]
    Conflict,
    #[error("a quote on this line is not closed")]
    OpenQuote,
    #[error("this is not valid YAML: {0}; check the indentation, and put values that hold punctuation in quotes")]
    Other(String),
}

/// Returns the line to blame, and the cause.
pub fn diagnose(error: &ScanError, text: &str) -> (usize, Syntax) {
    let noticed = error.marker().line();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
    match error.kind() {
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => (noticed, Syntax::Alias),
        ErrorKind::UnknownQuotedScalarEscape => (noticed, Syntax::Escape),
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar => {
            let mut nearby = lines.skip_while(|(number, _)| *number < noticed).take(2);
            let indented = nearby.find(|(_, line)| line.trim_start_matches(' ').starts_with('\t'));
            (indented.map_or(noticed, |(number, _)| number), Syntax::Tab)
        }
        _ => {
            let so_far: Vec<_> = lines.take_while(|(number, _)| *number <= noticed).collect();
            let slip = so_far.iter().rev().take(3).find_map(|(number, line)| Some((*number, slip_in(line)?)));
            slip.or_else(|| open_quote(&so_far)).unwrap_or_else(|| (noticed, Syntax::Other(error.info())))
        }
    }
}

/// The parser reads on to the next quote, however far down that is.
fn open_quote(so_far: &[(usize, &str)]) -> Option<(usize, Syntax)> {
    ['"', '\''].into_iter().find_map(|quote| {
        let mut quoting = so_far.iter().rev().filter(|(_, line)| line.contains(quote)).take(2);
        let is_open = |line: &str| line.contains(&format!(": {quote}")) && line.matches(quote).count() == 1;
        quoting.find(|(_, line)| is_open(line)).map(|(number, _)| (*number, Syntax::OpenQuote))
    })
}

fn slip_in(line: &str) -> Option<Syntax> {
    let line = line.trim_start_matches([' ', '-']);
    let is_key = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    match line.split_once(':') {
        _ if line.contains('\0') => Some(Syntax::Nul),
        _ if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) => Some(Syntax::Conflict),
        _ if line.starts_with("```") => Some(Syntax::Fence),
        _ if line.starts_with("//") => Some(Syntax::SlashComment),
        _ if line.contains('\u{a0}') => Some(Syntax::NonBreakingSpace),
        Some((key, rest)) if is_key(key) && rest.starts_with(|c: char| !c.is_whitespace() && c != ':') => {
            Some(Syntax::TightColon)
        }
        _ => None,
    }
}
