//! Whether a minimum age still covers the rows in a bundle of files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tokio::task::block_in_place;

use crate::archive::plan::SourceNote;
use crate::archive::plan::records::Neighbours;
use crate::db::TableName;
use crate::files::{Manifest, Origin, Storage, StoredTable, source_record};
use crate::model::{FileFormat, MinimumAge, MinimumAges, Moment};

pub const DATE_FORM: &str = "%Y-%m-%d %H:%M:%S";

pub async fn source_note(storage: &Storage, origin: &Origin) -> Result<Option<SourceNote>> {
    storage.record(&source_record(origin.shard.as_ref(), &origin.tables[0].archive)).await
}

/// A time in UTC, made early enough for dates that are on the clocks of a source further west.
pub fn on_source_clocks(utc: DateTime, source: Option<&SourceNote>) -> Result<String> {
    let behind = source.and_then(|note| note.utc_offset).unwrap_or(0).min(0);
    Ok(utc.checked_add(SignedDuration::from_secs(behind))?.strftime(DATE_FORM).to_string())
}

/// Whether each row of one of the bundle's tables is known to be dated before `floor` by the rule's column.
async fn is_all_before(
    storage: &Storage,
    manifest: &Manifest,
    table: usize,
    rule: &MinimumAge,
    floor: &str,
) -> Result<bool> {
    let origin = &manifest.origin;
    let is_dated_so = table == 0 && origin.date.as_ref().is_some_and(|date| rule.is_on(&date.name));
    if let Some([_, newest]) = manifest.dates.as_ref().filter(|_| is_dated_so) {
        return Ok(newest.as_str() < floor);
    }
    if manifest.format != FileFormat::Parquet {
        return Ok(false);
    }
    let column = origin.tables[table].columns.iter().find(|column| rule.is_on(&column.name));
    let date_of = origin.dating_by(table, column.map(|column| (column.name.as_str(), rule.column_format)));
    let mut reader = manifest.open(storage).await?;
    block_in_place(|| {
        while let Some(rows) = reader.next_family()? {
            if rows.iter().any(|(own, row)| *own == table && date_of(row).is_none_or(|date| date.as_str() >= floor)) {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

/// The sources of a folder's child tables, by their root and their columns, which is all that outlasts a rename.
#[derive(Default)]
pub struct ChildNames(BTreeMap<(TableName, Vec<String>), BTreeSet<TableName>>);

impl ChildNames {
    fn key(origin: &Origin, child: &StoredTable) -> (TableName, Vec<String>) {
        (origin.tables[0].archive.clone(), child.columns.iter().map(|column| column.name.clone()).collect())
    }

    pub async fn of(storage: &Storage, manifests: &[String], ages: &MinimumAges) -> Result<Self> {
        let mut names = Self::default();
        for name in manifests.iter().filter(|_| !ages.rules.is_empty()) {
            let Some(Manifest { origin, .. }) = Manifest::load(storage, name).await? else { continue };
            for child in &origin.tables[1..] {
                names.0.entry(Self::key(&origin, child)).or_default().insert(child.source.clone());
            }
        }
        Ok(names)
    }

    /// But for those that are its siblings in `origin`.
    fn others<'a>(&'a self, origin: &'a Origin, child: &StoredTable) -> impl Iterator<Item = &'a TableName> + use<'a> {
        let names = self.0.get(&Self::key(origin, child)).into_iter().flatten();
        names.filter(|name| origin.tables.iter().all(|table| table.source != **name))
    }
}

/// The minimum age on another parent of the children that left with the rows of `root`.
pub fn on_other_parent<'a>(neighbours: &Neighbours, root: &TableName, ages: &'a MinimumAges) -> Option<&'a MinimumAge> {
    let names = neighbours.other_parents(root).into_iter().flat_map(<[TableName; 2]>::from);
    names.flat_map(|name| ages.on(&name.database, &name.table)).next()
}

/// The minimum age that a row of the bundle may still be under.
pub async fn protection<'a>(
    storage: &Storage,
    manifest: &Manifest,
    children: &ChildNames,
    ages: &'a MinimumAges,
) -> Result<Option<&'a MinimumAge>> {
    if ages.rules.is_empty() {
        return Ok(None);
    }
    // The source may have been renamed since, and the archive adopted.
    let source = source_note(storage, &manifest.origin).await?;
    let now = Moment::now().in_zone(&TimeZone::UTC).datetime();
    for (ordinal, table) in manifest.origin.tables.iter().enumerate() {
        let mut names = BTreeSet::from_iter([&table.source, &table.archive].into_iter().chain(&table.kin).cloned());
        let adopter = source.as_ref().map(|note| &note.table);
        if ordinal == 0 {
            names.extend(adopter.cloned());
        } else {
            names.extend(adopter.map(|root| root.beside(&table.source.table)));
            names.extend(children.others(&manifest.origin, table).cloned());
        }
        for rule in names.iter().flat_map(|name| ages.on(&name.database, &name.table)) {
            let floor = on_source_clocks(rule.age.before(now)?, source.as_ref())?;
            if !is_all_before(storage, manifest, ordinal, rule, &floor).await? {
                return Ok(Some(rule));
            }
        }
    }
    Ok(None)
}
