//! `job apply`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::output::{self, Format, note, say};
use crate::model::Job;
use crate::ops::consequences::{self, Consequence};
use crate::ops::jobs::{self, Applied};
use crate::ops::scheduling;
use crate::store::Store;

const ESTIMATED_AT_ONCE: usize = 4;

#[derive(Args)]
pub struct Apply {
    file: PathBuf,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// Check the jobs and say what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask the servers what a changed step would take
    #[arg(long)]
    no_estimate: bool,
    /// On a terminal, do not ask before a change that takes far more rows
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

fn text(consequences: &[Consequence]) -> String {
    let warning = |step: &Consequence| step.is_far_more.then(|| ("warning", Consequence::FAR_MORE.to_owned()));
    let lines: Vec<_> = consequences.iter().flat_map(|step| step.facts().into_iter().chain(warning(step))).collect();
    output::fields(&lines).lines().map(|line| format!("\n  {line}")).collect()
}

impl Apply {
    pub async fn run(self, store: &Store) -> Result<()> {
        let jobs = jobs::read_file(store, &self.file).await?;
        self.manner.apply(store, jobs, self.file.display().to_string()).await
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    job: &'a Applied,
    consequences: &'a [Consequence],
}

impl Manner {
    pub async fn apply(self, store: &Store, jobs: Vec<Job>, origin: String) -> Result<()> {
        let mut applied = jobs::preview(store, &jobs, &origin).await?;
        crate::ops::hosts::doubts(store, &jobs).await?.iter().for_each(|doubt| note(format!("warning: {doubt}")));
        let of_job = async |(job, applied): (_, &Applied)| match self.no_estimate || applied.changed.is_empty() {
            true => Ok(Vec::new()),
            false => consequences::of_change(store, job).await,
        };
        let consequences: Vec<Vec<Consequence>> =
            stream::iter(jobs.iter().zip(&applied)).map(of_job).buffered(ESTIMATED_AT_ONCE).try_collect().await?;
        if !self.dry_run {
            let grave = jobs.iter().zip(&consequences).filter(|(_, steps)| steps.iter().any(|step| step.is_far_more));
            let grave: Vec<String> = grave.map(|(job, steps)| format!("{}{}", job.name, text(steps))).collect();
            if !grave.is_empty() && !self.yes && output::can_ask() {
                grave.iter().for_each(note);
                output::confirm("Apply the changes?", false)?;
            }
            drop(applied);
            applied = jobs::apply(store, jobs, &origin).await?;
        }
        let reports = applied.iter().zip(&consequences).map(|(job, consequences)| Report { job, consequences });
        if self.format.json {
            output::json(&Vec::from_iter(reports))?;
        } else {
            let would = if self.dry_run { "would be " } else { "" };
            for Report { job, consequences } in reports {
                let line = format!("{would}{} {} {}", job.result, job.name, job.changed.join(", "));
                say(line.trim_end().to_owned() + &text(consequences))?;
            }
        }
        if applied.is_empty() {
            note(format!("note: {origin} has no job"));
        }
        remind_of_scheduler(store).await
    }
}

pub async fn remind_of_scheduler(store: &Store) -> Result<()> {
    let health = scheduling::health(store).await?;
    if health.next_fire.is_some() && !health.scheduling {
        note("note: nothing is scheduling; open the console, or start `stowdeck daemon`");
    }
    Ok(())
}
