//! Rows that point at rows of their own table, or of a child table: chains, trees and cycles.
//!
//! Such a foreign key takes no row along. It only holds one back: a row leaves production with or after all that point
//! at it, and comes back with or after all that it points at.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::shared::{RowId, parents_of, show_row};
use super::{Moving, Problem, spares};
use crate::archive::{Family, gather, read_roots};
use crate::db::{Budget, CopyNote, Db, DbResult, Filter, Key, Layout, Link, Lock, back_links};
use crate::model::UnmovedReason;

/// Beyond a batch's own rows. One row that stays is enough to hold another back, so the rest need not be read.
const MOST_NEIGHBOURS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toward {
    /// The rows that must move first.
    Holders,
    /// The rows that wait for these.
    Held,
}

/// Each row that a back link joins to one of `families`, with that family's ordinal.
async fn neighbours(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
    toward: Toward,
    are_locked: bool,
) -> DbResult<Vec<(usize, RowId)>> {
    let wants_pointers = (toward == Toward::Holders) != moving.request.is_restore();
    // Under REPEATABLE READ only a locking read sees the latest rows.
    let lock = if are_locked && db.engine.dialect().locks_index_entries() { Lock::Shared } else { Lock::None };
    let own_rows: usize = families.iter().map(|family| family.parts.len()).sum();
    let mut found = Vec::new();
    for (table, link) in back_links(layouts) {
        let (near, far, link) = match wants_pointers {
            true => (link.parent, table, link.clone()),
            false => (
                table,
                link.parent,
                Link { parent: table, columns: link.parent_columns.clone(), parent_columns: link.columns.clone() },
            ),
        };
        let mut owners: HashMap<&Key, usize> = HashMap::default();
        for (ordinal, family) in families.iter().enumerate() {
            owners.extend(family.parts.iter().filter(|part| part.table == near).map(|part| (&part.key, ordinal)));
        }
        let (keys, far_layout) = (Vec::from_iter(owners.keys().copied()), layouts[far].keys_only());
        if are_locked {
            db.lock_referenced_entries(&layouts[near], &link.parent_columns, &keys).await?;
        }
        let mut groups = vec![&keys[..]];
        while let Some(group) = groups.pop() {
            let mut budget = Budget { rows: own_rows + MOST_NEIGHBOURS, ..Budget::UNLIMITED };
            let joined = db.fetch_children(&layouts[near], (&far_layout, &link), group, lock, &mut budget).await?;
            if budget.is_overrun() && group.len() > 1 {
                groups.extend(group.chunks(group.len().div_ceil(2)));
                continue;
            }
            found.extend(
                joined.iter().filter_map(|(key, row)| Some((*owners.get(key)?, (far, far_layout.key_of(row))))),
            );
        }
    }
    Ok(found)
}

fn rows_of<'f>(families: &[&'f Family]) -> HashMap<(usize, &'f Key), usize> {
    let rows = |(ordinal, family): (usize, &&'f Family)| {
        family.parts.iter().map(move |part| ((part.table, &part.key), ordinal))
    };
    families.iter().enumerate().flat_map(rows).collect()
}

/// The families that cannot move with the others, each by its ordinal and with a row that holds it back.
pub async fn held(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
    are_locked: bool,
) -> DbResult<HashMap<usize, RowId>> {
    let owners = rows_of(families);
    let (mut waiting, mut outside) = (vec![Vec::new(); families.len()], VecDeque::new());
    for (ordinal, holder) in neighbours(moving, db, layouts, families, Toward::Holders, are_locked).await? {
        match owners.get(&(holder.0, &holder.1)) {
            Some(owner) => waiting[*owner].push((ordinal, holder)),
            None => outside.push_back((ordinal, holder)),
        }
    }
    // A spare is not going to come back: production has its row, or has deleted it.
    if moving.request.is_restore() && !moving.request.takes_spares {
        let holders = Vec::from_iter(outside.iter().map(|(_, holder)| holder.clone()));
        let mut keys = vec![Vec::new(); layouts.len()];
        holders.iter().for_each(|(table, key)| keys[*table].push(key));
        let notes = spares::notes_on(moving, db, layouts, &keys).await?;
        outside.retain(|(_, (table, key))| notes[*table].get(key) != Some(&CopyNote::Spare));
    }
    let mut held = HashMap::default();
    while let Some((ordinal, holder)) = outside.pop_front() {
        held.entry(ordinal).or_insert(holder);
        outside.extend(std::mem::take(&mut waiting[ordinal]));
    }
    Ok(held)
}

/// Takes out the families that are held back, and says by what.
pub async fn drop_held(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    families: &mut Vec<Family>,
) -> DbResult<Vec<Problem>> {
    let held = held(moving, db, layouts, &Vec::from_iter(&*families), false).await?;
    let problem = |(ordinal, (table, key)): (&usize, &RowId)| {
        let holder = show_row(db, layouts, *table, key);
        let detail = match moving.request.is_restore() {
            true => format!("it points at {holder}, which is still in the archive; restore that too"),
            false => format!("{holder} points at it, and is not moved"),
        };
        Problem::new(0, families[*ordinal].key(), UnmovedReason::Referenced, detail)
    };
    let problems = held.iter().map(problem).collect();
    let mut ordinals = 0..;
    families.retain(|_| ordinals.next().is_some_and(|ordinal| !held.contains_key(&ordinal)));
    Ok(problems)
}

/// The keys of the other families that back links join to these.
pub async fn roots_beside(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    families: &[Family],
    toward: Toward,
) -> DbResult<Vec<Key>> {
    let families = Vec::from_iter(families);
    let own = rows_of(&families);
    let mut keys: Vec<HashSet<Key>> = vec![HashSet::default(); layouts.len()];
    for (_, (table, key)) in neighbours(moving, db, layouts, &families, toward, false).await? {
        if !own.contains_key(&(table, &key)) {
            keys[table].insert(key);
        }
    }
    for table in (1..layouts.len()).rev() {
        let parents = parents_of(db, layouts, table, &Vec::from_iter(&keys[table])).await?;
        parents.into_values().flatten().for_each(|(above, key)| _ = keys[above].insert(key));
    }
    Ok(keys.swap_remove(0).into_iter().collect())
}

/// How far a batch may grow along back links.
pub struct Growth {
    pub toward: Toward,
    pub families: usize,
    pub steps: usize,
    pub budget: Budget,
}

/// Adds the due families that lie next to these, and next to those. Returns their keys.
pub async fn grow(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    filter: Option<&Filter>,
    families: &mut Vec<Family>,
    mut growth: Growth,
) -> DbResult<HashSet<Key>> {
    let mut seen: HashSet<Key> = families.iter().map(|family| family.key().clone()).collect();
    let (given, mut newest) = (families.len(), 0);
    let mut bytes: usize = families.iter().map(Family::bytes).sum();
    for _ in 0..growth.steps {
        if newest == families.len() || families.len() >= growth.families || bytes >= growth.budget.bytes {
            break;
        }
        let mut keys = roots_beside(moving, db, layouts, &families[newest..], growth.toward).await?;
        keys.retain(|key| seen.insert(key.clone()));
        keys.truncate(growth.families - families.len());
        newest = families.len();
        let roots = read_roots(db, &layouts[0], &Vec::from_iter(&keys), filter).await?;
        let next = gather(db, layouts, roots, Lock::None, &mut growth.budget).await?;
        if !growth.budget.is_overrun() {
            bytes += next.iter().map(Family::bytes).sum::<usize>();
            families.extend(next);
        }
    }
    Ok(families[given..].iter().map(|family| family.key().clone()).collect())
}
