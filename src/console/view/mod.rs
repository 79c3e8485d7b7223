//! What every screen, page and dialog offers to the loop.

mod effects;

use std::any::Any;

use crossterm::event::Event;
use ratatui::layout::Rect;

use super::actions::Action;
use super::widgets::{Browse, Canvas};

pub use effects::{Address, Busy, Command, Effects, Errand, Message, Page, Then, Throttle, ViewId};

#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub demo: bool,
    pub read_only: bool,
    pub is_shared: bool,
}

impl Mode {
    /// The last is only for a shared store.
    pub fn screens(self) -> &'static [Action] {
        &super::SCREENS[..super::SCREENS.len() - usize::from(!self.is_shared)]
    }
}

pub trait View: Any {
    /// The actions that apply now, the most useful first.
    fn actions(&self) -> Vec<Action>;

    fn act(&mut self, action: Action, effects: &mut Effects);

    /// It does no I/O, and changes only scroll positions.
    fn draw(&mut self, canvas: &mut Canvas, area: Rect);

    /// Called once, before the first frame.
    fn opened(&mut self, _effects: &mut Effects) {}

    /// Called regularly while it is on screen, and after every change.
    fn refresh(&mut self, _effects: &mut Effects) {}

    /// The list that the cursor keys and the filter act on.
    fn list(&mut self) -> Option<&mut dyn Browse> {
        None
    }

    /// How many runs it shows as running and as queued, for the header to agree with.
    fn live_counts(&self) -> Option<(usize, usize)> {
        None
    }

    /// Whether a text box has the cursor.
    fn is_typing(&self) -> bool {
        false
    }

    /// Offers a key or a paste as text, and says whether it was taken.
    fn typed(&mut self, _event: &Event, _effects: &mut Effects) -> bool {
        false
    }

    fn back(&mut self, effects: &mut Effects) {
        effects.close();
    }

    /// A dialog is drawn over its page, and takes every key.
    fn is_dialog(&self) -> bool {
        false
    }
}
