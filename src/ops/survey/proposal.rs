//! Jobs for surveyed tables, from one set of answers.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use clap::Args;
use serde::Deserialize;

use super::surveyor::Surveyed;
use crate::model::{Age, ArchiveStep, Job, Step, Window, check_name, invalid_key, is_url, not_valid};
use crate::resolve;
use crate::store::Store;

pub const NIGHT: &str = "01:00-05:00";
const LONGEST_STEM: usize = 80;

#[derive(Debug, Clone, Default, Args, Deserialize)]
#[serde(default)]
pub struct Answers {
    /// Age at which a row is old: s, min, h, d, w, mo or y, such as 90d
    #[arg(long, value_name = "AGE")]
    pub older_than: Option<Age>,
    /// Make jobs that delete the rows and keep no copy
    #[arg(long)]
    pub purge: bool,
    /// Connection name or URL that the jobs move rows to
    #[arg(long, value_name = "D")]
    pub dest: Option<String>,
    /// Hours over which the jobs' starts are spread, the largest table first; by default 01:00-05:00
    #[arg(long, value_name = "HOURS")]
    pub night: Option<Window>,
    /// Make those hours each job's window, so that a run stops cleanly when they end
    #[arg(long)]
    pub stop_at_dawn: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Proposal {
    pub jobs: Vec<Job>,
    /// The tables that get no job of their own, each with why.
    pub left_out: Vec<(String, String)>,
}

/// The table whose job takes each one's rows along. Of two that share a child, or point at each other, the larger wins.
fn takers<'a>(tables: &[&'a Surveyed]) -> HashMap<&'a str, &'a str> {
    let leads =
        Vec::from_iter(tables.iter().filter(|own| own.measure.as_ref().is_some_and(|own| own.in_use_by.is_none())));
    let mut takers = HashMap::new();
    for table in leads.into_iter().filter(|own| own.obstacles().is_empty()) {
        if !takers.contains_key(table.entry.name.as_str()) {
            takers.extend(table.children.iter().map(|child| (child.as_str(), table.entry.name.as_str())));
        }
    }
    takers
}

/// `tables` are measured, the largest first. Nothing is saved.
pub async fn propose(store: &Store, source: &str, tables: &[&Surveyed], answers: &Answers) -> Result<Proposal> {
    let Some(older_than) = answers.older_than else {
        invalid_key!("older_than", "is missing: say how old a row must be")
    };
    let dest = match (&answers.dest, answers.purge) {
        (Some(_), true) => invalid_key!("purge", "keeps no copy, so it cannot have a dest"),
        (None, false) => invalid_key!("dest", "is missing: name one, or choose purge to keep no copy"),
        (Some(dest), false) if !is_url(dest) => {
            Some(resolve::connection(store, dest).await.map_err(not_valid("dest"))?.url)
        }
        (dest, _) => dest.clone(),
    };
    let dest = dest.map(|url| crate::model::Address::parse(&url)).transpose().map_err(not_valid("dest"))?;
    let has_one_database = dest.is_some_and(|dest| dest.named_database().is_some());
    let mut taken: HashSet<String> = store.job_summaries().await?.into_iter().map(|job| job.name).collect();
    let mut namesakes: HashMap<&str, usize> = HashMap::new();
    tables.iter().for_each(|own| *namesakes.entry(&own.entry.facts.table).or_default() += 1);
    let (takers, mut proposal) = (takers(tables), Proposal::default());
    for table @ Surveyed { entry, children, measure } in tables.iter().copied() {
        let measure = measure.clone().unwrap_or_default();
        let column = match (takers.get(entry.name.as_str()), measure.proposed()) {
            (None, Some(column)) if measure.obstacles.is_empty() => column,
            (taker, _) => {
                let cause =
                    taker.map_or(measure.obstacles.join("; "), |taker| format!("its rows go with those of {taker}"));
                proposal.left_out.push((entry.name.clone(), cause));
                continue;
            }
        };
        let has_namesake = namesakes[entry.facts.table.as_str()] > 1;
        let own_name = format!("{}_{}", entry.facts.database, entry.facts.table);
        let mut step = Step::Archive(Box::new(ArchiveStep {
            source: source.to_owned(),
            table: entry.name.clone(),
            column: Some(column.name.clone()),
            column_format: column.column_format,
            older_than: Some(older_than),
            dest: answers.dest.clone(),
            dest_table: (has_namesake && has_one_database).then(|| own_name.clone()),
            purge: answers.purge,
            with_children: !children.is_empty() && measure.in_use_by.is_none(),
            unreferenced: measure.in_use_by.is_some(),
            whole_partitions: table.takes_whole_partitions(),
            ..ArchiveStep::default()
        }));
        step.validate()?;
        let verb = if answers.purge { "purge" } else { "archive" };
        let stem = if has_namesake { &own_name } else { &entry.facts.table };
        let stem = format!(
            "{verb}-{}",
            stem.trim().chars().filter(|own| !own.is_control()).take(LONGEST_STEM).collect::<String>()
        );
        let names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = names.into_iter().find(|name| taken.insert(name.clone())).unwrap_or(stem);
        check_name("job", &name)?;
        if is_url(source) || answers.dest.as_deref().is_some_and(is_url) {
            step.strip_passwords()?;
        }
        proposal.jobs.push(Job { name, steps: vec![step], ..Job::default() });
    }
    let night = answers.night.map_or_else(|| NIGHT.parse(), Ok)?;
    let starts = night.spread(proposal.jobs.len());
    for (job, start) in proposal.jobs.iter_mut().zip(starts) {
        job.schedule = format!("{} {} * * *", start.minute(), start.hour()).parse()?;
        job.window = answers.stop_at_dawn.then_some(night);
    }
    Ok(proposal)
}
