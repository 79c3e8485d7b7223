//! What an archive of tables records beside itself: whose it is, its children, and what each column was.

mod changes;
mod clients;
mod clones;
mod columns;
mod detached;
mod family;
mod lineage;
mod loss;
mod neighbours;
mod onward;
mod presence;
mod renames;
mod returning;
mod shape;
mod source;

use std::collections::BTreeMap;

use anyhow::Result;

use super::Member;
use crate::archive::Request;
use crate::archive::checksum::Checksum;
use crate::archive::journal::{Header, Journal, TablePair, unique_text};
use crate::db::{Column, Db, DbError, DbResult, Failure, Server, Slot, Table, TableName, Topic};
use crate::model::{Direction, Moment, Period, Syntax, fingerprint};
use crate::store::Home;
use shape::{ChildNote, gained_columns, key_spellings, next_shape, own_shape, shape_slot};

pub use clients::{Clients, offset_text, seasonal_offsets};
pub use columns::{ColumnNote, Reuse, reused_in_files, reused_name};
pub use detached::{detached_from, refuse_if_detached, with_detached, with_former_ancestors};
pub use family::{children_left_behind, new_parents};
pub use lineage::lineage;
pub use loss::noted_loss;
pub use neighbours::Neighbours;
pub use onward::{children_moved_on, note_onward_move};
pub use presence::{all_periods, noted_table};
pub use returning::{add_children, archived_apart};
pub use shape::{Shape, fills, shape_of, shapes_of, shard_shape};
pub use source::{ADOPT, SourceNote, cutoff_in};

/// How one archive table stands to the source that a move names.
#[derive(Debug, Clone)]
pub struct Record {
    /// As it was found.
    seen: Option<SourceNote>,
    /// As it will be.
    pub source: SourceNote,
    shape: Option<Shape>,
    /// The other source whose rows it holds.
    pub owner: Option<String>,
    /// A note, its mark or this home's journal shows that it is an archive.
    pub is_archive: bool,
    /// It has rows that the source has too, and only a trial can show that they came by no feed.
    pub may_be_fed: bool,
    /// The table is yet to be created, so any notes are about an earlier one of that name.
    is_unborn: bool,
    clients: Clients,
    /// The source's columns that the table lacked before this run.
    lacked: Vec<String>,
    /// Where the source is an archive itself: the constants that it gave its older rows, which travel on as if they were values.
    source_fills: Vec<(String, String)>,
}

impl Record {
    pub fn is_new(&self) -> bool {
        self.seen.is_none()
    }

    /// Why the source has changed too much since the archive's last run. The record is that of the first member.
    pub async fn refusal_of_change(
        &self,
        production: &mut Db,
        request: &Request,
        members: &[Member],
    ) -> Result<Option<String>> {
        let Some(seen) = self.seen.as_ref().filter(|_| !self.is_unborn || request.selection.period.is_some()) else {
            return Ok(None);
        };
        seen.refusal_of_change(production, &self.source, request, members).await
    }

    /// Where the archive `name` was last written, if that is another server or database which is still there.
    pub async fn original(&self, archive: &mut Db, request: &Request, name: &TableName) -> Result<Option<String>> {
        let Some(seen) = &self.seen else { return Ok(None) };
        if self.was_written_elsewhere() {
            if let Some(database) = archive.engine.sibling_database(&seen.written_on).await? {
                return Ok(Some(format!("in the database {database}")));
            }
            let is_there = match archive.engine.dialect().syntax() {
                Syntax::Sqlite => {
                    std::fs::canonicalize(&seen.written_on).is_ok_and(|there| *there != *self.source.written_on)
                }
                _ => seen.written_at != self.source.written_at && source::answers(&seen.written_at).await,
            };
            return Ok(is_there.then(|| format!("on {}", seen.written_at)));
        }
        if let Some(address) = request.archive.as_ref().filter(|_| seen.written_at != self.source.written_at)
            && clones::has_double_at(archive.server(), address, &seen.written_at).await == Some(true)
        {
            return Ok(Some(format!("on {}", seen.written_at)));
        }
        let Some(database) = seen.written_in.clone().filter(|own| !own.eq_ignore_ascii_case(&name.database)) else {
            return Ok(None);
        };
        let there = TableName { database, table: name.table.clone() };
        Ok(family::visible(archive, &there).await?.map(|_| there.to_string()))
    }

    pub fn source_columns(&self) -> Option<Vec<String>> {
        let shape = self.shape.as_ref()?;
        Some(shape.columns.iter().map(|column| &column.name).chain(&shape.former_columns).cloned().collect())
    }

    /// Those that the source gained with a default that is no constant, so that the archive's older rows have NULL, and
    /// only those.
    pub fn unfilled_columns(&self) -> Vec<String> {
        let Some(Shape { gained_columns, gained_nullable, .. }) = &self.shape else { return Vec::new() };
        let unfilled =
            gained_columns.iter().filter(|(name, filled)| filled.is_none() && !gained_nullable.contains(*name));
        unfilled.map(|(name, _)| name.clone()).collect()
    }

    /// A column whose text in the archive no longer fits the source's composite type, and the attribute that has gone.
    pub fn lost_attribute<'a>(&'a self, member: &Member) -> Option<(&'a str, &'a str)> {
        self.shape.as_ref()?.columns.iter().find_map(|then| {
            let (now, archived) = (member.production.column(&then.name)?, member.archive.as_ref()?.column(&then.name)?);
            let lost = now.lost_attribute(&then.attributes).filter(|_| archived.attributes != now.attributes)?;
            Some((then.name.as_str(), lost))
        })
    }

    /// The source's columns when rows last left it.
    pub fn columns(&self) -> &[ColumnNote] {
        self.shape.as_ref().map_or(&[], |shape| &shape.columns)
    }

    /// A child's link whose archived values are of another column of the parent than they are now, and that column.
    pub fn former_link(&self, members: &[Member], parent: usize) -> Option<(TableName, String)> {
        let now = ChildNote::below(members, parent, |member| member.link.as_slice());
        let has_changed = |old: &&ChildNote| {
            let is_its_heir = |new: &&ChildNote| (&new.archive, &new.columns) == (&old.archive, &old.columns);
            let is_still_there =
                old.parent_columns.iter().all(|name| members[parent].production.column(name).is_some());
            is_still_there && now.iter().find(is_its_heir).is_some_and(|new| new.parent_columns != old.parent_columns)
        };
        let old = self.shape.as_ref()?.children.iter().find(has_changed)?;
        Some((old.archive.clone(), old.parent_columns.join(", ")))
    }

    /// The columns that the archive has lost and that are of `column`'s kind, with their places in the source then.
    fn lost_akin<'a>(&'a self, member: &Member, column: &Column) -> Vec<(usize, &'a ColumnNote)> {
        let is_lost = |then: &ColumnNote| member.archive.as_ref().is_some_and(|own| own.column(&then.name).is_none());
        let is_akin = |then: &ColumnNote| then.as_compared().is_none_or(|then| then.kind.is_akin_to(column.kind));
        self.columns().iter().enumerate().filter(|(_, then)| is_lost(then) && is_akin(then)).collect()
    }

    /// One of those whose values may be in `column`, since no other new column has taken its place.
    pub fn possible_old_name(&self, member: &Member, column: &Column) -> Option<&str> {
        let is_other_new = |now: &Column| now != column && self.shape.as_ref().is_some_and(|own| !own.knows(&now.name));
        let is_open =
            |(place, _): &(usize, &ColumnNote)| !member.production.columns.get(*place).is_some_and(is_other_new);
        self.lost_akin(member, column).into_iter().find(is_open).map(|(_, then)| &then.name[..])
    }

    /// Columns that the source has gained since its last run, and that the archive had already. `shapes` are all shards'.
    pub fn columns_added_by_others<'a>(&self, member: &'a Member, shapes: &[Shape]) -> Vec<&'a Column> {
        let (Some(shape), Some(_)) = (&self.shape, &member.archive) else { return Vec::new() };
        let is_renamed = |column: &Column| {
            !self.lost_akin(member, column).is_empty()
                && !shapes.iter().any(|other| other.added_columns.contains_key(&column.name))
        };
        let is_new = |column: &&Column| !shape.knows(&column.name) && !self.lacked.contains(&column.name);
        member.production.columns.iter().filter(is_new).filter(|column| !is_renamed(column)).collect()
    }

    /// Whether the source has a column that its last run did not see.
    pub fn has_new_columns(&self, member: &Member) -> bool {
        self.shape.as_ref().is_some_and(|shape| member.production.columns.iter().any(|own| !shape.knows(&own.name)))
    }

    /// Those that this run and its shard's earlier ones have given a shared archive.
    fn added_columns(&self, member: &Member) -> BTreeMap<String, Option<String>> {
        let mut added = self.shape.as_ref().map(|shape| shape.added_columns.clone()).unwrap_or_default();
        for column in member.production.columns.iter().filter(|column| self.lacked.contains(&column.name)) {
            added.insert(column.name.clone(), column.backfill.clone().filter(|_| !self.is_unborn));
        }
        added
    }

    pub fn was_written_elsewhere(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.written_on != self.source.written_on)
    }
}

/// The tables of all months and years have one source, which stands under their common name.
fn without_period(name: &TableName, is_period: bool) -> TableName {
    let base = if is_period { Period::of_table(&name.table) } else { None };
    base.map_or_else(|| name.clone(), |(base, _)| name.beside(&format!("{base}/")))
}

fn source_slot(request: &Request, name: &TableName) -> Slot {
    Slot::of(&without_period(name, request.selection.period.is_some()), request.shard.as_deref()).on(Topic::Source)
}

async fn has_any_rows(archive: &mut Db, request: &Request, member: &Member) -> DbResult<bool> {
    let name = &member.archive_name;
    match (request.selection.period.and(Period::of_table(&name.table)), &member.archive) {
        (Some((base, _)), _) => Ok(!archive.period_tables(&name.beside(base)).await?.is_empty()),
        (None, Some(table)) => archive.has_rows(table).await,
        (None, None) => Ok(false),
    }
}

/// Format 1 kept no notes, but its journals name the last archive of each source table, and its marks the source.
/// Returns whether they prove the archive to be this source's, or else whose they say it is.
fn first_format_owner(
    home: &Home,
    ends: [&Db; 2],
    request: &Request,
    root: &Member,
    member: &Member,
) -> Result<bool, String> {
    let is_period = request.selection.period.is_some();
    let into_this = |header: &Header| {
        let is_this = |pair: &&TablePair| {
            pair.shard == request.shard
                && without_period(&pair.archive, is_period) == without_period(&member.archive_name, is_period)
        };
        let counts = !header.keeps_notes && ends[1].server().has_been(&header.archive_identity);
        if counts { header.tables.iter().find(is_this).map(|pair| pair.production.clone()) } else { None }
    };
    let own = Journal::find(home, ends[0].server(), &root.production.name);
    if own.is_ok_and(|journal| into_this(&journal.header).as_ref() == Some(&member.production.name)) {
        return Ok(true);
    }
    let Some(table) = member.archive.as_ref().filter(|table| table.shard.is_none()) else { return Ok(false) };
    if let Some(other) = table.made_for().filter(|other| *other != member.production.name.to_string()) {
        return Err(other.to_owned());
    }
    // A child may have been archived alone, or with another root.
    match Journal::headers(home).iter().find_map(into_this) {
        Some(other) if member.link.is_none() => Err(format!("{other} on another server")),
        _ => Ok(table.own_mark.is_some()),
    }
}

/// One for each member.
pub async fn read(
    home: &Home,
    production: &mut Db,
    archive: &mut Db,
    request: &Request,
    members: &[Member],
) -> Result<Vec<Record>> {
    let has_notes = archive.has_notes_beside(&members[0].archive_name).await?;
    let mut records = Vec::new();
    for member in members {
        let mut ours = SourceNote::of(home, production, request, &member.production).await?;
        if member.link.is_none() {
            ours.note_children(request, members);
        }
        let mut seen = None::<SourceNote>;
        let mut shape = None;
        if has_notes {
            seen = archive.note(&source_slot(request, &member.archive_name)).await?;
            shape = own_shape(archive, request, &member.archive_name).await?;
        }
        ours.rule_out_clone(seen.as_ref(), production.server(), request).await;
        let is_unborn = member.archive.is_none();
        let is_proven = match &seen {
            Some(note) => {
                let note = note.unless_displaced(production, &ours).await?;
                if note.is_of(&ours, request) { Ok(true) } else { Err(note.to_string()) }
            }
            None => first_format_owner(home, [production, archive], request, &members[0], member),
        };
        let is_taken = is_proven.is_err() && has_any_rows(archive, request, member).await?;
        let is_ours = is_proven == Ok(true) && (!is_unborn || request.selection.period.is_some());
        let mut source = match &seen {
            Some(note) if is_ours => note.followed_by(ours),
            // What format 1 copied without deleting is in no note.
            _ => SourceNote { is_adopted: is_ours, ..ours },
        };
        source.is_adopted |= request.adopts;
        source.written_on.clone_from(&archive.server().identity);
        source.written_at.clone_from(&archive.endpoint);
        source.written_in = Some(member.archive_name.database.clone());
        let owner = if is_taken && !request.adopts { is_proven.clone().err() } else { None };
        let shape = if !is_unborn && (is_proven.is_ok() || is_taken) { shape } else { None };
        let is_archive = is_proven != Ok(false);
        let clients = match records.first() {
            Some(Record { clients, .. }) => clients.clone(),
            // An archive that is archived onward passes on those of its own source.
            None if member.production.own_mark.is_some()
                && let Some(own) = shape_of(production, &member.production.name).await? =>
            {
                own.clients
            }
            None => Clients::of(production).await?,
        };
        let is_lacked = |name: &String| member.archive.as_ref().is_none_or(|table| table.column(name).is_none());
        let lacked = member.production.columns.iter().map(|column| column.name.clone()).filter(is_lacked).collect();
        let as_archive = shape_of(production, &member.production.name).await?.filter(|_| !request.is_restore());
        let gained = as_archive.into_iter().flat_map(|shape| shape.gained_columns);
        let source_fills = gained.filter_map(|(name, filled)| Some((name, filled?))).collect();
        records.push(Record {
            seen,
            source,
            shape,
            owner,
            is_archive,
            may_be_fed: false,
            is_unborn,
            clients,
            lacked,
            source_fills,
        });
    }
    Ok(records)
}

async fn source_note(db: &mut Db, table: &Table) -> Result<Option<SourceNote>> {
    let slot = Slot::of(&without_period(&table.name, table.is_for_period()), None).on(Topic::Source);
    Ok(if db.has_notes_beside(&table.name).await? { db.note_of_any_shard(&slot).await? } else { None })
}

pub fn noted_source_slot(request: &Request, name: &TableName) -> Slot {
    let noted =
        if request.options.dest_per.is_some() { name.beside(&format!("{}/", name.table)) } else { name.clone() };
    Slot::of(&noted, request.shard.as_deref()).on(Topic::Source)
}

/// That of the request's shard in the archive `name`, which has no month.
pub async fn noted_source(db: &mut Db, request: &Request, name: &TableName) -> Result<Option<SourceNote>> {
    let slot = noted_source_slot(request, name);
    Ok(if db.has_notes_beside(name).await? { db.note(&slot).await? } else { None })
}

/// One for each shard.
pub async fn source_notes(db: &mut Db, table: &Table) -> Result<Vec<SourceNote>> {
    let slot = Slot::of(&without_period(&table.name, table.is_for_period()), None).on(Topic::Source);
    Ok(if db.has_notes_beside(&table.name).await? { db.notes_of_all_shards(&slot).await? } else { Vec::new() })
}

/// The name under which a shared archive has rows of the record's source, if the request's own is new to it.
pub async fn former_shard(
    archive: &mut Db,
    request: &Request,
    root: &Member,
    record: &Record,
) -> Result<Option<String>> {
    let Some(table) = root.archive.as_ref().filter(|_| request.shard.is_some() && record.is_new()) else {
        return Ok(None);
    };
    if !source_notes(archive, table).await?.iter().any(|note| note.is_plainly_of(&record.source)) {
        return Ok(None);
    }
    for shard in archive.shards_in(table).await? {
        let slot = Slot::of(&without_period(&table.name, table.is_for_period()), Some(&shard)).on(Topic::Source);
        if archive.note::<SourceNote>(&slot).await?.is_some_and(|note| note.is_plainly_of(&record.source)) {
            return Ok(Some(shard));
        }
    }
    Ok(None)
}

/// The table that an archive's rows came from, by its notes or else by its mark.
pub async fn source_of(db: &mut Db, table: &Table) -> Result<Option<TableName>> {
    Ok(source_note(db, table).await?.map(|note| note.table).or_else(|| TableName::parse(table.made_for()?, None)))
}

/// Whether the archive's last run wrote it on another server.
pub async fn was_written_elsewhere(db: &mut Db, table: &Table) -> Result<bool> {
    Ok(source_note(db, table).await?.is_some_and(|note| !db.server().has_been(&note.written_on)))
}

/// Whether a restore is about to empty production into its archive.
pub async fn ends_are_swapped(
    home: &Home,
    production: &mut Db,
    archive: &Server,
    request: &Request,
    root: &Member,
    record: &Record,
) -> Result<bool> {
    if request.adopts || record.is_archive && record.owner.is_none() {
        return Ok(false);
    }
    let has_note = shape_of(production, &root.production.name).await?.is_some();
    let was_emptied =
        Journal::find(home, archive, &root.archive_name).is_ok_and(|journal| !journal.header.tables.is_empty());
    Ok(has_note || root.production.own_mark.is_some() || was_emptied)
}

/// Whether an archive run is about to empty an archive into its own source.
pub async fn is_archive_of(production: &mut Db, dest: &mut Db, root: &Member) -> Result<bool> {
    let table = &root.production;
    if !production.has_notes_beside(&table.name).await? {
        return Ok(false);
    }
    let slot = Slot::of(&without_period(&table.name, table.is_for_period()), None).on(Topic::Source);
    let Some(note) = production.note::<SourceNote>(&slot).await? else { return Ok(false) };
    Ok(note.table == root.archive_name && note.server.id == dest.engine.ancestry().await?.id)
}

fn copied_slot(member: &Member) -> Slot {
    Slot::of(&member.archive_name.beside(&fingerprint(&member.production.name.to_string())), None).on(Topic::Copied)
}

/// Spares are listed by their table's name and their key, and either can change.
pub async fn may_hide_spares(archive: &mut Db, request: &Request, root: &Member, record: &Record) -> Result<bool> {
    let is_respelled =
        |shape: &Shape| shape.key_spellings.iter().zip(key_spellings(root)).any(|(old, new)| *old != new);
    if record.shape.as_ref().is_some_and(|shape| shape.key != root.key || is_respelled(shape)) {
        return Ok(archive.has_copy_notes(&Slot::of(&root.archive_name, request.shard.as_deref())).await?);
    }
    Ok(record.is_new()
        && root.archive.as_ref().is_some_and(|table| table.own_mark.is_some() && !table.is_for_period())
        && archive.has_notes_beside(&root.archive_name).await?
        && archive.note::<bool>(&copied_slot(root)).await?.is_some())
}

/// A name of the source that now means another column than it does in the archive.
pub async fn reused_column(production: &mut Db, member: &Member, record: &Record) -> Result<Option<Reuse>> {
    let Some(archive) = &member.archive else { return Ok(None) };
    let in_archive = |name: &str| archive.column(name).is_some();
    let shape = match &record.shape {
        Some(shape) => shape.clone(),
        // Format 1 created its tables in the source's order.
        None if archive.own_mark.is_some() => {
            let unnumbered = |note: ColumnNote| ColumnNote { number: None, ..note };
            Shape { columns: ColumnNote::all_of(archive).into_iter().map(unnumbered).collect(), ..Shape::default() }
        }
        None => return Ok(None),
    };
    if let Some(name) =
        shape.former_columns.iter().find(|name| in_archive(name) && member.production.column(name).is_some())
    {
        return Ok(Some(Reuse { name: name.clone(), renamed_to: None }));
    }
    reused_name(production, (&member.production, &member.key), &shape.columns, &in_archive).await
}

/// Tells every home that rows which it finds missing from the table may have been taken out on purpose.
pub async fn note_removal(db: &mut Db, name: &TableName, shard: Option<&str>) -> DbResult<()> {
    db.put_note(&Slot::of(name, shard).on(Topic::Removal), &unique_text()).await
}

/// The same, if a source turns out to be an archive itself, or a part of one. Its checksum is not kept up either way.
pub async fn note_change_of_source(production: &mut Db, members: &[Member]) -> Result<()> {
    let with_ancestors =
        |member: &Member| [std::slice::from_ref(&member.production.name), &member.production.ancestors[..]].concat();
    for name in members.iter().flat_map(with_ancestors).collect::<Vec<_>>() {
        if shape_of(production, &name).await?.is_some()
            && let Some(table) = &family::visible(production, &name).await?
        {
            let noting = async {
                note_removal(production, &table.name, None).await?;
                Checksum::give_up(production, table, unique_text()).await
            };
            match noting.await {
                Err(error) if error.failure == Failure::Denied => {}
                noted => noted?,
            }
        }
    }
    Ok(())
}

/// A source can have a plain archive and those of periods. Adopting either says where it has moved, and so holds for both.
async fn adopt_other_kind(archive: &mut Db, request: &Request, name: &TableName, record: &Record) -> Result<()> {
    let other = match Period::of_table(&name.table).filter(|_| request.selection.period.is_some()) {
        Some((base, _)) => name.beside(base),
        None => name.beside(&format!("{}/", name.table)),
    };
    let slot = Slot::of(&other, request.shard.as_deref()).on(Topic::Source);
    if let Some((note, seen)) = archive.note::<SourceNote>(&slot).await?.zip(record.seen.as_ref())
        && note.is_of_same_table(seen)
    {
        archive.put_note(&slot, &note.moved_to(&record.source)).await?;
    }
    Ok(())
}

/// Inside a transaction. A restore claims nothing, and only follows a source that has moved.
pub async fn write(archive: &mut Db, request: &Request, members: &[Member], records: &[Record]) -> Result<()> {
    let (claims, started) = (request.direction != Direction::Restore || request.adopts, Moment::now());
    for (ordinal, (member, record)) in members.iter().zip(records).enumerate() {
        let name = &member.archive_name;
        let shard = request.shard.as_deref();
        let slot = source_slot(request, name);
        let now: Option<SourceNote> = archive.note(&slot).await?;
        if now != record.seen {
            return Err(DbError::new(Failure::Changed, format!("another run has just claimed {name}")).into());
        }
        if now.as_ref() != Some(&record.source)
            && (claims || now.is_some_and(|note| note.is_of(&record.source, request)))
        {
            archive.put_note(&slot, &record.source).await?;
        }
        if request.adopts {
            adopt_other_kind(archive, request, name, record).await?;
        }
        if request.direction == Direction::Copy && archive.note::<bool>(&copied_slot(member)).await?.is_none() {
            archive.put_note(&copied_slot(member), &true).await?;
        }
        if record.is_unborn || request.adopts && request.is_restore() && ordinal > 0 {
            onward::forget_onward_move(archive, name).await?;
        }
        if let Some(table) = &member.archive {
            loss::note_if_lost(archive, table, record.is_unborn, started).await?;
        }
        if record.is_unborn && member.archive.is_some() {
            archive.forget_copy_notes(&Slot::of(name, shard)).await?;
            archive.remove_marker(&Slot::of(name, shard).on(Topic::Checksum), None).await?;
        }
        if record.is_unborn || request.is_restore() || request.adopts {
            note_removal(archive, name, shard).await?;
        }
        let has_spares = archive.has_copy_notes(&Slot::of(name, shard)).await?;
        let mut shape = Shape {
            gained_columns: gained_columns(archive, request, member, record.shape.as_ref()).await?,
            added_columns: shard.map(|_| record.added_columns(member)).unwrap_or_default(),
            clients: record.clients.clone(),
            ..next_shape(request, members, ordinal, record.shape.as_ref(), has_spares)
        };
        for (name, filled) in &record.source_fills {
            if !request.adopts || member.production.column(name).is_some_and(|column| column.is_date()) {
                shape.gained_columns.entry(name.clone()).or_default().get_or_insert_with(|| filled.clone());
            }
        }
        let nullable = member
            .production
            .columns
            .iter()
            .filter(|column| column.nullable && !column.generated && !request.is_restore());
        let nullable =
            nullable.map(|column| column.name.clone()).filter(|name| shape.gained_columns.contains_key(name));
        shape.gained_nullable.extend(nullable);
        if claims && member.archive.is_some() && record.shape.as_ref() != Some(&shape) {
            archive.put_note(&shape_slot(request, name), &shape).await?;
        }
    }
    Ok(())
}
