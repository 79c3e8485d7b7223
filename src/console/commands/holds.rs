//! Placing and lifting holds.

use toml::Table;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, decode};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{Hold, Moment};
use crate::ops::holds::{self, NewHold};

pub fn add(effects: &mut Effects) {
    let fields = Field::of_args::<NewHold>(&Table::new());
    effects.open(FormDialog::new("Hold work: all of it, unless you narrow that", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let (hold, _) = holds::add(store, decode(values)?).await?;
            let state = if hold.is_in_force(Moment::now()) { "is in force" } else { "is planned" };
            let done = format!("hold {} {state}", hold.id);
            Ok(|effects: &mut Effects| effects.toast(Tone::Good, done))
        });
    }));
}

pub fn lift(hold: &Hold, effects: &mut Effects) {
    let id = hold.id;
    let notes =
        vec![Note::plain(hold.describe(effects.now)), Note::new(Tone::Warn, "The runs that it paused go on at once.")];
    effects.open(Question::new(format!("Lift hold {id}?"), notes).on_yes_change("lift it", async move |store| {
        holds::lift(store, Some(id)).await.map(|_| format!("hold {id} lifted"))
    }));
}
