//! What a change to a job means in rows, before it is saved.

use anyhow::Result;
use serde::Serialize;

use crate::model::{ArchiveStep, Direction, Job, Step, count, volume};
use crate::resolve;
use crate::store::Store;

/// What one version of a step would take now.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Reach {
    pub action: Direction,
    pub older_than: Option<String>,
    pub keep_archive: Option<String>,
    /// On the server's clocks.
    pub cutoff: Option<String>,
    pub estimated_rows: u64,
    pub estimate_is_upper_bound: bool,
    pub table_rows: u64,
    /// Why there is no estimate.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Consequence {
    /// Counted from 1.
    pub step: usize,
    pub table: String,
    /// Absent for a step that is new to the job.
    pub old: Option<Reach>,
    pub new: Reach,
    /// A scheduled run would wait for approval.
    pub is_far_more: bool,
}

impl Reach {
    async fn of(store: &Store, step: &ArchiveStep) -> Self {
        let known = Self {
            action: step.direction(),
            older_than: step.older_than.map(|age| age.to_string()),
            keep_archive: step.keep_archive.map(|age| age.to_string()),
            ..Self::default()
        };
        match resolve::plan(store, &Step::Archive(Box::new(step.clone()))).await {
            Err(error) => Self { error: Some(format!("{error:#}")), ..known },
            Ok(plan) if plan.table_rows == 0 && !plan.refusals.is_empty() => {
                Self { error: plan.refusals.into_iter().next(), ..known }
            }
            Ok(plan) => Self {
                cutoff: plan.cutoff.map(|cutoff| cutoff.local),
                estimated_rows: plan.estimated_rows,
                estimate_is_upper_bound: plan.estimate_is_upper_bound,
                table_rows: plan.table_rows,
                ..known
            },
        }
    }

    fn describe(&self) -> String {
        let age = self.older_than.as_ref().map(|age| format!(" older than {age}")).unwrap_or_default();
        let cutoff = self.cutoff.as_ref().map(|cutoff| format!(", before {cutoff}")).unwrap_or_default();
        let percent = 100.0 * self.estimated_rows as f64 / self.table_rows.max(1) as f64;
        let about = if self.estimate_is_upper_bound { "at most about" } else { "about" };
        let expiry = self.keep_archive.as_ref().map(|age| format!("; delete archived rows older than {age}"));
        let expiry = expiry.unwrap_or_default();
        match &self.error {
            Some(error) => format!("{} rows{age}: no estimate: {error}{expiry}", self.action),
            None => format!(
                "{} rows{age}{cutoff}: {about} {}, {percent:.1}% of the table{expiry}",
                self.action,
                count(self.estimated_rows)
            ),
        }
    }
}

impl Consequence {
    pub const FAR_MORE: &str = "it takes far more than before, so its next scheduled run will wait for approval";

    /// Each line's label and text.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![("step", format!("{}, on {}", self.step, self.table))];
        lines.extend(self.old.as_ref().map(|old| ("old", old.describe())));
        lines.push(("new", self.new.describe()));
        lines
    }
}

/// One for each archive step of `new` that takes other rows than it does in the stored job. It asks the servers.
pub async fn of_change(store: &Store, new: &Job) -> Result<Vec<Consequence>> {
    let Some(old) = store.job(&new.name).await?.map(|stored| stored.job) else { return Ok(Vec::new()) };
    let settings = store.settings().await?;
    let before = old.archives();
    let mut consequences = Vec::new();
    for archive in new.archives() {
        let mut public = Step::Archive(Box::new(archive.step.clone()));
        public.strip_passwords()?;
        let old = before.iter().find(|old| old.subject == archive.subject).map(|old| old.step);
        if matches!((&public, old), (Step::Archive(new), Some(old)) if old.takes_same_rows(new)) {
            continue;
        }
        let then = async { Some(Reach::of(store, old?).await) };
        let (then, now) = tokio::join!(then, Reach::of(store, archive.step));
        let is_far_more = old.zip(then.as_ref()).is_some_and(|(old, then)| {
            let far = volume::is_far_more((old, then.estimated_rows), (archive.step, now.estimated_rows), &settings);
            far && then.error.is_none() && !archive.step.keep_source
        });
        consequences.push(Consequence {
            step: archive.ordinal + 1,
            table: archive.step.table.clone(),
            old: then,
            new: now,
            is_far_more,
        });
    }
    Ok(consequences)
}
