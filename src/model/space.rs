//! The disk that tables take, and what a move does to it. Every figure rests on the server's statistics.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::bytes;

/// What a deleted row leaves in a log that replicas and backups read.
const KEY_ONLY_BYTES: u64 = 16;

/// How much of a deleted row the server's replication log holds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Logged {
    #[default]
    Nothing,
    Keys,
    Rows,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Footprint {
    pub table: String,
    pub data_bytes: u64,
    pub index_bytes: u64,
    /// Already unused inside its file.
    pub free_bytes: u64,
    /// Other tables that a rebuild copies too, because they share the file.
    pub neighbour_bytes: u64,
    pub logged: Logged,
    /// The statement that shrinks the file; none where the server does that by itself.
    pub rebuild: Option<String>,
}

/// A family's tables before a move, with the root's rows. Each child is taken to lose the root's share.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Footprints {
    pub rows: u64,
    pub tables: Vec<Footprint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reclaimable {
    pub table: String,
    pub bytes: u64,
    pub rebuild: String,
    /// The most free disk that the rebuild takes meanwhile.
    pub rebuild_needs_bytes: u64,
}

impl fmt::Display for Reclaimable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [unused, needs] = [self.bytes, self.rebuild_needs_bytes].map(bytes);
        write!(out, "about {unused} of {}; with up to {needs} of free disk, reclaim it by {}", self.table, self.rebuild)
    }
}

impl Footprints {
    fn share(&self, rows: u64, of: u64) -> u64 {
        (of as f64 * rows as f64 / self.rows.max(rows).max(1) as f64) as u64
    }

    /// The rows' own size, without the source's other indexes.
    pub fn dest_bytes(&self, rows: u64) -> u64 {
        self.tables.iter().map(|table| self.share(rows, table.data_bytes)).sum()
    }

    pub fn log_bytes(&self, rows: u64) -> u64 {
        let logged = |table: &Footprint| match table.logged {
            Logged::Nothing => 0,
            Logged::Keys => rows * KEY_ONLY_BYTES,
            Logged::Rows => self.share(rows, table.data_bytes),
        };
        self.tables.iter().map(logged).sum()
    }

    pub fn reclaimable(&self, deleted_rows: u64) -> Vec<Reclaimable> {
        let reclaimable = |table: &Footprint| {
            let whole = table.data_bytes + table.index_bytes;
            let freed = self.share(deleted_rows, whole);
            Some(Reclaimable {
                table: table.table.clone(),
                bytes: freed + table.free_bytes,
                rebuild: table.rebuild.clone()?,
                // The new copy, and as much again for sorting or for the journal.
                rebuild_needs_bytes: 2 * (whole.saturating_sub(freed) + table.neighbour_bytes),
            })
        };
        if deleted_rows == 0 { Vec::new() } else { self.tables.iter().filter_map(reclaimable).collect() }
    }
}
