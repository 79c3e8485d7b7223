//! `keep_archive`: after a move, expires what is past that age in its archive, whatever its kind.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::file_expiry::{DATE_FORM, ExpiryRule, expire_files, preview_file_expiry};
use super::table_erasure::{Doomed, TableErasure};
use super::table_expiry::{drop_expired_tables, preview_table_expiry};
use super::tables::connect;
use super::verify::Records;
use crate::archive::dest::storage;
use crate::archive::plan::survey;
use crate::archive::{Request, ledger};
use crate::db::TableName;
use crate::model::{Address, Age, LedgerAction, LedgerEntry, Moment, clipped, counted, refuse};
use crate::store::Store;
use crate::work::{LogEvent, Work};

/// An archive expires as a whole, so it must have no rows that another step means to keep for longer.
async fn check_sole_keeper(store: &Store, request: &Request, dest: &Address, name: &TableName, age: Age) -> Result<()> {
    let ours = request.selection.filter.as_ref().map(|own| clipped(own, ledger::LONGEST_FILTER));
    let mut latest = BTreeMap::new();
    let mut entries = ledger::read_beside(dest, name).await?;
    store.follow_renames(&mut entries).await?;
    for entry in entries {
        let is_ours = entry.job == request.job && (entry.job.is_some() || entry.condition == ours);
        if entry.filter.is_some()
            && entry.action == LedgerAction::Archive
            && entry.archive_table == Some(name.to_string())
            && !is_ours
        {
            latest.insert((entry.job.clone(), entry.job.is_none().then(|| entry.condition.clone())), entry);
        }
    }
    let is_rival = |other: &&LedgerEntry| match other.keep_archive {
        Some(kept) => kept.roughly() > age.roughly(),
        None => ours.is_some() && other.condition != ours,
    };
    let Some(other) = latest.values().find(is_rival) else { return Ok(()) };
    let who = other.job.as_ref().map_or(format!("run {}", other.run.unwrap_or(0)), |job| format!("the job {job}"));
    let kept = other.keep_archive.map_or("with no end".to_owned(), |kept| format!("for {kept}"));
    refuse!(
        "{name} also has rows that {who} archived {kept}; give this step an archive of its own, or keep its rows as long"
    )
}

pub async fn age_out(work: &Work, request: &Request, age: Age) -> Result<()> {
    let (store, (dest, (column, _))) =
        (&work.store, request.archive.as_ref().zip(request.selection.age.as_ref()).context("it has no dated archive")?);
    let root =
        TableName::parse(&request.table, request.production.database()).context("the source names no database")?;
    let name = survey::archive_name(request, &root, &root);
    check_sole_keeper(store, request, dest, &name, age).await?;
    let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime())?;
    let may_delete = || work.stop().is_none() && !work.control.borrow().forbids_deletes();
    let (mut gone, mut warnings) = (Vec::new(), Vec::new());
    if dest.is_files() {
        let (storage, table) = (storage(request)?, name.to_string());
        if Records::find(&storage, Some(&table)).await?.manifests.is_empty() {
            return Ok(());
        }
        let rule = ExpiryRule {
            cutoff: cutoff.strftime(DATE_FORM).to_string(),
            column: None,
            minimum_ages: request.minimum_ages.clone(),
        };
        let seen = preview_file_expiry(store, &storage, Some(&table), rule).await?;
        if !seen.expiring.is_empty() && may_delete() {
            store
                .audit("expire files", &storage.locate(""), &format!("{}, older than {}", seen.summary(), seen.cutoff))
                .await?;
            expire_files(store, dest, &storage, &seen).await?;
            gone.push(seen.summary());
        }
        warnings = seen.warnings;
    } else {
        let mut db = connect(dest, &work.label).await?;
        if request.options.dest_per.is_none() {
            let roots = Vec::from_iter(db.engine.describe(&name).await?);
            let doomed = Doomed::OlderThan(column, request.selection.column_format, age);
            let erasure = TableErasure { store, dest, doomed, minimum_ages: &request.minimum_ages, work: Some(work) };
            let entries = erasure.run(roots, true).await?;
            gone.extend(
                entries
                    .into_iter()
                    .map(|own| format!("{} of {}", counted(own.rows, "row"), own.archive_table.unwrap_or_default())),
            );
        } else if !db.period_tables(&name).await?.is_empty() {
            let expiring;
            (expiring, warnings) =
                preview_table_expiry(&mut db, dest, &name, cutoff.date(), None, &request.minimum_ages).await?;
            if may_delete() {
                drop_expired_tables(store, dest, &mut db, &expiring).await?;
                gone.extend(expiring.into_iter().map(|old| old.table));
            }
        }
    }
    warnings.into_iter().for_each(|warning| work.warn(warning));
    gone.into_iter().for_each(|what| work.tell(LogEvent::Fact("expired", format!("{what}, older than {age}"))));
    Ok(())
}
