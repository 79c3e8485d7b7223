//! Unsaved jobs, each in a file that its editor keeps locked.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toml::Table;

use super::Editor;
use super::redaction::SavedTexts;
use crate::console::dialogs::{Item, Picker};
use crate::console::{Effects, Tone};
use crate::model::{Job, Moment, counted};
use crate::store::{Home, Store, is_locked, try_lock};

const EXTENSION: &str = "draft";

#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub base: Option<Job>,
    pub tables: Vec<Table>,
}

pub struct DraftFile {
    path: PathBuf,
    locked: File,
}

impl DraftFile {
    fn take(path: PathBuf) -> Result<Self> {
        Ok(Self { locked: try_lock(&path)?.context("another console has that draft open")?, path })
    }

    pub fn remove(self) {
        // At worst it is offered once more.
        let _ = fs::remove_file(self.path);
    }
}

impl Draft {
    pub fn write(mut self, file: &mut Option<DraftFile>, home: &Home) -> Result<()> {
        let (saved, base) = self.base.as_ref().map(SavedTexts::take_from).transpose()?.unzip();
        let saved = saved.unwrap_or_default();
        self.base = base;
        self.tables.iter_mut().for_each(|table| saved.redact(table));
        let name = format!("{}-{}.{EXTENSION}", Moment::now().0, std::process::id());
        let file = match file {
            Some(file) => file,
            None => file.insert(DraftFile::take(home.folder("drafts")?.join(name))?),
        };
        let text = serde_json::to_vec(&self)?;
        file.locked.set_len(0)?;
        Ok(file.locked.write_all(&text)?)
    }

    /// Takes from the saved job what was left out, unless that job has changed since.
    async fn completed(mut self, store: &Store) -> Result<Self> {
        let Some(base) = &self.base else { return Ok(self) };
        let Some(stored) = store.job(&base.name).await? else { return Ok(self) };
        let (saved, public) = SavedTexts::take_from(&stored.job)?;
        if public == *base {
            self.tables.iter_mut().for_each(|table| saved.restore(table));
            self.base = Some(stored.job);
        }
        Ok(self)
    }

    fn read(path: &PathBuf) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok().filter(|draft: &Self| !draft.tables.is_empty())
    }
}

/// The drafts that no editor has open.
fn unattended(home: &Home) -> Vec<Item<PathBuf>> {
    let paths = fs::read_dir(home.root.join("drafts")).into_iter().flatten().flatten().map(|entry| entry.path());
    let item = |path: PathBuf| {
        let draft = Draft::read(&path)?;
        let name = draft.tables[0].get("name").and_then(toml::Value::as_str).unwrap_or("(no name)");
        let edited = Moment::from(jiff::Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok()?);
        Some(Item { label: name.to_owned(), detail: format!("edited {}", edited.local()), value: path })
    };
    let drafts = paths.filter(|path| path.extension().is_some_and(|end| end == EXTENSION) && !is_locked(path));
    drafts.filter_map(item).collect()
}

fn resume(path: PathBuf, effects: &mut Effects) {
    effects.fetch(
        async move |store| {
            let draft = Draft::read(&path).context("that draft is gone")?;
            Ok((draft.completed(store).await?, DraftFile::take(path)?))
        },
        |(draft, file), effects| Editor::open(draft, Some(file), effects),
    );
}

/// Unasked, it only mentions them, so that it never takes a key meant for something else.
pub fn offer_drafts(effects: &mut Effects, asked: bool) {
    effects.fetch(
        async |store| Ok(unattended(&store.home)),
        move |mut drafts, effects| match (drafts.len(), asked) {
            (0, false) => {}
            (0, true) => effects.toast(Tone::Warn, "there are no drafts"),
            (count, false) => {
                effects.toast(Tone::Warn, format!("{} not saved; D resumes", counted(count as u64, "job draft")))
            }
            (1, true) => resume(drafts.remove(0).value, effects),
            (_, true) => effects.open(Picker::new("Resume a draft", drafts, resume)),
        },
    );
}
