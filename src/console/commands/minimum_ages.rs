//! Setting and deleting tables' minimum ages.

use toml::Table;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, decode};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{MinimumAge, counted, some_of};
use crate::ops::minimum_ages;

pub fn edit(old: Option<&MinimumAge>, effects: &mut Effects) {
    let values = old.and_then(|old| Table::try_from(old).ok()).unwrap_or_default();
    let replace = old.is_some();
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

pub fn delete(rule: &MinimumAge, effects: &mut Effects) {
    let table = rule.table.clone();
    let notes = vec![Note::new(Tone::Warn, format!("Any job may then delete rows younger than {}.", rule.age))];
    let question = Question::new(format!("Delete the minimum age of {table}?"), notes);
    effects.open(question.on_yes_change("delete", async move |store| {
        minimum_ages::remove(store, &table).await.map(|()| "deleted".to_owned())
    }));
}
