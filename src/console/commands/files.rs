//! Checking an archive's files, and expiring its oldest files or monthly tables.

use toml::Value;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{Age, VerifyStep, invalid_key, not_valid};
use crate::ops::expiry::Expiry;
use crate::ops::files::{self, FileArchive};

pub fn verify(dest: String, table: Option<String>, effects: &mut Effects) {
    let title = table.as_ref().map_or(format!("The files of {dest}"), |table| format!("{table} in {dest}"));
    effects.open(Question::new(title, Vec::new()).loading(async move |store| {
        let report = files::verify(store, &VerifyStep { dest, table, ..VerifyStep::default() }, true).await?;
        let mut notes = vec![Note::verdict("", report.problems.is_empty(), &report.summary())];
        notes.extend(report.problems.iter().map(|problem| Note::new(Tone::Bad, problem)));
        notes.extend(report.warnings.iter().chain(&report.unchecked).map(|warning| Note::new(Tone::Warn, warning)));
        Ok(notes)
    }));
}

/// These may be the last copies of their rows, so it asks for the connection's name, as a purge does for the table's.
fn confirm_expiry(dest: String, expiry: Expiry, effects: &mut Effects) {
    let mut notes: Vec<Note> = expiry.warnings().iter().map(|warning| Note::new(Tone::Warn, warning)).collect();
    let (heading, rows) = expiry.listing();
    if rows.is_empty() {
        notes.insert(0, Note::plain(expiry.why_nothing()));
        return effects.open(Question::new("Nothing to expire", notes));
    }
    let [size, date] = [heading[1], heading[2]].map(str::to_lowercase);
    notes.extend(rows.iter().map(|row| Note::plain(format!("{}: {size} {}, {date} {}", row[0], row[1], row[2]))));
    let question = Question::new(format!("Delete {} for good?", expiry.summary()), notes);
    effects.open(question.demanding(Some(dest)).on_yes_change("delete", async move |store| {
        expiry.carry_out(store).await.map(|()| format!("deleted {}", expiry.summary()))
    }));
}

pub fn expire(dest: String, table: Option<String>, effects: &mut Effects) {
    let fields = vec![
        Field::new(
            "older_than",
            "Age that a file's newest row, or the end of a table's month or year, must have, such as 7y",
        ),
        Field::new("table", "Only this table's files; for monthly tables, their name without the month")
            .filled(table.map(Value::String).as_ref()),
        Field::new("column", "Go by this date column in files whose job did not give it as the rows' age"),
    ];
    effects.open(FormDialog::new(format!("Expire old archives of {dest}"), fields, move |values, submission| {
        let dest = dest.clone();
        submission.carry_out(async move |store| {
            let text = |key: &str| values.get(key).and_then(Value::as_str).map(str::to_owned);
            let Some(age) = text("older_than") else { invalid_key!("older_than", "is missing") };
            let age: Age = age.parse().map_err(not_valid("older_than"))?;
            let expiry =
                Expiry::preview(store, FileArchive { dest: dest.clone(), table: text("table") }, age, text("column"))
                    .await?;
            Ok(|effects: &mut Effects| confirm_expiry(dest, expiry, effects))
        });
    }));
}
