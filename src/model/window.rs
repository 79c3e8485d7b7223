//! The hours of the day in which a job may run.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::{Invalid, Moment, invalid, serde_as_text};

/// It runs past midnight when it ends earlier than it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    start: Time,
    end: Time,
}

impl Window {
    /// Why a run is skipped.
    pub fn as_reason(&self) -> String {
        format!("outside its window, {self}")
    }

    /// So many times of day, evenly apart. The first is its start, and the last leaves an equal share before its end.
    pub fn spread(&self, times: usize) -> Vec<Time> {
        let minutes = self.end.duration_since(self.start).as_mins().rem_euclid(24 * 60);
        let at =
            |nth: usize| self.start.wrapping_add(jiff::SignedDuration::from_mins(minutes * nth as i64 / times as i64));
        (0..times).map(at).collect()
    }

    /// When the window closes, or `None` if it is not open at `now`.
    pub fn closes(&self, now: Moment, zone: &TimeZone) -> Option<Moment> {
        let wall = now.in_zone(zone).datetime();
        let started = wall.time() >= self.start;
        let before_end = wall.time() < self.end;
        let open = if self.start < self.end { started && before_end } else { started || before_end };
        let date = if before_end { wall.date() } else { wall.date().tomorrow().ok()? };
        let end = zone.to_ambiguous_timestamp(date.to_datetime(self.end));
        // In an hour that the clocks repeat, the end may have passed once already.
        let ends = [end.compatible().ok()?, end.later().ok()?];
        ends.into_iter().map(Moment::from).find(|end| open && *end > now)
    }
}

impl FromStr for Window {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = |part: &str| match part.trim() {
            "24:00" => Some(Time::midnight()),
            part => Time::strptime("%H:%M", part).or_else(|_| Time::strptime("%H:%M:%S", part)).ok(),
        };
        let parts = text.split_once(['-', '–']).or_else(|| text.split_once(" to "));
        match parts.map(|(start, end)| (time(start), time(end))) {
            Some((Some(start), Some(end))) if start != end => Ok(Self { start, end }),
            _ => invalid!("{text:?} is not a window; write two different times, such as 01:00-05:30"),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |time: Time| time.strftime(if time.second() == 0 { "%H:%M" } else { "%H:%M:%S" }).to_string();
        write!(out, "{}-{}", show(self.start), show(self.end))
    }
}

serde_as_text!(Window);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_cross_midnight() {
        let window: Window = "22:00 to 5:30".parse().unwrap();
        let closes = |now: &str| window.closes(now.parse().unwrap(), &TimeZone::UTC).map(|end| end.to_string());
        assert_eq!(closes("2026-01-01T22:00:00Z").unwrap(), "2026-01-02T05:30:00.000Z");
        assert_eq!(closes("2026-01-02T05:29:59Z").unwrap(), "2026-01-02T05:30:00.000Z");
        assert_eq!(closes("2026-01-02T05:30:00Z"), None);
    }
}
