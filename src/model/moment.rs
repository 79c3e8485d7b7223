//! An instant, to the millisecond.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::errors::Invalid;
use super::{Span, serde_as_text};

/// The time of this host's boot by a shared store's clock, or 0 where the host's own clock counts.
static BOOT_BY_STORE: AtomicI64 = AtomicI64::new(0);

/// It counts the time for which the host was suspended, and no one can set it.
pub fn since_boot() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).unwrap_or_default()
}

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub i64);

impl Moment {
    pub fn now() -> Self {
        match BOOT_BY_STORE.load(Ordering::Relaxed) {
            0 => Timestamp::now().into(),
            boot => Self(boot) + since_boot(),
        }
    }

    /// Goes by a store that has answered `time` to a question from `asked` after the boot. A clock that agrees with that is left alone.
    pub fn follow(time: Self, asked: Duration) {
        let possible = (time - since_boot()).0 - 1..=(time - asked).0 + 1;
        let boot = BOOT_BY_STORE.load(Ordering::Relaxed);
        if !possible.contains(&boot) {
            BOOT_BY_STORE.store(possible.start().midpoint(*possible.end()), Ordering::Relaxed);
        }
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }

    pub fn in_zone(self, zone: &TimeZone) -> ZonedDateTime {
        self.timestamp().to_zoned_datetime(zone.clone())
    }

    /// The host's wall-clock time, to the second.
    pub fn local(self) -> String {
        self.in_zone(&TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// Zero when `earlier` is in fact later, as after a clock step.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    /// As [`Self::parse_in`], or a length of time such as 12h, which `from_now` counts one way or the other.
    pub fn parse_relative(text: &str, zone: &TimeZone, from_now: fn(Self, Duration) -> Self) -> Result<Self, Invalid> {
        let is_length =
            text.trim_end().ends_with(|last: char| last.is_ascii_alphabetic()) && !text.contains(['-', ':']);
        if is_length && text.starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(from_now(Self::now(), text.parse::<Span>()?.0));
        }
        Self::parse_in(text, zone).map_err(|fault| Invalid::new(format!("{}, or a length such as 12h", fault.message)))
    }

    /// A time, or how long ago it was.
    pub fn parse_past(text: &str) -> Result<Self, Invalid> {
        Self::parse_relative(text, &TimeZone::system(), Self::sub)
    }

    /// A time, or how far off it is.
    pub fn parse_coming(text: &str) -> Result<Self, Invalid> {
        Self::parse_relative(text, &TimeZone::system(), Self::add)
    }

    /// Reads RFC 3339, or a date with an optional time on the clocks of `zone`.
    pub fn parse_in(text: &str, zone: &TimeZone) -> Result<Self, Invalid> {
        text.parse::<Timestamp>()
            .or_else(|_| zone.to_timestamp(text.parse()?))
            .map(Self::from)
            .map_err(|_| Invalid::new(format!("{text:?} is not a time; write 2026-03-01 or 2026-03-01T02:30:00+08:00")))
    }
}

impl From<Timestamp> for Moment {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0 + span.as_millis() as i64)
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0 - span.as_millis() as i64)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.3}", self.timestamp())
    }
}

impl FromStr for Moment {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse_in(text, &TimeZone::system())
    }
}

serde_as_text!(Moment);

/// The named zone, or the host's when there is no name.
pub fn zone(name: Option<&str>) -> Result<TimeZone, Invalid> {
    let Some(name) = name else {
        return Ok(TimeZone::system());
    };
    TimeZone::get(name)
        .map_err(|_| Invalid::new(format!("{name:?} is not a time zone; use a name such as Asia/Shanghai or UTC")))
}
