//! Choosing one of many, by fuzzy search.

use anyhow::Result;
use crossterm::event::Event;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use crate::console::widgets::{Browse, Canvas, List, TextBox, below, cell, column, row};
use crate::console::{Action, Effects, Tone, View};
use crate::store::Store;

pub struct Item<T> {
    pub label: String,
    pub detail: String,
    pub value: T,
}

impl Item<String> {
    pub fn named(name: impl Into<String>, detail: impl Into<String>) -> Self {
        let label: String = name.into();
        Self { value: label.clone(), label, detail: detail.into() }
    }
}

type Chosen<T> = Box<dyn FnOnce(T, &mut Effects)>;
type Start = Box<dyn FnOnce(&mut Effects)>;

pub struct Picker<T> {
    title: String,
    items: Vec<Item<T>>,
    /// The ordinals of the items that match, the best first.
    matches: List<usize>,
    query: TextBox,
    matcher: Matcher,
    chosen: Option<Chosen<T>>,
    /// Makes a value of text that matches nothing.
    from_text: Option<fn(String) -> T>,
    start: Option<Start>,
    loading: bool,
    /// Enter came before the items did.
    accepted_early: bool,
    error: Option<String>,
}

impl<T: Send + 'static> Picker<T> {
    pub fn new(title: impl Into<String>, items: Vec<Item<T>>, chosen: impl FnOnce(T, &mut Effects) + 'static) -> Self {
        Self {
            title: title.into(),
            items,
            matches: List::new(|_| String::new(), |_| String::new()),
            query: TextBox::default(),
            matcher: Matcher::new(Config::DEFAULT),
            chosen: Some(Box::new(chosen)),
            from_text: None,
            start: None,
            loading: false,
            accepted_early: false,
            error: None,
        }
    }

    /// Adds the items that `work` returns, once it has.
    pub fn loading(self, work: impl AsyncFnOnce(&Store) -> Result<Vec<Item<T>>> + Send + 'static) -> Self {
        let start = |effects: &mut Effects| {
            effects.ask(work, |this: &mut Self, items, effects| {
                match items {
                    Ok(items) => this.items.extend(items),
                    Err(error) => this.error = Some(format!("{error:#}")),
                }
                this.loading = false;
                this.search();
                if this.accepted_early && this.error.is_none() {
                    this.act(Action::Accept, effects);
                }
            });
        };
        Self { start: Some(Box::new(start)), loading: true, ..self }
    }

    pub fn or_typed(self, from_text: fn(String) -> T) -> Self {
        Self { from_text: Some(from_text), ..self }
    }

    pub fn starting_with(mut self, event: Option<&Event>) -> Self {
        event.map(|event| self.query.typed(event));
        self
    }

    fn search(&mut self) {
        let query = self.query.text().trim();
        let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        let (mut scored, mut scratch) = (Vec::new(), Vec::new());
        for (ordinal, item) in self.items.iter().enumerate() {
            let score = pattern.score(Utf32Str::new(&item.label, &mut scratch), &mut self.matcher);
            // A whole name beats a longer one that begins with it.
            let is_whole =
                item.label.strip_suffix(query).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', ' ']));
            scored.extend(score.map(|score| (!is_whole, std::cmp::Reverse(score), ordinal)));
        }
        scored.sort_unstable();
        self.matches.take();
        self.matches.set(scored.into_iter().map(|(.., ordinal)| ordinal).collect());
    }
}

impl<T: Send + 'static> View for Picker<T> {
    fn actions(&self) -> Vec<Action> {
        vec![Action::Accept]
    }

    fn act(&mut self, _accept: Action, effects: &mut Effects) {
        let typed = Some(self.query.text().trim().to_owned()).filter(|text| !text.is_empty());
        let value = match (self.matches.selected(), self.from_text.zip(typed)) {
            (Some(ordinal), _) if !self.loading || self.from_text.is_none() => self.items.swap_remove(*ordinal).value,
            _ if self.loading => return self.accepted_early = true,
            (_, Some((from_text, typed))) => from_text(typed),
            _ => return,
        };
        self.matches.take();
        effects.close();
        self.chosen.take().into_iter().zip([value]).for_each(|(chosen, value)| chosen(value, effects));
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let width = area.width.saturating_sub(8).min(100);
        let most = area.height.saturating_sub(4).min(24);
        let height = if self.loading { most } else { (self.items.len().min(100) as u16 + 2).max(6).min(most) };
        let inside = canvas.dialog(area, &self.title, width, height);
        canvas.line(inside, canvas.span(Tone::Key, "›"));
        self.query.draw(canvas, Rect { x: inside.x + 2, width: inside.width - 2, ..row(inside, 0) });
        let when_empty = match (&self.error, self.loading, self.from_text) {
            (Some(error), ..) => error,
            (_, true, _) => "Loading…",
            (_, _, Some(_)) => "Nothing matches. Enter takes the text as typed.",
            (_, _, None) => "Nothing matches.",
        };
        let items = &self.items;
        let theme = canvas.theme;
        let widest = items.iter().take(500).map(|item| item.label.width()).max().unwrap_or(0);
        let labels = widest.clamp(8, usize::from(width) * 3 / 5);
        let columns = [column("", labels as u16), column("", 1).growing(1)];
        let rows = Rect { x: inside.x - 1, width: inside.width + 2, ..below(inside, 2) };
        self.matches.draw(canvas, rows, (true, when_empty), &columns, |ordinal| {
            [cell(theme, Tone::Text, &items[*ordinal].label), cell(theme, Tone::Muted, &items[*ordinal].detail)]
        });
    }

    fn opened(&mut self, effects: &mut Effects) {
        self.search();
        self.start.take().into_iter().for_each(|start| start(effects));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.matches)
    }

    fn is_typing(&self) -> bool {
        true
    }

    fn typed(&mut self, event: &Event, _: &mut Effects) -> bool {
        let taken = self.query.typed(event);
        if taken {
            self.search();
        }
        taken
    }

    fn is_dialog(&self) -> bool {
        true
    }
}
