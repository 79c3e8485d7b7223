//! `archives`, `export`, `erase` and `legal-hold`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;

use super::Exit;
use super::output::{self, Format, note, or_dash, say};
use crate::archive::tools::ExportFormat;
use crate::model::{ArchiveSummary, Moment, bytes, count, counted, invalid, printable};
use crate::ops::archives::{self, ArchivedRows};
use crate::store::Store;

pub async fn list(store: &Store, format: Format) -> Exit {
    let day = |at: Option<Moment>| or_dash(at.map(|at| at.local()[..10].to_owned()));
    let line = |own: ArchiveSummary| {
        let dates = or_dash(own.dates.map(|[oldest, newest]| format!("{} to {}", &oldest[..10], &newest[..10])));
        let remark = own.problem.or(own.legal_hold.map(|reason| format!("legal hold: {reason}"))).unwrap_or_default();
        let source = own.source.map_or(own.table.clone(), |source| format!("{} on {source}", own.table));
        [
            own.archive_table,
            own.dest,
            source,
            count(own.rows),
            bytes(own.bytes),
            dates,
            day(own.last_run),
            day(own.last_check),
            remark,
        ]
    };
    let heading = ["ARCHIVE", "DEST", "SOURCE", "ROWS", "SIZE", "DATES", "LAST RUN", "LAST CHECK", "REMARK"];
    format.list(archives::list(store).await?, heading, line).map(|()| 0)
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    rows: ArchivedRows,
    #[arg(id = "file_format", long = "format", value_name = "FORMAT", default_value = "csv")]
    /// What to write
    file_format: ExportFormat,
    /// New file to write, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Keeps the rows' text from steering the terminal.
struct Terminal;

impl Write for Terminal {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        std::io::stdout().write_all(printable(&String::from_utf8_lossy(text)).as_bytes()).map(|()| text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

impl Export {
    pub async fn run(self, store: &Store) -> Exit {
        let is_terminal = std::io::stdout().is_terminal();
        let exported = match &self.output {
            Some(path) => self.rows.export_to(store, self.file_format, path).await?,
            None if self.format.json => {
                invalid!("--json needs --output, since the rows would go to standard output too")
            }
            None if is_terminal && self.file_format == ExportFormat::Parquet => {
                invalid!("Parquet is not for a terminal; give --output")
            }
            None if is_terminal => self.rows.export(store, self.file_format, || Ok(Box::new(Terminal))).await?,
            None => {
                self.rows.export(store, self.file_format, || Ok(Box::new(BufWriter::new(std::io::stdout())))).await?
            }
        };
        if self.format.json {
            output::json(&exported)?;
        }
        exported.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        note(format!("exported {}", counted(exported.rows, "row")));
        Ok(if exported.warnings.is_empty() { 0 } else { 3 })
    }
}

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    rows: ArchivedRows,
    /// Show what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

impl Erase {
    pub async fn run(self, store: &Store) -> Exit {
        let stage = if self.dry_run { archives::ErasureStage::DryRun } else { archives::ErasureStage::Ask };
        let mut tables = self.rows.erase(store, stage).await?;
        tables.iter().flat_map(|own| &own.warning).for_each(|warning| note(format!("warning: {warning}")));
        let is_erased = !self.dry_run && !tables.is_empty();
        if is_erased {
            output::confirm(&format!("Erase {} for good?", archives::summary(&tables)), self.yes)?;
            tables = self.rows.erase(store, archives::ErasureStage::Delete).await?;
        }
        match (self.format.json, is_erased) {
            (true, _) => output::json(&json!({ "erased": is_erased, "tables": tables })),
            (_, true) => say(format!("erased {}", archives::summary(&tables))),
            _ if tables.is_empty() => say("no archived row matches"),
            _ => say(format!("would erase {}", archives::summary(&tables))),
        }
        .map(|()| if is_erased && tables.iter().any(|own| own.warning.is_some()) { 3 } else { 0 })
    }
}

#[derive(Args)]
pub struct Held {
    /// Connection name or URL that has the archive
    #[arg(long, value_name = "D")]
    dest: String,
    /// Archive table, with its children and months, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    table: String,
}

#[derive(Subcommand)]
pub enum LegalHold {
    /// Keep an archive's rows from being erased, expired or purged, by any home
    Place {
        #[command(flatten)]
        archive: Held,
        /// Shown with each refusal, such as a case's number
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// End it
    Lift(Held),
}

impl LegalHold {
    pub async fn run(self, store: &Store) -> Exit {
        let (Held { dest, table }, reason) = match self {
            Self::Place { archive, reason } => (archive, Some(reason)),
            Self::Lift(archive) => (archive, None),
        };
        say(archives::set_legal_hold(store, &dest, &table, reason.as_deref()).await?).map(|()| 0)
    }
}
