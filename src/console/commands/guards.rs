//! Holds, minimum ages and approvals.

use toml::Table;

use crate::archive::Plan;
use crate::console::dialogs::{FormDialog, Question};
use crate::console::effects::Effects;
use crate::console::form::{Field, Kind, decode};
use crate::console::theme::Tone;
use crate::console::widgets::Note;
use crate::model::group::some_of;
use crate::model::hold::Hold;
use crate::model::job::Job;
use crate::model::minimum_age::MinimumAge;
use crate::model::moment::Moment;
use crate::model::run::Run;
use crate::model::text::{count, counted};
use crate::ops::holds::{self, NewHold};
use crate::ops::{minimum_ages, volumes};

pub fn place_hold(effects: &mut Effects) {
    let fields = Field::of_args::<NewHold>(&Table::new());
    effects.open(FormDialog::new("Hold work: all of it, unless you narrow that", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let hold = holds::place(store, decode(values)?).await?;
            let done = format!(
                "hold {} {}",
                hold.id,
                if hold.is_in_force(Moment::now()) { "is in force" } else { "is planned" }
            );
            Ok(|effects: &mut Effects| effects.toast(Tone::Good, done))
        });
    }));
}

pub fn lift_hold(hold: &Hold, effects: &mut Effects) {
    let (id, notes) = (
        hold.id,
        vec![Note::plain(hold.describe(effects.now)), Note::new(Tone::Warn, "The runs that it holds go on at once.")],
    );
    effects.open(Question::new(format!("Lift hold {id}?"), notes).on_yes_change("lift it", async move |store| {
        holds::lift(store, Some(id)).await.map(|_| format!("hold {id} lifted"))
    }));
}

pub fn edit_minimum_age(old: Option<&MinimumAge>, effects: &mut Effects) {
    let (values, replace) = (old.and_then(|old| Table::try_from(old).ok()).unwrap_or_default(), old.is_some());
    let mut fields = Field::of_args::<MinimumAge>(&values);
    // A rule belongs to no one server whose catalog could be listed.
    fields.iter_mut().filter(|field| field.kind == Kind::LookedUp).for_each(|field| field.kind = Kind::Text);
    if replace {
        fields[0].kind = Kind::Fixed;
    }
    effects.open(FormDialog::new("Minimum age", fields, move |values, submission| {
        submission.carry_out(async move |store| {
            let coverage = minimum_ages::set(store, decode(values)?, replace).await?;
            let (tone, done) = match &coverage.refused[..] {
                [] if coverage.jobs.is_empty() => {
                    (Tone::Warn, "set, but no job uses such a table; check its name".to_owned())
                }
                [] => (Tone::Good, format!("set; it covers {}", counted(coverage.jobs.len() as u64, "job"))),
                refused => (Tone::Warn, format!("set; it now refuses {}", some_of(refused.iter().map(String::as_str)))),
            };
            Ok(move |effects: &mut Effects| effects.toast(tone, done))
        });
    }));
}

pub fn delete_minimum_age(rule: &MinimumAge, effects: &mut Effects) {
    let table = rule.table.clone();
    let notes = vec![Note::new(Tone::Warn, format!("Any job may then delete rows younger than {}.", rule.age))];
    effects.open(
        Question::new(format!("Delete the minimum age of {table}?"), notes)
            .on_yes_change("delete", async move |store| {
                minimum_ages::remove(store, &table).await.map(|()| "deleted".to_owned())
            }),
    );
}

pub fn approve_run(run: &Run, effects: &mut Effects) {
    let surprise = Note::new(Tone::Warn, run.progress.approval.clone().unwrap_or_default());
    let (id, notes) =
        (run.id, vec![surprise, Note::plain("Approving lets it delete these rows. To refuse, kill the run.")]);
    effects.open(
        Question::new(format!("Approve run {id} of {}?", run.title), notes)
            .on_yes_change("approve", async move |store| {
                volumes::approve_run(store, id).await.map(|()| format!("run {id} approved"))
            }),
    );
}

pub fn approve_job(job: Job, effects: &mut Effects) {
    effects.fetch(
        async move |store| Ok((volumes::plans_to_approve(store, &job).await?, job)),
        |(plans, job), effects| {
            let note = |plan: &Plan| {
                Note::fact(
                    plan.action,
                    format!("{} of the {} rows of {}", plan.rows_text(), count(plan.table_rows), plan.table),
                )
            };
            let notes = plans
                .iter()
                .map(note)
                .chain([Note::plain("Its next run will take this many without waiting.")])
                .collect();
            effects.open(Question::new(format!("Approve {}?", job.name), notes).on_yes_change(
                "approve",
                async move |store| {
                    volumes::approve_job(store, &job, &plans).await.map(|()| format!("{} approved", job.name))
                },
            ));
        },
    );
}
