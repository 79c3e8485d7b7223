//! Notices that a column's name has passed to another column, as when `v` becomes `v_old` and a new `v` is added.
//! PostgreSQL numbers its columns for good. Elsewhere a column's place, type and values have to tell.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::db::{Attribute, Column, Db, Kind, Label, Layout, Table, renamings};
use crate::files::{StoredColumn, StoredTable};
use crate::model::Expression;

const OLD_WORDS: [&str; 9] = ["old", "bak", "backup", "legacy", "orig", "original", "prev", "deprecated", "tmp"];
const ROWS_SAMPLED: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnNote {
    pub name: String,
    pub declared: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    /// Every name under which a label may have been archived, its latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    /// How the source compares its values, which the archive may do otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    kind: Kind,
    charset: Option<String>,
    collation: Option<String>,
    sort_order: Option<String>,
}

pub struct Reuse {
    pub name: String,
    pub renamed_to: Option<String>,
}

impl Reuse {
    pub fn is_named_by(&self, filter: &Expression) -> bool {
        [&self.name].into_iter().chain(&self.renamed_to).any(|name| filter.names(name))
    }
}

/// On MySQL, IS NULL finds the zero dates of a column that allows no NULL.
fn may_compare_otherwise(column: &Column) -> bool {
    matches!(column.kind, Kind::Text | Kind::Choice | Kind::Json)
        || column.sort_order.is_some()
        || column.kind == Kind::Date && !column.nullable
}

impl ColumnNote {
    /// As much of the source's column as decides what a filter on it means.
    pub fn as_compared(&self) -> Option<Column> {
        let Comparison { kind, charset, collation, sort_order } = self.comparison.clone()?;
        let (name, declared) = (self.name.clone(), self.declared.clone());
        Some(Column { name, declared, kind, charset, collation, sort_order, ..Column::default() })
    }

    pub fn of_stored(column: &StoredColumn) -> Self {
        let (name, declared) = (column.name.clone(), column.declared.clone());
        let (attributes, labels) = (column.attributes.clone(), column.labels.clone());
        Self { name, declared, number: column.number, attributes, labels, comparison: None }
    }

    /// The note on a column that may have been renamed since.
    pub fn earlier_of<'n>(notes: &'n [Self], name: &str, number: Option<u64>) -> Option<&'n Self> {
        let by_number = || notes.iter().find(|note| number.is_some() && note.number == number);
        notes.iter().find(|note| note.name == name).or_else(by_number)
    }

    /// Archived rows keep a label's old name. Once another label has that, a run goes on only if they were changed.
    pub fn with_former_labels(mut self, earlier: &[Self]) -> Self {
        let then = Self::earlier_of(earlier, &self.name, self.number).map_or(&[][..], |note| &note.labels);
        let renamed = renamings(then, &[], &self.labels).into_iter().filter(|one| !one.is_reused);
        for label in Vec::from_iter(renamed.flat_map(|one| [one.new.clone(), one.old.clone()])) {
            if !self.labels.contains(&label) {
                self.labels.push(label);
            }
        }
        self
    }

    pub fn all_of(table: &Table) -> Vec<Self> {
        let note = |column: &Column| Self {
            name: column.name.clone(),
            declared: column.declared.clone(),
            attributes: column.attributes.clone(),
            labels: column.labels.clone(),
            comparison: may_compare_otherwise(column).then(|| Comparison {
                kind: column.kind,
                charset: column.charset.clone(),
                collation: column.collation.clone(),
                sort_order: column.sort_order.clone(),
            }),
            // The partitions of one table share an archive, and need not share their numbers.
            number: if !table.is_partition { column.number } else { None },
        };
        table.columns.iter().map(note).collect()
    }
}

/// In the oldest rows, a column that was added since has one value throughout.
async fn values_have_passed(
    db: &mut Db,
    (table, key): (&Table, &[String]),
    from: &Column,
    to: &Column,
) -> Result<bool> {
    let key_columns = key.iter().filter_map(|name| table.column(name));
    let columns: Vec<Column> = [from, to].into_iter().chain(key_columns).cloned().collect();
    let rows = db.first_rows(&Layout::new(table, &columns, key, None), ROWS_SAMPLED).await?;
    let Some(first) = rows.first() else { return Ok(false) };
    let varies = |ordinal: usize| rows.iter().any(|row| row.cell(ordinal) != first.cell(ordinal));
    let is_filled = first.cell(0).is_none() && first.cell(1).is_some() && !to.has_default;
    Ok(!varies(0) && (varies(1) || is_filled))
}

/// [`reused_name`] for files. `later` are the table's columns in files that were written after these.
pub async fn reused_in_files(
    db: &mut Db,
    (table, key): (&Table, &[String]),
    stored: &StoredTable,
    later: &[&StoredTable],
    is_left_out: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Option<Reuse>> {
    let has = |files: &StoredTable, name: &str| {
        files.columns.iter().any(|own| own.name.to_lowercase() == name.to_lowercase())
    };
    let in_files = |name: &str| !is_left_out(name) && has(stored, name);
    let then: Vec<ColumnNote> = stored.columns.iter().map(ColumnNote::of_stored).collect();
    let was_dropped = |old: &&ColumnNote| {
        in_files(&old.name) && table.column(&old.name).is_some() && later.iter().any(|other| !has(other, &old.name))
    };
    let dropped = then.iter().find(was_dropped).map(|old| Reuse { name: old.name.clone(), renamed_to: None });
    Ok(reused_name(db, (table, key), &then, &in_files).await?.or(dropped))
}

/// `then` are the source's columns when the rows left. `in_archive` knows the names that the archive has now.
pub async fn reused_name(
    db: &mut Db,
    (table, key): (&Table, &[String]),
    then: &[ColumnNote],
    in_archive: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Option<Reuse>> {
    let ordinal_now = |note: &ColumnNote| table.columns.iter().position(|own| Some(own) == table.column(&note.name));
    let reuse = |old: &ColumnNote, to: Option<&Column>| {
        Ok(Some(Reuse { name: old.name.clone(), renamed_to: to.map(|to| to.name.clone()) }))
    };
    for (ordinal, old) in then.iter().enumerate().filter(|(_, old)| in_archive(&old.name)) {
        let Some(now) = ordinal_now(old) else { continue };
        let namesake = &table.columns[now];
        // A table that was rebuilt has numbered its columns anew.
        let is_same_table = |(was, is): &(u64, u64)| was >> 16 == is >> 16 && !table.is_partition;
        if let Some((was, is)) = old.number.zip(namesake.number).filter(is_same_table) {
            let heir = table.columns.iter().find(|own| own.number == Some(was));
            let have_swapped =
                |heir: &Column| then.iter().any(|other| other.name == heir.name && other.number == Some(is));
            if is > was && heir.is_none_or(|heir| !in_archive(&heir.name) || have_swapped(heir)) {
                return reuse(old, heir);
            }
            continue;
        }
        let after =
            ordinal.checked_sub(1).and_then(|before| ordinal_now(&then[before])).map_or(ordinal, |before| before + 1);
        let Some(heir) = table.columns.get(after).filter(|heir| *heir != namesake && heir.declared == old.declared)
        else {
            continue;
        };
        let have_swapped = then.get(now).is_some_and(|other| other.name == heir.name) && after == ordinal;
        if have_swapped {
            return reuse(old, Some(heir));
        }
        if in_archive(&heir.name) {
            continue;
        }
        let has_moved = then[ordinal + 1..].iter().filter_map(ordinal_now).any(|later| later < now);
        let rest = heir.name.to_lowercase().replacen(&old.name.to_lowercase(), "", 1);
        let is_called_old = OLD_WORDS.contains(&rest.trim_matches(|c: char| !c.is_alphabetic()));
        // Two renames in a chain leave the name in the place of a column that has gone. A key keeps its name.
        let has_replaced = !key.contains(&old.name)
            && then.get(now).is_some_and(|other| ordinal_now(other).is_none() && other.declared == old.declared);
        if has_moved
            || has_replaced
            || is_called_old
            || namesake.declared != old.declared
            || values_have_passed(db, (table, key), namesake, heir).await?
        {
            return reuse(old, Some(heir));
        }
    }
    Ok(None)
}
