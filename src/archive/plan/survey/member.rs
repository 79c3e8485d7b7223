//! One table of a move, and how it is found.

use anyhow::{Context, Result, bail};

use crate::db::{Column, Db, Failure, Index, Layout, Link, OuterParent, Privilege, Referrer, Table, TableName};
use crate::model::{Direction, refuse, suggestion};

/// One table of a move, on both sides. The root comes first, and a parent before its children.
#[derive(Debug, Clone)]
pub struct Member {
    pub production: Table,
    /// In a table with no key, the columns that find a row among a few others.
    pub key: Vec<String>,
    /// Its archive was made when it had no key, so its rows are restored as if it still had none.
    pub(super) was_keyless: bool,
    pub link: Option<Link>,
    pub other_links: Vec<Link>,
    pub back_links: Vec<Link>,
    pub outer_parents: Vec<OuterParent>,
    pub referrers: Vec<Referrer>,
    /// The partition that stands in for `production` where rows are read.
    pub aside: Option<Table>,
    /// Unused in a purge.
    pub archive_name: TableName,
    pub archive: Option<Table>,
    /// The archive's columns that a restore was told to drop.
    pub(super) given_up: Vec<String>,
    /// The columns that the archive's notes say the source has had, if it has notes.
    pub from_source: Option<Vec<String>>,
    /// Those that it gained with no value for the rows that the archive had.
    pub unfilled: Vec<String>,
}

impl Member {
    /// A column that production lacks may be one that it has renamed or dropped, so its values are given up only
    /// when it is named, or is plainly the archive's own bookkeeping, such as `archived_at`.
    pub fn is_dropped_on_restore(&self, column: &Column) -> bool {
        let is_stamp = column.has_default && column.is_date() && column.name.to_lowercase().contains("archiv");
        let is_given_up = self.given_up.contains(&column.name);
        let may_be_its_new_name = |own: &Column| {
            (own.kind, own.auto_increment) == (column.kind, column.auto_increment)
                && self.archive.as_ref().is_some_and(|archive| archive.column(&own.name).is_none())
        };
        let may_be_the_sources = match &self.from_source {
            Some(names) => names.iter().any(|name| name.to_lowercase() == column.name.to_lowercase()),
            None => self.production.columns.iter().any(may_be_its_new_name),
        };
        match self.production.column(&column.name) {
            Some(own) => is_given_up && own.generated && !self.key.contains(&own.name),
            None => is_given_up || (column.generated || is_stamp || column.auto_increment) && !may_be_the_sources,
        }
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.link.iter().chain(&self.other_links)
    }

    /// The table of production's that has the rows.
    pub fn holder(&self) -> &Table {
        self.aside.as_ref().unwrap_or(&self.production)
    }

    /// Refuses a partition that has missed an ALTER TABLE, since its values would be misread.
    pub async fn add_aside(&mut self, db: &mut Db, name: &TableName) -> Result<()> {
        let (aside, live) = (find(db, name).await?, &self.production);
        let is_in = |column: &Column, table: &Table| {
            table.column(&column.name).is_some_and(|own| own.declared == column.declared)
        };
        let mut odd = aside
            .columns
            .iter()
            .filter(|own| !is_in(own, live))
            .chain(live.columns.iter().filter(|own| !is_in(own, &aside)));
        if let Some(column) = odd.next() {
            refuse!(
                "{} has changed in the column {} since its partition was set aside as {name}; alter that table likewise",
                live.name,
                column.name
            );
        }
        if aside.index_starting_with(&self.key).is_none() {
            refuse!(
                "{name} lacks the index that finds its rows; run {}",
                db.engine.dialect().add_index(name, &self.key, false)
            );
        }
        self.aside = Some(aside);
        Ok(())
    }

    pub fn all_links(&self) -> impl Iterator<Item = &Link> {
        self.links().chain(&self.back_links)
    }

    pub fn is_keyless(&self) -> bool {
        self.was_keyless || self.production.key().is_none()
    }

    /// Where it has no key, the columns that tell its rows apart.
    pub fn digested(&self, direction: Direction) -> Option<Vec<String>> {
        let mut names = Vec::from_iter(self.travelling(direction).into_iter().map(|column| column.name));
        names.sort_unstable();
        self.is_keyless().then_some(names)
    }

    pub fn archived_in(self, archive_name: TableName) -> Self {
        Self { archive_name, ..self }
    }

    /// The columns whose values travel: all that the side being emptied has.
    fn travelling(&self, direction: Direction) -> Vec<Column> {
        match &self.archive {
            Some(archive) if direction == Direction::Restore => {
                let data = archive.columns.iter().filter(|column| !self.is_dropped_on_restore(column));
                data.map(|column| self.production.column(&column.name).unwrap_or(column).clone()).collect()
            }
            _ => self.production.columns.clone(),
        }
    }

    pub fn layout(&self, table: &Table, direction: Direction) -> Layout {
        let mut layout = Layout::new(table, &self.travelling(direction), &self.key, self.link.clone());
        for field in layout.fields.iter_mut().filter(|_| direction == Direction::Restore) {
            let archived = self.archive.as_ref().and_then(|archive| archive.column(&field.column.name));
            field.is_retyped = archived.is_some_and(|archived| archived.declared != field.column.declared);
            let Column { name, nullable, has_default, generated, .. } = &field.column;
            field.is_late =
                (*generated || !nullable && *has_default) && self.unfilled.contains(name) && !self.is_keyless();
        }
        layout.other_links.clone_from(&self.other_links);
        layout.back_links.clone_from(&self.back_links);
        layout.outer_parents.clone_from(&self.outer_parents);
        if self.is_keyless() {
            layout = layout.without_key();
        }
        layout.referrers.clone_from(&self.referrers);
        if direction == Direction::Purge { layout.keys_only() } else { layout }
    }
}

pub fn column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let known = table.columns.iter().map(|column| column.name.as_str());
    table.column(name).with_context(|| format!("{} has no column {name:?}{}", table.name, suggestion(name, known)))
}

pub(super) async fn find(db: &mut Db, name: &TableName) -> Result<Table> {
    fit(find_for(db, name, &[Privilege::Select, Privilege::Delete]).await?)
}

pub(super) async fn find_referrer(db: &mut Db, name: &TableName) -> Result<Table> {
    let table = find_for(db, name, &[Privilege::Select]).await?;
    if table.can_refer { Ok(table) } else { fit(table) }
}

fn fit(table: Table) -> Result<Table> {
    match &table.unfit {
        Some(reason) => bail!("{} {reason}", table.name),
        None => Ok(table),
    }
}

async fn find_for(db: &mut Db, name: &TableName, needed: &[Privilege]) -> Result<Table> {
    let found = match db.engine.describe(name).await {
        Err(error) if error.failure == Failure::Denied => None,
        found => found?,
    };
    let Some(table) = found else {
        if let Some(grant) = db.engine.missing_grant(name, needed).await? {
            bail!("{name} does not exist on {}, or this account may not see it: {grant}", db.server().name);
        }
        let others = db.engine.table_names(Some(&name.database)).await?;
        let hint = suggestion(&name.table, others.iter().map(|other| other.table.as_str()));
        bail!("there is no table {name} on {}{hint}", db.server().name);
    };
    Ok(table)
}

pub(super) fn member(production: Table, link: Option<Link>) -> Member {
    let key =
        production.key().map(Index::columns).or(link.as_ref().map(|link| link.columns.clone())).unwrap_or_default();
    let archive_name = production.name.clone();
    Member {
        back_links: Vec::new(),
        aside: None,
        archive_name,
        archive: None,
        was_keyless: false,
        given_up: Vec::new(),
        from_source: None,
        unfilled: Vec::new(),
        other_links: Vec::new(),
        outer_parents: Vec::new(),
        referrers: Vec::new(),
        production,
        key,
        link,
    }
}

pub(super) fn spelled(table: &Table, names: &[String]) -> Result<Vec<String>> {
    names.iter().map(|name| Ok(column(table, name)?.name.clone())).collect()
}
