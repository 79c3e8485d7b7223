//! Lengths of time as people type them: `90s`, `1h30min`, `70d`, `6mo`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;

use super::errors::{Invalid, invalid};
use super::serde_as_text;

const DAY_MS: u64 = 86_400_000;
const LONGEST_MS: u64 = 100 * 366 * DAY_MS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    fn parse(text: &str) -> Result<Self, Invalid> {
        Ok(match text.to_lowercase().as_str() {
            "ms" => Self::Millisecond,
            "s" | "sec" | "second" | "seconds" => Self::Second,
            "min" | "minute" | "minutes" => Self::Minute,
            "h" | "hour" | "hours" => Self::Hour,
            "d" | "day" | "days" => Self::Day,
            "w" | "week" | "weeks" => Self::Week,
            "mo" | "month" | "months" => Self::Month,
            "y" | "year" | "years" => Self::Year,
            "m" => invalid!("'m' could mean minutes or months; write 'min' or 'mo'"),
            "" => invalid!("the number needs a unit: s, min, h, d, w, mo or y"),
            other => invalid!("{other:?} is not a unit; use s, min, h, d, w, mo or y"),
        })
    }

    fn symbol(self) -> &'static str {
        ["ms", "s", "min", "h", "d", "w", "mo", "y"][self as usize]
    }

    fn milliseconds(self) -> u64 {
        [1, 1000, 60_000, 3_600_000, DAY_MS, 7 * DAY_MS, 30 * DAY_MS, 365 * DAY_MS][self as usize]
    }
}

fn terms(text: &str) -> Result<Vec<(u64, Unit)>, Invalid> {
    let mut rest = text.trim();
    let mut terms = Vec::new();
    while !rest.is_empty() || terms.is_empty() {
        let (digits, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        if digits.is_empty() || tail.starts_with('.') {
            invalid!("{text:?} is not a length of time; write a whole number and a unit, such as 70d");
        }
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let count = digits.parse().unwrap_or(u64::MAX);
        let unit = Unit::parse(unit)?;
        if count.saturating_mul(unit.milliseconds()) > LONGEST_MS {
            invalid!("{text:?} is longer than 100 years");
        }
        terms.push((count, unit));
        rest = tail.trim_start();
    }
    Ok(terms)
}

/// An exact length of time. A month counts as 30 days and a year as 365.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Span {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim() == "0" {
            return Ok(Self::default());
        }
        let total = terms(text)?.iter().map(|(count, unit)| count * unit.milliseconds()).sum();
        Ok(Self(Duration::from_millis(total)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_millis() as u64;
        let unit = [Unit::Day, Unit::Hour, Unit::Minute, Unit::Second]
            .into_iter()
            .find(|unit| total.is_multiple_of(unit.milliseconds()) && (total > 0 || *unit == Unit::Second))
            .unwrap_or(Unit::Millisecond);
        write!(out, "{}{}", total / unit.milliseconds(), unit.symbol())
    }
}

serde_as_text!(Span);

/// How old a row must be. It keeps its unit, because the server counts months by the calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Age {
    pub count: u64,
    pub unit: Unit,
}

impl Age {
    /// With 30 days to a month, and 365 to a year.
    pub fn roughly(self) -> Duration {
        Duration::from_millis(self.count * self.unit.milliseconds())
    }

    /// Or less.
    pub fn is_half_of(self, other: Self) -> bool {
        self.roughly() * 2 <= other.roughly()
    }

    /// Whether it is the shorter whatever the calendar says.
    pub fn is_surely_below(self, other: Self) -> bool {
        let by_calendar =
            self.unit != other.unit && [self, other].iter().any(|age| matches!(age.unit, Unit::Month | Unit::Year));
        self.roughly() < other.roughly().mul_f64(if by_calendar { 0.9 } else { 1.0 })
    }

    fn on_calendar(self) -> Result<jiff::Span, jiff::Error> {
        let span = jiff::Span::new();
        let count = self.count as i64;
        match self.unit {
            Unit::Millisecond | Unit::Second => span.try_seconds(count),
            Unit::Minute => span.try_minutes(count),
            Unit::Hour => span.try_hours(count),
            Unit::Day => span.try_days(count),
            Unit::Week => span.try_weeks(count),
            Unit::Month => span.try_months(count),
            Unit::Year => span.try_years(count),
        }
    }

    pub fn after(self, time: DateTime) -> Result<DateTime, Invalid> {
        let later = self.on_calendar().and_then(|span| time.checked_add(span));
        later.map_err(|error| Invalid::new(format!("cannot go {self} ahead: {error}")))
    }

    pub fn before(self, time: DateTime) -> Result<DateTime, Invalid> {
        self.on_calendar()
            .and_then(|span| time.checked_sub(span))
            .map_err(|error| Invalid::new(format!("cannot go back {self}: {error}")))
    }
}

impl FromStr for Age {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match terms(text)?[..] {
            [(count, unit)] if unit != Unit::Millisecond => Ok(Self { count, unit }),
            _ => invalid!("an age is one number and one of s, min, h, d, w, mo or y, such as 70d"),
        }
    }
}

impl fmt::Display for Age {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.count, self.unit.symbol())
    }
}

serde_as_text!(Age);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_people_type_them() {
        for (typed, shown) in
            [("90s", "90s"), ("1h30min", "90min"), (" 2 Days ", "2d"), ("250ms", "250ms"), ("0", "0s")]
        {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn unclear_ages_are_refused_with_the_cause() {
        for (typed, cause) in [
            ("6m", "minutes or months"),
            ("6M", "minutes or months"),
            ("70", "needs a unit"),
            ("-7d", "whole number"),
            ("1.5d", "whole number"),
            ("", "whole number"),
            ("1d2h", "one number"),
            ("99999999999999999999999d", "100 years"),
        ] {
            let error = typed.parse::<Age>().unwrap_err().to_string();
            assert!(error.contains(cause), "{typed}: {error}");
        }
    }
}
