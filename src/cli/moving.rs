//! `archive` and `restore`.

use anyhow::{Result, bail};
use clap::Args;

use super::output::{self, Format, note, say};
use super::progress::Display;
use super::{Exit, history};
use crate::archive::Plan;
use crate::model::{Invalid, Level, Run, Step};
use crate::ops::moves::{self, AdHoc};
use crate::ops::{adoption, runs};
use crate::runner::RunOptions;
use crate::store::Store;
use crate::work::LogEvent;

#[derive(Args)]
pub struct Move<S: Args> {
    #[command(flatten)]
    pub step: S,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Take over the archive from an interrupted run that cannot be recovered; every copy is kept
    #[arg(long)]
    pub takeover: bool,
    /// Record permanently that the archive belongs to this source, as after a failover or if it already has copies
    #[arg(long, conflicts_with = "dry_run")]
    pub adopt: bool,
    #[command(flatten)]
    pub format: Format,
}

pub async fn adopt(store: &Store, steps: &[Step], yes: bool) -> Result<()> {
    output::confirm(&format!("{} Adopt it?", adoption::MEANING), yes)?;
    note(adoption::summary(&adoption::adopt(store, steps).await?));
    Ok(())
}

pub async fn dry_run(store: &Store, step: &Step, format: Format) -> Exit {
    let plan = moves::plan(store, step).await?;
    if format.json {
        output::json(&plan)?
    } else {
        say(output::fields(&plan.lines()))?
    }
    verdict(&plan)
}

/// A dry run fails when the move would be refused, on any shard.
pub fn verdict(plan: &Plan) -> Exit {
    plan.refuse_if_unsafe().map(|()| plan.shards.iter().any(|shard| shard.error.is_some()).into())
}

fn agree_to(plan: &Plan) -> Result<()> {
    plan.refuse_if_unsafe()?;
    note(output::fields(&plan.lines()));
    if plan.dest.is_some() || !output::can_ask() {
        return output::confirm(&format!("Go on and {} {} rows?", plan.action, plan.rows_text()), false);
    }
    let rows = plan.rows_text();
    if output::ask(&format!("This deletes {rows} rows and keeps no copy. Type the table's name to go on:"))?
        != plan.table
    {
        bail!("declined; nothing was changed");
    }
    Ok(())
}

/// Runs a step in this process. `observe` sees the run as it goes.
pub async fn execute(
    store: &Store,
    step: Step,
    options: RunOptions,
    mut observe: impl FnMut(&Run) + Send + 'static,
) -> Result<Run> {
    let run = AdHoc::record(store, step).await?;
    let id = run.id;
    let watched = store.clone();
    // A task of its own, so that a stalled terminal does not hold up the move.
    let watcher = tokio::spawn(async move {
        let keep_watching = |run: &Run| {
            tokio::task::block_in_place(|| observe(run));
            false
        };
        runs::wait_until(&watched, id, keep_watching).await
    });
    let ended = run.execute(store, options).await;
    watcher.abort();
    let _ = watcher.await;
    ended
}

pub async fn run(store: &Store, step: Step, manner: &Manner) -> Exit {
    if manner.dry_run {
        return dry_run(store, &step, manner.format).await;
    }
    step.validate()?;
    if manner.adopt {
        adopt(store, std::slice::from_ref(&step), manner.yes).await?;
    }
    let agreed = match manner.yes {
        true => moves::warnings(store, &step)
            .await
            .map(|warning| warning.iter().for_each(|warning| note(format!("warning: {warning}")))),
        false => moves::plan(store, &step).await.and_then(|plan| agree_to(&plan)),
    };
    let ended = match agreed {
        Err(error) if error.is::<Invalid>() => return Err(error),
        Err(error) => AdHoc::record(store, step).await?.refuse(store, format!("{error:#}")).await?,
        Ok(()) => {
            let mut display = Display::new();
            let bar = display.bar.clone();
            let plan_was_shown = !manner.yes;
            let echo = move |event: &LogEvent| match event {
                // The run's own last line says as much.
                LogEvent::StepBegan { .. } | LogEvent::StepEnded(..) => {}
                _ if event.level() != Level::Info => bar.suspend(|| note(format!("warning: {event}"))),
                LogEvent::Unused(_) => bar.suspend(|| note(event.to_string())),
                LogEvent::ShardEnded(..) | LogEvent::OnShard(..) => {}
                _ if plan_was_shown => {}
                _ => bar.suspend(|| note(event.to_string())),
            };
            execute(store, step, RunOptions { takeover: manner.takeover, echo: Some(Box::new(echo)) }, move |run| {
                display.show(run)
            })
            .await?
        }
    };
    Ok(history::conclude(store, &ended, manner.format).await)
}
