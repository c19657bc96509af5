//! Reading a log's times as microseconds since 1970.

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

/// 2100 begins. Buckets count seconds in 32 bits, which last a little longer.
const END: u64 = 4_102_444_800_000_000;
/// A Unix time in seconds has this many digits, and one in a finer unit has three, six or nine more.
const SECONDS_DIGITS: usize = 10;

/// Remembers the last time read, which in a busy log is often the next one too.
#[derive(Default)]
pub struct TimeReader {
    text: Vec<u8>,
    micros: Option<u64>,
}

impl TimeReader {
    pub fn read(&mut self, text: &[u8]) -> Option<u64> {
        if text != self.text {
            text.clone_into(&mut self.text);
            self.micros = parse(text).filter(|&micros| micros < END);
        }
        self.micros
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
    (is_time && digits.clone().all(|digit| digit.is_ascii_digit())).then(|| {
        let padded = digits.chain(std::iter::repeat(b'0')).take(SECONDS_DIGITS + 6);
        padded.fold(0, |micros, digit| micros * 10 + u64::from(digit - b'0'))
    })
}
