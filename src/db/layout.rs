//! A table as one end of a move sees it. Both ends list the same fields in the same order, so that
//! their rows compare byte for byte.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Column, Db, Digested, Index, Key, Kind, Reference, Row, SHARD_COLUMN, Table, TableName, UNPRINTABLE};
use crate::model::{clipped, one_line};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Field {
    pub column: Column,
    /// Text travels in production's character set. This names it where the column has another.
    pub travels_in: Option<String>,
    /// The table lacks the column, so it reads as NULL and only a NULL can arrive whole.
    pub absent: bool,
    /// Production has changed the column's type since these rows left, and pads them as it padded those that stayed.
    pub is_retyped: bool,
    /// The column allows no NULL, and a row has one only if it left before the column came. On MySQL it gets the default.
    /// A generated column counts too, if it came later or its archived values were given up.
    pub is_late: bool,
}

impl Field {
    pub fn of(column: &Column) -> Self {
        Self { column: column.clone(), ..Self::default() }
    }

    pub fn is_written(&self) -> bool {
        !self.absent && !self.column.generated
    }
}

/// How a child table's rows name their parent.
#[derive(Debug, Clone, PartialEq)]
pub struct Link {
    /// The parent's place among the move's tables.
    pub parent: usize,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
}

impl Link {
    /// Whether it is this foreign key to the table at `parent`.
    pub fn is(&self, parent: usize, key: &Reference) -> bool {
        let pairs = |columns: &[String], parent_columns: &[String]| -> BTreeSet<[String; 2]> {
            columns
                .iter()
                .zip(parent_columns)
                .map(|(own, parents)| [own.to_lowercase(), parents.to_lowercase()])
                .collect()
        };
        self.parent == parent && pairs(&self.columns, &self.parent_columns) == pairs(&key.columns, &key.parent_columns)
    }
}

/// A table that is not moved, and whose rows keep those that they point at from being due.
#[derive(Debug, Clone)]
pub struct Referrer {
    pub table: Arc<Table>,
    pub reference: Reference,
}

/// The archive of a child's other parent, which a restore does not move.
#[derive(Debug, Clone)]
pub struct OuterParent {
    pub layout: Layout,
    pub link: Link,
}

/// Where a layout's rows are found by runs of ids.
#[derive(Debug, Clone)]
pub struct IdRuns {
    pub partition: Option<String>,
    /// Only a DELETE that cannot wait may go by them: a run also meets a row that is not yet committed.
    pub serve_deletes: bool,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub table: Arc<Table>,
    pub fields: Vec<Field>,
    /// Places in `fields`.
    pub key: Vec<usize>,
    /// Set where the table has no key, so that `key` only finds a row among a few others.
    pub digested: Option<Digested>,
    /// Where it has no key, the table's stored columns that are no fields. Rows with one key can differ in them.
    pub unread: Vec<Column>,
    /// The condition on those of such rows that are meant. Otherwise they are the ones that were written last.
    pub meant: Option<String>,
    /// The index that finds a row by its key.
    pub index: Option<Index>,
    pub link: Option<Link>,
    /// By these a row can have further parents, and so be in several families.
    pub other_links: Vec<Link>,
    /// Foreign keys to this table itself or to a later one. They make no row a child, and only order the rows.
    pub back_links: Vec<Link>,
    pub outer_parents: Vec<OuterParent>,
    pub referrers: Vec<Referrer>,
    /// The indexes whose entries are locked ahead of a delete, which would otherwise wait for them.
    pub claimed: Vec<Index>,
    /// Set only by [`Db::by_id_runs`].
    pub id_runs: Option<IdRuns>,
}

impl Layout {
    /// Lays `table` out by `columns`, which are production's where production has them.
    pub fn new(table: &Table, columns: &[Column], key: &[String], link: Option<Link>) -> Self {
        let field = |wanted: &Column| match table.column(&wanted.name) {
            Some(own) => {
                let differs = own.charset.is_some() && own.charset != wanted.charset;
                Field { travels_in: if differs { wanted.charset.clone() } else { None }, ..Field::of(own) }
            }
            None => Field { absent: true, ..Field::of(wanted) },
        };
        Self {
            table: Arc::new(table.clone()),
            fields: columns.iter().map(field).collect(),
            key: key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect(),
            index: table.index_starting_with(key).cloned(),
            link,
            other_links: Vec::new(),
            back_links: Vec::new(),
            outer_parents: Vec::new(),
            digested: None,
            unread: Vec::new(),
            meant: None,
            referrers: Vec::new(),
            claimed: Vec::new(),
            id_runs: None,
        }
    }

    pub fn without_key(self) -> Self {
        let is_unread = |column: &&Column| {
            !column.generated
                && column.name != SHARD_COLUMN
                && self.ordinals(std::slice::from_ref(&column.name)).is_none()
        };
        let unread = self.table.columns.iter().filter(is_unread).cloned().collect();
        let digested = Digested::new(self.fields.iter().map(|field| &field.column.name).enumerate());
        Self { digested: Some(digested), unread, ..self }
    }

    pub fn is_keyless(&self) -> bool {
        self.digested.is_some()
    }

    /// The places of columns in `fields`, if it has them all.
    pub fn ordinals(&self, names: &[String]) -> Option<Vec<usize>> {
        let ordinal = |name: &String| {
            self.fields.iter().position(|field| field.column.name.to_lowercase() == name.to_lowercase())
        };
        names.iter().map(ordinal).collect()
    }

    pub fn name(&self) -> &TableName {
        &self.table.name
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.link.iter().chain(&self.other_links)
    }

    pub fn key_of(&self, row: &Row) -> Key {
        match &self.digested {
            Some(digested) => digested.key_of(row, &self.key),
            None => Row::from_cells(self.key.iter().map(|ordinal| row.cell(*ordinal))),
        }
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.key.iter().map(|ordinal| &self.fields[*ordinal])
    }

    pub fn is_distributed(&self) -> bool {
        self.table.distribution.is_some()
    }

    /// The distribution column, with its ordinal in the key.
    pub(super) fn distributed_by(&self) -> Option<(usize, &Field)> {
        let name = self.table.distribution.as_ref()?.column.as_ref()?;
        self.key_fields().enumerate().find(|(_, field)| field.column.name == *name)
    }

    /// The same table with only what its key is made from, for look-ups that need no values.
    pub fn keys_only(&self) -> Self {
        if self.is_keyless() {
            return self.clone();
        }
        Self { fields: self.key_fields().cloned().collect(), key: (0..self.key.len()).collect(), ..self.clone() }
    }

    /// The column that a server's error message names.
    pub fn column_in(&self, message: &str) -> Option<String> {
        let named = |name: &&String| {
            [format!("'{name}'"), format!("`{name}` at")].iter().any(|form| message.contains(form))
                || message.ends_with(&format!(".{name}"))
        };
        self.fields.iter().map(|field| &field.column.name).rfind(named).cloned()
    }
}

pub fn tables_of(layouts: &[Layout]) -> Vec<&Table> {
    layouts.iter().map(|layout| &*layout.table).collect()
}

impl Db {
    /// A value for people: text where it is text, otherwise hexadecimal.
    pub fn show(&self, field: &Field, cell: Option<&[u8]>) -> String {
        let Some(content) = cell.map(|cell| self.engine.dialect().content(cell)) else {
            return "NULL".to_owned();
        };
        let content = &content[..content.len().min(4096)];
        let shown = match str::from_utf8(content) {
            Ok(text) if field.column.kind != Kind::Binary || text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                one_line(text)
            }
            _ => format!("0x{}", hex::encode(content)),
        };
        clipped(&shown, 200)
    }

    pub fn show_named<'a>(&self, fields: impl Iterator<Item = &'a Field>, values: &Row) -> String {
        let pairs =
            fields.zip(values.cells()).map(|(field, cell)| format!("{}={}", field.column.name, self.show(field, cell)));
        pairs.collect::<Vec<_>>().join(", ")
    }

    /// The ordinal of the first value in `read`, a row from `layout`, that is not the one in `written`.
    pub fn difference(&self, layout: &Layout, written: &Row, read: &Row) -> Option<usize> {
        if written == read {
            // Two documents that could not be read need not be the same.
            return written.cells().position(|cell| cell == Some(UNPRINTABLE));
        }
        let same = |field: &Field, pair: (Option<&[u8]>, Option<&[u8]>)| match pair {
            (Some(written), Some(read)) => written == read || self.engine.dialect().same_value(field, written, read),
            (None, Some(_)) => field.is_late,
            (written, read) => written == read,
        };
        layout.fields.iter().zip(written.cells().zip(read.cells())).position(|(field, pair)| !same(field, pair))
    }
}
