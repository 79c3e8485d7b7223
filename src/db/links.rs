//! Which tables point at which, for a whole server.

use std::collections::{BTreeSet, HashMap};

use super::{Db, DbResult, TableName};

/// Each table's children. A table is never its own.
#[derive(Debug, Default)]
pub struct Links(HashMap<TableName, Vec<TableName>>);

impl Links {
    pub async fn read(db: &mut Db) -> DbResult<Self> {
        let mut links = Self::default();
        for (child, parent) in db.engine.links().await?.into_iter().filter(|(child, parent)| child != parent) {
            links.0.entry(parent).or_default().push(child);
        }
        Ok(links)
    }

    pub fn children(&self, parent: &TableName) -> &[TableName] {
        self.0.get(parent).map_or(&[], Vec::as_slice)
    }

    pub fn descendants<'a>(&'a self, root: &'a TableName) -> BTreeSet<&'a TableName> {
        let (mut found, mut open) = (BTreeSet::new(), vec![root]);
        while let Some(parent) = open.pop() {
            open.extend(self.children(parent).iter().filter(|child| *child != root && found.insert(*child)));
        }
        found
    }
}
