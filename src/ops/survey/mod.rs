//! A server's tables, and what archiving each would take. It reads the catalog and about 200 rows of a table.

mod columns;
mod family;
mod proposal;
mod surveyor;

pub use columns::AgeColumn;
pub use proposal::{Answers, NIGHT, propose};
pub use surveyor::{Surveyed, Surveyor, USUAL_AGE};
