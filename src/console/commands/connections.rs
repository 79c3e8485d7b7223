//! Adding, editing, proving and deleting connections.

use toml::Table;

use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, Kind, decode};
use crate::console::widgets::Note;
use crate::console::{Action, Effects, Tone};
use crate::model::{Connection, Secret};
use crate::ops::connections::{self, NewConnection};
use crate::ops::selftest::{self, Selftest};
use crate::store::Store;

fn test_saved(saved: Connection, effects: &mut Effects) {
    let name = saved.name.clone();
    effects.toast(Tone::Good, format!("{name} saved; testing it"));
    effects.spawn(
        async move |store| connections::test(store, &name).await,
        move |answer, effects| match answer {
            Ok(answer) => effects.toast(Tone::Good, format!("{} saved: {answer}", saved.name)),
            Err(error) => {
                let title = format!("{} saved, but its test failed", saved.name);
                let question = Question::new(title, vec![Note::new(Tone::Bad, format!("{error:#}"))]);
                let question =
                    question.answer(Action::EditAgain, "edit it again", move |effects| edit(Some(&saved), effects));
                effects.open(question.answer(Action::No, "leave it", |_| {}));
            }
        },
    );
}

pub fn edit(old: Option<&Connection>, effects: &mut Effects) {
    let values = old.and_then(|old| Table::try_from(NewConnection::from(old)).ok()).unwrap_or_default();
    let mut fields = Field::of_args::<NewConnection>(&values);
    fields.iter_mut().for_each(|field| field.fold_unless(&["name", "url"]));
    let help = "Leave it empty if the URL has it, to keep a saved one, or to use ~/.my.cnf. It goes into a file that only this account can read";
    let mut password = Field::new("password", help);
    password.text.is_secret = true;
    password.hint = "not needed if the URL has it".to_owned();
    fields.insert(2, password);
    let replace = old.is_some();
    if replace {
        fields[0].kind = Kind::Fixed;
    }
    let title = if replace { "Edit the connection" } else { "New connection" };
    effects.open(FormDialog::new(title, fields, move |mut values, submission| {
        let password = values.remove("password").and_then(|typed| Some(Secret(typed.as_str()?.to_owned())));
        submission.carry_out(async move |store| {
            let saved = connections::save(store, decode(values)?, password, replace).await?;
            Ok(|effects: &mut Effects| test_saved(saved, effects))
        });
    }));
}

pub fn delete(name: String, effects: &mut Effects) {
    let notes = vec![Note::plain("stowdeck forgets its address and its password. The server is not touched.")];
    let checked = name.clone();
    let check = async move |store: &Store| connections::check_unused(store, &checked).await;
    effects.fetch(check, |(), effects| {
        let question = Question::new(format!("Delete the connection {name}?"), notes);
        effects.open(question.on_yes_change("delete", async move |store| {
            connections::remove(store, &name).await.map(|()| format!("{name} deleted"))
        }));
    });
}

pub fn selftest(source: String, effects: &mut Effects) {
    let values = Table::from_iter([("source".to_owned(), source.into())]);
    let fields = Field::of_args::<Selftest>(&values);
    effects.open(FormDialog::new("Archive and restore a scratch table", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let report = selftest::run(store, &decode(values)?).await?;
            let checks = report.checks.into_iter().map(|check| Note::fact("✓", check));
            let errors = report.errors.into_iter().map(|error| Note::fact("✗", error).toned(Tone::Bad));
            let title = if report.passed { "The selftest passed" } else { "The selftest failed" };
            Ok(move |effects: &mut Effects| effects.open(Question::new(title, checks.chain(errors).collect())))
        });
    }));
}
