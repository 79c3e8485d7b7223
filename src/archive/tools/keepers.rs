//! An archive expires as a whole, so it must have no rows that were archived to be kept for longer.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;

use super::tables::shards;
use crate::archive::plan::{add_age, records};
use crate::archive::{Request, ledger};
use crate::db::{Db, Failure, Filter, Table, TableName};
use crate::files::Origin;
use crate::model::{Address, Age, ArchiveStep, Direction, Expression, Job, LedgerAction, LedgerEntry, clipped, refuse};
use crate::store::Store;

fn as_recorded(condition: Option<&String>) -> Option<String> {
    condition.map(|own| clipped(own, ledger::LONGEST_FILTER))
}

fn moving_steps(job: &Job) -> impl Iterator<Item = &ArchiveStep> {
    job.steps.iter().filter_map(|step| step.as_archive()).filter(|step| step.direction() == Direction::Archive)
}

fn bare(name: &str) -> String {
    TableName::parse(name, Some("")).unwrap_or_default().table
}

/// A group's tables are named after the step's.
fn is_on_table_of(step: &ArchiveStep, entry: &LedgerEntry) -> bool {
    let table = bare(&entry.table);
    if step.fleet.group.is_some() { table.contains(step.bare_table()) } else { table == step.bare_table() }
}

/// Whether the step may be the one that the entry is of.
fn may_have_written(step: &ArchiveStep, entry: &LedgerEntry) -> bool {
    is_on_table_of(step, entry) && as_recorded(step.filter.as_ref()) == entry.condition
}

/// Whether it takes those very rows now, so that what it keeps stands in place of what was recorded.
fn succeeds(step: &ArchiveStep, entry: &LedgerEntry) -> bool {
    let has_shard = match step.fleet.group {
        Some(_) => entry.shard.is_some() && step.fleet.shards.is_empty(),
        None => step.options.merge_as == entry.merged_as,
    };
    has_shard && entry.parent.is_none() && step.column == entry.column && may_have_written(step, entry)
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
    /// The first run in which each of this store's jobs took rows by each `where`.
    beginnings: BTreeMap<(Option<String>, Option<String>), i64>,
}

impl Keepers {
    pub async fn of(store: &Store, dest: &Address, name: &TableName, children: &[TableName]) -> Result<Self> {
        let mut entries = ledger::read_beside(dest, name).await?;
        store.follow_renames(&mut entries).await?;
        // The ledger beside a table is that of its database, by whatever name that has gone.
        for recorded in entries
            .iter_mut()
            .flat_map(|own| own.archive_table.iter_mut().chain(&mut own.parent))
            .filter(|_| !dest.is_files())
        {
            *recorded = name.beside(&bare(recorded)).to_string();
        }
        // Shards that share a folder are told apart there, merged or not.
        for entry in entries.iter_mut().filter(|_| dest.is_files()) {
            entry.merged_as = entry.merged_as.take().or(entry.shard.clone());
        }
        let root = Some(name.to_string());
        let family = BTreeSet::from_iter(children.iter().map(|child| Some(child.to_string())).chain([root.clone()]));
        let is_endless_child = |own: &&LedgerEntry| {
            own.action == LedgerAction::Archive && own.parent == root && own.keep_archive.is_none()
        };
        let endless_children = entries.iter().filter(is_endless_child).map(|own| own.table.clone()).collect();
        entries.retain(|own| {
            own.action == LedgerAction::Archive && own.parent != root && family.contains(&own.archive_table)
        });
        let own_ids = HashSet::from_iter(store.ledger().await?.into_iter().map(|own| own.id));
        let rule = |own: &LedgerEntry| {
            let parts = [&own.job, &own.archive_table, &own.parent, &own.condition, &own.column, &own.merged_as];
            (own_ids.contains(&own.id), own.table.clone(), parts.map(Clone::clone))
        };
        let ours = entries.iter().rev().filter(|own| own_ids.contains(&own.id));
        let beginnings = ours.filter_map(|own| Some(((own.job.clone(), own.condition.clone()), own.run?))).collect();
        let runs = HashSet::from_iter(entries.iter().filter_map(|own| own.run));
        let rules = BTreeMap::from_iter(entries.into_iter().map(|own| (rule(&own), own))).into_values().collect();
        Ok(Self { root: name.clone(), rules, runs, own_ids, endless_children, beginnings })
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

    /// Whether the entry's step has been edited into one with the `where` `ours`, and never had that one beside it.
    async fn was_widened(
        &self,
        store: &Store,
        jobs: &[Job],
        entry: &LedgerEntry,
        ours: &Option<String>,
    ) -> Result<bool> {
        let (Some(name), Some(run)) = (&entry.job, entry.run) else { return Ok(false) };
        let then = store.definition(store.renumbered(run).await?).await?;
        let has_two = |job: &Job| moving_steps(job).filter(|step| is_on_table_of(step, entry)).count() > 1;
        let began = self.beginnings.get(&(entry.job.clone(), ours.clone()));
        Ok(!jobs.iter().filter(|job| job.name == *name).chain(&then).any(has_two) && began.is_none_or(|own| *own > run))
    }

    /// Each rule must keep its rows no longer by the same column, unless this step has taken its place.
    pub async fn check(&self, store: &Store, request: &Request, live: &Table, age: Age) -> Result<()> {
        let name = &self.root;
        let jobs = Vec::from_iter(store.jobs().await?.into_iter().map(|stored| stored.job));
        let is_longer = |kept: &Option<Age>| kept.is_none_or(|kept| kept.roughly() > age.roughly());
        let (ours, source) = (as_recorded(request.selection.filter.as_ref()), LedgerEntry::target(&request.production));
        let column = request.selection.age.as_ref().map(|(column, _)| column.to_lowercase());
        for entry in &self.rules {
            let is_on_root = entry.parent.is_none() && entry.archive_table == Some(name.to_string());
            let is_from_here = self.own_ids.contains(&entry.id);
            // Another name is an earlier one of the same table, unless partitions share the archive.
            let is_of_its_rows = is_on_root && (!live.is_partition || bare(&entry.table) == live.name.table);
            let covers =
                is_of_its_rows && entry.merged_as == *own_shard(request) && (ours.is_none() || ours == entry.condition);
            let (is_same_job, is_same_where) = (entry.job == request.job, ours == entry.condition);
            let is_successor = is_from_here
                && is_same_job
                && (is_same_where || covers && self.was_widened(store, &jobs, entry, &ours).await?);
            // Another job's rule is its own, unless this one has replaced it, or is that very job in a new home.
            let is_replaced = entry.job.is_none() || is_same_where && (is_from_here || is_same_job);
            let is_overruled = covers && (entry.keep_archive.is_none() && is_replaced || is_successor);
            // A run that moves no row records nothing, so its job may know better than the ledger.
            let own_jobs = jobs.iter().filter(|job| entry.job.as_ref() == Some(&job.name));
            let steps = Vec::from_iter(own_jobs.flat_map(moving_steps).filter(|step| may_have_written(step, entry)));
            let is_outdated = is_overruled || is_from_here && steps.iter().any(|step| succeeds(step, entry));
            let kept = steps.iter().map(|step| step.keep_archive).chain((!is_outdated).then_some(entry.keep_archive));
            let table = entry.archive_table.as_deref().unwrap_or_default();
            let who =
                entry.job.as_ref().map_or(format!("run {}", entry.run.unwrap_or(0)), |job| format!("the job {job}"));
            if let Some(kept) = kept.into_iter().find(is_longer) {
                return refuse_for(table, who, kept);
            }
            if !is_overruled && (!is_on_root || entry.column.as_ref().map(|own| own.to_lowercase()) != column) {
                refuse!(
                    "{table} also has rows that {who} keeps by the date in another column; give this step an archive of its own"
                );
            }
        }
        // The ledger knows nothing of what a job moved in format 1.
        let dest = request.archive.as_ref().map(LedgerEntry::target);
        for (job, step) in jobs.iter().flat_map(|job| moving_steps(job).map(move |step| (job, step))) {
            let has_same_ends = (&step.source, &step.table, &step.dest, &step.dest_table)
                == (&source, &request.table, &dest, &request.archive_table);
            if has_same_ends && is_longer(&step.keep_archive) {
                refuse_for(&name.to_string(), format!("the job {}", job.name), step.keep_archive)?;
            }
        }
        Ok(())
    }

    async fn check_shards(&self, store: &Store, request: &Request, shards: Vec<Option<String>>) -> Result<()> {
        let is_known = |shard: &Option<String>| {
            shard == own_shard(request) || self.rules.iter().any(|own| own.merged_as == *shard)
        };
        let stored = if let Some(name) = &request.job { store.job(name).await? } else { None };
        let takes_every_shard = stored.is_some_and(|stored| {
            moving_steps(&stored.job).all(|step| step.fleet.group.is_some() && step.fleet.shards.is_empty())
        });
        if let Some(shard) = shards.into_iter().filter(|shard| !takes_every_shard && !is_known(shard)).flatten().next()
        {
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
        self.check_shards(store, request, vec![origin.shard.clone()]).await?;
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
    pub async fn check_rows(
        &self,
        store: &Store,
        db: &mut Db,
        request: &Request,
        table: &Table,
        age: Age,
    ) -> Result<()> {
        self.check_shards(store, request, shards(db, table).await?).await?;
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
