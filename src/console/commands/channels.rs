//! Setting up, testing and deleting alert channels.

use toml::Table;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, decode};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::Channel;
use crate::ops::channels::{self, NewChannel};

pub fn edit(old: Option<&Channel>, effects: &mut Effects) {
    let values = old.and_then(|old| Table::try_from(old).ok()).unwrap_or_else(|| toml::toml! { kind = "webhook" });
    let mut fields = Field::of_args::<NewChannel>(&values);
    let replace = old.is_some();
    for field in &mut fields {
        match field.key.as_str() {
            "name" if replace => field.kind = Kind::Fixed,
            "target" | "secret" if replace => field.help += "; empty keeps the saved one",
            _ => {}
        }
        field.text.is_secret = field.key == "secret";
    }
    let title = if replace { "Edit the channel" } else { "New alert channel" };
    effects.open(FormDialog::new(title, fields, move |values, submission| {
        submission.carry_out(async move |store| {
            channels::save(store, decode(values)?, replace).await?;
            Ok(|effects: &mut Effects| effects.toast(Tone::Good, "channel saved; t sends a test"))
        });
    }));
}

pub fn test(name: String, effects: &mut Effects) {
    effects.toast(Tone::Good, format!("sending a test to {name}"));
    effects
        .change(async move |store| channels::test(store, &name).await.map(|()| format!("{name} took the test alert")));
}

pub fn delete(name: String, effects: &mut Effects) {
    let notes = vec![Note::plain("Alerts that wait for it are not sent.")];
    let question = Question::new(format!("Delete the channel {name}?"), notes);
    effects.open(question.on_yes_change("delete", async move |store| {
        channels::remove(store, &name).await.map(|()| format!("{name} deleted"))
    }));
}
