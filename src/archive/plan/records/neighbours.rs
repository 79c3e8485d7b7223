//! The archives around one, by their sources. A table's rows can lie in several, under names that say nothing.

use std::collections::BTreeSet;

use anyhow::Result;

use super::SourceNote;
use crate::db::{Db, DbResult, Failure, Slot, TableName, Topic};
use crate::files::{Manifest, Origin, Storage, source_record};

/// Archives are named without any month or year, and once for each shard.
#[derive(Default)]
pub struct Neighbours(Vec<(TableName, SourceNote)>);

impl Neighbours {
    pub async fn beside(db: &mut Db, name: &TableName) -> DbResult<Self> {
        if !db.has_notes_beside(name).await? {
            return Ok(Self::default());
        }
        let notes = db.named_notes_under::<SourceNote>(&Slot::of_all(name, Topic::Source)).await?;
        let archive = |rest: &str| name.beside(rest.split('/').next().unwrap_or_default());
        Ok(Self(notes.into_iter().map(|(rest, note)| (archive(&rest), note)).collect()))
    }

    /// Also those that have gone to a database or schema of their source's name, as by default. Any other may be a copy
    /// of an archive.
    pub async fn around(db: &mut Db, name: &TableName) -> DbResult<Self> {
        let mut all = Self::everywhere(db, name).await?;
        all.0.retain(|(archive, note)| [&name.database, &note.table.database].contains(&&archive.database));
        Ok(all)
    }

    pub async fn everywhere(db: &mut Db, name: &TableName) -> DbResult<Self> {
        let mut all = Self::beside(db, name).await?;
        for database in db.databases_with_notes(name).await?.into_iter().filter(|own| *own != name.database) {
            let others = match Self::beside(db, &TableName { database, ..name.clone() }).await {
                Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => return Err(error),
                // A stranger's database may be dropped or damaged at any time.
                others => others.unwrap_or_default(),
            };
            all.0.extend(others.0);
        }
        Ok(all)
    }

    /// The roots of these manifests. `each` sees every manifest.
    pub async fn in_files(storage: &Storage, manifests: &[String], mut each: impl FnMut(&Origin)) -> Result<Self> {
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for name in manifests {
            let Some(Manifest { origin, .. }) = Manifest::load(storage, name).await? else { continue };
            each(&origin);
            let (root, shard) = (&origin.tables[0], origin.shard.as_ref());
            if seen.insert((root.archive.clone(), root.source.clone(), shard.cloned())) {
                let noted: Option<SourceNote> = storage.record(&source_record(shard, &root.archive)).await?;
                let as_filed = SourceNote { table: root.source.clone(), ..SourceNote::default() };
                found.extend(noted.into_iter().chain([as_filed]).map(|note| (root.archive.clone(), note)));
            }
        }
        Ok(Self(found))
    }

    pub fn notes_on<'a>(&'a self, archive: &'a TableName) -> impl Iterator<Item = &'a SourceNote> {
        self.0.iter().filter(move |(name, _)| name == archive).map(|(_, note)| note)
    }

    /// Those whose source, on any server, is that table, or points at it.
    pub fn at_or_below<'a>(&'a self, source: &'a TableName) -> impl Iterator<Item = &'a TableName> {
        self.0.iter().filter(move |(_, note)| note.is_at_or_below(source)).map(|(name, _)| name)
    }

    /// Those whose source's foreign keys lead to the source of `archive`.
    pub fn below(&self, archive: &TableName) -> BTreeSet<TableName> {
        self.matching(archive, |own, other| other.points_at.contains(&own.table) && own.shares_server_with(other))
    }

    fn matching(
        &self,
        archive: &TableName,
        is_wanted: impl Fn(&SourceNote, &SourceNote) -> bool,
    ) -> BTreeSet<TableName> {
        let own = Vec::from_iter(self.notes_on(archive));
        let wanted = self.0.iter().filter(|(_, other)| own.iter().any(|own| is_wanted(own, other)));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    /// The names of the source tables that have archives here, and none among `family`.
    pub fn sources_outside(&self, family: &[TableName]) -> BTreeSet<&String> {
        let own = BTreeSet::from_iter(family.iter().flat_map(|name| self.notes_on(name)).map(|note| &note.table.table));
        self.0.iter().map(|(_, note)| &note.table.table).filter(|name| !own.contains(name)).collect()
    }

    /// Those of other tables whose rows leave with children of the same table as those of `archive` do, with their sources.
    pub fn other_parents(&self, archive: &TableName) -> BTreeSet<(TableName, TableName)> {
        let shares_child = |own: &SourceNote, other: &SourceNote| {
            let [ours, theirs] = [own, other].map(|note| note.found_children.clone().unwrap_or_default());
            let is_kin = own.is_at_or_below(&other.table) || other.is_at_or_below(&own.table);
            !is_kin && !ours.is_disjoint(&theirs) && own.shares_server_with(other)
        };
        let with_source = |name: TableName| Some((self.notes_on(&name).next()?.table.clone(), name.clone()));
        self.matching(archive, shares_child)
            .into_iter()
            .filter_map(with_source)
            .map(|(source, name)| (name, source))
            .collect()
    }

    /// Those of the same source table as `archive`, itself among them.
    pub fn of_same_source(&self, archive: &TableName) -> BTreeSet<TableName> {
        self.matching(archive, |own, other| own.table == other.table && own.shares_server_with(other))
    }

    /// Those of a table that points at the source of `archive`. It may be in another database, or have moved since.
    pub fn of_referrer(&self, archive: &TableName, referrer: &str) -> BTreeSet<TableName> {
        let beside_it = self
            .matching(archive, |own, other| own.table.beside(referrer) == other.table && own.shares_server_with(other));
        if !beside_it.is_empty() {
            return beside_it;
        }
        let by_name = self.0.iter().filter(|(_, note)| note.table.table == referrer).map(|(name, _)| name.clone());
        by_name.chain([archive.beside(referrer)]).collect()
    }
}
