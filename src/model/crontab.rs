//! Crontab expressions with Linux's meaning.
//!
//! The `cron` crate expands each field into its set. It numbers weekdays differently, needs both
//! day fields to match and mishandles clock changes, so the dates are walked here.

use cron::TimeUnitSpec;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::errors::{Invalid, invalid};
use super::text::fingerprint;

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
/// 29 February falls on a given weekday at least this often, even across the year 2100.
const SEARCH_DAYS: usize = 41 * 366;

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    words: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { name: "minute", first: 0, last: 59, words: &[] },
    Field { name: "hour", first: 0, last: 23, words: &[] },
    Field { name: "day of month", first: 1, last: 31, words: &[] },
    Field { name: "month", first: 1, last: 12, words: &MONTHS },
    Field { name: "day of week", first: 0, last: 7, words: &WEEKDAYS },
];

impl Field {
    fn number(&self, text: &str) -> Result<u32, Invalid> {
        let word = self.words.iter().position(|word| word.eq_ignore_ascii_case(text));
        word.map(|index| index as u32 + self.first)
            .or_else(|| if !text.starts_with('+') { text.parse().ok() } else { None })
            .filter(|number| (self.first..=self.last).contains(number))
            .ok_or_else(|| {
                Invalid::new(format!("{text:?} is not a {}; use {} to {}", self.name, self.first, self.last))
            })
    }

    /// Respells a field as numeric ranges, which the crate's minute field can expand for any of the five.
    fn values(&self, text: &str) -> Result<Vec<i8>, Invalid> {
        let mut ranges = Vec::new();
        for item in text.split(',') {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let (low, high) = match range.split_once('-') {
                _ if range == "*" => (self.first, self.last),
                Some((low, high)) => (self.number(low)?, self.number(high)?),
                None if step.is_some() => (self.number(range)?, self.last),
                None => (self.number(range)?, self.number(range)?),
            };
            // Sunday is also 7, so that `mon-sun` runs forwards.
            let high = if self.words == WEEKDAYS && high == 0 && low > 0 { self.last } else { high };
            if low > high {
                invalid!("the {} range {range:?} runs backwards; write it as two ranges", self.name);
            }
            ranges.push(match step.map_or(Ok(1), str::parse::<u32>) {
                Ok(0) | Err(_) => invalid!("the step in {item:?} must be a number above 0"),
                Ok(step) if step > high - low => low.to_string(),
                Ok(step) => format!("{low}-{high}/{step}"),
            });
        }
        let expanded: cron::Schedule = format!("0 {} * * * *", ranges.join(","))
            .parse()
            .map_err(|_| Invalid::new(format!("{text:?} is not a valid {} field", self.name)))?;
        Ok(expanded.minutes().iter().map(|value| value as i8).collect())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Crontab {
    pub text: String,
    minutes: Vec<i8>,
    hours: Vec<i8>,
    days: Vec<i8>,
    months: Vec<i8>,
    weekdays: Vec<i8>,
    either_day: bool,
    /// Such a job runs once on a day when the clocks change; a wildcard job follows the clock.
    fixed_time: bool,
}

impl Crontab {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let crontab = Self::read(text)?;
        if !crontab.has_a_day() {
            invalid!("{text:?} never fires: none of its months has that day");
        }
        Ok(crontab)
    }

    /// Whether `text` is well formed and names only dates such as 30 February.
    pub fn never_fires(text: &str) -> bool {
        Self::read(text).is_ok_and(|crontab| !crontab.has_a_day())
    }

    /// Puts one of its values, picked by `seed`, in the place of each of cronie's ranges such as `10~20`.
    pub fn without_random_ranges(text: &str, seed: &str) -> Result<String, Invalid> {
        if !text.contains('~') {
            return Ok(text.to_owned());
        }
        let picked = |field: &Field, item: &str| {
            let Some((low, high)) = item.split_once('~') else { return Ok(item.to_owned()) };
            let end = |text: &str, usual: u32| if text.is_empty() { Ok(usual) } else { field.number(text) };
            let (low, high) = (end(low, field.first)?, end(high, field.last)?);
            if low > high {
                invalid!("the {} range {item:?} runs backwards", field.name);
            }
            let chance = u32::from_str_radix(&fingerprint(&format!("{seed} {} {item}", field.name))[..8], 16);
            Ok((low + chance.unwrap_or(0) % (high - low + 1)).to_string())
        };
        let fields = FIELDS.iter().zip(text.split_whitespace()).map(|(field, text)| {
            Ok(text.split(',').map(|item| picked(field, item)).collect::<Result<Vec<_>, Invalid>>()?.join(","))
        });
        Ok(fields.collect::<Result<Vec<_>, Invalid>>()?.join(" "))
    }

    fn has_a_day(&self) -> bool {
        let in_a_leap_year = |month: &i8| Date::new(2000, *month, self.days[0]).is_ok();
        self.either_day || self.months.iter().any(in_a_leap_year)
    }

    fn read(text: &str) -> Result<Self, Invalid> {
        let expanded = match text.to_lowercase().as_str() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            name if name.starts_with('@') => {
                invalid!("{text:?} is not one of @hourly, @daily, @midnight, @weekly, @monthly, @yearly and @reboot")
            }
            _ => text,
        };
        let parts: Vec<&str> = expanded.split_whitespace().collect();
        let extra = match parts[..] {
            [_, _, _, _, _, _, _] => Some("a seconds field first and a year field last"),
            [_, _, _, _, _, last] if last.len() >= 4 && last.starts_with("20") => Some("a year field last"),
            [_, _, _, _, _, _] => Some("a sixth field, as for seconds"),
            _ => None,
        };
        if let Some(extra) = extra {
            invalid!("{text:?} has {extra}; keep only the five fields minute hour day month weekday, with * for ?");
        }
        let [minute, hour, day, month, weekday] = parts[..] else {
            invalid!(
                "a schedule has five fields (minute hour day month weekday), or reads \"every 30s\"; {text:?} has {}",
                parts.len()
            );
        };
        let mut weekdays: Vec<i8> = FIELDS[4].values(weekday)?.iter().map(|day| day % 7).collect();
        weekdays.sort_unstable();
        weekdays.dedup();
        Ok(Self {
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            minutes: FIELDS[0].values(minute)?,
            hours: FIELDS[1].values(hour)?,
            days: FIELDS[2].values(day)?,
            months: FIELDS[3].values(month)?,
            weekdays,
            either_day: !day.starts_with('*') && !weekday.starts_with('*'),
            fixed_time: !minute.starts_with('*') && !hour.starts_with('*'),
        })
    }

    fn fires_on(&self, date: Date) -> bool {
        let day = self.days.contains(&date.day());
        let weekday = self.weekdays.contains(&date.weekday().to_sunday_zero_offset());
        self.months.contains(&date.month()) && if self.either_day { day || weekday } else { day && weekday }
    }

    fn instants(&self, wall: DateTime, zone: &TimeZone) -> [Option<Timestamp>; 2] {
        match zone.to_ambiguous_timestamp(wall).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset.to_timestamp(wall).ok(), None],
            AmbiguousOffset::Fold { before, after } => {
                [before.to_timestamp(wall).ok(), if !self.fixed_time { after.to_timestamp(wall).ok() } else { None }]
            }
            AmbiguousOffset::Gap { after, .. } => {
                let before_gap = if self.fixed_time { after.to_timestamp(wall).ok() } else { None };
                [before_gap.and_then(|start| zone.following(start).next()).map(|change| change.timestamp()), None]
            }
        }
    }

    /// The first fire time strictly after `after`.
    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        // Around a clock change, wall times are not in the order of their instants.
        let reach = SignedDuration::from_hours(3);
        let steady = zone.to_offset(after.checked_sub(reach).ok()?) == zone.to_offset(after.checked_add(reach).ok()?);
        let slack = if steady { SignedDuration::ZERO } else { reach };
        let from = zone.to_datetime(after).checked_sub(slack).ok()?;
        let dates = std::iter::successors(Some(from.date()), |date| date.tomorrow().ok());
        let mut best: Option<Timestamp> = None;
        for date in dates.take(SEARCH_DAYS).filter(|date| self.fires_on(*date)) {
            for hour in self.hours.iter().filter(|hour| date > from.date() || **hour >= from.hour()) {
                for minute in &self.minutes {
                    let wall = date.at(*hour, *minute, 0, 0);
                    if wall < from {
                        continue;
                    }
                    let instants = self.instants(wall, zone);
                    best = instants.into_iter().flatten().filter(|instant| *instant > after).chain(best).min();
                    if instants[0].is_some_and(|first| first > after) {
                        return best;
                    }
                }
            }
        }
        best
    }

    /// The meaning in words, such as "at 02:30 on Mon-Fri".
    pub fn describe(&self) -> String {
        let number = |value: i8| value.to_string();
        let mut words = if self.minutes.len() * self.hours.len() <= 4 {
            let hours = self.hours.iter();
            let times = hours.flat_map(|hour| self.minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}")));
            format!("at {}", times.collect::<Vec<_>>().join(", "))
        } else {
            let minutes = match even_step(&self.minutes, 60) {
                Some(1) => "every minute".to_owned(),
                Some(step) => format!("every {step} minutes"),
                None => format!("at minute {}", ranges(&self.minutes, number)),
            };
            match even_step(&self.hours, 24) {
                Some(1) if minutes.starts_with("every") => minutes,
                Some(1) => format!("{minutes} of every hour"),
                Some(step) if minutes.starts_with("at") => format!("every {step} hours {minutes}"),
                _ => format!("{minutes} of hour {}", ranges(&self.hours, number)),
            }
        };
        let days = format!("day {}", ranges(&self.days, number));
        let weekdays = ranges(&self.weekdays, |day| WEEKDAYS[day as usize].to_owned());
        words += &match (self.days.len() == 31, self.weekdays.len() == 7, self.either_day) {
            (true, true, _) | (true, _, true) | (_, true, true) => ", every day".to_owned(),
            (true, false, false) => format!(" on {weekdays}"),
            (false, true, false) => format!(" on {days}"),
            (false, false, true) => format!(" on {days} and on every {weekdays}"),
            (false, false, false) => format!(" on {days} if it is {weekdays}"),
        };
        if self.months.len() < 12 {
            words += &format!(" in {}", ranges(&self.months, |month| MONTHS[month as usize - 1].to_owned()));
        }
        words
    }
}

/// The step, when the values divide the whole cycle evenly from zero.
fn even_step(values: &[i8], cycle: usize) -> Option<usize> {
    let step = usize::try_from(*values.get(1)?).ok()?;
    (step * values.len() == cycle && values.iter().enumerate().all(|(i, value)| *value as usize == i * step))
        .then_some(step)
}

fn ranges(values: &[i8], name: impl Fn(i8) -> String) -> String {
    let runs = values.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{}-{}", name(*first), name(*last)),
        _ => run.iter().map(|value| name(*value)).collect::<Vec<_>>().join(", "),
    });
    runs.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_linux_on_the_whole_table() {
        let table = include_str!("../../tests/cron-table.tsv");
        let cases: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
        assert_eq!(cases.len(), 1200);
        for case in cases {
            let crontab = Crontab::parse(case[0]).unwrap_or_else(|error| panic!("{case:?}: {error}"));
            let zone = TimeZone::get(case[1]).unwrap();
            let mut after: Timestamp = case[2].parse().unwrap();
            for expected in case[3].split(' ') {
                after = crontab.next(after, &zone).unwrap();
                assert_eq!(after, expected.parse().unwrap(), "{case:?}");
            }
        }
    }

    #[test]
    fn bad_expressions_name_their_cause() {
        for (text, cause) in [
            ("0 0 30 2 *", "never fires"),
            ("0 0 0 * * *", "five fields"),
            ("0 0 12 * * ? 2030", "year field"),
            ("60 * * * *", "not a minute"),
            ("*/0 * * * *", "above 0"),
            ("0 22-2 * * *", "backwards"),
            ("0 0 * * 8", "day of week"),
            ("1,,2 * * * *", "not a minute"),
        ] {
            let error = Crontab::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn says_its_meaning_in_words() {
        for (text, words) in [
            ("30 2 * * *", "at 02:30, every day"),
            ("*/15 9-17 * * 1-5", "every 15 minutes of hour 9-17 on Mon-Fri"),
            ("0 4 1 jan 7", "at 04:00 on day 1 and on every Sun in Jan"),
            ("0 4 * * fri-sun", "at 04:00 on Sun, Fri, Sat"),
            ("@hourly", "at minute 0 of every hour, every day"),
        ] {
            assert_eq!(Crontab::parse(text).unwrap().describe(), words);
        }
    }
}
