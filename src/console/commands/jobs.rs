//! Acting on one job, or on several at once.

use std::time::Duration;

use anyhow::Result;

use super::{kill, restore};
use crate::console::dialogs::{Item, Picker, Question};
use crate::console::log::LogViewer;
use crate::console::widgets::{Note, phrases};
use crate::console::{Action, Effects, Page, Tone, editor, plans};
use crate::model::{Job, Moment, Run, Status, Step, Trigger, counted, job_file, some_of};
use crate::ops;
use crate::store::{RunQuery, Store};

fn subject(names: &[String]) -> String {
    if let [name] = names { name.clone() } else { counted(names.len() as u64, "job") }
}

async fn start_all(store: &Store, jobs: &[Job], trigger: Trigger) -> Result<String> {
    let mut runs = Vec::new();
    for job in jobs {
        runs.push(ops::runs::start_even_if_closed(store, job, trigger).await?);
    }
    let skipped: Vec<&Run> = runs.iter().filter(|run| run.status == Status::Skipped).collect();
    match (&runs[..], skipped.first()) {
        (_, Some(run)) => anyhow::bail!(
            "{} of {} skipped; {}: {}",
            skipped.len(),
            counted(runs.len() as u64, "run"),
            run.title,
            run.reason.as_deref().unwrap_or_default()
        ),
        ([run], None) => Ok(format!("run {} of {} triggered", run.id, run.title)),
        (_, None) => Ok(format!("{} runs triggered", runs.len())),
    }
}

/// The jobs start as they were shown, whoever edits them meanwhile.
pub fn trigger(names: &[String], jobs: Vec<Job>, cause: Trigger, effects: &mut Effects) {
    let closed = jobs.iter().filter_map(|job| {
        let window = job.closed_window(effects.now)?;
        Some((job.name.clone(), format!("outside its window, {window}, and will run without it")))
    });
    let closed = plans::exceptions("", Tone::Warn, "job", closed.collect());
    let question = plans::question(format!("Trigger {}?", subject(names)), closed, jobs.clone());
    let question = question.demanding(plans::purged_tables(&jobs));
    effects.open(question.on_yes_change("trigger", async move |store| start_all(store, &jobs, cause).await));
}

/// Enables all of them, unless all are enabled already.
fn toggle(names: Vec<String>, mut jobs: Vec<Job>, effects: &mut Effects) {
    jobs.retain(|job| !job.enabled);
    let enable = !jobs.is_empty();
    let title = format!("Enable {}?", subject(&names));
    let set = move |effects: &mut Effects| {
        effects.change(async move |store| {
            ops::jobs::set_enabled(store, &names, enable).await?;
            Ok(format!("{} {}", subject(&names), if enable { "enabled" } else { "disabled" }))
        });
    };
    if !jobs.iter().flat_map(|job| &job.steps).any(Step::moves_rows) {
        return set(effects);
    }
    let word = plans::purged_tables(&jobs);
    effects.open(plans::question(title, Vec::new(), jobs).demanding(word).on_yes("enable", set));
}

fn delete(names: Vec<String>, jobs: &[Job], effects: &mut Effects) {
    let mut notes =
        vec![Note::new(Tone::Warn, "The definition is deleted for good. Past runs and archived rows are kept.")];
    notes.push(match jobs {
        [job] => Note::fact(&job.name, job.summary()),
        _ => Note::plain(some_of(names.iter().map(String::as_str))),
    });
    let question = Question::new(format!("Delete {}?", subject(&names)), notes);
    effects.open(question.on_yes_change("delete", async move |store| {
        ops::jobs::remove(store, &names).await.map(|()| format!("{} deleted", subject(&names)))
    }));
}

fn act_on_definitions(action: Action, names: Vec<String>, mut jobs: Vec<Job>, effects: &mut Effects) {
    match action {
        Action::Trigger => trigger(&names, jobs, Trigger::Manual, effects),
        Action::ToggleEnabled => toggle(names, jobs, effects),
        Action::DeleteJob => delete(names, &jobs, effects),
        Action::DryRun => effects.open(plans::question(format!("Plan of {}", subject(&names)), Vec::new(), jobs)),
        Action::AdoptArchive => super::approvals::adopt_archive(jobs.remove(0), effects),
        Action::ApproveJob => super::approvals::approve_job(jobs.remove(0), effects),
        Action::EditJob => editor::edit(jobs.remove(0), effects),
        Action::CloneJob => editor::clone(jobs.remove(0), effects),
        Action::Restore => restore::for_job(&jobs[0], effects),
        _ => match job_file::render(&jobs) {
            Ok(text) => effects.open(Question::new(subject(&names), vec![Note::plain(text.trim_end())])),
            Err(error) => effects.report(&error.into()),
        },
    }
}

/// `names` is not empty. An action for one job takes the first.
pub fn act(action: Action, names: Vec<String>, effects: &mut Effects) {
    let of_first = RunQuery { job: names.first().cloned(), limit: 1, ..RunQuery::default() };
    match action {
        Action::EditJobs => super::job_edits::edit_together(names, effects),
        Action::JobRuns => effects.go_to(Page::Runs(of_first)),
        Action::OpenLog => effects.fetch(
            async move |store| store.runs(&of_first).await,
            |runs, effects| match runs.first() {
                Some(run) => effects.open(LogViewer::of_run(run)),
                None => effects.toast(Tone::Warn, "it has not run yet"),
            },
        ),
        Action::Kill => effects.fetch(
            async |store| store.live_runs().await,
            move |mut live, effects| {
                live.retain(|run| run.job.as_ref().is_some_and(|job| names.contains(job)));
                kill::ask(&live, effects);
            },
        ),
        _ => effects.fetch(
            async move |store| {
                let mut jobs = Vec::new();
                for name in &names {
                    jobs.push(ops::jobs::get(store, name).await?.job);
                }
                Ok((names, jobs))
            },
            move |(names, jobs), effects| act_on_definitions(action, names, jobs, effects),
        ),
    }
}

pub fn choose_firing_in_hour(start: Moment, effects: &mut Effects) {
    let title = format!("Jobs that fire in the hour from {}", phrases::local(start, "%H:%M"));
    let after = Moment(start.0 - 1).max(effects.now);
    let end = start + Duration::from_secs(3600);
    let picker = Picker::new(title, Vec::new(), |name, effects| effects.go_to(Page::Job(name)));
    effects.open(picker.loading(async move |store| {
        let jobs = store.jobs().await?.into_iter().map(|stored| stored.job);
        let mut firing: Vec<(Moment, Job)> =
            jobs.filter_map(|job| Some((job.next_fire(after).filter(|time| *time < end)?, job))).collect();
        firing.sort_by_key(|(time, _)| *time);
        let item = |(time, job): (Moment, Job)| {
            Item::named(&job.name, format!("{}  {}", phrases::local(time, "%T"), job.schedule))
        };
        Ok(firing.into_iter().map(item).collect())
    }));
}
