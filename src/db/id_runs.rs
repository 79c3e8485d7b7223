//! Keys that start with an id and go on, as those of a partitioned table do with its date. A server seeks once for each
//! such key, but only once for a run of consecutive ids.
//!
//! A run is used only where no other row has one of its ids. One that arrives later makes a delete's count too high.

use foldhash::HashSet;

use super::conditions::{by_id, runs};
use super::spans::is_in_key_order;
use super::{Db, DbResult, Failure, Key, Kind, Layout, decode, from_clause, key_conditions, select_list};

/// With shorter runs, asking whether they can be used costs what they save.
const KEYS_PER_RUN: usize = 16;

fn starts_with_id(layout: &Layout) -> bool {
    let ascends = layout.index.as_ref().is_some_and(|index| !index.parts[0].descending);
    !layout.is_keyless()
        && matches!(layout.key[..], [id, _, ..] if layout.fields[id].column.kind == Kind::Integer)
        && ascends
        && is_in_key_order(layout)
}

impl Db {
    /// A layout that finds `keys`, or any of them, by runs of ids. It holds for no other key, and only while the table's
    /// definition is held.
    pub async fn by_id_runs(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Option<Layout>> {
        let has_long_runs =
            |sorted: Vec<(i128, &Key)>| (1..=keys.len() / KEYS_PER_RUN).contains(&runs(&sorted).count());
        if !starts_with_id(layout) || !by_id(keys).is_some_and(has_long_runs) {
            return Ok(None);
        }
        let dialect = self.engine.dialect();
        let first = key_conditions(&*dialect, layout, "", [keys[0]]).concat();
        let Some(id_runs) = self.engine.id_runs_near(layout.name(), &first).await? else { return Ok(None) };
        let (keys_only, by_runs) = (layout.keys_only(), Layout { id_runs: Some(id_runs), ..layout.clone() });
        let list = select_list(&*dialect, "", &keys_only.fields);
        let from = from_clause(&*dialect, &by_runs, "");
        let (mut awaited, mut is_alone): (HashSet<&Key>, bool) = (keys.iter().copied().collect(), true);
        for ids in key_conditions(&*dialect, &Layout { key: vec![0], ..keys_only.clone() }, "", keys.iter().copied()) {
            let sql = format!("SELECT {list} FROM {from} WHERE {ids} LIMIT {}", keys.len() + 1);
            let mut strike =
                |cells: &[Option<&[u8]>]| is_alone &= awaited.remove(&decode(&*dialect, &keys_only.fields, cells));
            match self.engine.run(sql, &mut strike).await {
                // A plan names a subpartition in a way that no statement takes.
                Err(error) if error.failure == Failure::Other => return Ok(None),
                result => result?,
            };
        }
        Ok((is_alone && awaited.is_empty()).then_some(by_runs))
    }
}
