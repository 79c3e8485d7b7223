//! A legal hold keeps an archive's rows from being erased, expired or purged. It stands beside the archive, so that
//! every home obeys it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::db::{Db, Slot, Table, TableName, Topic};
use crate::files::{Storage, legal_hold_of};
use crate::model::{Moment, Period, refuse};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LegalHold {
    /// Without any month. The hold also covers its children, whenever they are archived.
    pub table: TableName,
    pub who: String,
    pub at: Moment,
    pub reason: String,
}

/// The part of an archive's notes that names its children.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Children {
    children: Vec<Child>,
    shared_children: Vec<Child>,
}

#[derive(Deserialize)]
struct Child {
    archive: TableName,
}

impl LegalHold {
    pub fn slot(table: &TableName) -> Slot {
        Slot::of(table, None).on(Topic::LegalHold)
    }

    pub fn refuse(&self) -> Result<()> {
        let Self { table, who, at, reason } = self;
        refuse!(
            "{table} is under a legal hold with its children, which {who} placed on {}: {reason}",
            &at.local()[..10]
        )
    }

    async fn covers(&self, db: &mut Db, table: &Table) -> Result<bool> {
        let period = Period::of_table(&table.name.table).filter(|_| table.is_for_period());
        let mut family = vec![self.table.clone()];
        family.extend(period.map(|(_, period)| self.table.in_period(period)));
        let mut next = 0;
        while let Some(name) = family.get(next) {
            let own: Children = db.note_of_any_shard(&Slot::of(name, None).on(Topic::Shape)).await?.unwrap_or_default();
            for Child { archive } in own.children.into_iter().chain(own.shared_children) {
                family.extend((!family.contains(&archive)).then_some(archive));
            }
            next += 1;
        }
        Ok(family.contains(&table.name))
    }
}

pub async fn check_table(db: &mut Db, table: &Table) -> Result<()> {
    if !db.has_notes_beside(&table.name).await? {
        return Ok(());
    }
    for hold in db.notes_under::<LegalHold>(&Slot::of_legal_holds(&table.name)).await? {
        if hold.covers(db, table).await? {
            return hold.refuse();
        }
    }
    Ok(())
}

pub async fn check_files(storage: &Storage, name: &TableName) -> Result<()> {
    storage.record::<LegalHold>(&legal_hold_of(name)).await?.map_or(Ok(()), |hold| hold.refuse())
}
