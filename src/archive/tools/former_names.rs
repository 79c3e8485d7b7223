//! The ledger names each archive table as it was called then, in a database that may have been renamed too.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::feeders::bare;
use crate::archive::plan::records;
use crate::db::{Db, Table, TableName};
use crate::model::LedgerEntry;

fn names(entries: &mut [LedgerEntry]) -> impl Iterator<Item = &mut String> {
    entries.iter_mut().flat_map(|own| own.archive_table.iter_mut().chain(&mut own.parent))
}

/// Gives the entries that may be of `family` its present names. `entries` are from beside it, and `own_entries` from the
/// store, which knows of a table that was moved without its notes.
pub async fn follow_renames(
    db: &mut Db,
    beside: &TableName,
    family: &[Table],
    own_entries: &[LedgerEntry],
    entries: &mut Vec<LedgerEntry>,
) -> Result<()> {
    let first_named = |name: &str| {
        let name = TableName::parse(name, None)?;
        family.iter().find(|table| table.name != name && table.was_created_as(&name))
    };
    let is_inherited = |entry: &&LedgerEntry| {
        let table = entry.archive_table.as_deref().filter(|_| entry.period.is_none()).and_then(first_named);
        table.is_some_and(|table| {
            table.made_for().is_none_or(|source| source == entry.table) || entry.merged_as.is_some()
        })
    };
    let mut ids = HashSet::new();
    let inherited = entries.iter().chain(own_entries).filter(is_inherited).filter(|entry| ids.insert(&entry.id));
    let mut inherited = Vec::from_iter(inherited.cloned());
    for name in names(&mut inherited) {
        first_named(name).into_iter().for_each(|table| *name = table.name.to_string());
    }
    entries.extend(inherited);
    entries.sort_by_key(|entry| entry.at);
    names(entries).for_each(|name| *name = beside.beside(&bare(name)).to_string());
    // Nothing records a name that it had in between, or any of a table that stowdeck did not make.
    for table in family.iter().filter(|table| !table.was_created_as(&table.name)) {
        let source = records::source_of(db, table).await?;
        let sources = Vec::from_iter(source.iter().map(|own| own.table.clone()).chain(table.made_for().map(bare)));
        let of_source = entries.iter().filter(|own| own.period.is_none() && sources.contains(&bare(&own.table)));
        for former in BTreeSet::from_iter(of_source.filter_map(|own| own.archive_table.clone())) {
            if db.engine.describe(&beside.beside(&bare(&former))).await.is_ok_and(|found| found.is_none()) {
                names(entries).filter(|name| **name == former).for_each(|name| *name = table.name.to_string());
            }
        }
    }
    Ok(())
}
