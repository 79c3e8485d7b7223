//! The operator's word on what stowdeck cannot judge: a surprising volume, or whose an archive is.

use crate::archive::Plan;
use crate::console::dialogs::Question;
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{Job, Run, count};
use crate::ops::{adoption, volumes};

pub fn approve_run(run: &Run, effects: &mut Effects) {
    let surprise = Note::new(Tone::Warn, run.progress.approval.clone().unwrap_or_default());
    let id = run.id;
    let notes = vec![surprise, Note::plain("Approving lets it delete these rows. To refuse, kill the run.")];
    let question = Question::new(format!("Approve run {id} of {}?", run.title), notes);
    effects.open(question.on_yes_change("approve", async move |store| {
        volumes::approve_run(store, id).await.map(|()| format!("run {id} approved"))
    }));
}

pub fn approve_job(job: Job, effects: &mut Effects) {
    effects.fetch(
        async move |store| Ok((volumes::plans_to_approve(store, &job).await?, job)),
        |(plans, job), effects| {
            let note = |plan: &Plan| {
                let rows = format!("{} of the {} rows of {}", plan.rows_text(), count(plan.table_rows), plan.table);
                Note::fact(plan.action.to_string(), rows)
            };
            let outcome = Note::plain("Its next run will take this many without waiting.");
            let notes = plans.iter().map(note).chain([outcome]).collect();
            let question = Question::new(format!("Approve {}?", job.name), notes);
            effects.open(question.on_yes_change("approve", async move |store| {
                volumes::approve_job(store, &job, &plans).await.map(|()| format!("{} approved", job.name))
            }));
        },
    );
}

pub fn adopt_archive(job: Job, effects: &mut Effects) {
    let notes = vec![Note::new(Tone::Warn, adoption::MEANING), Note::plain("No row moves now.")];
    let question = Question::new(format!("Adopt the archive of {}?", job.name), notes);
    effects.open(
        question.on_yes_change("adopt", async move |store| {
            Ok(adoption::summary(&adoption::adopt(store, &job.steps).await?))
        }),
    );
}
