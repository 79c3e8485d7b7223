//! Finds the tables of a move on both servers, and how the children hang from their parents.

mod archives;
mod children;
mod graph;
mod keyless;
mod member;

pub use archives::{add_archives, archive_name, name_archives};
pub use children::{add_children, production_members, unlinked_member};
pub use graph::add_other_links;
pub use member::{Member, column};
