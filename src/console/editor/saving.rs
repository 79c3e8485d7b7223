//! From the form to the store: errors at their fields, the plan, and another console's change.

use anyhow::Result;
use toml::Table;

use super::Editor;
use super::draft::DraftFile;
use crate::console::dialogs::Question;
use crate::console::widgets::Note;
use crate::console::{Action, Address, Effects, Tone, plans};
use crate::model::{Decoder, Invalid, Job, is_url};
use crate::ops::channels::NO_CHANNEL;
use crate::store::{Store, StoredJob};
use crate::{ops, resolve};

/// A fault, and the section that it is in.
type Located = (usize, Invalid);

fn located(section: usize, key: &str, message: impl ToString) -> Located {
    (section, Invalid { key: Some(key.to_owned()), ..Invalid::new(message.to_string()) })
}

/// What only the store can tell. With no fault, it gives the job that has this name now.
async fn check_in_home(store: &Store, job: &Job, is_new: bool) -> Result<Result<Option<StoredJob>, Located>> {
    let stored = store.job(&job.name).await?;
    if is_new && stored.is_some() {
        return Ok(Err(located(0, "name", "another job has this name")));
    }
    for name in job.alert.iter().filter(|name| *name != NO_CHANNEL) {
        if let Err(error) = ops::channels::get(store, name).await {
            return Ok(Err(located(0, "alert", error)));
        }
    }
    if let Err(error) = store.check_order(&[job]).await {
        return Ok(Err(located(0, "after", error)));
    }
    for (section, step) in (1..).zip(&job.steps) {
        if let Some(group) = step.group()
            && let Err(error) = ops::groups::get(store, group).await
        {
            return Ok(Err(located(section, "group", error)));
        }
        let values = Table::try_from(step)?;
        for name in step.connections().iter().filter(|name| !is_url(name)) {
            let key = values.iter().find(|(_, value)| value.as_str() == Some(name)).map_or("", |(key, _)| key);
            if let Err(error) = resolve::connection(store, name).await {
                return Ok(Err(located(section, key, error)));
            }
        }
        if let Err(error) = ops::minimum_ages::check(store, step).await {
            return Ok(Err(located(section, "older_than", error)));
        }
    }
    Ok(Ok(stored))
}

impl Editor {
    fn job(&self) -> Result<Job, Located> {
        let decoder = Decoder::default();
        let tables = self.tables();
        let step = |(section, values): (usize, &Table)| decoder.step(values).map_err(|fault| (section, fault));
        let steps = tables.iter().enumerate().skip(1).map(step).collect::<Result<_, _>>()?;
        Ok(Job { steps, ..decoder.policies(&tables[0]).map_err(|fault| (0, fault))? })
    }

    fn blame(&mut self, (section, fault): Located, effects: &mut Effects) {
        if section >= self.form.sections.len()
            || !self.form.blame(section, &fault.key.unwrap_or_default(), &fault.message)
        {
            effects.report(&anyhow::anyhow!(fault.message));
        }
    }

    pub(super) fn review(&mut self, effects: &mut Effects) {
        if !self.form.check_types() {
            return;
        }
        if let Some(name) = self.usual_name().filter(|_| self.form.sections[0].text_of("name").is_empty()) {
            self.form.sections[0].set("name", &name);
        }
        let job = match self.job() {
            Ok(job) if job.steps.is_empty() => return effects.toast(Tone::Warn, "a job needs a step; ^n adds one"),
            Ok(job) => job,
            Err(located) => return self.blame(located, effects),
        };
        let checked = job.clone();
        let is_new = self.base.is_none();
        let check = async move |store: &Store| check_in_home(store, &checked, is_new).await;
        effects.ask(check, |this: &mut Self, found, effects| match found {
            Ok(Ok(stored)) => this.mind_other_change(job, stored, effects),
            Ok(Err(located)) => this.blame(located, effects),
            Err(error) => effects.report(&error),
        });
    }

    fn mind_other_change(&self, job: Job, stored: Option<StoredJob>, effects: &mut Effects) {
        let this = effects.address();
        let replaces = stored.as_ref().map(|stored| stored.revision);
        let theirs = stored.map(|stored| stored.job);
        let notes = match (&self.base, &theirs) {
            (Some(base), Some(theirs)) if base != theirs => vec![
                Note::new(
                    Tone::Warn,
                    format!("Someone changed {} since you began.", ops::jobs::changed_keys(base, theirs).join(", ")),
                ),
                Note::plain("Saving undoes their change. The job is now:"),
                Note::new(
                    Tone::Muted,
                    crate::model::job_file::render(std::slice::from_ref(theirs)).unwrap_or_default().trim_end(),
                ),
            ],
            (Some(_), None) => {
                vec![Note::new(Tone::Warn, "Someone deleted this job since you began. Saving creates it again.")]
            }
            _ => return Self::show_plan(this, job, replaces, effects),
        };
        let question = Question::new("The job was changed meanwhile", notes);
        let question = question
            .answer(Action::Overwrite, "overwrite", move |effects| Self::show_plan(this, job, replaces, effects));
        effects.open(question.answer(Action::No, "back to my draft", |_| {}));
    }

    fn show_plan(this: Address<Self>, job: Job, replaces: Option<i64>, effects: &mut Effects) {
        let when = match job.next_fire(effects.now) {
            Some(next) => format!("It runs {}, first at {}.", job.describe_timing(), next.local()),
            None if job.enabled => format!("It runs {}.", job.describe_timing()),
            None => "It is disabled, and runs only when triggered.".to_owned(),
        };
        let word = plans::purged_tables(std::slice::from_ref(&job));
        let question = plans::before_saving(vec![Note::plain(when)], job.clone());
        effects.open(question.demanding(word).on_yes("save", move |effects| {
            let name = job.name.clone();
            let save = async move |store: &Store| ops::jobs::save_together(store, vec![(job, replaces)]).await;
            effects.change_then(save, move |saved, effects| match saved {
                Ok(()) => {
                    effects.tell(this, Self::finish);
                    effects.toast(Tone::Good, format!("{name} saved"));
                }
                Err(error) => effects.report(&error),
            });
        }));
    }

    /// Closes the editor, and leaves no draft.
    pub(super) fn finish(&mut self, effects: &mut Effects) {
        self.draft.take().into_iter().for_each(DraftFile::remove);
        effects.close();
    }
}
