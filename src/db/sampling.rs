//! A hundred rows from all over a table, each found through an index, and the times that they hold.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::filter::fits;
use super::{Column, Db, DbResult, Filter, Index, Kind, Reference, Table};
use crate::model::{ColumnFormat, Moment};

const PLACES: i128 = 25;
const ROWS_AT_A_PLACE: usize = 4;
const ROWS_AT_AN_END: usize = 50;
const NEWEST_CHILDREN: usize = 20;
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
        let mut rows = Vec::new();
        if let Some(index) = ordering_index(table) {
            let from = format!("{} {}", dialect.table(&table.name), dialect.using(index));
            let first = dialect.quote(&index.parts[0].column);
            let ordered = format!("{}.{first}", dialect.table(&table.name));
            let at_end = |direction: &str| {
                format!("SELECT {first}, {list} FROM {from} ORDER BY {ordered} {direction} LIMIT {ROWS_AT_AN_END}")
            };
            let (start, mut end) = (self.texts(at_end("ASC")).await?, self.texts(at_end("DESC")).await?);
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
            SampledColumn::of(column, rows.iter().map(|row| row[ordinal + 1].as_str()))
        };
        Ok(columns.iter().enumerate().map(sampled).collect())
    }

    /// Whether one of the last rows that were added to `child` points at a row of `parent` that `due` lets through.
    /// Where nothing tells which those are, it is taken that none does.
    pub async fn is_pointed_at_lately(
        &mut self,
        parent: &Table,
        due: &Filter,
        child: &Table,
        key: &Reference,
    ) -> DbResult<bool> {
        let leading = |index: &Index| child.column(&index.parts[0].column);
        let by_date =
            child.indexes.iter().find(|index| leading(index).is_some_and(|own| own.is_date() && !own.nullable));
        let by_number = child
            .key()
            .filter(|index| leading(index).is_some_and(|own| matches!(own.kind, Kind::Integer | Kind::Dynamic)));
        let Some(index) = by_number.or(by_date).filter(|_| !key.columns.is_empty()) else { return Ok(false) };
        let dialect = self.engine.dialect();
        let (mut pointers, mut joins) = (Vec::new(), Vec::new());
        for (nth, (own, parents)) in key.columns.iter().zip(&key.parent_columns).enumerate() {
            pointers.push(format!("{} AS stowdeck_{nth}", dialect.quote(own)));
            joins.push(format!("parent.{} = stowdeck_{nth}", dialect.quote(parents)));
        }
        let select = format!(
            "SELECT 1 FROM (SELECT {} FROM {} {} ORDER BY {} DESC LIMIT {NEWEST_CHILDREN}) AS newest CROSS JOIN {} AS parent WHERE {} AND {} LIMIT 1",
            pointers.join(", "),
            dialect.table(&child.name),
            dialect.using(index),
            dialect.quote(&index.parts[0].column),
            dialect.table(&parent.name),
            joins.join(" AND "),
            due.sql
        );
        Ok(!self.texts(dialect.in_written_order(select)).await?.is_empty())
    }
}
