//! The pieces that screens are drawn from.

mod bars;
mod canvas;
mod glyphs;
mod list;
pub mod phrases;
mod run_list;
mod text_box;

pub use bars::{Bar, Bars, meter};
pub use canvas::{Canvas, Note, below, inset, row, wrap};
pub use glyphs::{large_digits, make_safe, status_sign};
pub use list::{Browse, Column, List, column};
pub use phrases::{cell, local, or_dash};
pub use run_list::draw_runs;
pub use text_box::TextBox;
