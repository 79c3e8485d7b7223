//! How each kind of server spells things.

use super::{Column, Cutoff, DbResult, Field, Index, Layout, Row, Sample, Table, TableName};
use crate::model::{Syntax, backticked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    None,
    /// Leave out rows that others have locked, where the server can.
    SkipBusy,
    /// Fail with `Busy`, at once where the server can, rather than miss a row.
    All,
    /// The same, but others may hold it too if the dialect `shares_locks`.
    Shared,
}

pub trait Dialect: Send + Sync {
    fn quote(&self, name: &str) -> String {
        backticked(name)
    }

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.database), self.quote(&name.table))
    }

    fn syntax(&self) -> Syntax;
    fn begin(&self) -> &'static str;
    fn lock(&self, lock: Lock) -> &'static str;
    /// Whether two transactions can write at once while both hold a [`Lock::Shared`].
    fn shares_locks(&self) -> bool;
    /// Whether a lock is on the index entries that a statement passes, and not on the rows that it returns.
    fn locks_index_entries(&self) -> bool {
        false
    }
    fn using(&self, index: &Index) -> String;
    /// It locks no row but those that `condition` names by their primary keys.
    fn delete_notes(&self, table: &TableName, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.table(table))
    }
    /// A true condition, starting with AND, that keeps the planner from reading all of `index` instead of a range.
    fn forbid_scan(&self, table: &Table, index: &Index, alias: &str) -> String;
    /// Whether the planner needs `a >= x` beside `a > x OR (a = x AND b > y)` to seek.
    fn seeks_by_plain_bounds(&self) -> bool;
    /// `(a, b) operator (x, y)`, for a planner that seeks by that and not by the same spelled with ORs.
    fn compare_rows(&self, _values: &[(&Field, &[u8])], _operator: &str) -> Option<String> {
        None
    }
    /// What follows `(a, b) IN` for a list of tuples, where the planner seeks by one for these fields.
    fn tuple_list(&self, _fields: &[&Field], _tuples: &str) -> Option<String> {
        None
    }
    /// Whether the planner still seeks by the last key column when that is tested by ranges joined with OR.
    fn seeks_by_several_ranges(&self) -> bool {
        true
    }
    /// Whether the planner keeps to the index for several ranges under a LIMIT, and reads no further than that.
    fn stops_ranges_at_limit(&self) -> bool {
        false
    }
    /// Whether a table can gain no trigger, and no foreign key to it, while its definition is held.
    fn holds_attachments(&self) -> bool {
        false
    }
    /// Whether an instant is read through the session's local time, in a zone whose clocks repeat an hour.
    fn blurs_repeated_hour(&self) -> bool {
        false
    }
    fn nulls_sort_last(&self) -> bool {
        false
    }
    /// Whether every index orders the rows that tie in it by the table's key.
    fn indexes_end_with_key(&self) -> bool {
        true
    }
    /// Whether a delete sets off the foreign keys that point at its table, whatever the session asks.
    fn always_follows_foreign_keys(&self) -> bool {
        false
    }
    /// A layout's table as a statement's FROM names it.
    fn table_of(&self, layout: &Layout) -> String {
        let partition = layout.id_runs.as_ref().and_then(|runs| runs.partition.as_ref());
        let partition = partition.map(|name| format!(" PARTITION ({})", self.quote(name)));
        self.table(layout.name()) + &partition.unwrap_or_default()
    }
    /// How many terms a list of keys may have before the planner stops using the index.
    fn terms_per_statement(&self) -> usize;
    fn text(&self, text: &str) -> String;
    /// Makes a SELECT join its tables in the order written.
    fn in_written_order(&self, select: String) -> String;

    /// The expression that reads a field exactly. `column` is its name as the statement spells it.
    fn read(&self, column: &str, field: &Field) -> String;
    /// Adds what that expression returned to a row, in a form that no server or setting changes.
    fn decode(&self, field: &Field, cell: &[u8], row: &mut Row);
    fn literal(&self, field: &Field, value: &[u8]) -> String;
    /// The value for an INSERT or an UPDATE on this connection.
    fn assigned(&self, field: &Field, value: &[u8]) -> String {
        self.literal(field, value)
    }
    /// `operator` is `=`, `<` or `>`, and also `<=` or `>=` for a dialect that seeks by plain bounds.
    fn compare(&self, column: &str, field: &Field, operator: &str, value: &[u8]) -> String;
    /// Whether `=` on this field is plain enough for an IN list.
    fn can_list(&self, field: &Field) -> bool;
    /// Whether the session takes no literal for a date that no calendar has.
    fn rejects_odd_dates(&self) -> bool {
        false
    }
    /// Whether a number or a time that is compared with a date column becomes a date only if it is a constant.
    fn takes_constants_for_dates(&self) -> bool {
        false
    }
    /// The field as an index orders it.
    fn in_index_order(&self, column: &Column) -> Field;
    /// A value without its type tag.
    fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8];
    /// Whether a value that was read back from `field` is the one that was written.
    fn same_value(&self, field: &Field, written: &[u8], read: &[u8]) -> bool;

    fn inserts(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>>;
    fn delete(&self, layout: &Layout, condition: &str) -> String;
    /// An expression whose text tells a locked row from every row that differs from it, in a table with no key.
    fn row_address(&self, layout: &Layout) -> String;
    /// A number that is lowest for the row that was written last. The default suits a server whose index has that
    /// row last among its ties.
    fn row_age(&self) -> &'static str {
        "0"
    }
    /// The condition that a date column is before the cutoff, and is neither NULL nor zero.
    fn before(&self, column: &Column, cutoff: &Cutoff) -> String;
    fn create_marker_table(&self, name: &TableName) -> String;
    fn add_look_up_index(&self, table: &TableName, columns: &[Column]) -> String {
        self.add_index(table, &columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>(), false)
    }
    /// A table of awkward values, for `selftest`.
    fn sample(&self) -> Sample;
    fn add_index(&self, table: &TableName, columns: &[String], unique: bool) -> String;

    /// `rows` as a derived table whose columns compare as those of `table` do, with each row's ordinal under
    /// [`PLACE`](super::judging::PLACE). The first text is statements that must run before.
    fn rows_as_table(&self, table: &Table, fields: &[Field], rows: &[Row]) -> (String, String);
    /// What a script of this dialect's INSERTs must start with, for a client to load it exactly.
    fn script_settings(&self) -> String;

    /// Whether every value of `from` fits in `to`.
    fn fits(&self, from: &Column, to: &Column) -> bool;
    /// Whether an archive's column that is `from` is changed to follow a source's that has become `to`.
    fn widens(&self, from: &Column, to: &Column) -> bool;
    /// Whether a value that was archived from the type `was` would arrive in `now` as another than the server made of
    /// such a value when it changed the column.
    fn converts_otherwise(&self, _was: &str, _now: &Column) -> bool {
        false
    }
    /// Whether values that differ in `from` also compare as different in `to`.
    fn tells_apart(&self, from: &Column, to: &Column) -> bool;
    /// Whether `=` between the two finds the rows that a foreign key's cascade would.
    fn joins_as_a_key(&self, _parent: &Column, _child: &Column) -> bool {
        true
    }
    /// Whether a foreign key links some unusual values that such a join does not.
    fn may_miss_odd_children(&self, _parent: &Column, _child: &Column) -> bool {
        false
    }
}
