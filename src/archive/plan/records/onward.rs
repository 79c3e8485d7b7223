//! Archived children that have gone on to a further archive without their parents.

use anyhow::Result;

use super::{ADOPT, shape_of};
use crate::archive::Request;
use crate::archive::plan::Member;
use crate::db::{Db, Failure, Slot, TableName, Topic, Walk};
use crate::model::{Direction, LedgerEntry};

fn slot(child: &TableName) -> Slot {
    Slot::of(child, None).on(Topic::MovedOn)
}

/// Before any row of an archive's child leaves it alone.
pub async fn note_onward_move(source: &mut Db, request: &Request, root: &Member, walk: Option<&Walk>) -> Result<()> {
    let has_work = walk.is_some_and(|walk| walk.bounds.is_some());
    let Some(dest) = request.archive.as_ref().filter(|_| has_work && request.direction == Direction::Archive) else {
        return Ok(());
    };
    for table in [&root.production.name].into_iter().chain(&root.production.ancestors) {
        if shape_of(source, table).await?.is_some_and(|shape| !shape.parents.is_empty()) {
            match source.put_note(&slot(table), &LedgerEntry::target(dest)).await {
                Err(error) if error.failure == Failure::Denied => {}
                noted => noted?,
            }
        }
    }
    Ok(())
}

/// Why a restore could bring parents back without their children.
pub async fn children_moved_on(archive: &mut Db, members: &[Member]) -> Result<Option<String>> {
    for Member { archive_name: child, .. } in &members[1..] {
        if archive.has_notes_beside(child).await?
            && let Some(further) = archive.note::<String>(&slot(child)).await?
        {
            return Ok(Some(format!(
                "rows of {child} were moved on to {further}, so their parents could come back without them. \
                 Restore those that are wanted to {child} first; then {ADOPT}"
            )));
        }
    }
    Ok(None)
}

/// Inside a transaction.
pub(super) async fn forget_onward_move(archive: &mut Db, child: &TableName) -> Result<()> {
    archive.remove_marker(&slot(child), None).await?;
    Ok(())
}
