//! A run's steps in order: their pauses, their retries, and the result that they add up to.

use super::supervisor::Supervisor;
use crate::model::{Job, Moment, Status, Step, StepResult, Wait};
use crate::steps::{self, StepEnd};
use crate::store::Ending;
use crate::work::{LogEvent, Outcome, Output, PAUSE_POLL, Work};

async fn try_step(work: &Work, job: &Job, step: &Step, output: &Output) -> StepEnd {
    work.wait_while_paused().await;
    match work.stop() {
        Some(stop) => stop.into(),
        None => {
            steps::execute(step, work, job, output).await.unwrap_or_else(|error| StepEnd::of_error(work, step, error))
        }
    }
}

/// Between two tries nothing is under way, so a pause takes effect at once.
async fn rest_while_paused(work: &Work) {
    loop {
        work.meter.counters().at_rest = work.is_paused();
        tokio::time::sleep(PAUSE_POLL).await;
    }
}

async fn run_step(supervisor: &Supervisor, work: &Work, job: &Job, step: &Step, output: &Output) -> StepEnd {
    let mut retry = 0;
    loop {
        supervisor.update_step(|result| result.attempts += 1);
        let end = try_step(work, job, step, output).await;
        retry += 1;
        if end.status != Status::Failed || retry > job.retries {
            return end;
        }
        let waiting = Wait::Retry { number: retry, retries: job.retries, after: job.backoff(retry) };
        work.warn(format!("{}; {waiting}", end.reason.as_deref().unwrap_or_default()));
        work.show_wait(Some(waiting));
        tokio::select! {
            () = tokio::time::sleep(job.backoff(retry)) => work.show_wait(None),
            () = rest_while_paused(work) => unreachable!("it never ends"),
            _ = work.stopped() => {}
        }
        match work.stop() {
            // A window that closes on a failing step is no clean stop, and must not count as a success.
            Some(stop) if stop.status == Status::Stopped => return end,
            Some(stop) => return stop.into(),
            None => {}
        }
    }
}

pub(super) async fn run_steps(supervisor: &Supervisor, mut work: Work, job: &Job, output: &Output) -> Ending {
    let mut ending = Ending { status: Status::Succeeded, reason: None };
    for (ordinal, step) in job.steps.iter().enumerate() {
        work.step = ordinal + 1;
        work.meter = supervisor.begin_step(ordinal, step).await;
        work.tell(LogEvent::StepBegan { number: work.step, steps: job.steps.len(), title: step.title() });
        let StepEnd { status, reason, exit_code } = run_step(supervisor, &work, job, step, output).await;
        let moved = step.moves_rows().then(|| work.meter.counters().moved);
        work.tell(LogEvent::StepEnded(work.step, Outcome { status, moved, reason: reason.clone() }));
        let reclaimable = work.meter.counters().reclaimable();
        supervisor.update_step(|result| {
            let ended_at = Some(Moment::now());
            *result = StepResult { status, exit_code, error: reason.clone(), ended_at, reclaimable, ..result.clone() }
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
