//! An archive expires as a whole, so it must have no rows that were archived to be kept for longer.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};

use super::feeders::{Feeder, as_recorded, bare};
use super::file_records::Records;
use super::former_names::follow_renames;
use crate::archive::dest::storage;
use crate::archive::plan::records::Neighbours;
use crate::archive::{Request, ledger};
use crate::db::{Db, Table, TableName};
use crate::model::{Address, Age, ArchiveStep, Job, LedgerAction, LedgerEntry, refuse};
use crate::store::Store;

/// Whether the step may take rows from the entry's table, or put some in its archive.
fn is_near(step: &ArchiveStep, entry: &LedgerEntry) -> bool {
    let archive = step.dest_table.as_deref().map(bare);
    // A group's tables are named after the step's.
    let table = bare(&entry.table);
    (if step.fleet.group.is_some() { table.contains(step.bare_table()) } else { table == step.bare_table() })
        || Some(archive.unwrap_or(step.bare_table().to_owned())) == entry.archive_table.as_deref().map(bare)
}

pub(super) fn refuse_for(table: &str, who: String, kept: Option<Age>) -> Result<()> {
    let kept = kept.map_or("with no end".to_owned(), |kept| format!("for {kept}"));
    refuse!(
        "{table} also has rows that {who} archived {kept}; give this step an archive of its own, or keep its rows as long"
    )
}

/// The name that tells this move's rows from other shards' in its archive.
pub(super) fn own_shard(request: &Request) -> &Option<String> {
    if request.archive.as_ref().is_some_and(Address::is_files) { &request.files.shard } else { &request.shard }
}

/// Whether the entry's rows are of the table that the request empties.
fn is_of_source(entry: &LedgerEntry, request: &Request, is_partition: bool) -> bool {
    let root = TableName::parse(&request.table, request.production.database()).unwrap_or_default();
    // In a folder, a table's files go by the name of its shard only while it is in a group.
    let is_itself = request.shard.is_none()
        && (entry.merged_as == entry.shard && entry.table == root.to_string())
        && entry.source == Some(LedgerEntry::target(&request.production));
    // Another name is an earlier one of the same table, unless partitions share the archive.
    is_itself || entry.merged_as == *own_shard(request) && (!is_partition || bare(&entry.table) == root.table)
}

/// The latest entry of each rule by which rows came into an archive, or into those of its children.
pub struct Keepers {
    pub(super) root: TableName,
    /// The tables that it is a partition of, and its own partitions.
    kin: Vec<TableName>,
    pub(super) rules: Vec<LedgerEntry>,
    /// The latest of each job, or of all runs by hand, for another table whose rows leave with the same children.
    other_parents: Vec<LedgerEntry>,
    /// The runs that followed them.
    pub(super) runs: HashSet<i64>,
    /// The entries that this store has made. Another's job of the same name is another job.
    own_ids: HashSet<String>,
    /// Those among them that moved rows of an archive of this name, wherever that was, by their runs.
    pub(super) own_runs: BTreeMap<Option<i64>, LedgerEntry>,
    /// The source's children that came with the root under no `keep_archive`.
    pub(super) endless_children: BTreeSet<String>,
    /// The first run in which each of this store's jobs took rows by each `where` and column.
    beginnings: BTreeMap<[Option<String>; 3], i64>,
    jobs: Vec<Job>,
    pub(super) feeders: Vec<Feeder>,
}

impl Keepers {
    /// `tables` is the dest, unless that is files, with the archive's family, unless that is monthly.
    pub async fn of(
        store: &Store,
        request: &Request,
        name: &TableName,
        tables: Option<(&mut Db, &[Table])>,
    ) -> Result<Self> {
        let dest = request.archive.as_ref().context("it has no archive")?;
        let jobs = Vec::from_iter(store.jobs().await?.into_iter().map(|stored| stored.job));
        let feeders = Feeder::all(store, &jobs, request).await?;
        let mut entries = ledger::read_beside(dest, name).await?;
        store.follow_renames(&mut entries).await?;
        let mut family = BTreeSet::from([Some(name.to_string())]);
        let (own_entries, mut kin) = (store.ledger().await?, Vec::new());
        let neighbours;
        if let Some((db, tables)) = tables {
            neighbours = Neighbours::beside(db, name).await?;
            follow_renames(db, name, tables, &own_entries, &mut entries).await?;
            kin.extend(tables.first().into_iter().flat_map(Table::kin));
            let names = tables.iter().flat_map(|table| [table.kin(), vec![table.name.clone()]].concat());
            family.extend(names.map(|name| Some(name.to_string())));
        } else {
            let storage = storage(request)?;
            let has_children = entries.iter().any(|own| own.parent == Some(name.to_string()));
            let manifests = if has_children { Records::find(&storage, None).await?.manifests } else { Vec::new() };
            neighbours = Neighbours::in_files(&storage, &manifests, |_| ()).await?;
        }
        let parents = Vec::from_iter(neighbours.other_parents(name).into_iter().map(|(own, _)| Some(own.to_string())));
        let of_parents =
            entries.iter().filter(|own| own.action == LedgerAction::Archive && parents.contains(&own.archive_table));
        let other_parents = BTreeMap::from_iter(of_parents.map(|own| ((&own.archive_table, &own.job), own.clone())));
        let other_parents = Vec::from_iter(other_parents.into_values());
        // Shards that share a folder are told apart there, merged or not.
        for entry in entries.iter_mut().filter(|_| dest.is_files()) {
            entry.merged_as = entry.merged_as.take().or(entry.shard.clone());
        }
        let root = Some(name.to_string());
        let is_endless_child = |own: &&LedgerEntry| {
            own.action == LedgerAction::Archive && own.parent == root && own.keep_archive.is_none()
        };
        let endless_children = entries.iter().filter(is_endless_child).map(|own| own.table.clone()).collect();
        entries.retain(|own| {
            [LedgerAction::Archive, LedgerAction::Copy].contains(&own.action)
                && own.parent != root
                && family.contains(&own.archive_table)
        });
        let own_ids = HashSet::from_iter(own_entries.iter().map(|own| own.id.clone()));
        let own_runs =
            own_entries.into_iter().filter(|own| own.archive_table == root).map(|own| (own.run, own)).collect();
        let rule = |own: &LedgerEntry| {
            let parts = [&own.job, &own.archive_table, &own.parent, &own.condition, &own.column, &own.merged_as];
            let kind =
                [own_ids.contains(&own.id), own.action == LedgerAction::Copy, own.period.is_some(), own.unreferenced];
            (kind, own.table.clone(), parts.map(Clone::clone))
        };
        let ours = entries.iter().rev().filter(|own| own_ids.contains(&own.id));
        let beginnings = ours
            .filter_map(|own| Some(([&own.job, &own.condition, &own.column].map(Clone::clone), own.run?)))
            .collect();
        let runs = HashSet::from_iter(entries.iter().filter_map(|own| own.run));
        let rules = BTreeMap::from_iter(entries.into_iter().map(|own| (rule(&own), own))).into_values().collect();
        Ok(Self {
            root: name.clone(),
            kin,
            rules,
            other_parents,
            runs,
            own_ids,
            own_runs,
            endless_children,
            beginnings,
            jobs,
            feeders,
        })
    }

    /// Refuses if rows would expire with their parents that the server's own DELETE keeps, and that nobody has given up.
    pub async fn check_survivors(&self, source: &mut Db, request: &Request, live: &Table) -> Result<()> {
        let is_named = |name: &TableName| {
            request.options.child.iter().any(|child| bare(&child.table).eq_ignore_ascii_case(&name.table))
        };
        let is_of_family = |name: &TableName| {
            live.covers(name) || live.ancestors.contains(name) || self.endless_children.contains(&name.to_string())
        };
        for child in self.endless_children.iter().filter_map(|name| TableName::parse(name, None)) {
            if is_named(&child) || source.engine.describe(&child).await?.is_none() {
                continue;
            }
            if source
                .engine
                .foreign_keys_of(&child)
                .await?
                .iter()
                .any(|key| key.outlives_parent && is_of_family(&key.parent))
            {
                refuse!(
                    "rows of {child} were archived with {}, and would expire with it, though the source keeps them when \
                     their parent is deleted (ON DELETE SET). If that is meant, add --child {child}; or give this step an archive of its own",
                    self.root
                );
            }
        }
        Ok(())
    }

    /// Whether the entry's step is the request's, or was edited into it, and never had another beside it.
    async fn is_own_step(&self, store: &Store, entry: &LedgerEntry, request: &Request, is_alike: bool) -> Result<bool> {
        let (Some(name), Some(run)) = (&entry.job, entry.run) else { return Ok(is_alike) };
        let then = store.definition(store.renumbered(run).await?).await?;
        let has_two = |job: &Job| {
            let steps = job.steps.iter().filter_map(|step| step.as_archive());
            steps.filter(|step| !step.purge && is_near(step, entry)).count() > 1
        };
        let column = request.selection.age.as_ref().map(|(column, _)| column.clone());
        let began = self.beginnings.get(&[entry.job.clone(), as_recorded(request.selection.filter.as_ref()), column]);
        Ok(!self.jobs.iter().filter(|job| job.name == *name).chain(&then).any(has_two)
            && (is_alike || began.is_none_or(|own| *own > run)))
    }

    /// Each rule must keep its rows no longer by the same column, unless this step has taken its place. `sharers` are
    /// the step's requests, one for each of its shards in this archive.
    pub async fn check(&self, store: &Store, sharers: &[&Request], live: &Table, age: Age) -> Result<()> {
        let (name, request) = (&self.root, sharers[0]);
        let is_longer = |kept: &Option<Age>| kept.is_none_or(|kept| kept.roughly() > age.roughly());
        let ours = as_recorded(request.selection.filter.as_ref());
        let column = request.selection.age.as_ref().map(|(column, _)| column.to_lowercase());
        let is_monthly = request.options.dest_per.is_some();
        for entry in self.rules.iter().filter(|entry| is_monthly || entry.period.is_none()) {
            let is_on_root = entry.parent.is_none() && entry.archive_table == Some(name.to_string());
            let is_from_here = self.own_ids.contains(&entry.id);
            let (is_same_job, is_same_where) = (entry.job == request.job, ours == entry.condition);
            let is_same_column = entry.column.as_ref().map(|own| own.to_lowercase()) == column;
            let covers = is_on_root
                && sharers.iter().any(|own| is_of_source(entry, own, live.is_partition))
                && (ours.is_none() || is_same_where)
                && (entry.unreferenced || !request.selection.unreferenced);
            let is_successor = covers
                && is_from_here
                && is_same_job
                && self.is_own_step(store, entry, request, is_same_where && is_same_column).await?;
            // Another job's rule is its own, unless this one has replaced it, or is that very job in a new home.
            let is_replaced = entry.job.is_none() || is_same_where && is_same_column && (is_from_here || is_same_job);
            let is_overruled = covers && entry.keep_archive.is_none() && is_replaced || is_successor;
            // A run that moves no row records nothing, so its job may know better than the ledger.
            let is_heir = |own: &&Feeder| entry.action == LedgerAction::Copy || entry.job.as_ref() == Some(&own.job);
            let heirs = Vec::from_iter(self.feeders.iter().filter(is_heir).filter(|own| own.takes_rows_of(entry)));
            let succeeds = |own: &&Feeder| {
                own.has_archive_of(entry)
                    && (own.step.options.dest_per.is_some(), &own.step.column) == (is_monthly, &entry.column)
            };
            let is_outdated = is_overruled || is_from_here && entry.parent.is_none() && heirs.iter().any(succeeds);
            let kept =
                heirs.iter().map(|own| own.step.keep_archive).chain((!is_outdated).then_some(entry.keep_archive));
            let table = entry.archive_table.as_deref().unwrap_or_default();
            let who =
                entry.job.as_ref().map_or(format!("run {}", entry.run.unwrap_or(0)), |job| format!("the job {job}"));
            if let Some(kept) = kept.into_iter().find(is_longer) {
                return refuse_for(table, who, kept);
            }
            let is_on_kin = entry.parent.is_none() && self.kin.iter().any(|own| own.to_string() == table);
            if !(is_overruled || (is_on_root || is_on_kin) && is_same_column) {
                refuse!(
                    "{table} also has rows that {who} keeps by the date in another column; give this step an archive of its own"
                );
            }
            if !(is_from_here || entry.job.is_none() || covers && is_same_where) {
                refuse!(
                    "{table} also has rows of {who} in another home, which may keep them for longer by now; let the homes \
                     share a store, or give this step an archive of its own"
                );
            }
        }
        for entry in &self.other_parents {
            let now = Vec::from_iter(
                self.feeders.iter().filter(|own| own.has_archive_of(entry)).map(|own| own.step.keep_archive),
            );
            if if now.is_empty() { is_longer(&entry.keep_archive) } else { now.iter().any(is_longer) } {
                refuse!(
                    "children of {name} can belong to rows of {} too, which are kept for longer; keep both as long, or \
                     archive that table with unreferenced",
                    entry.archive_table.as_deref().unwrap_or_default()
                );
            }
        }
        // The ledger knows nothing of a job that has yet to move a row, or that moved them in format 1.
        let is_of_family = |own: &&Feeder| {
            self.kin.iter().chain([name]).any(|name| own.fills(name))
                || self.rules.iter().any(|entry| own.has_archive_of(entry))
        };
        match self.feeders.iter().filter(is_of_family).find(|own| is_longer(&own.step.keep_archive)) {
            Some(own) => refuse_for(&name.to_string(), format!("the job {}", own.job), own.step.keep_archive),
            None => Ok(()),
        }
    }
}
