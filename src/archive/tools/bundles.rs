//! Finds rows in an archive's files. A filter is the source's SQL, so the source judges them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use tokio::task::{block_in_place, yield_now};

use super::file_records::Records;
use super::tables::{connect, read_filter};
use crate::archive::plan::check_subqueries_on_files;
use crate::archive::plan::{SourceNote, reused_in_files};
use crate::db::{Db, Row, Table, TableName, renamings};
use crate::files::{BundleName, BundleReader, Manifest, Sieve, Storage, StoredTable, records_of, source_record};
use crate::model::{Address, Expression, FileFormat, refuse};

const CHUNK_ROWS: usize = 2000;
const CHUNK_BYTES: usize = 2 << 20;

/// The source, readied for a filter on one of its tables.
pub struct Judge {
    pub db: Db,
    pub table: Table,
    expression: Option<Expression>,
    /// The sets of columns that the filter has been checked against, the latest first.
    checked: Vec<StoredTable>,
}

impl Judge {
    pub fn new(db: Db, table: Table, expression: Option<Expression>) -> Self {
        Self { db, table, expression, checked: Vec::new() }
    }

    /// Refuses a filter that names a column or a label which is another in these files. Later files come first.
    pub async fn check(&mut self, stored: &StoredTable) -> Result<()> {
        let is_checked = self.checked.iter().any(|known| known.columns == stored.columns);
        let Some(expression) = self.expression.as_ref().filter(|_| !is_checked) else { return Ok(()) };
        let (later, mut unnamed) = (Vec::from_iter(&self.checked), Vec::new());
        loop {
            let is_unnamed = |name: &str| unnamed.iter().any(|own| own == name);
            let reuse = reused_in_files(&mut self.db, (&self.table, &stored.key), stored, &later, &is_unnamed).await?;
            let Some(reuse) = reuse else { break };
            if reuse.is_named_by(expression) {
                refuse!(
                    "the column {} of {} does not seem to be the one in the files. Go by other columns, or restore the rows with --rename-column",
                    reuse.name,
                    self.table.name
                );
            }
            unnamed.push(reuse.name);
        }
        for now in self.table.columns.iter().filter(|column| expression.names(&column.name)) {
            let then = Vec::from_iter(stored.labels_of(&now.name).cloned());
            let between = Vec::from_iter(later.iter().flat_map(|other| other.labels_of(&now.name)));
            // Once an enum has been rebuilt, nothing leads from an old label to its present name.
            if let Some(renaming) =
                renamings(&then, &between, &now.labels).iter().find(|one| !now.labels.contains(one.new))
            {
                refuse!("in {}, {renaming}; a filter on these files must go by other columns", now.name);
            }
        }
        self.checked.push(stored.clone());
        Ok(())
    }

    pub async fn open(source: &Address, storage: &Storage, stored: &StoredTable, filter: Option<&str>) -> Result<Self> {
        let mut db =
            connect(source, "files").await.context("the source, which reads the filter; name it with --source")?;
        let mut table = db.engine.describe(&stored.source).await?;
        // It may have been renamed, and adopted, since its last file.
        if table.is_none()
            && let Some(note) = storage.record::<SourceNote>(&source_record(None, &stored.archive)).await?
        {
            table = db.engine.describe(&note.table).await?;
        }
        let Some(table) = table else {
            bail!(
                "{} has no table {}, whose types a filter and SQL go by. Create it again, even empty; an export of all \
                 rows as csv or parquet needs no table",
                source.name(),
                stored.source
            );
        };
        let (_, expression) = read_filter(&mut db, &table, &[], filter).await?;
        Ok(Self::new(db, table, expression))
    }
}

/// The bundles that have rows of one table.
pub struct Bundles {
    pub storage: Storage,
    pub name: TableName,
    /// Their manifests, the latest run's first.
    pub manifests: Vec<String>,
    /// A run may have more rows staged, or be rewriting a bundle.
    pub is_busy: bool,
}

impl Bundles {
    /// `table` is `TABLE` in any database, or `DATABASE.TABLE`. A child's rows are among its parent's bundles.
    pub async fn of(storage: Storage, table: &str) -> Result<Self> {
        let name = TableName::parse(table, Some("")).unwrap_or_default();
        let (own, mut records) = (Records::find(&storage, Some(table)).await?, Records::find(&storage, None).await?);
        if !own.manifests.is_empty() || !own.busy.is_empty() {
            // It may have been a child too. Then it has files that are named after another table's manifests.
            let prefix = format!("{}/", records_of(None));
            let folders = own.manifests.iter().filter_map(|name| name.strip_prefix(&prefix)?.rsplit_once("/manifest/"));
            let mut bundles = BTreeSet::from_iter(own.manifests.iter().map(|name| BundleName::of_file(name)));
            for folder in BTreeSet::from_iter(folders.map(|(folder, _)| folder)) {
                bundles.extend(storage.list(folder).await?.iter().map(|name| BundleName::of_file(name)));
            }
            records.manifests.retain(|name| bundles.contains(&BundleName::of_file(name)));
            records.busy = own.busy;
        }
        records.manifests.sort_by_cached_key(|own| BundleName::latest_first(BundleName::of_file(own).lineage()).0);
        Ok(Self { storage, name, manifests: records.manifests, is_busy: !records.busy.is_empty() })
    }

    /// A manifest with the table's ordinal in it, if it has that table.
    pub async fn load(&self, manifest: &str) -> Result<Option<(Manifest, usize)>> {
        let is_it = |table: &StoredTable| {
            table.archive.table == self.name.table
                && (self.name.database.is_empty() || table.archive.database == self.name.database)
        };
        let manifest = Manifest::load(&self.storage, manifest).await?;
        Ok(manifest.and_then(|manifest| manifest.origin.tables.iter().position(is_it).map(|table| (manifest, table))))
    }

    /// The latest manifest in which the table is the root, or else the latest that has it.
    pub async fn latest(&self) -> Result<(Manifest, usize)> {
        let any = self.shapes().await?.remove(0);
        for name in self.manifests.iter().filter(|_| any.1 > 0) {
            if let Some(own @ (_, 0)) = self.load(name).await? {
                return Ok(own);
            }
        }
        Ok(any)
    }

    /// Each set of columns that the table has had, the latest first. It refuses a name that fits two tables.
    pub async fn shapes(&self) -> Result<Vec<(Manifest, usize)>> {
        let mut shapes: Vec<(Manifest, usize)> = Vec::new();
        for name in &self.manifests {
            let Some((manifest, table)) = self.load(name).await? else { continue };
            let own = &manifest.origin.tables[table];
            let mut known = shapes.iter().map(|(manifest, table)| &manifest.origin.tables[*table]);
            if let Some(other) = known.clone().find(|other| other.archive != own.archive) {
                refuse!("there are files of {} and of {}; name one with its database", other.archive, own.archive);
            }
            if !known.any(|other| other.columns == own.columns) {
                shapes.push((manifest, table));
            }
        }
        if shapes.is_empty() && self.is_busy {
            refuse!(
                "{} has no files of {} yet, but a run may have rows staged. If none is under way, archive or restore that \
                 table once; if it was dropped, create it again first",
                self.storage.locate(""),
                self.name.table
            );
        }
        if shapes.is_empty() {
            refuse!(
                "{} has no files of {}; give the dest as it was given to archive",
                self.storage.locate(""),
                self.name.table
            );
        }
        Ok(shapes)
    }
}

/// A row that matches, and for a root its children after it.
pub struct Match {
    /// Its family's ordinal in the bundle.
    pub family: u64,
    pub rows: Vec<(usize, Row)>,
}

pub struct Matches {
    reader: BundleReader,
    sieve: Option<Sieve>,
    table: usize,
    families: u64,
}

impl Matches {
    /// `None` where the manifest shows that no row can match, so that its files stay unread.
    pub async fn open(
        storage: &Storage,
        (manifest, table): (&Manifest, usize),
        mut judge: Option<&mut Judge>,
    ) -> Result<Option<Self>> {
        let stored = &manifest.origin.tables[table];
        if let Some(judge) = &mut judge {
            judge.check(stored).await?;
        }
        let filter = judge.as_deref().and_then(|judge| Some((judge, judge.expression.as_ref()?)));
        // The manifest's dates are those of the column's old type.
        let is_redated = |now: &Table| {
            let is_date = |name: &String| manifest.origin.date.as_ref().is_some_and(|date| date.name == *name);
            let mut dates = stored.columns.iter().filter(|then| is_date(&then.name));
            dates.any(|then| now.column(&then.name).is_some_and(|now| now.declared != then.declared))
        };
        let is_ruled_out = |(judge, expression): (&Judge, &Expression)| {
            !is_redated(&judge.table) && !Sieve::may_match(manifest, stored, expression)
        };
        if table == 0 && filter.is_some_and(is_ruled_out) {
            return Ok(None);
        }
        if manifest.format != FileFormat::Parquet {
            refuse!(
                "{} is a text file, which stowdeck does not read back",
                storage.locate(&manifest.files[table].path)
            );
        }
        let sieve = filter.map(|(judge, expression)| {
            check_subqueries_on_files(&manifest.origin, expression)?;
            Sieve::new(&judge.db, &judge.table, stored, manifest.origin.spelling, expression)
        });
        Ok(Some(Self { sieve: sieve.transpose()?, reader: manifest.open(storage).await?, table, families: 0 }))
    }

    /// Some more, or `None` at the end. The server is asked only about rows that `may_match`.
    pub async fn next(
        &mut self,
        judge: Option<&mut Judge>,
        may_match: &(dyn Fn(&Row) -> bool + Sync),
    ) -> Result<Option<Vec<Match>>> {
        yield_now().await;
        let (mut found, mut bytes, first) = (Vec::new(), 0, self.families);
        block_in_place(|| {
            while ((self.families - first) as usize) < CHUNK_ROWS
                && bytes < CHUNK_BYTES
                && let Some(rows) = self.reader.next_family()?
            {
                let family = self.families;
                self.families += 1;
                bytes += rows.iter().map(|(_, row)| row.bytes().len()).sum::<usize>();
                match self.table {
                    0 => found.extend(may_match(&rows[0].1).then_some(Match { family, rows })),
                    table => {
                        let own = rows.into_iter().filter(|(own, row)| *own == table && may_match(row));
                        found.extend(own.map(|row| Match { family, rows: vec![row] }));
                    }
                }
            }
            anyhow::Ok(())
        })?;
        if let Some((sieve, judge)) = self.sieve.as_ref().zip(judge) {
            let mut verdicts = sieve
                .matches(&mut judge.db, &Vec::from_iter(found.iter().map(|own| &own.rows[0].1)))
                .await?
                .into_iter();
            found.retain(|_| verdicts.next() == Some(true));
        }
        Ok((self.families > first).then_some(found))
    }
}
