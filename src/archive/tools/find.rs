//! Looks for rows on both sides of a move, in tables through an index only, and changes nothing.

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::bundles::{Bundles, Judge, Matches};
use super::conflict::Side;
use super::tables::read_filter;
use crate::archive::dest::storage;
use crate::archive::plan::{Member, asides_of, prepare_for_filter, records, survey};
use crate::archive::{Request, months};
use crate::db::{Column, Db, Field, Kind, Layout, Options, Row, Table, TableName};
use crate::model::{Address, invalid};

pub const MOST_ROWS: usize = 20;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sighting {
    pub side: Side,
    pub server: String,
    pub table: String,
    pub key: String,
    /// Each column, and its value as people read it.
    pub values: Vec<(String, String)>,
    /// Picks this row alone.
    #[serde(rename = "where")]
    pub filter: String,
}

/// Each is `COLUMN=VALUE`, or a bare value for the key's next column.
fn terms<'a>(member: &Member, typed: &'a [String]) -> Result<Vec<(String, &'a str)>> {
    let mut key = member.key.iter();
    let mut terms = Vec::new();
    for text in typed {
        terms.push(match (text.split_once('='), &member.production) {
            (Some((name, value)), table) => (survey::column(table, name.trim())?.name.clone(), value),
            (None, table) => match key.next() {
                Some(name) => (name.clone(), text.as_str()),
                None => invalid!(
                    "the key of {} is ({}); write other values as COLUMN=VALUE",
                    table.name,
                    member.key.join(", ")
                ),
            },
        });
    }
    Ok(terms)
}

async fn search(
    db: &mut Db,
    side: Side,
    table: &Table,
    member: &Member,
    request: &Request,
    typed: &[String],
) -> Result<Vec<Sighting>> {
    let terms = terms(member, typed)?;
    let names: Vec<String> = terms.iter().map(|(name, _)| name.clone()).collect();
    let Some(index) = table.index_starting_with(&names) else {
        let remedy = match side {
            Side::Dest => format!("; the step's dest_index = [\"{}\"] adds one", names.join("+")),
            Side::Source => String::new(),
        };
        bail!("{} has no index that starts with ({}), so it was not searched{remedy}", table.name, names.join(", "));
    };
    let values = terms.iter().map(|(name, value)| Ok((survey::column(table, name)?, *value)));
    let values: Vec<(&Column, &str)> = values.collect::<Result<_>>()?;
    prepare_for_filter(db, &db.server().clone(), table, request).await?;
    let layout = Layout::new(table, &member.production.columns, &member.key, None);
    let rows = db.look_up(&layout, index, &values, MOST_ROWS).await?;
    Ok(rows.iter().map(|row| sighting(db, side, [db.endpoint.clone(), table.name.to_string()], &layout, row)).collect())
}

fn sighting(db: &Db, side: Side, [server, table]: [String; 2], layout: &Layout, row: &Row) -> Sighting {
    let value = |(field, cell): (&Field, Option<&[u8]>)| (field.column.name.clone(), db.show(field, cell));
    Sighting {
        side,
        server,
        table,
        key: db.show_named(layout.key_fields(), &layout.key_of(row)),
        values: layout.fields.iter().zip(row.cells()).map(value).collect(),
        filter: db.filter_for(layout, row),
    }
}

/// Opens only the files whose manifests allow a match.
async fn search_files(
    mut db: Db,
    address: &Address,
    root: &TableName,
    member: &Member,
    request: &Request,
    typed: &[String],
) -> Result<Vec<Sighting>> {
    let (table, dialect) = (&member.production, db.engine.dialect());
    let (mut conditions, mut numbers) = (Vec::new(), Vec::new());
    for (name, value) in terms(member, typed)? {
        let column = survey::column(table, &name)?;
        let literal = db.typed_value(column, value)?;
        conditions.push(format!("{} = {literal}", dialect.quote(&name)));
        numbers
            .extend(value.parse::<i128>().ok().filter(|_| column.kind == Kind::Integer).map(|number| (name, number)));
    }
    let (_, expression) = read_filter(&mut db, table, &[], Some(&conditions.join(" AND "))).await?;
    let mut judge = Judge::new(db, table.clone(), expression);
    let bundles =
        Bundles { name: member.archive_name.clone(), ..Bundles::of(storage(request)?, &root.to_string()).await? };
    let mut sightings = Vec::new();
    for name in &bundles.manifests {
        let loaded = bundles.load(name).await?.filter(|(manifest, _)| manifest.origin.shard == request.files.shard);
        let Some((manifest, ordinal)) = loaded else { continue };
        let Some(mut matches) = Matches::open(&bundles.storage, (&manifest, ordinal), Some(&mut judge)).await? else {
            continue;
        };
        let layout = manifest.origin.tables[ordinal].layout(table, &member.key, None)?;
        // Whole numbers need no server to compare them.
        let numbers = Vec::from_iter(
            numbers
                .iter()
                .filter_map(|(name, number)| Some((layout.ordinals(std::slice::from_ref(name))?[0], *number))),
        );
        let number_in = |row: &Row, place: usize| str::from_utf8(row.cell(place)?).ok()?.parse::<i128>().ok();
        let may_match =
            |row: &Row| numbers.iter().all(|(place, number)| number_in(row, *place).is_none_or(|own| own == *number));
        while let Some(found) = matches.next(Some(&mut judge), &may_match).await? {
            let place = [address.location(), member.archive_name.to_string()];
            sightings.extend(
                found.iter().map(|own| sighting(&judge.db, Side::Dest, place.clone(), &layout, &own.rows[0].1)),
            );
            if sightings.len() >= MOST_ROWS {
                sightings.truncate(MOST_ROWS);
                return Ok(sightings);
            }
        }
    }
    Ok(sightings)
}

/// What the source holds, then the archive if there is one. `child` picks a table other than the root, and gives nothing
/// if the move has no such table.
pub async fn find_rows(request: &Request, child: Option<&str>, typed: &[String]) -> Result<Vec<Result<Vec<Sighting>>>> {
    let options = request.db_options("find");
    let mut production = Db::connect(&request.production, &options).await.context("source")?;
    let mut members = survey::production_members(&mut production, request).await?;
    let named = child.and_then(|name| TableName::parse(name, Some(&members[0].production.name.database)));
    let is_it = |member: &Member| {
        Some(&member.production.name) == named.as_ref() || Some(member.production.name.table.as_str()) == child
    };
    let Some(ordinal) = members.iter().position(|member| child.is_none() || is_it(member)) else {
        return Ok(Vec::new());
    };
    terms(&members[ordinal], typed)?;
    let mut sides = vec![
        search(&mut production, Side::Source, &members[ordinal].production, &members[ordinal], request, typed).await,
    ];
    let root = &members[0];
    for name in if ordinal == 0 { asides_of(&mut production, &root.production).await? } else { Vec::new() } {
        if let Some(aside) = production.engine.describe(&name).await? {
            sides.push(search(&mut production, Side::Source, &aside, root, request, typed).await);
        }
    }
    if let Some(address) = &request.archive {
        let in_archive = async {
            if address.is_files() {
                survey::name_archives(request, &mut members);
                return search_files(production, address, &members[0].archive_name, &members[ordinal], request, typed)
                    .await;
            }
            let mut archive = Db::connect(address, &Options { may_be_missing: true, ..options }).await?;
            let mut found = Vec::new();
            let mut share = request.clone();
            for period in months::in_archive(&mut archive, request, &mut members).await? {
                share.selection.period = period;
                survey::add_archives(&mut archive, &share, &mut members).await?;
                if let Some(table) = &members[ordinal].archive {
                    for table in &records::with_detached(&mut archive, table).await? {
                        found.extend(search(&mut archive, Side::Dest, table, &members[ordinal], request, typed).await?);
                    }
                }
            }
            anyhow::Ok(found)
        };
        sides.push(in_archive.await.context("dest"));
    }
    Ok(sides)
}
