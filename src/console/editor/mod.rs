//! The job editor: a form for the job and each of its steps.

mod advice;
mod as_text;
mod children;
mod draft;
mod redaction;
mod saving;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use toml::Table;

use super::dialogs::{Item, Picker, Question};
use super::form::{self, Field, Focus, Form, Kind, Section};
use super::widgets::{Canvas, Note, inset};
use super::{Action, Effects, Tone, View};
use crate::import::crontab;
use crate::model::{Job, Step};
use crate::ops;
use advice::Advice;
use children::ChildTree;
use draft::{Draft, DraftFile};

pub use draft::offer_drafts;

/// The job's own values, then each step's.
fn tables_of(job: &Job) -> Vec<Table> {
    let mut own = Table::try_from(job).unwrap_or_default();
    own.remove("step");
    own.insert("enabled".to_owned(), job.enabled.into());
    [own].into_iter().chain(job.steps.iter().filter_map(|step| Table::try_from(step).ok())).collect()
}

const HINTS: [(&str, &str); 3] = [
    ("older_than", "such as 90d"),
    ("column", "proposed once the age is typed"),
    ("schedule", "such as 30 2 * * *; empty for by hand"),
];
const FOR_HOSTS: [&str; 2] = ["run_on", "takeover_after"];

fn section_of(values: &Table) -> Section {
    let kind = values.get("kind").and_then(toml::Value::as_str).unwrap_or_default();
    let mut fields = Field::all_of(&if kind.is_empty() { Job::options() } else { Step::options(kind) }, values);
    form::groups::arrange(&mut fields, if kind == "restore" { &["where"] } else { &[] });
    form::groups::spell_out_purge(&mut fields);
    for field in &mut fields {
        field.hint = HINTS.iter().find(|(key, _)| *key == field.key).map_or("", |(_, hint)| hint).to_owned();
    }
    Section { kind: kind.to_owned(), fields }
}

fn step_of_kind(kind: &str) -> Table {
    Table::from_iter([("kind".to_owned(), kind.into())])
}

/// `seed` is a name, and what is known of the archive step.
pub fn create(seed: Option<(String, Table)>, effects: &mut Effects) {
    let (name, known) = seed.unwrap_or_default();
    create_like(&Job { name, ..Job::default() }, known, effects);
}

/// `known` has the keys of its first step.
pub fn create_like(job: &Job, known: Table, effects: &mut Effects) {
    let mut tables = tables_of(job);
    tables.push(step_of_kind("archive").into_iter().chain(known).collect());
    Editor::open(Draft { base: None, tables }, None, effects);
}

pub fn edit(job: Job, effects: &mut Effects) {
    Editor::open(Draft { tables: tables_of(&job), base: Some(job) }, None, effects);
}

pub fn clone(job: Job, effects: &mut Effects) {
    let tables = tables_of(&Job { name: format!("{}-copy", job.name), ..job });
    Editor::open(Draft { base: None, tables }, None, effects);
}

struct Editor {
    form: Form,
    /// The job as it was stored when editing began.
    base: Option<Job>,
    /// The values when they were last kept; a change from them writes the draft.
    kept: Vec<Table>,
    draft: Option<DraftFile>,
    advice: Advice,
}

impl Editor {
    fn open(Draft { base, tables }: Draft, draft: Option<DraftFile>, effects: &mut Effects) {
        let form = Self::form_of(&tables, base.is_some(), effects.store.is_shared());
        let kept = form.sections.iter().map(Section::table).collect();
        effects.open(Self { form, base, kept, draft, advice: Advice::default() });
    }

    fn form_of(tables: &[Table], is_stored: bool, has_hosts: bool) -> Form {
        let mut sections: Vec<Section> = tables.iter().map(section_of).collect();
        sections[0].fields.retain(|field| has_hosts || !field.is_folded || !FOR_HOSTS.contains(&field.key.as_str()));
        sections[0]
            .fields
            .iter_mut()
            .filter(|field| is_stored && field.key == "name")
            .for_each(|field| field.kind = Kind::Fixed);
        let mut form = Form::new(sections, vec![Action::Save, Action::AddStep]);
        let is_empty = |key: &&str| {
            form.sections.get(1).is_some_and(|step| step.kind == "archive" && step.text_of(key).is_empty())
        };
        let first = if is_empty(&"group") { 0 } else { 1 };
        match ["source", "table", "older_than"][first..].iter().copied().find(is_empty).filter(|_| !is_stored) {
            Some(key) => form.focus_on(1, key),
            None => form.focus_on(0, "schedule"),
        };
        form
    }

    fn tables(&self) -> Vec<Table> {
        self.form.sections.iter().map(Section::table).collect()
    }

    /// Follows every input, so that a hang-up loses nothing.
    fn keep_draft(&mut self, effects: &mut Effects) {
        self.propose();
        let tables = self.tables();
        if tables != self.kept {
            let draft = Draft { base: self.base.clone(), tables: tables.clone() };
            if let Err(error) = draft.write(&mut self.draft, &effects.store.home) {
                effects.toast(Tone::Bad, format!("the draft is not kept: {error:#}"));
            }
            self.kept = tables;
        }
        self.advice.follow(&self.form, effects);
    }

    /// Such as `archive-orders`, for a job that is given no name.
    fn usual_name(&self) -> Option<String> {
        let step = self.form.sections.get(1)?;
        let verb = step.verb();
        step.text_of("table")
            .rsplit('.')
            .next()
            .filter(|table| !table.is_empty())
            .map(|table| format!("{verb}-{table}"))
    }

    /// Fills in what follows from the answers so far.
    fn propose(&mut self) {
        let name = self.usual_name().unwrap_or_default();
        self.form.sections[0]
            .fields
            .iter_mut()
            .filter(|field| field.key == "name")
            .for_each(|field| field.hint = name.clone());
        for step in &mut self.form.sections {
            self.advice.propose_column(step);
        }
    }

    /// A picker's choice is kept as soon as it has been set.
    fn form_to_change<'a>(&'a mut self, effects: &mut Effects) -> &'a mut Form {
        effects.tell(effects.address(), Self::keep_draft);
        &mut self.form
    }

    /// A new step takes the ordinal of a first one that is still empty.
    fn add_step(&mut self, values: &Table) {
        let sections = &mut self.form.sections;
        if sections.len() == 2 && sections[1].table().len() == 1 {
            sections.pop();
        }
        sections.push(section_of(values));
        self.form.focus = Focus::Field(sections.len() - 1, 0);
    }

    fn choose_step(effects: &mut Effects) {
        let items = Step::KINDS.iter().filter_map(|kind| Some(Item::named(*kind, Step::blank(kind)?.spec().purpose())));
        let this = effects.address::<Self>();
        effects.open(Picker::new("Add a step", items.collect(), move |kind: String, effects| {
            effects.tell(this, move |this, effects| {
                this.add_step(&step_of_kind(&kind));
                this.keep_draft(effects);
            });
        }));
    }

    fn arrange(&mut self, action: Action, step: usize) {
        let last = self.form.sections.len() - 1;
        let sections = &mut self.form.sections;
        let target = if action == Action::LowerStep { (step + 1).min(last) } else { (step - 1).max(1) };
        match action {
            Action::DeleteStep => drop(sections.remove(step)),
            _ => sections.swap(step, target),
        }
        self.form.focus = if sections.len() > 1 { Focus::Heading(target) } else { Focus::Button(Action::AddStep) };
    }

    fn is_on_schedule(&self) -> bool {
        self.form.field().is_some_and(|field| field.key == "schedule")
    }

    /// Says whether the text was a whole crontab line.
    fn take_crontab_line(&mut self, text: &str, effects: &mut Effects) -> bool {
        let imported = match crontab::pasted_line(text) {
            None => return false,
            Some(Err(error)) => return self.form.blame(0, "schedule", &error.message),
            Some(Ok(imported)) => imported,
        };
        let own = &mut self.form.sections[0];
        own.set("schedule", &imported.job.schedule.to_string());
        if own.text_of("name").is_empty() {
            own.set("name", &imported.job.name);
        }
        tables_of(&imported.job)[1..].iter().for_each(|step| self.add_step(step));
        if !imported.warnings.is_empty() {
            let notes = imported.warnings.iter().map(|text| Note::new(Tone::Warn, text)).collect();
            effects.open(Question::new("About that line", notes));
        }
        effects.change(async move |store| {
            ops::imports::save_secrets(store, &imported).map(|()| "took the line's schedule and command".to_owned())
        });
        true
    }
}

impl View for Editor {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let mut actions = vec![Save];
        match self.form.focus {
            Focus::Heading(_) => actions.extend([RaiseStep, LowerStep, DeleteStep]),
            _ if self.is_on_schedule() => actions.push(TakeQuietest),
            _ => {}
        }
        let is_on_archive = self.form.section().is_some_and(|step| self.form.sections[step].kind == "archive");
        [
            actions,
            self.form.actions(),
            Vec::from_iter(is_on_archive.then_some(ChooseChildren)),
            vec![AddStep, EditAsText],
        ]
        .concat()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        // A line that was typed, or pasted by a terminal that does not mark pastes.
        let typed = self.form.sections[0].text_of("schedule").to_owned();
        if self.is_on_schedule() && self.take_crontab_line(&typed, effects) {
            return self.keep_draft(effects);
        }
        match (self.form.act(action), self.form.focus) {
            (Some(Action::Choose), _) => form::choose(&self.form, None, Self::form_to_change, effects),
            (Some(Action::AddStep), _) => Self::choose_step(effects),
            (Some(Action::ChooseChildren), Focus::Heading(step) | Focus::Field(step, _) | Focus::More(step, _)) => {
                ChildTree::open(step, &self.form.sections[step], effects);
            }
            (Some(Action::Save), _) => self.review(effects),
            (Some(Action::EditAsText), _) => self.edit_as_text(effects),
            (Some(Action::TakeQuietest), _) => {
                self.advice.quietest.iter().for_each(|slot| self.form.sections[0].set("schedule", slot));
            }
            (Some(action @ (Action::RaiseStep | Action::LowerStep | Action::DeleteStep)), Focus::Heading(step)) => {
                self.arrange(action, step);
            }
            _ => {}
        }
        self.keep_draft(effects);
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let [fields, advice] = match area.width >= 130 {
            true => Layout::horizontal([Fill(3), Fill(2)]).areas(area),
            false => Layout::vertical([Fill(1), Length((area.height / 4).max(6))]).areas(area),
        };
        let title = self.base.as_ref().map_or("New job".to_owned(), |job| format!("Edit {}", job.name));
        let inside = inset(canvas.panel(fields, &title, true));
        if self.draft.is_some() {
            canvas.remark(fields, &title, Tone::Muted, "draft, not saved");
        }
        self.form.draw(canvas, inside);
        self.advice.draw(canvas, advice, &self.form);
    }

    fn opened(&mut self, effects: &mut Effects) {
        Advice::load(effects);
        self.keep_draft(effects);
    }

    fn is_typing(&self) -> bool {
        self.form.is_typing()
    }

    fn typed(&mut self, event: &Event, effects: &mut Effects) -> bool {
        if self.form.starts_search(event) {
            form::choose(&self.form, Some(event), Self::form_to_change, effects);
            return true;
        }
        let is_line =
            matches!(event, Event::Paste(text) if self.is_on_schedule() && self.take_crontab_line(text, effects));
        if is_line || self.form.typed(event) {
            self.keep_draft(effects);
            return true;
        }
        // A letter typed on a checkbox by mistake must not quit, or switch screens.
        event.as_key_press_event().is_some_and(|key| match key.code {
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) && !" ?:".contains(letter) => {
                !self.actions().iter().any(|action| action.has_key(&letter.to_string()))
            }
            _ => false,
        })
    }

    fn back(&mut self, effects: &mut Effects) {
        if self.draft.is_none() {
            return effects.close();
        }
        let this = effects.address::<Self>();
        let question =
            Question::new("Leave without saving?", vec![Note::plain("D opens a kept draft again, in any console.")]);
        let question = question
            .answer(Action::Keep, "keep the draft", move |effects| effects.tell(this, |_, effects| effects.close()));
        effects.open(question.answer(Action::Discard, "discard it", move |effects| effects.tell(this, Self::finish)));
    }
}
