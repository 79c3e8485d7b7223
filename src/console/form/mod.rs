//! Forms: sections of fields, a focus that moves through them, and errors at their fields.

mod dialog;
mod drawing;
mod field;
mod look_up;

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
    pub fn table(&self) -> Table {
        let kind = (!self.kind.is_empty()).then(|| ("kind".to_owned(), self.kind.as_str().into()));
        kind.into_iter()
            .chain(self.fields.iter().filter_map(|field| Some((field.key.clone(), field.value()?))))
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
    /// Unfolds the section's other fields.
    More(usize),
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
        let first = sections[0].fields.iter().position(|field| field.kind != Kind::Fixed).unwrap_or(0);
        Self { sections, focus: Focus::Field(0, first), buttons, top: 0 }
    }

    fn stops(&self) -> Vec<Focus> {
        let mut stops = Vec::new();
        for (index, section) in self.sections.iter().enumerate() {
            stops.extend((!section.kind.is_empty()).then_some(Focus::Heading(index)));
            let shown = section.fields.iter().enumerate().filter(|(_, field)| !field.is_folded);
            stops.extend(shown.map(|(field, _)| Focus::Field(index, field)));
            stops.extend(section.fields.iter().any(|field| field.is_folded).then_some(Focus::More(index)));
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
            Focus::Heading(section) | Focus::Field(section, _) | Focus::More(section) => Some(section),
            Focus::Button(_) => None,
        }
    }

    pub fn is_typing(&self) -> bool {
        self.field().is_some_and(Field::takes_text)
    }

    pub fn actions(&self) -> Vec<Action> {
        let own: &[Action] = match self.field().map(|field| &field.kind) {
            Some(Kind::LookedUp) => &[Action::Choose],
            Some(Kind::Flag | Kind::Choice(_)) => &[Action::Change, Action::Accept, Action::Left, Action::Right],
            _ => &[Action::Accept],
        };
        let moves = [Action::Up, Action::Down, Action::NextField, Action::Previous, Action::PageUp, Action::PageDown];
        [own, &moves].concat()
    }

    /// Returns the action that is left for the form's owner: one that is not the form's, or a pressed button's.
    pub fn act(&mut self, action: Action) -> Option<Action> {
        let movement = match (action, self.focus) {
            (Action::Accept, Focus::Button(button)) => return Some(button),
            (Action::Accept, Focus::More(section)) => {
                let fields = &mut self.sections[section].fields;
                self.focus = Focus::Field(section, fields.iter().position(|field| field.is_folded).unwrap_or(0));
                fields.iter_mut().for_each(|field| field.is_folded = false);
                return None;
            }
            (Action::Change | Action::Left | Action::Right, _) => {
                self.field_mut()?.cycle(action != Action::Left);
                return None;
            }
            (Action::Accept | Action::NextField, _) => Action::Down,
            (Action::Previous, _) => Action::Up,
            _ => action,
        };
        let stops = self.stops();
        let here = stops.iter().position(|ordinal| *ordinal == self.focus).unwrap_or(0);
        let Some(target) = movement.moved(here, stops.len(), 10) else { return Some(action) };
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

    /// Puts an error at the field `key`, and says whether there is one.
    pub fn blame(&mut self, section: usize, key: &str, message: &str) -> bool {
        let fields = &mut self.sections[section].fields;
        let Some(ordinal) = fields.iter().position(|field| field.key == key) else { return false };
        fields[ordinal].error = Some(message.to_owned());
        fields[ordinal].is_folded = false;
        self.focus = Focus::Field(section, ordinal);
        true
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
