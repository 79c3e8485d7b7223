//! Which bundles and rows a restore asks for, and the tables that they go back to.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::archive::Request;
use crate::archive::plan::{Member, check_subqueries_on_files};
use crate::db::{Column, Db, Layout, Row, TableName};
use crate::files::{BundleName, Manifest, Sieve, Storage, StoredTable, records_of};
use crate::model::{Expression, refuse};

/// The rows that a restore asks for.
pub struct Wanted<'a> {
    request: &'a Request,
    since: Option<String>,
    before: Option<String>,
    /// The other names under which the request's source has files there.
    pub former_shards: BTreeSet<Option<String>>,
}

fn place(table: &StoredTable, name: &str) -> Option<usize> {
    table.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())
}

impl<'a> Wanted<'a> {
    pub fn by(request: &'a Request) -> Result<Self> {
        let [since, before] = request.files.dates.bounds()?;
        Ok(Self { request, since, before, former_shards: BTreeSet::new() })
    }

    pub fn is_of_its_shard(&self, manifest: &Manifest) -> bool {
        manifest.origin.shard == self.request.files.shard || self.former_shards.contains(&manifest.origin.shard)
    }

    fn overlaps(&self, oldest: &str, newest: &str) -> bool {
        self.since.as_deref().is_none_or(|since| newest >= since)
            && self.before.as_deref().is_none_or(|before| oldest < before)
    }

    /// The bundles whose names do not rule them out, in the order in which they are restored.
    pub async fn candidates(&self, storage: &Storage, root: &TableName) -> Result<Vec<BundleName>> {
        let names = storage.list(&format!("{}/manifest", records_of(Some(root)))).await?;
        let may_hold_some = |bundle: &BundleName| {
            let month = bundle.month();
            (month == "none" || self.overlaps(month, &format!("{month}-99")))
                && self.request.files.run.as_ref().is_none_or(|(_, run, _)| bundle.is_of_run(*run))
        };
        let manifests = names.iter().filter(|name| Manifest::is_name(name));
        let mut bundles: Vec<BundleName> =
            manifests.map(|name| BundleName::of_file(name)).filter(may_hold_some).collect();
        bundles.sort_by(|a, b| BundleName::latest_first(a.lineage()).cmp(&BundleName::latest_first(b.lineage())));
        Ok(bundles)
    }

    /// The renames that are meant for `table`. One that names no table is the root's, if that has such a column.
    pub fn renames(&self, root: &StoredTable, table: &StoredTable) -> Vec<(&'a str, &'a str)> {
        let is_root = root.archive == table.archive;
        let meant = |(old, new): &'a (String, String)| match old.split_once('.') {
            Some((name, column)) if name.to_lowercase() == table.source.table.to_lowercase() => {
                Some((column, &new[..]))
            }
            _ => (is_root || place(root, old).or(place(root, new)).is_none()).then_some((&old[..], &new[..])),
        };
        self.request.files.renames.iter().filter_map(meant).collect()
    }

    /// For each two columns that are to exchange their names: the table, the one's name, and whether it comes first.
    pub fn swaps(&self, manifest: &Manifest) -> Vec<(TableName, &'a str, bool)> {
        let (tables, mut swaps) = (&manifest.origin.tables, Vec::new());
        for table in tables {
            let renames = self.renames(&tables[0], table);
            for (old, new) in renames.iter().filter(|(_, new)| renames.iter().any(|(old, _)| old == new)) {
                let places = place(table, old).zip(place(table, new));
                swaps.extend(places.map(|(own, other)| (table.archive.clone(), *old, own < other)));
            }
        }
        swaps
    }

    /// The bundle's tables, with the names that their columns have now.
    pub fn tables(&self, manifest: &Manifest) -> Vec<StoredTable> {
        let mut tables = manifest.origin.tables.clone();
        for table in &mut tables {
            let all = self.renames(&manifest.origin.tables[0], table);
            // Files from after the rename have both names already.
            let is_due =
                |(_, new): &&(&str, &str)| place(table, new).is_none() || all.iter().any(|(old, _)| old == new);
            let renames = Vec::from_iter(all.iter().filter(is_due));
            for column in &mut table.columns {
                if let Some((_, new)) = renames.iter().find(|(old, _)| old.to_lowercase() == column.name.to_lowercase())
                {
                    column.name = (*new).to_owned();
                }
            }
        }
        tables
    }

    /// False when the manifest shows that the bundle has no wanted row.
    pub fn may_be_in(&self, manifest: &Manifest, filter: Option<&Expression>) -> bool {
        let files = &self.request.files;
        let origin = &manifest.origin;
        let is_of_run = |(home, run, step): &(String, i64, usize)| {
            (home, *run, *step) == (&origin.home_id, origin.run, origin.step)
        };
        let is_in_range =
            manifest.dates.as_ref().map_or(!files.dates.is_set(), |[oldest, newest]| self.overlaps(oldest, newest));
        self.is_of_its_shard(manifest)
            && is_in_range
            && files.run.as_ref().is_none_or(is_of_run)
            && (self.request.takes_spares || !origin.kept_in_source)
            && filter.is_none_or(|filter| Sieve::may_match(manifest, &self.tables(manifest)[0], filter))
    }

    /// `db` is readied for filters.
    pub fn sieve(&self, db: &Db, manifest: &Manifest, root: &Member, filter: &Expression) -> Result<Sieve> {
        check_subqueries_on_files(&manifest.origin, filter)?;
        Sieve::new(db, &root.production, &self.tables(manifest)[0], manifest.origin.spelling, filter)
    }

    pub fn range_test(&self, manifest: &Manifest) -> impl Fn(&Row) -> bool + Send + Sync + use<> {
        let date_of = manifest.origin.dating();
        let (since, before) = (self.since.clone(), self.before.clone());
        let is_within = move |date: String| {
            since.as_ref().is_none_or(|since| date >= *since) && before.as_ref().is_none_or(|before| date < *before)
        };
        let takes_all = !self.request.files.dates.is_set();
        move |row| takes_all || date_of(row).is_some_and(&is_within)
    }
}

pub fn member_for<'m>(stored: &StoredTable, members: &'m [Member]) -> Option<&'m Member> {
    members.iter().find(|member| member.archive_name.table == stored.archive.table)
}

/// Production's tables in the order of the bundle's, laid out as its rows are.
pub fn layouts_for(manifest: &Manifest, tables: &[StoredTable], members: &[Member]) -> Result<Vec<Layout>> {
    if let Some(load) = &manifest.files[0].load {
        refuse!("{} is a text file, which the server itself loads: {load}", manifest.files[0].path);
    }
    let layout = |stored: &StoredTable| {
        let Some(member) = member_for(stored, members) else {
            bail!("files with children in {} have been published since the restore began; run it again", stored.source)
        };
        let lacking = |column: &&Column| {
            let is_stored = stored.columns.iter().any(|own| own.name.to_lowercase() == column.name.to_lowercase());
            !is_stored && column.needs_value()
        };
        if let Some(column) = member.production.columns.iter().find(lacking) {
            let table = &member.production.name;
            refuse!("{table} needs a value for {}, which its files lack; give it a default", column.name);
        }
        // Identical rows keep their number only if they go back as they left, with no key.
        if !(member.is_keyless() || stored.is_keyless && *stored == tables[0]) {
            return stored.layout(&member.production, &member.key, None);
        }
        if let Some(name) =
            stored.key.iter().find(|name| *stored == tables[0] && member.production.column(name).is_none())
        {
            refuse!(
                "{} has lost the column {name}, by which its files know their rows; add it again, with an index",
                member.production.name
            );
        }
        if *stored == tables[0] && member.production.index_starting_with(&stored.key).is_none() {
            let (table, columns) = (&member.production.name, stored.key.join(", "));
            refuse!("{table} has no index on ({columns}), by which its files know their rows; add that index");
        }
        Ok(stored.layout(&member.production, &stored.key, None)?.without_key())
    };
    let mut layouts: Vec<Layout> = tables.iter().map(layout).collect::<Result<_>>()?;
    for pointer in &manifest.origin.pointers {
        let link = pointer.link(&layouts);
        layouts[pointer.table].back_links.push(link);
    }
    Ok(layouts)
}
