//! Whether a table's children are parts of its rows, as items are of an order, or have lives of their own.

use anyhow::Result;
use jiff::civil::DateTime;

use super::columns::age_columns;
use crate::db::{Db, Filter, ForeignKey, Links, TableName};
use crate::ops::catalog::Coverage;

/// A table that more point at is taken to be in use.
const MOST_KEYS_FOLLOWED: usize = 20;

#[derive(Default)]
pub struct Families {
    pub links: Links,
    pub coverage: Coverage,
}

impl Families {
    /// `keys` lead up from `name` to the root. What cannot be told counts as a life of its own.
    async fn lives_on(
        &self,
        db: &mut Db,
        name: &TableName,
        keys: &[ForeignKey],
        due: &Filter,
        [cutoff, now]: [DateTime; 2],
    ) -> Result<bool> {
        let root_jobs = keys.last().and_then(|key| self.coverage.get(&key.parent));
        let has_own_job =
            self.coverage.get(name).is_some_and(|jobs| root_jobs.is_none_or(|others| !jobs.is_subset(others)));
        let Some(child) = db.engine.describe(name).await?.filter(|_| !has_own_job && !keys[0].outlives_parent) else {
            return Ok(true);
        };
        let lately = db.is_pointed_at_lately(&child, keys, due).await?;
        if lately == Some(false) {
            return Ok(false);
        }
        // The newest rows of a table that is no longer written are old themselves.
        let columns = age_columns(db, &child, None, now).await?;
        let newest = columns.iter().filter_map(|own| own.last_seen).max();
        Ok(newest.map_or(lately.is_some(), |newest| newest >= cutoff || lately.is_none()))
    }

    /// A table at any depth below `root` that may lose live rows if it went along with those that are `due`.
    pub async fn independent_child(
        &self,
        db: &mut Db,
        root: &TableName,
        due: &Filter,
        times: [DateTime; 2],
    ) -> Result<Option<TableName>> {
        let (mut open, mut followed) = (vec![(root.clone(), Vec::<ForeignKey>::new())], 0);
        while let Some((parent, above)) = open.pop() {
            for name in self.links.children(&parent) {
                let keys = Vec::from_iter(
                    db.engine.foreign_keys_of(name).await?.into_iter().filter(|key| key.parent == parent),
                );
                if keys.is_empty() || above.iter().any(|key| key.parent == *name) {
                    return Ok(Some(name.clone()));
                }
                for key in keys {
                    followed += 1;
                    let keys = [&[key][..], &above].concat();
                    if followed > MOST_KEYS_FOLLOWED || self.lives_on(db, name, &keys, due, times).await? {
                        return Ok(Some(name.clone()));
                    }
                    open.push((name.clone(), keys));
                }
            }
        }
        Ok(None)
    }
}
