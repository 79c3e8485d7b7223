//! Compares families from files with what production has now.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::archive::recovery::Standing;
use crate::archive::{End, Family, Part, keys_by_table};
use crate::db::{Key, Layout, Lock, Row, TableName};
use crate::files::Origin;

pub fn family_of(layouts: &[Layout], rows: Vec<(usize, Row)>) -> Family {
    Family {
        parts: rows.into_iter().map(|(table, row)| Part { table, key: layouts[table].key_of(&row), row }).collect(),
    }
}

/// Lays production's tables out as the stored rows are.
pub async fn adopt_layouts(
    production: &mut End,
    origin: &Origin,
    names: impl Iterator<Item = &TableName>,
) -> Result<()> {
    production.layouts.clear();
    for (stored, name) in origin.tables.iter().zip(names) {
        let table = production.db.engine.describe(name).await?;
        let table = table
            .with_context(|| format!("cannot recover an interrupted run, because {name} is gone; pass --takeover"))?;
        let layout = stored.layout(&table, &stored.key, None)?;
        production.layouts.push(if stored.is_keyless { layout.without_key() } else { layout });
    }
    Ok(())
}

pub async fn standings(production: &mut End, families: &[&Family], lock: Lock) -> Result<Vec<Standing>> {
    let mut found: Vec<HashMap<Key, Row>> = Vec::new();
    let keys = keys_by_table(production.layouts.len(), families.iter().flat_map(|family| &family.parts));
    for (layout, keys) in production.layouts.iter().zip(keys) {
        let rows = production.db.fetch(layout, &keys, lock, None).await?;
        found.push(rows.into_iter().map(|(_, row)| (layout.key_of(&row), row)).collect());
    }
    let live = |part: &Part| found[part.table].get(&part.key);
    let is_equal = |part: &Part| {
        live(part)
            .is_some_and(|row| production.db.difference(&production.layouts[part.table], &part.row, row).is_none())
    };
    let standing = |family: &&Family| match live(&family.parts[0]) {
        Some(_) if family.parts.iter().all(is_equal) => Standing::Equal,
        Some(_) => Standing::Present,
        None if family.parts.iter().any(|part| live(part).is_some()) => Standing::Orphaned,
        None => Standing::Absent,
    };
    Ok(families.iter().map(standing).collect())
}
