//! `group`.

use clap::Subcommand;

use super::output::{Format, note, or_dash};
use super::{Exit, conn};
use crate::model::{Group, Shard, ShardRange, TABLE, count, counted};
use crate::ops::groups::{self, GroupSummary};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Add a group whose shards follow one pattern; for several patterns, use `inventory sync`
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

fn group_row(group: GroupSummary) -> [String; 5] {
    let [shards, servers] = [group.shards, group.servers].map(|number| count(number as u64));
    [group.name, shards, servers, group.archive.to_owned(), group.jobs.join(",")]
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
            Self::List(format) => {
                format.list(groups::list(store).await?, ["GROUP", "SHARDS", "SERVERS", "ARCHIVE", "JOBS"], group_row)?
            }
            Self::Show { name, format } => {
                let shards = groups::get(store, &name).await?.shards()?;
                format.list(shards, ["SHARD", "SOURCE", "TABLE", "REPLICA", "DEST", "ARCHIVE"], shard_row)?;
            }
            Self::Test { name, format } => return conn::print_tests(&groups::test(store, &name).await?, format),
            Self::Rm { name } => groups::remove(store, &name).await?,
        }
        Ok(0)
    }
}
