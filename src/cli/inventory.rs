//! `inventory`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::output::{self, Format, note};
use super::{Exit, conn};
use crate::model::counted;
use crate::ops::connections;
use crate::ops::inventory::{self, Change, Origin};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Add and change connections and groups, from TOML or JSON; shows the changes and asks
    Sync(Sync),
    /// Print the connections and groups as an inventory, without saved passwords
    Export,
}

#[derive(Args)]
pub struct Sync {
    /// The inventory, or - for standard input
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Take the inventory from this command's output
    #[arg(long)]
    command: Option<String>,
    /// Remove what an earlier sync brought and this inventory lacks, unless it is in use
    #[arg(long)]
    prune: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Afterwards, connect to each of the inventory's connections
    #[arg(long, conflicts_with_all = ["dry_run", "json"])]
    test: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

fn print(changes: &[Change]) -> Result<()> {
    let row = |change: &Change| [change.action, change.kind, &change.name, &change.detail].map(str::to_owned);
    if changes.is_empty() {
        Ok(())
    } else {
        output::table(["ACTION", "KIND", "NAME", "DETAIL"], changes.iter().map(row))
    }
}

impl Sync {
    async fn run(self, store: &Store) -> Exit {
        let origin = self.file.map_or(Origin::Command(self.command.unwrap_or_default()), Origin::File);
        let inventory = inventory::read(&origin).await?;
        let changes = inventory::preview(store, &inventory, self.prune).await?;
        if self.format.json {
            output::json(&changes)?
        } else {
            print(&changes)?
        }
        let number = changes.iter().filter(|change| change.changes_anything()).count() as u64;
        if !self.dry_run {
            output::confirm(&format!("Make {}?", counted(number, "change")), self.yes || number == 0)?;
            inventory::apply(store, &inventory, self.prune).await?;
        }
        note(format!("{} {}", counted(number, "change"), if self.dry_run { "to make" } else { "made" }));
        if !self.test {
            return Ok(0);
        }
        let names: Vec<String> = inventory.connections.into_iter().map(|(connection, _)| connection.name).collect();
        conn::print_tests(&connections::test_all(store, &names).await?, self.format)
    }
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Sync(sync) => sync.run(store).await,
            // TOML escapes control characters itself.
            Self::Export => Ok(std::io::stdout().write_all(inventory::export(store).await?.as_bytes()).map(|()| 0)?),
        }
    }
}
