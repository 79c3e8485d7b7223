//! Archive tables whose source has renamed an enum's label, so that their older rows have its old name.

use anyhow::Result;

use super::{ADOPT, ColumnNote, Member, Record, shape_of};
use crate::db::{Column, Db, Table, renamings};
use crate::model::{Expression, refuse};

/// The archive's column, unless it shares the source's enum, and so its renames.
fn in_archive<'t>(archive: &'t Table, now: &Column) -> Option<&'t Column> {
    archive.column(&now.name).filter(|archived| archived.labels.is_empty() || archived.labels != now.labels)
}

/// The cause and the remedy, if archived rows have a name that has passed to another label.
pub async fn reused_labels(db: &mut Db, members: &[Member], records: &[Record]) -> Result<Option<String>> {
    let (mut changes, mut would_mix) = (Vec::new(), false);
    for (member, record) in members.iter().zip(records).filter(|(_, record)| record.owner.is_none()) {
        let Some(archive) = &member.archive else { continue };
        for now in member.production.columns.iter().filter(|now| in_archive(archive, now).is_some()) {
            let Some(then) = ColumnNote::earlier_of(record.columns(), &now.name, now.number) else { continue };
            let renamed = renamings(&then.labels, &[], &now.labels);
            for renaming in renamed.iter().filter(|renaming| renaming.is_reused) {
                would_mix = would_mix || db.has_label(archive, &now.name, renaming.old).await?;
            }
            let list = Vec::from_iter(renamed.iter().map(ToString::to_string)).join(", ");
            changes.extend((!renamed.is_empty()).then(|| format!("in {} of {}, {list}", now.name, archive.name)));
        }
    }
    Ok(would_mix.then(|| {
        format!(
            "an enum's label was renamed, and its old name would be taken for something else: {}. \
             Change all of a column's labels in one UPDATE, with CASE; then {ADOPT}",
            changes.join("; ")
        )
    }))
}

/// Refuses a filter that would miss rows under a label's old name. Without the `source`, the last archive run's names count.
pub async fn check_old_labels(
    db: &mut Db,
    archive: &Table,
    expression: &Expression,
    source: Option<&Table>,
) -> Result<()> {
    let Some(shape) = shape_of(db, &archive.name).await? else { return Ok(()) };
    let dialect = db.engine.dialect();
    for column in archive.columns.iter().filter(|column| expression.names(&column.name)) {
        let now = source.and_then(|source| source.column(&column.name));
        let Some(then) = ColumnNote::earlier_of(&shape.columns, &column.name, now.and_then(|now| now.number)) else {
            continue;
        };
        let constants = expression.constants_compared_with(&column.name).filter(|_| !then.declared.ends_with("[]"));
        for renaming in renamings(&then.labels, &[], now.map_or(&[], |now| &now.labels)) {
            let [old, new] = [renaming.old, renaming.new].map(|label| dialect.text(&label.name));
            let misses_old_name = match &constants {
                Some(constants) if renaming.is_reused && now.is_some() => {
                    constants.contains(&new.as_str()) || constants.contains(&old.as_str())
                }
                None if renaming.is_reused && now.is_some() => true,
                Some(constants) => constants.contains(&new.as_str()) && !constants.contains(&old.as_str()),
                None => !expression.text().contains(&old),
            };
            if misses_old_name && db.has_label(archive, &column.name, renaming.old).await? {
                refuse!(
                    "in {} of {}, {renaming}, and older rows have the old name. Change them there{}",
                    column.name,
                    archive.name,
                    if renaming.is_reused && now.is_some() { "" } else { ", or name both" }
                );
            }
        }
    }
    Ok(())
}
