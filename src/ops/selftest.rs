//! Proves a pair of servers: a scratch table of awkward values goes to the archive and back.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::moves::AdHoc;
use crate::db::{Db, Layout, Lock, Options, Sample, Server, TableName};
use crate::model::{
    Address, ArchiveStep, Moment, RestoreStep, Run, Status, Step, clipped, counted, invalid_key, refuse,
};
use crate::resolve;
use crate::runner::RunOptions;
use crate::store::Store;

const EVERY_ROW: &str = "id IS NOT NULL";
/// The sample has an instant in an hour that its clocks repeat.
const SHIFTING_ZONE: &str = "America/New_York";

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
    address: Address,
    table: TableName,
}

impl Scratch {
    async fn open(address: Address, table: TableName, may_be_missing: bool) -> Result<Self> {
        let options = Options { label: "selftest".to_owned(), may_be_missing, ..Options::default() };
        Ok(Self { db: Db::connect(&address, &options).await?, address, table })
    }

    async fn on_new_connection(&self) -> Result<Db> {
        Ok(Self::open(self.address.clone(), self.table.clone(), true).await?.db)
    }

    /// A failure may have broken the first connection.
    async fn remove(&self) -> Result<()> {
        let removal = async {
            let mut db = self.on_new_connection().await?;
            if db.engine.describe(&self.table).await?.is_some() {
                db.drop_tables(std::slice::from_ref(&self.table)).await?;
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

/// Two connections may reach two nodes, which must still be one cluster with one set of locks.
async fn check_cluster(end: &Scratch) -> Result<String> {
    let (mut one, mut other) = (end.on_new_connection().await?, end.on_new_connection().await?);
    let Server { name, identity, .. } = one.server().clone();
    ensure!(identity == other.server().identity, "{name} has led to two clusters");
    one.engine.advisory_lock(&end.table.table).await?;
    let is_shared = other.engine.advisory_lock(&end.table.table).await?.is_some();
    ensure!(is_shared, "a named lock on {name} does not keep a second connection out; TiDB has them from 6.1");
    Ok(format!("{name} is the cluster {identity:?}, and its named locks hold"))
}

async fn check_repeated_hour(source: &mut Scratch) -> Result<String> {
    let table = source.db.engine.describe(&source.table).await?.context("the scratch table is gone")?;
    let layout = Layout::new(&table, &table.columns, &["id".to_owned()], None);
    let mut zoned = source.on_new_connection().await?;
    zoned
        .engine
        .read_filters_as_client(&Server { client_zone: SHIFTING_ZONE.to_owned(), ..zoned.server().clone() })
        .await?;
    for row in source.db.first_rows(&layout, 10).await? {
        let read = zoned.fetch(&layout, &[&layout.key_of(&row)], Lock::None, None).await?;
        ensure!(read == [(true, row)], "a row reads otherwise in the zone {SHIFTING_ZONE} than in UTC");
    }
    Ok(format!("an instant in the hour that {SHIFTING_ZONE} repeats is read exactly"))
}

async fn round_trip(
    store: &Store,
    (ends, sample): (&Selftest, Sample),
    source: &mut Scratch,
    dest: &Scratch,
    checks: &mut Vec<String>,
) -> Result<()> {
    let Scratch { db, table, .. } = source;
    if let Some(publication) = db.engine.publication_of(table).await? {
        refuse!(
            "a scratch table would be under the publication {publication}, and halt its subscribers; test in another database"
        );
    }
    db.create_sample(sample, table).await.with_context(|| format!("cannot create the scratch table {table}"))?;
    let mut before = db.dump_sample(sample, table).await?;
    let described = db.engine.describe(table).await?;
    let columns = described.context("the scratch table is not in the server's catalog")?.columns;
    let size = format!("{} of {}", counted(before.len() as u64, "row"), counted(columns.len() as u64, "column"));
    checks.push(format!("created {table} on {}, with {size}", db.server().version));
    if db.server().is_tidb && sample.0 != Sample::TIDB.0 {
        checks.push(check_repeated_hour(source).await?);
    }

    let Scratch { db, table, .. } = source;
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
    let archive = Step::Archive(Box::new(archive));
    let run = move_all(store, archive.clone(), before.len()).await?;
    ensure!(db.dump_sample(sample, table).await?.is_empty(), "rows are still in the source after the archive");
    checks.push(format!("archived them to {} on {}, in run {}", dest.table, dest.db.server().version, run.id));
    let mut runs = vec![(run.id, before.len())];
    if db.widen_sample(sample, table).await? {
        let wider = db.dump_sample(sample, table).await?;
        let run = move_all(store, archive, wider.len()).await?;
        checks.push(format!("widened its columns, and the archive followed in run {}", run.id));
        runs.push((run.id, wider.len()));
        before.extend(wider);
    }

    for (run, rows) in runs {
        let restore =
            RestoreStep { source: Some(from.clone()), dest: to.clone(), run: Some(run), ..RestoreStep::default() };
        let run = move_all(store, Step::Restore(Box::new(restore)), rows).await?;
        checks.push(format!("restored them, in run {}", run.id));
    }

    let after = db.dump_sample(sample, table).await?;
    ensure!(after.len() == before.len(), "{} rows came back, of {}", after.len(), before.len());
    for (old, new) in before.iter().zip(&after) {
        if let Some((column, (was, is))) = columns.iter().zip(old.iter().zip(new)).find(|(_, (was, is))| was != is) {
            bail!("{} of row {} was {}, and came back as {}", column.name, old[0], clipped(was, 80), clipped(is, 80));
        }
    }
    checks.push("every value came back as it was".to_owned());
    Ok(())
}

async fn test(
    store: &Store,
    ends: &Selftest,
    source: &mut Scratch,
    dest: &Scratch,
    checks: &mut Vec<String>,
) -> Result<()> {
    round_trip(store, (ends, source.db.engine.dialect().sample()), source, dest, checks).await?;
    if !source.db.server().is_tidb && !dest.db.server().is_tidb {
        return Ok(());
    }
    for end in [&*source, dest] {
        end.remove().await?;
        if end.db.server().is_tidb {
            checks.push(check_cluster(end).await?);
        }
    }
    round_trip(store, (ends, Sample::TIDB), source, dest, checks).await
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
    let mut source = Scratch::open(from, table, false).await.context("source")?;
    let dest = Scratch::open(to, copy, true).await.context("dest")?;

    let mut checks = Vec::new();
    let tested = test(store, ends, &mut source, &dest, &mut checks).await;
    let removed = [source.remove().await, dest.remove().await];
    checks.extend(removed.iter().all(Result::is_ok).then(|| "removed the scratch tables".to_owned()));
    let errors: Vec<String> =
        [tested].into_iter().chain(removed).filter_map(|result| Some(format!("{:#}", result.err()?))).collect();
    Ok(Report { passed: errors.is_empty(), checks, errors })
}
