//! Errors and warnings about rules, and where they are.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::spelling::{counted, printable};

/// Where something was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// A file's path, or the name of a document built in code.
    pub name: Arc<str>,
    /// Counted from 1. Zero stands for no line.
    pub line: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.name),
            line => write!(f, "{}:{line}", self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub source: Source,
    /// What is wrong and how to mend it, on one line.
    pub message: String,
    /// The line as it was written, where that is known.
    pub excerpt: Option<String>,
}

/// Writes one line. The alternate form, `{:#}`, adds the excerpt below it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source, self.message)?;
        match &self.excerpt {
            Some(excerpt) if f.alternate() => write!(f, "\n{:>6} | {excerpt}", self.source.line),
            _ => Ok(()),
        }
    }
}

/// Everything that is wrong with a set of rules, in the order of files and lines.
#[derive(Clone, Debug, Default, thiserror::Error)]
pub struct Problems {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Writes an error a line, and few enough of them for a log.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        for (position, error) in self.errors.iter().take(SHOWN).enumerate() {
            write!(f, "{}{error}", if position == 0 { "" } else { "\n" })?;
        }
        match self.errors.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\nand {}; `spillway check` lists them all", counted(more, "more error")),
        }
    }
}

/// Collects problems while one source after another is read.
#[derive(Default)]
pub struct Report {
    name: Arc<str>,
    /// Sets, because a mistake under an anchor is met once for each alias.
    errors: BTreeSet<(Source, String)>,
    warnings: BTreeSet<(Source, String)>,
    done: Problems,
}

impl Report {
    pub fn open(&mut self, name: &str) {
        self.name = printable(name, usize::MAX).into();
    }

    pub fn source(&self, line: u32) -> Source {
        Source { name: self.name.clone(), line }
    }

    pub fn error(&mut self, line: u32, message: impl fmt::Display) {
        self.errors.insert((self.source(line), message.to_string()));
    }

    pub fn warn(&mut self, line: u32, message: impl fmt::Display) {
        self.warn_at(self.source(line), message);
    }

    pub fn warn_at(&mut self, source: Source, message: impl fmt::Display) {
        self.warnings.insert((source, message.to_string()));
    }

    /// Files the problems found since [`Self::open`], quoting their lines from `text`.
    pub fn close(&mut self, text: &str) {
        for (found, done) in [(&mut self.errors, &mut self.done.errors), (&mut self.warnings, &mut self.done.warnings)]
        {
            let mut lines = (1..).zip(text.lines()).peekable();
            done.extend(std::mem::take(found).into_iter().map(|(source, message)| {
                while lines.next_if(|(number, _)| *number < source.line).is_some() {}
                let line = lines.peek().filter(|(number, _)| *number == source.line);
                Problem { excerpt: line.map(|(_, line)| printable(line, 160).into()), source, message }
            }));
        }
    }

    pub fn finish(mut self) -> Problems {
        self.close("");
        self.done
    }
}
