//! Which tables a legal hold covers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::records::{Neighbours, SourceNote, shape_of, source_notes, with_former_ancestors};
use crate::archive::known_holds::{KnownHolds, LegalHold};
use crate::db::{Db, Marker, Privilege, Table, TableName};
use crate::files::{LEGAL_HOLDS, Manifest, Origin, Storage, records_of};
use crate::model::{Period, refuse};

/// The tables that a hold reaches.
#[derive(Default)]
struct Reach {
    tables: BTreeSet<TableName>,
    /// By their notes, and by their marks, which a table keeps when it is renamed.
    sources: BTreeSet<TableName>,
    /// Children and referrers that have no archive under the noted name, by their sources' own names.
    lost: BTreeSet<String>,
}

fn marked_source(table: &Table) -> Option<TableName> {
    TableName::parse(table.made_for()?, None)
}

impl Reach {
    async fn of(db: &mut Db, held: TableName) -> Result<Self> {
        let (neighbours, mut reach) = (Neighbours::beside(db, &held).await?, Self::default());
        let (mut waiting, mut seen) = (vec![held.clone()], BTreeSet::new());
        while let Some(base) = waiting.pop() {
            if !seen.insert(base.clone()) {
                continue;
            }
            waiting.extend(neighbours.of_same_source(&base));
            waiting.extend(neighbours.below(&base));
            reach.sources.extend(neighbours.notes_on(&base).map(|note| note.table.clone()));
            // A child that left alone is filed by its own date, so the tables of every period count.
            let mut tables = Vec::from_iter(db.period_tables(&base).await?.into_iter().map(|(_, own)| own));
            let plain = db.engine.describe(&base).await;
            if matches!(plain, Ok(None)) && tables.is_empty() && base != held {
                reach.lost.insert(base.table.clone());
            }
            tables.push(plain.ok().flatten().unwrap_or(Table { name: base.clone(), ..Table::default() }));
            for table in tables {
                let mut shape = shape_of(db, &table.name).await?;
                if let Some(former) = table.first_name().filter(|_| shape.is_none()) {
                    shape = shape_of(db, &former).await?;
                }
                // Periods that lie beside their source have its name.
                if shape.is_none() && table.own_mark.is_none() {
                    continue;
                }
                let shape = shape.unwrap_or_default();
                for child in shape.children.iter().chain(&shape.shared_children).map(|child| &child.archive.table) {
                    let of_period = Period::of_table(child).filter(|_| table.is_for_period());
                    waiting.push(base.beside(of_period.map_or(child, |(base, _)| base)));
                }
                for referrer in &shape.referrers {
                    waiting.extend(neighbours.of_referrer(&base, referrer));
                }
                reach.sources.extend(marked_source(&table));
                reach.tables.insert(table.name);
            }
        }
        Ok(reach)
    }

    /// `notes` are the table's own.
    fn covers(&self, table: &Table, notes: &[SourceNote]) -> bool {
        let is_lost = table.first_name().is_some_and(|name| self.lost.contains(&name.table));
        let is_of_source = marked_source(table).is_some_and(|source| self.sources.contains(&source))
            || notes.iter().any(|note| self.sources.iter().any(|source| note.is_at_or_below(source)));
        is_lost || is_of_source || table.kin().iter().chain([&table.name]).any(|name| self.tables.contains(name))
    }
}

pub async fn check_table(db: &mut Db, table: &Table) -> Result<()> {
    check_noting(&mut KnownHolds::default(), db, table).await
}

/// Adds to `known` the holds that it has seen.
pub async fn check_noting(known: &mut KnownHolds, db: &mut Db, table: &Table) -> Result<()> {
    // One that was renamed or moved is known only by its own mark.
    for name in &table.attached_archives {
        if let Some(attached) = db.engine.describe(name).await? {
            check_alone(known, db, &attached).await?;
        }
    }
    check_alone(known, db, table).await
}

async fn check_alone(known: &mut KnownHolds, db: &mut Db, table: &Table) -> Result<()> {
    let table = &with_former_ancestors(db, table).await?;
    let kin = [table.kin(), vec![table.name.clone()]].concat();
    let notes = source_notes(db, table).await?;
    // By default an archive is in a database or schema of its source's name, so a parent's can be in another.
    let mut elsewhere =
        BTreeSet::from_iter(notes.iter().flat_map(|note| &note.points_at).map(|own| own.database.clone()));
    // A table that was moved here has left its notes, and any hold, behind.
    if let Some(source) = marked_source(table).filter(|_| notes.is_empty()) {
        let all = Neighbours::everywhere(db, &table.name).await?;
        elsewhere.extend(all.at_or_below(&source).map(|archive| archive.database.clone()));
    }
    for database in elsewhere.into_iter().filter(|database| *database != table.name.database) {
        let beside = &TableName { database, ..table.name.clone() };
        if db.has_notes_beside(beside).await? {
            for hold in known.read(db, beside).await? {
                if Reach::of(db, beside.beside(&hold.table.table)).await?.covers(table, &notes) {
                    return hold.refuse();
                }
            }
        }
    }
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
        for hold in known.read(db, beside).await? {
            // The database may have been renamed since.
            let held = beside.beside(&hold.table.table);
            if Reach::of(db, held.clone()).await?.covers(table, &notes) {
                return hold.refuse();
            }
            let is_archive = table.own_mark.is_some() || shape_of(db, &table.name).await?.is_some();
            let is_gone = is_archive && db.engine.describe(&held).await.is_ok_and(|found| found.is_none());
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
pub struct HeldFiles {
    held: BTreeMap<TableName, LegalHold>,
    records: Vec<String>,
}

impl HeldFiles {
    /// Takes in any hold that has been placed since.
    pub async fn refresh(&mut self, storage: &Storage) -> Result<()> {
        if storage.list(LEGAL_HOLDS).await? != self.records {
            *self = Self::of(storage).await?;
        }
        Ok(())
    }

    pub async fn of(storage: &Storage) -> Result<Self> {
        let (mut held, records) = (BTreeMap::new(), storage.list(LEGAL_HOLDS).await?);
        for name in records.iter().filter(|name| name.ends_with(".json")) {
            held.extend(storage.record::<LegalHold>(name).await?.map(|hold| (hold.table.clone(), hold)));
        }
        let mut manifests = if held.is_empty() { Vec::new() } else { storage.list(&records_of(None)).await? };
        manifests.retain(|name| Manifest::is_name(name));
        // Each starts with an archive, and a hold on that covers the archive, or the source, that follows.
        let (mut links, mut sources) = (BTreeSet::new(), BTreeSet::new());
        let mut filed = BTreeSet::new();
        let note_links = |Origin { tables, referrers, .. }: &Origin| {
            // A manifest lists children after their parents, and does not say whose each is.
            links.extend(tables.windows(2).map(|pair| (pair[0].archive.clone(), pair[1].archive.clone())));
            filed.extend(tables.iter().map(|table| (table.archive.clone(), table.source.clone())));
            sources
                .extend(referrers.iter().filter_map(|source| Some((tables.last()?.archive.clone(), source.clone()))));
        };
        let roots = Neighbours::in_files(storage, &manifests, note_links).await?;
        for (archive, _) in &filed {
            sources.extend(roots.notes_on(archive).map(|note| (archive.clone(), note.table.clone())));
        }
        for (above, source) in sources.iter().chain(&filed) {
            let as_children = filed.iter().filter(|(_, own)| own == source).map(|(archive, _)| archive);
            links.extend(roots.at_or_below(source).chain(as_children).map(|below| (above.clone(), below.clone())));
        }
        while let Some((below, hold)) = links
            .iter()
            .find_map(|(above, below)| Some((below, held.get(above).filter(|_| !held.contains_key(below))?.clone())))
        {
            held.insert(below.clone(), hold);
        }
        Ok(Self { held, records })
    }

    pub fn check(&self, origin: &Origin) -> Result<()> {
        origin.tables.iter().filter_map(|table| self.held.get(&table.archive)).try_for_each(LegalHold::refuse)
    }
}
