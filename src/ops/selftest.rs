//! Proves a pair of servers: a scratch table of awkward values goes to the archive and back.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::moves::AdHoc;
use crate::db::{Db, Options, TableName};
use crate::model::{ArchiveStep, Moment, RestoreStep, Run, Status, Step, clipped, counted, invalid_key, refuse};
use crate::resolve;
use crate::runner::RunOptions;
use crate::store::Store;

const EVERY_ROW: &str = "id IS NOT NULL";

#[derive(Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Selftest {
    /// Connection name or URL on which the scratch table is created
    #[arg(long, value_name = "S")]
    pub source: String,
    /// Connection name or URL that it is archived to
    #[arg(long, value_name = "D")]
    pub dest: String,
    /// The source's database for it; by default the connection's
    #[arg(long, value_name = "NAME")]
    pub database: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub passed: bool,
    /// What was seen to work, in order.
    pub checks: Vec<String>,
    pub errors: Vec<String>,
}

struct Scratch {
    db: Db,
    table: TableName,
}

impl Scratch {
    async fn remove(mut self) -> Result<()> {
        let removal = async {
            if self.db.engine.describe(&self.table).await?.is_some() {
                self.db.drop_table(&self.table).await?;
            }
            anyhow::Ok(())
        };
        removal.await.with_context(|| format!("the scratch table {} is still there; drop it", self.table))
    }
}

async fn move_all(store: &Store, step: Step, rows: usize) -> Result<Run> {
    let kind = step.kind();
    let run = AdHoc::record(store, step).await?.execute(store, RunOptions::default()).await?;
    if let Some(row) = store.home.run(run.id).unmoved()?.next() {
        bail!("the {kind} in run {} could not move a row: {row}", run.id);
    }
    let reason = run.reason.as_deref().unwrap_or_default();
    ensure!(run.status == Status::Succeeded, "the {kind} in run {} {}: {reason}", run.id, run.status);
    ensure!(run.rows_moved == Some(rows as u64), "the {kind} in run {} did not move all {rows} rows", run.id);
    Ok(run)
}

async fn round_trip(
    store: &Store,
    ends: &Selftest,
    source: &mut Scratch,
    dest: &Scratch,
    checks: &mut Vec<String>,
) -> Result<()> {
    let Scratch { db, table } = source;
    if let Some(publication) = db.engine.publication_of(table).await? {
        refuse!(
            "a scratch table would be under the publication {publication}, and halt its subscribers; test in another database"
        );
    }
    db.create_sample(table).await.with_context(|| format!("cannot create the scratch table {table}"))?;
    let before = db.dump_sample(table).await?;
    let described = db.engine.describe(table).await?;
    let columns = described.context("the scratch table is not in the server's catalog")?.columns;
    let size = format!("{} of {}", counted(before.len() as u64, "row"), counted(columns.len() as u64, "column"));
    checks.push(format!("created {table} on {}, with {size}", db.server().version));

    let filter = Some(EVERY_ROW.to_owned());
    let dest_table = Some(dest.table.to_string());
    let from = ends.source.clone();
    let to = Some(ends.dest.clone());
    let archive = ArchiveStep {
        source: from.clone(),
        table: table.to_string(),
        dest: to.clone(),
        dest_table,
        filter,
        ..ArchiveStep::default()
    };
    let run = move_all(store, Step::Archive(Box::new(archive)), before.len()).await?;
    ensure!(db.dump_sample(table).await?.is_empty(), "rows are still in the source after the archive");
    checks.push(format!("archived them to {} on {}, in run {}", dest.table, dest.db.server().version, run.id));

    let restore = RestoreStep { source: Some(from), dest: to, run: Some(run.id), ..RestoreStep::default() };
    let run = move_all(store, Step::Restore(Box::new(restore)), before.len()).await?;
    checks.push(format!("restored them, in run {}", run.id));

    let after = db.dump_sample(table).await?;
    ensure!(after.len() == before.len(), "{} rows came back, of {}", after.len(), before.len());
    for (old, new) in before.iter().zip(&after) {
        if let Some((column, (was, is))) = columns.iter().zip(old.iter().zip(new)).find(|(_, (was, is))| was != is) {
            bail!("{} of row {} was {}, and came back as {}", column.name, old[0], clipped(was, 80), clipped(is, 80));
        }
    }
    checks.push("every value came back as it was".to_owned());
    Ok(())
}

/// An error means that nothing was created.
pub async fn run(store: &Store, ends: &Selftest) -> Result<Report> {
    for (key, target) in [("source", &ends.source), ("dest", &ends.dest)] {
        if target.is_empty() {
            invalid_key!(key, "is missing");
        }
    }
    let (from, to) = (resolve::address(store, &ends.source).await?, resolve::address(store, &ends.dest).await?);
    let Some(database) = ends.database.as_deref().or(from.database()) else {
        invalid_key!("database", "is missing: the source names none");
    };
    let table = TableName { database: database.to_owned(), table: format!("_stowdeck_selftest_{}", Moment::now().0) };
    let copy = TableName {
        database: to.named_database().unwrap_or(database).to_owned(),
        table: format!("{}_archive", table.table),
    };
    let options = Options { label: "selftest".to_owned(), ..Options::default() };
    let may_be_new = Options { may_be_missing: true, ..options.clone() };
    let mut source = Scratch { db: Db::connect(&from, &options).await.context("source")?, table };
    let dest = Scratch { db: Db::connect(&to, &may_be_new).await.context("dest")?, table: copy };

    let mut checks = Vec::new();
    let tested = round_trip(store, ends, &mut source, &dest, &mut checks).await;
    // New connections, since a failure may have broken the first ones.
    let remove = async |address, table| Scratch { db: Db::connect(address, &may_be_new).await?, table }.remove().await;
    let removed = [remove(&from, source.table).await, remove(&to, dest.table).await];
    checks.extend(removed.iter().all(Result::is_ok).then(|| "removed the scratch tables".to_owned()));
    let errors: Vec<String> =
        [tested].into_iter().chain(removed).filter_map(|result| Some(format!("{:#}", result.err()?))).collect();
    Ok(Report { passed: errors.is_empty(), checks, errors })
}
