//! Forms: sections of fields, a focus that moves through them, and errors at their fields.

mod dialog;
mod drawing;
mod field;
pub mod groups;
mod look_up;
pub mod narrowing;

use std::path::PathBuf;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use serde::de::DeserializeOwned;
use toml::Table;

use super::actions::Action;
use crate::model::{Invalid, not_valid};

pub use dialog::FormDialog;
pub use field::{Field, Kind};
pub use look_up::{choose, table_notes};

/// A form's values as the options that they stand for.
pub fn decode<T: DeserializeOwned>(values: Table) -> anyhow::Result<T> {
    values.try_into().map_err(|error: toml::de::Error| {
        // The crate tells the key only in its text.
        let key = error.to_string().split_once("\nin `").map(|(_, key)| key.trim().trim_end_matches('`').to_owned());
        key.map_or(Invalid::new(error.message().to_owned()), |key| not_valid(&key)(error.message())).into()
    })
}

/// A path as a shell would have read it. Standard input is the console's own.
pub fn typed_path(text: &str) -> anyhow::Result<PathBuf> {
    anyhow::ensure!(text != "-", Invalid::at("file", "must be a path".to_owned()));
    let in_account = text.strip_prefix("~/").zip(std::env::home_dir());
    Ok(in_account.map_or(text.into(), |(rest, folder)| folder.join(rest)))
}

#[derive(Debug, Clone, Default)]
pub struct Section {
    /// A step's kind; empty for a section that is no step, which has no heading.
    pub kind: String,
    pub fields: Vec<Field>,
}

impl Section {
    /// Its kind, or "purge".
    pub fn verb(&self) -> &str {
        if self.text_of("purge").is_empty() { &self.kind } else { "purge" }
    }

    /// A purge has no dest.
    fn applies(&self, field: &Field) -> bool {
        let purges = |own: &Field| matches!(own.kind, Kind::Either(_)) && !own.text.text().is_empty();
        field.key != "dest" || !self.fields.iter().any(purges)
    }

    /// The labels that are folded away in the group of the field with this ordinal.
    pub fn folded_with(&self, ordinal: usize) -> Vec<String> {
        let folded = self.fields.iter().filter(|field| field.is_folded && field.group == self.fields[ordinal].group);
        folded.map(Field::label).collect()
    }

    pub fn table(&self) -> Table {
        let kind = (!self.kind.is_empty()).then(|| ("kind".to_owned(), self.kind.as_str().into()));
        kind.into_iter()
            .chain(
                self.fields
                    .iter()
                    .filter(|field| self.applies(field))
                    .filter_map(|field| Some((field.key.clone(), field.value()?))),
            )
            .collect()
    }

    pub fn text_of(&self, key: &str) -> &str {
        self.fields.iter().find(|field| field.key == key).map_or("", |field| field.text.text().trim())
    }

    pub fn set(&mut self, key: &str, text: &str) {
        for field in self.fields.iter_mut().filter(|field| field.key == key) {
            field.text.set(text);
            (field.error, field.is_folded) = (None, false);
        }
    }
}

/// A line that can have the focus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Heading(usize),
    Field(usize, usize),
    /// Opens the group of that field. A section's groups share a line.
    More(usize, usize),
    Button(Action),
}

pub struct Form {
    pub sections: Vec<Section>,
    pub focus: Focus,
    buttons: Vec<Action>,
    top: u16,
}

impl Form {
    pub fn new(sections: Vec<Section>, buttons: Vec<Action>) -> Self {
        let mut form = Self { sections, focus: Focus::Field(0, 0), buttons, top: 0 };
        let can_change = |stop: &Focus| matches!(*stop, Focus::Field(section, field) if form.sections[section].fields[field].kind != Kind::Fixed);
        form.focus = form.stops().into_iter().find(can_change).unwrap_or(form.focus);
        form
    }

    /// A job's steps come before its own fields: what it does is asked before when.
    fn stops(&self) -> Vec<Focus> {
        let mut stops = Vec::new();
        for index in (1..self.sections.len()).chain([0]) {
            let section = &self.sections[index];
            stops.extend((!section.kind.is_empty()).then_some(Focus::Heading(index)));
            let (mut folded, shown): (Vec<_>, Vec<_>) = section
                .fields
                .iter()
                .enumerate()
                .filter(|(_, field)| section.applies(field))
                .partition(|(_, field)| field.is_folded);
            folded.dedup_by_key(|(_, field)| field.group);
            stops.extend(shown.into_iter().map(|(field, _)| Focus::Field(index, field)));
            stops.extend(folded.into_iter().map(|(field, _)| Focus::More(index, field)));
        }
        stops.into_iter().chain(self.buttons.iter().copied().map(Focus::Button)).collect()
    }

    pub fn field(&self) -> Option<&Field> {
        let Focus::Field(section, field) = self.focus else { return None };
        self.sections.get(section)?.fields.get(field)
    }

    pub fn field_mut(&mut self) -> Option<&mut Field> {
        let Focus::Field(section, field) = self.focus else { return None };
        self.sections.get_mut(section)?.fields.get_mut(field)
    }

    /// The index of the section that has the focus.
    pub fn section(&self) -> Option<usize> {
        match self.focus {
            Focus::Heading(section) | Focus::Field(section, _) | Focus::More(section, _) => Some(section),
            Focus::Button(_) => None,
        }
    }

    pub fn is_typing(&self) -> bool {
        self.field().is_some_and(Field::takes_text)
    }

    pub fn actions(&self) -> Vec<Action> {
        let own: &[Action] = match self.field().map(|field| &field.kind) {
            None if matches!(self.focus, Focus::More(..)) => &[Action::Unfold, Action::Left, Action::Right],
            Some(Kind::LookedUp) => &[Action::Choose],
            Some(Kind::Flag | Kind::Either(_) | Kind::Choice(_)) => {
                &[Action::Change, Action::Accept, Action::Left, Action::Right]
            }
            _ => &[Action::Accept],
        };
        let moves = [Action::Up, Action::Down, Action::NextField, Action::Previous, Action::PageUp, Action::PageDown];
        [own, &moves].concat()
    }

    /// Returns the action that is left for the form's owner: one that is not the form's, or a pressed button's.
    pub fn act(&mut self, action: Action) -> Option<Action> {
        let mut stops = self.stops();
        let here = self.focus;
        let movement = match (action, here) {
            (Action::Accept, Focus::Button(button)) => return Some(button),
            (Action::Unfold, Focus::More(section, first)) => {
                let fields = &mut self.sections[section].fields;
                let group = fields[first].group;
                fields.iter_mut().filter(|field| field.group == group).for_each(|field| field.is_folded = false);
                self.focus = Focus::Field(section, first);
                return None;
            }
            (Action::Left | Action::Right, Focus::More(section, _)) => {
                stops.retain(|stop| matches!(stop, Focus::More(own, _) if *own == section));
                if action == Action::Left { Action::Up } else { Action::Down }
            }
            (Action::Change | Action::Left | Action::Right, _) => {
                self.field_mut()?.cycle(action != Action::Left);
                return None;
            }
            (Action::Accept, _) => {
                stops.retain(|stop| *stop == here || matches!(stop, Focus::Field(..) | Focus::Button(_)));
                Action::Down
            }
            (Action::NextField, _) => Action::Down,
            (Action::Previous, _) => Action::Up,
            _ => {
                // A line at a time.
                stops.dedup_by(|next, kept| {
                    let shares_line =
                        matches!((*next, *kept), (Focus::More(one, _), Focus::More(other, _)) if one == other);
                    *kept = if shares_line && *next == here { here } else { *kept };
                    shares_line
                });
                action
            }
        };
        let ordinal = stops.iter().position(|stop| *stop == here).unwrap_or(0);
        let Some(target) = movement.moved(ordinal, stops.len(), 10) else { return Some(action) };
        self.focus = stops[target];
        None
    }

    /// Typing on a looked-up field searches its list. A paste goes into the field as it is.
    pub fn starts_search(&self, event: &Event) -> bool {
        let is_letter = |key: crossterm::event::KeyEvent| {
            matches!(key.code, KeyCode::Char(_)) && !key.modifiers.contains(KeyModifiers::CONTROL)
        };
        self.field().is_some_and(|field| field.kind == Kind::LookedUp)
            && event.as_key_press_event().is_some_and(is_letter)
    }

    pub fn typed(&mut self, event: &Event) -> bool {
        self.field_mut().is_some_and(|field| field.typed(event))
    }

    /// Says whether there is such a field.
    pub fn focus_on(&mut self, section: usize, key: &str) -> bool {
        let fields = &mut self.sections[section].fields;
        let Some(ordinal) = fields.iter().position(|field| field.key == key) else { return false };
        fields[ordinal].is_folded = false;
        self.focus = Focus::Field(section, ordinal);
        true
    }

    /// Puts an error at the field `key`, and says whether there is one.
    pub fn blame(&mut self, section: usize, key: &str, message: &str) -> bool {
        self.focus_on(section, key) && self.field_mut().map(|field| field.error = Some(message.to_owned())).is_some()
    }

    /// Clears old errors, and says whether every field's text is of its kind.
    pub fn check_types(&mut self) -> bool {
        self.sections.iter_mut().flat_map(|section| &mut section.fields).for_each(|field| field.error = None);
        let misfit = self.sections.iter().enumerate().find_map(|(index, section)| {
            section.fields.iter().find_map(|field| Some((index, field.key.clone(), field.misfit()?)))
        });
        misfit.is_none_or(|(section, key, advice)| !self.blame(section, &key, advice))
    }
}
