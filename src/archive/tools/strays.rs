//! Rows that are about to expire, and that no rule of their archive accounts for.

use anyhow::Result;

use super::feeders::as_recorded;
use super::keepers::{Keepers, own_shard, refuse_for};
use super::tables::shards;
use crate::archive::Request;
use crate::archive::plan::{add_age, records};
use crate::db::{Db, Failure, Filter, Table};
use crate::files::Origin;
use crate::model::{Age, Expression, refuse};
use crate::store::Store;

impl Keepers {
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
        // The files have come without the ledger.
        if is_after_format_1 && !origin.kept_in_source {
            let Some(entry) = self.own_runs.get(&Some(origin.run)).filter(|_| origin.home_id == *store.id) else {
                refuse!(
                    "no ledger says for how long run {} archived its files of {}; bring back the folder's own, or remove them with `expire`",
                    origin.run,
                    self.root
                );
            };
            let is_ours =
                (&entry.job, &entry.condition) == (&request.job, &as_recorded(request.selection.filter.as_ref()));
            if !is_ours
                && entry
                    .keep_archive
                    .is_none_or(|kept| Some(kept.roughly()) > request.keep_archive.map(|age| age.roughly()))
            {
                return refuse_for(&self.root.to_string(), format!("run {}", origin.run), entry.keep_archive);
            }
        }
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
        // Otherwise the names came with the rows, from an archive that shards share.
        if request.shard.is_some() {
            self.check_shards(request, shards(db, table).await?)?;
        }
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
