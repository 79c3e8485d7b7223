//! Rows in files: where they are kept, their forms, and the manifest that describes them.

mod aws_settings;
mod bucket;
mod bundle;
mod charset;
mod columnar;
mod dating;
mod export;
mod folder;
mod listing;
mod manifest;
mod names;
mod origin;
mod shape;
mod sieve;
mod storage;
mod text;

use names::{MONTH_FOLDER, RECORDS, path_part};

pub use bucket::Bucket;
pub use bundle::{BundleReader, BundleWriter};
pub use charset::Charset;
pub use columnar::{TableReader, TableWriter};
pub use dating::normalized as date_text;
pub use export::Exporter;
pub use folder::Folder;
pub use manifest::{DataFile, Manifest, checksum};
pub use names::{
    BundleName, LEDGER, LEGAL_HOLDS, legal_hold_of, looks_published, records_of, source_record, table_folder,
};
pub use origin::{DateColumn, Origin, StoredTable};
pub use shape::{Codec, MOST_DIGITS_IN_64_BITS, Shape, Spelling, StoredColumn, Value};
pub use sieve::Sieve;
pub use storage::Storage;
pub use text::TextForm;
