//! SQLite has no partitions, so the demo shows a table as it would be with one for each month.

use anyhow::{Context, Result};
use jiff::ToSpan;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::archive::partitions::{Entry, Overview, State};
use crate::db::Partition;
use crate::model::Moment;
use crate::ops::survey::{Surveyor, USUAL_AGE};
use crate::store::Store;

const MONTHS_AHEAD: i32 = 4;

pub async fn sample_partitions(store: &Store, source: &str, table: &str) -> Result<Overview> {
    let mut surveyor = Surveyor::open(store, source, USUAL_AGE).await?;
    let entry = surveyor.tables(store, false).await?.into_iter().find(|own| own.name == table);
    let entry = entry.with_context(|| format!("there is no table {table}"))?;
    let column = surveyor.columns(table).await?.into_iter().find(|own| own.flaw.is_none());
    let column = column.with_context(|| format!("{table} has no age column to be partitioned by"))?;
    let now = Moment::now().in_zone(&TimeZone::system()).datetime();
    let month_of = |time: DateTime| time.first_of_month().start_of_day();
    let (cutoff, end) = (USUAL_AGE.before(now)?, month_of(now) + MONTHS_AHEAD.months());
    let partition = |from: DateTime| {
        let to = from + 1.month();
        let part_of = |whole: u64| (whole as f64 * (column.share_before(to) - column.share_before(from))) as u64;
        let (name, rows, bytes) =
            (from.strftime("p%Y%m").to_string(), part_of(entry.facts.rows), part_of(entry.facts.bytes));
        Entry {
            state: if to <= cutoff {
                State::Due
            } else if from > now {
                State::Future
            } else {
                State::Live
            },
            due_at: USUAL_AGE.after(to).ok(),
            partition: Partition { name, from: Some(from), to: Some(to), rows, bytes, ..Partition::default() },
        }
    };
    let months = month_of(column.oldest.unwrap_or(now)).series(1.month()).take_while(|from| *from < end);
    Ok(Overview {
        partitions: months.map(partition).collect(),
        table: table.to_owned(),
        column: column.name.clone(),
        column_format: column.column_format,
        interval: Some("1mo".to_owned()),
        older_than: Some(USUAL_AGE),
        lasts_until: Some(end),
        days_left: Some(end.duration_since(now).as_hours() / 24),
        warning: Some(
            "Sample data: SQLite has no partitions, so this is how the table would look with them.".to_owned(),
        ),
        set_aside: Vec::new(),
        unfinished: Vec::new(),
    })
}
