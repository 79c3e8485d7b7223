//! `left` and `conflict`: the rows that a run did not move.

use std::io::{BufWriter, Write};

use clap::{Args, Subcommand};
use serde::Serializer;

use super::Exit;
use super::output::{self, Format, note};
use crate::archive::{Comparison, Side};
use crate::model::one_line;
use crate::ops::{conflicts, runs};
use crate::store::Store;

#[derive(Args)]
pub struct Left {
    run: i64,
    #[command(flatten)]
    format: Format,
}

impl Left {
    /// Streams, since a run may have left millions.
    pub async fn run(self, store: &Store) -> Exit {
        runs::get(store, self.run).await?;
        let mut rows = runs::unmoved(store, self.run).await?;
        let mut out = BufWriter::new(std::io::stdout());
        if self.format.json {
            serde_json::Serializer::new(&mut out).collect_seq(rows).map_err(std::io::Error::from)?;
            writeln!(out)?;
        } else {
            rows.try_for_each(|row| writeln!(out, "{}", one_line(&row.to_string())))?;
        }
        Ok(out.flush().map(|()| 0)?)
    }
}

#[derive(Args)]
pub struct Which {
    run: i64,
    /// The key as `stowdeck left` lists it, such as id=7
    key: String,
    /// The run's source again, if its password was only in a URL
    #[arg(long, value_name = "S")]
    source: Option<String>,
    /// The run's dest again, if its password was only in a URL
    #[arg(long, value_name = "D")]
    dest: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the source's row and the dest's side by side
    Show {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Keep one side's row, and delete the other after saving it as SQL in the home
    Resolve {
        #[command(flatten)]
        which: Which,
        /// The side whose row is kept
        #[arg(long)]
        keep: Side,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

fn print(comparison: &Comparison) -> anyhow::Result<()> {
    let side = |value: &Option<String>| value.clone().unwrap_or_else(|| "(no row)".to_owned());
    let rows = comparison.columns.iter().map(|pair| {
        [if pair.differs { "*" } else { "" }.to_owned(), pair.column.clone(), side(&pair.source), side(&pair.dest)]
    });
    output::table(["", "COLUMN", "SOURCE", "DEST"], rows)
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        let (Self::Show { which, .. } | Self::Resolve { which, .. }) = &self;
        let row = conflicts::unmoved_row(store, which.run, &which.key).await?;
        let ends = [which.source.clone(), which.dest.clone()];
        let comparison = conflicts::compare(store, which.run, &row, &ends).await?;
        match self {
            Self::Show { format, .. } if format.json => output::json(&comparison)?,
            Self::Show { .. } => print(&comparison)?,
            Self::Resolve { which, keep, yes } => {
                print(&comparison)?;
                let loser = if keep == Side::Source { "dest" } else { "source" };
                output::confirm(&format!("Delete the {loser}'s row?"), yes)?;
                let path = conflicts::resolve(store, which.run, &row, &ends, keep, &comparison).await?;
                note(format!("resolved; the other row is saved in {}", path.display()));
            }
        }
        Ok(0)
    }
}
