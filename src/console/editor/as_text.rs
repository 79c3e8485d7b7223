//! The job as TOML in the user's own editor.

use anyhow::{Result, ensure};
use toml::{Table, Value};

use super::{Editor, tables_of};
use crate::console::dialogs::Question;
use crate::console::widgets::Note;
use crate::console::{Action, Address, Effects, Errand, Tone};
use crate::model::{Job, job_file};

impl Editor {
    pub(super) fn edit_as_text(&self, effects: &mut Effects) {
        let mut steps = self.tables();
        let mut job = steps.remove(0);
        job.insert("step".to_owned(), steps.into());
        let file = Table::from_iter([("job".to_owned(), Value::from(vec![job]))]);
        Self::open_text(effects.address(), file.to_string(), effects);
    }

    fn open_text(this: Address<Self>, text: String, effects: &mut Effects) {
        let given = text.clone();
        let take = move |edited: Result<String>, effects: &mut Effects| match edited {
            Ok(edited) if edited == given => effects.toast(Tone::Warn, "the text was not changed"),
            Ok(edited) => effects.tell(this, |editor, effects| editor.take_text(edited, effects)),
            Err(error) => effects.report(&error),
        };
        effects.errand(Errand::Edit(text, Box::new(take)));
    }

    fn read_text(&self, text: &str) -> Result<Job> {
        let mut jobs = job_file::parse("job.toml", text)?;
        ensure!(jobs.len() == 1, "the text must have one job, and has {}", jobs.len());
        let keeps_name = self.base.as_ref().is_none_or(|base| base.name == jobs[0].name);
        ensure!(keeps_name, "a job keeps its name, since its history hangs on it; clone it for another");
        Ok(jobs.remove(0))
    }

    fn take_text(&mut self, text: String, effects: &mut Effects) {
        match self.read_text(&text) {
            Ok(job) => {
                self.form = Self::form_of(&tables_of(&job), self.base.is_some(), effects.store.is_shared());
                self.keep_draft(effects);
            }
            Err(error) => {
                let this = effects.address();
                let question =
                    Question::new("The text has a mistake", vec![Note::new(Tone::Bad, format!("{error:#}"))]);
                let question = question
                    .answer(Action::EditAgain, "edit it again", move |effects| Self::open_text(this, text, effects));
                effects
                    .open(question.answer(Action::Discard, "discard these edits", |_| {}).on_escape(Action::EditAgain));
            }
        }
    }
}
