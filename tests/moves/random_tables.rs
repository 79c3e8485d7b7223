//! Random tables of every column type go through archive and restore, and keep their bytes.

use crate::column_types::random_tables;
use crate::scene::Ends;

fn every_column_type_keeps_its_bytes(ends: Ends) {
    for (sql, batch_rows) in random_tables(ends, 5) {
        ends.scene(&sql).round_trip(&format!("--batch-rows {batch_rows}"));
    }
}

scenarios!([mariadb, mysql84, mysql84_to_mariadb, mariadb_to_mysql84, sqlite]: [every_column_type_keeps_its_bytes]);
