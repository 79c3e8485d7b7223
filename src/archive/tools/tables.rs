//! Finds an archive's tables with no help from its source.

use anyhow::{Context, Result, anyhow, bail};

use crate::archive::checksum::Checksum;
use crate::archive::journal::{unfinished_writer, unique_text};
use crate::archive::ledger::new_entry;
use crate::archive::plan::{
    Changed, SourceNote, Verdict, as_its_source, build_filter, check_late_columns, check_meaning,
    check_names_and_drift, check_subqueries, checks, fix_filter, minimum_age, prepare_for_filter, records, shape_of,
    with_kin,
};
use crate::archive::{Request, Selection};
use crate::db::{Db, Filter, Link, Lock, Marker, Options, SHARD_COLUMN, Slot, Table, TableName, Topic};
use crate::files::Origin;
use crate::model::{
    Address, Expression, LedgerAction, LedgerEntry, MinimumAge, MinimumAges, invalid_key, refuse, suggestion,
};
use crate::store::Store;

/// A child with several parents counts once for each way to it.
const MOST_LINKS: usize = 500;

pub async fn connect(address: &Address, label: &str) -> Result<Db> {
    Ok(Db::connect(address, &Options::for_whole_scans(label)).await?)
}

pub fn table_name(address: &Address, table: Option<&str>) -> Result<TableName> {
    match table.and_then(|table| TableName::parse(table, address.database())) {
        Some(name) => Ok(name),
        None => {
            invalid_key!("table", "is missing: name the archive table, without any month or year, as DATABASE.TABLE")
        }
    }
}

/// The archive table of that name, and those of its months or years. A table that is no archive is refused.
pub async fn named(db: &mut Db, name: &TableName) -> Result<Vec<Table>> {
    let mut tables = Vec::from_iter(records::all_periods(db, name).await?.tables.into_iter().map(|(_, table)| table));
    match db.engine.describe(name).await? {
        Some(Table { unfit: Some(reason), .. }) if tables.is_empty() => refuse!("{name} {reason}"),
        Some(Table { unfit: Some(_), .. }) => {}
        Some(table) if table.own_mark.is_some() || shape_of(db, &table.name).await?.is_some() => {
            tables.insert(0, table)
        }
        Some(table) if tables.is_empty() => refuse!(
            "{} on {} is not known to be an archive; name the dest and not the source, or let its job run once",
            table.name,
            db.server().name
        ),
        None if tables.is_empty() => {
            let others = db.engine.table_names(Some(&name.database)).await?;
            let hint = suggestion(&name.table, others.iter().map(|other| other.table.as_str()));
            bail!("there is no archive {name} on {}{hint}", db.server().name)
        }
        _ => {}
    }
    Ok(tables)
}

/// The table, and below it those that have its rows' children, each with its link to an earlier one.
pub async fn family(db: &mut Db, root: Table) -> Result<Vec<(Table, Option<Link>)>> {
    let (mut family, mut parent) = (vec![(root, None)], 0);
    while let Some((Table { name, unfit, .. }, _)) = family.get(parent).cloned() {
        if let Some(reason) = unfit {
            refuse!("{name} {reason}");
        }
        let shape = shape_of(db, &name).await?.unwrap_or_default();
        let first = family.len();
        for child in shape.children.into_iter().chain(shape.shared_children) {
            let Some(table) = records::noted_table(db, &child.archive).await? else { continue };
            // The latest link comes first, so one whose column has gone since stands under its new name already.
            let is_renamed = child.columns.iter().any(|name| table.column(name).is_none());
            if !is_renamed || family[first..].iter().all(|(other, _)| other.name != table.name) {
                family
                    .push((table, Some(Link { parent, columns: child.columns, parent_columns: child.parent_columns })));
            }
        }
        if family.len() > MOST_LINKS {
            refuse!("the children of {} were archived by links that run in a circle", family[0].0.name);
        }
        parent += 1;
    }
    Ok(family)
}

/// The shards that have or had rows in a shared archive. Any other has one, without a name.
pub async fn shards(db: &mut Db, table: &Table) -> Result<Vec<Option<String>>> {
    if table.column(SHARD_COLUMN).is_none() {
        return Ok(vec![None]);
    }
    let summed: Vec<Checksum> = db.notes_under(&Slot::of(&table.name, None).on(Topic::Checksum)).await?;
    let mut shards = db.shards_in(table).await?;
    shards.extend(summed.into_iter().filter_map(|checksum| checksum.shard));
    shards.sort();
    shards.dedup();
    Ok(shards.into_iter().map(Some).collect())
}

pub fn of_shard(db: &Db, table: &Table, shard: Option<&String>) -> Result<Table> {
    let Some(shard) = shard else { return Ok(table.clone()) };
    table.clone().seen_by(shard, &*db.engine.dialect()).map_err(|cause| anyhow!("{} {cause}", table.name))
}

/// Readies the connection to read a user's filter on `table` as their own client would, and fixes its values.
pub async fn read_filter(
    db: &mut Db,
    table: &Table,
    changed: &[&Table],
    text: Option<&str>,
) -> Result<(Filter, Option<Expression>)> {
    let selection = Selection { filter: text.map(str::to_owned), ..Selection::default() };
    let request = Request { selection, ..Request::default() };
    let reader = as_its_source(db, &db.server().clone(), table, text.unwrap_or_default()).await?;
    prepare_for_filter(db, &reader, table, &request).await?;
    let changed: Vec<Changed<'_>> = changed.iter().flat_map(|table| with_kin(table, None)).collect();
    let expression = fix_filter(db, table, &request, &changed).await?;
    let filter = build_filter(db, table, &request, None, expression.as_ref()).await;
    let filter = filter.with_context(|| table.name.to_string())?;
    if let Some(expression) = &expression {
        check_meaning(db, table, expression).await?;
        check_subqueries(db, table, expression, !changed.is_empty()).await?;
        check_late_columns(db, table, expression, &filter).await?;
    }
    Ok((filter, expression))
}

/// Refuses a filter that means something else in the archive than in its source as that is today, if it is still there.
pub async fn check_with_source(dest: &Address, source: &mut Db, table: &str, filter: &str) -> Result<()> {
    let mut db = connect(dest, "filter").await?;
    if Origin::spelling_of(source.server()) != Origin::spelling_of(db.server()) {
        return Ok(());
    }
    for archive in named(&mut db, &table_name(dest, Some(table))?).await? {
        let Some(name) = records::source_of(&mut db, &archive).await? else { continue };
        let Some(now) = source.engine.describe(&name).await?.filter(|now| now.unfit.is_none()) else { continue };
        let Some(expression) = read_filter(&mut db, &archive, &[], Some(filter)).await?.1 else { continue };
        check_names_and_drift([&mut db, source], &archive, &expression, &now).await?;
    }
    Ok(())
}

/// What is changed on a replica stays as it was on its primary.
pub async fn refuse_replica(db: &mut Db, address: &Address, table: &Table) -> Result<()> {
    let is_suspect = records::was_written_elsewhere(db, table).await?;
    match checks::primary(db, address, &table.name, "dest", is_suspect).await? {
        Verdict::Refuse(cause) => refuse!("{cause}"),
        _ => Ok(()),
    }
}

/// A move may have verified its copies there, and be about to delete the rows.
pub async fn refuse_if_in_use(store: &Store, db: &mut Db, name: &TableName) -> Result<()> {
    let Some(Marker { run, home, .. }) = unfinished_writer(store, db, name).await? else { return Ok(()) };
    refuse!("run {run} of {home} is using {name}, or was interrupted there. Wait for it, or run it again to recover")
}

/// The run that finishes such a partition copies its rows again, whatever was deleted from their archive.
pub fn refuse_if_set_aside(store: &Store, source: &TableName, notes: &[SourceNote]) -> Result<()> {
    if let Some(note) = store.home.asides().iter().find(|note| !note.is_purge && note.table == source.to_string()) {
        refuse!("{note}; run that archive again first");
    }
    match notes.iter().find_map(|note| note.aside.as_ref()) {
        Some(aside) => {
            refuse!("a run of another home has set rows of {source} aside in {aside}; run it again there first")
        }
        None => Ok(()),
    }
}

/// Begins a transaction during which no run can claim the tables.
pub async fn begin_alone(store: &Store, db: &mut Db, tables: &[&Table]) -> Result<()> {
    let mut left_over = Vec::new();
    for table in tables {
        left_over.push(db.marker(&table.slot(), Lock::None).await?);
        refuse_if_in_use(store, db, &table.name).await?;
    }
    db.begin().await?;
    for (table, left_over) in tables.iter().zip(left_over) {
        if db.marker(&table.slot(), Lock::All).await? != left_over {
            db.rollback().await?;
            refuse!("a run has just begun on {}; wait for it", table.name);
        }
        // A row that is not there cannot be locked, but one that is inserted keeps its key from others.
        if left_over.is_none() {
            db.add_marker(&table.slot(), &Marker { token: unique_text(), ..Marker::default() }).await?;
            db.remove_marker(&table.slot(), None).await?;
        }
    }
    Ok(())
}

pub async fn entry_on(action: LedgerAction, address: &Address, db: &mut Db, table: &Table) -> Result<LedgerEntry> {
    let name = table.name_without_period();
    let source = records::source_of(db, table).await?.unwrap_or_else(|| name.clone());
    Ok(LedgerEntry {
        table: source.to_string(),
        archive_table: Some(name.to_string()),
        ..new_entry(action).in_dest(address)
    })
}

/// Those on the archive table itself, and on its source by any name that has reached its rows.
pub async fn minimum_ages_on<'a>(db: &mut Db, table: &Table, ages: &'a MinimumAges) -> Result<Vec<&'a MinimumAge>> {
    let mut names = if ages.rules.is_empty() { Default::default() } else { records::lineage(db, table).await?.own };
    names.extend(minimum_age::names_of(db.server(), table));
    Ok(names.iter().flat_map(|name| ages.on(&name.database, &name.table)).collect())
}

/// The archive tables that have had the table's rows as their children.
pub async fn parents_of(db: &mut Db, child: &TableName) -> Result<Vec<TableName>> {
    let mut parents = Vec::new();
    for other in db.engine.table_names(Some(&child.database)).await? {
        let name = child.beside(&other.table);
        let shape = shape_of(db, &name).await?.unwrap_or_default();
        parents.extend(
            shape.children.iter().chain(&shape.shared_children).any(|own| own.archive == *child).then_some(name),
        );
    }
    Ok(parents)
}
