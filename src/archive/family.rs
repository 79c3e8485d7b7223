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
        for link in layout.links() {
            let mut owners: HashMap<Key, Vec<usize>> = HashMap::new();
            for (ordinal, family) in families.iter().enumerate() {
                for part in family.parts.iter().filter(|part| part.table == link.parent) {
                    let own = owners.entry(part.key.clone()).or_default();
                    own.extend((own.last() != Some(&ordinal)).then_some(ordinal));
                }
            }
            let keys = Vec::from_iter(owners.keys());
            if lock == Lock::All {
                db.lock_referenced_entries(&layouts[link.parent], &link.parent_columns, &keys).await?;
            }
            for (parent, row) in db.fetch_children(&layouts[link.parent], (layout, link), &keys, lock).await? {
                let Some((first, others)) = owners.get(&parent).and_then(|own| own.split_first()) else { continue };
                let part = Part { table, key: layout.key_of(&row), row };
                others.iter().for_each(|ordinal| families[*ordinal].parts.push(part.clone()));
                families[*first].parts.push(part);
            }
        }
    }
    for family in &mut families {
        family.parts[1..].sort_unstable();
        // A row that two links lead to is one row.
        family
            .parts
            .dedup_by(|a, b| !layouts[a.table].other_links.is_empty() && (a.table, &a.key) == (b.table, &b.key));
    }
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
