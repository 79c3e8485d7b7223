//! The archives in one database, by their sources. A table's rows can lie in several, under names that say nothing.

use std::collections::BTreeSet;

use anyhow::Result;

use super::SourceNote;
use crate::db::{Db, Slot, TableName, Topic};

/// Archives are named without any month or year, and once for each shard.
#[derive(Default)]
pub struct Neighbours(Vec<(TableName, SourceNote)>);

impl Neighbours {
    pub async fn beside(db: &mut Db, name: &TableName) -> Result<Self> {
        if !db.has_notes_beside(name).await? {
            return Ok(Self::default());
        }
        let notes = db.named_notes_under::<SourceNote>(&Slot::of_all(name, Topic::Source)).await?;
        let archive = |rest: &str| name.beside(rest.split('/').next().unwrap_or_default());
        Ok(Self(notes.into_iter().map(|(rest, note)| (archive(&rest), note)).collect()))
    }

    fn matching(
        &self,
        archive: &TableName,
        is_wanted: impl Fn(&SourceNote, &SourceNote) -> bool,
    ) -> BTreeSet<TableName> {
        let own = Vec::from_iter(self.0.iter().filter(|(name, _)| name == archive).map(|(_, note)| note));
        let wanted = self.0.iter().filter(|(_, other)| own.iter().any(|own| is_wanted(own, other)));
        wanted.map(|(name, _)| name.clone()).collect()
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
