//! An archive has a plain table and those of periods once a job has gained or lost `dest_per`. A restore reads both.

use anyhow::{Context, Result};

use super::calendar::fix_for_all_tables;
use super::open_archive;
use crate::archive::Request;
use crate::archive::journal::Journal;
use crate::archive::plan::{records, survey};
use crate::db::{Db, Failure, SHARD_COLUMN, Table, TableName};
use crate::model::{Per, Period};
use crate::store::Home;

/// The plain table, if the tables of both requests are there, and are the same source's.
async fn plain_beside_periods(
    archive: &mut Db,
    [asked, other]: [&Request; 2],
    root: &TableName,
) -> Result<Option<Table>> {
    let name = survey::archive_name(asked, root, root);
    let Some((_, of_period)) = archive.period_tables(&name).await?.pop() else { return Ok(None) };
    let plain = match archive.engine.describe(&name).await {
        Err(error) if error.failure == Failure::Denied => None,
        described => described?,
    };
    let Some(plain) = plain else { return Ok(None) };
    let table = if other.options.dest_per.is_some() { &of_period } else { &plain };
    let own = records::noted_source(archive, asked, &name).await?;
    let is_same_source = match records::noted_source(archive, other, &name).await? {
        Some(note) => own.map_or(note.table == *root, |own| own.is_of_same_table(&note)),
        // Format 1 left only its mark.
        None if table.column(SHARD_COLUMN).is_some() => table.own_mark.is_some() && asked.shard.is_some(),
        None => table.made_for() == Some(&root.to_string()) && asked.shard.is_none(),
    };
    Ok(is_same_source.then_some(plain))
}

/// The request, with one for the other kind of table where a restore by a filter needs that, in the order of work.
pub async fn for_each_kind(home: &Home, request: &Request, label: &str) -> Result<Vec<Request>> {
    let is_by_filter = request.is_restore() && !request.has_files() && request.selection.moved_by.is_none();
    let root = TableName::parse(&request.table, request.production.database());
    let Some(root) = root.filter(|_| is_by_filter) else { return Ok(vec![request.clone()]) };
    let mut other = request.clone();
    other.options.dest_per = request.options.dest_per.is_none().then_some(Per::Month);
    let mut archive = open_archive(request, label).await.context("dest")?;
    let Some(plain) = plain_beside_periods(&mut archive, [request, &other], &root).await? else {
        return Ok(vec![request.clone()]);
    };
    let mut asked = request.clone();
    asked.selection.fixed_filter = fix_for_all_tables(&mut archive, &plain, request).await?;
    other.selection.fixed_filter.clone_from(&asked.selection.fixed_filter);
    // An interrupted kind goes first, since only a move from the same tables can finish its delete.
    let production = Db::connect(&request.production, &request.db_options(label)).await.context("source")?;
    let journal = Journal::find(home, production.server(), &root).ok().filter(|journal| !journal.entries.is_empty());
    let unsettled = journal.and_then(|journal| Some(journal.header.tables.first()?.archive.clone()));
    let name = survey::archive_name(request, &root, &root);
    let is_others = |archive: TableName| match other.options.dest_per {
        Some(_) => Period::of_table(&archive.table).is_some_and(|(base, _)| base == name.table),
        None => archive == name,
    };
    Ok(if unsettled.is_some_and(is_others) { vec![other, asked] } else { vec![asked, other] })
}
