//! An archive expires as a whole, so it must have no rows that were archived to be kept for longer.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::archive::plan::add_age;
use crate::archive::{Request, ledger};
use crate::db::{Db, Failure, Filter, Table, TableName};
use crate::model::{Address, Age, ArchiveStep, Direction, Expression, Job, LedgerAction, LedgerEntry, clipped, refuse};
use crate::store::Store;

fn as_recorded(condition: Option<&String>) -> Option<String> {
    condition.map(|own| clipped(own, ledger::LONGEST_FILTER))
}

fn moving_steps(job: &Job) -> impl Iterator<Item = &ArchiveStep> {
    job.steps.iter().filter_map(|step| step.as_archive()).filter(|step| step.direction() == Direction::Archive)
}

/// The steps that its job has now for the same rows. What they keep counts, since a run that moves none records nothing.
fn present_steps<'a>(jobs: &'a [Job], entry: &'a LedgerEntry) -> impl Iterator<Item = &'a ArchiveStep> {
    let table = TableName::parse(&entry.table, None).unwrap_or_default().table;
    let steps = jobs.iter().filter(|job| entry.job.as_ref() == Some(&job.name)).flat_map(moving_steps);
    steps.filter(move |step| {
        let is_on_it =
            if step.fleet.group.is_some() { table.contains(step.bare_table()) } else { table == step.bare_table() };
        is_on_it && as_recorded(step.filter.as_ref()) == entry.condition
    })
}

fn refuse_for(table: &str, who: String, kept: Option<Age>) -> Result<()> {
    let kept = kept.map_or("with no end".to_owned(), |kept| format!("for {kept}"));
    refuse!(
        "{table} also has rows that {who} archived {kept}; give this step an archive of its own, or keep its rows as long"
    )
}

/// The latest entry of each rule by which rows came into an archive, or into those of its children.
pub struct Keepers(Vec<LedgerEntry>);

impl Keepers {
    pub async fn of(store: &Store, dest: &Address, name: &TableName, children: &[TableName]) -> Result<Self> {
        let mut entries = ledger::read_beside(dest, name).await?;
        store.follow_renames(&mut entries).await?;
        let root = Some(name.to_string());
        let children = children.iter().map(|child| Some(child.to_string()));
        let family = BTreeSet::from_iter(children.chain([root.clone()]));
        entries.retain(|own| {
            own.action == LedgerAction::Archive && own.parent != root && family.contains(&own.archive_table)
        });
        let rule = |own: &LedgerEntry| {
            [&own.job, &own.archive_table, &own.parent, &own.condition, &own.source].map(Clone::clone)
        };
        Ok(Self(BTreeMap::from_iter(entries.into_iter().map(|own| (rule(&own), own))).into_values().collect()))
    }

    pub async fn check(&self, store: &Store, request: &Request, name: &TableName, age: Age) -> Result<()> {
        let jobs = Vec::from_iter(store.jobs().await?.into_iter().map(|stored| stored.job));
        let is_longer = |kept: &Option<Age>| kept.is_none_or(|kept| kept.roughly() > age.roughly());
        let (ours, source) = (as_recorded(request.selection.filter.as_ref()), LedgerEntry::target(&request.production));
        for entry in &self.0 {
            let is_on_root = entry.parent.is_none() && entry.archive_table == Some(name.to_string());
            let is_same_job = entry.job.is_some() && entry.job == request.job;
            let is_same_source = request.shard.is_none() || is_same_job || entry.source.as_ref() == Some(&source);
            let covers = is_on_root && is_same_source && (ours.is_none() || ours == entry.condition);
            // This step's own earlier rule, and one that never set an end, give way to what it says of the same rows.
            let is_overruled = covers
                && (entry.keep_archive.is_none() || is_same_job || entry.job == request.job && ours == entry.condition);
            let mut kept = Vec::from_iter(present_steps(&jobs, entry).map(|step| step.keep_archive));
            kept.extend((kept.is_empty() && !is_overruled).then_some(entry.keep_archive));
            if let Some(kept) = kept.into_iter().find(is_longer) {
                let who = entry
                    .job
                    .as_ref()
                    .map_or(format!("run {}", entry.run.unwrap_or(0)), |job| format!("the job {job}"));
                refuse_for(entry.archive_table.as_deref().unwrap_or_default(), who, kept)?;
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

    /// For a step with a `where`: refuses if a row would expire that no known rule took, as one of another tool's.
    pub async fn check_rows(&self, db: &mut Db, request: &Request, table: &Table, age: Age) -> Result<()> {
        let recorded = self.0.iter().filter(|own| own.archive_table == Some(table.name.to_string()));
        let ours = request.selection.filter.as_ref();
        let others = recorded.filter(|own| own.condition != as_recorded(ours)).map(|own| own.condition.as_ref());
        let conditions: Option<Vec<&String>> = others.chain([ours]).collect();
        let Some((conditions, (column, _))) = conditions.zip(request.selection.age.as_ref()) else { return Ok(()) };
        let (dialect, mut strays) = (db.engine.dialect(), Filter::default());
        let (cutoff, mut parts) = (db.engine.cutoff(age).await?, Vec::new());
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
