//! What was archived, purged and restored, by the ledger alone.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::volumes;
use crate::archive::ledger;
use crate::db::TableName;
use crate::model::{LedgerAction, LedgerEntry, invalid_key};
use crate::resolve;
use crate::store::Store;

/// Over less, the error of the server's statistics would be taken for growth.
const SHORTEST_TREND: Duration = Duration::from_secs(20 * 3600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, derive_more::Display)]
#[display(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Month,
    Table,
    Job,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ReportLine {
    /// The month, table or job. Work that no job did has `-`.
    pub name: String,
    pub archived_rows: u64,
    pub archived_bytes: u64,
    pub purged_rows: u64,
    pub purged_bytes: u64,
    pub restored_rows: u64,
    pub restored_bytes: u64,
    pub erased_rows: u64,
    pub expired_rows: u64,
    pub backlog_rows: Option<u64>,
    pub new_rows_per_day: Option<i64>,
}

/// The home's ledger, or with `dest` the one that stands beside the archives there. `table` narrows either.
pub async fn entries(store: &Store, dest: Option<&str>, table: Option<&str>) -> Result<Vec<LedgerEntry>> {
    let mut entries = match dest {
        None => store.ledger().await?,
        Some(dest) => {
            let address = resolve::address(store, dest).await?;
            match TableName::parse(table.unwrap_or("any"), address.database().or(address.is_files().then_some(""))) {
                Some(beside) => ledger::read_beside(&address, &beside).await?,
                None => invalid_key!("table", "is missing: the dest names no database, so give DATABASE.TABLE"),
            }
        }
    };
    let is_it = |name: &String| {
        table.is_none_or(|table| name == table || name.strip_suffix(table).is_some_and(|rest| rest.ends_with('.')))
    };
    entries.retain(|entry| [&entry.table].into_iter().chain(&entry.archive_table).any(is_it));
    Ok(entries)
}

/// What the application adds to a table, by its size before the first and the last run, and what left in between.
fn new_rows_per_day(entries: &[&LedgerEntry]) -> Option<i64> {
    let sized =
        || entries.iter().enumerate().filter_map(|(ordinal, entry)| Some((ordinal, entry.at, entry.source_rows?)));
    let ((first, since, rows_then), (last, until, rows_now)) = (sized().next()?, sized().next_back()?);
    let left = entries[first..last].iter().map(|entry| match entry.action {
        LedgerAction::Archive | LedgerAction::Purge => entry.rows as f64,
        LedgerAction::Restore => -(entry.rows as f64),
        _ => 0.0,
    });
    let (added, span) = (rows_now as f64 - rows_then as f64 + left.sum::<f64>(), until.since(since));
    (span >= SHORTEST_TREND).then(|| (added * 86_400.0 / span.as_secs_f64()).round() as i64)
}

pub async fn report(store: &Store, entries: &[LedgerEntry], by: Grouping) -> Result<Vec<ReportLine>> {
    let name_of = |entry: &LedgerEntry| match by {
        Grouping::Month => entry.at.local()[..7].to_owned(),
        Grouping::Table => entry.table.clone(),
        Grouping::Job => entry.job.clone().unwrap_or_else(|| "-".to_owned()),
    };
    let mut lines: BTreeMap<String, ReportLine> = BTreeMap::new();
    let mut sources: BTreeMap<_, Vec<&LedgerEntry>> = BTreeMap::new();
    for entry in entries {
        use LedgerAction::*;
        if matches!(entry.action, Copy | Verify | PlaceLegalHold | LiftLegalHold) {
            continue;
        }
        let (line, mut unused) = (lines.entry(name_of(entry)).or_default(), 0);
        let (rows, bytes) = match entry.action {
            Archive => (&mut line.archived_rows, &mut line.archived_bytes),
            Purge => (&mut line.purged_rows, &mut line.purged_bytes),
            Restore => (&mut line.restored_rows, &mut line.restored_bytes),
            Erase => (&mut line.erased_rows, &mut unused),
            _ => (&mut line.expired_rows, &mut unused),
        };
        (*rows, *bytes) = (*rows + entry.rows, *bytes + entry.bytes);
        sources.entry((&entry.table, &entry.source, &entry.shard)).or_default().push(entry);
    }
    for ((table, ..), entries) in sources.iter().filter(|_| by == Grouping::Table) {
        if let Some((line, rows)) = lines.get_mut(*table).zip(new_rows_per_day(entries)) {
            *line.new_rows_per_day.get_or_insert(0) += rows;
        }
    }
    let mut tables_of: BTreeMap<&String, BTreeMap<&String, &LedgerEntry>> = BTreeMap::new();
    for entry in entries.iter().filter(|entry| by != Grouping::Month && entry.filter.is_some()) {
        entry.job.iter().for_each(|job| _ = tables_of.entry(job).or_default().insert(&entry.table, entry));
    }
    for (job, tables) in tables_of {
        let Some(stored) = store.job(job).await? else { continue };
        for backlog in volumes::backlogs(store, &stored.job).await? {
            let own = tables.values().find(|entry| entry.table.rsplit('.').next() == backlog.table.rsplit('.').next());
            if let Some(line) = own.or(tables.values().next()).and_then(|entry| lines.get_mut(&name_of(entry))) {
                *line.backlog_rows.get_or_insert(0) += backlog.backlog.rows_due;
            }
        }
    }
    Ok(lines.into_iter().map(|(name, line)| ReportLine { name, ..line }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Moment;

    #[test]
    fn growth_counts_the_rows_that_left_in_between() {
        let night = |(day, source_rows, rows): (i64, u64, u64)| LedgerEntry {
            at: Moment(day * 86_400_000),
            source_rows: Some(source_rows),
            rows,
            ..LedgerEntry::default()
        };
        let entries = [(0, 1000, 300), (1, 800, 100), (2, 800, 70)].map(night);
        assert_eq!([3, 1].map(|nights| new_rows_per_day(&entries.each_ref()[..nights])), [Some(100), None]);
    }
}
