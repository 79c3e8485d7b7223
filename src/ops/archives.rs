//! Handing out, erasing and holding an archive's rows.

use std::fs::OpenOptions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::archive::tools::{self, Doomed, ExportFormat, Extract, FileErasure, TableErasure, tables};
use crate::db::TableName;
use crate::model::{Address, ArchiveSummary, Expression, LedgerEntry, Step, counted, invalid_key, not_valid, refuse};
use crate::resolve::{self, Holds};
use crate::store::Store;

/// Some rows of one archive.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct ArchivedRows {
    /// Connection name or URL that has the archive
    #[arg(long, value_name = "D")]
    pub dest: String,
    /// Archive table, without any month or year, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: String,
    /// SQL condition that a row must match
    #[arg(id = "where", long, value_name = "SQL", allow_hyphen_values = true)]
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Connection or URL by whose columns the condition is read; by default the one that the rows came from
    #[arg(long, value_name = "S")]
    pub source: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TableRows {
    pub table: String,
    pub rows: u64,
    /// What else may have the subject's rows.
    pub warning: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Exported {
    pub rows: u64,
    pub warnings: Vec<String>,
}

pub async fn list(store: &Store) -> Result<Vec<ArchiveSummary>> {
    let (mut archives, connections) = (ArchiveSummary::all_in(&store.ledger().await?), store.connections().await?);
    // A folder's address does not know its connection's name.
    for archive in &mut archives {
        if let Some(named) = connections.iter().find(|own| own.url == archive.dest) {
            archive.dest.clone_from(&named.name);
        }
    }
    Ok(archives)
}

/// As in "3 rows of shop.orders and 9 rows of shop.items".
pub fn summary(tables: &[TableRows]) -> String {
    let parts = tables.iter().map(|own| format!("{} of {}", counted(own.rows, "row"), own.table));
    parts.reduce(|a, b| format!("{a} and {b}")).unwrap_or_else(|| "no rows".to_owned())
}

impl ArchivedRows {
    async fn dest(&self, store: &Store) -> Result<Address> {
        for (key, value) in [("dest", &self.dest), ("table", &self.table)] {
            if value.trim().is_empty() {
                invalid_key!(key, "is missing");
            }
        }
        self.filter.as_deref().map_or(Ok(()), Expression::check_for_any_server).map_err(not_valid("where"))?;
        resolve::address(store, &self.dest).await
    }

    async fn source(&self, store: &Store, dest: &Address) -> Result<Address> {
        let bare = TableName::parse(&self.table, Some("")).unwrap_or_default().table;
        let is_it = |name: &String| *name == self.table || name.rsplit('.').next() == Some(&bare);
        let into_it = |entry: &LedgerEntry| {
            entry.dest_at == Some(dest.location()) && entry.archive_table.as_ref().is_some_and(is_it)
        };
        let mut source = self.source.clone().or(store
            .ledger()
            .await?
            .into_iter()
            .rev()
            .filter(into_it)
            .find_map(|entry| entry.source));
        if source.is_none() {
            let jobs = store.jobs().await?;
            let mut steps = jobs.iter().flat_map(|stored| &stored.job.steps).filter_map(Step::as_archive);
            source = steps
                .find(|step| step.dest.as_ref() == Some(&self.dest) && step.bare_table() == bare)
                .map(|step| step.source.clone());
        }
        let Some(source) = source else {
            invalid_key!("source", "is missing: files need the server that their rows came from")
        };
        resolve::address(store, &source).await
    }

    /// An archive's tables outlive their source, so only one that `source` names must answer.
    async fn check_filter_on_tables(&self, store: &Store, dest: &Address) -> Result<()> {
        let Some(filter) = self.filter.as_deref().filter(|_| !dest.is_files()) else { return Ok(()) };
        match async { tables::connect(&self.source(store, dest).await?, "filter").await }.await {
            Ok(mut source) => tables::check_with_source(dest, &mut source, &self.table, filter).await,
            Err(error) if self.source.is_some() => Err(error),
            Err(_) => Ok(()),
        }
    }

    /// `out` is opened only once the archive and the filter are known to be good.
    pub async fn export(
        &self,
        store: &Store,
        format: ExportFormat,
        out: impl FnOnce() -> Result<Box<dyn Write + Send>>,
    ) -> Result<Exported> {
        let dest = self.dest(store).await?;
        self.check_filter_on_tables(store, &dest).await?;
        let needs_source = dest.is_files() && (self.filter.is_some() || format == ExportFormat::Sql);
        let source = if needs_source { Some(self.source(store, &dest).await?) } else { None };
        let mut extract = Extract::open(&dest, source.as_ref(), &self.table, self.filter.as_deref()).await?;
        let (warnings, mut exporter) = (std::mem::take(&mut extract.warnings), extract.exporter(format, out()?)?);
        let rows = extract.pour_into(&mut exporter).await?;
        exporter.finish()?;
        if !store.is_read_only {
            store.audit("export", &self.table, &format!("{} from {}", counted(rows, "row"), dest.name())).await?;
        }
        Ok(Exported { rows, warnings })
    }

    /// The file must be new. It is as private as the home, and is removed again on a failure.
    pub async fn export_to(&self, store: &Store, format: ExportFormat, path: &Path) -> Result<Exported> {
        let mut is_created = false;
        let create = || {
            let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
            let file = file.with_context(|| format!("cannot create {}", path.display()))?;
            is_created = true;
            Ok(Box::new(BufWriter::new(file)) as Box<dyn Write + Send>)
        };
        let exported = self.export(store, format, create).await;
        if exported.is_err() && is_created {
            let _ = std::fs::remove_file(path);
        }
        exported
    }

    /// The rows that match in each table.
    pub async fn erase(&self, store: &Store, stage: ErasureStage) -> Result<Vec<TableRows>> {
        let (deletes, is_dry_run) = (stage == ErasureStage::Delete, stage == ErasureStage::DryRun);
        let (dest, minimum_ages) = (&self.dest(store).await?, &*resolve::minimum_ages(store).await?);
        let Some(filter) = self.filter.as_deref().filter(|filter| !filter.trim().is_empty()) else {
            invalid_key!("where", "is missing: say whose rows are to be erased")
        };
        self.check_filter_on_tables(store, dest).await?;
        crate::archive::tools::refuse_if_hold_is_left_behind(store, dest, Some(&self.table)).await?;
        if deletes {
            if let Some(hold) = Holds::in_force(store).await?.on_work_at(store, &[resolve::server(dest)]).await? {
                refuse!("it would delete rows, and is {}", hold.as_reason());
            }
            // First, so that no deletion goes unrecorded. The filter names the subject, so it is recorded nowhere.
            store.audit("erase", &self.table, &dest.name()).await?;
        }
        let entries = if dest.is_files() {
            let source = &self.source(store, dest).await?;
            FileErasure { store, dest, source, table: &self.table, filter, minimum_ages, is_dry_run }
                .run(deletes)
                .await?
        } else {
            let roots = tables::named(
                &mut tables::connect(dest, "erase").await?,
                &tables::table_name(dest, Some(&self.table))?,
            )
            .await?;
            TableErasure { store, dest, doomed: Doomed::Matching(filter), minimum_ages, work: None }
                .run(roots, deletes)
                .await?
        };
        Ok(entries
            .into_iter()
            .map(|entry| TableRows {
                table: entry.archive_table.unwrap_or_default(),
                rows: entry.rows,
                warning: entry.remark,
            })
            .collect())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErasureStage {
    DryRun,
    /// Counts, once an interrupted erasure is finished.
    Ask,
    Delete,
}

/// With a reason it places one, and without one it lifts it. Returns what it did.
pub async fn set_legal_hold(store: &Store, dest: &str, table: &str, reason: Option<&str>) -> Result<String> {
    if reason.is_some_and(|reason| reason.trim().is_empty()) {
        invalid_key!("reason", "is missing");
    }
    let (dest, action) =
        (resolve::address(store, dest).await?, if reason.is_some() { "place legal hold" } else { "lift legal hold" });
    let table = tools::set_legal_hold(store, &dest, table, reason).await?;
    store.audit(action, &table, &format!("{} {}", dest.name(), reason.unwrap_or_default())).await?;
    Ok(match reason {
        Some(_) => format!("placed a legal hold on {table} and its children"),
        None => format!("lifted the legal hold on {table}"),
    })
}
