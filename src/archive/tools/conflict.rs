//! Looking at a key that both sides hold, and settling it on an operator's word.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::archive::batch::{Spent, dest_replica, diverged};
use crate::archive::dest::TableDest;
use crate::archive::plan::legal_hold;
use crate::archive::plan::{records, survey};
use crate::archive::recovery::restored::watch_replicas;
use crate::archive::throttle::{OwnWrites, share_memories};
use crate::archive::{End, Family, Mover, Part, Replicas, Request, keys_by_table};
use crate::db::engine::Blindness;
use crate::db::{Db, Key, Lock, Row};
use crate::model::{Direction, Limits, Moment, MoveOptions, fingerprint};
use crate::store::replace_file;
use crate::work::Work;

/// How long replicas get to show the row that is kept.
const REPLICA_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Side {
    Source,
    Dest,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ColumnPair {
    pub column: String,
    /// Null when that side has no such row.
    pub source: Option<String>,
    pub dest: Option<String>,
    pub differs: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Comparison {
    pub columns: Vec<ColumnPair>,
    /// Changes with any value on either side.
    pub state: String,
}

fn parse(key_id: &str, tables: usize) -> Result<(usize, Key)> {
    let parsed = key_id
        .split_once('-')
        .and_then(|(table, key)| Some((table.parse().ok()?, Key::from_bytes(hex::decode(key).ok()?))));
    parsed.filter(|(table, _)| *table < tables).context("the run's list has a damaged key")
}

async fn row(end: &mut End, table: usize, key: &Key, lock: Lock) -> Result<Option<Row>> {
    if end.layouts[table].is_keyless() {
        bail!(
            "{} has no key, so nothing says which rows are the same one; settle it in SQL",
            end.layouts[table].name()
        );
    }
    let mut rows = end.db.fetch(&end.layouts[table], &[key], lock, None).await?;
    if rows.len() > 1 {
        bail!("{} has several rows under this key; settle it in SQL", end.layouts[table].name());
    }
    Ok(rows.pop().map(|(_, row)| row))
}

fn state(rows: [&Option<Row>; 2]) -> String {
    fingerprint(&hex::encode(Row::from_cells(rows.map(|row| row.as_ref().map(Row::bytes))).bytes()))
}

async fn connect(request: &Request, label: &str) -> Result<(Db, TableDest)> {
    if request.has_files() {
        bail!("the archive is in files, where a row cannot be looked up by its key; read them with DuckDB or the like");
    }
    let production = Db::connect(&request.production, &request.db_options(label)).await.context("source")?;
    let dest = TableDest::connect(request, production.server(), request.db_options(label)).await?;
    Ok((production, dest))
}

pub async fn compare(request: &Request, key_id: &str) -> Result<Comparison> {
    let (mut production, TableDest(End { db: mut archive, .. })) = connect(request, "compare").await?;
    let mut members = survey::production_members(&mut production, request).await?;
    survey::add_archives(&mut archive, request, &mut members).await?;
    let (table, key) = parse(key_id, members.len())?;
    let member = &members[table];
    let dest_table = member.archive.as_ref().context("the archive table is gone")?;
    let [mut source, mut dest] = [(production, &member.production), (archive, dest_table)]
        .map(|(db, table)| End { layouts: vec![member.layout(table, Direction::Archive)], ..End::new(db) });
    let (ours, theirs) = (row(&mut source, 0, &key, Lock::None).await?, row(&mut dest, 0, &key, Lock::None).await?);
    let pair = |(ordinal, field): (usize, &crate::db::Field)| {
        let cells = [&ours, &theirs].map(|row| row.as_ref().map(|row| row.cell(ordinal)));
        let [source, dest] = cells.map(|cell| cell.map(|cell| source.db.show(field, cell)));
        ColumnPair { column: field.column.name.clone(), source, dest, differs: cells[0] != cells[1] }
    };
    Ok(Comparison {
        columns: source.layouts[0].fields.iter().enumerate().map(pair).collect(),
        state: state([&ours, &theirs]),
    })
}

/// Deletes the other side's row, once it is durably saved as SQL in the home. Returns that file.
/// `request` is an archive's, and `seen` the state that the operator was shown.
pub async fn resolve(work: Work, request: Request, key_id: &str, keep: Side, seen: &str) -> Result<PathBuf> {
    let folder = work.store.home.folder("resolved")?;
    let path = folder.join(format!("run-{}-{}-{}.sql", work.run, fingerprint(key_id), Moment::now().0));
    // One row needs no throttle.
    let options = MoveOptions { limits: Limits::default(), ..request.options.clone() };
    let Replicas { dest, ignored_of_dest, .. } = request.replicas.clone();
    let replicas = Replicas { dest, ignored_of_dest, ..Replicas::default() };
    share_memories(&work.store).await?;
    let (mut production, mut dest) = connect(&request, &work.label).await?;
    let mut mover = Mover::new(work, Request { replicas, options, ..request.clone() }, &Spent::default());
    let mut attempt = mover.prepare(&mut production, &mut dest).await?;
    let mut production = End::new(production);
    dest.claim(&mut attempt, &mut production, false).await?;
    let TableDest(mut archive) = dest;
    attempt.await_replicas(&mut archive);
    (archive.replica_patience, production.replica_patience) = (Some(REPLICA_PATIENCE), Some(REPLICA_PATIENCE));
    let task = async {
        let (table, key) = parse(key_id, production.layouts.len())?;
        let (loser, keeper) =
            if keep == Side::Source { (&mut archive, &mut production) } else { (&mut production, &mut archive) };
        if loser.layouts.iter().any(|layout| layout.link.as_ref().is_some_and(|link| link.parent == table))
            || !loser.db.engine.references(loser.layouts[table].name()).await?.is_empty()
        {
            bail!(
                "rows of {} have children, which would be orphaned or change parents; settle it in SQL",
                loser.layouts[table].name()
            );
        }
        for child in records::shape_of(&mut loser.db, loser.layouts[table].name())
            .await?
            .into_iter()
            .flat_map(|own| own.children)
        {
            if let Some(child) = records::noted_table(&mut loser.db, &child.archive).await?
                && loser.db.has_rows(&child).await?
            {
                bail!(
                    "its rows were archived with their children in {}, which would change parents; settle it in SQL",
                    child.name
                );
            }
        }
        if let Some(cause) = loser.db.engine.hidden_references(loser.layouts[table].name(), Blindness::Counted).await? {
            bail!("{cause}");
        }
        if loser.layouts[table].fields.len() < loser.layouts[table].table.columns.len() {
            bail!(
                "{} has columns that the source lacks, and they could not be saved; settle it in SQL",
                loser.layouts[table].name()
            );
        }
        let kept = row(keeper, table, &key, Lock::None).await?;
        if let Some(row) = kept.clone() {
            let (moving, part) = (&attempt.moving, Part { table, key: keeper.layouts[table].key_of(&row), row });
            if keep == Side::Dest {
                dest_replica::wait_for_copies(moving, keeper, &[&part]).await?;
            } else {
                // A restore may only just have put it there. A replica that cannot be asked bars nothing: the other row is saved.
                keeper.db.await_flush().await?;
                watch_replicas(moving, &request, keeper, Some(&mut loser.db)).await?;
                let keys = keys_by_table(keeper.layouts.len(), [&part]);
                dest_replica::wait_for_restored(moving, keeper, &keys).await?;
            }
        }
        if keep == Side::Dest
            && let Some(row) = row(loser, table, &key, Lock::None).await?
        {
            let mut own_writes = OwnWrites::on(&request, &attempt.inspection.replicas.of_production);
            let family = Family { parts: vec![Part { table: 0, key: loser.layouts[table].key_of(&row), row }] };
            if let Some(problem) =
                diverged(&mut own_writes, &mut loser.db, &loser.layouts[table..=table], &[&family]).await.pop()
            {
                bail!("{}", problem.detail);
            }
        }
        let archived = if keep == Side::Source { &mut *loser } else { &mut *keeper };
        let stored = archived.layouts[table].table.clone();
        if keep == Side::Source {
            legal_hold::check_table(&mut archived.db, &stored).await?;
        }
        records::note_removal(&mut archived.db, &stored.name, stored.shard.as_deref()).await?;
        loser.db.engine.prepare_to_delete(&mut loser.layouts).await?;
        loser.begin().await?;
        loser.lock_definitions().await?;
        let lost = row(loser, table, &key, Lock::All).await?;
        let now = state(if keep == Side::Source { [&kept, &lost] } else { [&lost, &kept] });
        let (Some(lost), Some(_)) = (lost, &kept) else {
            bail!("only one side has this key now, so there is nothing to resolve")
        };
        if now != seen {
            bail!("one of the rows has changed since it was shown; look again");
        }
        replace_file(&path, loser.db.script_of(&[(&loser.layouts[table], vec![&lost])])?.as_bytes())
            .context("cannot save the row in the home")?;
        if keep == Side::Dest {
            // It is about to be the only row, so it is no spare.
            keeper.db.set_copy_notes(&stored.slot(), &[&key], None).await?;
            keeper.db.await_flush().await?;
        }
        loser.delete_exactly(table, &[&loser.layouts[table].key_of(&lost)]).await?;
        Ok(loser.db.commit().await?)
    };
    let result: Result<()> = task.await;
    drop(production);
    archive.db.rollback().await?;
    mover.moving.release(&mut archive).await?;
    result.map(|()| path)
}
