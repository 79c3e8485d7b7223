//! Text to read, and answers to give. A dangerous action waits here as a value until it is confirmed.

use anyhow::Result;
use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::console::widgets::{Canvas, Note, TextBox, below, row};
use crate::console::{Action, Effects, Errand, SCROLLING, Then, Tone, View};
use crate::store::Store;

type Start = Box<dyn FnOnce(&mut Effects)>;

pub struct Question {
    title: String,
    notes: Vec<Note>,
    answers: Vec<(Action, String, Then)>,
    /// The answer that Esc gives, where just closing would lose work.
    escape: Option<Action>,
    /// What must be typed in place of `y`.
    word: Option<String>,
    typed: TextBox,
    mistyped: bool,
    start: Option<Start>,
    /// While the consequence is being worked out, it cannot be agreed to.
    waiting: bool,
    top: usize,
    /// The lines in all and in view, at the last frame.
    extent: (usize, usize),
}

impl Question {
    pub fn new(title: impl Into<String>, notes: Vec<Note>) -> Self {
        let (answers, word, typed, start) = Default::default();
        Self {
            title: title.into(),
            notes,
            answers,
            escape: None,
            word,
            typed,
            mistyped: false,
            start,
            waiting: false,
            top: 0,
            extent: (0, 1),
        }
    }

    pub fn error(message: String) -> Self {
        Self::new("That did not work", vec![Note::new(Tone::Bad, message)])
    }

    pub fn answer(mut self, action: Action, label: &str, then: impl FnOnce(&mut Effects) + Send + 'static) -> Self {
        self.answers.push((action, label.to_owned(), Box::new(then)));
        self
    }

    pub fn on_yes(self, label: &str, then: impl FnOnce(&mut Effects) + Send + 'static) -> Self {
        self.answer(Action::Yes, label, then).answer(Action::No, "cancel", |_| {})
    }

    /// A yes makes the change, as [`Effects::change`] does.
    pub fn on_yes_change(self, label: &str, work: impl AsyncFnOnce(&Store) -> Result<String> + Send + 'static) -> Self {
        self.on_yes(label, move |effects| effects.change(work))
    }

    pub fn on_escape(self, answer: Action) -> Self {
        Self { escape: Some(answer), ..self }
    }

    pub fn demanding(self, word: Option<String>) -> Self {
        Self { word, ..self }
    }

    /// Adds the notes that `work` returns, once it has.
    pub fn loading(self, work: impl AsyncFnOnce(&Store) -> Result<Vec<Note>> + Send + 'static) -> Self {
        let start = |effects: &mut Effects| {
            effects.ask(work, |this: &mut Self, notes, _| {
                this.notes.extend(notes.unwrap_or_else(|error| vec![Note::new(Tone::Bad, format!("{error:#}"))]));
                this.waiting = false;
                if this.notes.iter().any(|note| note.tone == Tone::Bad) {
                    let agreeing = this.answers.iter_mut().filter(|(action, ..)| *action == Action::Yes);
                    agreeing.for_each(|(_, label, _)| *label += " anyway");
                }
            });
        };
        Self { start: Some(Box::new(start)), waiting: true, ..self }
    }

    fn draw_answers(&self, canvas: &mut Canvas, area: Rect) {
        if let Some(word) = self.word.as_ref()
            && !self.waiting
        {
            let (tone, ask) = if self.mistyped { (Tone::Bad, "That is not it. Type") } else { (Tone::Warn, "Type") };
            canvas.line(row(area, 0), canvas.span(tone, format!("{ask} {word} and press Enter:")));
            return self.typed.draw(canvas, row(area, 1));
        }
        let button = |(action, label, _): &(Action, String, Then)| {
            [
                canvas.span(Tone::Selected, format!(" {} ", action.shown_key(false).unwrap_or_default())),
                canvas.span(Tone::Text, format!(" {label}   ")),
            ]
        };
        let line = match self.waiting {
            true => canvas.span(Tone::Muted, "Asking the server…").into(),
            false => Line::from_iter(self.answers.iter().flat_map(button)),
        };
        canvas.line(area, line);
    }
}

impl View for Question {
    fn actions(&self) -> Vec<Action> {
        let answers = match (self.waiting, &self.word) {
            _ if self.answers.is_empty() => vec![Action::Dismiss, Action::Copy],
            (true, _) => vec![Action::No],
            (false, Some(_)) => vec![Action::Accept],
            (false, None) => self.answers.iter().map(|(action, ..)| *action).collect(),
        };
        answers.into_iter().chain(SCROLLING).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let (lines, page) = self.extent;
        if let Some(top) = action.moved(self.top, lines.saturating_sub(page) + 1, page) {
            self.top = top;
            return;
        }
        match action {
            Action::Copy => {
                let lines = self.notes.iter().map(|note| format!("{} {}", note.label, note.text).trim().to_owned());
                effects.errand(Errand::Copy(lines.collect::<Vec<_>>().join("\n")));
                return effects.toast(Tone::Good, "copied");
            }
            Action::Accept if self.word.as_deref() != Some(self.typed.text().trim()) => return self.mistyped = true,
            _ => effects.close(),
        }
        let action = if action == Action::Accept { Action::Yes } else { action };
        if let Some(ordinal) = self.answers.iter().position(|(answer, ..)| *answer == action) {
            self.answers.remove(ordinal).2(effects);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let widest = area.width.saturating_sub(6).min(120);
        let lines = canvas.lay_out(&self.notes, widest);
        let least = self.answers.iter().map(|(_, label, _)| label.len() + 11).sum::<usize>().max(self.title.len() + 2);
        let width = lines.iter().map(Line::width).chain([least, 50]).max().unwrap_or(0).min(widest.into()) as u16;
        let foot = match (self.is_typing(), self.answers.is_empty() && !self.waiting) {
            (true, _) => 3,
            (_, true) => 0,
            (_, false) => 2,
        };
        let inside = canvas.dialog(area, &self.title, width, lines.len().min(1000) as u16 + foot);
        let text = Rect { height: inside.height.saturating_sub(foot), ..inside };
        self.extent = (lines.len(), text.height.into());
        self.top = self.top.min(lines.len().saturating_sub(text.height.into()));
        let hidden = lines.len().saturating_sub(self.top + usize::from(text.height));
        canvas.lines(text, lines.into_iter().skip(self.top));
        if hidden > 0 {
            let border = Rect { y: inside.bottom(), height: 1, ..inside };
            canvas.on_border(border, canvas.span(Tone::Warn, format!(" ↓ {hidden} more ")), true);
        }
        self.draw_answers(canvas, below(inside, text.height + 1));
    }

    fn opened(&mut self, effects: &mut Effects) {
        self.start.take().into_iter().for_each(|start| start(effects));
    }

    fn back(&mut self, effects: &mut Effects) {
        match self.escape {
            Some(answer) => self.act(answer, effects),
            None => effects.close(),
        }
    }

    fn is_typing(&self) -> bool {
        self.word.is_some() && !self.waiting
    }

    fn typed(&mut self, event: &Event, _: &mut Effects) -> bool {
        self.word.is_some() && self.typed.typed(event)
    }

    fn is_dialog(&self) -> bool {
        true
    }
}
