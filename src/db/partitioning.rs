//! A table that is partitioned by ranges of time, whichever way it spells them.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex_lite::Regex;

use super::{
    Column, Cutoff, Db, DbError, DbResult, Declared, Failure, Filter, Kind, Layout, Partition, Partitioner, Row, Table,
    decode, select_list,
};
use crate::model::{Age, ColumnFormat, Unit};

const YEAR_ZERO: DateTime = Date::constant(0, 1, 1).at(0, 0, 0, 0);
const DAY_SECONDS: i64 = 86_400;

/// What a bound counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    Date,
    Instant,
    ToDays,
    ToSeconds,
    Year,
    UnixTimestamp,
    /// The column is a number.
    Number(ColumnFormat),
}

#[derive(Debug, Clone)]
pub struct Partitioning {
    pub column: Column,
    pub scale: Scale,
    /// Where bounds are instants, the zone that they are given in.
    zone: Option<TimeZone>,
    pub has_subpartitions: bool,
    /// In the order of time, and any default one last.
    pub partitions: Vec<Partition>,
    /// On the bounds' own clock.
    pub now: DateTime,
}

impl Scale {
    fn of(function: &str, column: &Column, largest: Option<i64>) -> Option<Self> {
        Some(match (function, column.kind, largest) {
            ("to_days", ..) => Self::ToDays,
            ("to_seconds", ..) => Self::ToSeconds,
            ("year", ..) => Self::Year,
            ("unix_timestamp" | "floor(unix_timestamp", ..) => Self::UnixTimestamp,
            ("", Kind::Date, _) => Self::Date,
            ("", Kind::Timestamp, _) => Self::Instant,
            ("", Kind::Integer, Some(19_800_101..=22_000_101)) => Self::Number(ColumnFormat::Yyyymmdd),
            ("", Kind::Integer, Some(946_684_800..=4_102_444_800)) => Self::Number(ColumnFormat::Seconds),
            ("", Kind::Integer, Some(946_684_800_000..=4_102_444_800_000)) => Self::Number(ColumnFormat::Milliseconds),
            _ => return None,
        })
    }

    pub fn column_format(self) -> Option<ColumnFormat> {
        if let Self::Number(format) = self { Some(format) } else { None }
    }

    fn counts_instants(self) -> bool {
        matches!(
            self,
            Self::Instant | Self::UnixTimestamp | Self::Number(ColumnFormat::Seconds | ColumnFormat::Milliseconds)
        )
    }

    /// An instant comes in UTC.
    fn read(self, text: &str) -> Option<DateTime> {
        let number = text.parse::<i64>().ok();
        let since = |start: DateTime, seconds: i64| start.checked_add(SignedDuration::from_secs(seconds)).ok();
        let epoch = Date::constant(1970, 1, 1).at(0, 0, 0, 0);
        match self {
            Self::Date | Self::Instant => text.trim_end_matches("+00").parse().ok(),
            Self::ToDays => since(YEAR_ZERO, number?.checked_mul(DAY_SECONDS)?),
            Self::ToSeconds => since(YEAR_ZERO, number?),
            Self::Year => Some(Date::new(number?.try_into().ok()?, 1, 1).ok()?.into()),
            Self::Number(ColumnFormat::Yyyymmdd) => Some(Date::strptime("%Y%m%d", text).ok()?.into()),
            // Rounded up, so that no bound seems earlier than it is.
            Self::Number(ColumnFormat::Milliseconds) => since(epoch, number?.checked_add(999)?.div_euclid(1000)),
            Self::UnixTimestamp | Self::Number(_) => since(epoch, number?),
        }
    }
}

fn from_utc(time: DateTime, zone: &TimeZone) -> DateTime {
    TimeZone::UTC.to_timestamp(time).map_or(time, |instant| zone.to_datetime(instant))
}

/// The zone in which the last bounds are midnights, so that their days and months can be continued.
fn zone_of(bounds: &[DateTime], server_zone: &str) -> TimeZone {
    let seconds = bounds.last().map_or(0, |last| last.time().duration_since(Time::midnight()).as_secs());
    let offset = if seconds > DAY_SECONDS / 2 - 7200 { DAY_SECONDS - seconds } else { -seconds };
    let fixed = Offset::from_seconds(offset as i32).ok().map(TimeZone::fixed);
    let zones = [Some(TimeZone::UTC), TimeZone::get(server_zone).ok(), Some(TimeZone::system()), fixed];
    let suits =
        |zone: &TimeZone| bounds.iter().rev().take(2).all(|bound| from_utc(*bound, zone).time() == Time::midnight());
    zones.into_iter().flatten().find(suits).unwrap_or(TimeZone::UTC)
}

impl Partitioning {
    /// The error says why the table is not partitioned by time, as in "is partitioned by HASH".
    fn read(table: &Table, declared: Declared, now: &Cutoff) -> Result<Self, String> {
        static SPELLING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^(?:([\w(]+)\()?(?:[`"]([^`"]+)[`"]|([^(),]+))\)*$"#).expect("a valid pattern")
        });
        let Declared { method, expression, has_subpartitions, partitions } = declared;
        let other = || format!("is partitioned by {method} ({expression}), which is not a range of one date column");
        let found = SPELLING.captures(expression.trim()).filter(|_| method.starts_with("RANGE")).ok_or_else(other)?;
        let function = found.get(1).map(|name| name.as_str().to_lowercase()).unwrap_or_default();
        let column = found.get(2).or(found.get(3)).and_then(|name| table.column(name.as_str())).ok_or_else(other)?;
        let largest = partitions.iter().filter_map(|partition| partition.to.as_ref()?.parse::<i64>().ok()).max();
        let scale = Scale::of(&function, column, largest).ok_or_else(other)?;
        // A bound such as 0 only catches NULLs.
        let read = |text: &String| {
            let catches_nulls = text.trim_matches(['0', '-', ':', ' ']).len() <= 1;
            scale
                .read(text)
                .or(catches_nulls.then_some(YEAR_ZERO))
                .ok_or_else(|| format!("has the bound {text}, which is no date"))
        };
        let mut own = Self {
            column: column.clone(),
            scale,
            zone: None,
            has_subpartitions,
            partitions: Vec::new(),
            now: YEAR_ZERO,
        };
        for Partition { name, table, from, to, is_default, rows, bytes } in partitions {
            let [from, to] = [from, to].map(|bound| bound.as_ref().map(read).transpose());
            own.partitions.push(Partition { name, table, from: from?, to: to?, is_default, rows, bytes });
        }
        own.partitions.sort_by_key(|partition| (partition.is_default, partition.to.unwrap_or(DateTime::MAX)));
        if scale.counts_instants() {
            let zone = zone_of(&own.bounds(), &now.zone);
            let bounds =
                own.partitions.iter_mut().flat_map(|partition| partition.from.iter_mut().chain(&mut partition.to));
            bounds.for_each(|bound| *bound = from_utc(*bound, &zone));
            own.zone = Some(zone);
        }
        own.now = own.time_of(now);
        Ok(own)
    }

    /// The last ones, at least, in order.
    pub fn bounds(&self) -> Vec<DateTime> {
        let mut bounds =
            Vec::from_iter(self.partitions.iter().flat_map(|partition| [partition.from, partition.to]).flatten());
        bounds.dedup();
        bounds
    }

    /// The end of the last range, or the start of the first gap between ranges that is not past.
    pub fn lasts_until(&self) -> Option<DateTime> {
        self.gaps().first().map(|(from, _)| *from).or(self.bounds().pop())
    }

    /// The stretches between ranges that no partition has, from the present one on.
    pub fn gaps(&self) -> Vec<(DateTime, DateTime)> {
        let between = self.partitions.windows(2).filter_map(|pair| pair[0].to.zip(pair[1].from));
        between.filter(|(from, to)| from < to && *to > self.now).collect()
    }

    pub fn time_of(&self, cutoff: &Cutoff) -> DateTime {
        match &self.zone {
            Some(zone) => Timestamp::from_second(cutoff.unix).map_or(YEAR_ZERO, |instant| zone.to_datetime(instant)),
            None => cutoff.local.parse().unwrap_or(YEAR_ZERO),
        }
    }

    fn instant(&self, time: DateTime) -> Option<Timestamp> {
        self.zone.as_ref()?.to_timestamp(time).ok()
    }

    /// The cutoff for the rows before `bound`, which is no later than `whole`.
    pub fn cutoff_at(&self, bound: DateTime, whole: &Cutoff) -> Cutoff {
        let local = bound.strftime("%Y-%m-%d %H:%M:%S").to_string().min(whole.local.clone());
        Cutoff { local, unix: self.instant(bound).map_or(whole.unix, Timestamp::as_second), zone: whole.zone.clone() }
    }

    /// Where the column's value `cell` lies, for partitions on the bare column.
    pub fn place_of(&self, cell: &[u8]) -> Option<DateTime> {
        let text = str::from_utf8(cell).ok()?;
        let time = match self.scale {
            Scale::Number(ColumnFormat::Milliseconds) => {
                Scale::UnixTimestamp.read(text.get(..text.len().checked_sub(3)?)?)?
            }
            scale => scale.read(text)?,
        };
        Some(self.zone.as_ref().map_or(time, |zone| from_utc(time, zone)))
    }

    /// A bound as SQL.
    pub fn literal(&self, time: DateTime) -> String {
        let unix = self.instant(time).unwrap_or_default();
        let date = time.strftime(if time.time() == Time::midnight() { "'%Y-%m-%d'" } else { "'%Y-%m-%d %H:%M:%S'" });
        match self.scale {
            Scale::Date => date.to_string(),
            Scale::Instant => format!("'{unix}'"),
            Scale::ToDays => format!("TO_DAYS({date})"),
            Scale::ToSeconds => format!("TO_SECONDS({date})"),
            Scale::Year => time.year().to_string(),
            Scale::Number(ColumnFormat::Yyyymmdd) => time.strftime("%Y%m%d").to_string(),
            Scale::Number(ColumnFormat::Milliseconds) => unix.as_millisecond().to_string(),
            Scale::UnixTimestamp | Scale::Number(_) => unix.as_second().to_string(),
        }
    }
}

impl Db {
    pub fn partitioner(&mut self) -> DbResult<&mut dyn Partitioner> {
        self.engine.partitioner().ok_or_else(|| DbError::new(Failure::Other, "this kind of server has no partitions"))
    }

    /// The inner error says why the table is not partitioned by time, as in "is not partitioned".
    pub async fn partitioning(&mut self, table: &Table) -> DbResult<Result<Partitioning, String>> {
        let declared = match self.engine.partitioner() {
            Some(server) => server.declared(&table.name).await?,
            None => None,
        };
        let Some(declared) = declared else { return Ok(Err("is not partitioned".to_owned())) };
        let now = self.engine.cutoff(Age { count: 0, unit: Unit::Second }).await?;
        Ok(Partitioning::read(table, declared, &now))
    }

    /// Whether `from`, a table or a partition, has over `rows` that meet `condition`.
    pub async fn has_over(&mut self, from: &str, condition: &str, rows: u64) -> DbResult<bool> {
        Ok(!self.texts(format!("SELECT 1 FROM {from} WHERE {condition} LIMIT 1 OFFSET {rows}")).await?.is_empty())
    }

    /// The table's rows, and how many of them `filter` lets through. It reads them all.
    pub async fn count_due(&mut self, table: &Table, filter: &Filter) -> DbResult<[u64; 2]> {
        let from = self.engine.dialect().table(&table.name);
        let counts = self
            .texts(format!("SELECT count(*), count(CASE WHEN {} THEN 1 END) FROM {from}", filter.sql))
            .await?
            .concat();
        Ok([0, 1].map(|ordinal| {
            counts.get(ordinal).and_then(|count| count.parse().ok()).unwrap_or(u64::MAX - ordinal as u64)
        }))
    }

    /// Up to `most` rows that `filter` does not let through.
    pub async fn rows_outside(&mut self, layout: &Layout, filter: &Filter, most: usize) -> DbResult<Vec<Row>> {
        let dialect = self.engine.dialect();
        let (list, from) = (select_list(&*dialect, "", &layout.fields), dialect.table(layout.name()));
        let sql = format!("SELECT 1, {list} FROM {from} WHERE ({}) IS NOT TRUE LIMIT {most}", filter.sql);
        let mut rows = Vec::new();
        self.engine.run(sql, &mut |cells| rows.push(decode(&*dialect, &layout.fields, &cells[1..]))).await?;
        Ok(rows)
    }
}
