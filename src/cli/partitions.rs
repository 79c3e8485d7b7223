//! `partitions`.

use clap::Subcommand;
use serde_json::json;

use super::output::{self, Format, note, or_dash, say};
use super::{Exit, history, moving};
use crate::archive::partitions::{Entry, shown};
use crate::model::{PartitionsStep, Step, bytes, count};
use crate::ops::partitions;
use crate::runner::RunOptions;
use crate::store::Store;
use crate::work::LogEvent;

#[derive(Subcommand)]
pub enum Command {
    /// List a table's partitions with their bounds and sizes, and say how long they will last
    List {
        /// Connection name or URL that has the table
        #[arg(long, value_name = "S")]
        source: String,
        /// The table, as TABLE or DATABASE.TABLE
        #[arg(long, value_name = "T")]
        table: String,
        #[command(flatten)]
        format: Format,
    },
    /// Create the coming partitions, by the table's own interval and naming
    Create {
        #[command(flatten)]
        step: PartitionsStep,
        /// Show the DDL, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        format: Format,
    },
}

async fn list(store: &Store, source: &str, table: &str, format: Format) -> Exit {
    let overview = partitions::overview(store, source, table).await?;
    if format.json {
        return output::json(&overview).map(|()| 0);
    }
    let line = |Entry { partition: own, state, .. }: &Entry| {
        let [from, to] = [own.from, own.to].map(|bound| or_dash(bound.map(shown)));
        [own.name.clone(), from, to, count(own.rows), bytes(own.bytes), state.to_string()]
    };
    output::table(
        ["PARTITION", "FROM", "BEFORE", "ABOUT ROWS", "SIZE", "STATE"],
        overview.partitions.iter().map(line),
    )?;
    say(overview.summary())?;
    overview.warning.iter().chain(&overview.unfinished).for_each(|warning| note(format!("warning: {warning}")));
    Ok(0)
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        let (step, dry_run, yes, format) = match self {
            Self::List { source, table, format } => return list(store, &source, &table, format).await,
            Self::Create { step, dry_run, yes, format } => (step, dry_run, yes, format),
        };
        if dry_run || !yes {
            let ddl = partitions::plan(store, &step).await?;
            let text = if ddl.is_empty() {
                format!("{} has its partitions already", step.table)
            } else {
                ddl.join(";\n") + ";"
            };
            if dry_run {
                return if format.json { output::json(&json!({ "ddl": ddl })) } else { say(text) }.map(|()| 0);
            }
            note(text);
            output::confirm("Create them?", ddl.is_empty())?;
        }
        let echo = |event: &LogEvent| {
            if !matches!(event, LogEvent::StepBegan { .. } | LogEvent::StepEnded(..)) {
                note(event.to_string());
            }
        };
        let options = RunOptions { takeover: false, echo: Some(Box::new(echo)) };
        Ok(history::conclude(
            store,
            &moving::execute(store, Step::Partitions(Box::new(step)), options, |_| {}).await?,
            format,
        )
        .await)
    }
}
