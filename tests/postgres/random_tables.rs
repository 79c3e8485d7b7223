//! Random tables of every column type go through archive and restore, and keep their bytes.

use super::column_types::random_tables;

#[test]
fn every_column_type_keeps_its_bytes() {
    for (ends, sql, batch_rows) in random_tables(8) {
        ends.scene(&sql).round_trip(&format!("--batch-rows {batch_rows}"));
    }
}
