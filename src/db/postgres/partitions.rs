//! A table whose partitions or heirs have indexes of their own.

use super::catalog::{INDEX_PARTS, about, indexes};
use super::session::Postgres;
use crate::db::{DbResult, Index, Table};

/// Reading a smaller table whole for each batch costs little.
const SMALL_BYTES: u64 = 1 << 20;

impl Postgres {
    /// Adds the indexes that every big table with its rows has. None is unique across them.
    pub(super) async fn add_common_indexes(&mut self, table: &mut Table) -> DbResult<()> {
        let about = about(&table.name);
        let big = format!("{about}SELECT oid FROM tree WHERE pg_relation_size(oid) > {SMALL_BYTES}");
        let big = self.records(&big).await?;
        let parts = self.records(&format!("{about}{}", INDEX_PARTS.replace("FROM root", "FROM tree"))).await?;
        let by_table = parts.chunk_by(|a, b| a.text("owner") == b.text("owner"));
        let by_table = Vec::from_iter(by_table.map(|parts| (parts[0].text("owner"), indexes(parts))));
        for index in by_table.iter().flat_map(|(_, own)| own) {
            let has_it = |own: &[Index]| own.iter().any(|other| other.parts.starts_with(&index.parts));
            let is_in = |oid: &str| by_table.iter().any(|(owner, own)| *owner == oid && has_it(own));
            if !has_it(&table.indexes) && big.iter().all(|one| is_in(one.text("oid"))) {
                table.indexes.push(Index { primary: false, unique: false, ..index.clone() });
            }
        }
        Ok(())
    }
}
