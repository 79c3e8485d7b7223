//! A hundred rows from all over a table, each found through an index, and the times that they hold.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::filter::fits;
use super::{Column, Db, DbResult, Filter, ForeignKey, Index, Kind, Table};
use crate::model::{ColumnFormat, Moment};

const PLACES: i128 = 25;
const ROWS_AT_A_PLACE: usize = 4;
const ROWS_AT_AN_END: usize = 50;
/// About a fiftieth of a child's rows count as its newest.
const NEWEST_CHILDREN: std::ops::RangeInclusive<u64> = 5..=200;
const FORMATS: [ColumnFormat; 4] =
    [ColumnFormat::Seconds, ColumnFormat::Milliseconds, ColumnFormat::Yyyymmdd, ColumnFormat::Text];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SampledColumn {
    pub rows: usize,
    /// Those in which it is neither NULL, empty nor zero.
    pub filled: usize,
    /// How it stores its times, unless it has a date type.
    pub format: Option<ColumnFormat>,
    /// In the order of the index. Empty unless every value is a time.
    pub times: Vec<DateTime>,
    /// The latest of those, and of the rows at the index's very ends.
    pub last_seen: Option<DateTime>,
}

fn time_of(value: &str, format: ColumnFormat) -> Option<DateTime> {
    let whole = || value.split('.').next()?.parse::<i64>().ok();
    let in_utc = |milliseconds: i64| Moment(milliseconds).in_zone(&TimeZone::UTC).datetime();
    match format {
        _ if !fits(format, value) => None,
        ColumnFormat::Seconds => Some(in_utc(whole()? * 1000)),
        ColumnFormat::Milliseconds => Some(in_utc(whole()?)),
        ColumnFormat::Yyyymmdd => Some(Date::strptime("%Y%m%d", value.trim_end()).ok()?.into()),
        ColumnFormat::Text => {
            value.get(..19).and_then(|time| time.parse().ok()).or_else(|| value.get(..10)?.parse().ok())
        }
    }
}

impl SampledColumn {
    fn of<'a>(column: &Column, values: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let rows = values.len();
        let filled =
            Vec::from_iter(values.filter(|value| !matches!(*value, "" | "0") && !value.starts_with("0000-00-00")));
        let own = Self { rows, filled: filled.len(), ..Self::default() };
        if matches!(column.kind, Kind::Date | Kind::Timestamp) {
            return Self {
                times: filled.iter().filter_map(|value| time_of(value, ColumnFormat::Text)).collect(),
                ..own
            };
        }
        let suits = |format: &ColumnFormat| match column.kind {
            Kind::Text => matches!(format, ColumnFormat::Text | ColumnFormat::Yyyymmdd),
            Kind::Dynamic => true,
            _ => *format != ColumnFormat::Text,
        };
        let read = |format: ColumnFormat| {
            let times = filled.iter().map(|value| time_of(value, format)).collect::<Option<Vec<_>>>()?;
            Some((Some(format).filter(|format| !(column.is_date() && *format == ColumnFormat::Text)), times))
        };
        let (format, times) = FORMATS.into_iter().filter(suits).find_map(read).unwrap_or_default();
        Self { format, times, ..own }
    }
}

fn ordering_index(table: &Table) -> Option<&Index> {
    table.key().into_iter().chain(&table.indexes).find(|index| index.parts[0].prefix.is_none())
}

impl Db {
    /// Where the index starts with an integer, the rows are spread evenly over its range. Otherwise they are its ends.
    pub async fn sample(&mut self, table: &Table, columns: &[&Column]) -> DbResult<Vec<SampledColumn>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.engine.dialect();
        let read = |column: &&Column| match column.kind {
            Kind::Text if column.declared.contains("char") || column.declared.contains("text") => {
                format!("SUBSTR({}, 1, 40)", dialect.quote(&column.name))
            }
            _ => dialect.quote(&column.name),
        };
        let list = Vec::from_iter(columns.iter().map(read)).join(", ");
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        if let Some(index) = ordering_index(table) {
            let from = format!("{} {}", dialect.table(&table.name), dialect.using(index));
            let first = dialect.quote(&index.parts[0].column);
            let ordered = format!("{}.{first}", dialect.table(&table.name));
            let at_end = |direction: &str| {
                format!("SELECT {first}, {list} FROM {from} ORDER BY {ordered} {direction} LIMIT {ROWS_AT_AN_END}")
            };
            let (start, mut end) = (self.texts(at_end("ASC")).await?, self.texts(at_end("DESC")).await?);
            ends = [&start[..], &end[..]].concat();
            let is_number = table
                .column(&index.parts[0].column)
                .is_some_and(|own| matches!(own.kind, Kind::Integer | Kind::Dynamic));
            let [low, high] = [&start, &end].map(|rows| rows.first().and_then(|row| row[0].parse::<i128>().ok()));
            match low.zip(high).filter(|(low, high)| is_number && high - low >= PLACES * ROWS_AT_A_PLACE as i128) {
                _ if start.len() < ROWS_AT_AN_END => rows = start,
                Some((low, high)) => {
                    for place in (0..PLACES).map(|nth| low + (high - low) * (2 * nth + 1) / (2 * PLACES)) {
                        let near = format!("{first} >= {place} ORDER BY {ordered} LIMIT {ROWS_AT_A_PLACE}");
                        rows.extend(self.texts(format!("SELECT {first}, {list} FROM {from} WHERE {near}")).await?);
                    }
                }
                None => {
                    end.reverse();
                    rows = [start, end].concat();
                }
            }
        } else {
            rows = self
                .texts(format!("SELECT 1, {list} FROM {} LIMIT {}", dialect.table(&table.name), 2 * ROWS_AT_AN_END))
                .await?;
        }
        let sampled = |(ordinal, column): (usize, &&Column)| {
            let [own, at_ends] =
                [&rows, &ends].map(|rows| SampledColumn::of(column, rows.iter().map(|row| row[ordinal + 1].as_str())));
            SampledColumn { last_seen: own.times.iter().chain(&at_ends.times).max().copied(), ..own }
        };
        Ok(columns.iter().enumerate().map(sampled).collect())
    }

    /// Whether one of the last rows that were added to `child` leads to a row of the root that `due` lets through.
    /// `keys` lead up from it, the root's last. `None` where no index tells which rows those are.
    pub async fn is_pointed_at_lately(
        &mut self,
        child: &Table,
        keys: &[ForeignKey],
        due: &Filter,
    ) -> DbResult<Option<bool>> {
        let leading = |index: &Index| child.column(&index.parts[0].column);
        let by_date = |nullable: bool| {
            child
                .indexes
                .iter()
                .find(|index| leading(index).is_some_and(|own| own.is_date() && own.nullable == nullable))
        };
        let is_number = |own: &Column| {
            own.kind == Kind::Integer || own.kind == Kind::Dynamic && own.declared.to_lowercase().contains("int")
        };
        let by_number = child.key().filter(|index| leading(index).is_some_and(is_number));
        let Some(index) = by_date(false).or(by_number).or(by_date(true)) else { return Ok(None) };
        let dialect = self.engine.dialect();
        let list = |columns: &[String]| {
            Vec::from_iter(
                columns.iter().enumerate().map(|(nth, own)| format!("{} AS stowdeck_{nth}", dialect.quote(own))),
            )
            .join(", ")
        };
        let (first, rows) = (
            dialect.quote(&index.parts[0].column),
            (child.estimated_rows / 50).clamp(*NEWEST_CHILDREN.start(), *NEWEST_CHILDREN.end()),
        );
        let from = format!("{} {}", dialect.table(&child.name), dialect.using(index));
        let mut select = format!(
            "SELECT {} FROM {from} WHERE {first} IS NOT NULL ORDER BY {first} DESC LIMIT {rows}",
            list(&keys[0].columns)
        );
        for (level, key) in keys.iter().enumerate() {
            let joins = key
                .parent_columns
                .iter()
                .enumerate()
                .map(|(nth, own)| format!("parent.{} = below.stowdeck_{nth}", dialect.quote(own)));
            let (wanted, condition) =
                keys.get(level + 1).map_or(("1".to_owned(), due.sql.as_str()), |next| (list(&next.columns), "1 = 1"));
            select = dialect.in_written_order(format!(
                "SELECT {wanted} FROM ({select}) AS below CROSS JOIN {} AS parent WHERE {} AND {condition} LIMIT {rows}",
                dialect.table(&key.parent),
                Vec::from_iter(joins).join(" AND ")
            ));
        }
        Ok(Some(!self.texts(select).await?.is_empty()))
    }
}
