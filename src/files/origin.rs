//! The tables that stored rows came from, as a manifest and a claim describe them.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{BundleName, Codec, MONTH_FOLDER, Shape, Spelling, StoredColumn, path_part, table_folder};
use crate::db::{
    Column, Digested, Key, Kind, Label, Layout, Link, Pointer, Row, Server, Table, TableName, stand_in_cause,
};
use crate::model::{ColumnFormat, clipped};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DateColumn {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<ColumnFormat>,
    /// The job gave it as the rows' age, and did not merely limit it in a filter. Format 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_age: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredTable {
    pub source: TableName,
    /// Names its folder.
    pub archive: TableName,
    pub ddl: String,
    pub key: Vec<String>,
    /// The table had no key, and `key` is only an index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_keyless: bool,
    pub columns: Vec<StoredColumn>,
    /// The other names whose minimum ages cover its rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kin: Vec<TableName>,
}

/// Where rows came from, and how to read them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub home_id: String,
    pub home: String,
    pub run: i64,
    pub step: usize,
    pub shard: Option<String>,
    pub server: String,
    pub spelling: Spelling,
    /// The rows were copied, and stayed in the source.
    pub kept_in_source: bool,
    pub date: Option<DateColumn>,
    /// The root, then its children.
    pub tables: Vec<StoredTable>,
    /// The foreign keys among them that close a loop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<Pointer>,
    /// A child can have several parents, and lies with only one of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_shared_children: bool,
    /// The source's tables that point at these, and whose rows did not move with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub referrers: Vec<TableName>,
}

/// The columns and the key, for a server that does not print a table's DDL.
fn plain_ddl(table: &Table, key: &[String]) -> String {
    let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let line = |column: &Column| {
        format!("  {} {}{}", quote(&column.name), column.declared, if column.nullable { "" } else { " NOT NULL" })
    };
    let key = table.key().map(|_| format!("  PRIMARY KEY ({})", Vec::from_iter(key.iter().map(quote)).join(", ")));
    let lines = Vec::from_iter(table.columns.iter().map(line).chain(key));
    let name = [&table.name.database, &table.name.table].map(quote).join(".");
    format!("CREATE TABLE {name} (\n{}\n)", lines.join(",\n"))
}

impl StoredTable {
    pub fn of(table: &Table, key: &[String], archive: TableName) -> Self {
        Self {
            source: table.name.clone(),
            archive,
            ddl: if table.definition.starts_with("CREATE") { table.definition.clone() } else { plain_ddl(table, key) },
            key: key.to_vec(),
            is_keyless: table.key().is_none(),
            kin: table.guarded_as(),
            columns: table.columns.iter().map(StoredColumn::of).collect(),
        }
    }

    /// Fails if `row`, which has these columns, lacks a value that could not be read.
    pub fn check_travels(&self, row: &Row) -> Result<()> {
        // Only a label can be unconvertible where text keeps its character set.
        let mut cells = self.columns.iter().zip(row.cells());
        match cells.find_map(|(column, cell)| stand_in_cause(cell, &column.name, Kind::Choice)) {
            Some(cause) => bail!("in a row of {}, {cause}", self.source),
            None => Ok(()),
        }
    }

    /// Lays the live `table` out as the stored rows are, whatever has become of its columns since.
    pub fn layout(&self, table: &Table, key: &[String], link: Option<Link>) -> Result<Layout> {
        let as_stored = |stored: &StoredColumn| match table.column(&stored.name) {
            Some(own) => Column { charset: stored.charset.clone(), ..own.clone() },
            None => Column { name: stored.name.clone(), ..Column::default() },
        };
        let columns: Vec<Column> = self.columns.iter().map(as_stored).collect();
        let spelled: Vec<String> = key.iter().filter_map(|name| Some(table.column(name)?.name.clone())).collect();
        let mut layout = Layout::new(table, &columns, &spelled, link);
        for (field, stored) in layout.fields.iter_mut().zip(&self.columns) {
            field.is_retyped = field.column.declared != stored.declared;
        }
        let columns = key.join(", ");
        ensure!(
            layout.key.len() == key.len(),
            "{} and its files do not both have the key ({columns}); restore older files into a table that has the old key, with --dest-table and --adopt, or take their rows with `export`",
            table.name
        );
        Ok(layout)
    }

    /// The labels of one of its columns.
    pub fn labels_of(&self, column: &str) -> impl Iterator<Item = &Label> {
        self.columns.iter().find(|own| own.name == column).into_iter().flat_map(|own| &own.labels)
    }

    pub fn key_ordinals(&self) -> Vec<usize> {
        self.key.iter().filter_map(|name| self.columns.iter().position(|column| column.name == *name)).collect()
    }
}

impl Origin {
    pub fn spelling_of(server: &Server) -> Spelling {
        match server.kind {
            "SQLite" => Spelling::Sqlite,
            "PostgreSQL" => Spelling::Postgres,
            _ => Spelling::Mysql,
        }
    }

    /// Where a table's share of a Parquet bundle lies, in folders that readers take for partitions.
    pub fn parquet_path(&self, table: usize, bundle: &BundleName) -> String {
        let shard = self.shard.as_ref().map(|name| format!("stowdeck_shard={}/", path_part(name))).unwrap_or_default();
        let folder = table_folder(&self.tables[table].archive);
        format!("{folder}/{shard}{MONTH_FOLDER}{}/{bundle}.parquet", bundle.month())
    }

    pub(super) fn codec(&self, table: usize, column: usize) -> Codec {
        Codec::new(&self.tables[table].columns[column], self.spelling)
    }

    /// Picks the key out of a row of any of the tables.
    pub fn keying(&self) -> impl Fn(usize, &Row) -> Key + Send + Sync + use<> {
        let ordinals: Vec<Vec<usize>> = self.tables.iter().map(StoredTable::key_ordinals).collect();
        let digested = |table: &StoredTable| {
            table.is_keyless.then(|| Digested::new(table.columns.iter().map(|column| &column.name).enumerate()))
        };
        let digested = Vec::from_iter(self.tables.iter().map(digested));
        move |table, row| match &digested[table] {
            Some(digested) => digested.key_of(row, &ordinals[table]),
            None => Key::from_cells(ordinals[table].iter().map(|ordinal| row.cell(*ordinal))),
        }
    }

    /// A key as `tenant=7, id=15`.
    pub fn show_key(&self, table: usize, key: &Key) -> String {
        let pair = |(ordinal, cell): (usize, Option<&[u8]>)| {
            let codec = self.codec(table, ordinal);
            let cell = cell.unwrap_or_default();
            let value = match codec.shape {
                Shape::Binary => format!("0x{}", hex::encode(codec.content(cell))),
                _ => codec.text(cell).into_owned(),
            };
            format!("{}={}", self.tables[table].columns[ordinal].name, clipped(&value, 200))
        };
        self.tables[table].key_ordinals().into_iter().zip(key.cells()).map(pair).collect::<Vec<_>>().join(", ")
    }
}
