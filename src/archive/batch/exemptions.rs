//! Keeps archives and purges away from restored rows, by whichever table, parent or key they reach them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::HashSet;

use super::moving::{Exemption, Moving};
use crate::archive::journal::Journal;
use crate::archive::{End, Family, keys_by_table};
use crate::db::{Column, Db, Failure, Field, Key, Kind, Layout, Lock, Row, Server, Table, TableName};
use crate::files::Charset;
use crate::model::{Direction, Moment, refuse};

/// Parts a table's id from the columns by which its rows are listed. Format 1 named none, and meant the key.
const SEPARATOR: &str = "\n";

/// Parts a table's id on its server from its shard and its name, which outlast a failover. Format 1 had only the id.
const BEFORE_PLACE: char = '\t';

type Place = (Option<String>, TableName);

/// The table's id on its server, and its place.
fn table_of(id: &str) -> (&str, Option<Place>) {
    let head = id.split(SEPARATOR).next().unwrap_or_default();
    head.split_once(BEFORE_PLACE).map_or((head, None), |(own, place)| (own, serde_json::from_str(place).ok()))
}

/// Whether the list `id` is of rows of `table`, by any name that reaches them.
pub fn bears_on(id: &str, server: &Server, shard: &Option<String>, table: &Table) -> bool {
    let (own, place) = table_of(id);
    let is_it = |name: &TableName| {
        Journal::names(server, name).any(|known| known == own)
            || place.as_ref().is_some_and(|place| (&place.0, &place.1) == (shard, name))
    };
    [&table.name].into_iter().chain(&table.ancestors).chain(&table.partitions).any(is_it)
}

/// The same, by the server's identity alone, since an archive often has its source's name.
pub fn is_on_server(id: &str, server: &Server, table: &Table) -> bool {
    bears_on(id.split(BEFORE_PLACE).next().unwrap_or_default(), server, &None, table)
}

/// Whether `layout` has exempt rows that `then`, a table of the same shape, no longer has.
async fn has_taken_rows(moving: &Moving, production: &mut Db, layout: &Layout, then: &Table, id: &str) -> Result<bool> {
    let shape = |table: &Table| Vec::from_iter(table.columns.iter().map(|column| (column.name.clone(), column.kind)));
    if shape(then) != shape(&layout.table) || layout.is_keyless() {
        return Ok(false);
    }
    let keys = Vec::from_iter(moving.work.store.some_exempt(id).await?.into_iter().map(Key::from_bytes));
    let here = production.fetch_keys(layout, &Vec::from_iter(&keys), Lock::None, None).await?;
    let theirs = Layout { table: then.clone().into(), index: None, ..layout.clone() };
    let there =
        production.fetch_keys(&theirs, &Vec::from_iter(here.iter().map(|(_, key)| key)), Lock::None, None).await?;
    Ok(there.len() < here.len())
}

/// Exempt rows may be in `layout` since their table was renamed, moved or detached, and a purge cannot be undone.
async fn refuse_if_renamed(moving: &Moving, production: &mut Db, layout: &Layout, id: &str, run: i64) -> Result<()> {
    let (own, Some((_, name))) = table_of(id) else { return Ok(()) };
    if Journal::name(production.server(), &name) != own
        || !id.split(SEPARATOR).skip(1).eq(layout.key_fields().map(|field| &field.column.name))
    {
        return Ok(());
    }
    let then = match production.engine.describe(&name).await {
        Err(error) if error.failure == Failure::Denied => return Ok(()),
        then => then?.filter(|table| table.unfit.is_none()),
    };
    let cause = match then {
        None if name.database == layout.name().database || name.table == layout.name().table => {
            "which is gone, and may be"
        }
        Some(then) if has_taken_rows(moving, production, layout, &then, id).await? => "which seem to be in",
        _ => return Ok(()),
    };
    refuse!(
        "run {run} exempted rows of {name}, {cause} {} now; if they may be purged, run `stowdeck exempt lift {run}`",
        layout.name()
    )
}

/// A key in UTF-8, which outlasts a change of character set, and in lower case in the columns that `is_lowered` picks.
fn respelled<'f>(entry: &Row, fields: impl Iterator<Item = &'f Field>, is_lowered: fn(&Column) -> bool) -> Row {
    let spelled = |(cell, Field { column, .. }): (Option<&[u8]>, &Field)| {
        let text = match column.charset.as_deref().and_then(|name| Charset::named(Some(name))) {
            Some(charset) => Some(charset.to_utf8(cell?)),
            None => str::from_utf8(cell?).ok().map(Cow::from),
        };
        let text = text.map(|text| if is_lowered(column) { text.to_lowercase() } else { text.into_owned() });
        text.map(String::into_bytes).or(cell.map(<[u8]>::to_vec))
    };
    Row::from_cells(Vec::from_iter(entry.cells().zip(fields).map(spelled)).iter().map(Option::as_deref))
}

/// With no key, all rows that tie with a restored one are exempt.
pub async fn record(moving: &Moving, production: &mut End, families: &[&Family]) -> Result<()> {
    let Some(span) = moving.request.exempt else { return Ok(()) };
    let keys = keys_by_table(production.layouts.len(), families.iter().flat_map(|family| &family.parts));
    for (table, (layout, keys)) in production.layouts.iter().zip(keys).enumerate() {
        let names = layout.key_fields().map(|field| field.column.name.clone());
        let place = serde_json::to_string(&(&moving.work.shard, layout.name()))?;
        let head = format!("{}{BEFORE_PLACE}{place}", Journal::name(production.db.server(), layout.name()));
        let id = Vec::from_iter([head].into_iter().chain(names)).join(SEPARATOR);
        let entries = Vec::from_iter(keys.iter().map(|key| respelled(key, layout.key_fields(), Column::ignores_case)));
        let label = if table == 0 { &moving.request.table } else { &layout.name().table };
        let (work, entries) = (&moving.work, Vec::from_iter(entries.iter().map(Row::bytes)));
        work.store.exempt(&id, label, &entries, work.run, Moment::now() + span).await?;
    }
    Ok(())
}

/// Finds the lists that bear on the move.
pub async fn load(moving: &Moving, production: &mut Db, layouts: &[Layout]) -> Result<()> {
    // No partition is set aside while its table has exempt rows.
    let listed = if moving.request.is_restore() || moving.request.selection.aside.is_some() {
        Vec::new()
    } else {
        moving.work.store.exempt_tables().await?
    };
    let mut found = Vec::new();
    for (table, own) in layouts.iter().enumerate().filter(|_| !listed.is_empty()) {
        for (id, run) in &listed {
            if !bears_on(id, production.server(), &moving.work.shard, &own.table) {
                if moving.request.direction == Direction::Purge {
                    refuse_if_renamed(moving, production, own, id, *run).await?;
                }
                continue;
            }
            let parts = id.split(SEPARATOR).skip(1).map(str::to_owned);
            let (names, mut layout) = (Vec::from_iter(parts), own.keys_only());
            layout.fields.extend(names.iter().filter_map(|name| own.table.column(name)).map(Field::of));
            let columns = match layout.ordinals(&names).filter(|_| !names.is_empty()) {
                Some(columns) => columns,
                // The key's columns were renamed.
                None if names.is_empty() || names.len() == layout.key.len() => layout.key.clone(),
                None => refuse!(
                    "run {run} exempted rows of {} by ({}), which it no longer has; end that with `stowdeck exempt lift {run}`",
                    own.name(),
                    names.join(", ")
                ),
            };
            found.push(Exemption { id: id.clone(), table, layout, columns });
        }
    }
    moving.state().exemptions = found;
    Ok(())
}

/// Those of `keys`, in one table, whose rows are exempt.
pub async fn among(moving: &Moving, db: &mut Db, table: usize, keys: &[&Key]) -> Result<HashSet<Key>> {
    let lists = Vec::from_iter(moving.state().exemptions.iter().filter(|list| list.table == table).cloned());
    let mut exempt = HashSet::default();
    for Exemption { id, layout, columns, .. } in lists {
        let rows = db.fetch(&layout, keys, Lock::None, None).await?;
        // The collation may have been another then, and format 1 listed a key as it was spelled.
        let spellings = |(_, row): &(bool, Row)| {
            let entry = Row::from_cells(columns.iter().map(|ordinal| row.cell(*ordinal)));
            let with =
                |is_lowered| respelled(&entry, columns.iter().map(|ordinal| &layout.fields[*ordinal]), is_lowered);
            let is_text = |column: &Column| column.kind == Kind::Text;
            BTreeSet::from(
                [with(Column::ignores_case), with(is_text), with(|_| false), entry.clone()]
                    .map(|one| one.bytes().to_vec()),
            )
        };
        let entries = Vec::from_iter(rows.iter().map(spellings));
        let asked = Vec::from_iter(entries.iter().flatten().map(Vec::as_slice));
        let listed: HashSet<Vec<u8>> = moving.work.store.exempt_among(&id, &asked).await?.into_iter().collect();
        let own = rows.iter().zip(&entries).filter(|(_, entry)| entry.iter().any(|one| listed.contains(one)));
        exempt.extend(own.map(|((_, row), _)| layout.key_of(row)));
    }
    Ok(exempt)
}

/// Takes out the families that have an exempt row.
pub async fn pass_over(moving: &Moving, db: &mut Db, tables: usize, families: &mut Vec<Family>) -> Result<()> {
    if moving.state().exemptions.is_empty() {
        return Ok(());
    }
    let keys = keys_by_table(tables, families.iter().flat_map(|family| &family.parts));
    let mut exempt = Vec::new();
    for (table, keys) in keys.iter().enumerate() {
        exempt.push(among(moving, db, table, keys).await?);
    }
    families.retain(|family| !family.parts.iter().any(|part| exempt[part.table].contains(&part.key)));
    Ok(())
}
