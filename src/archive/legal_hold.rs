//! A legal hold keeps an archive's rows from being erased, expired or purged. It stands beside the archive, so that
//! every home obeys it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::db::{Db, Marker, Privilege, Slot, Table, TableName, Topic};
use crate::files::{LEGAL_HOLDS, Manifest, Origin, Storage, records_of};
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
    /// Tables that point at it, whose rows can only have left before their parents.
    referrers: Vec<String>,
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

    /// `beside` is a table in the database where the hold was found, which may have been renamed since.
    async fn covers(&self, db: &mut Db, table: &Table, beside: &TableName) -> Result<bool> {
        let held = beside.beside(&self.table.table);
        let mut family = vec![held.clone()];
        // A child that left alone is filed by its own date, so the parents of every period count.
        let periods = Vec::from_iter(db.period_tables(&held).await?.into_iter().map(|(_, own)| own.name));
        let has_periods = !periods.is_empty();
        family.extend(periods);
        let mut next = 0;
        while let Some(name) = family.get(next) {
            let slot = |name: &TableName| Slot::of(name, None).on(Topic::Shape);
            let mut notes: Vec<Children> = db.notes_of_all_shards(&slot(name)).await?;
            if notes.is_empty()
                && let Some(former) = db.engine.describe(name).await.ok().flatten().and_then(|own| own.first_name())
            {
                notes = db.notes_of_all_shards(&slot(&former)).await?;
            }
            for own in notes {
                let children = own.children.into_iter().chain(own.shared_children).map(|child| child.archive.table);
                for child in children.chain(own.referrers).map(|table| beside.beside(&table)) {
                    family.extend((!family.contains(&child)).then_some(child));
                }
            }
            next += 1;
        }
        // A table that was renamed, or rotated out under another name, keeps its mark.
        let source = table.made_for().and_then(|source| TableName::parse(source, None));
        for name in family.iter().filter(|_| table.made_for().is_some()) {
            let was_it = match db.engine.describe(name).await {
                Ok(Some(own)) => own.made_for() == table.made_for(),
                Ok(None) => *name != held && source.as_ref().is_some_and(|source| source.table == name.table),
                Err(_) => false,
            };
            if was_it {
                return Ok(true);
            }
        }
        let base =
            |name: &TableName| Period::of_table(&name.table).filter(|_| has_periods).map(|(base, _)| name.beside(base));
        let own_base = table.name_without_period();
        let is_of = |name: &TableName| *name == own_base || base(name).as_ref() == Some(&own_base);
        Ok(family.iter().any(|name| is_of(name) || table.covers(name) || table.ancestors.contains(name)))
    }
}

async fn is_archive(db: &mut Db, table: &Table) -> Result<bool> {
    let shape = Slot::of(&table.name, None).on(Topic::Shape);
    Ok(table.own_mark.is_some()
        || db.has_notes_beside(&table.name).await? && db.note_of_any_shard::<Children>(&shape).await?.is_some())
}

pub async fn check_table(db: &mut Db, table: &Table) -> Result<()> {
    let kin = [table.kin(), vec![table.name.clone()]].concat();
    for beside in BTreeMap::from_iter(kin.iter().map(|name| (&name.database, name))).into_values() {
        if !db.has_notes_beside(beside).await? {
            if table.own_mark.is_some()
                && let Some(grant) =
                    db.engine.missing_grant(&Marker::table_beside(beside), &[Privilege::Select]).await?
            {
                refuse!(
                    "{} is an archive, and this account may not see whether it has a legal hold; run {grant}",
                    table.name
                );
            }
            continue;
        }
        for hold in db.notes_under::<LegalHold>(&Slot::of_legal_holds(beside)).await? {
            if hold.covers(db, table, beside).await? {
                return hold.refuse();
            }
            let held = beside.beside(&hold.table.table);
            let is_gone =
                is_archive(db, table).await? && db.engine.describe(&held).await.is_ok_and(|found| found.is_none());
            if is_gone && db.period_tables(&held).await?.is_empty() {
                refuse!(
                    "a legal hold names {held}, which is gone, and {} may be that table renamed. Hold its new name, and then lift the old hold",
                    table.name
                );
            }
        }
    }
    Ok(())
}

/// The hold that covers each table of an archive in files.
#[derive(Default)]
pub struct HeldFiles(BTreeMap<TableName, LegalHold>);

impl HeldFiles {
    pub async fn of(storage: &Storage) -> Result<Self> {
        let mut held = BTreeMap::new();
        for name in storage.list(LEGAL_HOLDS).await?.iter().filter(|name| name.ends_with(".json")) {
            held.extend(storage.record::<LegalHold>(name).await?.map(|hold| (hold.table.clone(), hold)));
        }
        let placed = held.clone();
        let records = if placed.is_empty() { Vec::new() } else { storage.list(&records_of(None)).await? };
        for name in records.iter().filter(|name| Manifest::is_name(name)) {
            let Some(Manifest { origin, .. }) = Manifest::load(storage, name).await? else { continue };
            // A manifest lists children after their parents, and does not say whose each is.
            let mut above = None;
            for table in origin.tables.into_iter().map(|table| table.archive).chain(origin.referrers) {
                above = placed.get(&table).or(above);
                held.extend(above.map(|hold| (table, hold.clone())));
            }
        }
        Ok(Self(held))
    }

    pub fn check(&self, origin: &Origin) -> Result<()> {
        origin.tables.iter().filter_map(|table| self.0.get(&table.archive)).try_for_each(LegalHold::refuse)
    }
}
