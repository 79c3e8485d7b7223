//! Small views that open over a page.

mod form_dialog;
mod picker;
mod question;

pub use form_dialog::FormDialog;
pub use picker::{Item, Picker};
pub use question::Question;
