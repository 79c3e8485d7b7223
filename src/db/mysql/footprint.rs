//! The disk that a table takes, and what the binlog keeps of its deleted rows.

use super::Flavor;
use super::session::MySql;
use crate::db::{DbResult, Dialect, TableName};
use crate::model::{Footprint, Logged};

impl MySql {
    pub(super) async fn measure(&mut self, name: &TableName) -> DbResult<Footprint> {
        let this = self.catalog_row("table_schema", "table_name", name);
        let sql =
            format!("SELECT engine, data_length, index_length, data_free FROM information_schema.tables WHERE {this}");
        let sizes = self.record(sql).await?;
        let image = self.record("SHOW VARIABLES LIKE 'binlog_row_image'".to_owned()).await?;
        // MIXED logs rows too, under READ COMMITTED.
        let logs_rows = self.variables.text("log_bin") == "ON" && self.variables.text("binlog_format") != "STATEMENT";
        // TiDB and RocksDB compact by themselves.
        let shrinks_by_rebuild =
            self.dialect.flavor != Flavor::TiDb && sizes.text("engine").eq_ignore_ascii_case("innodb");
        Ok(Footprint {
            table: name.to_string(),
            data_bytes: sizes.number("data_length"),
            index_bytes: sizes.number("index_length"),
            free_bytes: sizes.number("data_free"),
            neighbour_bytes: 0,
            logged: match (logs_rows, image.text("value")) {
                (false, _) => Logged::Nothing,
                (true, "MINIMAL") => Logged::Keys,
                (true, _) => Logged::Rows,
            },
            // The two clauses make the server refuse, rather than block writes.
            rebuild: shrinks_by_rebuild
                .then(|| format!("ALTER TABLE {} FORCE, ALGORITHM=INPLACE, LOCK=NONE", self.dialect.table(name))),
        })
    }
}
