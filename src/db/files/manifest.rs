//! The record of one published bundle: all that is needed to list, check and restore it without the home.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::bundle::BundleReader;
use super::dating::DateColumn;
use super::shape::{Codec, Shape, Spelling, StoredColumn};
use super::storage::Storage;
use crate::db::{Column, Key, Layout, Link, Row, Server, Table, TableName};
use crate::model::files::FileFormat;
use crate::model::moment::Moment;
use crate::model::text::clipped;

/// Holds all but the data. Spark and Hive pass over a name that starts with an underscore.
const RECORDS: &str = "_stowdeck";
const MONTH_FOLDER: &str = "stowdeck_month=";
/// Besides what a path cannot hold: what readers take for a pattern or a partition.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b'/').add(b'\\').add(b'%').add(b'.').add(b'=').add(b'*').add(b'?').add(b'[').add(b']').add(b':');

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredTable {
    pub source: TableName,
    /// Names its folder.
    pub archive: TableName,
    pub ddl: String,
    pub key: Vec<String>,
    pub columns: Vec<StoredColumn>,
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
}

/// One table's share of a bundle: a Parquet file, or the lines that were appended to a text file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub offset: u64,
    pub bytes: u64,
    pub sha256: String,
    pub rows: u64,
    /// The lowest and the highest.
    pub keys: Option<[String; 2]>,
    /// The keys of root rows that may still be in the source, or that something else deleted.
    pub in_doubt: Vec<String>,
    /// Its first line is the columns' names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub header: bool,
    /// The statement that reads a text file back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub format: FileFormat,
    pub archived_at: Moment,
    /// The oldest and the newest root row's. Null unless every row has one.
    pub dates: Option<[String; 2]>,
    /// One for each of the origin's tables.
    pub files: Vec<DataFile>,
    pub origin: Origin,
}

/// As in `2026-01_run12_0a1b2c3d4e5f-7`. It says enough to pass over most manifests without reading them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleName(String);

impl BundleName {
    pub fn new(month: Option<&str>, run: i64, unique: &str) -> Self {
        Self(format!("{}_run{run}_{unique}", month.unwrap_or("none")))
    }

    /// The bundle that a file describes or belongs to.
    pub fn of_file(name: &str) -> Self {
        let file = name.rsplit('/').next().unwrap_or_default();
        Self(file.rsplit_once('.').map_or(file, |(stem, _)| stem).to_owned())
    }

    pub fn month(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }

    pub fn is_of_run(&self, run: i64) -> bool {
        self.0.contains(&format!("_run{run}_"))
    }

    /// What every rewrite of a bundle has in common.
    pub fn lineage(&self) -> &str {
        self.0.split_once("_r_").map_or(&self.0, |(first, _)| first)
    }

    pub fn rewritten(&self, unique: &str) -> Self {
        Self(format!("{}_r_{unique}", self.lineage()))
    }
}

impl std::fmt::Display for BundleName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// Whether readers would take a file for one that stowdeck published.
pub fn looks_published(name: &str) -> bool {
    name.ends_with(".parquet") && name.rsplit('/').nth(1).is_some_and(|folder| folder.starts_with(MONTH_FOLDER))
}

pub fn checksum(content: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, content))
}

fn path_part(text: &str) -> String {
    let escaped = |character: char| match character.is_ascii() {
        true => utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED).to_string(),
        false => character.to_string(),
    };
    let text: String = text.chars().map(escaped).collect();
    text.strip_prefix('_').map_or_else(|| text.clone(), |rest| format!("%5F{rest}"))
}

pub fn table_folder(name: &TableName) -> String {
    format!("{}/{}", path_part(&name.database), path_part(&name.table))
}

/// The folder of one root table's `manifest` and `staged` folders, or else of every table's.
pub fn records_of(name: Option<&TableName>) -> String {
    name.map_or(RECORDS.to_owned(), |name| format!("{RECORDS}/{}", table_folder(name)))
}

/// The columns and the key, for a server that does not print a table's DDL.
fn plain_ddl(table: &Table, key: &[String]) -> String {
    let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let line = |column: &Column| {
        format!("  {} {}{},\n", quote(&column.name), column.declared, if column.nullable { "" } else { " NOT NULL" })
    };
    let (columns, key) = (String::from_iter(table.columns.iter().map(line)), Vec::from_iter(key.iter().map(quote)));
    let name = [&table.name.database, &table.name.table].map(quote).join(".");
    format!("CREATE TABLE {name} (\n{columns}  PRIMARY KEY ({})\n)", key.join(", "))
}

impl StoredTable {
    pub fn of(table: &Table, key: &[String], archive: TableName) -> Self {
        Self {
            source: table.name.clone(),
            archive,
            ddl: if table.definition.starts_with("CREATE") { table.definition.clone() } else { plain_ddl(table, key) },
            key: key.to_vec(),
            columns: table.columns.iter().map(StoredColumn::of).collect(),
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
        let layout = Layout::new(table, &columns, &spelled, link);
        ensure!(
            layout.key.len() == key.len(),
            "{} and its files do not both have the key ({})",
            table.name,
            key.join(", ")
        );
        Ok(layout)
    }

    pub fn key_places(&self) -> Vec<usize> {
        self.key.iter().filter_map(|name| self.columns.iter().position(|column| column.name == *name)).collect()
    }
}

impl Origin {
    pub fn spelling_of(server: &Server) -> Spelling {
        match server.family {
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
        let places: Vec<Vec<usize>> = self.tables.iter().map(StoredTable::key_places).collect();
        move |table, row| Key::from_cells(places[table].iter().map(|place| row.cell(*place)))
    }

    /// A key as `tenant=7, id=15`.
    pub fn show_key(&self, table: usize, key: &Key) -> String {
        let pair = |(place, cell): (usize, Option<&[u8]>)| {
            let (codec, cell) = (self.codec(table, place), cell.unwrap_or_default());
            let value = match codec.shape {
                Shape::Binary => format!("0x{}", hex::encode(codec.content(cell))),
                _ => codec.text(cell).into_owned(),
            };
            format!("{}={}", self.tables[table].columns[place].name, clipped(&value, 200))
        };
        self.tables[table].key_places().into_iter().zip(key.cells()).map(pair).collect::<Vec<_>>().join(", ")
    }
}

impl DataFile {
    /// Its bytes, if they are what was published.
    pub async fn read(&self, storage: &Storage, format: FileFormat) -> Result<Bytes> {
        let content = match format {
            FileFormat::Parquet => storage.get(&self.path).await?,
            _ => storage.get_part(&self.path, self.offset, self.bytes).await?,
        };
        let place = storage.locate(&self.path);
        let content = content.with_context(|| format!("{place} is missing"))?;
        ensure!(content.len() as u64 == self.bytes, "{place} has {} bytes instead of {}", content.len(), self.bytes);
        ensure!(checksum(&content) == self.sha256, "{place} does not match the checksum in its manifest");
        Ok(content)
    }
}

impl Manifest {
    pub const VERSION: u32 = 1;

    pub fn name(root: &TableName, bundle: &BundleName) -> String {
        format!("{}/manifest/{bundle}.json", records_of(Some(root)))
    }

    pub fn is_name(name: &str) -> bool {
        matches!(name.split('/').collect::<Vec<_>>()[..], [RECORDS, _, _, "manifest", file] if file.ends_with(".json"))
    }

    /// Reads any record that has a version, unless a later release wrote it.
    pub fn parse<T: serde::de::DeserializeOwned>(content: &[u8], place: &str) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = || format!("{place} is damaged");
        if serde_json::from_slice::<Versioned>(content).with_context(damaged)?.version > Self::VERSION {
            bail!("a newer stowdeck wrote {place}; upgrade stowdeck");
        }
        serde_json::from_slice(content).with_context(damaged)
    }

    pub async fn load(storage: &Storage, name: &str) -> Result<Option<Self>> {
        let Some(content) = storage.get(name).await? else { return Ok(None) };
        let manifest: Self = Self::parse(&content, &storage.locate(name))?;
        let is_whole = !manifest.files.is_empty() && manifest.files.len() == manifest.origin.tables.len();
        ensure!(is_whole, "{} is damaged: it does not name a file for each table", storage.locate(name));
        Ok(Some(manifest))
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// The families of a Parquet bundle whose files match their checksums.
    pub async fn open(&self, storage: &Storage) -> Result<BundleReader> {
        let mut files = Vec::new();
        for file in &self.files {
            files.push(file.read(storage, self.format).await?);
        }
        BundleReader::new(&self.origin, files)
            .with_context(|| format!("cannot read {}", storage.locate(&self.files[0].path)))
    }
}
