//! A shared archive gains a column from the first shard that has it. Until another shard has it too, that one's rows
//! get the first one's default, or NULL, where its source will give them its own.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::archive::checksum::Checksum;
use crate::archive::journal::unique_text;
use crate::archive::plan::{ADOPT, Member, Record, records};
use crate::archive::{Request, keeping_alive};
use crate::db::{Column, Db, DbError, Failure, Filter, Options, Table, TriggerEvent};
use crate::model::refuse;

/// A shard that runs beside this one may have added the column, and be about to note its default.
const TIME_TO_NOTE: Duration = Duration::from_secs(5);

/// Whether any of `rows` has a value that no shard's default explains.
async fn has_foreign_values(db: &mut Db, table: &Table, column: &Column, rows: &str) -> Result<bool> {
    let dialect = db.engine.dialect();
    let mut condition = format!("{rows} AND {} IS NOT NULL", dialect.quote(&column.name));
    let shapes = records::shapes_of(db, &table.name).await?;
    let added = shapes.iter().filter_map(|shape| shape.added_columns.get(&column.name)?.as_ref());
    for filled in added.chain(records::fills(&shapes, &column.name)) {
        let mut others = Filter::default();
        db.add_other_than(&mut others, column, filled);
        condition += &format!(" AND {}", others.sql);
    }
    Ok(db.has_over(&dialect.table(&table.name), &condition, 0).await?)
}

struct LateColumn<'a> {
    table: &'a Table,
    name: &'a str,
    wanted: Option<&'a String>,
    possible_old_name: Option<&'a str>,
}

/// Whether it changed any row.
async fn correct_column(db: &mut Db, late: LateColumn<'_>, adopts: bool) -> Result<bool> {
    let LateColumn { table, name, wanted, possible_old_name } = late;
    let column: &Column = table.column(name).context("the archive has lost a column")?;
    let dialect = db.engine.dialect();
    let (from, quoted) = (dialect.table(&table.name), dialect.quote(&column.name));
    let mut differing = Filter::default();
    wanted.into_iter().for_each(|wanted| db.add_other_than(&mut differing, column, wanted));
    let differs = if wanted.is_some() { differing.sql.clone() } else { format!("{quoted} IS NOT NULL") };
    let wrong = format!("{differs}{}", table.scope(&*dialect, ""));
    if !db.has_over(&from, &wrong, 0).await? {
        return Ok(false);
    }
    let value = wanted.map_or("NULL".to_owned(), |wanted| db.constant_for(column, wanted));
    // A date that is not set would be stamped by its ON UPDATE.
    let dates = table.columns.iter().filter(|own| own.is_date() && own.has_default && !own.generated && *own != column);
    let kept = String::from_iter(dates.map(|own| format!(", {0} = {0}", dialect.quote(&own.name))));
    let update = format!("UPDATE {from} SET {quoted} = {value}{kept} WHERE {wrong}");
    match possible_old_name {
        Some(_) if adopts => return Ok(false),
        Some(old) => refuse!(
            "{} has lost {old} and has {name}. If that is {old} renamed, {ADOPT}; if it is a new column, run {update}",
            table.name
        ),
        None => {}
    }
    let cause = format!("this shard's rows in {} are older than its column {name}, and lack its default", table.name);
    if has_foreign_values(db, table, column, &wrong).await? {
        tokio::time::sleep(TIME_TO_NOTE).await;
        if has_foreign_values(db, table, column, &wrong).await? {
            if adopts {
                return Ok(false);
            }
            refuse!("{cause}. If their values are right, {ADOPT}; otherwise run {update}");
        }
    }
    if let Some(trigger) = db.engine.triggers(&table.name, TriggerEvent::Update).await?.first() {
        refuse!("{cause}. The trigger {trigger} could change other values, so turn it off while you run {update}");
    }
    db.begin().await?;
    match db.engine.run(update.clone(), &mut |_| {}).await {
        Err(error) if error.failure == Failure::Denied => refuse!("{cause}; grant UPDATE on it, or run {update}"),
        updated => updated?,
    };
    if Checksum::read(db, table).await?.is_some_and(|sum| sum.columns.iter().any(|own| own.name == column.name)) {
        Checksum::give_up(db, table, unique_text()).await?;
    }
    db.commit().await?;
    Ok(true)
}

/// Gives a shard's rows the default of each column that it has gained after another shard did.
pub async fn catch_up(ends: [&mut Db; 2], request: &Request, members: &[Member], records: &[Record]) -> Result<()> {
    let Some(address) = request.archive.as_ref().filter(|_| request.shard.is_some()) else { return Ok(()) };
    let ([production, archive], mut late) = (ends, Vec::new());
    for (member, record) in members.iter().zip(records).filter(|(member, record)| record.has_new_columns(member)) {
        let Some(table) = &member.archive else { continue };
        for column in record.columns_added_by_others(member, &records::shapes_of(archive, &table.name).await?) {
            if !column.generated && table.column(&column.name).is_some_and(|own| !own.generated) {
                let (wanted, possible_old_name) =
                    (table.backfill(&member.production, column), record.possible_old_name(member, column));
                late.push(LateColumn { table, name: &column.name, wanted, possible_old_name });
            }
        }
    }
    if late.is_empty() {
        return Ok(());
    }
    let correcting = async {
        let mut db = Db::connect(address, &Options::for_whole_scans("late columns")).await?;
        let mut has_changed = false;
        for column in late {
            db.engine.use_database(&column.table.name.database).await?;
            has_changed |= correct_column(&mut db, column, request.adopts).await?;
        }
        anyhow::Ok(has_changed)
    };
    // A restore's plan has read the old values.
    if keeping_alive(production, keeping_alive(archive, correcting)).await??? && request.is_restore() {
        return Err(DbError::new(Failure::Changed, "the archive's rows were given a new column's default").into());
    }
    Ok(())
}
