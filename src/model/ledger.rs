//! The permanent account of what was done to each table and its archive.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Address, Age, Direction, Moment, Period, is_default};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum LedgerAction {
    #[default]
    Archive,
    Copy,
    Purge,
    Restore,
    Erase,
    Expire,
    /// Its rows are all that the table had then.
    Verify,
    PlaceLegalHold,
    LiftLegalHold,
}

impl From<Direction> for LedgerAction {
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::Archive => Self::Archive,
            Direction::Copy => Self::Copy,
            Direction::Purge => Self::Purge,
            Direction::Restore => Self::Restore,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Without spares.
    pub rows: u64,
    /// How many the ledger then knew to have been taken out. An older entry can arrive later, as in a mirror.
    pub removed: u64,
}

/// One action on one table. It is stored as it is, so fields may only be added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LedgerEntry {
    pub id: String,
    pub at: Moment,
    pub who: String,
    pub action: LedgerAction,
    pub run: Option<i64>,
    pub job: Option<String>,
    pub shard: Option<String>,
    /// A connection's name, or a URL without its password. So is `dest`.
    pub source: Option<String>,
    /// Production's name for it.
    pub table: String,
    pub dest: Option<String>,
    /// The dest's [`Address::location`], whatever it was called.
    pub dest_at: Option<String>,
    /// For monthly tables, without the month.
    pub archive_table: Option<String>,
    /// The archive table whose rows' children these are.
    pub parent: Option<String>,
    pub filter: Option<String>,
    /// The `where` in that filter, and the step's `keep_archive`.
    pub condition: Option<String>,
    pub keep_archive: Option<Age>,
    /// Only rows that nothing refers to were taken.
    pub unreferenced: bool,
    /// The column that those ages go by.
    pub column: Option<String>,
    /// The name that the rows carry in an archive that shards share.
    pub merged_as: Option<String>,
    /// The month or year of the table that took the rows.
    pub period: Option<Period>,
    /// The lowest and the highest.
    pub keys: Option<[String; 2]>,
    pub dates: Option<[String; 2]>,
    pub rows: u64,
    pub bytes: u64,
    /// The sum of the rows' hashes, which their order does not change.
    pub digest: Option<String>,
    /// About how many rows production's table had beforehand.
    pub source_rows: Option<u64>,
    /// Of the rows that an expiry or an erasure took from files, those in files of spares.
    #[serde(skip_serializing_if = "is_default")]
    pub spares: u64,
    /// Later checks start from this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// What a check found wrong, or why a hold was placed.
    pub remark: Option<String>,
}

impl LedgerEntry {
    /// How a command would name it.
    pub fn target(address: &Address) -> String {
        if address.name() == address.endpoint() { address.to_string() } else { address.name() }
    }

    pub fn in_dest(self, address: &Address) -> Self {
        Self { dest: Some(Self::target(address)), dest_at: Some(address.location()), ..self }
    }
}

/// One archive table, or one table's files, as the ledger knows it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ArchiveSummary {
    pub dest: String,
    pub dest_at: String,
    pub archive_table: String,
    pub parent: Option<String>,
    pub source: Option<String>,
    pub table: String,
    pub rows: u64,
    pub bytes: u64,
    /// Of all the rows that it has ever taken.
    pub dates: Option<[String; 2]>,
    pub last_run: Option<Moment>,
    pub last_check: Option<Moment>,
    /// What that check found wrong.
    pub problem: Option<String>,
    pub legal_hold: Option<String>,
}

impl ArchiveSummary {
    fn add(&mut self, entry: &LedgerEntry) {
        use LedgerAction::*;
        self.dest = entry.dest.clone().unwrap_or_default();
        if entry.source.is_some() || self.table.is_empty() {
            (self.source, self.table, self.parent) = (entry.source.clone(), entry.table.clone(), entry.parent.clone());
        }
        match entry.action {
            Archive | Copy => {
                (self.rows, self.bytes, self.last_run) =
                    (self.rows + entry.rows, self.bytes + entry.bytes, Some(entry.at));
                let dates = Vec::from_iter(self.dates.iter().chain(&entry.dates).flatten().cloned());
                self.dates = dates.iter().min().cloned().zip(dates.iter().max().cloned()).map(Into::into);
            }
            Restore | Erase | Expire => {
                let rest = self.rows.saturating_sub(entry.rows);
                (self.rows, self.bytes) = (rest, (self.bytes as f64 * rest as f64 / self.rows.max(1) as f64) as u64);
            }
            Verify => {
                (self.rows, self.last_check, self.problem) = (entry.rows, Some(entry.at), entry.remark.clone());
                self.bytes = if self.bytes == 0 || entry.rows == 0 { entry.bytes } else { self.bytes };
            }
            PlaceLegalHold => self.legal_hold = entry.remark.clone(),
            LiftLegalHold => self.legal_hold = None,
            Purge => {}
        }
    }

    /// `entries` are the oldest first.
    pub fn all_in(entries: &[LedgerEntry]) -> Vec<Self> {
        let mut archives: BTreeMap<(&String, &String), Self> = BTreeMap::new();
        for entry in entries {
            if let Some((table, at)) = entry.archive_table.as_ref().zip(entry.dest_at.as_ref()) {
                archives
                    .entry((table, at))
                    .or_insert_with(|| Self { archive_table: table.clone(), dest_at: at.clone(), ..Self::default() })
                    .add(entry);
            }
        }
        archives.into_values().collect()
    }
}
