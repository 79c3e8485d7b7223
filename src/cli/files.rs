//! `verify` and `expire`.

use clap::Args;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::{Age, VerifyStep, bytes, count};
use crate::ops::expiry::Expiry;
use crate::ops::files::{self, FileArchive};
use crate::store::Store;

#[derive(Args)]
struct Location {
    /// The same as --dest
    #[arg(value_name = "D", conflicts_with = "dest")]
    url: Option<String>,
    #[command(flatten)]
    archive: FileArchive,
}

impl Location {
    fn archive(self) -> FileArchive {
        FileArchive { dest: self.url.unwrap_or(self.archive.dest), table: self.archive.table }
    }
}

#[derive(Args)]
pub struct Verify {
    /// The same as --dest
    #[arg(value_name = "D", conflicts_with = "dest")]
    url: Option<String>,
    #[command(flatten)]
    step: VerifyStep,
    /// Accept the archive's rows as they are now, for later checks to go by
    #[arg(long)]
    new_baseline: bool,
    /// List the files from their manifests, and do not read them
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub async fn run(self, store: &Store) -> Exit {
        let step =
            VerifyStep { dest: self.url.unwrap_or(self.step.dest), new_baseline: self.new_baseline, ..self.step };
        let report = files::verify(store, &step, !self.list).await?;
        let span = |ends: &Option<[String; 2]>| output::or_dash(ends.as_ref().map(|ends| ends.join(" to ")));
        if self.format.json {
            output::json(&report)?;
        } else if self.list {
            let lines = report.files.iter().map(|listed| {
                let file = &listed.file;
                [
                    file.path.clone(),
                    listed.run.to_string(),
                    count(file.rows),
                    bytes(file.bytes),
                    span(&listed.dates),
                    span(&file.keys),
                ]
            });
            output::table(["FILE", "RUN", "ROWS", "SIZE", "DATES", "KEYS"], lines)?;
        }
        report.warnings.iter().chain(&report.unchecked).for_each(|warning| note(format!("warning: {warning}")));
        report.problems.iter().for_each(|problem| note(format!("error: {problem}")));
        if !self.format.json {
            say(report.summary())?;
        }
        Ok(match (report.problems.len(), report.unchecked.len()) {
            (0, 0) => 0,
            (0, _) => 3,
            _ => 1,
        })
    }
}

#[derive(Args)]
pub struct Expire {
    #[command(flatten)]
    location: Location,
    /// Age that a file's newest row, or the end of a table's month or year, must have, such as 7y
    #[arg(long, value_name = "AGE")]
    older_than: Age,
    /// Date column that gives the rows' age; files that do not record its dates are kept
    #[arg(long, value_name = "C")]
    column: Option<String>,
    /// Show what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

impl Expire {
    pub async fn run(self, store: &Store) -> Exit {
        let expiry = Expiry::preview(store, self.location.archive(), self.older_than, self.column).await?;
        let (heading, rows) = expiry.listing();
        let is_empty = rows.is_empty();
        if self.format.json {
            output::json(&expiry)?;
        } else if !is_empty {
            output::table(heading, rows)?;
        }
        expiry.warnings().iter().for_each(|warning| note(format!("warning: {warning}")));
        if is_empty {
            note(expiry.why_nothing());
        } else if self.dry_run {
            note(format!("would delete {}, older than {}", expiry.summary(), expiry.cutoff()));
        } else {
            output::confirm(&format!("Delete {} for good?", expiry.summary()), self.yes)?;
            expiry.carry_out(store).await?;
            note(format!("deleted {}", expiry.summary()));
        }
        Ok(0)
    }
}
