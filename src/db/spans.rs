//! Reading the stretches of a table's key in which a batch's keys lie. A server seeks once for a stretch, and once for
//! each key of a list. A stretch can hold other rows too, so it is never locked or deleted.

use std::collections::BTreeMap;

use super::{Db, DbResult, Dialect, Field, Key, Kind, Layout, Row, decode, from_clause, select_list, within_table};

/// With fewer keys to a stretch, a list of them is as cheap.
const FEWEST_KEYS: usize = 4;

/// A condition that matches each of a batch's keys, and whatever lies between them.
pub struct Spans(String);

/// The lowest and highest integer in a column of the key, by the cells before that column.
type Bounds<'k> = BTreeMap<Vec<&'k [u8]>, (i128, i128)>;

fn bounds<'k>(keys: &[&'k Key], ordinal: usize) -> Option<Bounds<'k>> {
    let mut bounds = BTreeMap::new();
    for key in keys {
        let leading: Vec<&[u8]> = key.cells().take(ordinal).collect::<Option<_>>()?;
        let value: i128 = str::from_utf8(key.cell(ordinal)?).ok()?.parse().ok()?;
        let (low, high) = bounds.entry(leading).or_insert((value, value));
        *low = value.min(*low);
        *high = value.max(*high);
    }
    Some(bounds)
}

/// Whether a stretch of keys is a stretch of the index too, so that reading it passes over no other row.
pub(super) fn is_in_key_order(layout: &Layout) -> bool {
    let key: Vec<String> = layout.key_fields().map(|field| field.column.name.clone()).collect();
    layout.table.shard.is_none() && layout.index.as_ref().is_some_and(|index| index.unique && index.columns() == key)
}

impl Spans {
    /// Ranges over the last integer column of the key that needs only a few of them.
    fn of(dialect: &dyn Dialect, layout: &Layout, keys: &[&Key]) -> Option<Self> {
        if !dialect.stops_ranges_at_limit() || !is_in_key_order(layout) {
            return None;
        }
        let fields: Vec<&Field> = layout.key_fields().collect();
        let most = dialect.terms_per_statement().min(keys.len() / FEWEST_KEYS);
        let mut integers = (0..fields.len()).rev().filter(|ordinal| fields[*ordinal].column.kind == Kind::Integer);
        let (ordinal, bounds) = integers.find_map(|ordinal| {
            bounds(keys, ordinal).filter(|bounds| (1..=most).contains(&bounds.len())).map(|bounds| (ordinal, bounds))
        })?;
        let name = |field: &Field| dialect.quote(&field.column.name);
        let span = |(leading, (low, high)): (Vec<&[u8]>, (i128, i128))| {
            let equal = |(field, value): (&&Field, &[u8])| dialect.compare(&name(field), field, "=", value) + " AND ";
            let shared: String = fields.iter().zip(leading).map(equal).collect();
            format!("({shared}{} BETWEEN {low} AND {high})", name(fields[ordinal]))
        };
        let any = bounds.into_iter().map(span).collect::<Vec<_>>().join(" OR ");
        Some(Self(within_table(dialect, layout, "", &any)))
    }
}

impl Db {
    /// Stretches that cover `keys` and hold no row. `None` leaves open whether any of the keys is there.
    pub async fn vacant_spans(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Option<Spans>> {
        let Some(spans) = Spans::of(&*self.engine.dialect(), layout, keys) else { return Ok(None) };
        let mut is_vacant = true;
        self.read_spans(&layout.keys_only(), &spans, 1, &mut |_| is_vacant = false).await?;
        Ok(is_vacant.then_some(spans))
    }

    /// Up to `most` of the rows in `spans`, without locks.
    pub async fn read_spans(
        &mut self,
        layout: &Layout,
        spans: &Spans,
        most: usize,
        each: &mut (dyn FnMut(Row) + Send),
    ) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let list = select_list(&*dialect, "", &layout.fields);
        let from = from_clause(&*dialect, layout, "");
        let sql = format!("SELECT 1, {list} FROM {from} WHERE {} LIMIT {most}", spans.0);
        self.engine.run(sql, &mut |cells| each(decode(&*dialect, &layout.fields, &cells[1..]))).await?;
        Ok(())
    }
}
