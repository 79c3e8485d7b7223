//! Applies a user's filter to rows from files. SQLite does it, in memory, so that no server is troubled.

use std::cmp::Ordering;

use anyhow::{Result, anyhow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

use super::manifest::Manifest;
use super::origin::Origin;
use super::shape::{Codec, Shape};
use crate::db::Row;
use crate::db::filter::joined;
use crate::model::filter::{Condition, Expression, Syntax};
use crate::model::text::backticked;

/// Well under SQLite's limit on the values of one statement.
const VALUES_PER_INSERT: usize = 2000;

pub struct Sieve {
    connection: SqliteConnection,
    /// The places of the columns that the filter may name.
    columns: Vec<(usize, Codec)>,
    conditions: Vec<Condition>,
    alias: String,
}

/// The constants of a condition that only compares `column` with constants. Such a condition holds somewhere in a
/// range only if it holds at one of the range's ends, or at one of these.
fn constants<'a>(condition: &'a Condition, column: &str) -> Option<Vec<&'a str>> {
    condition.range.as_ref().filter(|range| range.column == column && !condition.sql.contains("''"))?;
    let mut found = Vec::new();
    for (place, piece) in condition.sql.split('\'').enumerate() {
        if place % 2 == 1 {
            found.push(piece);
            continue;
        }
        for word in piece.split(|c: char| c.is_whitespace() || "<>=(),`".contains(c)).filter(|word| !word.is_empty()) {
            if word.bytes().all(|byte| byte.is_ascii_digit()) {
                found.push(word);
            } else if ![column, "between", "and", "in"].iter().any(|known| known.eq_ignore_ascii_case(word)) {
                return None;
            }
        }
    }
    Some(found)
}

/// The columns whose lowest and highest values the manifest gives, by their places.
fn known_ranges(manifest: &Manifest) -> Vec<(usize, [String; 2])> {
    let (table, mut ranges) = (&manifest.origin.tables[0], Vec::new());
    for (place, column) in table.columns.iter().enumerate() {
        let dates = manifest.origin.date.as_ref().is_some_and(|date| date.name == column.name);
        let number = |key: &String| key.rsplit('=').next()?.parse::<i64>().ok().map(|number| number.to_string());
        match (column.parquet, &manifest.dates, &manifest.files[0].keys) {
            (Shape::Date | Shape::Timestamp | Shape::TimestampUtc, Some([oldest, newest]), _) if dates => {
                ranges.push((place, [oldest.clone(), format!("{newest}.999999")]))
            }
            (Shape::Int64 | Shape::Uint64, _, Some([low, high])) if table.key == [column.name.as_str()] => {
                ranges.extend(number(low).zip(number(high)).map(|ends| (place, ends.into())))
            }
            _ => {}
        }
    }
    ranges
}

/// `2026-01-31` is `2026-01-31 00:00:00`, as on a server.
fn compare_dates(a: &str, b: &str) -> Ordering {
    let whole = |date: &str| {
        let rest = "0000-00-00 00:00:00.000000".get(date.len()..).unwrap_or_default();
        date.replacen('T', " ", 1) + rest
    };
    whole(a).cmp(&whole(b))
}

impl Sieve {
    /// For the root table's rows.
    pub async fn new(origin: &Origin, filter: &str) -> Result<Self> {
        let (table, lowered) = (&origin.tables[0], filter.to_lowercase());
        let expression = Expression::parse(filter, Syntax::Sqlite).map_err(|error| anyhow!("refused: {error}"))?;
        let conditions =
            expression.conditions(&Vec::from_iter(table.columns.iter().map(|column| column.name.as_str())));
        let (mut columns, mut definitions) = (Vec::new(), vec!["_stowdeck_place INTEGER PRIMARY KEY".to_owned()]);
        for (place, column) in table.columns.iter().enumerate() {
            if !column.name.contains(['`', '"']) && !lowered.contains(&column.name.to_lowercase()) {
                continue;
            }
            let declared = match column.parquet {
                Shape::Date | Shape::Timestamp | Shape::TimestampUtc => "TEXT COLLATE dates",
                Shape::Binary => "BLOB",
                Shape::String if column.declared.starts_with("decimal") || column.declared.starts_with("numeric") => {
                    "NUMERIC"
                }
                Shape::String if column.collation.as_ref().is_some_and(|name| name.ends_with("_ci")) => {
                    "TEXT COLLATE NOCASE"
                }
                Shape::String | Shape::Time => "TEXT",
                _ => "NUMERIC",
            };
            columns.push((place, origin.codec(0, place)));
            definitions.push(format!("{} {declared}", backticked(&column.name)));
        }
        let options = SqliteConnectOptions::new().filename(":memory:").collation("dates", compare_dates);
        let mut connection = options.statement_cache_capacity(4).disable_statement_logging().connect().await?;
        let create = format!("CREATE TABLE rows ({})", definitions.join(", "));
        sqlx::raw_sql(AssertSqlSafe(create)).execute(&mut connection).await?;
        let mut sieve = Self { connection, columns, conditions, alias: backticked(&table.source.table) };
        match sieve.matches(&[]).await {
            Ok(_) => Ok(sieve),
            Err(error) => Err(anyhow!(
                "refused: the filter does not work on files: {}. It is read as SQLite's SQL; write dates as '2026-01-31'",
                error.root_cause()
            )),
        }
    }

    /// False when the manifest's ranges show that none of its rows can match.
    pub async fn may_match(&mut self, manifest: &Manifest) -> Result<bool> {
        for (place, [low, high]) in known_ranges(manifest) {
            let name = &manifest.origin.tables[0].columns[place].name;
            for condition in self.conditions.clone() {
                let Some(constants) = constants(&condition, name) else { continue };
                let row =
                    |value: &str| Row::from_cells((0..=place).map(|at| (at == place).then_some(value.as_bytes())));
                let samples: Vec<Row> = constants.into_iter().chain([low.as_str(), &high]).map(row).collect();
                let [low, high] = [&low, &high].map(|end| end.replace('\'', "''"));
                let within = format!("({}) AND {} BETWEEN '{low}' AND '{high}'", condition.sql, backticked(name));
                if !self.select(&Vec::from_iter(&samples), &within).await?.contains(&true) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Whether each row matches.
    pub async fn matches(&mut self, rows: &[&Row]) -> Result<Vec<bool>> {
        self.select(rows, &joined(self.conditions.iter())).await
    }

    async fn select(&mut self, rows: &[&Row], condition: &str) -> Result<Vec<bool>> {
        let select = format!("SELECT _stowdeck_place FROM rows AS {} WHERE {condition}", self.alias);
        let mut transaction = self.connection.begin().await?;
        let (tuple, mut place) = (format!("(?{})", ", ?".repeat(self.columns.len())), 0i64);
        for rows in rows.chunks(VALUES_PER_INSERT.div_ceil(self.columns.len() + 1)) {
            let sql = format!("INSERT INTO rows VALUES {}", vec![tuple.as_str(); rows.len()].join(", "));
            let mut insert = sqlx::query(AssertSqlSafe(sql));
            for row in rows {
                insert = insert.bind(place);
                place += 1;
                for (column, codec) in &self.columns {
                    insert = match row.cell(*column) {
                        Some(cell) if codec.shape == Shape::Binary => insert.bind(codec.content(cell)),
                        Some(cell) if codec.shape == Shape::Boolean => insert.bind(cell == b"t"),
                        cell => insert.bind(cell.map(|cell| codec.text(cell).into_owned())),
                    };
                }
            }
            insert.execute(&mut *transaction).await?;
        }
        let found: Vec<u64> = sqlx::query_scalar(AssertSqlSafe(select)).fetch_all(&mut *transaction).await?;
        transaction.rollback().await?;
        let mut matches = vec![false; rows.len()];
        found.into_iter().for_each(|place| matches[place as usize] = true);
        Ok(matches)
    }
}
