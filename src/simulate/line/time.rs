//! Reading a log's times as microseconds since 1970.

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

/// 2100 begins. Buckets count seconds in 32 bits, which last a little longer.
const END: u64 = 4_102_444_800_000_000;
/// A Unix time in seconds has this many digits, and one in a finer unit has three, six or nine more.
const SECONDS_DIGITS: usize = 10;
/// Where the fraction of a second begins in RFC 3339.
const FRACTION_AT: usize = "2027-01-15T08:00:00".len();

/// Remembers the last second read, which in a busy log is nearly always the next one too.
#[derive(Default)]
pub struct TimeReader {
    /// Its text, without the fraction.
    second: Vec<u8>,
    micros: Option<u64>,
}

impl TimeReader {
    pub fn read(&mut self, text: &[u8]) -> Option<u64> {
        let (before, (fraction, after)) = match text.split_at_checked(FRACTION_AT) {
            Some((before @ [.., b':', _, _], [b'.', rest @ ..])) => {
                (before, rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count()))
            }
            _ => (text, Default::default()),
        };
        if self.second.strip_prefix(before) != Some(after) {
            self.second = [before, after].concat();
            self.micros = parse(&self.second).filter(|&micros| micros < END);
        }
        Some(self.micros? + leading_digits(fraction.iter().copied(), 6))
    }
}

fn parse(text: &[u8]) -> Option<u64> {
    let timestamp = match text {
        [_, _, b'/', ..] => strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text).ok()?.to_timestamp().ok()?,
        [_, _, _, _, b'-', ..] => rfc_3339(str::from_utf8(text).ok()?)?,
        _ => return unix(str::from_utf8(text).ok()?),
    };
    timestamp.as_microsecond().try_into().ok()
}

/// Envoy's `START_TIME` is in UTC even where its format leaves the zone out.
fn rfc_3339(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn unix(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let is_time = matches!(whole.len().checked_sub(SECONDS_DIGITS), Some(0 | 3 | 6 | 9));
    (is_time && digits.clone().all(|digit| digit.is_ascii_digit())).then(|| leading_digits(digits, SECONDS_DIGITS + 6))
}

/// The number that the first `count` digits make, with zeros for any that are missing.
fn leading_digits(digits: impl Iterator<Item = u8>, count: usize) -> u64 {
    let padded = digits.chain(std::iter::repeat(b'0')).take(count);
    padded.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
}
