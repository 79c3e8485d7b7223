//! The value that a table's rows were given in a column that came after them: its constant default.

use super::Flavor;
use super::dialect::MySqlDialect;
use super::session::{MySql, Record};
use super::types::base_type;
use super::values::{self, ZERO_DATE};
use crate::db::{Column, DbResult, Dialect, Field, Kind, Row, Table};

/// As the catalog's `row` shows it.
pub fn listed(row: &Record, default: Option<&str>, column: &Column, dialect: &MySqlDialect) -> Option<String> {
    let Some(default) = default else {
        return match (column.nullable || column.generated, column.kind) {
            (true, _) => None,
            (_, Kind::Integer | Kind::Decimal | Kind::Float) => Some("0".to_owned()),
            _ => matches!(row.text("data_type"), "char" | "varchar").then(|| "''".to_owned()),
        };
    };
    let is_number = default.parse::<f64>().is_ok() || base_type(column) == "bit" && default.starts_with("b'");
    if dialect.flavor == Flavor::MariaDb {
        return (is_number || ["'", "x'", "X'"].iter().any(|start| default.starts_with(start)))
            .then(|| default.to_owned());
    }
    if row.text("extra").to_lowercase().contains("default_generated") {
        // A TEXT, BLOB or JSON column can have a constant only as an expression, which shows as _utf8mb4\'text\'.
        let (introducer, text) = default.strip_suffix("\\'")?.split_once("\\'")?;
        let is_introducer = introducer.strip_prefix('_')?.bytes().all(|byte| byte.is_ascii_alphanumeric());
        return (is_introducer && text.is_ascii() && !text.contains('\\')).then(|| dialect.text(text));
    }
    match column.kind {
        _ if default.to_lowercase().starts_with("current_timestamp") => None,
        Kind::Binary if default.is_empty() || default == "0x" => Some("''".to_owned()),
        Kind::Binary if default.starts_with("0x") => Some(default.to_owned()),
        Kind::Integer | Kind::Binary => is_number.then(|| default.to_owned()),
        _ => Some(dialect.text(default)),
    }
}

/// The catalog shows six digits of a FLOAT, `?` for what three bytes of UTF-8 cannot hold, and an instant in some zone.
/// MySQL's ends bytes at the first zero.
fn may_be_misspelled(column: &Column, listed: &str, flavor: Flavor) -> bool {
    match column.kind {
        Kind::Binary if flavor == Flavor::MySql => true,
        Kind::Float => base_type(column) == "float" && listed.trim_matches(['\'', '0', '.']).len() > 1,
        Kind::Timestamp => !listed.contains(ZERO_DATE),
        Kind::Text | Kind::Binary => listed.contains('?') || column.kind == Kind::Binary && !listed.is_ascii(),
        _ => false,
    }
}

impl MySql {
    pub(super) async fn read_exact_backfills(&mut self, table: &mut Table) -> DbResult<()> {
        let from = self.dialect.table(&table.name);
        for column in table.columns.iter_mut().filter(|_| self.dialect.flavor != Flavor::TiDb).collect::<Vec<_>>() {
            if !column
                .backfill
                .as_ref()
                .is_some_and(|listed| column.has_default && may_be_misspelled(column, listed, self.dialect.flavor))
            {
                continue;
            }
            let field = Field::of(column);
            let value = values::read(&format!("DEFAULT(t.{})", self.dialect.quote(&column.name)), &field);
            // Without a row, DEFAULT() gives NULL for a column that allows none.
            let rows =
                if column.nullable { format!("(SELECT 1) one LEFT JOIN {from} t ON 0") } else { format!("{from} t") };
            let mut exact = Row::default();
            // MySQL gives it beside the count of an empty table too.
            for count in ["", ", count(*)"] {
                let mut is_empty = true;
                let mut keep = |cells: &[Option<&[u8]>]| {
                    is_empty = false;
                    cells[0].into_iter().for_each(|cell| values::decode(&field, cell, &mut exact))
                };
                match self
                    .run_within(self.deadline, format!("SELECT {value}{count} FROM {rows} LIMIT 1"), &mut keep)
                    .await
                {
                    Err(error) if error.may_pass() => return Err(error),
                    Ok(_) if is_empty => {}
                    // After an error, the account may not read the table, or the default is an expression.
                    _ => break,
                }
            }
            if let Some(Some(value)) = exact.cells().next() {
                column.backfill = Some(self.dialect.literal(&field, value));
            }
        }
        Ok(())
    }
}
