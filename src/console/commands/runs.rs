//! Acting on a run.

use toml::Table;

use super::{kill, restore};
use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, decode};
use crate::console::log::LogViewer;
use crate::console::widgets::Note;
use crate::console::{Action, Effects, Page, Tone};
use crate::model::{Limits, Run, Status, Step, StepResult, Trigger, counted, invalid_key};
use crate::ops;
use crate::store::Store;

pub fn actions(run: &Run) -> Vec<Action> {
    let is_live = run.status.is_live();
    let has_archived = run.steps.iter().any(StepResult::has_archived);
    let offers = [
        (true, Action::Open),
        (is_live && run.progress.approval.is_some(), Action::ApproveRun),
        (true, Action::OpenLog),
        (run.progress.shards.is_some(), Action::Shards),
        (!is_live && run.progress.shards.is_some_and(|shards| shards.succeeded < shards.total), Action::Rerun),
        (is_live, Action::Kill),
        (is_live && run.requests.pause, Action::Resume),
        (run.status == Status::Running && !run.requests.pause, Action::Pause),
        (is_live && run.rows_moved.is_some(), Action::Retune),
        (!is_live && has_archived, Action::Restore),
        (run.job.is_some(), Action::OpenJob),
        (run.job.is_some() && !is_live, Action::Trigger),
    ];
    offers.into_iter().filter(|(applies, _)| *applies).map(|(_, action)| action).collect()
}

fn retune(run: &Run, effects: &mut Effects) {
    let id = run.id;
    let step = run.progress.step;
    let retuned = run.requests.limits.clone();
    let current = async move |store: &Store| {
        let job = store.definition(id).await?.unwrap_or_default();
        let defined =
            job.steps.get(step).and_then(Step::as_move).map(|step| step.options.limits.clone()).unwrap_or_default();
        Ok(Table::try_from(retuned.over(&defined))?)
    };
    effects.fetch(current, move |limits, effects| {
        let fields = Field::of_args::<Limits>(&limits);
        effects.open(FormDialog::new(format!("Change the limits of run {id}"), fields, move |values, submission| {
            let cleared = limits.keys().find(|key| !values.contains_key(*key)).cloned();
            submission.carry_out(async move |store| {
                if let Some(key) = cleared {
                    invalid_key!(&key, "is set on this run, so it cannot be empty; 0 removes a limit");
                }
                ops::runs::retune(store, id, decode(values)?).await?;
                Ok(move |effects: &mut Effects| effects.toast(Tone::Good, format!("run {id} has its new limits")))
            });
        }));
    });
}

fn rerun(id: i64, effects: &mut Effects) {
    let remainder = async move |store: &Store| ops::shards::remainder(store, id).await;
    effects.fetch(remainder, |job, effects| {
        let names = [job.name.clone()].map(|name| if name.is_empty() { "the shards".to_owned() } else { name });
        super::jobs::trigger(&names, vec![job], Trigger::Rerun, effects);
    });
}

fn lift_exemptions(id: i64, effects: &mut Effects) {
    let notes = vec![Note::new(Tone::Warn, "The next archive or purge takes these rows again if they are due.")];
    let question = Question::new(format!("Lift the exemptions of run {id}?"), notes);
    effects.open(question.on_yes_change("lift them", async move |store| {
        Ok(format!("{} no longer exempt", counted(ops::moves::lift_exemptions(store, id).await?, "row")))
    }));
}

pub fn act(action: Action, run: &Run, effects: &mut Effects) {
    let id = run.id;
    match (action, run.job.clone()) {
        (Action::Open, _) => effects.go_to(Page::Run(id)),
        (Action::OpenLog, _) => effects.open(LogViewer::of_run(run)),
        (Action::OpenJob, Some(job)) => effects.go_to(Page::Job(job)),
        (Action::Trigger, Some(job)) => super::jobs::act(action, vec![job], effects),
        (Action::Kill, _) => kill::ask(std::slice::from_ref(run), effects),
        (Action::ApproveRun, _) => super::approvals::approve_run(run, effects),
        (Action::Shards, _) => effects.go_to(Page::Shards(id)),
        (Action::Rerun, _) => rerun(id, effects),
        (Action::Retune, _) => retune(run, effects),
        (Action::Restore, _) => restore::of_run(run, effects),
        (Action::LiftExemptions, _) => lift_exemptions(id, effects),
        (Action::Pause | Action::Resume, _) => effects.change(async move |store| {
            ops::runs::set_paused(store, id, action == Action::Pause).await?;
            Ok(format!("run {id} {}", if action == Action::Pause { "paused" } else { "resumed" }))
        }),
        _ => {}
    }
}
