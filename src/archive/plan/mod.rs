//! Before any row moves: finds the tables, builds the filter, and checks that the move is safe.

pub mod checks;
mod ddl;
mod drift;
mod due;
mod inspect;
mod labels;
mod late_columns;
pub mod legal_hold;
pub mod minimum_age;
mod namesakes;
pub mod records;
pub mod renamed_children;
mod replicas;
mod space;
mod steady;
mod subqueries;
mod summary;
pub mod survey;
mod tree;
mod trial;

pub use checks::{Subject, Verdict, mismatch};
pub use ddl::archive_ddl;
pub use drift::check_names_and_drift;
pub use due::{add_age, build_filter};
pub use inspect::{Fixed, Inspection, inspect_tables, note_attachments, walk_aside};
pub use labels::check_old_labels;
pub use late_columns::check_late_columns;
pub use records::{ADOPT, ColumnNote, Record, Reuse, SourceNote, reused_in_files, reused_name, shape_of};
pub use replicas::add_replicas;
pub use steady::{Changed, as_its_source, check_filter_on_archive, fix_filter, prepare_for_filter, with_kin};
pub use subqueries::{check_bare_names, check_subqueries, check_subqueries_on_files};
pub use summary::Plan;
pub use survey::Member;
pub use tree::stray_reference;
pub use trial::{TRIAL_FAMILIES, Trial};
