//! The tables that point at a table, at any depth, for an operator to choose its children from.

use anyhow::Result;

use crate::archive::plan::{Member, survey};
use crate::archive::{Request, Selection};
use crate::db::{Db, Link, TableName};
use crate::model::{Address, Child};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tie {
    /// The foreign key that makes the table a child.
    Child,
    /// The link that a step gives for a child.
    Declared,
    /// A further one, to another parent.
    OtherParent,
    Loop,
}

impl Tie {
    pub fn makes_child(self) -> bool {
        matches!(self, Self::Child | Self::Declared)
    }
}

/// One foreign key. Tables are named as a step's `child` names them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Branch {
    pub table: String,
    pub columns: Vec<String>,
    pub parent: String,
    pub tie: Tie,
    /// 0 for a key of the root table itself.
    pub depth: usize,
    pub rows: u64,
    pub bytes: u64,
}

fn name(members: &[Member], ordinal: usize) -> String {
    let own = &members[ordinal].production.name;
    let is_plain = own.database == members[0].production.name.database && !own.table.contains(['.', '`']);
    if is_plain { own.table.clone() } else { own.to_string() }
}

/// Each child is followed by its other keys, and then by its own children.
pub async fn branches(db: &mut Db, source: Address, table: &str, declared: &[Child]) -> Result<Vec<Branch>> {
    let selection = Selection { with_children: true, ..Selection::default() };
    let mut request = Request { production: source, table: table.to_owned(), selection, ..Request::default() };
    request.options.child = declared.to_vec();
    let members = survey::production_members(db, &request).await?;
    let database = Some(members[0].production.name.database.as_str());
    let named_as = |ordinal: usize| {
        declared
            .iter()
            .find(|child| TableName::parse(&child.table, database).as_ref() == Some(&members[ordinal].production.name))
    };
    let (mut found, mut open) = (Vec::new(), vec![(0, 0)]);
    while let Some((ordinal, depth)) = open.pop() {
        let (member, named) = (&members[ordinal], named_as(ordinal));
        let size = db.engine.footprint(&member.production.name).await?;
        let branch = |link: &Link, tie: Tie| Branch {
            table: named.map_or(name(&members, ordinal), |child| child.table.clone()),
            columns: link.columns.clone(),
            parent: named_as(link.parent).map_or(name(&members, link.parent), |child| child.table.clone()),
            tie,
            depth,
            rows: member.production.estimated_rows,
            bytes: size.data_bytes + size.index_bytes,
        };
        found.extend(member.link.iter().map(|link| branch(link, named.map_or(Tie::Child, |_| Tie::Declared))));
        found.extend(member.other_links.iter().map(|link| branch(link, Tie::OtherParent)));
        found.extend(member.back_links.iter().map(|link| branch(link, Tie::Loop)));
        let is_child = |other: &usize| members[*other].link.as_ref().is_some_and(|link| link.parent == ordinal);
        open.extend((0..members.len()).rev().filter(is_child).map(|child| (child, depth + 1)));
    }
    Ok(found)
}
