//! Whether the tables' columns, keys and indexes suit the move.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::db::{Column, Db, Index, Referrer, SMALL_TABLE_ROWS, Table};
use crate::model::{Direction, count};

fn with_collation(column: &Column) -> String {
    format!("{} {}", column.declared, column.collation.as_deref().unwrap_or_default()).trim().to_owned()
}

pub fn index(subject: &mut Subject<'_>) -> Verdict {
    let (Some(filter), Some(walk)) = (subject.filter, subject.walk) else { return Verdict::Pass };
    if subject.request.selection.whole_partitions || walk.is_narrowed() || walk.skips() {
        return Verdict::Pass;
    }
    let root = &subject.members[0];
    let (db, tables) = subject.emptied();
    let remedy = match filter.ranged_columns() {
        columns if columns.is_empty() => String::new(),
        mut columns => {
            let ends_with_key = db.engine.dialect().indexes_end_with_key() && !root.is_keyless();
            let tie_break =
                Vec::from_iter(root.key.iter().filter(|name| !ends_with_key && !columns.contains(name)).cloned());
            columns.extend(tie_break);
            format!("; to read only due rows: {}", db.engine.dialect().add_index(&tables[0].name, &columns, false))
        }
    };
    let table = &tables[0].name;
    Verdict::Warn(format!("no index narrows the filter, so all of {table} is read, in bounded steps{remedy}"))
}

/// Why the rows of `child` cannot be found by the rows of `parent` that they point at.
async fn bar_to_linking(
    db: &mut Db,
    (child, columns): (&Table, &[String]),
    (parent, parent_columns): (&Table, &[String]),
) -> Result<Option<String>> {
    let dialect = db.engine.dialect();
    let name = &child.name;
    let linked = parent_columns.iter().zip(columns);
    let linked = Vec::from_iter(linked.filter_map(|(parents, own)| parent.column(parents).zip(child.column(own))));
    if let Some((parents, own)) = linked.iter().find(|(parents, own)| dialect.may_miss_odd_children(parents, own))
        && db.engine.lets_keys_cascade(&parent.name).await?
        && db.engine.foreign_keys_of(name).await?.iter().any(|key| key.follows_deletes && key.parent == parent.name)
    {
        return Ok(Some(format!(
            "{} is {} in {name}, and its parent's {} is {}, so its foreign key could delete a child that was missed; \
             give it the parent's type, or grant this account PROCESS, with which no key cascades",
            own.name,
            with_collation(own),
            parents.name,
            with_collation(parents)
        )));
    }
    if let Some((parents, own)) = linked.iter().find(|(parents, own)| !dialect.joins_as_a_key(parents, own)) {
        return Ok(Some(format!(
            "{} is {} in {name}, and its parent's {} is {}, so a child could be missed, or another's taken; give it the parent's type",
            own.name,
            with_collation(own),
            parents.name,
            with_collation(parents)
        )));
    }
    if let Some(column) = columns.iter().find(|column| child.column(column).is_none()) {
        return Ok(Some(format!(
            "{name} lacks {column}, which links it to its parent; if the source has renamed that, rename it in the archive too"
        )));
    }
    let cost = match child.index_starting_with(columns) {
        Some(_) => return Ok(None),
        None if dialect.locks_index_entries() => "lock them all".to_owned(),
        None if db.is_small(child).await? => return Ok(None),
        None => format!("read them all, and there are over {}", count(SMALL_TABLE_ROWS)),
    };
    let remedy = dialect.add_index(name, columns, false);
    Ok(Some(format!("no index finds the rows of {name} by their parent, so each batch would {cost}; run {remedy}")))
}

pub async fn children(subject: &mut Subject<'_>) -> Result<Verdict> {
    let members = subject.members;
    let has_dest = subject.request.archive.is_some();
    let (db, tables) = subject.emptied();
    for (ordinal, (member, table)) in members.iter().zip(&tables).enumerate() {
        let name = &member.archive_name;
        if has_dest && members[..ordinal].iter().any(|other| other.archive_name == *name) {
            return Ok(Verdict::Refuse(format!("two of the tables would share the archive {name}; rename one")));
        }
        for link in member.all_links() {
            let parent = &members[link.parent].production;
            let is_linked = |index: &Index| index.columns().iter().all(|column| link.parent_columns.contains(column));
            if !parent.indexes.iter().any(|index| index.unique && is_linked(index)) {
                let cause = format!("{} is not unique in {}", link.parent_columns.join(", "), parent.name);
                return Ok(Verdict::Refuse(format!("{cause}, so a row of {} could have two parents", table.name)));
            }
            if let Some(bar) =
                bar_to_linking(db, (table, &link.columns), (tables[link.parent], &link.parent_columns)).await?
            {
                return Ok(Verdict::Refuse(bar));
            }
        }
    }
    Ok(Verdict::Pass)
}

pub fn keyless(subject: &Subject<'_>) -> Verdict {
    for (ordinal, member) in subject.members.iter().enumerate().filter(|(_, member)| member.is_keyless()) {
        let name = &member.production.name;
        if subject.request.direction == Direction::Copy {
            return Verdict::Refuse(format!(
                "{name} has no key, so its copies could not be told from archived rows; leave out keep_source, or add a key"
            ));
        }
        if subject.members.iter().flat_map(|other| other.all_links()).any(|link| link.parent == ordinal) {
            return Verdict::Refuse(format!(
                "{name} has no key, and other rows point at it; make the columns that they point at NOT NULL and unique"
            ));
        }
    }
    Verdict::Pass
}

pub async fn referrers(subject: &mut Subject<'_>) -> Result<Verdict> {
    for member in subject.members {
        for Referrer { table, reference } in &member.referrers {
            let parent = (&member.production, &reference.parent_columns[..]);
            if let Some(bar) = bar_to_linking(subject.production, (table, &reference.columns), parent).await? {
                return Ok(Verdict::Refuse(bar));
            }
        }
    }
    Ok(Verdict::Pass)
}

pub async fn large_objects(subject: &mut Subject<'_>) -> Result<Verdict> {
    for table in subject.members.iter().map(|member| &member.production) {
        if let Some(column) = subject.production.engine.large_object_column(table).await? {
            return Ok(Verdict::Refuse(format!(
                "{column} of {0} may point at large objects, which would not move, and which vacuumlo deletes once their rows \
                 are gone; keep the data in the table, as by ALTER TABLE {0} ALTER {column} TYPE bytea USING lo_get({column})",
                table.name
            )));
        }
    }
    Ok(Verdict::Pass)
}

pub async fn columns(subject: &mut Subject<'_>) -> Result<Verdict> {
    let restore = subject.request.is_restore();
    let pairs = subject.pairs();
    let mut warnings = Vec::new();
    let Some(db) = &mut subject.archive else { return Ok(Verdict::Pass) };
    let dialect = db.engine.dialect();
    for (member, archive) in pairs {
        let (from, to) = if restore { (archive, &member.production) } else { (&member.production, archive) };
        let follows_source = !restore && archive.own_mark.is_some();
        for column in &from.columns {
            let name = &column.name;
            let (ours, theirs) = (member.production.column(name), archive.column(name));
            if let Some((now, then)) =
                ours.and_then(|ours| ours.charset.as_ref()).zip(theirs.and_then(|theirs| theirs.bytes_of.as_ref()))
                && now != then
            {
                return Ok(Verdict::Refuse(format!(
                    "{name} is {now} in {}, and {} has its bytes in {then}; archive to a new table, and restore into one that has {then}",
                    member.production.name, archive.name
                )));
            }
            if restore
                && member.links().any(|link| link.columns.contains(name))
                && ours.zip(theirs).is_some_and(|(ours, theirs)| ours.ignores_case() && !theirs.ignores_case())
            {
                warnings.push(format!(
                    "{} tells apart spellings of {name} that the source takes as equal, so a child that has another than its parent stays there",
                    archive.name
                ));
            }
            match to.column(name) {
                None if follows_source => {
                    warnings.extend(to.former_name_of(from, column).map(|old| {
                        format!("{name} is added to {}; if it is {old} renamed, rename it there too", to.name)
                    }))
                }
                None if member.is_dropped_on_restore(column) => {
                    warnings.push(format!("{name} is not in {}, and is dropped", to.name))
                }
                None if restore
                    && let Some(new) =
                        to.columns.iter().find(|new| from.column(&new.name).is_none() && new.may_fill_nulls_of(column)) =>
                {
                    return Ok(Verdict::Refuse(format!(
                        "{name} is not in {}, which has {} instead, so a NULL could come back as its default; \
                         if it was renamed, rename it in the archive too, and otherwise drop_column discards its values",
                        to.name, new.name
                    )));
                }
                None if restore => warnings.push(format!(
                    "{name} is not in {}, so rows with a value in it are not restored; if it was renamed, rename it in the archive too, and otherwise drop_column discards its values",
                    to.name
                )),
                None => {
                    let remedy = db.engine.archive_ddl(from, &[], &to.name, Some(to)).await?.join("; ");
                    let may_be_renamed = to.columns.iter().any(|old| from.column(&old.name).is_none() && old.kind == column.kind);
                    let first = if may_be_renamed { "if it was renamed, rename it there too, and otherwise " } else { "" };
                    return Ok(Verdict::Refuse(format!("the dest {} lacks the column {name}; {first}run {remedy}", to.name)));
                }
                Some(other)
                    if !column.kind.is_akin_to(other.kind) || restore && dialect.converts_otherwise(&column.declared, other) =>
                {
                    let ours = format!("{} in {}", column.declared, from.name);
                    let theirs = format!("{} in {}", other.declared, to.name);
                    return Ok(Verdict::Refuse(format!("{name} is {ours} and {theirs}; give both the same type")));
                }
                Some(other)
                    if restore || dialect.fits(column, other) || (follows_source && dialect.widens(other, column)) => {}
                Some(other) => {
                    let [ours, theirs] = [column, other].map(|own| match &own.charset {
                        Some(charset) if column.charset != other.charset => format!("{} {charset}", own.declared),
                        _ => own.declared.clone(),
                    });
                    warnings.push(format!("{name} is {theirs} in {}, so rows whose {ours} does not fit are not moved", to.name));
                }
            }
        }
        if let Some(column) =
            to.columns.iter().find(|column| column.needs_value() && from.column(&column.name).is_none())
        {
            let to = &to.name;
            return Ok(Verdict::Refuse(format!(
                "{to} needs a value for {}, which {} lacks; give it a default",
                column.name, from.name
            )));
        }
    }
    Ok(if warnings.is_empty() { Verdict::Pass } else { Verdict::Warn(warnings.join("; ")) })
}

pub fn key(subject: &Subject<'_>) -> Verdict {
    let Some(dialect) = subject.archive.as_ref().map(|db| db.engine.dialect()) else { return Verdict::Pass };
    for (member, archive) in subject.pairs() {
        let key = member.key.join(", ");
        let name = &archive.name;
        if member.is_keyless() {
            let gets_index = archive.own_mark.is_some() && !subject.request.is_restore();
            if gets_index || archive.index_starting_with(&member.key).is_some() {
                continue;
            }
            let remedy = dialect.add_index(name, &member.key, false);
            return Verdict::Refuse(format!(
                "the dest {name} has no index on ({key}), which finds the source's rows; run {remedy}"
            ));
        }
        let coarser = archive.key().filter(|own| {
            own.parts.len() < member.key.len() && own.columns().iter().all(|column| member.key.contains(column))
        });
        if let Some(own) = coarser {
            return Verdict::Refuse(format!(
                "the key of the dest {name} is {own}, which cannot tell apart the source's keys ({key}); make them the same"
            ));
        }
        if let Some(column) = member.key.iter().find(|column| archive.column(column).is_none())
            && archive.own_mark.is_some()
            && !subject.request.is_restore()
        {
            return Verdict::Refuse(format!(
                "the source's key is ({key}) now, and the rows in {name} have no {column}. If that is a new name, rename it \
                 there too; otherwise archive to a new table, with dest_table"
            ));
        }
        if archive.index_starting_with(&member.key).is_none() {
            let remedy = dialect.add_index(name, &member.key, true);
            return Verdict::Refuse(format!("the dest {name} has no index on the source's key ({key}); run {remedy}"));
        }
        let columns =
            member.key.iter().filter_map(|column| member.production.column(column).zip(archive.column(column)));
        if subject.request.is_restore() {
            continue;
        }
        for (ours, theirs) in columns {
            // A copy whose key was altered on the way could never be found again, and so never withdrawn.
            let will_widen = archive.own_mark.is_some() && dialect.widens(theirs, ours);
            if !(dialect.fits(ours, theirs) || will_widen) || !dialect.tells_apart(ours, theirs) {
                return Verdict::Refuse(format!(
                    "the key column {} is {} in the source and {} in the dest {name}, where two keys could become one; give it the source's type",
                    ours.name,
                    with_collation(ours),
                    with_collation(theirs)
                ));
            }
        }
    }
    Verdict::Pass
}
