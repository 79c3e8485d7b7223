//! The archive's table for each member.

use anyhow::{Result, anyhow, bail};

use super::keyless::choose_index;
use super::member::{Member, find};
use crate::archive::Request;
use crate::db::{Db, DbError, SHARD_COLUMN, TableName};
use crate::model::refuse;

/// Makes a shared archive table show only the rows of `shard`.
fn narrow_to_shard(db: &Db, shard: Option<&str>, member: &mut Member) -> Result<()> {
    let name = &member.archive_name;
    let in_source = member.production.column(SHARD_COLUMN).is_some();
    member.archive = match (shard, member.archive.take()) {
        (Some(_), _) if in_source => {
            refuse!("{} has a column {SHARD_COLUMN}, which a shared archive needs for itself", member.production.name)
        }
        (Some(shard), Some(table)) => Some(
            table.seen_by(shard, &*db.engine.dialect()).map_err(|cause| anyhow!("refused: the dest {name} {cause}"))?,
        ),
        (None, Some(table)) if !in_source && table.column(SHARD_COLUMN).is_some() => {
            refuse!("the dest {name} is shared by several shards; name this one with --merge-as")
        }
        (_, table) => table,
    };
    Ok(())
}

/// The archive of `table`, which is `root` or a child of it. A child's name gets the prefix and suffix that the root's has.
pub fn archive_name(request: &Request, root: &TableName, table: &TableName) -> TableName {
    let database = request.archive.as_ref().and_then(|address| address.named_database()).unwrap_or(&root.database);
    let named = request.archive_table.as_ref().and_then(|name| TableName::parse(name, Some(database)));
    let archive = named.unwrap_or(TableName { database: database.to_owned(), table: root.table.clone() });
    // Where `orders_07` is merged into `orders`, its child `items_07` goes to `items`.
    let numbering = if request.shard.is_some() { root.table.split_once(&archive.table) } else { None };
    let own = &table.table;
    let unnumbered = numbering.and_then(|(prefix, suffix)| own.strip_prefix(prefix)?.strip_suffix(suffix));
    let name = match archive.table.split_once(&root.table) {
        _ if table == root => archive.clone(),
        Some((prefix, suffix)) => archive.beside(&format!("{prefix}{own}{suffix}")),
        None => archive.beside(unnumbered.unwrap_or(own)),
    };
    request.selection.period.map_or(name.clone(), |period| name.in_period(period))
}

pub fn name_archives(request: &Request, members: &mut [Member]) {
    let names = Vec::from_iter(members.iter().map(|member| member.production.name.clone()));
    for (member, name) in members.iter_mut().zip(&names) {
        // All go to one database, where namesakes from several would meet.
        let has_namesake =
            name.database != names[0].database && names.iter().any(|other| other.table == name.table && other != name);
        let own = if has_namesake { name.beside(&format!("{}_{}", name.database, name.table)) } else { name.clone() };
        member.archive_name = archive_name(request, &names[0], &own);
    }
}

fn hint_at_expiry(error: anyhow::Error) -> anyhow::Error {
    match error.is::<DbError>() {
        true => error,
        false => error.context("if a child's table has expired, restore its parents by a filter, without that child"),
    }
}

/// Names and describes each member's archive table.
pub async fn add_archives(db: &mut Db, request: &Request, members: &mut [Member]) -> Result<()> {
    name_archives(request, members);
    for member in members {
        let attachments = member.archive.take().and_then(|table| table.attachments);
        member.archive = match request.is_restore() {
            true if member.link.is_some() && request.selection.period.is_some() => {
                Some(find(db, &member.archive_name).await.map_err(hint_at_expiry)?)
            }
            true => Some(find(db, &member.archive_name).await?),
            false => db.engine.describe(&member.archive_name).await?,
        };
        if let Some(table) = &mut member.archive {
            table.attachments = attachments;
            member.archive_name = table.name.clone();
            if let Some(reason) = table.unfit.as_ref().or(table.volatile.as_ref().filter(|_| !request.is_restore())) {
                bail!("the dest {} {reason}", table.name);
            }
        }
        narrow_to_shard(db, request.shard.as_deref(), member)?;
        member.was_keyless = request.is_restore()
            && member.link.is_none()
            && member.archive.as_ref().is_some_and(|table| table.own_mark.is_some() && table.key().is_none());
        // An archive that is not ours keeps its indexes, and a restore goes by the rows that the archive has.
        if let Some(table) = member.archive.as_ref().filter(|_| member.is_keyless() && member.link.is_none())
            && (request.is_restore() || table.own_mark.is_none() && table.index_starting_with(&member.key).is_none())
            && let Some(columns) = choose_index(db, request, &member.production, table).await?
        {
            member.key = columns;
        }
        let named = request.drop_columns.iter().filter_map(|name| member.archive.as_ref()?.column(name));
        member.given_up = named.map(|column| column.name.clone()).collect();
    }
    Ok(())
}
