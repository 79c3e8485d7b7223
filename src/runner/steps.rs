//! A run's steps in order: their pauses, their retries, and the result that they add up to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::output::Output;
use super::processes::Family;
use super::supervisor::Supervisor;
use super::volumes::Clearance;
use super::{StepEnd, fleet, moves, shards, shell, sql};
use crate::archive::{self, Context, Control, Finish, Level};
use crate::model::job::Job;
use crate::model::moment::Moment;
use crate::model::run::{Status, StepResult};
use crate::model::step::Step;
use crate::model::text::{counted, duration};
use crate::store::Ending;

const PAUSE_POLL: Duration = Duration::from_millis(100);
const SLOW_END: Duration = Duration::from_secs(2);

async fn move_rows(context: &Context, job: &Job, step: &Step) -> Result<StepEnd> {
    let (store, shares) = (&context.store, shards::shares(&context.store, step).await?);
    let clearance = match Clearance::obtain(context, job).await? {
        Ok(clearance) => clearance,
        Err(end) => return Ok(end),
    };
    wait_while_paused(context).await;
    let ended = match shares {
        Some(shares) => fleet::run(context, (&job.name, step), shares, &clearance).await,
        None => {
            async {
                carry_out(context, moves::request(store, step).await?.resuming(&store.home, Some(&job.name))).await
            }
            .await
        }
    };
    clearance.conclude(context, job, ended.as_ref().map_or(Status::Failed, |end| end.status)).await;
    ended
}

pub(super) async fn carry_out(context: &Context, request: archive::Request) -> Result<StepEnd> {
    let finish = archive::execute(context.clone(), request).await?;
    let left = context.meter.counters().left;
    let stayed = format!("{} stayed; see `stowdeck left {}`", counted(left, "row"), context.run);
    Ok(match finish {
        Finish::Complete if left > 0 => StepEnd::new(Status::Partial, Some(stayed)),
        Finish::Complete => StepEnd::new(Status::Succeeded, None),
        Finish::Stopped(stop) if left > 0 && stop.status == Status::Stopped => {
            StepEnd::new(Status::Partial, Some(format!("{}, and {stayed}", stop.reason)))
        }
        Finish::Stopped(stop) => stop.into(),
    })
}

/// A killed move may wait long to record its result, and what earlier steps left in the background must not.
async fn end_background_after_slow_kill(context: &Context) -> Infallible {
    let is_killed = |control: &Control| control.stop.as_ref().is_some_and(|stop| stop.status != Status::Stopped);
    if context.control.clone().wait_for(is_killed).await.is_ok() {
        tokio::time::sleep(SLOW_END).await;
        Family::of(&context.store, context.run).end().await;
    }
    std::future::pending().await
}

async fn wait_while_paused(context: &Context) {
    while context.control.borrow().paused && context.stop().is_none() {
        context.meter.counters().at_rest = true;
        tokio::time::sleep(PAUSE_POLL).await;
    }
    context.meter.counters().at_rest = false;
}

async fn try_step(context: &Context, job: &Job, step: &Step, output: &Arc<Output>) -> StepEnd {
    wait_while_paused(context).await;
    let ended = match (context.stop(), step) {
        (Some(stop), _) => Ok(stop.into()),
        (None, Step::Archive(_) | Step::Restore(_)) => tokio::select! {
            ended = move_rows(context, job, step) => ended,
            never = end_background_after_slow_kill(context) => match never {},
        },
        (None, Step::Shell(step)) => shell::run(context, &job.name, step, output).await,
        (None, Step::Sql(step)) => sql::run(context, step, output).await,
    };
    ended.unwrap_or_else(|error| StepEnd::new(Status::Failed, Some(format!("{error:#}"))))
}

/// Between two tries nothing is under way, so a pause takes hold at once.
async fn rest_while_paused(context: &Context) {
    loop {
        let paused = context.control.borrow().paused;
        context.meter.counters().at_rest = paused;
        tokio::time::sleep(PAUSE_POLL).await;
    }
}

async fn run_step(supervisor: &Supervisor, context: &Context, job: &Job, step: &Step, output: &Arc<Output>) -> StepEnd {
    let mut retry = 0;
    loop {
        supervisor.update_step(|result| result.attempts += 1);
        let end = try_step(context, job, step, output).await;
        retry += 1;
        if end.status != Status::Failed || retry > job.retries {
            return end;
        }
        let waiting = format!("retry {retry} of {} in {}", job.retries, duration(job.backoff(retry)));
        context.warn(format!("{}; {waiting}", end.reason.as_deref().unwrap_or_default()));
        context.meter.counters().waiting = Some(waiting);
        tokio::select! {
            () = tokio::time::sleep(job.backoff(retry)) => context.meter.counters().waiting = None,
            () = rest_while_paused(context) => unreachable!("it never ends"),
            _ = context.stopped() => {}
        }
        match context.stop() {
            // A window that closes on a failing step is no clean stop, and must not count as a success.
            Some(stop) if stop.status == Status::Stopped => return end,
            Some(stop) => return stop.into(),
            None => {}
        }
    }
}

pub(super) async fn run_steps(
    supervisor: &Supervisor,
    mut context: Context,
    job: &Job,
    output: &Arc<Output>,
) -> Ending {
    let mut ending = Ending { status: Status::Succeeded, reason: None };
    for (place, step) in job.steps.iter().enumerate() {
        (context.step, context.meter) = (place + 1, supervisor.begin_step(place, step).await);
        context.info(format!("step {} of {}: {}", place + 1, job.steps.len(), step.title()));
        let StepEnd { status, reason, exit_code } = run_step(supervisor, &context, job, step, output).await;
        let moved = step.moves_rows().then(|| format!(", {} moved", counted(context.meter.counters().moved, "row")));
        let level = match status {
            Status::Succeeded | Status::Stopped => Level::Info,
            Status::Partial => Level::Warn,
            _ => Level::Error,
        };
        let cause = reason.as_ref().map(|reason| format!(": {reason}"));
        output.line(
            level,
            &format!("step {} {status}{}{}", place + 1, moved.unwrap_or_default(), cause.unwrap_or_default()),
        );
        let (reclaimable, ended_at) = (context.meter.counters().reclaimable(), Some(Moment::now()));
        supervisor.update_step(|result| {
            *result = StepResult {
                status,
                exit_code,
                error: reason.clone(),
                ended_at,
                reclaimable: reclaimable.clone(),
                ..result.clone()
            }
        });
        // A partial result outranks a later clean stop, so that it is not missed.
        if status != Status::Succeeded && (status, ending.status) != (Status::Stopped, Status::Partial) {
            ending = Ending { status, reason };
        }
        if !job.goes_on_after(status) {
            break;
        }
    }
    ending
}
