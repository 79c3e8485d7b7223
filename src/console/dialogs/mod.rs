//! Small views that open over a page.

mod picker;
mod question;

pub use picker::{Item, Picker};
pub use question::Question;
