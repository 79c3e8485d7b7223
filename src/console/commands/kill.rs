//! Killing runs.

use crate::console::dialogs::Question;
use crate::console::widgets::{Note, phrases};
use crate::console::{Effects, Tone, plans};
use crate::model::{Run, Status, Step, counted};
use crate::ops;
use crate::store::Delivery;

pub fn ask(runs: &[Run], effects: &mut Effects) {
    let subject = match runs {
        [] => return effects.toast(Tone::Warn, "no run is live"),
        [run] => format!("run {} of {}", run.id, run.title),
        _ => counted(runs.len() as u64, "run"),
    };
    let consequence = |run: &Run| {
        let step = run.steps.get(run.progress.step).and_then(|step| Step::blank(&step.kind));
        let effect = match step {
            Some(step) if run.status != Status::Queued => step.spec().effect_of_kill(),
            _ => "It leaves the queue, and does not start.",
        };
        let at = Some(phrases::current_step(run)).filter(|step| *step != run.title).map(|step| format!(", at {step}"));
        (format!("{}{}", run.title, at.unwrap_or_default()), effect.to_owned())
    };
    let notes = match runs {
        [run] => {
            let (what, effect) = consequence(run);
            vec![Note::fact(format!("run {}", run.id), format!("{what}. {effect}"))]
        }
        _ => plans::exceptions(
            "",
            Tone::Text,
            "run",
            runs.iter().map(|run| (format!("{} #{}", run.title, run.id), consequence(run).1)).collect(),
        ),
    };
    let ids: Vec<i64> = runs.iter().rev().map(|run| run.id).collect();
    let question = Question::new(format!("Kill {subject}?"), notes);
    effects.open(question.on_yes_change("kill", async move |store| {
        Ok(match ops::runs::kill_all(store, &ids).await? {
            Delivery::Recorded => format!("killing {subject}"),
            Delivery::LeftInHome => format!("killing {subject}; that shows once the locked store is free"),
        })
    }));
}
