//! The panel that explains the focused field: a schedule's next times, a table's size and indexes.

use clap::ValueEnum;
use ratatui::layout::Rect;

use super::Editor;
use crate::archive::{Branch, Tie};
use crate::console::form::{Focus, Form, Section, table_notes};
use crate::console::widgets::{Canvas, Note, inset};
use crate::console::{Effects, Tone};
use crate::model::{Moment, Schedule, counted, moment};
use crate::ops;
use crate::ops::survey::{AgeColumn, Surveyor, USUAL_AGE};
use crate::store::Store;

const NEXT_TIMES: usize = 3;

#[derive(Default)]
pub struct Advice {
    pub quietest: Option<String>,
    channels: Vec<String>,
    /// The source and the table that were last looked up, and what was found.
    table: ((String, String), Vec<Note>),
    /// That table's best age column, until it has been filled in.
    column: Option<AgeColumn>,
}

fn table_of(section: &Section) -> (String, String) {
    (section.text_of("source").to_owned(), section.text_of("table").to_owned())
}

fn children_note(branches: &[Branch]) -> Option<Note> {
    let tables = branches.iter().filter(|branch| branch.tie == Tie::Child).count() as u64;
    let text = format!("{} by foreign keys; ^r chooses what happens to each", counted(tables, "table"));
    (tables > 0).then(|| Note::fact("children", text).toned(Tone::Accent))
}

fn partitions_note(column: String) -> Note {
    let text = format!("by {column}; \"whole partitions\", under \"Which rows\", needs no deletes");
    Note::fact("partitions", text).toned(Tone::Accent)
}

impl Advice {
    pub fn load(effects: &mut Effects) {
        let now = effects.now;
        effects.load(
            async move |store| {
                Ok((ops::forecast::forecast(store, now).await?.quietest_slot(), store.channels().await?))
            },
            |editor: &mut Editor, (quietest, channels)| {
                editor.advice.quietest = quietest;
                editor.advice.channels = channels.into_iter().map(|channel| channel.name).collect();
            },
        );
    }

    /// Looks up the focused step's table, once the cursor has left the fields that name it.
    pub fn follow(&mut self, form: &Form, effects: &mut Effects) {
        let is_naming = form.field().is_some_and(|field| ["source", "table"].contains(&field.key.as_str()));
        let Some(wanted) = form.section().map(|section| table_of(&form.sections[section])) else { return };
        if is_naming || wanted.0.is_empty() || wanted.1.is_empty() || wanted == self.table.0 {
            return;
        }
        (self.table, self.column) = ((wanted.clone(), Vec::new()), None);
        let (source, table) = wanted.clone();
        let describe = async move |store: &Store| {
            let described = ops::catalog::describe(store, &source, &table).await?;
            // The plan tells why a table cannot be moved.
            let branches = ops::catalog::branches(store, &source, &table, &[]).await.unwrap_or_default();
            let partitioned_by = ops::catalog::partitioned_by(store, &source, &described).await.unwrap_or_default();
            let columns = async { Surveyor::open(store, &source, USUAL_AGE).await?.columns(&table).await };
            let column = columns.await.unwrap_or_default().into_iter().find(|own| own.flaw.is_none());
            Ok((described, branches, partitioned_by, column))
        };
        effects.ask(describe, move |editor: &mut Editor, table, effects| {
            if editor.advice.table.0 == wanted {
                let unknown = |error| vec![Note::new(Tone::Bad, format!("{error:#}"))];
                editor.advice.table.1 = table.map_or_else(unknown, |(table, branches, partitioned_by, column)| {
                    editor.advice.column = column;
                    let advice = children_note(&branches).or(partitioned_by.map(partitions_note));
                    table_notes(&table).into_iter().chain(advice).collect()
                });
                editor.keep_draft(effects);
            }
        });
    }

    /// Only once, so that it can be emptied again.
    pub fn propose_column(&mut self, step: &mut Section) {
        let wants_one =
            step.kind == "archive" && !step.text_of("older_than").is_empty() && step.text_of("column").is_empty();
        let is_wanted = wants_one && table_of(step) == self.table.0;
        let Some(column) = self.column.take_if(|_| is_wanted) else { return };
        step.set("column", &column.name);
        if let Some(format) = column.column_format.and_then(|format| format.to_possible_value()) {
            step.set("column_format", format.get_name());
        }
    }

    fn on_schedule(&self, job: &Section, now: Moment) -> Vec<Note> {
        let zone = moment::zone(Some(job.text_of("zone")).filter(|name| !name.is_empty()));
        let mut notes = match (job.text_of("schedule").parse::<Schedule>(), zone) {
            (Err(error), _) | (_, Err(error)) => vec![Note::new(Tone::Warn, error.message)],
            (Ok(Schedule::Manual), _) => vec![Note::plain(
                "Empty runs only when triggered. Type 30 2 * * * or every 10min, or paste a whole crontab line.",
            )],
            (Ok(schedule), Ok(zone)) => {
                let format = if matches!(schedule, Schedule::Every(_)) { "%a %T" } else { "%a %b %-d %R" };
                let times = schedule.times(now, &zone, job.text_of("name")).take(NEXT_TIMES);
                let times: Vec<String> = times.map(|time| time.in_zone(&zone).strftime(format).to_string()).collect();
                let next = (!times.is_empty()).then(|| Note::fact("next", times.join(", ")));
                [Note::fact("means", schedule.describe()).toned(Tone::Good)].into_iter().chain(next).collect()
            }
        };
        let slot = self.quietest.iter();
        notes.extend(slot.map(|slot| Note::fact("quietest", format!("{slot}  (^t takes it)")).toned(Tone::Muted)));
        notes
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, form: &Form) {
        let (title, mut notes) = match (form.field(), form.focus) {
            (Some(field), _) if field.key == "schedule" => {
                (field.label(), self.on_schedule(&form.sections[0], canvas.now))
            }
            (Some(field), _) => (field.label(), vec![Note::plain(field.explanation())]),
            (_, Focus::Heading(_)) => {
                ("step".to_owned(), vec![Note::plain("Steps run in order, each after the one before succeeded.")])
            }
            (_, Focus::More(section, first)) => {
                let section = &form.sections[section];
                let text =
                    format!("Enter shows: {}. ← and → pick another group.", section.folded_with(first).join(", "));
                (section.fields[first].group.to_owned(), vec![Note::plain(text)])
            }
            _ => ("job".to_owned(), vec![Note::plain("The plan is shown before anything is saved.")]),
        };
        if title == "alert" {
            let known = if self.channels.is_empty() {
                "none yet; screen 5 adds them".to_owned()
            } else {
                self.channels.join(", ")
            };
            notes.push(Note::fact("channels", known));
        }
        if form.section().is_some_and(|section| table_of(&form.sections[section]) == self.table.0) {
            notes.extend(self.table.1.iter().cloned());
        }
        let inside = inset(canvas.panel(area, &title, false));
        canvas.notes(inside, &notes);
    }
}
