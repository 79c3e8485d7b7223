//! What works on every screen: help, the palette, themes, settings and quitting.

use crate::console::dialogs::{Item, Picker, Question};
use crate::console::form::{Field, FormDialog};
use crate::console::widgets::{Note, status_sign};
use crate::console::{Action, Command, Effects, Errand, Mode, Nature, Page, Theme, Tone};
use crate::model::{Status, counted};
use crate::ops;

pub fn help(own: &[Action], general: &[Action], effects: &mut Effects) {
    let key = |action: &Action| Note::fact(action.binding().keys, action.binding().help);
    let (moves, own): (Vec<Action>, Vec<Action>) =
        own.iter().partition(|action| action.binding().nature == Nature::Moves);
    let mut notes = Vec::new();
    for (heading, actions) in [("Here", &own[..]), ("Navigation", &moves), ("Everywhere", general)] {
        notes.extend((!actions.is_empty()).then(|| Note::new(Tone::Title, heading)));
        notes.extend(actions.iter().map(key));
    }
    let signs = <Status as clap::ValueEnum>::value_variants()
        .iter()
        .map(|status| format!("{} {status}", status_sign(*status).0));
    notes.extend([Note::new(Tone::Title, "Signs"), Note::plain(signs.collect::<Vec<_>>().join("  "))]);
    effects.open(Question::new("Keys", notes));
}

enum Choice {
    Action(Action),
    Theme(String),
    Job(String),
}

pub fn palette(actions: Vec<Action>, effects: &mut Effects) {
    let offered =
        |action: &Action| action.binding().nature != Nature::Moves && !matches!(action, Action::Palette | Action::Back);
    let item = |action: Action| Item {
        label: action.binding().help.to_owned(),
        detail: action.shown_key(false).unwrap_or_default().to_owned(),
        value: Choice::Action(action),
    };
    let picker =
        Picker::new("Go to, or do", actions.into_iter().filter(offered).map(item).collect(), |choice, effects| {
            match choice {
                Choice::Action(action) => effects.command(Command::Perform(action)),
                Choice::Theme(name) => effects.command(Command::Theme(name)),
                Choice::Job(name) => effects.go_to(Page::Job(name)),
            }
        });
    effects.open(picker.loading(async |store| {
        let theme =
            |name: String| Item { label: format!("Theme {name}"), detail: String::new(), value: Choice::Theme(name) };
        let jobs = store.job_summaries().await?.into_iter();
        let jobs = jobs.map(|job| Item {
            label: format!("Job {}", job.name),
            detail: job.summary,
            value: Choice::Job(job.name),
        });
        Ok(Theme::names(&store.home.root).into_iter().map(theme).chain(jobs).collect())
    }));
}

pub fn doctor(effects: &mut Effects) {
    effects.open(Question::new("Doctor", Vec::new()).loading(async |store| {
        let mut findings = ops::doctor::examine(store, false).await?;
        findings.sort_by_key(|finding| finding.ok);
        Ok(findings.into_iter().map(|one| Note::verdict(one.subject, one.ok, &one.detail)).collect())
    }));
}

pub fn next_theme(current: &str, effects: &mut Effects) {
    let mut names = Theme::names(&effects.store.home.root);
    let next = names.iter().position(|name| name == current).map_or(0, |ordinal| (ordinal + 1) % names.len());
    effects.command(Command::Theme(names.swap_remove(next)));
}

pub fn settings(effects: &mut Effects) {
    effects.fetch(
        async |store| store.settings().await,
        |settings, effects| {
            let entries: Vec<_> = settings.entries().into_iter().filter(|(key, ..)| *key != "theme").collect();
            let fields =
                entries.iter().map(|(key, value, help)| Field::new(key, help).filled(Some(&value.as_str().into())));
            effects.open(FormDialog::new("Settings", fields.collect(), move |values, submission| {
                // Only what was edited is set, so that another console's change stands.
                let edited = entries.iter().filter_map(|(key, first, _)| {
                    let text = values.get(*key).and_then(toml::Value::as_str).unwrap_or_default();
                    (text != first).then(|| ((*key).to_owned(), text.to_owned()))
                });
                let changes: Vec<(String, String)> = edited.collect();
                submission.carry_out(async move |store| {
                    ops::settings::set(store, &changes).await?;
                    Ok(|effects: &mut Effects| effects.toast(Tone::Good, "settings saved"))
                });
            }));
        },
    );
}

/// Asks only when this console is the one that schedules, and something would go undone without it.
pub fn quit(mode: Mode, effects: &mut Effects) {
    let leave = |keep_scheduling: bool| move |effects: &mut Effects| effects.errand(Errand::Quit { keep_scheduling });
    effects.spawn(ops::scheduling::health, move |health, effects| {
        let Some(health) = health.ok().filter(|health| {
            let is_ours = health.scheduler.as_ref().is_none_or(|holder| holder.pid == std::process::id());
            is_ours && health.needs_scheduler() && !mode.demo && !mode.read_only
        }) else {
            return leave(true)(effects);
        };
        let mut notes = vec![Note::plain(
            "This console is scheduling. A daemon takes over when it quits, unless you stop scheduling.",
        )];
        let runs = counted(health.running as u64, "live run");
        notes.extend((health.running > 0).then(|| Note::plain(format!("{} will go on either way.", runs))));
        let question = Question::new("Quit?", notes).answer(Action::KeepScheduling, "keep scheduling", leave(true));
        effects.open(question.answer(Action::StopScheduling, "stop scheduling", leave(false)));
    });
}
