//! What recovery does with the rows of an interrupted batch, whatever the dest. A dest only finds the facts.

pub mod keyless;
pub mod restored;

use anyhow::Result;

use super::batch::Moving;
use super::journal::{Entry, Header};
use super::ledger::Tallies;
use super::{End, Family};
use crate::db::{Boot, Key, PackedKeys};
use crate::model::{Direction, refuse};
use crate::work::LogEvent;

/// What the journal says of a row's delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// It may have committed.
    Marked,
    /// It never began.
    Unmarked,
    /// The journal is gone.
    Unknown,
}

/// How a copied family stands in production.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Absent,
    /// Every row is there, unchanged.
    Equal,
    /// The root is there, and is not known to be unchanged.
    Present,
    /// Only children are there.
    Orphaned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Moved,
    /// The row is where it was, and any copy of it can go.
    NotMoved,
    /// Something else deleted the row. Its copy is kept as a spare.
    Vanished,
    /// Both sides have the key, and both rows are kept.
    Doubled,
}

/// For a row whose copy the dest has. `standing` is on the side that the row was to be deleted from.
pub fn judge_copy(mark: Mark, standing: Standing, may_withdraw: bool) -> Finding {
    match (mark, standing) {
        (Mark::Marked | Mark::Unknown, Standing::Absent) => Finding::Moved,
        (Mark::Unmarked, Standing::Absent | Standing::Orphaned) => Finding::Vanished,
        (Mark::Unmarked, _) | (Mark::Marked, Standing::Equal) if may_withdraw => Finding::NotMoved,
        // The delete may have committed, and the application may have used the key again.
        _ => Finding::Doubled,
    }
}

/// Whether production has committed a restore's batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Confirmed,
    /// It has one of the rows, which another writer could have inserted as well.
    Likely,
    Unseen,
}

/// For a row that files were giving back.
pub fn judge_restored(standing: Standing, arrival: Arrival) -> Finding {
    match (standing, arrival) {
        (Standing::Equal, _) => Finding::Moved,
        // The insert may have committed, and the application may have written to the row since.
        (Standing::Present, _) => Finding::Doubled,
        // Production had the row, and the application has deleted it since.
        (Standing::Absent, Arrival::Confirmed) => Finding::Moved,
        (Standing::Absent, Arrival::Likely) => Finding::Vanished,
        (Standing::Absent | Standing::Orphaned, _) => Finding::NotMoved,
    }
}

/// Comes before `entries` are judged, since a crash of `from` could still undo a delete that it has not flushed.
pub async fn await_deletes(from: &mut End, entries: impl Iterator<Item = &Entry>) -> Result<()> {
    let has_marks = { entries }.any(|entry| !entry.marks.is_empty());
    if has_marks && from.db.engine.flushing().await?.is_lazy() {
        from.db.await_flush().await?;
    }
    Ok(())
}

/// The boot in which `from` took the entry's deletes, if that has ended and may have taken them along.
pub async fn ended_boot(entry: &Entry, from: &mut End) -> Result<Option<Boot>> {
    let Some(boot) = entry.lazy_boot else { return Ok(None) };
    Ok((from.db.engine.boot_number().await? != boot.number).then_some(boot))
}

pub fn rows_by_table<'f>(families: impl Iterator<Item = &'f Family>) -> Vec<u64> {
    let mut rows = Vec::new();
    for part in families.flat_map(|family| &family.parts) {
        rows.resize(rows.len().max(part.table + 1), 0);
        rows[part.table] += 1;
    }
    rows
}

/// Counts the rows of each of the journal's tables that an entry turns out to have moved.
pub fn credit(moving: &Moving, (id, entry): (u64, &Entry), rows: &[u64]) -> Result<()> {
    let Moving { work, request, .. } = moving;
    if !entry.counted.is_empty() || rows.iter().all(|rows| *rows == 0) {
        return work.store.home.save_pending(&entry.counted);
    }
    if (entry.run, entry.step) == (work.run, work.step) {
        work.meter.counters().moved += rows.iter().sum::<u64>();
    }
    let tables = moving.journal(|journal| journal.header.tables.clone());
    let mut request = request.clone();
    request.selection.period = entry.period;
    let direction = if entry.restore { Direction::Restore } else { Direction::Archive };
    moving.save_count(Some(id), Tallies::new(work, &request, &tables, None).recovered((entry.run, direction), rows))
}

/// Credits an entry's run with the `moved` rows of each table, whose root keys are `roots`.
pub fn account(
    moving: &Moving,
    (id, entry): (u64, &Entry),
    roots: Vec<&Key>,
    moved: &[u64],
    withdrawn: u64,
) -> Result<()> {
    let work = &moving.work;
    work.tell(LogEvent::Recovered { run: entry.run, moved: moved.iter().sum(), withdrawn });
    if !entry.restore && !roots.is_empty() {
        let files = work.store.home.run(entry.run).of_shard(entry.shard.as_ref());
        files.add_moved_in(entry.period, entry.step, &PackedKeys::pack(roots))?;
    }
    credit(moving, (id, entry), moved)
}

/// Gives up entries that the dest `identity` knows nothing of, unless they belong to another dest.
pub fn give_up(moving: &Moving, header: &Header, identity: &str, cause: &str) -> Result<()> {
    if header.archive_identity != identity && !moving.work.takeover {
        let table = header.tables.first().map(|pair| pair.archive.to_string()).unwrap_or_default();
        let dest = &header.archive_endpoint;
        refuse!(
            "a run into {table} on {dest} was interrupted. Run it again with that dest so that it recovers, or pass --takeover"
        );
    }
    moving.work.warn(format!("discarded an old journal, because {cause}; every copy is kept"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::Standing::*;
    use super::*;

    const STANDINGS: [Standing; 4] = [Absent, Equal, Present, Orphaned];

    #[test]
    fn a_copy_is_withdrawn_only_where_its_row_is_known_to_remain() {
        let findings = |mark| STANDINGS.map(|standing| judge_copy(mark, standing, true));
        assert_eq!(findings(Mark::Unmarked), [Vanished, NotMoved, NotMoved, Vanished]);
        assert_eq!(findings(Mark::Marked), [Moved, NotMoved, Doubled, Doubled]);
        assert_eq!(findings(Mark::Unknown), [Moved, Doubled, Doubled, Doubled]);
    }

    #[test]
    fn nothing_is_withdrawn_from_production() {
        let findings = |mark| STANDINGS.map(|standing| judge_copy(mark, standing, false));
        assert_eq!(findings(Mark::Unmarked), [Vanished, Doubled, Doubled, Vanished]);
        assert_eq!(findings(Mark::Marked), [Moved, Doubled, Doubled, Doubled]);
    }

    #[test]
    fn files_give_a_row_up_only_once_production_has_had_it() {
        let findings = |arrival| STANDINGS.map(|standing| judge_restored(standing, arrival));
        assert_eq!(findings(Arrival::Unseen), [NotMoved, Moved, Doubled, NotMoved]);
        assert_eq!(findings(Arrival::Likely), [Vanished, Moved, Doubled, NotMoved]);
        assert_eq!(findings(Arrival::Confirmed), [Moved, Moved, Doubled, NotMoved]);
    }
}
