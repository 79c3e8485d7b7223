//! A row with all its descendants: the unit that leaves or stays whole.

use std::collections::{HashMap, HashSet};

use crate::db::{Budget, Db, DbResult, Filter, Key, Layout, Lock, Pointer, Pointing, Row};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// Its table's ordinal in the move.
    pub table: usize,
    pub key: Key,
    pub row: Row,
}

/// The root first, then the rest in a fixed order, so that equal families compare equal.
/// Identical rows of a table with no key are one family.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Family {
    pub parts: Vec<Part>,
}

impl Family {
    pub fn key(&self) -> &Key {
        &self.parts[0].key
    }

    /// Its key, once for each of its rows in the root table.
    pub fn root_keys(&self) -> impl Iterator<Item = &Key> {
        self.parts.iter().take_while(|part| part.table == 0).map(|part| &part.key)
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

pub fn pointing<'f>(pointers: &[Pointer], families: impl ExactSizeIterator<Item = &'f Family> + Clone) -> Pointing {
    let count = families.len();
    let rows = families
        .enumerate()
        .flat_map(|(ordinal, family)| family.parts.iter().map(move |part| (ordinal, part.table, &part.row)));
    Pointing::among(pointers, count, rows)
}

/// A family for each root, as yet without its children.
pub fn families_of(layout: &Layout, roots: Vec<Row>) -> Vec<Family> {
    let (mut families, mut ordinals) = (Vec::<Family>::with_capacity(roots.len()), HashMap::new());
    for row in roots {
        let part = Part { table: 0, key: layout.key_of(&row), row };
        let own = layout.is_keyless().then(|| *ordinals.entry(part.key.clone()).or_insert(families.len()));
        match own.and_then(|ordinal| families.get_mut(ordinal)) {
            Some(family) => family.parts.push(part),
            None => families.push(Family { parts: vec![part] }),
        }
    }
    families
}

/// Reads the descendants of `roots`, parents before children. They are incomplete if the budget is overrun.
pub async fn gather(
    db: &mut Db,
    layouts: &[Layout],
    roots: Vec<Row>,
    lock: Lock,
    budget: &mut Budget,
) -> DbResult<Vec<Family>> {
    let mut families = families_of(&layouts[0], roots);
    for (table, layout) in layouts.iter().enumerate() {
        // A row that two links lead to is one row. By each family and key, the link that found it first.
        let mut found_by: HashMap<(usize, Key), usize> = HashMap::new();
        for (nth, link) in layout.links().enumerate() {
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
            for (parent, row) in db.fetch_children(&layouts[link.parent], (layout, link), &keys, lock, budget).await? {
                let Some((first, others)) = owners.get(&parent).and_then(|own| own.split_first()) else { continue };
                let part = Part { table, key: layout.key_of(&row), row };
                let mut add = |ordinal: usize, part: Part| {
                    if layout.other_links.is_empty()
                        || *found_by.entry((ordinal, part.key.clone())).or_insert(nth) == nth
                    {
                        families[ordinal].parts.push(part);
                    }
                };
                others.iter().for_each(|ordinal| add(*ordinal, part.clone()));
                add(*first, part);
            }
            if budget.is_overrun() {
                return Ok(families);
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

/// The root rows under `keys` that match the filter now, without locks.
pub async fn read_roots(db: &mut Db, layout: &Layout, keys: &[&Key], filter: Option<&Filter>) -> DbResult<Vec<Row>> {
    let rows = db.fetch(layout, keys, Lock::None, filter).await?;
    Ok(rows.into_iter().filter_map(|(matches, row)| matches.then_some(row)).collect())
}

/// Their families.
pub async fn read_by_key(
    db: &mut Db,
    layouts: &[Layout],
    keys: &[&Key],
    filter: Option<&Filter>,
) -> DbResult<Vec<Family>> {
    let roots = read_roots(db, &layouts[0], keys, filter).await?;
    gather(db, layouts, roots, Lock::None, &mut { Budget::UNLIMITED }).await
}
