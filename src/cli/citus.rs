//! `citus`.

use clap::{Args, Subcommand};

use super::output::{self, Format, note, or_dash, say};
use super::progress::Display;
use super::{Exit, history, moving};
use crate::db::{ShardMove, Worker};
use crate::model::{CitusAction, CitusStep, Step, bytes, count};
use crate::ops::citus;
use crate::runner::RunOptions;
use crate::store::Store;
use crate::work::LogEvent;

#[derive(Args)]
pub struct Manner {
    /// Connection name or URL of the coordinator
    #[arg(long, value_name = "C")]
    connection: String,
    /// Block writes to each shard while it is copied, which needs no logical replication
    #[arg(long)]
    block_writes: bool,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the shards and bytes of each worker, and the moves under way
    Status {
        /// Connection name or URL of the coordinator
        #[arg(long, value_name = "C")]
        connection: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the shards, the largest first
    Shards {
        /// Connection name or URL of the coordinator
        #[arg(long, value_name = "C")]
        connection: String,
        #[command(flatten)]
        format: Format,
    },
    /// Even the shards out over the workers
    Rebalance(Manner),
    /// Move one shard, and those that are colocated with it
    Move {
        /// Its id, as `citus shards` lists it
        #[arg(long, value_name = "ID")]
        shard: u64,
        /// Worker to move it to, as HOST:PORT
        #[arg(long, value_name = "W")]
        worker: String,
        #[command(flatten)]
        manner: Manner,
    },
    /// Move every shard off a worker
    Drain {
        /// The worker, as HOST:PORT
        #[arg(long, value_name = "W")]
        worker: String,
        #[command(flatten)]
        manner: Manner,
    },
}

async fn status(store: &Store, connection: &str, format: Format) -> Exit {
    let cluster = citus::cluster(store, connection).await?;
    if format.json {
        return output::json(&cluster).map(|()| 0);
    }
    let worker = |one: &Worker| [one.name.clone(), count(one.shards), bytes(one.bytes), one.state().to_owned()];
    output::table(["WORKER", "SHARDS", "SIZE", "STATE"], cluster.workers.iter().map(worker))?;
    if !cluster.moves.is_empty() {
        let line = |one: &ShardMove| {
            let copied = format!("{:.0}% of {}", one.fraction() * 100.0, bytes(one.bytes));
            [
                one.shard.to_string(),
                one.tables.clone(),
                one.from.clone(),
                or_dash(one.to.clone()),
                copied,
                or_dash(one.stage.clone()),
            ]
        };
        say("")?;
        output::table(["SHARD", "TABLES", "FROM", "TO", "COPIED", "STAGE"], cluster.moves.iter().map(line))?;
    }
    say(citus::summary(&cluster))?;
    cluster.rebalance.and_then(|own| own.error).inspect(|error| note(format!("warning: a move failed: {error}")));
    Ok(0)
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        let (action, shard, worker, manner) = match self {
            Self::Status { connection, format } => return status(store, &connection, format).await,
            Self::Shards { connection, format } => {
                let line = |one: ShardMove| [one.shard.to_string(), one.from, bytes(one.bytes), one.tables];
                return format
                    .list(citus::shards(store, &connection).await?, ["SHARD", "WORKER", "SIZE", "TABLES"], line)
                    .map(|()| 0);
            }
            Self::Rebalance(manner) => (CitusAction::Rebalance, None, None, manner),
            Self::Move { shard, worker, manner } => (CitusAction::Move, Some(shard), Some(worker), manner),
            Self::Drain { worker, manner } => (CitusAction::Drain, None, Some(worker), manner),
        };
        let Manner { connection, block_writes, dry_run, yes, format } = manner;
        let step = CitusStep { connection, action, shard, worker, block_writes };
        if dry_run || !yes {
            let plan = citus::plan(store, &step).await?;
            if dry_run {
                return if format.json { output::json(&plan) } else { say(output::fields(&plan.lines())) }.map(|()| 0);
            }
            note(output::fields(&plan.lines()));
            output::confirm("Go on?", false)?;
        }
        let mut display = Display::new();
        let bar = display.bar.clone();
        let echo = move |event: &LogEvent| match event {
            LogEvent::StepBegan { .. } | LogEvent::StepEnded(..) => {}
            LogEvent::Fact(..) if !yes => {}
            _ => bar.suspend(|| note(event.to_string())),
        };
        let options = RunOptions { takeover: false, echo: Some(Box::new(echo)) };
        let run = moving::execute(store, Step::Citus(Box::new(step)), options, move |run| display.show(run)).await?;
        Ok(history::conclude(store, &run, format).await)
    }
}
