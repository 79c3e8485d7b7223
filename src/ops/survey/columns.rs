//! Which of a table's columns gives a row's age.

use std::cmp::Reverse;

use anyhow::Result;
use jiff::civil::{DateTime, date};
use jiff::{SignedDuration, ToSpan};
use serde::Serialize;

use crate::db::{Column, Db, Kind, SampledColumn, Table};
use crate::model::ColumnFormat;

/// A number may look like a time by chance, as an id or a phone number does, so its name must say so too.
const TIME_WORDS: [&str; 9] = ["time", "date", "stamp", "creat", "updat", "modif", "epoch", "gmt", "expire"];
const TIME_ENDINGS: [&str; 6] = ["at", "on", "ts", "dt", "day", "ms"];
const FIRST_WORDS: [&str; 4] = ["creat", "insert", "ctime", "add"];
const LATER_WORDS: [&str; 6] = ["updat", "modif", "mtime", "last", "delet", "expir"];
/// Earlier values are placeholders, such as 1970-01-01, or dates of something other than the row.
const EARLIEST: DateTime = date(1990, 1, 1).at(0, 0, 0, 0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    #[display("is empty in every sampled row")]
    Empty,
    #[display("is empty in most sampled rows")]
    MostlyEmpty,
    #[display("does not hold times")]
    NotATime,
    #[display("holds times that are not those of its rows")]
    NotAnAge,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AgeColumn {
    pub name: String,
    pub column_format: Option<ColumnFormat>,
    /// The one that starts with it.
    pub index: Option<String>,
    pub oldest: Option<DateTime>,
    pub newest: Option<DateTime>,
    #[serde(skip)]
    pub last_seen: Option<DateTime>,
    /// Why it is never proposed.
    pub flaw: Option<Flaw>,
    #[serde(skip)]
    pub sampled: SampledColumn,
}

fn mentions(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.to_lowercase().contains(word))
}

fn may_hold_times(column: &Column) -> bool {
    let name = column.name.to_lowercase();
    let ending = name.rsplit('_').next().unwrap_or_default();
    let is_named_so = mentions(&name, &TIME_WORDS) || TIME_ENDINGS.contains(&ending) || column.name.ends_with("At");
    let is_of_someone = ["by", "id", "user"].iter().any(|word| ending.ends_with(word));
    let is_plain = matches!(column.kind, Kind::Integer | Kind::Decimal | Kind::Text | Kind::Dynamic);
    column.is_date() || is_plain && is_named_so && !is_of_someone
}

impl AgeColumn {
    fn of(table: &Table, column: &Column, sampled: SampledColumn) -> Self {
        let (oldest, newest) = (sampled.times.iter().min().copied(), sampled.times.iter().max().copied());
        let too_early = sampled.times.iter().filter(|time| **time < EARLIEST).count();
        let flaw = match sampled {
            SampledColumn { filled: 0, .. } => Some(Flaw::Empty),
            _ if sampled.times.is_empty() => Some(Flaw::NotATime),
            SampledColumn { filled, rows, .. } if filled * 2 < rows => Some(Flaw::MostlyEmpty),
            _ if too_early * 5 > sampled.filled || mentions(&column.name, &["birth", "dob", "born"]) => {
                Some(Flaw::NotAnAge)
            }
            _ => None,
        };
        let index = table.index_starting_with(std::slice::from_ref(&column.name)).map(ToString::to_string);
        Self {
            name: column.name.clone(),
            column_format: sampled.format,
            index,
            oldest,
            newest,
            last_seen: sampled.last_seen,
            flaw,
            sampled,
        }
    }

    /// The times of a column that is set when its row is added rise with the key.
    fn rises(&self) -> bool {
        let times = &self.sampled.times;
        times.windows(2).filter(|pair| pair[1] < pair[0]).count() * 10 <= times.len() && self.oldest < self.newest
    }

    fn median(&self) -> Option<DateTime> {
        let mut times = self.sampled.times.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    /// Durations and counters can pass for Unix times, but neither rise with the key nor end near the present.
    fn is_chance(&self, now: DateTime) -> bool {
        let is_unix = matches!(self.column_format, Some(ColumnFormat::Seconds | ColumnFormat::Milliseconds));
        let is_current = self
            .newest
            .is_some_and(|newest| newest > now.saturating_sub(90.days()) && newest < now.saturating_add(2.years()));
        is_unix && !is_current && (!self.rises() || self.oldest > Some(now))
    }

    /// Whether it says until when a row is valid, and some still are.
    fn is_running_expiry(&self, now: DateTime) -> bool {
        mentions(&self.name, &["expir", "valid_until", "valid_to"]) && self.newest > Some(now)
    }

    /// The share of the rows that are from before `cutoff`.
    pub fn share_before(&self, cutoff: DateTime) -> f64 {
        self.sampled.times.iter().filter(|time| **time < cutoff).count() as f64 / self.sampled.rows.max(1) as f64
    }

    /// The share of the rows that 30 days add, at the pace at which the newest quarter came.
    pub fn monthly_share(&self, now: DateTime) -> Option<f64> {
        let mut times = self.sampled.times.clone();
        times.sort_unstable();
        let took = now.duration_since(*times.get(times.len() * 3 / 4)?);
        (took > SignedDuration::from_hours(1)).then(|| 0.25 * 30.0 * 86_400.0 / took.as_secs_f64())
    }

    pub fn describe(&self) -> String {
        let index = if self.index.is_some() { "indexed" } else { "no index" };
        match (self.flaw, self.oldest.zip(self.newest)) {
            (Some(flaw), _) => format!("{index}; {flaw}"),
            (None, Some((oldest, newest))) => format!("{index}; sampled from {} to {}", oldest.date(), newest.date()),
            (None, None) => index.to_owned(),
        }
    }
}

/// The columns that may hold times, the best first. Only one with no flaw is fit to propose.
pub async fn age_columns(
    db: &mut Db,
    table: &Table,
    partitioned_by: Option<&str>,
    now: DateTime,
) -> Result<Vec<AgeColumn>> {
    let candidates = Vec::from_iter(table.columns.iter().filter(|column| may_hold_times(column)));
    let sampled = db.sample(table, &candidates).await?;
    let mut columns =
        Vec::from_iter(candidates.into_iter().zip(sampled).map(|(own, sampled)| AgeColumn::of(table, own, sampled)));
    // A date from well before its row was added would make young rows old.
    let creations = columns.iter().filter(|own| own.flaw.is_none() && mentions(&own.name, &FIRST_WORDS));
    let earliest = creations.filter_map(AgeColumn::median).max().map(|created| created.saturating_sub(7.days()));
    for column in columns.iter_mut().filter(|own| own.flaw.is_none() && partitioned_by != Some(&own.name)) {
        let is_early = column.median() < earliest;
        column.flaw = column.is_chance(now).then_some(Flaw::NotATime).or(is_early.then_some(Flaw::NotAnAge));
    }
    let soon = now.saturating_add(2.days());
    columns.sort_by_key(|column| {
        Reverse((
            column.flaw.is_none(),
            column.is_running_expiry(now),
            partitioned_by == Some(&column.name),
            column.newest <= Some(soon),
            column.sampled.filled * 10 >= column.sampled.rows * 9,
            column.index.is_some(),
            column.rises(),
            mentions(&column.name, &FIRST_WORDS),
            !mentions(&column.name, &LATER_WORDS),
        ))
    });
    Ok(columns)
}
