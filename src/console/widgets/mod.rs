//! The pieces that screens are drawn from.

mod bars;
mod canvas;
mod glyphs;
mod list;
pub mod phrases;
mod text_box;

pub use bars::{Bar, Bars, meter};
pub use canvas::{Canvas, Note, below, inset, row, wrap};
pub use glyphs::{large_digits, make_safe, status_sign};
pub use list::{Browse, Column, List, column};
pub use text_box::TextBox;
