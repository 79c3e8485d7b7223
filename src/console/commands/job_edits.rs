//! Renaming a job, and changing the same keys in many.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use toml::Table;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, groups};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone, plans};
use crate::model::{Job, JobEdit, counted, invalid, is_url};
use crate::ops::consequences;
use crate::ops::{jobs, overview};
use crate::store::{Store, StoredJob};

/// Each costs two plans on production.
const MOST_COMPARED: usize = 50;
const COMPARED_AT_ONCE: usize = 3;

pub fn rename(old: String, effects: &mut Effects, then: impl FnOnce(String, &mut Effects) + Copy + Send + 'static) {
    let help = "Its runs, its ledger and the jobs that follow it keep up. Change the name in your job files too";
    let mut field = Field::new("name", help).filled(Some(&old.as_str().into()));
    field.is_typed_over = true;
    effects.open(FormDialog::new(format!("Rename {old}"), vec![field], move |values, submission| {
        let (old, new) = (old.clone(), values.get("name").and_then(toml::Value::as_str).unwrap_or_default().to_owned());
        submission.carry_out(async move |store| {
            jobs::rename(store, &old, &new).await?;
            Ok(move |effects: &mut Effects| {
                effects.toast(Tone::Good, format!("{old} is now {new}"));
                then(new, effects);
            })
        });
    }));
}

async fn consequence_notes(store: &Store, edited: &[Job]) -> Result<Vec<Note>> {
    let compare = async |job: Job| {
        let is_far_more = consequences::of_change(store, &job).await?.iter().any(|change| change.is_far_more);
        anyhow::Ok(is_far_more.then(|| (job.name, plans::far_more())))
    };
    let compared = stream::iter(edited.iter().take(MOST_COMPARED).cloned()).map(compare).buffered(COMPARED_AT_ONCE);
    let grave = Vec::from_iter(compared.try_collect::<Vec<_>>().await?.into_iter().flatten());
    Ok([
        plans::exceptions("warning", Tone::Bad, "job", grave),
        plans::summary(edited, overview::check(store, edited).await),
    ]
    .concat())
}

fn confirm(edit: &JobEdit, before: &[Job], saves: Vec<(Job, Option<i64>)>, effects: &mut Effects) {
    let shown = |value: Option<&toml::Value>| match value {
        None => "not set".to_owned(),
        // It may hold a password.
        Some(toml::Value::String(text)) if is_url(text) => "a URL".to_owned(),
        Some(value) => value.as_str().map_or(value.to_string(), str::to_owned),
    };
    let ((common, differing), all) = (JobEdit::common_values(before), before.len());
    let change = |(key, value): &(String, Option<toml::Value>)| {
        let old = if differing.contains(key) { "various".to_owned() } else { shown(common.get(key)) };
        Note::fact(key.replace('_', " "), format!("{old} → {}", shown(value.as_ref())))
    };
    let mut notes = Vec::from_iter(edit.0.iter().map(change));
    notes.extend((all > saves.len()).then(|| {
        Note::new(Tone::Muted, format!("It changes nothing in {}.", counted((all - saves.len()) as u64, "other job")))
    }));
    let (subject, edited) =
        (counted(saves.len() as u64, "job"), Vec::from_iter(saves.iter().map(|(job, _)| job.clone())));
    let question = Question::new(format!("Change {subject}?"), notes).demanding(plans::purged_tables(&edited));
    let question = question.loading(async move |store| consequence_notes(store, &edited).await);
    effects.open(question.on_yes_change("save", async move |store| {
        jobs::save_together(store, saves).await.map(|()| format!("{subject} changed"))
    }));
}

fn ask(stored: Vec<StoredJob>, effects: &mut Effects) {
    let before = Arc::new(Vec::from_iter(stored.iter().map(|own| own.job.clone())));
    let revisions = Vec::from_iter(stored.iter().map(|own| own.revision));
    let (common, differing) = JobEdit::common_values(&before);
    // A column belongs to a table, and a purge is chosen one job at a time.
    let options = JobEdit::options()
        .into_iter()
        .filter(|own| !["column", "column_format", "purge"].contains(&own.get_id().as_str()));
    let mut fields =
        Vec::from_iter(options.map(|option| Field::of(&option).filled(common.get(option.get_id().as_str()))));
    for field in fields.iter_mut().filter(|field| differing.contains(&field.key)) {
        field.hint = if field.kind == Kind::Flag { "[-] differs" } else { "differs; left as it is" }.to_owned();
    }
    groups::arrange(&mut fields, &[]);
    let first: Table = fields.iter().filter_map(|field| Some((field.key.clone(), field.value()?))).collect();
    let keys = Vec::from_iter(fields.iter().map(|field| field.key.clone()));
    let title = format!("Edit {}", counted(before.len() as u64, "job"));
    let dialog = FormDialog::new(title, fields, move |values, submission| {
        let changed = keys.iter().filter(|key| values.get(*key) != first.get(*key));
        let new_value = |key: &String| values.get(key).cloned().or((key == "enabled").then(|| false.into()));
        let (edit, before, revisions) =
            (JobEdit(changed.map(|key| (key.clone(), new_value(key))).collect()), before.clone(), revisions.clone());
        submission.carry_out(async move |store| {
            let edited = jobs::edited(store, &before, &edit).await?.into_iter().zip(revisions).zip(before.iter());
            let saves = Vec::from_iter(
                edited.filter(|((new, _), old)| new != *old).map(|((new, revision), _)| (new, Some(revision))),
            );
            if saves.is_empty() {
                invalid!("that changes no job");
            }
            Ok(move |effects: &mut Effects| confirm(&edit, &before, saves, effects))
        });
    });
    effects.open(dialog.focused_on("older_than"));
}

pub fn edit_together(names: Vec<String>, effects: &mut Effects) {
    let load = async move |store: &Store| {
        let mut stored = Vec::new();
        for name in &names {
            stored.push(jobs::get(store, name).await?);
        }
        Ok(stored)
    };
    effects.fetch(load, ask);
}
