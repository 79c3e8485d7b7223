//! Children with parents in several families.
//!
//! Such a row leaves production with the first of those families, and only if all of them are due. It comes back with
//! the last, since until then it would point at a row that production lacks.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::moving::{Moving, Problem};
use super::{exemptions, spares};
use crate::archive::Family;
use crate::db::{CopyNote, Db, DbError, DbResult, Failure, Filter, Key, Layout, Lock, OuterParent};
use crate::model::UnmovedReason;

/// A table's ordinal and a key.
pub type RowId = (usize, Key);

pub fn can_share(layouts: &[Layout]) -> bool {
    layouts.iter().any(|layout| !layout.other_links.is_empty() || !layout.outer_parents.is_empty())
}

pub fn show_row(db: &Db, layouts: &[Layout], table: usize, key: &Key) -> String {
    format!("{} {}", layouts[table].name(), db.show_named(layouts[table].key_fields(), key))
}

/// The parents of the rows under `keys` in one table.
pub async fn parents_of(
    db: &mut Db,
    layouts: &[Layout],
    table: usize,
    keys: &[&Key],
) -> DbResult<HashMap<Key, Vec<RowId>>> {
    let mut parents: HashMap<Key, Vec<RowId>> = HashMap::default();
    for link in layouts[table].links() {
        for (child, parent) in db.fetch_parents(&layouts[link.parent], (&layouts[table], link), keys).await? {
            parents.entry(child).or_default().push((link.parent, parent));
        }
    }
    Ok(parents)
}

fn keys_in(families: &[Family], table: usize) -> Vec<&Key> {
    families.iter().flat_map(|family| &family.parts).filter(|part| part.table == table).map(|part| &part.key).collect()
}

/// What makes a root due.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    pub filter: Option<&'a Filter>,
    /// The filter lets through only one month or year.
    pub is_of_one_period: bool,
    /// The run whose store says which rows are exempt. None under lock, where nothing may wait for the store.
    pub exemptions: Option<&'a Moving>,
}

impl<'a> Due<'a> {
    pub fn under_lock(moving: &Moving, filter: Option<&'a Filter>) -> Self {
        Self { filter, is_of_one_period: moving.request.selection.period.is_some(), exemptions: None }
    }

    async fn exempt_among(self, db: &mut Db, roots: &[&Key]) -> DbResult<HashSet<Key>> {
        let Some(moving) = self.exemptions else { return Ok(HashSet::default()) };
        let exempt = exemptions::among(moving, db, 0, roots).await;
        exempt.map_err(|error| {
            error.downcast().unwrap_or_else(|error| DbError::new(Failure::Other, format!("{error:#}")))
        })
    }
}

/// Those of `rows` that descend from a root which is not due, or from none.
async fn live_among(db: &mut Db, layouts: &[Layout], due: Due<'_>, rows: &[&RowId]) -> DbResult<HashSet<RowId>> {
    let mut asked: Vec<HashSet<Key>> = vec![HashSet::default(); layouts.len()];
    rows.iter().for_each(|(table, key)| _ = asked[*table].insert(key.clone()));
    let mut parents = vec![HashMap::default(); layouts.len()];
    for table in (1..layouts.len()).rev() {
        parents[table] = parents_of(db, layouts, table, &Vec::from_iter(&asked[table])).await?;
        parents[table].values().flatten().for_each(|(above, key)| _ = asked[*above].insert(key.clone()));
    }
    let roots = Vec::from_iter(&asked[0]);
    let judged = db.fetch_keys(&layouts[0], &roots, Lock::None, due.filter).await?;
    let exempt = due.exempt_among(db, &roots).await?;
    let unmatched = judged.into_iter().filter(|(matches, _)| !matches).map(|(_, key)| key);
    let mut live: HashSet<RowId> = unmatched.chain(exempt).map(|key| (0, key)).collect();
    for (table, keys) in asked.into_iter().enumerate().skip(1) {
        for key in keys {
            if parents[table].get(&key).is_none_or(|own| own.iter().any(|parent| live.contains(parent))) {
                live.insert((table, key));
            }
        }
    }
    Ok(live)
}

/// A problem for each family that has a child in common with a row that is not due.
pub async fn tied_to_live_rows(
    db: &mut Db,
    layouts: &[Layout],
    due: Due<'_>,
    families: &[Family],
) -> DbResult<Vec<Problem>> {
    let mut ties = Vec::new();
    let own: Vec<HashSet<(usize, &Key)>> =
        families.iter().map(|family| family.parts.iter().map(|part| (part.table, &part.key)).collect()).collect();
    for table in (0..layouts.len()).filter(|table| !layouts[*table].other_links.is_empty()) {
        let parents = parents_of(db, layouts, table, &keys_in(families, table)).await?;
        for (family, own) in families.iter().zip(&own) {
            for part in family.parts.iter().filter(|part| part.table == table) {
                let others =
                    parents.get(&part.key).into_iter().flatten().filter(|(above, key)| !own.contains(&(*above, key)));
                ties.extend(others.map(|parent| (family.key(), part, parent.clone())));
            }
        }
    }
    let live = live_among(db, layouts, due, &Vec::from_iter(ties.iter().map(|(_, _, parent)| parent))).await?;
    let show = |table: usize, key: &Key| show_row(db, layouts, table, key);
    let or_else = if due.is_of_one_period { " in the same month or year" } else { "" };
    let mut problems: HashMap<&Key, Problem> = HashMap::default();
    for (root, part, (table, key)) in ties.iter().filter(|(_, _, parent)| live.contains(parent)) {
        problems.entry(root).or_insert_with(|| {
            let detail = format!(
                "its child {} also belongs to {}, which is not due{or_else}",
                show(part.table, &part.key),
                show(*table, key)
            );
            Problem::new(0, root, UnmovedReason::Referenced, detail)
        });
    }
    Ok(problems.into_values().collect())
}

/// Those of `keys` whose parent in another table is archived too.
async fn with_outer_parents(
    moving: &Moving,
    archive: &mut Db,
    child: &Layout,
    keys: &[&Key],
) -> DbResult<HashSet<Key>> {
    let mut waiting = HashSet::default();
    for OuterParent { layout, link } in &child.outer_parents {
        let pairs = archive.fetch_parents(layout, (child, link), keys).await?;
        let notes = archive.copy_notes(&layout.table.slot(), &Vec::from_iter(pairs.iter().map(|pair| &pair.1))).await?;
        let is_archived = |parent: &Key| moving.request.takes_spares || notes.get(parent) != Some(&CopyNote::Spare);
        waiting.extend(pairs.iter().filter(|(_, parent)| is_archived(parent)).map(|(key, _)| key.clone()));
    }
    Ok(waiting)
}

/// For a restore: takes out of each family the children that have a parent elsewhere in the archive.
pub async fn leave_to_later_parents(
    moving: &Moving,
    archive: &mut Db,
    layouts: &[Layout],
    families: &mut [Family],
) -> DbResult<()> {
    for table in 1..layouts.len() {
        let parents = parents_of(archive, layouts, table, &keys_in(families, table)).await?;
        let waiting = with_outer_parents(moving, archive, &layouts[table], &keys_in(families, table)).await?;
        let mut keys = vec![Vec::new(); layouts.len()];
        parents.values().flatten().for_each(|(above, key)| keys[*above].push(key));
        // A spare is not going to come back: production has its row, or has deleted it.
        let notes = spares::notes_on(moving, archive, layouts, &keys).await?;
        let is_spare =
            |(above, key): &RowId| !moving.request.takes_spares && notes[*above].get(key) == Some(&CopyNote::Spare);
        for family in families.iter_mut() {
            let above = family.parts.iter().filter(|part| part.table < table);
            let own: HashSet<RowId> = above.map(|part| (part.table, part.key.clone())).collect();
            let is_ready = |key: &Key| {
                parents.get(key).into_iter().flatten().all(|parent| own.contains(parent) || is_spare(parent))
            };
            family.parts.retain(|part| part.table != table || is_ready(&part.key) && !waiting.contains(&part.key));
        }
    }
    Ok(())
}

/// Takes out the families that have a row in common with an earlier one, and returns their keys.
fn defer_overlapping(families: &mut Vec<Family>) -> Vec<Key> {
    let mut taken: HashSet<RowId> = HashSet::default();
    let overlaps = |family: &mut Family| {
        let rows = Vec::from_iter(family.parts[1..].iter().map(|part| (part.table, part.key.clone())));
        let overlaps = rows.iter().any(|row| taken.contains(row));
        if !overlaps {
            taken.extend(rows);
        }
        overlaps
    };
    families.extract_if(.., overlaps).map(|family| family.key().clone()).collect()
}

/// Leaves the families that can move in one batch. Returns the keys of those that must wait for it, and the problems
/// of those that cannot move.
pub async fn untangle(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    filter: Option<&Filter>,
    families: &mut Vec<Family>,
) -> Result<(Vec<Key>, Vec<Problem>)> {
    let mut problems = Vec::new();
    if !can_share(layouts) {
        return Ok((Vec::new(), problems));
    }
    if moving.request.direction.deletes_from_production() {
        problems = tied_to_live_rows(
            db,
            layouts,
            Due { exemptions: Some(moving), ..Due::under_lock(moving, filter) },
            families,
        )
        .await?;
        let tied: HashSet<&Key> = problems.iter().map(|problem| &problem.key).collect();
        families.retain(|family| !tied.contains(family.key()));
    }
    let deferred = defer_overlapping(families);
    if moving.request.is_restore() {
        leave_to_later_parents(moving, db, layouts, families).await?;
    }
    Ok((deferred, problems))
}
