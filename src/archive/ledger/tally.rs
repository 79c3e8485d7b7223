//! Adds up, table by table, what a move has moved so far.

use anyhow::Result;

use crate::archive::checksum::hash;
use crate::archive::journal::{TablePair, unique_text};
use crate::archive::{Family, Request};
use crate::db::{Db, Field, Key, Kind, Layout, TableName};
use crate::files::date_text;
use crate::model::{Direction, LedgerEntry, Moment, Period, clipped};
use crate::store::Store;
use crate::work::Work;

pub const LONGEST_FILTER: usize = 4000;

#[derive(Clone, Default)]
struct Tally {
    names: [TableName; 2],
    entry: LedgerEntry,
    keys: Option<[Key; 2]>,
    digest: u64,
}

#[derive(Clone, Default)]
pub struct Tallies(Vec<Tally>);

/// Whole numbers, and dates that are stored as numbers, go by their value.
fn rank(cell: Option<&[u8]>) -> (usize, Option<&[u8]>) {
    (cell.filter(|cell| cell.iter().all(u8::is_ascii_digit)).map_or(usize::MAX, <[u8]>::len), cell)
}

/// Any other key may name a person, and the ledger outlasts an erasure.
fn is_number_or_date(Field { column, .. }: &Field) -> bool {
    matches!(column.kind, Kind::Integer | Kind::Decimal)
        || column.is_date()
        || column.kind == Kind::Dynamic && column.declared.to_lowercase().contains("int")
}

/// The lowest and the highest. Keys mostly ascend, and then take one comparison each.
fn extremes<'k>(mut keys: impl Iterator<Item = &'k Key>) -> Option<[Key; 2]> {
    let is_below = |a: &Key, b: &Key| a.cells().map(rank).lt(b.cells().map(rank));
    let widened = |[low, high]: [&'k Key; 2], key: &'k Key| match is_below(high, key) {
        true => [low, key],
        false => [if is_below(key, low) { key } else { low }, high],
    };
    let first = keys.next()?;
    Some(keys.fold([first; 2], widened).map(Key::clone))
}

impl Tallies {
    /// `source_rows` are those of the first table.
    pub fn new(work: &Work, request: &Request, tables: &[TablePair], source_rows: Option<u64>) -> Self {
        let selection = &request.selection;
        let age = selection.age.as_ref().map(|(column, age)| format!("{column} is older than {age}"));
        let filter = age.into_iter().chain(selection.filter.clone()).reduce(|a, b| format!("{a} and {b}"));
        let archive_table = |pair: &TablePair| {
            let base = Period::of_table(&pair.archive.table).filter(|_| selection.period.is_some());
            request
                .archive
                .as_ref()
                .map(|_| base.map_or(pair.archive.clone(), |(base, _)| pair.archive.beside(base)).to_string())
        };
        let tally = |(ordinal, pair): (usize, &TablePair)| {
            let entry = LedgerEntry {
                id: unique_text(),
                who: Store::operator(),
                action: request.direction.into(),
                run: Some(work.run),
                job: request.job.clone(),
                shard: work.shard.clone(),
                source: Some(LedgerEntry::target(&request.production)),
                table: pair.production.to_string(),
                archive_table: archive_table(pair),
                parent: archive_table(&tables[0]).filter(|_| ordinal > 0),
                filter: filter.as_ref().filter(|_| ordinal == 0).map(|filter| clipped(filter, LONGEST_FILTER)),
                condition: selection.filter.as_ref().filter(|_| ordinal == 0).map(|own| clipped(own, LONGEST_FILTER)),
                keep_archive: request.keep_archive,
                unreferenced: selection.unreferenced,
                column: selection.age.as_ref().map(|(column, _)| column.clone()),
                merged_as: request.shard.clone(),
                period: selection.period,
                source_rows: source_rows.filter(|_| ordinal == 0),
                ..LedgerEntry::default()
            };
            let entry = request.archive.iter().fold(entry, LedgerEntry::in_dest);
            Tally { names: [pair.production.clone(), pair.archive.clone()], entry, ..Tally::default() }
        };
        // The scratch tables of `selftest` are no one's archive.
        let is_scratch = tables.iter().any(|pair| pair.production.table.starts_with("_stowdeck_selftest"));
        Self(if is_scratch { Vec::new() } else { tables.iter().enumerate().map(tally).collect() })
    }

    pub fn is_for(&self, tables: &[TablePair]) -> bool {
        self.0.iter().map(|tally| &tally.names[0]).eq(tables.iter().map(|pair| &pair.production))
    }

    pub fn entries(&self) -> Vec<LedgerEntry> {
        let now = Moment::now();
        self.0.iter().map(|tally| LedgerEntry { at: now, ..tally.entry.clone() }).collect()
    }

    /// `layouts` are those of the families' rows.
    pub fn add(&mut self, work: &Work, request: &Request, db: &Db, layouts: &[Layout], families: &[&Family]) {
        if families.is_empty() {
            return;
        }
        let dialect = db.engine.dialect();
        for (table, layout) in layouts.iter().enumerate() {
            // Files have their children in an order of their own.
            let by_name = self.0.iter().position(|tally| table > 0 && tally.names.contains(layout.name()));
            let Some(Tally { entry, keys, digest, .. }) = self.0.get_mut(by_name.unwrap_or(table)) else { continue };
            let own =
                Vec::from_iter(families.iter().flat_map(|family| &family.parts).filter(|part| part.table == table));
            let parts = || own.iter().copied();
            entry.rows += own.len() as u64;
            if layout.key_fields().all(is_number_or_date) {
                *keys = extremes(keys.iter().flatten().chain(parts().map(|part| &part.key)));
                entry.keys =
                    keys.as_ref().map(|keys| keys.each_ref().map(|key| db.show_named(layout.key_fields(), key)));
            }
            *digest = parts().fold(*digest, |sum, part| sum.wrapping_add(hash(part.row.bytes())));
            entry.digest = Some(format!("{digest:016x}"));
            entry.bytes += match request.direction {
                // Only their keys were read.
                Direction::Purge => {
                    let footprints = &work.meter.counters().footprints;
                    footprints.tables.get(table).map_or(0, |own| own.data_bytes) / footprints.rows.max(1)
                        * families.len() as u64
                }
                _ => parts().map(|part| (part.row.bytes().len() - size_of::<u32>() * layout.fields.len()) as u64).sum(),
            };
            let dated_by = request.selection.age.as_ref().filter(|_| table == 0);
            if let Some(ordinal) = dated_by.and_then(|(name, _)| layout.ordinals(std::slice::from_ref(name))?.pop()) {
                let dates = parts().map(|part| part.row.cell(ordinal).map(|cell| dialect.content(cell)));
                let ranks = Vec::from_iter(dates.map(rank));
                let text = |(_, cell): (usize, Option<&[u8]>)| {
                    date_text(str::from_utf8(cell?).ok()?, request.selection.column_format)
                };
                let ends = [ranks.iter().min(), ranks.iter().max()].into_iter().flatten().copied().filter_map(text);
                let dates = Vec::from_iter(ends.chain(entry.dates.take().into_iter().flatten()));
                entry.dates = dates.iter().min().cloned().zip(dates.iter().max().cloned()).map(Into::into);
            }
        }
    }

    /// For a partition that is dropped unread.
    pub fn dropped(mut self, work: &Work, rows: u64, bytes: u64) -> Result<()> {
        self.0.iter_mut().for_each(|Tally { entry, .. }| (entry.rows, entry.bytes) = (rows, bytes));
        work.store.home.save_pending(&self.entries())
    }

    /// Credits an interrupted run with the rows of each table that its last batch turns out to have moved. Only their keys are known.
    pub fn recovered(mut self, (run, direction): (i64, Direction), rows: &[u64]) -> Vec<LedgerEntry> {
        for (Tally { entry, .. }, rows) in self.0.iter_mut().zip(rows) {
            (entry.run, entry.action, entry.rows, entry.filter) = (Some(run), direction.into(), *rows, None);
        }
        self.entries()
    }
}
