//! `verify` and `expire`.

use clap::Args;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::span::Age;
use crate::model::text::{bytes, count, counted};
use crate::ops::files::{self, FileArchive};
use crate::ops::periods;
use crate::store::Store;

#[derive(Args)]
struct Place {
    /// The same as --dest
    #[arg(value_name = "D", conflicts_with = "dest")]
    url: Option<String>,
    #[command(flatten)]
    archive: FileArchive,
}

impl Place {
    fn archive(self) -> FileArchive {
        FileArchive { dest: self.url.unwrap_or(self.archive.dest), table: self.archive.table }
    }
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    place: Place,
    /// List the files from their manifests, and do not read them
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub async fn run(self, store: &Store) -> Exit {
        let report = files::verify(store, &self.place.archive(), !self.list).await?;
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
        report.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        report.problems.iter().for_each(|problem| note(format!("error: {problem}")));
        if !self.format.json {
            say(report.summary())?;
        }
        Ok((!report.problems.is_empty()).into())
    }
}

#[derive(Args)]
pub struct Expire {
    #[command(flatten)]
    place: Place,
    /// Age that a file's newest row, or the end of a table's month or year, must have, such as 7y
    #[arg(long, value_name = "AGE")]
    older_than: Age,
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
        let archive = self.place.archive();
        if let Some(expiry) = periods::Expiry::preview(store, &archive, self.older_than).await? {
            if self.format.json {
                output::json(&expiry)?;
            } else if !expiry.expiring.is_empty() {
                let lines =
                    expiry.expiring.iter().map(|old| [old.table.clone(), count(old.rows), old.ends.to_string()]);
                output::table(["TABLE", "ABOUT ROWS", "BEFORE"], lines)?;
            }
            let tables = counted(expiry.expiring.len() as u64, "table");
            if expiry.expiring.is_empty() {
                note(format!("no table's period has ended by {}", expiry.cutoff));
            } else if self.dry_run {
                note(format!("would drop {tables}, older than {}", expiry.cutoff));
            } else {
                output::confirm(&format!("Drop {tables} for good?"), self.yes)?;
                expiry.carry_out(store).await?;
                note(format!("dropped {tables}"));
            }
            return Ok(0);
        }
        let expiry = files::preview_expiry(store, &archive, self.older_than).await?;
        if self.format.json {
            output::json(&expiry)?;
        } else if !expiry.expiring.is_empty() {
            let lines = expiry.expiring.iter().flat_map(|bundle| {
                bundle.files.iter().map(|(path, size)| [path.clone(), bytes(*size), bundle.newest.clone()])
            });
            output::table(["FILE", "SIZE", "NEWEST"], lines)?;
        }
        expiry.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        if expiry.expiring.is_empty() {
            note(format!("no file can go that is older than {} UTC", expiry.cutoff));
        } else if self.dry_run {
            note(format!("would delete {}, older than {} UTC", expiry.summary(), expiry.cutoff));
        } else {
            output::confirm(&format!("Delete {} for good?", expiry.summary()), self.yes)?;
            files::expire(store, &archive, &expiry).await?;
            note(format!("deleted {}", expiry.summary()));
        }
        Ok(0)
    }
}
