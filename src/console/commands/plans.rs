//! The consequence of running jobs, shown before anyone agrees to it.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::console::dialogs::Question;
use crate::console::theme::Tone;
use crate::console::widgets::{Note, phrases};
use crate::model::job::Job;
use crate::model::step::Step;
use crate::ops;
use crate::ops::consequences::Consequence;
use crate::store::Store;

/// Each plan asks production, so a large selection shows only its first.
const MOST_PLANS: usize = 10;

/// What matters most comes first, since a small terminal shows only the top.
async fn plan_notes(store: &Store, step: &Step) -> Vec<Note> {
    let mut lines = match ops::moves::plan(store, step).await {
        Ok(plan) => plan.lines(),
        Err(error) => vec![("error", format!("{error:#}"))],
    };
    lines.sort_by_key(|(label, _)| ["refused", "warning", "rows"].iter().position(|first| first == label).unwrap_or(3));
    let note = |(label, text): (&str, String)| {
        let tone = match label {
            "refused" | "error" => Tone::Bad,
            "warning" => Tone::Warn,
            "rows" => Tone::Title,
            "ddl" | "" | "passed" => Tone::Muted,
            _ => Tone::Text,
        };
        Note::fact(format!("  {label}"), text).toned(tone)
    };
    lines.into_iter().filter(|(label, _)| *label != "action").map(note).collect()
}

async fn step_notes(store: &Store, jobs: &[Job]) -> Result<Vec<Note>> {
    let (mut notes, mut plans) = (Vec::new(), 0);
    for (job, step) in jobs.iter().flat_map(|job| job.steps.iter().map(move |step| (job, step))) {
        let mut public = step.clone();
        public.strip_passwords()?;
        let owner = if jobs.len() > 1 { format!("{}: ", job.name) } else { String::new() };
        notes.push(Note::new(Tone::Accent, owner + &phrases::step(&public)));
        if let Step::Archive(archive) = step
            && !archive.purge
            && !archive.keep_source
        {
            notes.push(Note::fact("  deletes", "each row from the source, once its copy is verified"));
        }
        if step.moves_rows() && plans < MOST_PLANS {
            plans += 1;
            notes.extend(plan_notes(store, step).await);
        }
    }
    Ok(notes)
}

/// `notes`, then each of the jobs' steps with its plan.
pub fn question(title: String, notes: Vec<Note>, jobs: Vec<Job>) -> Question {
    Question::new(title, notes).loading(async move |store| step_notes(store, &jobs).await)
}

/// `notes`, then how the job would differ from the stored one in the rows that it takes, then its plan.
pub fn before_saving(notes: Vec<Note>, job: Job) -> Question {
    Question::new(format!("Save {}?", job.name), notes).loading(async move |store| {
        let changes = ops::consequences::of_change(store, &job).await?;
        let note = |(label, text): (&str, String)| {
            Note::fact(format!("  {label}"), text).toned(if label == "warning" { Tone::Bad } else { Tone::Title })
        };
        let changes = changes.iter().flat_map(Consequence::lines).map(note);
        Ok(changes.chain(step_notes(store, &[job]).await?).collect())
    })
}

/// What must be typed to agree: the names of the tables that the jobs purge.
pub fn purged_tables(jobs: &[Job]) -> Option<String> {
    let purged = jobs.iter().flat_map(|job| &job.steps).filter_map(|step| match step {
        Step::Archive(step) if step.purge => step.table.rsplit('.').next().map(|name| name.trim_matches('`')),
        _ => None,
    });
    let names: Vec<&str> = purged.collect::<BTreeSet<_>>().into_iter().collect();
    (!names.is_empty()).then(|| names.join(" "))
}
