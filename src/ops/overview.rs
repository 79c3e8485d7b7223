//! The plans of many jobs as a summary, with the exceptions.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};

use super::moves;
use crate::model::{Job, Step, counted, some_of};
use crate::store::Store;

/// Each plan asks production.
const MOST_PLANS: usize = 100;
const PLANS_AT_ONCE: usize = 4;

/// Each text with the names that it applies to, in the order in which the texts first came.
pub fn grouped(pairs: impl IntoIterator<Item = (String, String)>) -> Vec<(String, Vec<String>)> {
    let (mut groups, mut ordinals) = (Vec::<(String, Vec<String>)>::new(), BTreeMap::new());
    for (name, text) in pairs {
        let ordinal = *ordinals.entry(text.clone()).or_insert_with(|| {
            groups.push((text, Vec::new()));
            groups.len() - 1
        });
        if groups[ordinal].1.last() != Some(&name) {
            groups[ordinal].1.push(name);
        }
    }
    groups
}

/// Such as "a, b" or "15 jobs".
pub fn which(names: &[String], noun: &str) -> String {
    if names.len() <= 3 { some_of(names.iter().map(String::as_str)) } else { counted(names.len() as u64, noun) }
}

/// What the step does, but for what is particular to its table.
fn outline(step: &Step) -> String {
    let mut public = step.clone();
    let _ = public.strip_passwords();
    let Some(own) = public.as_archive() else { return format!("run a {} step", step.kind()) };
    let rows = own.older_than.map_or("rows by a filter".to_owned(), |age| format!("rows older than {age}"));
    let source = own.fleet.group.as_ref().unwrap_or(&own.source);
    let end = if own.purge {
        ", and keep no copy".to_owned()
    } else {
        own.dest.iter().map(|dest| format!(" to {dest}")).collect()
    };
    format!("{} {rows} from {source}{end}", own.direction())
}

/// What the jobs do, each with those that do it.
pub fn outlines(jobs: &[Job]) -> Vec<(String, Vec<String>)> {
    grouped(jobs.iter().flat_map(|job| job.steps.iter().map(|step| (job.name.clone(), outline(step)))))
}

#[derive(Default)]
pub struct Checked {
    pub due_rows: u64,
    /// Each with its job first.
    pub refusals: Vec<(String, String)>,
    /// Why there is no plan.
    pub errors: Vec<(String, String)>,
    pub warnings: Vec<(String, String)>,
    pub unchecked_steps: usize,
}

pub async fn check(store: &Store, jobs: &[Job]) -> Checked {
    let steps = jobs.iter().flat_map(|job| job.steps.iter().map(|step| (job.name.clone(), step.clone())));
    let mut steps = Vec::from_iter(steps.filter(|(_, step)| step.moves_rows()));
    let mut checked = Checked { unchecked_steps: steps.len().saturating_sub(MOST_PLANS), ..Checked::default() };
    steps.truncate(MOST_PLANS);
    let plan = async |(job, step): (String, Step)| (job, moves::plan(store, &step).await);
    for (job, plan) in stream::iter(steps).map(plan).buffered(PLANS_AT_ONCE).collect::<Vec<_>>().await {
        match plan {
            Ok(plan) => {
                checked.due_rows += if plan.refusals.is_empty() { plan.estimated_rows } else { 0 };
                checked.refusals.extend(plan.refusals.into_iter().map(|text| (job.clone(), text)));
                checked.warnings.extend(plan.warnings.into_iter().map(|text| (job.clone(), text)));
            }
            Err(error) => checked.errors.push((job, format!("{error:#}"))),
        }
    }
    checked
}
