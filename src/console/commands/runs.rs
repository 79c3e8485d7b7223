//! Acting on a run.

use toml::Table;

use super::restore;
use crate::console::actions::Action;
use crate::console::dialogs::{FormDialog, Question};
use crate::console::effects::Effects;
use crate::console::form::{Field, decode};
use crate::console::log::LogViewer;
use crate::console::pages::{JobPage, RunPage, ShardsPage};
use crate::console::theme::Tone;
use crate::console::widgets::{Note, phrases};
use crate::model::limits::Limits;
use crate::model::run::{Run, Status, Trigger};
use crate::model::step::Step;
use crate::model::text::counted;
use crate::ops;
use crate::store::{Delivery, Store};

pub fn actions(run: &Run) -> Vec<Action> {
    let is_live = run.status.is_live();
    let has_archived = run.steps.iter().any(|step| step.title.starts_with("archive ") && step.rows_moved > Some(0));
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

pub fn kill(runs: &[Run], effects: &mut Effects) {
    let subject = match runs {
        [] => return effects.toast(Tone::Warn, "no run is live"),
        [run] => format!("run {} of {}", run.id, run.title),
        _ => counted(runs.len() as u64, "run"),
    };
    let consequence = |run: &Run| {
        let effect = match run.steps.get(run.progress.step).map(|step| step.kind.as_str()) {
            _ if run.status == Status::Queued => "It leaves the queue, and does not start.".to_owned(),
            Some("shell") => "Its processes get TERM, then KILL; what they were doing is left half done.".to_owned(),
            Some("sql") => "Its statement is cancelled on the server; those before it stay done.".to_owned(),
            _ => format!(
                "The {} moved so far stay moved, and no row is lost.",
                counted(run.rows_moved.unwrap_or(0), "row")
            ),
        };
        Note::fact(format!("run {}", run.id), format!("{}, at {}. {effect}", run.title, phrases::current_step(run)))
    };
    let ids: Vec<i64> = runs.iter().rev().map(|run| run.id).collect();
    effects.open(Question::new(format!("Kill {subject}?"), runs.iter().map(consequence).collect()).on_yes_change(
        "kill",
        async move |store| {
            Ok(match ops::runs::kill_all(store, &ids).await? {
                Delivery::Recorded => format!("killing {subject}"),
                Delivery::LeftInHome => format!("killing {subject}; that shows once the locked store is free"),
            })
        },
    ));
}

fn retune(run: &Run, effects: &mut Effects) {
    let (id, step, retuned) = (run.id, run.progress.step, run.requests.limits.clone());
    let current = async move |store: &Store| {
        let defined = match store.definition(id).await?.as_ref().and_then(|job| job.steps.get(step)) {
            Some(Step::Archive(step)) => step.options.limits.clone(),
            Some(Step::Restore(step)) => step.options.limits.clone(),
            _ => Limits::default(),
        };
        Ok(Table::try_from(retuned.over(&defined))?)
    };
    effects.fetch(current, move |limits, effects| {
        let fields = Field::of_args::<Limits>(&limits);
        effects.open(FormDialog::new(format!("Retune run {id}"), fields, move |values, submission| {
            let cleared = limits.keys().find(|key| !values.contains_key(*key)).cloned();
            submission.carry_out(async move |store| {
                if let Some(key) = cleared {
                    anyhow::bail!("{key} is in force, so it needs a value; 0 lifts a limit");
                }
                ops::runs::retune(store, id, decode(values)?).await?;
                Ok(move |effects: &mut Effects| effects.toast(Tone::Good, format!("run {id} retuned")))
            });
        }));
    });
}

fn rerun(id: i64, effects: &mut Effects) {
    effects.fetch(
        async move |store| ops::shards::remainder(store, id).await,
        |job, effects| {
            let names = [job.name.clone()].map(|name| if name.is_empty() { "the shards".to_owned() } else { name });
            super::jobs::trigger(&names, vec![job], Trigger::Rerun, effects);
        },
    );
}

fn lift_exemptions(id: i64, effects: &mut Effects) {
    let notes = vec![Note::new(Tone::Warn, "The next archive or purge takes these rows again if they are due.")];
    effects.open(Question::new(format!("Lift the exemptions of run {id}?"), notes).on_yes_change(
        "lift them",
        async move |store| {
            Ok(format!("{} no longer exempt", counted(ops::moves::lift_exemptions(store, id).await?, "row")))
        },
    ));
}

pub fn act(action: Action, run: &Run, effects: &mut Effects) {
    let id = run.id;
    match (action, run.job.clone()) {
        (Action::Open, _) => effects.open(RunPage::new(id)),
        (Action::OpenLog, _) => effects.open(LogViewer::of_run(run)),
        (Action::OpenJob, Some(job)) => effects.open(JobPage::new(job)),
        (Action::Trigger, Some(job)) => super::jobs::act(action, vec![job], effects),
        (Action::Kill, _) => kill(std::slice::from_ref(run), effects),
        (Action::ApproveRun, _) => super::approvals::approve_run(run, effects),
        (Action::Shards, _) => effects.open(ShardsPage::new(id)),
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
