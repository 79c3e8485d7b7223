//! A table with heirs by inheritance is moved as one that has no key, and one more column, which names each row's heir.

use super::types;
use crate::db::table::HEIR_COLUMN;
use crate::db::{Column, DbError, DbResult, Failure, Field, Kind, Layout, Row, Table, TableName};

/// A column's number has its table's above this many bits.
const COLUMN_BITS: u32 = 16;

fn names_heir(column: &Column) -> bool {
    column.generated && column.name == HEIR_COLUMN
}

/// The expression that reads the field, if it is the heir's name. That is NULL for the table's own rows.
pub(super) fn read(column: &str, field: &Field) -> Option<String> {
    let table = field.column.number.filter(|_| names_heir(&field.column))? >> COLUMN_BITS;
    let alias = column.strip_suffix(&format!("\"{HEIR_COLUMN}\""))?;
    Some(format!(
        "CASE WHEN {alias}tableoid <> {table} THEN (pg_identify_object('pg_class'::regclass, {alias}tableoid, 0)).identity END"
    ))
}

/// The rows by the table that each goes to.
pub(super) fn by_table<'a>(layout: &'a Layout, rows: &[&'a Row]) -> DbResult<Vec<(&'a TableName, Vec<&'a Row>)>> {
    let ordinal = layout.fields.iter().position(|field| names_heir(&field.column));
    let heir_of = |row: &'a Row| ordinal.and_then(|ordinal| row.cell(ordinal));
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| heir_of(row));
    let share = |rows: &[&'a Row]| {
        let Some(heir) = heir_of(rows[0]).map(String::from_utf8_lossy) else {
            return Ok((layout.name(), rows.to_vec()));
        };
        let is_it =
            |name: &&TableName| format!("{}.{}", name.database, name.table).replace('"', "") == heir.replace('"', "");
        let gone = || {
            DbError::new(
                Failure::Data,
                format!("it came from {heir}, which no longer inherits from it; create that again"),
            )
        };
        Ok((layout.table.partitions.iter().find(is_it).ok_or_else(gone)?, rows.to_vec()))
    };
    rows.chunk_by(|a, b| heir_of(a) == heir_of(b)).map(share).collect()
}

pub(super) fn add_heir_column(table: &mut Table) {
    let number = table.columns.first().and_then(|column| column.number).map(|number| number | ((1 << COLUMN_BITS) - 1));
    table.indexes.clear();
    table.columns.push(Column {
        name: HEIR_COLUMN.to_owned(),
        kind: Kind::Text,
        declared: "text".to_owned(),
        nullable: true,
        generated: true,
        number,
        room: types::room("text"),
        ..Column::default()
    });
}
