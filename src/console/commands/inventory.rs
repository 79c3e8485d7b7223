//! Syncing connections and groups from an inventory.

use toml::Value;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, typed_path};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{Inventory, counted, invalid_key};
use crate::ops::inventory::{self, Change, Origin};

fn confirm_sync(read: Inventory, prune: bool, changes: &[Change], effects: &mut Effects) {
    let note = |change: &Change| {
        let tone = if ["add", "keep"].contains(&change.action) { Tone::Text } else { Tone::Warn };
        Note::fact(format!("{} {}", change.action, change.kind), format!("{}: {}", change.name, change.detail))
            .toned(tone)
    };
    let notes: Vec<Note> = changes.iter().map(note).collect();
    let number = counted(changes.iter().filter(|change| change.changes_anything()).count() as u64, "change");
    if !changes.iter().any(Change::changes_anything) {
        let notes = [Note::plain("The home already matches it.")].into_iter().chain(notes).collect();
        return effects.open(Question::new("The inventory", notes));
    }
    effects.open(Question::new(format!("Make {number}?"), notes).on_yes_change("sync", async move |store| {
        inventory::apply(store, &read, prune).await.map(|_| format!("made {number}"))
    }));
}

pub fn sync(effects: &mut Effects) {
    let prune = Field::new("prune", "Remove what an earlier inventory brought and this one lacks, unless it is in use");
    let fields = vec![
        Field::new("file", "The inventory's path"),
        Field::new("command", "Or a command that prints the inventory"),
        prune.of_kind(Kind::Flag),
    ];
    effects.open(FormDialog::new("Sync an inventory", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let origin = match ["file", "command"].map(|key| values.get(key).and_then(Value::as_str)) {
                [Some(file), None] => Origin::File(typed_path(file)?),
                [None, Some(command)] => Origin::Command(command.to_owned()),
                _ => invalid_key!("file", "or command is needed, and not both"),
            };
            let read = inventory::read(&origin).await?;
            let prune = values.contains_key("prune");
            let changes = inventory::preview(store, &read, prune).await?;
            Ok(move |effects: &mut Effects| confirm_sync(read, prune, &changes, effects))
        });
    }));
}
