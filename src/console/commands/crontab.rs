//! Importing a crontab's lines as jobs.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, typed_path};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::counted;
use crate::ops::imports::{self, Candidate};

fn preview_import(candidates: Vec<Candidate>, effects: &mut Effects) {
    let mut notes = vec![Note::plain(
        "They come in disabled, since cron still runs them. Enable each once its line is out of the crontab.",
    )];
    for Candidate { imported, public, exists } in &candidates {
        let steps = public.steps.iter().map(|step| step.spec().description()).collect::<Vec<_>>().join("; ");
        let (tone, text) = match exists {
            true => (Tone::Muted, format!("is already the job {}", public.name)),
            false => (Tone::Text, format!("{}, {}: {steps}", public.name, public.schedule.describe())),
        };
        notes.push(Note::fact(format!("line {}", imported.line), text).toned(tone));
        notes.extend(imported.warnings.iter().map(|warning| Note::fact(" ", warning).toned(Tone::Warn)));
    }
    let new = candidates.iter().filter(|candidate| !candidate.exists).count() as u64;
    let question = Question::new(format!("Import {}?", counted(new, "job")), notes);
    effects.open(question.on_yes_change("import", async move |store| {
        Ok(format!("{} imported, disabled", counted(imports::import(store, candidates, false).await? as u64, "job")))
    }));
}

/// The file that was named, or else a copy of the account's own crontab.
fn crontab_file(named: Option<&str>, copy: &tempfile::NamedTempFile) -> Result<PathBuf> {
    if let Some(named) = named {
        return typed_path(named);
    }
    let listed = std::process::Command::new("crontab").arg("-l").stdout(copy.reopen()?).output();
    let listed = listed.context("file is needed, since `crontab -l` cannot run")?;
    anyhow::ensure!(listed.status.success(), "file is needed: {}", String::from_utf8_lossy(&listed.stderr).trim());
    Ok(copy.path().to_owned())
}

pub fn import(effects: &mut Effects) {
    let mut user_column = Field::new("user_column", "Whether lines name a user before the command, as in /etc/crontab");
    user_column.kind = Kind::Choice(["", "no", "yes"].map(str::to_owned).into());
    let fields = vec![Field::new("file", "The crontab's path; empty for this account's own crontab"), user_column];
    effects.open(FormDialog::new("Import a crontab", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let text = |key: &str| values.get(key).and_then(toml::Value::as_str);
            let copy = tempfile::NamedTempFile::new_in(&store.home.root)?;
            let file = crontab_file(text("file"), &copy)?;
            let user_column = text("user_column").map(|answer| answer == "yes");
            let candidates = imports::preview(store, &file, user_column).await?;
            Ok(|effects: &mut Effects| preview_import(candidates, effects))
        });
    }));
}
