//! One field of a form, made from the option's own definition, and its value as TOML.

use std::any::TypeId;

use clap::{Arg, ArgAction, Args};
use crossterm::event::{Event, KeyEvent, KeyModifiers};
use toml::{Table, Value};

use crate::console::widgets::TextBox;
use crate::model::JobEdit;

/// The group of the fields that have no other.
pub const MORE: &str = "more";

/// Options whose text may span lines.
const MULTILINE: [&str; 4] = ["command", "input", "sql", "where"];
/// Options whose values the store or a server can list.
const LOOKED_UP: &[&str] =
    &["source", "dest", "connection", "replica", "dest_replica", "group", "table", "column", "after"];

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Text,
    LookedUp,
    Number,
    Flag,
    /// A flag, as what happens without it and what with it.
    Either([&'static str; 2]),
    Choice(Vec<String>),
    /// Separated by commas.
    List,
    Variables,
    /// Shown, and not changed.
    Fixed,
}

#[derive(Debug, Clone)]
pub struct Field {
    pub key: String,
    pub help: String,
    pub kind: Kind,
    pub text: TextBox,
    pub error: Option<String>,
    /// Stands in for its text while that is empty.
    pub hint: String,
    pub group: &'static str,
    /// Out of sight until its group is opened.
    pub is_folded: bool,
    /// A first character replaces its text.
    pub is_typed_over: bool,
    /// Whether a key has reached its text.
    is_touched: bool,
    /// The value that it came with, and its text: untouched, it goes back exactly.
    first: Option<(Value, String)>,
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Boolean(on) => if *on { "yes" } else { "" }.to_owned(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(", "),
        Value::Table(pairs) => {
            let pair = |(name, value): (&String, &Value)| format!("{name}={}", shell_words::quote(&text_of(value)));
            pairs.iter().map(pair).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

fn variables_of(text: &str) -> Option<Value> {
    let pair = |word: String| word.split_once('=').map(|(name, value)| (name.to_owned(), Value::from(value)));
    shell_words::split(text).ok()?.into_iter().map(pair).collect::<Option<Table>>().map(Value::Table)
}

impl Field {
    pub fn new(key: &str, help: &str) -> Self {
        let (text, error, first) = Default::default();
        Self {
            key: key.to_owned(),
            help: help.to_owned(),
            kind: Kind::Text,
            text,
            error,
            hint: String::new(),
            group: MORE,
            is_folded: false,
            is_typed_over: false,
            is_touched: false,
            first,
        }
    }

    pub fn of(option: &Arg) -> Self {
        let key = option.get_id().as_str();
        let choices: Vec<String> = option.get_possible_values().iter().map(|one| one.get_name().to_owned()).collect();
        let numbers = [TypeId::of::<u32>(), TypeId::of::<u64>(), TypeId::of::<i64>(), TypeId::of::<usize>()];
        let mut field = Self::new(key, &option.get_help().map(ToString::to_string).unwrap_or_default());
        field.text.is_multiline = MULTILINE.contains(&key);
        field.kind = match option.get_action() {
            ArgAction::SetTrue => Kind::Flag,
            ArgAction::Append => {
                if !choices.is_empty() && !field.help.contains(&choices[0]) {
                    field.help += &format!(". Any of {}", choices.join(", "));
                }
                Kind::List
            }
            _ if key == "env" => Kind::Variables,
            _ if LOOKED_UP.contains(&key) => Kind::LookedUp,
            _ if numbers.iter().any(|number| option.get_value_parser().type_id() == *number) => Kind::Number,
            _ if choices.is_empty() => Kind::Text,
            _ if option.is_required_set() => Kind::Choice(choices),
            _ => Kind::Choice([String::new()].into_iter().chain(choices).collect()),
        };
        field
    }

    /// A field for each of a command's options, filled from `values`.
    pub fn all_of(options: &clap::Command, values: &Table) -> Vec<Self> {
        options.get_arguments().map(|option| Self::of(option).filled(values.get(option.get_id().as_str()))).collect()
    }

    /// The same, for the options that a struct declares.
    pub fn of_args<T: Args>(values: &Table) -> Vec<Self> {
        Self::all_of(&T::augment_args(clap::Command::new("form")), values)
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn filled(mut self, value: Option<&Value>) -> Self {
        self.first = value.map(|value| (value.clone(), text_of(value)));
        self.text.set(value.map(text_of).unwrap_or_default());
        self
    }

    /// Puts it out of sight, unless it is one of `shown` or has a value.
    pub fn fold_unless(&mut self, shown: &[&str]) {
        self.is_folded = !shown.contains(&self.key.as_str()) && self.text.text().is_empty();
    }

    pub fn label(&self) -> String {
        if matches!(self.kind, Kind::Either(_)) { "old rows".to_owned() } else { self.key.replace('_', " ") }
    }

    pub fn explanation(&self) -> String {
        match self.kind {
            Kind::List => format!("{}. Separate them with commas.", self.help),
            _ => self.help.clone(),
        }
    }

    pub fn takes_text(&self) -> bool {
        !matches!(self.kind, Kind::Flag | Kind::Either(_) | Kind::Choice(_) | Kind::Fixed)
    }

    /// A digit typed at a number, or at an age, replaces it: added to its end, it would raise a limit tenfold.
    pub fn typed(&mut self, event: &Event) -> bool {
        let is_plain = |key: &KeyEvent| !key.modifiers.contains(KeyModifiers::CONTROL);
        let character = event.as_key_press_event().filter(is_plain).and_then(|key| key.code.as_char());
        let takes_digits = self.kind == Kind::Number || ["older_than", "night"].contains(&self.key.as_str());
        if !self.is_touched && character.is_some_and(|own| self.is_typed_over || takes_digits && own.is_ascii_digit()) {
            self.text.set("");
        }
        let taken = self.takes_text() && self.text.typed(event);
        self.is_touched |= taken;
        self.error.take_if(|_| taken);
        taken
    }

    pub fn cycle(&mut self, forward: bool) {
        let flag = [String::new(), "yes".to_owned()];
        let choices = match &self.kind {
            Kind::Flag | Kind::Either(_) => &flag[..],
            Kind::Choice(choices) => choices,
            _ => return,
        };
        let ordinal = choices.iter().position(|choice| choice == self.text.text()).unwrap_or(0);
        self.text.set(&choices[(ordinal + if forward { 1 } else { choices.len() - 1 }) % choices.len()]);
        self.error = None;
    }

    /// Text that is not of the field's kind stays text, so that a draft keeps it.
    pub fn value(&self) -> Option<Value> {
        let whole = self.text.text();
        let text = if self.text.is_multiline || self.text.is_secret { whole } else { whole.trim() };
        Some(match (&self.first, &self.kind) {
            (Some((value, first)), _) if first == whole && !whole.is_empty() => value.clone(),
            // The one flag that is on unless it is written.
            (_, Kind::Flag) if self.key == "enabled" => Value::Boolean(!text.is_empty()),
            _ if text.is_empty() => return None,
            (_, Kind::Flag | Kind::Either(_)) => Value::Boolean(true),
            (_, Kind::Number) => text.replace([',', '_'], "").parse().map_or(text.into(), |n: u32| Value::from(n)),
            (_, Kind::List) => JobEdit::list(text),
            (_, Kind::Variables) => variables_of(text).unwrap_or(text.into()),
            _ => text.into(),
        })
    }

    /// Why its text is not of its kind.
    pub fn misfit(&self) -> Option<&'static str> {
        match (&self.kind, self.value()?) {
            (Kind::Number, Value::String(_)) => Some("write a whole number, up to 4,000,000,000"),
            (Kind::Variables, Value::String(_)) => Some("write NAME=value NAME='other value'"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::step::Step;

    fn typed(kind: &str, key: &str, text: &str) -> String {
        let mut field =
            Field::all_of(&Step::options(kind), &Table::new()).into_iter().find(|field| field.key == key).unwrap();
        field.text.set(text);
        field.value().unwrap().to_string()
    }

    #[test]
    fn a_number_is_typed_over_unless_the_cursor_has_moved_in_it() {
        use crossterm::event::KeyCode::{Char, End};
        for (keys, result) in [([Char('5'), Char('0')], "50"), ([End, Char('0')], "1000")] {
            let mut field = Field::new("batch_rows", "").of_kind(Kind::Number).filled(Some(&100.into()));
            keys.into_iter().for_each(|key| assert!(field.typed(&Event::Key(key.into()))));
            assert_eq!(field.text.text(), result);
        }
    }

    #[test]
    fn typed_text_becomes_the_value_that_a_job_file_would_hold() {
        assert_eq!(typed("archive", "batch_rows", " 5,000 "), "5000");
        assert_eq!(typed("archive", "child", "a(x,y)=t(x,y), b"), r#"["a(x,y)=t(x,y)", "b"]"#);
        assert_eq!(typed("shell", "env", "A=1 B='x y'"), r#"{ A = "1", B = "x y" }"#);
        assert_eq!(typed("archive", "table", "2024"), r#""2024""#);
    }
}
