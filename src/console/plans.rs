//! The consequence of running jobs, shown before anyone agrees to it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::dialogs::Question;
use super::theme::Tone;
use super::widgets::Note;
use crate::model::{ArchiveStep, Direction, Job, Step, counted};
use crate::ops;
use crate::ops::consequences::Consequence;
use crate::ops::overview::{self, Checked};
use crate::store::Store;

/// Each plan asks production, so a job with many steps shows only its first.
const MOST_PLANS: usize = 10;
/// More are typed as their count.
const MOST_TABLES_TYPED: usize = 3;
const MOST_EXCEPTIONS: usize = 12;

pub fn far_more() -> String {
    format!("{}; A on the job gives that now", Consequence::FAR_MORE)
}

/// What matters most comes first, since a small terminal shows only the top.
async fn plan_notes(store: &Store, step: &Step) -> Vec<Note> {
    let note = |label: &str, text: &String, tone| Note::fact(format!("  {label}"), text).toned(tone);
    let plan = match ops::moves::plan(store, step).await {
        Ok(plan) => plan,
        Err(error) => return vec![note("error", &format!("{error:#}"), Tone::Bad)],
    };
    let mut notes = Vec::from_iter(plan.refusals.iter().map(|refusal| note("refused", refusal, Tone::Bad)));
    let tone = |warning: &String| if plan.doubt.as_ref() == Some(warning) { Tone::Bad } else { Tone::Warn };
    notes.extend(plan.warnings.iter().map(|warning| note("warning", warning, tone(warning))));
    notes.push(note("rows", &plan.volume(), Tone::Title));
    notes.extend(plan.setting().iter().chain(&plan.space()).map(|(label, text)| note(label, text, Tone::Text)));
    notes.extend(plan.details().iter().map(|(label, text)| note(label, text, Tone::Muted)));
    notes
}

pub fn shard_move_notes(plan: &crate::steps::citus::Plan) -> Vec<Note> {
    let tone = |label: &str| if label == "warning" { Tone::Warn } else { Tone::Text };
    plan.lines().into_iter().map(|(label, text)| Note::fact(format!("  {label}"), text).toned(tone(label))).collect()
}

/// A line for each text, with those that it applies to. Each pair has the name first.
pub fn exceptions(label: &str, tone: Tone, noun: &str, pairs: Vec<(String, String)>) -> Vec<Note> {
    let groups = overview::grouped(pairs);
    let rest = groups.len().saturating_sub(MOST_EXCEPTIONS);
    let lines = groups
        .into_iter()
        .take(MOST_EXCEPTIONS)
        .map(|(text, names)| format!("{}: {text}", overview::which(&names, noun)));
    lines
        .chain((rest > 0).then(|| format!("and {rest} more")))
        .map(|line| Note::fact(label, line).toned(tone))
        .collect()
}

/// What many jobs do, and then what is not as usual about any of them.
pub fn summary(jobs: &[Job], checked: Checked) -> Vec<Note> {
    let outline = |(text, names): (String, Vec<String>)| {
        Note::new(Tone::Accent, format!("{}: {text}", overview::which(&names, "job")))
    };
    let mut notes = Vec::from_iter(overview::outlines(jobs).into_iter().take(MOST_EXCEPTIONS).map(outline));
    if jobs.iter().flat_map(|job| &job.steps).any(Step::moves_rows) {
        let unasked = Some(checked.unchecked_steps)
            .filter(|steps| *steps > 0)
            .map(|steps| format!("; {steps} more steps were not planned"));
        let text = format!("about {}{}", counted(checked.due_rows, "row"), unasked.unwrap_or_default());
        notes.push(Note::fact("due now", text).toned(Tone::Title));
    }
    notes.extend(exceptions("would fail", Tone::Bad, "job", checked.refusals));
    notes.extend(exceptions("no plan", Tone::Bad, "job", checked.errors));
    notes.extend(exceptions("warning", Tone::Warn, "job", checked.warnings));
    notes
}

async fn step_notes(store: &Store, jobs: &[Job]) -> Result<Vec<Note>> {
    let [job] = jobs else { return Ok(summary(jobs, overview::check(store, jobs).await)) };
    let (mut notes, mut plans) = (Vec::new(), 0);
    let followers = store.followers(&job.name).await?;
    let follower =
        |own: &Job| Note::new(Tone::Warn, format!("If it succeeds, {} follows: {}.", own.name, own.summary()));
    notes.extend(followers.iter().filter(|own| own.enabled).take(MOST_EXCEPTIONS).map(follower));
    for step in &job.steps {
        let mut public = step.clone();
        public.strip_passwords()?;
        notes.push(Note::new(Tone::Accent, public.spec().description()));
        if step.as_archive().is_some_and(|own| own.whole_partitions) {
            notes.push(Note::fact("  takes", "each due partition out by DDL, which locks the table for up to a second; its rows are hidden from then on"));
        } else if step.direction() == Some(Direction::Archive) {
            notes.push(Note::fact("  deletes", "each row from the source, once its copy is verified"));
        }
        if let Step::Citus(step) = step {
            let refused = |error| vec![Note::fact("  error", format!("{error:#}")).toned(Tone::Bad)];
            notes.extend(ops::citus::plan(store, step).await.map_or_else(refused, |plan| shard_move_notes(&plan)));
        }
        if step.moves_rows() && plans < MOST_PLANS {
            plans += 1;
            notes.extend(plan_notes(store, step).await);
        }
    }
    Ok(notes)
}

/// `notes`, then each step of one job with its plan, or a summary of several.
pub fn question(title: String, notes: Vec<Note>, jobs: Vec<Job>) -> Question {
    Question::new(title, notes).loading(async move |store| step_notes(store, &jobs).await)
}

/// `notes`, then how the job would differ from the stored one in the rows that it takes, then its plan.
pub fn before_saving(notes: Vec<Note>, job: Job) -> Question {
    Question::new(format!("Save {}?", job.name), notes).loading(async move |store| {
        let mut notes = Vec::new();
        for change in ops::consequences::of_change(store, &job).await? {
            notes.extend(
                change.facts().iter().map(|(label, text)| Note::fact(format!("  {label}"), text).toned(Tone::Title)),
            );
            notes.extend(change.is_far_more.then(|| Note::fact("  warning", far_more()).toned(Tone::Bad)));
        }
        for step in job.steps.iter().filter_map(Step::as_archive).filter(|step| !step.keep_source) {
            let mut others = ops::catalog::jobs_on(store, &step.source, &step.table).await.unwrap_or_default();
            others.remove(&job.name);
            let text = format!(
                "{} already takes rows of {}",
                overview::which(&Vec::from_iter(others.clone()), "job"),
                step.table
            );
            notes.extend(
                (!others.is_empty())
                    .then(|| Note::fact("  warning", text).toned(if step.purge { Tone::Bad } else { Tone::Warn })),
            );
        }
        notes.extend(step_notes(store, &[job]).await?);
        Ok(notes)
    })
}

/// What must be typed to agree: the names of the tables that the jobs purge.
pub fn purged_tables(jobs: &[Job]) -> Option<String> {
    let purges = jobs.iter().flat_map(|job| &job.steps).filter_map(Step::as_archive).filter(|step| step.purge);
    let names = Vec::from_iter(purges.map(ArchiveStep::bare_table).collect::<BTreeSet<_>>());
    (!names.is_empty()).then(|| {
        if names.len() > MOST_TABLES_TYPED { format!("purge {} tables", names.len()) } else { names.join(" ") }
    })
}
