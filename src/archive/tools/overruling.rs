//! Rows that a step's `keep_archive` would expire though they came by another rule, so that its run needs approval.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::ageing::archive_of;
use super::feeders::{Feeder, as_recorded};
use super::file_records::Records;
use super::keepers::Keepers;
use super::tables::{connect, family};
use crate::archive::Request;
use crate::archive::dest::storage;
use crate::model::{Age, LedgerAction, LedgerEntry, fingerprint};
use crate::store::Store;

/// Each rule by an id that outlasts a failover, with its rows in words.
pub type Overruled = BTreeMap<String, String>;

/// `None` while the archive has no rows.
async fn keepers(store: &Store, request: &Request) -> Result<Option<Keepers>> {
    let (dest, name) = (request.archive.as_ref().context("it has no archive")?, archive_of(request)?);
    if dest.is_files() {
        let is_empty = Records::find(&storage(request)?, Some(&name.to_string())).await?.manifests.is_empty();
        return Ok(if is_empty { None } else { Some(Keepers::of(store, request, &name, None).await?) });
    }
    let (mut db, mut tables) = (connect(dest, "plan").await?, Vec::new());
    match db.engine.describe(&name).await?.filter(|_| request.options.dest_per.is_none()) {
        Some(table) if db.has_rows(&table).await? => {
            tables.extend(family(&mut db, table).await?.into_iter().map(|(table, _)| table));
        }
        None if !db.period_tables(&name).await?.is_empty() => {}
        _ => return Ok(None),
    }
    Keepers::of(store, request, &name, Some((&mut db, &tables))).await.map(Some)
}

/// The rules that [`Keepers`] lets the request's job take the place of. Any other that keeps rows longer bars the expiry.
pub async fn overruled_rules(store: &Store, request: &Request, age: Age) -> Result<Overruled> {
    let Some(keepers) = keepers(store, request).await? else { return Ok(Overruled::new()) };
    let (name, ours) = (&keepers.root, as_recorded(request.selection.filter.as_ref()));
    let column = request.selection.age.as_ref().map(|(column, _)| column.to_lowercase());
    let has_our_column = |entry: &LedgerEntry| entry.column.as_ref().map(|own| own.to_lowercase()) == column;
    let is_in_force = keepers.rules.iter().any(|entry| entry.job == request.job && entry.keep_archive.is_some());
    let is_overruled = |entry: &&LedgerEntry| match entry.keep_archive {
        _ if ours.is_some() && entry.condition != ours => false,
        Some(kept) => entry.job == request.job && (age.is_half_of(kept) || !has_our_column(entry)),
        // A run by hand may only have done this step's work.
        None if entry.job.is_none() => {
            !(is_in_force && entry.action == LedgerAction::Archive && entry.condition == ours && has_our_column(entry))
        }
        None => !keepers.feeders.iter().any(|own: &Feeder| {
            entry.job.as_ref() == Some(&own.job) && own.has_archive_of(entry) && own.step.keep_archive.is_none()
        }),
    };
    let described = |entry: &LedgerEntry| {
        let kept = entry.keep_archive.map_or("with no end".to_owned(), |kept| format!("for {kept}"));
        let other_column = entry.column.as_ref().filter(|_| !has_our_column(entry));
        let kept = other_column.map_or(kept.clone(), |column| format!("{kept} by the date in {column}"));
        // A job that copies has a new entry with each run.
        let of_job =
            |job| fingerprint(&json!([job, entry.archive_table, entry.condition, entry.column, kept]).to_string());
        (
            entry.job.as_ref().map_or(entry.id.clone(), of_job),
            format!("those that run {} archived {kept}", entry.run.unwrap_or(0)),
        )
    };
    let mut overruled = Overruled::from_iter(keepers.rules.iter().filter(is_overruled).map(described));
    let place = request.archive.as_ref().map(|dest| dest.location()).unwrap_or_default();
    if keepers.rules.is_empty() {
        overruled.insert(fingerprint(&format!("{place} {name}")), format!("those that {name} had before"));
    }
    for child in &keepers.endless_children {
        let rows = format!("their children from {child}, which were archived with no end");
        overruled.entry(fingerprint(&format!("{name} {child}"))).or_insert(rows);
    }
    Ok(overruled)
}
