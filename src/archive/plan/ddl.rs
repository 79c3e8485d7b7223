//! The statements that make the archive's tables fit the source's.

use anyhow::{Context, Result};

use super::survey::{self, Member};
use crate::archive::Request;
use crate::db::{Column, Db, Distribution, Marker, SHARD_COLUMN, Table};
use crate::model::refuse;

/// The columns by which a restore finds children, and where one can have several parents, those too.
fn restore_look_ups(members: &[Member]) -> Vec<(&Member, &[String])> {
    let goes_up = members.iter().any(|member| !member.other_links.is_empty() || !member.back_links.is_empty());
    let mut look_ups = Vec::from_iter(members[0].is_keyless().then(|| (&members[0], &members[0].key[..])));
    for member in members {
        for link in member.all_links() {
            look_ups.push((member, &link.columns[..]));
            look_ups.extend(goes_up.then(|| (&members[link.parent], &link.parent_columns[..])));
        }
    }
    look_ups
}

/// The columns that a new archive table is indexed by, beside its key.
fn first_look_up(member: &Member) -> &[String] {
    match &member.link {
        Some(link) => &link.columns,
        None if member.is_keyless() => &member.key,
        None => &[],
    }
}

/// How each member's archive is distributed on Citus, or would be: the root's like its source, and a child's with its parent's.
fn distributions(request: &Request, members: &[Member]) -> Result<Vec<Option<Distribution>>> {
    let mut all: Vec<Option<Distribution>> = Vec::new();
    for member @ Member { production, .. } in members {
        let column = match (&member.archive, &member.link) {
            (Some(archive), _) => {
                all.push(archive.distribution.clone());
                continue;
            }
            (None, Some(link)) => all[link.parent].as_ref().and_then(|parents| parents.column.as_ref()).map(|parents| {
                let own = link.parent_columns.iter().position(|linked| linked == parents).map(|ordinal| link.columns[ordinal].clone());
                own.with_context(|| format!("refused: {} is not linked to its parent by {parents}, so their archives cannot be colocated", production.name))
            }),
            (None, None) => match &request.options.distribute_by {
                Some(name) => Some(survey::column(production, name).map(|column| column.name.clone()).context("distribute_by")),
                None => production.distribution.as_ref().and_then(|own| own.column.clone()).map(Ok),
            },
        };
        let column = column.transpose()?;
        if let Some(column) = column.as_ref().filter(|column| member.is_keyless() || !member.key.contains(column)) {
            refuse!(
                "the archive of {} cannot be distributed by {column}, which is in no key of that table",
                production.name
            );
        }
        let colocate_with = member.link.as_ref().map(|link| members[link.parent].archive_name.clone());
        let like_source = production.distribution.clone().unwrap_or_default();
        all.push(column.is_some().then_some(Distribution { column, colocate_with, ..like_source }));
    }
    Ok(all)
}

pub async fn archive_ddl(db: &mut Db, request: &Request, members: &[Member]) -> Result<Vec<String>> {
    let mut ddl = Vec::new();
    let has_citus = db.engine.rebalancer().is_some();
    if request.options.distribute_by.is_some() && !has_citus {
        refuse!("{} has no Citus; leave out distribute_by", db.server().name);
    }
    let distributions = if has_citus { distributions(request, members)? } else { vec![None; members.len()] };
    let ours = |member: &&Member| {
        !request.is_restore() && member.archive.as_ref().is_none_or(|table| table.own_mark.is_some())
    };
    for (member, distribution) in members.iter().zip(distributions).filter(|(member, _)| ours(member)) {
        let mut lookup = first_look_up(member).to_vec();
        let merged =
            (request.shard.is_some() && member.archive.is_none()).then(|| member.production.with_shard_column());
        if merged.is_some() && !lookup.is_empty() {
            lookup.insert(0, SHARD_COLUMN.to_owned());
        }
        if request.selection.period.is_none() && member.archive.as_ref().is_some_and(Table::is_for_period) {
            refuse!("{} has one month or year, and expires with it; set dest_table", member.archive_name);
        }
        let shape = &Table {
            archived_period: request.selection.period,
            distribution,
            ..merged.unwrap_or_else(|| member.production.clone())
        };
        for statement in db.engine.archive_ddl(shape, &lookup, &member.archive_name, member.archive.as_ref()).await? {
            if !ddl.contains(&statement) {
                ddl.push(statement);
            }
        }
    }
    for (member, names) in restore_look_ups(members).into_iter().filter(|(member, _)| ours(member)) {
        let is_indexed = match &member.archive {
            Some(archive) => archive.index_starting_with(names).is_some(),
            None => first_look_up(member) == names || member.production.key().is_some_and(|key| key.starts_with(names)),
        };
        let columns = names.iter().filter_map(|name| member.production.column(name).cloned());
        let statement = db.engine.look_up_index_ddl(&member.archive_name, &Vec::from_iter(columns)).await?;
        if !is_indexed && !ddl.contains(&statement) {
            ddl.push(statement);
        }
    }
    let indexes = if ours(&&members[0]) { &request.options.dest_index[..] } else { &[] };
    for wanted in indexes {
        let Member { production, archive, archive_name, .. } = &members[0];
        let columns = wanted.split('+').map(|name| survey::column(production, name.trim()).cloned());
        let columns: Vec<Column> = columns.collect::<Result<_>>().context("dest_index")?;
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let statement = db.engine.look_up_index_ddl(archive_name, &columns).await?;
        if archive.as_ref().and_then(|table| table.index_starting_with(&names)).is_none() && !ddl.contains(&statement) {
            ddl.push(statement);
        }
    }
    if db.engine.describe(&Marker::table_beside(&members[0].archive_name)).await?.is_none() {
        ddl.push(db.marker_table_ddl(&members[0].archive_name));
    }
    Ok(ddl)
}
