//! Reads counts, units, durations and rates exactly, with no floating point.

use std::time::Duration;

use super::spelling::closest;
use crate::limit::{MAX_COUNT, MAX_PERIOD_MICROS, Rate, Unit};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuantity {
    #[error("it cannot be negative; 0 denies everything, and `unlimited: true` allows everything")]
    Negative,
    #[error("write a whole number in digits, such as 1000 or 1_000")]
    NotACount,
    #[error("the point could mark decimals or thousands; leave out the point, or the zeros after the decimals")]
    AmbiguousPoint,
    #[error("it must be whole; for a fraction write a `rate`, such as 0.5/s")]
    Fraction,
    #[error("the largest count is {MAX_COUNT}; for no limit write `unlimited: true`")]
    TooLarge,
    #[error("write a count per duration, such as 10/s, 0.5/s, 100/5m or 1000/day")]
    NotARate,
    #[error("write a duration with its unit, such as 200ms or 1.5s")]
    NotADuration,
    #[error("a duration must be a whole number of microseconds, from 1 microsecond to 35 years")]
    DurationOutOfRange,
    #[error("it has too many digits to be kept exactly; round it")]
    TooPrecise,
    #[error("did you mean `{0}`?")]
    MisspelledUnit(&'static str),
    #[error("the units are second, minute, hour, day, week, month and year")]
    UnknownUnit,
    #[error("write the unit alone, and the number as `unit_multiplier`")]
    NumberInUnit,
}

/// A `rate`, with what its spelling adds to its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenRate {
    pub rate: Rate,
    /// Rounded up.
    pub count: u64,
    pub period_micros: u64,
    pub unit: Option<Unit>,
}

/// `digits / scale`, where `scale` is a power of ten.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    /// Takes exponents too, because Helm writes a million as `1e+06`.
    fn parse(text: &str, otherwise: BadQuantity) -> Result<Self, BadQuantity> {
        let text = text.trim().replace('_', "");
        if text.starts_with('-') {
            return Err(BadQuantity::Negative);
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let mantissa = mantissa.strip_prefix('+').unwrap_or(mantissa);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let exponent = exponent.parse::<i16>().ok().filter(|_| is_number).ok_or(otherwise)?;
        let shift = i64::from(exponent) - fraction.len() as i64;
        let power = |exponent: i64| 10u128.checked_pow(exponent.max(0).try_into().ok()?);
        let scale = power(-shift).ok_or(BadQuantity::TooPrecise)?;
        let digits =
            digits.parse::<u128>().ok().zip(power(shift)).and_then(|(digits, power)| digits.checked_mul(power));
        Ok(Self { digits: digits.ok_or(BadQuantity::TooLarge)?, scale })
    }

    fn rounded_up(self) -> Result<u64, BadQuantity> {
        let whole = u64::try_from(self.digits.div_ceil(self.scale));
        whole.ok().filter(|whole| *whole <= MAX_COUNT).ok_or(BadQuantity::TooLarge)
    }
}

pub fn count(text: &str) -> Result<u64, BadQuantity> {
    let number = Decimal::parse(text, BadQuantity::NotACount)?;
    // In much of the world 5.000 is five thousand.
    if number.scale == 1000 {
        return Err(BadQuantity::NotACount);
    }
    if !number.digits.is_multiple_of(number.scale) {
        return Err(BadQuantity::Fraction);
    }
    number.rounded_up()
}

/// `None` for the ways in which generated files say that there is no unit.
pub fn unit(text: &str) -> Result<Option<Unit>, BadQuantity> {
    let word = text.trim().to_lowercase();
    Ok(Some(match word.as_str() {
        "" | "unknown" => return Ok(None),
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Second,
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Minute,
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Hour,
        "d" | "day" | "days" => Unit::Day,
        "w" | "wk" | "week" | "weeks" => Unit::Week,
        "mo" | "month" | "months" => Unit::Month,
        "y" | "yr" | "year" | "years" => Unit::Year,
        _ if word.starts_with(|c: char| c.is_ascii_digit()) => return Err(BadQuantity::NumberInUnit),
        _ => {
            // `milliseconds` is no slip for `second`.
            let meant = closest(&word, Unit::ALL.map(Unit::name)).filter(|meant| word.len() <= meant.len() + 2);
            return Err(meant.map_or(BadQuantity::UnknownUnit, BadQuantity::MisspelledUnit));
        }
    }))
}

/// Reads the likes of `5m`, `1.5 hours` and `1h30m` as microseconds, with the last unit named.
fn duration(text: &str) -> Result<(u64, Option<Unit>), BadQuantity> {
    let (mut total, mut last_unit, mut rest) = (0u64, None, text.trim());
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or(BadQuantity::NotADuration)?);
        let (word, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let number = Decimal::parse(number, BadQuantity::NotADuration).map_err(|_| BadQuantity::NotADuration)?;
        let (micros, named) = match word.to_lowercase().as_str() {
            "us" | "µs" | "microsecond" | "microseconds" => (1, None),
            "ms" | "millisecond" | "milliseconds" => (1000, None),
            _ => unit(word)?.map(|unit| (unit.micros(), Some(unit))).ok_or(BadQuantity::UnknownUnit)?,
        };
        let scaled = number.digits.checked_mul(micros.into()).filter(|scaled| scaled.is_multiple_of(number.scale));
        let sum = scaled.and_then(|scaled| total.checked_add((scaled / number.scale).try_into().ok()?));
        total = sum.filter(|sum| *sum <= MAX_PERIOD_MICROS).ok_or(BadQuantity::DurationOutOfRange)?;
        (last_unit, rest) = (named, tail.trim_start());
    }
    Ok((total, last_unit))
}

pub fn delay(text: &str) -> Result<Duration, BadQuantity> {
    Ok(Duration::from_micros(if text == "0" { 0 } else { duration(text)?.0 }))
}

pub fn rate(text: &str) -> Result<WrittenRate, BadQuantity> {
    let text = text.to_lowercase();
    let (tokens, period) = text.split_once('/').or_else(|| text.split_once(" per ")).unwrap_or((&text, "s"));
    let tokens = Decimal::parse(tokens, BadQuantity::NotARate)?;
    // In much of the world 2.500 is thousands, and nobody needs its last zero for two and a half.
    if tokens.scale == 1000 && tokens.digits >= 1000 && tokens.digits.is_multiple_of(10) {
        return Err(BadQuantity::AmbiguousPoint);
    }
    let count = tokens.rounded_up()?;
    let (period_micros, unit) = match period.trim() {
        "" => return Err(BadQuantity::NotARate),
        word if word.starts_with(char::is_alphabetic) => duration(&format!("1{word}"))?,
        period => duration(period)?,
    };
    if period_micros == 0 {
        return Err(BadQuantity::DurationOutOfRange);
    }
    let rate = tokens.scale.checked_mul(period_micros.into()).and_then(|micros| Rate::new(tokens.digits, micros));
    Ok(WrittenRate { rate: rate.ok_or(BadQuantity::TooPrecise)?, count, period_micros, unit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_exact_however_they_are_spelled() {
        const SECOND: u128 = 1_000_000;
        for (text, tokens, micros, default_burst) in [
            ("10", 10, SECOND, 10),
            ("10/s", 10, SECOND, 10),
            ("0.5/second", 1, 2 * SECOND, 1),
            ("0.250/s", 1, 4 * SECOND, 1),
            ("1.125/s", 9, 8 * SECOND, 2),
            ("2.1/S", 21, 10 * SECOND, 3),
            ("100/5m", 100, 300 * SECOND, 100),
            ("100 per 5 minutes", 100, 300 * SECOND, 100),
            (" 1_000 / Day ", 1000, 86_400 * SECOND, 1000),
            ("9/1h30m", 9, 5400 * SECOND, 9),
            ("9/1.5 hours", 9, 5400 * SECOND, 9),
            ("1/250ms", 4, SECOND, 1),
            ("1/year", 1, 365 * 86_400 * SECOND, 1),
            ("1e+09/s", 1000, 1, 1_000_000_000),
            ("0", 0, SECOND, 0),
        ] {
            let read = rate(text).unwrap();
            assert_eq!((Some(read.rate), read.count), (Rate::new(tokens, micros), default_burst), "{text}");
        }
    }

    #[test]
    fn a_bad_rate_names_its_fault() {
        for (text, fault) in [
            ("", BadQuantity::NotARate),
            ("10/", BadQuantity::NotARate),
            ("1,000/s", BadQuantity::NotARate),
            ("10.000/day", BadQuantity::AmbiguousPoint),
            ("2.500/day", BadQuantity::AmbiguousPoint),
            ("-1/s", BadQuantity::Negative),
            ("10/60", BadQuantity::NotADuration),
            ("10/0s", BadQuantity::DurationOutOfRange),
            ("10/40y", BadQuantity::DurationOutOfRange),
            ("10/minuet", BadQuantity::MisspelledUnit("minute")),
            ("10/fortnight", BadQuantity::UnknownUnit),
            ("1e400/s", BadQuantity::TooLarge),
            ("0.33333333333333333/s", BadQuantity::TooPrecise),
        ] {
            assert_eq!(rate(text), Err(fault), "{text}");
        }
    }

    #[test]
    fn counts_are_whole_and_unambiguous() {
        for (text, expected) in [
            ("30", Ok(30)),
            ("030", Ok(30)),
            ("30.0", Ok(30)),
            ("1.5e+06", Ok(1_500_000)),
            ("1.234e+06", Ok(1_234_000)),
            ("9007199254740992", Ok(MAX_COUNT)),
            ("9007199254740993", Err(BadQuantity::TooLarge)),
            ("-5", Err(BadQuantity::Negative)),
            ("2.5", Err(BadQuantity::Fraction)),
            ("5.000", Err(BadQuantity::NotACount)),
            ("5,000", Err(BadQuantity::NotACount)),
        ] {
            assert_eq!(count(text), expected, "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(1_024))]

        #[test]
        fn any_text_is_refused_or_gives_a_limit_that_can_be_counted(
            text in "[-+ ]?[0-9]{0,22}([.,_][0-9]{0,22})?(e[-+]?[0-9]{1,3})?( ?(/|per) ?[0-9.]{0,12} ?(s|ms|m|h|Day|months|year|é)?)?|.{0,12}",
        ) {
            assert!(!count(&text).is_ok_and(|count| count > MAX_COUNT));
            _ = (delay(&text), unit(&text));
            if let Ok(written) = rate(&text) {
                assert!(written.count <= MAX_COUNT);
                assert_eq!(written.rate.tokens() == 0, written.count == 0);
                assert!(written.rate.quota(written.unit).period.micros() > 0);
            }
        }
    }
}
