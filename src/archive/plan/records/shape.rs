//! What an archive table notes of its source's columns and children.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Clients, ColumnNote};
use crate::archive::Request;
use crate::archive::plan::Member;
use crate::db::{Column, Db, DbResult, Link, Slot, Table, TableName, Topic};
use crate::model::ColumnFormat;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChildNote {
    /// Without its database where that is its parent's, so that the two can move together.
    pub table: String,
    pub archive: TableName,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
}

impl ChildNote {
    /// Shards' tables have names of their own, and share the archive and the link.
    pub fn is_same_link(&self, other: &Self) -> bool {
        (&self.archive, &self.columns, &self.parent_columns) == (&other.archive, &other.columns, &other.parent_columns)
    }

    pub fn below(members: &[Member], parent: usize, links: fn(&Member) -> &[Link]) -> Vec<Self> {
        let note = |(member, link): (&Member, &Link)| {
            let name = &member.production.name;
            let is_beside =
                name.database == members[parent].production.name.database && !name.table.contains(['.', '`']);
            Self {
                table: if is_beside { name.table.clone() } else { name.to_string() },
                archive: member.archive_name.clone(),
                columns: link.columns.clone(),
                parent_columns: link.parent_columns.clone(),
            }
        };
        let pairs = members.iter().flat_map(|member| links(member).iter().map(move |link| (member, link)));
        pairs.filter(|(_, link)| link.parent == parent).map(note).collect()
    }
}

/// A link by which a child's rows were archived.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ParentNote {
    /// The source's table, or the one that it is a partition of.
    pub table: String,
    pub columns: Vec<String>,
}

impl ParentNote {
    pub fn all_of(members: &[Member], child: &Member) -> Vec<Self> {
        let note = |link: &Link| {
            let parent = &members[link.parent].production;
            Self { table: parent.ancestors.last().unwrap_or(&parent.name).table.clone(), columns: link.columns.clone() }
        };
        child.links().map(note).collect()
    }
}

/// The source's table when rows last left it for this archive table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub columns: Vec<ColumnNote>,
    /// Columns that the archive still has, and that the source has renamed or dropped.
    pub former_columns: Vec<String>,
    /// Columns that came after the archive's first rows, each with the constant that those may have been given.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gained_columns: BTreeMap<String, Option<String>>,
    /// Those of them that allowed NULL when rows left, so that a NULL there may be a row's own value.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gained_nullable: BTreeSet<String>,
    /// Columns that this shard has given a shared archive, each with the constant that every shard's rows got.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub added_columns: BTreeMap<String, Option<String>>,
    pub children: Vec<ChildNote>,
    /// Further links, by which a child can have several parents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_children: Vec<ChildNote>,
    /// Every link by which its own rows came as children.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub parents: BTreeSet<ParentNote>,
    /// The source's other names, whose minimum ages cover its rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kin: Vec<TableName>,
    /// Every name of the tables that its rows left with as children.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub parents_kin: BTreeSet<TableName>,
    /// Every partition that the archive itself has had, since one can be detached.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<TableName>,
    /// The archive's own database when this was written.
    pub(super) database: String,
    /// The tables whose foreign keys have kept rows from being due.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub referrers: BTreeSet<String>,
    /// The key that spares are listed by: the first, for as long as any is.
    pub key: Vec<String>,
    /// How the values of that key were spelled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub key_spellings: Vec<String>,
    /// In a table of a month or year, the column whose dates fall in it.
    pub dated_by: Option<String>,
    /// How that column spells them, if it has no date type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_format: Option<ColumnFormat>,
    #[serde(flatten)]
    pub clients: Clients,
}

impl Shape {
    fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|own| own.name == column)
    }

    /// Whether the source has, or has had, a column of that name.
    pub fn knows(&self, name: &str) -> bool {
        let mut names = self.columns.iter().map(|column| &column.name).chain(&self.former_columns);
        names.any(|own| own.to_lowercase() == name.to_lowercase())
    }

    /// Shards differ, as in a migration that has reached only some, and what guards one's rows must hold for the table.
    fn joined(mut self, other: Self) -> Self {
        fn add<T>(own: &mut Vec<T>, others: Vec<T>, is_same: fn(&T, &T) -> bool) {
            for other in others {
                own.extend((!own.iter().any(|own| is_same(own, &other))).then_some(other));
            }
        }
        add(&mut self.columns, other.columns, |a, b| a.name == b.name);
        for (name, filled) in other.gained_columns {
            let own = self.gained_columns.entry(name).or_default();
            *own = own.take().or(filled);
        }
        add(&mut self.former_columns, other.former_columns, String::eq);
        add(&mut self.children, other.children, ChildNote::is_same_link);
        add(&mut self.shared_children, other.shared_children, ChildNote::is_same_link);
        self.referrers.extend(other.referrers);
        Self { dated_by: self.dated_by.or(other.dated_by), date_format: self.date_format.or(other.date_format), ..self }
    }

    /// In a database that was copied or renamed, the children are those beside `name`, and not the original's.
    fn beside(mut self, name: &TableName) -> Self {
        for child in self.children.iter_mut().chain(&mut self.shared_children) {
            if child.archive.database == self.database {
                child.archive = name.beside(&child.archive.table);
            }
        }
        Self { database: name.database.clone(), ..self }
    }
}

pub(super) fn shape_slot(request: &Request, name: &TableName) -> Slot {
    Slot::of(name, request.shard.as_deref()).on(Topic::Shape)
}

/// That of the request's shard.
pub(super) async fn own_shape(archive: &mut Db, request: &Request, name: &TableName) -> DbResult<Option<Shape>> {
    shard_shape(archive, name, request.shard.as_deref()).await
}

pub async fn shard_shape(db: &mut Db, name: &TableName, shard: Option<&str>) -> DbResult<Option<Shape>> {
    Ok(db.note::<Shape>(&Slot::of(name, shard).on(Topic::Shape)).await?.map(|shape| shape.beside(name)))
}

/// What the notes beside `name` say of it, for each of its shards.
pub async fn shapes_of(db: &mut Db, name: &TableName) -> Result<Vec<Shape>> {
    if !db.has_notes_beside(name).await? {
        return Ok(Vec::new());
    }
    let shapes = db.notes_of_all_shards::<Shape>(&Slot::of(name, None).on(Topic::Shape)).await?;
    Ok(shapes.into_iter().map(|shape| shape.beside(name)).collect())
}

/// The same, for all its shards together. `None` unless it is an archive.
pub async fn shape_of(db: &mut Db, name: &TableName) -> Result<Option<Shape>> {
    Ok(shapes_of(db, name).await?.into_iter().reduce(Shape::joined))
}

/// The constants that rows from before `column` may have been given. Each shard can have its own.
pub fn fills<'a>(shapes: &'a [Shape], column: &str) -> BTreeSet<&'a String> {
    shapes.iter().filter_map(|shape| shape.gained_columns.get(column)?.as_ref()).collect()
}

pub(super) fn key_spellings(member: &Member) -> Vec<String> {
    member.key.iter().filter_map(|name| member.production.column(name)).map(Column::spelling).collect()
}

/// Whether the archive's date of this name may have been renamed, and `column` added since. That puts it at the end.
fn may_have_taken_name(old: &Shape, archive: &Table, column: &Column) -> bool {
    let ordinal = archive.columns.iter().position(|own| own.name == column.name).unwrap_or(0);
    let (before, after) = archive.columns.split_at(ordinal);
    column.is_date()
        && column.backfill.is_some()
        && before.iter().any(|own| own.is_date() && !old.knows(&own.name))
        && after.iter().skip(1).all(|own| !old.has(&own.name) || own.is_date())
}

/// Of rows that are older than the notes, as those of format 1, any date may have been filled in. An adoption vouches
/// for every column but a date, which an expiry goes by unasked.
pub(super) async fn gained_columns(
    archive: &mut Db,
    request: &Request,
    member: &Member,
    old: Option<&Shape>,
) -> Result<BTreeMap<String, Option<String>>> {
    let mut gained = old.map(|old| old.gained_columns.clone()).unwrap_or_default();
    for (name, filled) in gained.iter_mut().filter(|_| request.adopts) {
        filled.take_if(|_| !member.production.column(name).is_some_and(Column::is_date));
    }
    let is_new = |column: &&Column| match old {
        Some(old) => {
            !old.has(&column.name) || member.archive.as_ref().is_some_and(|own| may_have_taken_name(old, own, column))
        }
        None => column.is_date() && column.backfill.is_some(),
    };
    let new = Vec::from_iter(member.production.columns.iter().filter(is_new));
    if let Some(table) = member.archive.as_ref().filter(|_| !new.is_empty())
        && archive.has_rows(table).await?
    {
        for column in new {
            gained.entry(column.name.clone()).or_insert_with(|| column.backfill.clone());
        }
    }
    Ok(gained)
}

fn parents_kin(members: &[Member], ordinal: usize) -> Vec<TableName> {
    let above = |link: &Link| {
        let parent = &members[link.parent].production;
        [vec![parent.name.clone()], parent.guarded_as(), parents_kin(members, link.parent)].concat()
    };
    members[ordinal].link.iter().flat_map(above).collect()
}

pub(super) fn next_shape(
    request: &Request,
    members: &[Member],
    ordinal: usize,
    old: Option<&Shape>,
    has_spares: bool,
) -> Shape {
    let (table, old): (&Table, Shape) = (&members[ordinal].production, old.cloned().unwrap_or_default());
    let columns = ColumnNote::all_of(table).into_iter().map(|note| note.with_former_labels(&old.columns)).collect();
    let names = old.columns.into_iter().map(|column| column.name).chain(old.former_columns);
    let is_former = |name: &String| {
        table.column(name).is_none()
            && members[ordinal].archive.as_ref().is_some_and(|archive| archive.column(name).is_some())
    };
    let with_earlier = |mut notes: Vec<ChildNote>, earlier: Vec<ChildNote>| {
        for earlier in earlier {
            if !notes.iter().any(|note| (&note.archive, &note.columns) == (&earlier.archive, &earlier.columns)) {
                notes.push(earlier);
            }
        }
        notes
    };
    let children = with_earlier(ChildNote::below(members, ordinal, |member| member.link.as_slice()), old.children);
    let shared_children =
        with_earlier(ChildNote::below(members, ordinal, |member| &member.other_links), old.shared_children);
    let dated_by =
        if request.selection.period.is_some() && ordinal == 0 { request.selection.age.as_ref() } else { None };
    Shape {
        columns,
        former_columns: names.filter(is_former).collect(),
        gained_columns: old.gained_columns,
        gained_nullable: old.gained_nullable,
        added_columns: old.added_columns,
        key: if has_spares && !old.key.is_empty() { old.key } else { members[ordinal].key.clone() },
        key_spellings: match has_spares && !old.key_spellings.is_empty() {
            true => old.key_spellings,
            false => key_spellings(&members[ordinal]),
        },
        children,
        shared_children,
        parents: ParentNote::all_of(members, &members[ordinal]).into_iter().chain(old.parents).collect(),
        kin: table.guarded_as(),
        parents_kin: parents_kin(members, ordinal).into_iter().chain(old.parents_kin).collect(),
        partitions: members[ordinal]
            .archive
            .iter()
            .flat_map(|own| own.partitions.clone())
            .chain(old.partitions)
            .collect(),
        database: members[ordinal].archive_name.database.clone(),
        referrers: members[ordinal]
            .referrers
            .iter()
            .map(|one| one.table.name.table.clone())
            .chain(old.referrers)
            .collect(),
        dated_by: dated_by.map(|(column, _)| column.clone()).or(old.dated_by),
        date_format: if dated_by.is_some() { request.selection.column_format } else { old.date_format },
        clients: old.clients,
    }
}
