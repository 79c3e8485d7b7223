//! `shards` and `rerun`.

use clap::Args;

use super::output::{Format, or_dash};
use super::{Exit, control};
use crate::model::{Moment, ShardResult, Status, bytes, count, duration, invalid};
use crate::ops::{runs, shards};
use crate::store::Store;

#[derive(Args)]
pub struct Shards {
    run: i64,
    /// Only shards with one of these statuses
    #[arg(long, value_delimiter = ',')]
    status: Vec<Status>,
    #[command(flatten)]
    format: Format,
}

fn result_row(result: ShardResult) -> [String; 8] {
    let percent = result.fraction.map(|fraction| format!("{:.0}%", fraction * 100.0));
    let unused = Some(result.reclaimable.iter().map(|table| table.bytes).sum()).filter(|sum| *sum > 0);
    let parts = [percent, result.waiting, result.error, unused.map(|sum| format!("{} to reclaim", bytes(sum)))];
    let remark = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let until = result.ended_at.or(result.status.is_live().then(Moment::now));
    let took = result.started_at.zip(until).map(|(start, end)| duration(end.since(start)));
    let (moved, unmoved) = (count(result.rows_moved), count(result.rows_left));
    [
        result.step.to_string(),
        result.shard,
        result.server,
        result.status.to_string(),
        or_dash(took),
        moved,
        unmoved,
        remark,
    ]
}

impl Shards {
    pub async fn run(self, store: &Store) -> Exit {
        let run = runs::current(store, self.run).await?;
        let mut results = shards::of_run(store, &run).await?;
        if results.is_empty() && !run.status.is_live() && !self.format.json {
            invalid!("run {} worked on no shard", self.run);
        }
        results.retain(|result| self.status.is_empty() || self.status.contains(&result.status));
        let header = ["STEP", "SHARD", "SERVER", "STATUS", "TOOK", "MOVED", "NOT MOVED", "REMARK"];
        self.format.list(results, header, result_row).map(|()| 0)
    }
}

#[derive(Args)]
pub struct Rerun {
    run: i64,
    #[command(flatten)]
    start: control::Start,
}

impl Rerun {
    pub async fn run(self, store: &Store) -> Exit {
        self.start.follow(store, shards::rerun(store, self.run, self.start.ignore_window).await?).await
    }
}
