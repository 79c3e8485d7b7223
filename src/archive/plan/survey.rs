//! Finds the tables of a move on both servers, and how the children hang from their parents.

use anyhow::{Context, Result, anyhow, bail};

use crate::archive::Request;
use crate::db::{
    Column, Db, DbError, Failure, Layout, Link, Privilege, Reference, Referrer, SHARD_COLUMN, Table, TableName,
};
use crate::model::{Child, Direction, refuse, suggestion};

/// One table of a move, on both sides. The root comes first, and a parent before its children.
#[derive(Debug, Clone)]
pub struct Member {
    pub production: Table,
    pub key: Vec<String>,
    pub link: Option<Link>,
    pub referrers: Vec<Referrer>,
    /// Unused in a purge.
    pub archive_name: TableName,
    pub archive: Option<Table>,
    /// The archive's columns that a restore was told to drop.
    given_up: Vec<String>,
}

impl Member {
    /// A column that production lacks may be one that it has renamed or dropped, so its values are given up only
    /// when it is named, or is plainly the archive's own bookkeeping, such as `archived_at`.
    pub fn is_dropped_on_restore(&self, column: &Column) -> bool {
        let is_stamp = column.has_default && column.is_date() && column.name.to_lowercase().contains("archiv");
        let is_given_up = self.given_up.contains(&column.name);
        self.production.column(&column.name).is_none()
            && (is_given_up || is_stamp || column.auto_increment || column.generated)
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
        layout.referrers.clone_from(&self.referrers);
        if direction == Direction::Purge { layout.keys_only() } else { layout }
    }
}

pub fn column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let known = table.columns.iter().map(|column| column.name.as_str());
    table.column(name).with_context(|| format!("{} has no column {name:?}{}", table.name, suggestion(name, known)))
}

async fn find(db: &mut Db, name: &TableName) -> Result<Table> {
    let found = match db.engine.describe(name).await {
        Err(error) if error.failure == Failure::Denied => None,
        found => found?,
    };
    let Some(table) = found else {
        if let Some(grant) = db.engine.missing_grant(name, &[Privilege::Select, Privilege::Delete]).await? {
            bail!("{name} does not exist on {}, or this account may not see it: {grant}", db.server().name);
        }
        let others = db.engine.tables(Some(&name.database)).await?;
        let hint = suggestion(&name.table, others.iter().map(|other| other.table.as_str()));
        bail!("there is no table {name} on {}{hint}", db.server().name);
    };
    match &table.unfit {
        Some(reason) => bail!("{name} {reason}"),
        None => Ok(table),
    }
}

fn member(production: Table, link: Option<Link>) -> Result<Member> {
    let Some(key) = production.key().map(|key| key.columns()) else {
        bail!(
            "{} has no primary key and no unique key on NOT NULL columns, so its rows cannot be told apart; add one",
            production.name
        );
    };
    let archive_name = production.name.clone();
    Ok(Member { archive_name, archive: None, given_up: Vec::new(), referrers: Vec::new(), production, key, link })
}

fn spelled(table: &Table, names: &[String]) -> Result<Vec<String>> {
    names.iter().map(|name| Ok(column(table, name)?.name.clone())).collect()
}

/// How `child` hangs from one of `members`, if it does from any of those found so far.
async fn link_to(db: &mut Db, members: &[Member], child: &Child, table: &Table) -> Result<Option<Link>> {
    for (parent, Member { production, .. }) in members.iter().enumerate() {
        let columns = match &child.link {
            Some(link)
                if TableName::parse(&link.parent, Some(&members[0].production.name.database)).as_ref()
                    == Some(&production.name) =>
            {
                Some((link.columns.clone(), link.parent_columns.clone()))
            }
            Some(_) => None,
            None => db
                .engine
                .references(&production.name)
                .await?
                .into_iter()
                .find(|key| key.from == table.name)
                .map(|key| (key.columns, key.parent_columns)),
        };
        if let Some((own, parents)) = columns.filter(|(own, _)| !own.is_empty()) {
            return Ok(Some(Link {
                parent,
                columns: spelled(table, &own)?,
                parent_columns: spelled(production, &parents)?,
            }));
        }
    }
    Ok(None)
}

/// Adds the tables that foreign keys declare as children, but for those in `named`, whose link the user gives.
async fn add_descendants(db: &mut Db, members: &mut Vec<Member>, named: &[&TableName]) -> Result<()> {
    let mut parent = 0;
    while parent < members.len() {
        for Reference { from, columns, parent_columns } in
            db.engine.references(&members[parent].production.name).await?
        {
            if named.contains(&&from) || members.iter().any(|member| member.production.name == from) {
                continue;
            }
            let table = find(db, &from).await?;
            // A key whose columns this account cannot see is refused by the check of references.
            if !columns.is_empty() {
                let parent_columns = spelled(&members[parent].production, &parent_columns)?;
                let link = Link { parent, columns: spelled(&table, &columns)?, parent_columns };
                members.push(member(table, Some(link))?);
            }
        }
        parent += 1;
    }
    Ok(())
}

/// Makes a referrer of each foreign key into the members that is not a child's link.
async fn add_referrers(db: &mut Db, members: &mut [Member]) -> Result<()> {
    for parent in 0..members.len() {
        for reference in db.engine.references(&members[parent].production.name).await? {
            let is_link = |member: &Member| {
                member.production.name == reference.from
                    && member.link.as_ref().is_some_and(|link| link.is(parent, &reference))
            };
            if !members.iter().any(is_link) {
                let table = find(db, &reference.from).await?.into();
                members[parent]
                    .referrers
                    .extend((!reference.columns.is_empty()).then_some(Referrer { table, reference }));
            }
        }
    }
    Ok(())
}

pub async fn add_children(
    db: &mut Db,
    members: &mut Vec<Member>,
    children: &[Child],
    follows_keys: bool,
) -> Result<()> {
    let mut waiting = Vec::new();
    for child in children {
        let name = TableName::parse(&child.table, Some(&members[0].production.name.database)).unwrap_or_default();
        waiting.push((child, find(db, &name).await?));
    }
    loop {
        let before = members.len();
        let mut unplaced = Vec::new();
        for (child, table) in waiting {
            if members.iter().any(|member| member.production.name == table.name) {
                bail!("{} is named twice; a table moves once, and cannot be its own child", table.name);
            }
            match link_to(db, members, child, &table).await? {
                Some(link) => members.push(member(table, Some(link))?),
                None => unplaced.push((child, table)),
            }
        }
        if follows_keys {
            add_descendants(db, members, &Vec::from_iter(unplaced.iter().map(|(_, table)| &table.name))).await?;
        }
        if unplaced.is_empty() {
            return Ok(());
        }
        if members.len() == before {
            let (child, root) = (&unplaced[0].1.name.table, &members[0].production.name.table);
            bail!(
                "nothing links {child} to {root} or to another child; without a foreign key, declare it as {child}(column)={root}(column)"
            );
        }
        waiting = unplaced;
    }
}

/// For children whose rows come from files, where each row says whose it is.
pub async fn unlinked_member(db: &mut Db, name: &TableName) -> Result<Member> {
    member(find(db, name).await?, None)
}

pub async fn production_members(db: &mut Db, request: &Request) -> Result<Vec<Member>> {
    let name = TableName::parse(&request.table, request.production.database());
    let name =
        name.with_context(|| format!("the source names no database; write the table as DATABASE.{}", request.table))?;
    let mut members = vec![member(find(db, &name).await?, None)?];
    add_children(db, &mut members, &request.options.child, request.selection.with_children).await?;
    if request.selection.unreferenced {
        add_referrers(db, &mut members).await?;
    }
    Ok(members)
}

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
    let root = members[0].production.name.clone();
    for member in members {
        member.archive_name = archive_name(request, &root, &member.production.name);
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
            if let Some(reason) = &table.unfit {
                bail!("the dest {} {reason}", table.name);
            }
        }
        narrow_to_shard(db, request.shard.as_deref(), member)?;
        let named = request.drop_columns.iter().filter_map(|name| member.archive.as_ref()?.column(name));
        member.given_up = named.map(|column| column.name.clone()).collect();
    }
    Ok(())
}
