//! Keys that start with an id and go on, as those of a partitioned table do with its date. A server seeks once for each
//! such key, but only once for a run of consecutive ids.
//!
//! A run is used only where no other row has one of its ids. One that arrives later makes a delete's count too high.

use foldhash::HashSet;

use super::spans::is_in_key_order;
use super::{
    Db, DbResult, Dialect, Failure, Field, Key, Kind, Layout, decode, from_clause, key_conditions, select_list,
};

/// With shorter runs, asking whether they can be used costs what they save.
const KEYS_PER_RUN: usize = 16;

/// Where a layout's rows are found by runs of ids.
#[derive(Debug, Clone)]
pub struct IdRuns {
    pub partition: Option<String>,
    /// Only a DELETE that cannot wait may go by them: a run also meets a row that is not yet committed.
    pub serve_deletes: bool,
}

/// The keys in the order of their ids, if those are integers and differ.
fn by_id<'k>(keys: &[&'k Key]) -> Option<Vec<(i128, &'k Key)>> {
    let with_id = |key: &&'k Key| Some((str::from_utf8(key.cell(0)?).ok()?.parse().ok()?, *key));
    let mut keys: Vec<(i128, &Key)> = keys.iter().map(with_id).collect::<Option<_>>()?;
    keys.sort_unstable_by_key(|(id, _)| *id);
    keys.windows(2).all(|pair| pair[0].0 < pair[1].0).then_some(keys)
}

fn runs<'a, 'k>(keys: &'a [(i128, &'k Key)]) -> impl Iterator<Item = &'a [(i128, &'k Key)]> {
    keys.chunk_by(|(a, _), (b, _)| a + 1 == *b)
}

/// A statement's worth of comparisons each. `None` where the keys make no runs.
pub(super) fn run_terms(dialect: &dyn Dialect, layout: &Layout, alias: &str, keys: &[&Key]) -> Option<Vec<String>> {
    let name = |field: &Field| format!("{alias}{}", dialect.quote(&field.column.name));
    let exactly = |(_, key): &(i128, &Key)| {
        let equal = |(field, cell): (&Field, Option<&[u8]>)| Some(dialect.compare(&name(field), field, "=", cell?));
        let parts: Vec<String> = layout.key_fields().zip(key.cells()).map(equal).collect::<Option<_>>()?;
        Some(format!("({})", parts.join(" AND ")))
    };
    let (id, mut terms) = (name(layout.key_fields().next()?), Vec::new());
    for run in runs(&by_id(keys)?) {
        match run {
            // A range scan locks the record after its end. Ending one short makes that record ours.
            [(first, _), .., (before_last, _), last] => {
                terms.extend([format!("{id} BETWEEN {first} AND {before_last}"), exactly(last)?]);
            }
            _ => terms.extend(run.iter().filter_map(exactly)),
        }
    }
    Some(terms.chunks(dialect.terms_per_statement()).map(|terms| terms.join(" OR ")).collect())
}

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
