//! A month or a year that has an archive table of its own.

use std::fmt;

use clap::ValueEnum;
use jiff::civil::{Date, date};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Month,
    Year,
}

impl Per {
    pub fn name(self) -> &'static str {
        if self == Self::Month { "month" } else { "year" }
    }
}

/// Shown as the end of its table's name: `202601` or `2026`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    year: i16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    month: Option<i8>,
}

impl Period {
    fn new(year: i16, month: Option<i8>) -> Option<Self> {
        ((1..9999).contains(&year) && month.is_none_or(|month| (1..=12).contains(&month)))
            .then_some(Self { year, month })
    }

    /// The period whose range holds a date that starts with `YYYYMMDD` or `YYYY-MM-DD`.
    pub fn holding(text: &str, per: Per) -> Option<Self> {
        let digits: String = text.chars().take(10).filter(|c| *c != '-').collect();
        let number = |from: usize, to: usize| digits.get(from..to)?.parse::<u16>().ok().map(i32::from);
        let year = number(0, 4)?;
        let month = number(4, 6).filter(|month| *month <= 12)?;
        let day = number(6, 8)?;
        // MySQL's day 00 and month 00 sort before the first, and so into the month before.
        let months = year * 12 + if month == 0 { -1 } else { month - 1 - i32::from(day == 0) };
        let month = (per == Per::Month).then_some((months % 12 + 1) as i8);
        if !text.ends_with("BC") { Self::new((months / 12) as i16, month) } else { None }
    }

    /// Splits a name such as `orders_202601`.
    pub fn of_table(name: &str) -> Option<(&str, Self)> {
        let (base, digits) =
            name.rsplit_once('_').filter(|(_, digits)| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
        let month = match digits.len() {
            4 => None,
            6 => Some(digits[4..].parse().ok()?),
            _ => return None,
        };
        Some((base, Self::new(digits[..4].parse().ok()?, month)?))
    }

    pub fn table(self, base: &str) -> String {
        format!("{base}_{self}")
    }

    pub fn per(self) -> Per {
        if self.month.is_some() { Per::Month } else { Per::Year }
    }

    pub fn start(self) -> Date {
        date(self.year, self.month.unwrap_or(1), 1)
    }

    /// The first day after it.
    pub fn end(self) -> Date {
        match self.month {
            Some(month) if month < 12 => date(self.year, month + 1, 1),
            _ => date(self.year + 1, 1, 1),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:04}", self.year)?;
        self.month.map_or(Ok(()), |month| write!(out, "{month:02}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_falls_in_the_period_whose_range_holds_it() {
        for (text, expected) in [
            ("2025-12-31 23:59:59.999999", Some("202512")),
            ("20260101", Some("202601")),
            ("2026-03-00", Some("202602")),
            ("2026-00-15", Some("202512")),
            ("0044-03-15 BC", None),
            ("2026-13-01", None),
            ("soon", None),
        ] {
            assert_eq!(
                Period::holding(text, Per::Month).map(|period| period.to_string()).as_deref(),
                expected,
                "{text}"
            );
        }
        let year = Period::holding("2026-01-00", Per::Year).unwrap();
        assert_eq!((Period::of_table(&year.table("a_b")), year.end()), (Some(("a_b", year)), date(2026, 1, 1)));
        assert_eq!(["t_202613", "t_07", "t_all", "2026"].map(Period::of_table), [None; 4]);
    }
}
