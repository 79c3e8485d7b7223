//! Rows that are about to expire, and that a job is yet to move on or that a restore has exempted.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::feeders::Feeder;
use super::tables::{connect, family};
use crate::archive::Request;
use crate::archive::batch::exemptions;
use crate::archive::plan::{add_age, records};
use crate::db::{Db, Filter, Link, Table};
use crate::model::{Address, Age, Expression, refuse};
use crate::store::Store;

/// Gives a step's `source` its password.
pub type Resolver<'a> = &'a (dyn Fn(String) -> BoxFuture<'a, Result<Address>> + Sync);

pub struct Claims<'a, 'r> {
    store: &'a Store,
    feeders: &'a [Feeder],
    resolve: Resolver<'r>,
    /// The identity of each source that was asked, or why it would not say.
    identities: HashMap<String, Result<String, String>>,
}

/// For each table of the family, the condition that a row of it would expire.
fn expiring(db: &Db, family: &[(Table, Option<Link>)], roots: &Filter) -> Vec<String> {
    let (dialect, mut conditions) = (db.engine.dialect(), vec![roots.sql.clone()]);
    let list = |names: &[String]| Vec::from_iter(names.iter().map(|name| dialect.quote(name))).join(", ");
    for link in family.iter().filter_map(|(_, link)| link.as_ref()) {
        let (own, theirs) = (list(&link.columns), list(&link.parent_columns));
        let parent = dialect.table(&family[link.parent].0.name);
        conditions.push(format!("({own}) IN (SELECT {theirs} FROM {parent} WHERE {})", conditions[link.parent]));
    }
    conditions
}

impl<'a, 'r> Claims<'a, 'r> {
    pub fn new(store: &'a Store, feeders: &'a [Feeder], resolve: Resolver<'r>) -> Self {
        Self { store, feeders, resolve, identities: HashMap::new() }
    }

    /// An archive of that name may be another server's, and the rows then only wait for a job that would expire them too.
    fn may_keep_longer(&self, feeder: &Feeder, age: Age) -> bool {
        let takes_over =
            |next: &Feeder| next.table.is_some() && next.table == feeder.archive_name && next.step != feeder.step;
        feeder.step.keep_archive.is_none_or(|kept| kept.roughly() > age.roughly())
            || self.feeders.iter().any(takes_over)
    }

    /// Whether the feeder's source is the server of `db`, under whatever address.
    async fn empties(&mut self, feeder: &Feeder, db: &Db) -> Result<bool, String> {
        let source = &feeder.step.source;
        if !feeder.empties_dest && !self.identities.contains_key(source) {
            let asked = async { connect(&(self.resolve)(source.clone()).await?, "expire").await };
            let identity = asked.await.map(|other| other.server().identity.clone());
            self.identities.insert(source.clone(), identity.map_err(|error| format!("{error:#}")));
        }
        Ok(feeder.empties_dest || db.server().has_been(&self.identities[source].clone()?))
    }

    /// Refuses if such a row would expire with those of `root` that are over `age` old.
    pub async fn check(&mut self, db: &mut Db, request: &Request, root: &Table, age: Age) -> Result<()> {
        let Some((column, _)) = &request.selection.age else { return Ok(()) };
        let (dialect, mut old_enough) = (db.engine.dialect(), Filter::default());
        let cutoff = records::cutoff_in(db, root, age).await?;
        add_age(db, root, &mut old_enough, column, request.selection.column_format, &cutoff).await?;
        let (family, exempt) = (family(db, root.clone()).await?, self.store.exempt_tables().await?);
        for ((table, _), expiring) in family.iter().zip(expiring(db, &family, &old_enough)) {
            let (name, from) = (&table.name, dialect.table(&table.name));
            if let Some((_, run)) = exempt.iter().find(|(id, _)| exemptions::is_on_server(id, db.server(), table))
                && db.has_over(&from, &expiring, 0).await?
            {
                refuse!(
                    "run {run} has restored rows to {name} that are still exempt; `stowdeck exempt lift {run}` ends that"
                );
            }
            for feeder in self.feeders {
                let reads_it =
                    feeder.table.as_ref().is_some_and(|own| table.covers(own) || table.ancestors.contains(own));
                if !(reads_it && self.may_keep_longer(feeder, age)) {
                    continue;
                }
                let Feeder { job, step, .. } = feeder;
                match self.empties(feeder, db).await {
                    Ok(true) => {
                        let taken = Expression::parse(step.filter.as_deref().unwrap_or("1 = 1"), dialect.syntax())?;
                        if db.has_over(&from, &format!("{expiring} AND ({})", taken.text()), 0).await? {
                            refuse!(
                                "{name} has rows over {age} old that the job {job} is yet to move on, to be kept for longer"
                            );
                        }
                    }
                    Err(cause) if db.has_over(&from, &expiring, 0).await? => {
                        refuse!(
                            "the job {job} moves rows on from a {name}, and its source cannot be told from this archive's server: {cause}"
                        )
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
