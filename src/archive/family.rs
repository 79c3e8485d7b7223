//! A row with all its descendants: the unit that leaves or stays whole.

use std::collections::{HashMap, HashSet};

use crate::db::{Db, DbResult, Filter, Key, Layout, Lock, Row};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// Its table's ordinal in the move.
    pub table: usize,
    pub key: Key,
    pub row: Row,
}

/// The root first, then the rest in a fixed order, so that equal families compare equal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Family {
    pub parts: Vec<Part>,
}

impl Family {
    pub fn key(&self) -> &Key {
        &self.parts[0].key
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.row.bytes().len()).sum()
    }
}

pub fn keys_by_table<'a>(tables: usize, parts: impl IntoIterator<Item = &'a Part>) -> Vec<Vec<&'a Key>> {
    let mut keys = vec![Vec::new(); tables];
    parts.into_iter().for_each(|part| keys[part.table].push(&part.key));
    keys
}

/// Reads the descendants of `roots`, parents before children.
pub async fn gather(db: &mut Db, layouts: &[Layout], roots: Vec<Row>, lock: Lock) -> DbResult<Vec<Family>> {
    let alone = |row: Row| Family { parts: vec![Part { table: 0, key: layouts[0].key_of(&row), row }] };
    let mut families: Vec<Family> = roots.into_iter().map(alone).collect();
    for (table, layout) in layouts.iter().enumerate() {
        let Some(link) = &layout.link else { continue };
        let mut owners: HashMap<Key, usize> = HashMap::new();
        for (ordinal, family) in families.iter().enumerate() {
            let parents = family.parts.iter().filter(|part| part.table == link.parent);
            owners.extend(parents.map(|part| (part.key.clone(), ordinal)));
        }
        let keys = Vec::from_iter(owners.keys());
        if lock == Lock::All {
            db.lock_referenced_entries(&layouts[link.parent], &link.parent_columns, &keys).await?;
        }
        for (parent, row) in db.fetch_children(&layouts[link.parent], layout, &keys, lock).await? {
            if let Some(ordinal) = owners.get(&parent) {
                families[*ordinal].parts.push(Part { table, key: layout.key_of(&row), row });
            }
        }
    }
    families.iter_mut().for_each(|family| family.parts[1..].sort_unstable());
    Ok(families)
}

/// The keys of the families that a referrer's row points into.
pub async fn referenced_roots(
    db: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
    are_locked: bool,
) -> DbResult<HashSet<Key>> {
    let mut roots = HashSet::new();
    for (table, layout) in layouts.iter().enumerate().filter(|(_, layout)| !layout.referrers.is_empty()) {
        let mut owners: HashMap<&Key, &Key> = HashMap::new();
        for family in families {
            let parts = family.parts.iter().filter(|part| part.table == table);
            owners.extend(parts.map(|part| (&part.key, family.key())));
        }
        let referenced = db.referenced(layout, &Vec::from_iter(owners.keys().copied()), are_locked).await?;
        roots.extend(referenced.iter().filter_map(|key| owners.get(key)).map(|root| (*root).clone()));
    }
    Ok(roots)
}

/// The families under `keys` that match the filter now, without locks.
pub async fn read_by_key(
    db: &mut Db,
    layouts: &[Layout],
    keys: &[&Key],
    filter: Option<&Filter>,
) -> DbResult<Vec<Family>> {
    let rows = db.fetch(&layouts[0], keys, Lock::None, filter).await?;
    let due = rows.into_iter().filter_map(|(matches, row)| matches.then_some(row));
    gather(db, layouts, due.collect(), Lock::None).await
}
