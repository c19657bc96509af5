//! What a limit is: how many tokens it holds and how they come back.

use std::fmt;
use std::num::NonZeroU32;

use jiff::{Timestamp, civil::Date, tz::Offset};

/// The largest count of tokens: doubles, and so Redis scripts, are exact up to here.
pub const MAX_COUNT: u64 = 1 << 53;
/// Time is counted in microseconds throughout, the resolution of Redis's clock.
pub const MICROS_PER_SECOND: u64 = 1_000_000;
/// The longest period, about 35 years. Up to here a double holds a part-earned token without loss.
pub const MAX_PERIOD_MICROS: u64 = 1 << 50;

/// A number of tokens and the schedule that refills them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// A bucket's burst or a window's count. Zero denies everything.
    pub capacity: u64,
    pub refill: Refill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refill {
    /// A token bucket: tokens come back continuously.
    Steady(Rate),
    /// A window: all tokens come back at each UTC boundary.
    Window(Period),
}

impl Limit {
    /// A token bucket. A rate of zero denies everything, whatever the burst.
    pub fn bucket(rate: Rate, burst: u64) -> Self {
        let capacity = if rate.tokens == 0 { 0 } else { burst.min(MAX_COUNT) };
        Self { capacity, refill: Refill::Steady(rate) }
    }

    pub fn window(count: u64, period: Period) -> Self {
        Self { capacity: count.min(MAX_COUNT), refill: Refill::Window(period) }
    }

    /// A `requests_per_unit` limit of the given kind.
    pub fn per_period(count: u64, period: Period, kind: UnitLimits) -> Self {
        match (kind, Rate::new(count.into(), period.micros().into())) {
            (UnitLimits::Bucket, Some(rate)) => Self::bucket(rate, count),
            _ => Self::window(count, period),
        }
    }

    pub fn is_window(&self) -> bool {
        matches!(self.refill, Refill::Window(_))
    }
}

/// How a limit written with `unit` and no `burst` runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum UnitLimits {
    /// Refilled whole at each UTC boundary
    #[default]
    Window,
    /// A token bucket whose burst is its count
    Bucket,
}

/// An exact rate, `tokens` every `micros`, in lowest terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    tokens: u64,
    micros: u64,
}

impl Rate {
    /// `None` if there is no period, or if the lowest terms exceed [`MAX_COUNT`] or [`MAX_PERIOD_MICROS`].
    pub fn new(tokens: u128, micros: u128) -> Option<Self> {
        let divisor = greatest_common_divisor(tokens, micros);
        let tokens = u64::try_from(tokens.checked_div(divisor)?).ok()?;
        let micros = u64::try_from(micros / divisor).ok()?;
        (tokens <= MAX_COUNT && (1..=MAX_PERIOD_MICROS).contains(&micros)).then_some(Self { tokens, micros })
    }

    pub fn tokens(self) -> u64 {
        self.tokens
    }

    pub fn micros(self) -> u64 {
        self.micros
    }

    /// The rate as a whole count: per `written` unit if it can be, else per the smallest unit that makes it whole,
    /// else per several seconds.
    pub fn quota(self, written: Option<Unit>) -> Quota {
        let whole_per = |period: Period| {
            let product = u128::from(self.tokens) * u128::from(period.micros());
            let count = u64::try_from(product / u128::from(self.micros)).unwrap_or(u64::MAX);
            product.is_multiple_of(self.micros.into()).then_some(Quota { count, period })
        };
        let seconds = u128::from(self.micros) / greatest_common_divisor(self.micros.into(), MICROS_PER_SECOND.into());
        let several_seconds = u32::try_from(seconds).ok().and_then(|seconds| Period::new(Unit::Second, seconds));
        let mut periods = written.into_iter().chain(Unit::ALL).map(Period::from).chain(several_seconds);
        periods.find_map(whole_per).unwrap_or_else(|| {
            let per_year = u128::from(self.tokens) * u128::from(Unit::Year.micros()) / u128::from(self.micros);
            Quota { count: u64::try_from(per_year).unwrap_or(u64::MAX), period: Unit::Year.into() }
        })
    }
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// A whole count per period: how a limit is told to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub count: u64,
    pub period: Period,
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.count, self.period)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    /// Shortest first.
    pub const ALL: [Self; 7] = [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    /// As a length of time a month is 30 days and a year 365, as in Envoy's headers.
    pub const fn seconds(self) -> u64 {
        const DAY: u64 = 86_400;
        match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3_600,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }

    pub const fn micros(self) -> u64 {
        self.seconds() * MICROS_PER_SECOND
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}

/// A unit times a multiplier, such as 5 minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    unit: Unit,
    multiplier: NonZeroU32,
}

/// Where a period's windows begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundaries {
    /// Every `seconds`, counted from `lead` seconds before 1970.
    Fixed { seconds: u64, lead: u64 },
    /// Every so many calendar months, counted from January 1970.
    Months(u64),
}

impl Period {
    /// `None` if the multiplier is zero or the period exceeds [`MAX_PERIOD_MICROS`].
    pub fn new(unit: Unit, multiplier: u32) -> Option<Self> {
        let multiplier = NonZeroU32::new(multiplier)?;
        let micros = unit.micros().checked_mul(multiplier.get().into())?;
        (micros <= MAX_PERIOD_MICROS).then_some(Self { unit, multiplier })
    }

    pub fn unit(self) -> Unit {
        self.unit
    }

    pub fn multiplier(self) -> u32 {
        self.multiplier.get()
    }

    pub fn micros(self) -> u64 {
        self.unit.micros() * u64::from(self.multiplier())
    }

    pub fn boundaries(self) -> Boundaries {
        /// 1970 began on a Thursday, and weeks begin on Monday.
        const DAYS_SINCE_MONDAY: u64 = 3;
        let multiplier = u64::from(self.multiplier());
        let seconds = self.unit.seconds() * multiplier;
        match self.unit {
            Unit::Month => Boundaries::Months(multiplier),
            Unit::Year => Boundaries::Months(12 * multiplier),
            Unit::Week => Boundaries::Fixed { seconds, lead: DAYS_SINCE_MONDAY * Unit::Day.seconds() },
            _ => Boundaries::Fixed { seconds, lead: 0 },
        }
    }

    /// The first boundary after `unix_seconds`.
    pub fn next_boundary(self, unix_seconds: u64) -> u64 {
        match self.boundaries() {
            Boundaries::Fixed { seconds, lead } => unix_seconds + seconds - (unix_seconds + lead) % seconds,
            Boundaries::Months(months) => next_month_boundary(unix_seconds, months).unwrap_or(u64::MAX),
        }
    }
}

/// `None` past the calendar's end, the year 9999.
fn next_month_boundary(unix_seconds: u64, months: u64) -> Option<u64> {
    let today = Offset::UTC.to_datetime(Timestamp::from_second(unix_seconds.try_into().ok()?).ok()?);
    let elapsed = u64::try_from((i64::from(today.year()) - 1970) * 12 + i64::from(today.month()) - 1).ok()?;
    let next = elapsed + months - elapsed % months;
    let first_day = Date::new((1970 + next / 12).try_into().ok()?, (next % 12 + 1) as i8, 1).ok()?;
    Offset::UTC.to_timestamp(first_day.into()).ok()?.as_second().try_into().ok()
}

impl From<Unit> for Period {
    fn from(unit: Unit) -> Self {
        Self { unit, multiplier: NonZeroU32::MIN }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.multiplier() {
            1 => f.write_str(self.unit.name()),
            several => write!(f, "{several} {}s", self.unit.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_end_on_utc_calendar_boundaries() {
        let unix = |text: &str| text.parse::<Timestamp>().unwrap().as_second() as u64;
        for (unit, multiplier, now, expected) in [
            (Unit::Second, 1, "2027-01-02T10:07:09Z", "2027-01-02T10:07:10Z"),
            (Unit::Minute, 5, "2027-01-02T10:07:09Z", "2027-01-02T10:10:00Z"),
            (Unit::Day, 1, "2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z"),
            (Unit::Week, 1, "2027-01-02T10:07:09Z", "2027-01-04T00:00:00Z"),
            (Unit::Month, 1, "2028-02-29T23:59:59Z", "2028-03-01T00:00:00Z"),
            (Unit::Month, 1, "2027-12-01T00:00:00Z", "2028-01-01T00:00:00Z"),
            (Unit::Month, 3, "2027-05-20T00:00:00Z", "2027-07-01T00:00:00Z"),
            (Unit::Year, 1, "2028-12-31T12:00:00Z", "2029-01-01T00:00:00Z"),
        ] {
            let period = Period::new(unit, multiplier).unwrap();
            assert_eq!(period.next_boundary(unix(now)), unix(expected), "{period} at {now}");
        }
    }

    #[test]
    fn a_rate_is_told_in_its_written_unit_or_the_smallest_that_makes_it_whole() {
        for (tokens, seconds, written, expected) in [
            (120, 60, Some(Unit::Minute), "120 per minute"),
            (120, 60, None, "2 per second"),
            (1, 2, Some(Unit::Second), "30 per minute"),
            (100, 300, Some(Unit::Minute), "20 per minute"),
            (7, 300, Some(Unit::Minute), "84 per hour"),
            (3, 11, Some(Unit::Second), "3 per 11 seconds"),
            (0, 60, Some(Unit::Minute), "0 per minute"),
        ] {
            let rate = Rate::new(tokens, seconds * 1_000_000).unwrap();
            assert_eq!(rate.quota(written).to_string(), expected);
        }
    }
}
