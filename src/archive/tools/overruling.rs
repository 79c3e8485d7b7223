//! Rows that a step's `keep_archive` would expire though they came by another rule, so that its run needs approval.

use anyhow::{Context, Result};

use super::ageing::archive_of;
use super::feeders::as_recorded;
use super::file_records::Records;
use super::tables::connect;
use crate::archive::dest::storage;
use crate::archive::{Request, ledger};
use crate::model::{Age, LedgerAction, LedgerEntry, Moment};

fn brings_rows(entry: &LedgerEntry) -> bool {
    [LedgerAction::Archive, LedgerAction::Copy].contains(&entry.action)
}

fn has_same_column(entry: &LedgerEntry, request: &Request) -> bool {
    entry.column.as_ref().map(|own| own.to_lowercase())
        == request.selection.age.as_ref().map(|(column, _)| column.to_lowercase())
}

/// Whether the archive has rows that came by no rule, or by one that goes by another column or keeps them at least twice as long.
pub async fn has_rows_kept_otherwise(request: &Request, age: Age) -> Result<bool> {
    let (dest, name) = (request.archive.as_ref().context("it has no archive")?, archive_of(request)?);
    let has_rows = if dest.is_files() {
        !Records::find(&storage(request)?, Some(&name.to_string())).await?.manifests.is_empty()
    } else {
        let mut db = connect(dest, "plan").await?;
        match db.engine.describe(&name).await? {
            Some(table) if request.options.dest_per.is_none() => db.has_rows(&table).await?,
            _ => !db.period_tables(&name).await?.is_empty(),
        }
    };
    let mut rules = if has_rows { ledger::read_beside(dest, &name).await? } else { return Ok(false) };
    rules.retain(|own| brings_rows(own) && own.archive_table == Some(name.to_string()));
    let is_alike =
        |own: &LedgerEntry| has_same_column(own, request) && own.keep_archive.is_some_and(|kept| !age.is_half_of(kept));
    Ok(rules.is_empty() || !rules.iter().all(is_alike))
}

/// A run by hand that has given the archive rows with no end after `since`, and that did not merely do this step's work.
pub async fn run_with_no_end_since(request: &Request, since: Moment) -> Result<Option<i64>> {
    let (dest, name) = (request.archive.as_ref().context("it has no archive")?, archive_of(request)?);
    let (entries, root) = (ledger::read_beside(dest, &name).await?, Some(name.to_string()));
    let ours = as_recorded(request.selection.filter.as_ref());
    let is_our_work = |own: &LedgerEntry| {
        let is_known = |other: &LedgerEntry| other.archive_table == own.archive_table && other.keep_archive.is_some();
        own.action == LedgerAction::Archive
            && match own.parent {
                Some(_) => entries.iter().any(is_known),
                None => own.condition == ours && has_same_column(own, request),
            }
    };
    // Rows that this step's where does not cover never expire by it.
    let is_covered = |own: &LedgerEntry| {
        own.parent == root || own.archive_table == root && (ours.is_none() || own.condition == ours)
    };
    let is_late = |own: &&LedgerEntry| {
        own.at > since && own.job.is_none() && own.keep_archive.is_none() && brings_rows(own) && is_covered(own)
    };
    Ok(entries.iter().filter(is_late).find(|own| !is_our_work(own)).and_then(|own| own.run))
}
