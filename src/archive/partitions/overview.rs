//! A table's partitions, as people look at them.

use anyhow::Result;
use jiff::civil::DateTime;
use serde::Serialize;

use super::ahead::open;
use super::survey::is_due;
use crate::archive::plan::asides_of;
use crate::archive::ranges::{Interval, running_out, shown};
use crate::db::Partition;
use crate::model::{Address, Age, ColumnFormat, bytes, counted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum State {
    Due,
    Live,
    Future,
    /// It takes the rows that no range does.
    Overflow,
}

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub partition: Partition,
    pub state: State,
    /// Where an age is known.
    pub due_at: Option<DateTime>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Overview {
    pub table: String,
    pub column: String,
    pub column_format: Option<ColumnFormat>,
    pub interval: Option<String>,
    pub older_than: Option<Age>,
    /// The end of the last range, or the start of a gap.
    pub lasts_until: Option<DateTime>,
    pub days_left: Option<i64>,
    pub warning: Option<String>,
    /// The tables that hold partitions which runs have not finished with.
    pub set_aside: Vec<String>,
    /// A sentence for each of those that no run is at work on.
    #[serde(skip)]
    pub unfinished: Vec<String>,
    pub partitions: Vec<Entry>,
}

impl Overview {
    pub fn summary(&self) -> String {
        let interval = self.interval.as_ref().map(|interval| format!(", {interval} each")).unwrap_or_default();
        let lasts = match self.lasts_until.map(shown).zip(self.days_left) {
            Some((end, days @ 0..)) => format!("; they last until {end}, {} from now", counted(days as u64, "day")),
            Some((end, _)) => format!("; they ended at {end}"),
            None => String::new(),
        };
        let due = Vec::from_iter(self.partitions.iter().filter(|entry| entry.state == State::Due));
        let size = bytes(due.iter().map(|entry| entry.partition.bytes).sum());
        let due = if due.is_empty() { String::new() } else { format!("; {} due, with {size}", due.len()) };
        format!("{} by {}{interval}{due}{lasts}", counted(self.partitions.len() as u64, "partition"), self.column)
    }
}

/// A partition is due by the age that `ages` has for the column that the table is partitioned by.
pub async fn overview(address: &Address, table: &str, ages: &[(String, Age)]) -> Result<Overview> {
    let (mut db, table, partitioning) = open(address, table, "partitions").await?;
    let age = ages.iter().find(|(column, _)| table.column(column) == Some(&partitioning.column)).map(|(_, age)| *age);
    let (now, lasts_until) = (partitioning.now, partitioning.lasts_until());
    let cutoff = age.map(|age| age.before(now)).transpose()?;
    let entry = |partition: &Partition| Entry {
        state: match partition {
            _ if cutoff.is_some_and(|cutoff| is_due(partition, cutoff)) => State::Due,
            Partition { to: None, .. } => State::Overflow,
            Partition { from: Some(from), .. } if *from > now => State::Future,
            _ => State::Live,
        },
        due_at: age.zip(partition.to).and_then(|(age, to)| age.after(to).ok()),
        partition: partition.clone(),
    };
    Ok(Overview {
        table: table.name.to_string(),
        column: partitioning.column.name.clone(),
        column_format: partitioning.scale.column_format(),
        interval: Interval::of(&partitioning).map(|interval| interval.to_string()),
        older_than: age,
        lasts_until,
        days_left: lasts_until.map(|end| end.duration_since(now).as_secs().div_euclid(86_400)),
        warning: running_out(&table.name, &partitioning),
        set_aside: asides_of(&mut db, &table).await?.iter().map(ToString::to_string).collect(),
        unfinished: Vec::new(),
        partitions: partitioning.partitions.iter().map(entry).collect(),
    })
}
