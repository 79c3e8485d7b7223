//! `exempt`.

use clap::Subcommand;
use serde_json::json;

use super::Exit;
use super::output::{self, Format, say};
use crate::model::{count, counted};
use crate::ops::moves;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// List the restores whose rows are exempt
    List(Format),
    /// Let archive runs take a restore's rows again
    Lift { run: i64 },
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        let exemptions = store.exemptions().await?.into_iter();
        match self {
            Self::Lift { run } => {
                say(format!("{} no longer exempt", counted(moves::lift_exemptions(store, run).await?, "row")))?
            }
            Self::List(format) if format.json => {
                let objects = exemptions.map(
                    |(run, table, rows, until)| json!({ "run": run, "table": table, "rows": rows, "until": until }),
                );
                output::json(&objects.collect::<Vec<_>>())?;
            }
            Self::List(_) => output::table(
                ["RUN", "TABLE", "ROWS", "UNTIL"],
                exemptions.map(|(run, table, rows, until)| [run.to_string(), table, count(rows), until.local()]),
            )?,
        }
        Ok(0)
    }
}
