//! An archive expires as a whole, so it must have no rows that were archived to be kept for longer.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};

use super::feeders::{Feeder, as_recorded, bare};
use super::tables::shards;
use crate::archive::plan::{add_age, records};
use crate::archive::{Request, ledger};
use crate::db::{Db, Failure, Filter, Table, TableName};
use crate::files::Origin;
use crate::model::{Address, Age, ArchiveStep, Expression, Job, LedgerAction, LedgerEntry, refuse};
use crate::store::Store;

/// A group's tables are named after the step's.
fn is_on_table_of(step: &ArchiveStep, entry: &LedgerEntry) -> bool {
    let table = bare(&entry.table);
    if step.fleet.group.is_some() { table.contains(step.bare_table()) } else { table == step.bare_table() }
}

fn refuse_for(table: &str, who: String, kept: Option<Age>) -> Result<()> {
    let kept = kept.map_or("with no end".to_owned(), |kept| format!("for {kept}"));
    refuse!(
        "{table} also has rows that {who} archived {kept}; give this step an archive of its own, or keep its rows as long"
    )
}

/// The name that tells this move's rows from other shards' in its archive.
fn own_shard(request: &Request) -> &Option<String> {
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

/// The ledger names each table as it was called then, in a database that may have been renamed too.
async fn follow_renames(db: &mut Db, beside: &TableName, family: &[Table], entries: &mut [LedgerEntry]) -> Result<()> {
    for recorded in entries.iter_mut().flat_map(|own| own.archive_table.iter_mut().chain(&mut own.parent)) {
        *recorded = beside.beside(&bare(recorded)).to_string();
    }
    for table in family.iter().filter(|table| table.first_name().is_none_or(|first| first != table.name)) {
        let source = records::source_of(db, table).await?;
        let sources = Vec::from_iter(source.iter().map(|own| own.table.clone()).chain(table.made_for().map(bare)));
        let of_source = entries.iter().filter(|own| own.period.is_none() && sources.contains(&bare(&own.table)));
        for former in BTreeSet::from_iter(of_source.filter_map(|own| own.archive_table.clone())) {
            if db.engine.describe(&beside.beside(&bare(&former))).await.is_ok_and(|found| found.is_none()) {
                let names = entries.iter_mut().flat_map(|own| own.archive_table.iter_mut().chain(&mut own.parent));
                names.filter(|name| **name == former).for_each(|name| *name = table.name.to_string());
            }
        }
    }
    Ok(())
}

/// The latest entry of each rule by which rows came into an archive, or into those of its children.
pub struct Keepers {
    root: TableName,
    rules: Vec<LedgerEntry>,
    /// The runs that followed them.
    runs: HashSet<i64>,
    /// The entries that this store has made. Another's job of the same name is another job.
    own_ids: HashSet<String>,
    /// The source's children that came with the root under no `keep_archive`.
    endless_children: BTreeSet<String>,
    /// The first run in which each of this store's jobs took rows by each `where` and column.
    beginnings: BTreeMap<[Option<String>; 3], i64>,
    jobs: Vec<Job>,
    feeders: Vec<Feeder>,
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
        if let Some((db, tables)) = tables {
            follow_renames(db, name, tables, &mut entries).await?;
            family.extend(tables.iter().map(|table| Some(table.name.to_string())));
        }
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
        let own_ids = HashSet::from_iter(store.ledger().await?.into_iter().map(|own| own.id));
        let rule = |own: &LedgerEntry| {
            let parts = [&own.job, &own.archive_table, &own.parent, &own.condition, &own.column, &own.merged_as];
            let kind = [own_ids.contains(&own.id), own.action == LedgerAction::Copy, own.period.is_some()];
            (kind, own.table.clone(), parts.map(Clone::clone))
        };
        let ours = entries.iter().rev().filter(|own| own_ids.contains(&own.id));
        let beginnings = ours
            .filter_map(|own| Some(([&own.job, &own.condition, &own.column].map(Clone::clone), own.run?)))
            .collect();
        let runs = HashSet::from_iter(entries.iter().filter_map(|own| own.run));
        let rules = BTreeMap::from_iter(entries.into_iter().map(|own| (rule(&own), own))).into_values().collect();
        Ok(Self { root: name.clone(), rules, runs, own_ids, endless_children, beginnings, jobs, feeders })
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

    /// Whether the entry's step has been edited into the request's, and never had that one beside it.
    async fn was_edited(&self, store: &Store, entry: &LedgerEntry, request: &Request) -> Result<bool> {
        let (Some(name), Some(run)) = (&entry.job, entry.run) else { return Ok(false) };
        let then = store.definition(store.renumbered(run).await?).await?;
        let has_two = |job: &Job| {
            let steps = job.steps.iter().filter_map(|step| step.as_archive());
            steps.filter(|step| !step.purge && is_on_table_of(step, entry)).count() > 1
        };
        let column = request.selection.age.as_ref().map(|(column, _)| column.clone());
        let began = self.beginnings.get(&[entry.job.clone(), as_recorded(request.selection.filter.as_ref()), column]);
        Ok(!self.jobs.iter().filter(|job| job.name == *name).chain(&then).any(has_two)
            && began.is_none_or(|own| *own > run))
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
                && (ours.is_none() || is_same_where);
            let is_successor = covers
                && is_from_here
                && is_same_job
                && (is_same_where && is_same_column || self.was_edited(store, entry, request).await?);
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
            if !is_overruled && (!is_on_root || !is_same_column) {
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
        // The ledger knows nothing of a job that has yet to move a row, or that moved them in format 1.
        let is_of_family = |own: &&Feeder| own.fills(name) || self.rules.iter().any(|entry| own.has_archive_of(entry));
        match self.feeders.iter().filter(is_of_family).find(|own| is_longer(&own.step.keep_archive)) {
            Some(own) => refuse_for(&name.to_string(), format!("the job {}", own.job), own.step.keep_archive),
            None => Ok(()),
        }
    }

    fn check_shards(&self, request: &Request, shards: Vec<Option<String>>) -> Result<()> {
        let is_known = |shard: &Option<String>| {
            shard == own_shard(request)
                || self.rules.iter().any(|own| own.merged_as == *shard)
                || self.feeders.iter().any(|own| own.shard == *shard && own.fills(&self.root))
        };
        if let Some(shard) = shards.into_iter().filter(|shard| !is_known(shard)).flatten().next() {
            refuse!(
                "{} also has rows of the shard {shard}, and the ledger does not say for how long; archive that shard with keep_archive too",
                self.root
            );
        }
        Ok(())
    }

    /// The `where` of each rule and of this step, unless one of them takes every row.
    fn conditions<'a>(&'a self, request: &'a Request) -> Option<Vec<&'a String>> {
        let recorded = self.rules.iter().filter(|own| own.archive_table == Some(self.root.to_string()));
        let ours = request.selection.filter.as_ref();
        let others = recorded.filter(|own| own.condition != as_recorded(ours)).map(|own| own.condition.as_ref());
        others.chain([ours]).collect()
    }

    /// Refuses if files would expire that no known rule wrote: copies, or those of format 1.
    pub async fn check_files(&self, store: &Store, request: &Request, origin: &Origin) -> Result<()> {
        let is_after_format_1 = origin.date.as_ref().is_some_and(|date| date.is_age.is_some());
        if is_after_format_1 && !origin.kept_in_source && self.runs.contains(&origin.run) {
            return Ok(());
        }
        self.check_shards(request, vec![origin.shard.clone()])?;
        let Some(conditions) = self.conditions(request) else { return Ok(()) };
        let is_from_here = origin.home_id == *store.id;
        let job = if is_from_here { store.definition(store.renumbered(origin.run).await?).await? } else { None };
        let step = job.as_ref().and_then(|job| job.steps.get(origin.step.wrapping_sub(1))?.as_archive());
        if !step.and_then(|step| step.filter.as_ref()).is_some_and(|filter| conditions.contains(&filter)) {
            refuse!(
                "the files that run {} wrote for {} may have rows that this step's where did not take; give the step a folder of its own, or remove them with `expire`",
                origin.run,
                self.root
            );
        }
        Ok(())
    }

    /// Refuses if a row would expire that no known rule took, as one of another tool's.
    pub async fn check_rows(&self, db: &mut Db, request: &Request, table: &Table, age: Age) -> Result<()> {
        self.check_shards(request, shards(db, table).await?)?;
        let Some((conditions, (column, _))) = self.conditions(request).zip(request.selection.age.as_ref()) else {
            return Ok(());
        };
        let (dialect, mut strays) = (db.engine.dialect(), Filter::default());
        let (cutoff, mut parts) = (records::cutoff_in(db, table, age).await?, Vec::new());
        // Other tables, which a subquery reads, are not the same here as they were in the source.
        let is_plain = |text: &&String| !text.to_lowercase().contains("select");
        for condition in conditions.iter().filter(|text| is_plain(text)) {
            parts.extend(
                Expression::parse(condition, dialect.syntax()).map(|own| format!("({}) IS NOT TRUE", own.text())),
            );
        }
        add_age(db, table, &mut strays, column, request.selection.column_format, &cutoff).await?;
        let has_strays = match parts.len() == conditions.len() {
            true => match db
                .has_over(&dialect.table(&table.name), &format!("{} AND {}", strays.sql, parts.join(" AND ")), 0)
                .await
            {
                Err(error) if error.failure == Failure::Lost => return Err(error.into()),
                found => found.ok(),
            },
            false => None,
        };
        if has_strays.unwrap_or(table.own_mark.is_none()) {
            refuse!(
                "{} may have rows over {age} old that this step's where did not take; give the step an archive of its own, or remove them with `erase`",
                table.name
            );
        }
        Ok(())
    }
}
