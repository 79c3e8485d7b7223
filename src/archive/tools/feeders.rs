//! Which rows the jobs would archive where, as they and their groups stand now.

use anyhow::Result;

use crate::archive::{Request, ledger};
use crate::db::TableName;
use crate::model::{Address, ArchiveStep, Direction, Job, LedgerEntry, Step, clipped};
use crate::store::Store;

pub fn as_recorded(condition: Option<&String>) -> Option<String> {
    condition.map(|own| clipped(own, ledger::LONGEST_FILTER))
}

pub fn bare(name: &str) -> String {
    TableName::parse(name, Some("")).unwrap_or_default().table
}

/// What the step calls the archive of `source`, without any month.
pub fn archive_in(dest: &Address, step: &ArchiveStep, source: &TableName) -> TableName {
    let database = dest.named_database().unwrap_or(&source.database);
    let named = step.dest_table.as_ref().and_then(|name| TableName::parse(name, Some(database)));
    named.unwrap_or(TableName { database: database.to_owned(), table: source.table.clone() })
}

/// An archive step, or one shard's share of it.
pub struct Feeder {
    pub job: String,
    pub step: ArchiveStep,
    /// The name that tells its rows from other shards' in its archive.
    pub shard: Option<String>,
    pub table: Option<TableName>,
    /// That table is in the dest that was asked about.
    pub empties_dest: bool,
    /// In whichever dest.
    pub archive_name: Option<TableName>,
    /// Its archive, if that is in the dest that was asked about.
    pub archive: Option<TableName>,
}

impl Feeder {
    /// Those of any table, with the archives that they have in the request's dest.
    pub async fn all(store: &Store, jobs: &[Job], request: &Request) -> Result<Vec<Self>> {
        let (groups, connections) = (store.groups().await?, store.connections().await?);
        let address = |target: &str| {
            let named = connections.iter().find(|connection| connection.name == target);
            Address::parse(named.map_or(target, |connection| &connection.url)).ok()
        };
        let feeder = |job: &Job, step: &ArchiveStep, shard: Option<&String>| {
            let dest = step.dest.as_deref().and_then(address);
            let is_in_files = dest.as_ref().is_some_and(Address::is_files);
            let is_the_dest = |own: &Address| Some(own.location()) == request.archive.as_ref().map(Address::location);
            let source = address(&step.source);
            let table = source.as_ref().and_then(|own| TableName::parse(&step.table, own.database()));
            let archive_name = dest.as_ref().zip(table.as_ref()).map(|(dest, table)| archive_in(dest, step, table));
            let shard = step.options.merge_as.as_ref().or(shard.filter(|_| is_in_files)).cloned();
            let archive = archive_name.clone().filter(|_| dest.as_ref().is_some_and(is_the_dest));
            let empties_dest = source.as_ref().is_some_and(is_the_dest);
            Self { job: job.name.clone(), step: step.clone(), shard, table, empties_dest, archive_name, archive }
        };
        let mut feeders = Vec::new();
        for (job, whole) in jobs.iter().flat_map(|job| job.steps.iter().map(move |step| (job, step))) {
            let Some(step) = whole.as_archive().filter(|step| step.direction() == Direction::Archive) else { continue };
            let Some(name) = &step.fleet.group else {
                feeders.push(feeder(job, step, None));
                continue;
            };
            let shards = groups.iter().find(|group| group.name == *name).and_then(|group| group.shards().ok());
            for shard in step.fleet.choose(shards.unwrap_or_default()).unwrap_or_default() {
                if let Ok(Step::Archive(share)) = shard.step(whole) {
                    feeders.push(feeder(job, &share, Some(&shard.name)));
                }
            }
        }
        Ok(feeders)
    }

    pub fn fills(&self, archive: &TableName) -> bool {
        self.archive.as_ref().is_some_and(|own| own.to_string().eq_ignore_ascii_case(&archive.to_string()))
    }

    pub fn takes_rows_of(&self, entry: &LedgerEntry) -> bool {
        self.table.as_ref().is_some_and(|own| own.to_string().eq_ignore_ascii_case(&entry.table))
            && (&entry.merged_as, entry.unreferenced) == (&self.shard, self.step.unreferenced)
            && as_recorded(self.step.filter.as_ref()) == entry.condition
    }

    pub fn has_archive_of(&self, entry: &LedgerEntry) -> bool {
        entry.archive_table.as_ref().and_then(|name| TableName::parse(name, None)).is_some_and(|name| self.fills(&name))
    }
}
