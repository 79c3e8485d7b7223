//! The run that copies a partition names it in the archive's record of its source, for other homes to see.

use anyhow::{Context, Result};

use crate::archive::Request;
use crate::archive::dest::storage;
use crate::archive::plan::{SourceNote, records, survey};
use crate::db::{Db, Options, TableName};
use crate::files::source_record;

/// No partition of `table` is set aside any more.
pub async fn take_down(request: &Request, table: &TableName, label: &str) -> Result<()> {
    let Some(dest) = &request.archive else { return Ok(()) };
    let name = survey::archive_name(request, table, table);
    let changed = |note: Option<SourceNote>| {
        note.filter(|note| note.aside.is_some()).map(|note| SourceNote { aside: None, ..note })
    };
    if dest.is_files() {
        let (storage, record) = (storage(request)?, source_record(request.files.shard.as_ref(), &name));
        if let Some(note) = changed(storage.record(&record).await?) {
            storage.put_record(&record, &note).await?;
        }
        return Ok(());
    }
    let options = Options { may_be_missing: true, ..request.db_options(label) };
    let mut db = Db::connect(dest, &options).await.context("dest")?;
    if let Some(note) = changed(records::noted_source(&mut db, request, &name).await?) {
        db.begin().await?;
        db.put_note(&records::noted_source_slot(request, &name), &note).await?;
        db.commit().await?;
    }
    Ok(())
}
