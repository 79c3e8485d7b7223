//! Reads the matching rows out of an archive of any kind, and changes nothing.

use std::io::Write;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::bundles::{Bundles, Judge, Matches};
use super::tables::{self, connect, read_filter};
use crate::archive::plan::records::with_detached;
use crate::archive::plan::shape_of;
use crate::db::{Db, Layout, Options, Row, Table};
use crate::files::{Exporter, Origin, Spelling, Storage, StoredTable};
use crate::model::{Address, refuse};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    #[default]
    Csv,
    Sql,
    Parquet,
}

/// Takes rows with the columns of a part, and where a server is at hand, the table that has their types.
pub trait RowSink: Send {
    fn take(
        &mut self,
        part: &StoredTable,
        table: Option<&Table>,
        rows: &[&Row],
    ) -> impl Future<Output = Result<()>> + Send;
}

impl RowSink for Exporter {
    async fn take(&mut self, part: &StoredTable, table: Option<&Table>, rows: &[&Row]) -> Result<()> {
        block_in_place(|| self.write(part, table, rows))
    }
}

enum Parts {
    Tables(Box<Address>, Box<Db>, Vec<Table>),
    Files(Bundles, Option<Box<Judge>>),
}

pub struct Extract<'a> {
    parts: Parts,
    filter: Option<&'a str>,
    /// The sets of columns that the rows come in, the latest first.
    pub shapes: Vec<StoredTable>,
    spelling: Spelling,
    pub warnings: Vec<String>,
}

fn stored(table: &Table) -> StoredTable {
    StoredTable::of(table, &[], table.name.clone())
}

impl<'a> Extract<'a> {
    /// Files need their `source` for a filter, and for SQL.
    pub async fn open(dest: &Address, source: Option<&Address>, table: &str, filter: Option<&'a str>) -> Result<Self> {
        if !dest.is_files() {
            let mut db = connect(dest, "export").await?;
            let tables = tables::named(&mut db, &tables::table_name(dest, Some(table))?).await?;
            let (mut shapes, spelling) = (Vec::new(), Origin::spelling_of(db.server()));
            for table in tables.iter().rev() {
                read_filter(&mut db, table, &[], filter).await?;
                let (mut shape, notes) =
                    (stored(table), shape_of(&mut db, &table.name).await?.unwrap_or_default().columns);
                for column in shape.columns.iter_mut().filter(|column| column.labels.is_empty()) {
                    column.labels.extend(
                        notes.iter().filter(|note| note.name == column.name).flat_map(|note| note.labels.clone()),
                    );
                }
                shapes.push(shape);
            }
            return Ok(Self {
                parts: Parts::Tables(dest.clone().into(), db.into(), tables),
                filter,
                shapes,
                spelling,
                warnings: Vec::new(),
            });
        }
        let bundles = Bundles::of(Storage::at(dest, Options::default().deadline)?, table).await?;
        let found = bundles.shapes().await?;
        let shapes = Vec::from_iter(found.iter().map(|(manifest, table)| manifest.origin.tables[*table].clone()));
        let mut judge = None;
        if let Some(source) = source {
            let judge = judge.insert(Box::new(Judge::open(source, &bundles.storage, &shapes[0], filter).await?));
            for shape in &shapes {
                judge.check(shape).await?;
            }
        }
        let warnings =
            Vec::from_iter(bundles.is_busy.then(|| {
                "a run is using the files, or was interrupted there, so rows may be missing or twice".to_owned()
            }));
        Ok(Self { parts: Parts::Files(bundles, judge), filter, shapes, spelling: found[0].0.origin.spelling, warnings })
    }

    pub fn exporter(&self, format: ExportFormat, out: Box<dyn Write + Send>) -> Result<Exporter> {
        let db = match &self.parts {
            Parts::Tables(_, db, _) => Some(&**db),
            Parts::Files(_, judge) => judge.as_ref().map(|judge| &judge.db),
        };
        match format {
            ExportFormat::Csv => Exporter::csv(&self.shapes, self.spelling, out),
            ExportFormat::Sql => {
                Exporter::sql(db.context("SQL from files needs their source")?.engine.dialect(), self.spelling, out)
            }
            ExportFormat::Parquet => Exporter::parquet(&self.shapes, self.spelling, out),
        }
    }

    /// Returns how many rows it gave.
    pub async fn pour_into(self, sink: &mut impl RowSink) -> Result<u64> {
        let mut count = 0;
        match self.parts {
            Parts::Tables(dest, mut db, tables) => {
                let mut holders = Vec::new();
                for table in &tables {
                    holders
                        .extend(with_detached(&mut db, table).await?.into_iter().map(|holder| (table.clone(), holder)));
                }
                for (table, holder) in holders {
                    let mut db = connect(&dest, "export").await?;
                    let (filter, _) = read_filter(&mut db, &table, &[], self.filter).await?;
                    let layout = Layout::new(&holder, &table.columns, &[], None);
                    if db.blurs_instants_of(&layout) {
                        refuse!(
                            "in its zone this server can give a TIMESTAMP an hour off; set its time_zone to UTC, or export with no filter"
                        );
                    }
                    let (part, named) = (stored(&table), Table { name: table.name_without_period(), ..table });
                    let mut chunks = db.stream(layout, &filter);
                    while let Some(rows) = chunks.recv().await.transpose()? {
                        sink.take(&part, Some(&named), &Vec::from_iter(&rows)).await?;
                        count += rows.len() as u64;
                    }
                }
            }
            Parts::Files(bundles, mut judge) => {
                for name in bundles.manifests.iter().rev() {
                    let Some((manifest, table)) = bundles.load(name).await? else { continue };
                    let Some(mut matches) =
                        Matches::open(&bundles.storage, (&manifest, table), judge.as_deref_mut()).await?
                    else {
                        continue;
                    };
                    while let Some(found) = matches.next(judge.as_deref_mut(), &|_| true).await? {
                        let rows = Vec::from_iter(found.iter().map(|own| &own.rows[0].1));
                        sink.take(&manifest.origin.tables[table], judge.as_ref().map(|judge| &judge.table), &rows)
                            .await?;
                        count += rows.len() as u64;
                    }
                }
            }
        }
        Ok(count)
    }
}
