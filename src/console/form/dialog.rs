//! A short form in a dialog. It stays open, with the error at its field, until its submission works.

use anyhow::Result;
use crossterm::event::Event;
use ratatui::layout::Rect;
use toml::Table;

use super::{Field, Focus, Form, Section, choose};
use crate::console::widgets::{Canvas, Note, below};
use crate::console::{Action, Address, Effects, Then, Tone, View};
use crate::model::Invalid;
use crate::store::Store;

const HELP_LINES: u16 = 3;

/// A filled form on its way. What becomes of it goes back to the dialog.
pub struct Submission<'a> {
    pub effects: &'a mut Effects,
    dialog: Address<FormDialog>,
}

impl Submission<'_> {
    /// Closes the dialog and goes on with what `work` returns, or shows its error in the form.
    pub fn carry_out<T: FnOnce(&mut Effects) + Send + 'static>(
        self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
    ) {
        let dialog = self.dialog;
        self.effects.change_then(work, move |result, effects| {
            let result = result.map(|then| Box::new(then) as Then);
            effects.tell(dialog, |dialog, effects| dialog.conclude(result, effects));
        });
    }
}

pub struct FormDialog {
    title: String,
    form: Form,
    submit: Box<dyn Fn(Table, Submission)>,
    submitting: bool,
    /// An error that names no field.
    error: Option<String>,
}

impl FormDialog {
    pub fn new(title: impl Into<String>, fields: Vec<Field>, submit: impl Fn(Table, Submission) + 'static) -> Self {
        let form = Form::new(vec![Section { fields, ..Section::default() }], vec![Action::Submit]);
        Self { title: title.into(), form, submit: Box::new(submit), submitting: false, error: None }
    }

    pub fn focused_on(mut self, key: &str) -> Self {
        self.form.focus_on(0, key);
        self
    }

    fn conclude(&mut self, result: Result<Then>, effects: &mut Effects) {
        self.submitting = false;
        match result {
            Ok(then) => {
                effects.close();
                then(effects);
            }
            Err(error) => match error.downcast_ref() {
                Some(Invalid { key: Some(key), message, .. }) if self.form.blame(0, key, message) => {}
                _ => self.error = Some(format!("{error:#}")),
            },
        }
    }
}

impl View for FormDialog {
    fn actions(&self) -> Vec<Action> {
        [Action::Submit].into_iter().chain(self.form.actions()).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match self.form.act(action) {
            Some(Action::Choose) => choose(&self.form, None, |this: &mut Self, _| &mut this.form, effects),
            Some(Action::Submit) if !self.submitting && self.form.check_types() => {
                (self.submitting, self.error) = (true, None);
                (self.submit)(self.form.sections[0].table(), Submission { dialog: effects.address(), effects });
            }
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let width = area.width.saturating_sub(8).min(90);
        let note = match (&self.error, self.form.field()) {
            _ if self.submitting => Note::new(Tone::Muted, "Working…"),
            (Some(error), _) => Note::new(Tone::Bad, error),
            _ if let Focus::More(section, first) = self.form.focus => Note::new(
                Tone::Muted,
                format!("Enter shows: {}.", self.form.sections[section].folded_with(first).join(", ")),
            ),
            (None, field) => Note::new(Tone::Muted, field.map(Field::explanation).unwrap_or_default()),
        };
        let help = canvas.lay_out(&[note], width);
        let foot = HELP_LINES.max(help.len() as u16 + 1);
        let inside = canvas.dialog(area, &self.title, width, self.form.height(width) + foot);
        let fields = Rect { height: inside.height.saturating_sub(foot), ..inside };
        self.form.draw(canvas, fields);
        canvas.lines(below(inside, fields.height + 1), help);
    }

    fn is_typing(&self) -> bool {
        matches!(self.form.focus, Focus::Field(..)) && self.form.is_typing()
    }

    fn typed(&mut self, event: &Event, effects: &mut Effects) -> bool {
        if self.form.starts_search(event) {
            choose(&self.form, Some(event), |this: &mut Self, _| &mut this.form, effects);
            return true;
        }
        let taken = self.form.typed(event);
        self.error.take_if(|_| taken);
        taken
    }

    fn is_dialog(&self) -> bool {
        true
    }
}
