//! A clock that no one can set: it began at the host's time, and has since counted only the time that the host was up.
//! Time for which the host was off looks just like a jump forwards at boot, so neither counts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// The two clocks are not read in the same instant.
const LEAST_JUMP_MS: i64 = 1000;
/// A reboot loses the time since the clock was last saved.
const SAVE_EVERY_MS: i64 = 60_000;
const MOST_EARLIER_LEADS: usize = 100;

/// The host's clocks at one instant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub boot: String,
    pub uptime_ms: i64,
    pub time: Moment,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct EarlierLead {
    lead_ms: i64,
    /// On the steady clock.
    until: Moment,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SteadyClock {
    reading: Reading,
    now: Moment,
    lead_ms: i64,
    /// Those below the present one, the oldest and lowest first.
    earlier: Vec<EarlierLead>,
}

impl SteadyClock {
    pub fn starting_at(reading: Reading) -> Self {
        Self { now: reading.time, reading, lead_ms: 0, earlier: Vec::new() }
    }

    pub fn advanced_to(&self, reading: Reading) -> Self {
        let last = &self.reading;
        let passed_ms = if reading.boot == last.boot && reading.uptime_ms >= last.uptime_ms {
            reading.uptime_ms - last.uptime_ms
        } else {
            // The home may have moved to a host that has been up for longer than it was away.
            reading.uptime_ms.min(reading.time.0 - last.time.0).max(0)
        };
        let now = Moment(self.now.0 + passed_ms);
        let lead_ms = reading.time.0 - now.0;
        let mut clock = Self { reading, now, ..self.clone() };
        if (lead_ms - self.lead_ms).abs() >= LEAST_JUMP_MS {
            clock.note_jump(lead_ms);
        }
        clock
    }

    fn note_jump(&mut self, lead_ms: i64) {
        self.earlier.push(EarlierLead { lead_ms: self.lead_ms, until: self.now });
        self.earlier.retain(|earlier| earlier.lead_ms < lead_ms);
        if self.earlier.len() > MOST_EARLIER_LEADS {
            self.earlier[0].until = self.earlier.remove(1).until;
        }
        self.lead_ms = lead_ms;
    }

    pub fn is_worth_saving_over(&self, saved: &Self) -> bool {
        self.lead_ms != saved.lead_ms
            || self.reading.boot != saved.reading.boot
            || self.now.0 - saved.now.0 >= SAVE_EVERY_MS
    }

    /// How far the host's clock is ahead of this one. Every jump changes it by as much.
    pub fn lead_ms(&self) -> i64 {
        self.lead_ms
    }

    pub fn now(&self) -> Moment {
        self.steady_time(self.reading.time)
    }

    pub fn steady_time(&self, host_time: Moment) -> Moment {
        Moment(host_time.0 - self.lead_ms)
    }

    pub fn host_time(&self, steady_time: Moment) -> Moment {
        Moment(steady_time.0 + self.lead_ms)
    }

    /// Whatever the host's clock has stamped with an earlier time than this is truly older than `age`.
    pub fn horizon(&self, age: Duration) -> Moment {
        let start = self.now() - age;
        let lowest_since = self.earlier.iter().find(|earlier| earlier.until >= start);
        Moment(start.0 + lowest_since.map_or(self.lead_ms, |earlier| earlier.lead_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;
    const KEEP: Duration = Duration::from_secs(90 * 86_400);

    /// Each reading is a boot, its days of uptime, and the day on the host's clock.
    fn after(readings: &[(&str, i64, i64)]) -> SteadyClock {
        let reading = |(boot, up, day): &(&str, i64, i64)| Reading {
            boot: (*boot).to_owned(),
            uptime_ms: up * DAY,
            time: Moment(day * DAY),
        };
        let first = SteadyClock::starting_at(reading(&("a", 0, 1000)));
        readings.iter().fold(first, |clock, next| clock.advanced_to(reading(next)))
    }

    #[test]
    fn only_uptime_counts() {
        let day = |readings| after(readings).now().0 / DAY;
        assert_eq!(day(&[("a", 2, 5000)]), 1002);
        assert_eq!(day(&[("a", 2, 10)]), 1002);
        assert_eq!(day(&[("a", 2, 1002), ("b", 1, 5000)]), 1003);
        assert_eq!(day(&[("another host", 300, 1001)]), 1001);
    }

    #[test]
    fn a_jump_forwards_is_believed_once_it_is_as_old_as_the_history() {
        let horizon = |readings| after(readings).horizon(KEEP).0 / DAY;
        assert_eq!(horizon(&[("a", 1, 1001)]), 911);
        assert_eq!(horizon(&[("a", 1, 2001), ("a", 90, 2090)]), 1000);
        assert_eq!(horizon(&[("a", 1, 2001), ("a", 92, 2092)]), 2002);
        assert_eq!(horizon(&[("a", 1, 2001), ("a", 2, 1002)]), 912);
    }

    #[test]
    fn what_was_stamped_in_a_false_past_gets_its_whole_time() {
        let horizon = |readings| after(readings).horizon(KEEP).0 / DAY;
        assert_eq!(horizon(&[("a", 1, 501), ("a", 2, 1002)]), 412);
        assert_eq!(horizon(&[("a", 1, 501), ("a", 2, 1002), ("a", 93, 1093)]), 1003);
    }
}
