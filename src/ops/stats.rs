//! Statistics by local day, hour and minute.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};

use crate::model::{Moment, Stats, Status, Tally};
use crate::store::Store;

const MINUTE_MS: i64 = 60_000;
/// Every zone's offset is a multiple of this, so such a slice never straddles a local midnight.
const ODD_ZONE_MINUTES: i64 = 15;

struct Slices {
    runs: Vec<(Moment, Status, u64, u64)>,
    archived: Vec<(Moment, u64)>,
}

async fn slices(store: &Store, since: Moment, minutes: i64) -> Result<Slices> {
    Ok(Slices { runs: store.tallies(since, minutes).await?, archived: store.rows_archived(since, minutes).await? })
}

fn fill(starts: Vec<Moment>, slices: &Slices) -> Vec<Tally> {
    let mut tallies: Vec<Tally> = starts.iter().copied().map(Tally::starting).collect();
    let ordinal = |start: &Moment| starts.partition_point(|own| own <= start).checked_sub(1);
    for (start, status, runs, rows) in &slices.runs {
        ordinal(start).into_iter().for_each(|ordinal| tallies[ordinal].add(*status, *runs, *rows));
    }
    for (start, rows) in &slices.archived {
        ordinal(start).into_iter().for_each(|ordinal| tallies[ordinal].rows_archived += rows);
    }
    tallies
}

/// The start of the local hour, which in some zones is not a UTC hour's.
pub fn hour_start(now: Moment) -> Moment {
    Moment((now.0 / MINUTE_MS - i64::from(now.in_zone(&TimeZone::system()).minute())) * MINUTE_MS)
}

pub async fn stats(store: &Store, now: Moment) -> Result<Stats> {
    let local: ZonedDateTime = now.in_zone(&TimeZone::system());
    let midnight =
        |days_ago: i64| Ok(Moment::from(local.checked_sub(Span::new().days(days_ago))?.start_of_day()?.timestamp()));
    let midnights = (0..7).rev().map(midnight).collect::<Result<Vec<_>>>()?;
    let minutes: Vec<Moment> = (0..1440).rev().map(|ago| Moment((now.0 / MINUTE_MS - ago) * MINUTE_MS)).collect();
    let this_hour = hour_start(now);
    let hours = (0..24).rev().map(|ago| Moment(this_hour.0 - ago * 60 * MINUTE_MS)).collect();
    let slice = if midnights.iter().all(|own| own.0 % (60 * MINUTE_MS) == 0) { 60 } else { ODD_ZONE_MINUTES };
    let (coarse, fine) = tokio::try_join!(slices(store, midnights[0], slice), slices(store, minutes[0], 1))?;
    let week = fill(vec![midnights[0]], &coarse).remove(0);
    let days = fill(midnights, &coarse);
    Ok(Stats { today: days[6].clone(), week, days, hours: fill(hours, &fine), minutes: fill(minutes, &fine) })
}
