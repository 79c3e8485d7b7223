//! When a job fires.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;

use super::{Crontab, Invalid, Moment, Span, fingerprint, invalid, serde_as_text};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Schedule {
    #[default]
    Manual,
    Cron(Box<Crontab>),
    Every(Span),
    /// Once for each boot of the host.
    Reboot,
}

impl Schedule {
    /// The first fire time after `after`. An interval counts from the epoch, so it cannot drift,
    /// with an offset taken from the job's name, so that jobs with one interval do not start together.
    pub fn next(&self, after: Moment, zone: &TimeZone, job: &str) -> Option<Moment> {
        match self {
            Self::Manual | Self::Reboot => None,
            Self::Cron(crontab) => crontab.next(after.timestamp(), zone).map(Moment::from),
            Self::Every(span) => {
                let interval = span.0.as_millis() as i64;
                let offset = if job.is_empty() { 0 } else { i64::from_str_radix(&fingerprint(job)[..12], 16).ok()? };
                Some(Moment(after.0 + interval - (after.0 - offset).rem_euclid(interval)))
            }
        }
    }

    /// Every fire time after `after`, in order.
    pub fn times<'a>(&'a self, after: Moment, zone: &'a TimeZone, job: &'a str) -> impl Iterator<Item = Moment> + 'a {
        std::iter::successors(self.next(after, zone, job), move |last| self.next(*last, zone, job))
    }

    /// Of the fire time `first` and those after it up to `until`: how many there are, and the last `kept` of them.
    pub fn latest(&self, first: Moment, until: Moment, zone: &TimeZone, kept: usize) -> (u64, Vec<Moment>) {
        if let Self::Every(span) = self {
            let interval = span.0.as_millis() as i64;
            let count = ((until.0 - first.0).div_euclid(interval) + 1).max(0);
            let times = ((count - kept as i64).max(0)..count).map(|ordinal| Moment(first.0 + ordinal * interval));
            return (count as u64, times.collect());
        }
        let (mut count, mut times) = (0, VecDeque::new());
        for time in std::iter::once(first).chain(self.times(first, zone, "")).take_while(|time| *time <= until) {
            count += 1;
            times.push_back(time);
            times.drain(..times.len().saturating_sub(kept));
        }
        (count, times.into())
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Manual => "only when triggered".to_owned(),
            Self::Cron(crontab) => crontab.describe(),
            Self::Every(_) => self.to_string(),
            Self::Reboot => "once for each boot of this host".to_owned(),
        }
    }
}

impl FromStr for Schedule {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        if let Some(interval) = lower.trim_start_matches('@').strip_prefix("every") {
            let span: Span = interval.parse()?;
            if span < Span::seconds(1) {
                invalid!("the shortest interval is 1s");
            }
            return Ok(Self::Every(span));
        }
        Ok(match lower.as_str() {
            "" | "manual" => Self::Manual,
            "@reboot" => Self::Reboot,
            _ => Self::Cron(Box::new(Crontab::parse(text.trim())?)),
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manual => out.write_str("manual"),
            Self::Cron(crontab) => out.write_str(&crontab.text),
            Self::Every(span) => write!(out, "every {span}"),
            Self::Reboot => out.write_str("@reboot"),
        }
    }
}

serde_as_text!(Schedule);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_keeps_its_beat_however_late_it_is_asked() {
        let schedule: Schedule = "every 7s".parse().unwrap();
        let first = schedule.next(Moment(1_700_000_000_123), &TimeZone::UTC, "job").unwrap();
        for lateness in [0, 1, 6999] {
            assert_eq!(schedule.next(Moment(first.0 + lateness), &TimeZone::UTC, "job"), Some(Moment(first.0 + 7000)));
        }
    }
}
