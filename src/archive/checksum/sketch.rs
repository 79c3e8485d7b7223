//! A sum of rows that is the same in any order, and from which rows can be taken out again. Where two sums differ by
//! a few rows, those can be named: it is an invertible Bloom lookup table. Archives store it, so its recipe may not change.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

const LANES: usize = 3;
const CELLS_IN_LANE: usize = 16;
const LABEL_WORDS: usize = 5;
/// A cell has a count, a row's hash, a hash of that, and the start of the row's key.
const CELL_WORDS: usize = 3 + LABEL_WORDS;
/// The cells are followed by the number of rows, and by a sum of their keys alone.
const ROWS: usize = LANES * CELLS_IN_LANE * CELL_WORDS;
const KEYS: usize = ROWS + 1;

type Cell = [u64; CELL_WORDS];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sketch(Vec<u64>);

impl Default for Sketch {
    fn default() -> Self {
        Self(vec![0; KEYS + 1])
    }
}

impl From<Sketch> for String {
    fn from(sketch: Sketch) -> Self {
        BASE64_STANDARD.encode(Vec::from_iter(sketch.0.iter().flat_map(|word| word.to_le_bytes())))
    }
}

impl TryFrom<String> for Sketch {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD
            .decode(text)
            .ok()
            .filter(|bytes| bytes.len() == (KEYS + 1) * 8)
            .ok_or("not a sum of rows")?;
        Ok(Self(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()))
    }
}

pub fn hash(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

fn check_of(row_hash: u64) -> u64 {
    hash(&row_hash.to_le_bytes())
}

fn add_words(to: &mut [u64], words: &[u64], times: i64) {
    to.iter_mut().zip(words).for_each(|(own, word)| *own = own.wrapping_add(word.wrapping_mul(times.cast_unsigned())));
}

impl Sketch {
    fn add_cell(&mut self, cell: &Cell, times: i64) {
        for lane in 0..LANES {
            let place = lane * CELLS_IN_LANE + (cell[2] >> (16 * lane)) as usize % CELLS_IN_LANE;
            add_words(&mut self.0[place * CELL_WORDS..], cell, times);
        }
    }

    pub fn add_row(&mut self, key: &[u8], values: &[u8], times: i64) {
        let mut label = [0; LABEL_WORDS * 8];
        label.iter_mut().zip(key).for_each(|(own, byte)| *own = *byte);
        let row_hash = hash(values);
        let head = [1, row_hash, check_of(row_hash)];
        let words = label.as_chunks().0;
        let word =
            |place: usize| head.get(place).copied().unwrap_or_else(|| u64::from_le_bytes(words[place - head.len()]));
        self.add_cell(&std::array::from_fn(word), times);
        add_words(&mut self.0[ROWS..], &[1, hash(key)], times);
    }

    pub fn add(&mut self, other: &Self, times: i64) {
        add_words(&mut self.0, &other.0, times);
    }

    pub fn rows(&self) -> i64 {
        self.0[ROWS].cast_signed()
    }

    pub fn has_keys_of(&self, other: &Self) -> bool {
        self.0[ROWS..] == other.0[ROWS..]
    }

    /// For the difference of two sums: the start of each key whose row is in only one, with 1 or -1, and whether that is all.
    pub fn take_apart(mut self) -> (Vec<(Vec<u8>, i64)>, bool) {
        let alone = |words: &[u64]| {
            let times = Some(words[0].cast_signed()).filter(|times| times.abs() == 1)?;
            let mut cell = Cell::default();
            add_words(&mut cell, words, times);
            (cell[2] == check_of(cell[1])).then_some((cell, times))
        };
        let mut found = Vec::new();
        while let Some((cell, times)) = self.0[..ROWS].chunks(CELL_WORDS).find_map(alone).filter(|_| found.len() < ROWS)
        {
            self.add_cell(&cell, -times);
            let mut key = Vec::from_iter(cell[3..].iter().flat_map(|word| word.to_le_bytes()));
            key.truncate(key.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
            found.push((key, times));
        }
        (found, self.0[..ROWS].iter().all(|word| *word == 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_rows_among_many_are_named() {
        let sum = |rows: &mut dyn Iterator<Item = (u32, u32)>| {
            let mut sketch = Sketch::default();
            rows.for_each(|(id, value)| {
                sketch.add_row(id.to_string().as_bytes(), format!("{id} {value}").as_bytes(), 1)
            });
            Sketch::try_from(String::from(sketch)).unwrap()
        };
        let mut difference = sum(&mut (0..9000).rev().filter(|id| *id != 7).map(|id| (id, u32::from(id == 4711))));
        difference.add(&sum(&mut (0..9000).map(|id| (id, 0))), -1);
        assert_eq!(difference.rows(), -1);
        let (mut found, is_all) = difference.take_apart();
        found.sort();
        assert_eq!((found, is_all), (vec![(b"4711".to_vec(), -1), (b"4711".to_vec(), 1), (b"7".to_vec(), -1)], true));
        assert!(!sum(&mut (0..500).map(|id| (id, 0))).take_apart().1);
    }
}
