//! The load that the schedules will bring in the next 24 hours.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::stats::hour_start;
use crate::model::{Moment, Schedule};
use crate::store::{Store, StoredJob};

const MINUTES: usize = 24 * 60;
const MINUTE_MS: i64 = 60_000;
/// What a job that has never succeeded is assumed to take.
const ASSUMED_MS: u64 = 60_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Forecast {
    /// The start of the current hour.
    pub start: Moment,
    /// Runs that start in each minute.
    pub starts: Vec<f64>,
    /// Runs at work in each minute, going by their usual length.
    pub busy: Vec<f64>,
}

impl Forecast {
    fn of(jobs: &[StoredJob], now: Moment) -> Self {
        let start = hour_start(now);
        let mut starts = vec![0.0; MINUTES];
        let mut changes = vec![0.0; MINUTES + 1];
        // Thousands of jobs share a few schedules.
        let mut known: HashMap<(String, Option<String>), Vec<usize>> = HashMap::new();
        let (mut steady_starts, mut steady_busy) = (0.0, 0.0);
        for StoredJob { job, usual_ms, .. } in jobs.iter().filter(|stored| stored.job.enabled) {
            let usual = usual_ms.unwrap_or(ASSUMED_MS) as f64 / MINUTE_MS as f64;
            let zone = job.time_zone();
            let minutes_of = || {
                let minutes =
                    job.schedule.times(now, &zone, &job.name).map(|time| ((time.0 - start.0) / MINUTE_MS) as usize);
                minutes.take_while(|minute| *minute < MINUTES).collect()
            };
            let minutes: Vec<usize> = match &job.schedule {
                Schedule::Every(span) if span.0 < Duration::from_secs(900) && job.window.is_none() => {
                    let per_minute = 60.0 / span.0.as_secs_f64();
                    steady_starts += per_minute;
                    steady_busy += (per_minute * usual).min(1.0);
                    continue;
                }
                Schedule::Cron(crontab) => {
                    known.entry((crontab.text.clone(), job.zone.clone())).or_insert_with(minutes_of).clone()
                }
                _ => minutes_of(),
            };
            let at = |minute: &usize| Moment(start.0 + *minute as i64 * MINUTE_MS);
            for minute in minutes
                .into_iter()
                .filter(|minute| job.window.is_none_or(|window| window.closes(at(minute), &zone).is_some()))
            {
                starts[minute] += 1.0;
                changes[minute] += usual.min(1.0);
                changes[(minute + usual.ceil().max(1.0) as usize).min(MINUTES)] -= usual.min(1.0);
            }
        }
        starts.iter_mut().skip(((now.0 - start.0) / MINUTE_MS) as usize).for_each(|count| *count += steady_starts);
        let busy = changes[..MINUTES]
            .iter()
            .scan(steady_busy, |level, change| {
                *level += change;
                Some(*level)
            })
            .collect();
        Self { start, starts, busy }
    }

    /// The start of the hour with this place in [`Self::starts_by_hour`].
    pub fn hour(&self, ordinal: usize) -> Moment {
        Moment(self.start.0 + ordinal as i64 * 60 * MINUTE_MS)
    }

    pub fn starts_by_hour(&self) -> Vec<u64> {
        self.starts.chunks(60).map(|minutes| minutes.iter().sum::<f64>().round() as u64).collect()
    }

    /// A daily schedule for the half hour with the least work. Among equals, the one nearest to 03:00 wins.
    pub fn quietest_slot(&self) -> Option<String> {
        let zone = TimeZone::system();
        let slot = |minute: usize| {
            let local = Moment(self.start.0 + minute as i64 * MINUTE_MS).in_zone(&zone);
            let load: f64 = (minute..minute + 30).filter_map(|minute| self.busy.get(minute % MINUTES)).sum();
            let from_three = (i32::from(local.hour()) * 60 + i32::from(local.minute()) - 180).rem_euclid(1440);
            ((load * 100.0).round() as i64, from_three.min(1440 - from_three), local.minute(), local.hour())
        };
        // The first hour is partly past, and looks quieter than it will be tomorrow.
        (60..self.busy.len()).step_by(10).map(slot).min().map(|(_, _, minute, hour)| format!("{minute} {hour} * * *"))
    }
}

pub async fn forecast(store: &Store, now: Moment) -> Result<Forecast> {
    let jobs = store.timetable().await?;
    Ok(tokio::task::spawn_blocking(move || Forecast::of(&jobs, now)).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::Job;

    #[test]
    fn the_quietest_slot_avoids_a_long_nightly_job() {
        let job = Job { name: "j".into(), schedule: "0 2 * * *".parse().unwrap(), ..Job::default() };
        let jobs = [StoredJob { job, revision: 1, next_at: None, usual_ms: Some(5_400_000) }];
        let forecast = Forecast::of(&jobs, "2026-06-01T12:00:00".parse().unwrap());
        assert_eq!(forecast.starts_by_hour().iter().sum::<u64>(), 1);
        assert_eq!(forecast.quietest_slot().unwrap(), "30 3 * * *");
    }
}
