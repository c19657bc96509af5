//! Reading logs a line at a time, and merging them by time.

use std::io::{self, BufRead, BufReader, Read};

use super::Error;
use super::line::{Parser, Request, Unreadable};
use super::words::{shown, shown_bytes};
use crate::limit::MICROS_PER_SECOND;

const MAX_LINE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A wrong field name shows by this many lines of text, unless JSON lines leave out the fields that are empty.
const LINES_TO_FIND_FIELDS: u64 = 1_000;

pub struct Log {
    name: String,
    input: BufReader<Box<dyn Read>>,
    lines: u64,
    /// The request that it offers next.
    head: Request,
}

impl Log {
    pub fn new(name: &str, input: impl Read + 'static) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, Box::new(input) as _);
        Self { name: shown(name), input, lines: 0, head: Request::default() }
    }

    /// False at the end. Of a line that is too long, only enough is kept to tell.
    fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        self.lines += 1;
        // Nearly every line is whole in the buffer, and this search is several times faster than `read_until`'s.
        if let Some(end) = memchr::memchr(b'\n', self.input.buffer()) {
            line.extend_from_slice(&self.input.buffer()[..=end]);
            self.input.consume(end + 1);
            return Ok(true);
        }
        let length = (&mut self.input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', line)?;
        if length > MAX_LINE_BYTES && !line.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
        }
        Ok(length > 0)
    }
}

/// What reading the logs found.
#[derive(Default)]
pub struct Reading {
    pub requests: u64,
    pub unreadable: u64,
    /// Its place, the cause and its text.
    pub first_unreadable: Option<String>,
    pub has_fractions_of_seconds: bool,
}

pub struct Logs {
    /// Those not yet at their end.
    open: Vec<Log>,
    /// The log whose head was last handed out.
    spent: Option<usize>,
    parser: Parser,
    line: Vec<u8>,
    reading: Reading,
}

impl Logs {
    pub fn open(open: Vec<Log>, parser: Parser) -> Result<Self, Error> {
        let mut logs = Self { open, spent: None, parser, line: Vec::new(), reading: Reading::default() };
        let mut position = 0;
        while position < logs.open.len() {
            position += usize::from(logs.advance(position)?);
        }
        Ok(logs)
    }

    /// The earliest of the requests that the logs offer next.
    pub fn next(&mut self) -> Result<Option<&Request>, Error> {
        if let Some(spent) = self.spent {
            self.advance(spent)?;
        }
        self.spent = (0..self.open.len()).min_by_key(|&position| self.open[position].head.time);
        Ok(self.spent.map(|position| &self.open[position].head))
    }

    /// Moves a log on to its next request, or closes it and returns false.
    fn advance(&mut self, position: usize) -> Result<bool, Error> {
        let (log, reading) = (&mut self.open[position], &mut self.reading);
        while log.read_line(&mut self.line).map_err(|cause| Error::Read(log.name.clone(), cause))? {
            let line = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii();
            let parsed = match line {
                _ if self.line.len() > MAX_LINE_BYTES => Err(Unreadable::TooLong),
                [] => continue,
                _ => self.parser.parse(line, &mut log.head),
            };
            if let Err(cause) = parsed {
                reading.unreadable += 1;
                let describe = || format!("line {} of {}, as {cause}:\n  {}", log.lines, log.name, shown_bytes(line));
                reading.first_unreadable.get_or_insert_with(describe);
                continue;
            }
            reading.requests += 1;
            reading.has_fractions_of_seconds |= !log.head.time.is_multiple_of(MICROS_PER_SECOND);
            if reading.requests == LINES_TO_FIND_FIELDS && !self.parser.has_met_json() {
                self.parser.check_fields()?;
            }
            return Ok(true);
        }
        self.open.remove(position);
        Ok(false)
    }

    pub fn finish(self) -> Result<Reading, Error> {
        if self.reading.requests == 0 {
            return Err(self.reading.first_unreadable.map_or(Error::Empty, Error::NothingReadable));
        }
        self.parser.check_fields()?;
        Ok(self.reading)
    }
}
