//! Tells a batch's own copies from rows that another writer has put under the same keys.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::archive::Part;
use crate::db::Row;

/// Journals store these, so neither the hash nor its seed, the table's ordinal in the family, may change.
pub fn checksum(table: usize, row: &Row) -> [u8; 8] {
    XxHash64::oneshot(table as u64, row.bytes()).to_le_bytes()
}

/// Whatever the order of the rows.
pub fn add_to_digest<'a>(digest: u64, rows: impl Iterator<Item = &'a Row>) -> u64 {
    rows.fold(digest, |sum, row| sum.wrapping_add(u64::from_le_bytes(checksum(0, row))))
}

/// The checksums of many rows, in base64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checksums(String);

impl Checksums {
    pub fn of<'a>(parts: impl Iterator<Item = &'a Part>) -> Self {
        Self(BASE64_STANDARD.encode(parts.flat_map(|part| checksum(part.table, &part.row)).collect::<Vec<u8>>()))
    }

    pub fn unpack(&self) -> Result<HashSet<[u8; 8]>> {
        let bytes = BASE64_STANDARD
            .decode(&self.0)
            .context("the journal has damaged checksums; pass --takeover to discard it")?;
        Ok(bytes.as_chunks().0.iter().copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_is_xxh64_with_the_lowest_byte_first() {
        // The algorithm's published value for no input and seed 0.
        assert_eq!(checksum(0, &Row::default()), 0xef46_db37_51d8_e999_u64.to_le_bytes());
        assert_ne!(checksum(1, &Row::default()), checksum(0, &Row::default()));
    }
}
