//! Looks for rows on both sides of a move, through an index only, and changes nothing.

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::conflict::Side;
use crate::archive::plan::{Member, prepare_for_filter, survey};
use crate::archive::{Request, months, partitions};
use crate::db::{Column, Db, Field, Layout, Options, Row, Table, TableName};
use crate::model::invalid;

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
    let value = |(field, cell): (&Field, Option<&[u8]>)| (field.column.name.clone(), db.show(field, cell));
    let sighting = |row: &Row| Sighting {
        side,
        server: db.endpoint.clone(),
        table: table.name.to_string(),
        key: db.show_named(layout.key_fields(), &layout.key_of(row)),
        values: layout.fields.iter().zip(row.cells()).map(value).collect(),
        filter: db.filter_for(&layout, row),
    };
    Ok(rows.iter().map(sighting).collect())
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
    for name in if request.selection.whole_partitions {
        partitions::asides_of(&mut production, &root.production).await?
    } else {
        Vec::new()
    } {
        if let Some(aside) = production.engine.describe(&name).await? {
            sides.push(search(&mut production, Side::Source, &aside, root, request, typed).await);
        }
    }
    if let Some(address) = &request.archive {
        let in_archive = async {
            if address.is_files() {
                bail!("{address} has files, which have no index to search; query them with DuckDB or the like");
            }
            let mut archive = Db::connect(address, &Options { may_be_missing: true, ..options }).await?;
            let mut found = Vec::new();
            let mut share = request.clone();
            for period in months::in_archive(&mut archive, request, &mut members).await? {
                share.selection.period = period;
                survey::add_archives(&mut archive, &share, &mut members).await?;
                if let Some(table) = &members[ordinal].archive {
                    found.extend(search(&mut archive, Side::Dest, table, &members[ordinal], request, typed).await?);
                }
            }
            anyhow::Ok(found)
        };
        sides.push(in_archive.await.context("dest"));
    }
    Ok(sides)
}
