//! `job`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::apply::{Apply, remind_of_scheduler};
use super::job_edit::Changes;
use super::output::{self, Format, or_dash, say};
use super::{Exit, moving};
use crate::model::{Moment, Step, duration, one_line};
use crate::ops::{jobs, moves, volumes};
use crate::store::{JobSummary, Store};

#[derive(Subcommand)]
pub enum Command {
    /// Create and update jobs from a TOML file, or from standard input for -
    Apply(Apply),
    /// List the jobs
    List {
        /// Only jobs with this tag
        #[arg(long)]
        tag: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show one job
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show the plan of each step that moves rows or shards, and change nothing
    Plan {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Approve the rows that a job would take now, so that its next run does not wait
    Approve {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Record that a job's archive belongs to its source, as after a failover or if it already has copies
    Adopt {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Print the named jobs, or all, as TOML for `job apply`
    Export { names: Vec<String> },
    /// Change the same keys in several jobs
    Edit {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        edit: Changes,
    },
    /// Rename a job; it keeps its history
    Rename { old: String, new: String },
    /// Let the jobs' schedules fire
    Enable(Chosen),
    /// Stop the jobs' schedules from firing
    Disable(Chosen),
    /// Delete jobs; their runs are kept in the history
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct Chosen {
    #[arg(required_unless_present = "tag")]
    names: Vec<String>,
    /// Every job with this tag
    #[arg(long)]
    tag: Option<String>,
}

impl Chosen {
    async fn names(mut self, store: &Store) -> Result<Vec<String>> {
        if let Some(tag) = &self.tag {
            self.names.extend(jobs::tagged(store, tag).await?);
        }
        self.names.sort();
        self.names.dedup();
        Ok(self.names)
    }
}

fn list(jobs: Vec<JobSummary>, format: Format) -> Result<()> {
    let row = |job: JobSummary| {
        let next = if job.enabled { or_dash(job.next_at.map(Moment::local)) } else { "disabled".to_owned() };
        [
            job.name,
            job.schedule,
            next,
            or_dash(job.recent.last()),
            or_dash(job.usual_ms.map(|ms| duration(Duration::from_millis(ms)))),
            job.summary,
            job.tags.join(","),
        ]
    };
    format.list(jobs, ["JOB", "SCHEDULE", "NEXT", "LAST", "USUAL", "STEPS", "TAGS"], row)
}

async fn plan(store: &Store, name: &str, format: Format) -> Exit {
    let (mut plans, mut shown) = (Vec::new(), Vec::new());
    for step in &jobs::get(store, name).await?.job.steps {
        if let Step::Citus(step) = step {
            let plan = crate::ops::citus::plan(store, step).await?;
            shown.push((serde_json::to_value(&plan)?, output::fields(&plan.lines())));
        } else if step.moves_rows() {
            let plan = moves::plan(store, step).await?;
            shown.push((serde_json::to_value(&plan)?, output::fields(&plan.lines())));
            plans.push(plan);
        }
    }
    if format.json {
        output::json(&Vec::from_iter(shown.iter().map(|(json, _)| json)))?
    } else {
        shown.into_iter().try_for_each(|(_, text)| say(text + "\n"))?
    }
    plans.iter().try_fold(0, |code, plan| Ok(code.max(moving::verdict(plan)?)))
}

async fn approve(store: &Store, name: &str, yes: bool) -> Result<()> {
    let job = jobs::get(store, name).await?.job;
    let plans = volumes::plans_to_approve(store, &job).await?;
    for plan in &plans {
        let cutoff = plan.cutoff.as_ref().map(|cutoff| format!(", before {}", cutoff.local)).unwrap_or_default();
        say(format!("{} {} rows of {}{cutoff}", plan.action, plan.rows_text(), plan.table))?;
    }
    output::confirm("Approve?", yes)?;
    volumes::approve_job(store, &job, &plans).await
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Apply(apply) => apply.run(store).await?,
            Self::Approve { name, yes } => approve(store, &name, yes).await?,
            Self::List { tag, format } => {
                let mut jobs = store.job_summaries().await?;
                jobs.retain(|job| tag.as_ref().is_none_or(|tag| job.tags.contains(tag)));
                list(jobs, format)?;
            }
            Self::Show { name, format } => {
                let stored = jobs::get(store, &name).await?;
                let backlogs = volumes::backlogs(store, &stored.job).await?;
                if format.json {
                    let mut value = json!(stored.job);
                    value["backlog"] = json!(backlogs);
                    value["enabled"] = json!(stored.job.enabled);
                    value["next_at"] = json!(stored.next_at);
                    value["usual_ms"] = json!(stored.usual_ms);
                    return output::json(&value).map(|()| 0);
                }
                let next = or_dash(stored.next_at.map(Moment::local));
                say(format!("# Runs {}. Next: {next}", stored.job.describe_timing()))?;
                for step in backlogs {
                    say(format!("# Backlog of {}: {}", one_line(&step.table), step.backlog))?;
                }
                say(jobs::export(store, &[name]).await?.trim_end())?;
            }
            Self::Plan { name, format } => return plan(store, &name, format).await,
            Self::Adopt { name, yes } => moving::adopt(store, &jobs::get(store, &name).await?.job.steps, yes).await?,
            // TOML escapes control characters itself.
            Self::Export { names } => std::io::stdout().write_all(jobs::export(store, &names).await?.as_bytes())?,
            Self::Enable(chosen) => {
                jobs::set_enabled(store, &chosen.names(store).await?, true).await?;
                remind_of_scheduler(store).await?;
            }
            Self::Disable(chosen) => jobs::set_enabled(store, &chosen.names(store).await?, false).await?,
            Self::Edit { chosen, edit } => edit.run(store, &chosen.names(store).await?).await?,
            Self::Rename { old, new } => jobs::rename(store, &old, &new).await?,
            Self::Rm { names } => jobs::remove(store, &names).await?,
        }
        Ok(0)
    }
}
