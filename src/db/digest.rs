//! Keys for the rows of a table that has none.
//!
//! Such a row's [`Key`] is its values in an index, which finds it among a few others, and then a digest of all its
//! values. Identical rows have one key, so a list of keys names each as often as rows are meant.

use foldhash::HashMap;
use ring::digest::{Context, SHA256};

use super::{Key, Row};

const DIGEST_BYTES: usize = 16;

/// How many rows there are under each key.
pub type Counts<'k> = HashMap<&'k Key, usize>;

pub fn tally<'k>(keys: impl IntoIterator<Item = &'k Key>) -> Counts<'k> {
    let mut counts = Counts::default();
    keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

/// The reverse of [`tally`].
pub fn repeated<'k>(counts: impl IntoIterator<Item = (&'k Key, usize)>) -> Vec<&'k Key> {
    counts.into_iter().flat_map(|(key, count)| std::iter::repeat_n(key, count)).collect()
}

/// The columns that a row's digest covers. Journals store digests, so the recipe may not change.
#[derive(Debug, Clone)]
pub struct Digested(Vec<(String, usize)>);

impl Digested {
    /// Each column's name, and its place in a row.
    pub fn new<'a>(columns: impl Iterator<Item = (usize, &'a String)>) -> Self {
        let mut named = Vec::from_iter(columns.map(|(ordinal, name)| (name.to_lowercase(), ordinal)));
        named.sort_unstable();
        Self(named)
    }

    /// How many values of the row, other than NULL, it does not cover.
    pub fn values_left_out(&self, row: &Row) -> usize {
        let is_covered = |ordinal: usize| self.0.iter().any(|(_, own)| *own == ordinal);
        row.cells().enumerate().filter(|(ordinal, cell)| cell.is_some() && !is_covered(*ordinal)).count()
    }

    /// Neither the columns' order nor a column that is NULL changes it.
    pub fn key_of(&self, row: &Row, indexed: &[usize]) -> Key {
        let cells = Vec::from_iter(row.cells());
        let cell = |ordinal: &usize| cells.get(*ordinal).copied().flatten();
        let mut digest = Context::new(&SHA256);
        for (name, value) in self.0.iter().filter_map(|(name, ordinal)| Some((name, cell(ordinal)?))) {
            for part in [name.as_bytes(), value] {
                digest.update(&(part.len() as u64).to_le_bytes());
                digest.update(part);
            }
        }
        let mut key = Key::from_cells(indexed.iter().map(cell));
        key.push(Some(&digest.finish().as_ref()[..DIGEST_BYTES]));
        key
    }
}
