//! A row as exact bytes. Two rows are equal when every value is.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tinyvec::TinyVec;

const NULL: u32 = u32::MAX;
/// Most keys fit, and are then cloned and compared without a visit to the heap.
const INLINE_BYTES: usize = 24;

/// Each value as its length, four bytes with the lowest first, then its bytes. Journals store keys in this form.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row(TinyVec<[u8; INLINE_BYTES]>);

/// The key columns of a row.
pub type Key = Row;

impl Row {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(TinyVec::with_capacity(bytes))
    }

    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Option<&'a [u8]>>) -> Self {
        let mut row = Self::default();
        cells.into_iter().for_each(|cell| row.push(cell));
        row
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(TinyVec::Heap(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) {
        self.0.extend_from_slice(&cell.map_or(NULL, |value| value.len() as u32).to_le_bytes());
        self.0.extend_from_slice(cell.unwrap_or_default());
    }

    pub fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            let length = u32::from_le_bytes(*length);
            let (value, tail) = tail.split_at_checked(if length == NULL { 0 } else { length as usize })?;
            rest = tail;
            Some((length != NULL).then_some(value))
        })
    }

    pub fn cell(&self, position: usize) -> Option<&[u8]> {
        self.cells().nth(position).flatten()
    }
}

/// Many keys, deflated and in base64.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PackedKeys(String);

impl PackedKeys {
    pub fn pack<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        let all = Row::from_cells(keys.into_iter().map(|key| Some(key.bytes())));
        Self(BASE64_STANDARD.encode(miniz_oxide::deflate::compress_to_vec_zlib(all.bytes(), 1)))
    }

    /// `None` when the text is damaged.
    pub fn unpack(&self) -> Option<Vec<Key>> {
        let all =
            Row::from_bytes(miniz_oxide::inflate::decompress_to_vec_zlib(&BASE64_STANDARD.decode(&self.0).ok()?).ok()?);
        Some(all.cells().flatten().map(|key| Row(key.into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_boundaries_stay_distinct_through_packing() {
        let keys = [
            Row::from_cells([None, Some(&b"ab"[..])]),
            Row::from_cells([Some(&b""[..]), Some(b"ab")]),
            Row::from_cells([Some(&b"a"[..]), Some(b"b")]),
        ];
        assert!(keys[0] != keys[1] && keys[1] != keys[2]);
        assert_eq!(PackedKeys::pack(&keys).unpack().unwrap(), keys);
    }
}
