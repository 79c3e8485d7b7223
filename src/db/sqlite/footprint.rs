//! The share of a SQLite file that a table takes.

use super::Sqlite;
use super::dialect::SqliteDialect;
use crate::db::{DbResult, Dialect, TableName};
use crate::model::Footprint;

impl Sqlite {
    pub(super) async fn measure(&mut self, name: &TableName) -> DbResult<Footprint> {
        let size = |kind: &str| {
            format!(
                "(SELECT sum((SELECT pgsize FROM dbstat('main', 1) d WHERE d.name = s.name))
                  FROM sqlite_schema s WHERE type = '{kind}' AND tbl_name = {})",
                SqliteDialect.text(&name.table)
            )
        };
        let sql = format!(
            "SELECT {}, {}, freelist_count * page_size, page_count * page_size
             FROM pragma_freelist_count, pragma_page_count, pragma_page_size",
            size("table"),
            size("index")
        );
        let sizes = self.texts(sql).await?.concat();
        let [data_bytes, index_bytes, free_bytes, file_bytes]: [u64; 4] =
            std::array::from_fn(|ordinal| sizes.get(ordinal).and_then(|size| size.parse().ok()).unwrap_or(0));
        Ok(Footprint {
            table: name.to_string(),
            data_bytes,
            index_bytes,
            free_bytes,
            neighbour_bytes: file_bytes.saturating_sub(data_bytes + index_bytes + free_bytes),
            rebuild: Some("VACUUM".to_owned()),
            ..Footprint::default()
        })
    }
}
