//! The tables that hold partitions which a run has set aside.

use crate::db::{ASIDE_PREFIX, Db, DbResult, Table, TableName};
use crate::model::fingerprint;

/// How the names of the tables that a table's partitions are set aside as start.
pub fn aside_stem(table: &TableName) -> String {
    format!("{ASIDE_PREFIX}{}_", &fingerprint(&table.to_string())[..10])
}

/// The tables that hold partitions of `table` which any home has set aside.
pub async fn asides_of(db: &mut Db, table: &Table) -> DbResult<Vec<TableName>> {
    let mut databases = Vec::from_iter([&table.name].into_iter().chain(&table.partitions).map(|name| &name.database));
    databases.sort_unstable();
    databases.dedup();
    let (stem, mut found) = (aside_stem(&table.name), Vec::new());
    for database in databases {
        found.extend(
            db.engine.table_names(Some(database)).await?.into_iter().filter(|name| name.table.starts_with(&stem)),
        );
    }
    Ok(found)
}
