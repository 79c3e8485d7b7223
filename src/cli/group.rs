//! `group`, `shards` and `rerun`.

use clap::{Args, Subcommand};

use super::output::{self, Format, note, or_dash};
use super::{Exit, conn, control};
use crate::model::group::{Group, Shard, ShardRange, ShardResult, TABLE};
use crate::model::invalid;
use crate::model::moment::Moment;
use crate::model::run::Status;
use crate::model::text::{bytes, count, counted, duration};
use crate::ops::{groups, runs};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Add a group whose shards follow one pattern; an inventory takes several
    Add {
        name: String,
        #[command(flatten)]
        range: Box<ShardRange>,
        /// Replace the group of that name
        #[arg(long)]
        replace: bool,
    },
    /// List the groups
    List(Format),
    /// List a group's shards
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Connect to each of a group's primaries, replicas and archives
    Test {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a group that no job uses
    Rm { name: String },
}

fn shard_row(shard: Shard) -> [String; 6] {
    let archive = shard.dest.as_ref().map(|_| shard.dest_table(TABLE) + if shard.merge { " (merged)" } else { "" });
    let table = shard.table(TABLE);
    [shard.name, shard.source, table, or_dash(shard.replica), or_dash(shard.dest), or_dash(archive)]
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Add { name, range, replace } => {
                let group = Group { name, ranges: vec![*range] };
                groups::save(store, group.clone(), replace).await?;
                note(format!("saved {}: {}", group.name, counted(group.shards()?.len() as u64, "shard")));
            }
            Self::List(format) if format.json => output::json(&groups::list(store).await?)?,
            Self::List(_) => {
                let rows = groups::list(store).await?.into_iter().map(|group| {
                    let [shards, servers] = [group.shards, group.servers].map(|number| count(number as u64));
                    [group.name, shards, servers, group.archive.to_owned(), group.jobs.join(",")]
                });
                output::table(["GROUP", "SHARDS", "SERVERS", "ARCHIVE", "JOBS"], rows)?;
            }
            Self::Show { name, format } if format.json => output::json(&groups::get(store, &name).await?.shards()?)?,
            Self::Show { name, .. } => {
                let rows = groups::get(store, &name).await?.shards()?.into_iter().map(shard_row);
                output::table(["SHARD", "SOURCE", "TABLE", "REPLICA", "DEST", "ARCHIVE"], rows)?;
            }
            Self::Test { name, format } => return conn::print_tests(&groups::test(store, &name).await?, format),
            Self::Rm { name } => groups::remove(store, &name).await?,
        }
        Ok(0)
    }
}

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
    let remark = [percent, result.waiting, result.error, unused.map(|sum| format!("{} to reclaim", bytes(sum)))]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ");
    let until = result.ended_at.or(result.status.is_live().then(Moment::now));
    let took = result.started_at.zip(until).map(|(start, end)| duration(end.since(start)));
    let (moved, left) = (count(result.rows_moved), count(result.rows_left));
    [
        result.step.to_string(),
        result.shard,
        result.server,
        result.status.to_string(),
        or_dash(took),
        moved,
        left,
        remark,
    ]
}

impl Shards {
    pub async fn run(self, store: &Store) -> Exit {
        runs::catch_up(store).await?;
        let run = runs::get(store, self.run).await?;
        let mut results = groups::shards_of(store, &run).await?;
        if results.is_empty() && !run.status.is_live() && !self.format.json {
            invalid!("run {} worked on no shard", self.run);
        }
        results.retain(|result| self.status.is_empty() || self.status.contains(&result.status));
        if self.format.json {
            return output::json(&results).map(|()| 0);
        }
        let header = ["STEP", "SHARD", "SERVER", "STATUS", "TOOK", "MOVED", "LEFT", "REMARK"];
        output::table(header, results.into_iter().map(result_row)).map(|()| 0)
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
        self.start.follow(store, groups::rerun(store, self.run, self.start.ignore_window).await?).await
    }
}
