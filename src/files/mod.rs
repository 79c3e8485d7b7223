//! Rows in files: where they are kept, their forms, and the manifest that describes them.

mod bucket;
mod bundle;
mod charset;
mod columnar;
mod dating;
mod folder;
mod manifest;
mod names;
mod origin;
mod shape;
mod sieve;
mod storage;
mod text;

pub use bundle::{BundleReader, BundleWriter};
pub use manifest::{DataFile, Manifest, checksum};
pub use names::{BundleName, looks_published, records_of, table_folder};
pub use origin::{DateColumn, Origin, StoredTable};
pub use shape::StoredColumn;
pub use sieve::Sieve;
pub use storage::Storage;
pub use text::TextForm;
