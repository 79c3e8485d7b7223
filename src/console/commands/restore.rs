//! Bringing archived rows back: one run's, or those that a filter picks.

use toml::Table;

use crate::console::form::{Field, FormDialog};
use crate::console::{Effects, Page, Tone, plans};
use crate::model::{Decoder, Direction, Job, Run, Step};
use crate::ops;
use crate::store::Store;

/// Not `allow_triggers`: a restore fires other triggers than the archive did, so it needs leave of its own.
const SHARED_WITH_ARCHIVE: [&str; 8] =
    ["source", "table", "dest", "dest_table", "dest_per", "group", "merge_as", "child"];

pub fn confirm(step: Step, effects: &mut Effects) {
    let question = plans::question("Restore these rows?".to_owned(), Vec::new(), vec![Job::ad_hoc(step.clone())]);
    let start = async move |store: &Store| ops::moves::start_detached(store, step).await;
    effects.open(question.on_yes("restore", |effects| {
        effects.change_then(start, |run, effects| match run {
            Ok(run) => effects.go_to(Page::Run(run.id)),
            Err(error) => effects.report(&error),
        });
    }));
}

/// Shows the fields in `shown`, leaves out those in `hidden`, and folds the rest.
fn open_form(
    title: String,
    values: &Table,
    (shown, hidden): (&[&str], &[&str]),
    run: Option<i64>,
    effects: &mut Effects,
) {
    let mut fields = Field::all_of(&Step::options("restore"), values);
    fields.retain(|field| !hidden.contains(&field.key.as_str()));
    fields.iter_mut().for_each(|field| field.fold_unless(shown));
    fields.sort_by_key(|field| field.is_folded);
    effects.open(FormDialog::new(title, fields, move |mut values, submission| {
        values.insert("kind".to_owned(), "restore".into());
        values.extend(run.map(|run| ("run".to_owned(), run.into())));
        submission.carry_out(async move |_| {
            let step = Decoder::default().step(&values)?;
            Ok(|effects: &mut Effects| confirm(step, effects))
        });
    }));
}

pub fn of_run(run: &Run, effects: &mut Effects) {
    let has_several = run.steps.iter().filter(|step| step.direction() == Some(Direction::Archive)).count() > 1;
    let shown: &[&str] = if has_several { &["step", "exempt"] } else { &["exempt"] };
    let hidden =
        ["run", "source", "table", "dest", "dest_table", "where", "child", "group", "dest_index", "distribute_by"];
    let title = format!("Restore the rows that run {} moved", run.id);
    open_form(title, &Table::new(), (shown, &hidden), Some(run.id), effects);
}

/// `values` holds what is known of the ends.
pub fn by_filter(values: &Table, effects: &mut Effects) {
    let shown = ["source", "table", "dest", "where", "exempt"];
    open_form(
        "Restore rows".to_owned(),
        values,
        (&shown, &["run", "step", "dest_index", "distribute_by"]),
        None,
        effects,
    );
}

pub fn for_job(job: &Job, effects: &mut Effects) {
    let archive = job.steps.iter().find(|step| step.as_archive().is_some_and(|step| !step.purge));
    let Some(mut values) = archive.and_then(|step| Table::try_from(step).ok()) else {
        return effects.toast(Tone::Warn, "this job archives no rows");
    };
    values.retain(|key, _| SHARED_WITH_ARCHIVE.contains(&key));
    by_filter(&values, effects);
}
