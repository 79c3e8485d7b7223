//! Whether the other side gives back what was written.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::task::{Copy, Task, problem_with};
use crate::archive::batch::Problem;
use crate::archive::{End, Family, Part, read_by_key};
use crate::db::{DbResult, Key, Kind, Layout, Row, Spans, tally};
use crate::model::UnmovedReason;

/// The rows of `parts`, in a table with no key, whose number has not grown by as many as were written.
async fn uncounted<'p>(to: &mut End, table: usize, parts: &[&'p Part], copies: &[&Copy]) -> DbResult<HashSet<&'p Row>> {
    let earlier = copies.iter().flat_map(|copy| copy.earlier()).filter(|(part, _)| part.table == table);
    let keys = Vec::from_iter(parts.iter().map(|part| &part.key));
    let added = to.surplus(table, &keys, &earlier.map(|(part, count)| (&part.key, count)).collect()).await?;
    let (added, written) = (tally(added), tally(keys));
    Ok(parts.iter().filter(|part| added.get(&part.key) != written.get(&part.key)).map(|part| &part.row).collect())
}

/// Reads back what was written for `group`, and returns the families that did not come back the same.
pub async fn read_back(
    to: &mut End,
    tasks: &[Task],
    group: &[usize],
    vacant: &HashMap<usize, Spans>,
) -> Result<Vec<(usize, Problem)>> {
    let written = || group.iter().flat_map(|ordinal| tasks[*ordinal].copy.written_parts());
    let mut suspects = Vec::new();
    for table in 0..to.layouts.len() {
        let parts: Vec<&Part> = written().filter(|part| part.table == table).collect();
        if to.layouts[table].is_keyless() {
            let copies = Vec::from_iter(group.iter().map(|ordinal| &tasks[*ordinal].copy));
            suspects.push((HashMap::default(), uncounted(to, table, &parts, &copies).await?));
            continue;
        }
        // Nearly every row comes back byte for byte. The rest are read again, to be judged value by value.
        let unlike = to.not_returned(table, &parts, vacant.get(&table)).await?;
        let keys: Vec<&Key> = parts.iter().filter(|part| unlike.contains(&part.row)).map(|part| &part.key).collect();
        suspects.push((to.rows_under(table, &keys).await?, unlike));
    }
    let check = |part: &Part| {
        let (found, unlike) = &suspects[part.table];
        let found = unlike.contains(&part.row).then(|| found.get(&part.key).map_or(&[][..], Vec::as_slice))?;
        problem_with(to, part, found, UnmovedReason::Altered)
    };
    Ok(group
        .iter()
        .filter_map(|ordinal| Some((*ordinal, tasks[*ordinal].copy.written_parts().find_map(check)?)))
        .collect())
}

/// A child may spell its parent's text otherwise. If the archive does not join the two, no restore would find it.
pub async fn unlinked_child(to: &mut End, family: &Family) -> DbResult<Option<Problem>> {
    if family.parts.len() == 1 || !is_spelled_apart(&to.layouts, family) {
        return Ok(None);
    }
    let joined = read_by_key(&mut to.db, &to.layouts, &[family.key()], None).await?;
    let joined: HashSet<(usize, &Key)> =
        joined.iter().flat_map(|own| &own.parts).map(|part| (part.table, &part.key)).collect();
    Ok(family.parts.iter().find(|part| !joined.contains(&(part.table, &part.key))).map(|part| {
        let detail = format!(
            "it spells its parent's key otherwise, which {} tells apart, so a restore would miss it; spell both alike",
            to.layouts[part.table].name()
        );
        Problem::new(part.table, &part.key, UnmovedReason::Altered, detail)
    }))
}

/// Whether a child's link to text differs from every parent's, byte for byte.
fn is_spelled_apart(layouts: &[Layout], family: &Family) -> bool {
    let values = |table: usize, names: &[String]| -> HashSet<Row> {
        let ordinals = layouts[table].ordinals(names).unwrap_or_default();
        let own = family.parts.iter().filter(|part| part.table == table);
        own.map(|part| Row::from_cells(ordinals.iter().map(|ordinal| part.row.cell(*ordinal)))).collect()
    };
    layouts.iter().enumerate().any(|(table, layout)| {
        let is_text =
            |name: &String| layout.table.column(name).is_some_and(|column| column.kind.is_akin_to(Kind::Text));
        let mut by_text = layout.links().filter(|link| link.columns.iter().any(is_text));
        by_text.any(|link| !values(table, &link.columns).is_subset(&values(link.parent, &link.parent_columns)))
    })
}
