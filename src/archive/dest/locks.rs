//! Makes a run the only one that moves production's tables: a file lock in the home, and the server's advisory lock
//! on the connection that changes them.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::archive::Request;
use crate::archive::batch::Moving;
use crate::archive::journal::{Journal, pin, unfinished_writer};
use crate::archive::plan::Member;
use crate::db::{Db, Marker, Server, TableName};
use crate::files::Storage;
use crate::model::{Refusal, fingerprint, refuse};
use crate::store::try_lock;
use crate::work::Work;

pub struct TableLocks {
    production_tables: Vec<TableName>,
    identities: [Option<String>; 2],
    _file_locks: Vec<File>,
}

fn identities(production: &Db, archive: Option<&Db>) -> [Option<String>; 2] {
    [Some(production), archive].map(|db| db.map(|db| db.server().identity.clone()))
}

impl TableLocks {
    /// Takes the file locks, and loads the journal into the moving.
    pub fn take(moving: &Moving, production: &Db, archive: Option<&Db>, members: &[Member]) -> Result<Self> {
        let home = &moving.work.store.home;
        home.folder("journals")?;
        // Files can have one child under two names.
        let mut seen = BTreeSet::new();
        let names = members.iter().map(|member| &member.production.name).filter(|name| seen.insert(*name));
        let production_tables = Vec::from_iter(names.cloned());
        let lock = |table: &TableName| {
            let taken =
                || Refusal(format!("another run is moving rows of {table}; see `stowdeck runs --status running`"));
            // A dry run looks at the lock by holding it for an instant.
            let path = Journal::lock_path(home, &Journal::name(production.server(), table));
            let again = || {
                std::thread::sleep(std::time::Duration::from_millis(50));
                try_lock(&path)
            };
            Ok(try_lock(&path)?.map_or_else(again, |file| Ok(Some(file)))?.ok_or_else(taken)?)
        };
        let file_locks = production_tables.iter().map(lock).collect::<Result<_>>()?;
        let dest = match (archive, &moving.request.archive) {
            _ if production.server().former_identities.is_empty() => None,
            (Some(db), _) => Some(db.endpoint.clone()),
            (None, Some(files)) => Some(Storage::at(files, Duration::ZERO)?.locate("")),
            (None, None) => None,
        };
        dest.map_or(Ok(()), |dest| Journal::bring_forward(home, production.server(), &production_tables[0], &dest))?;
        let table_id = Journal::name(production.server(), &production_tables[0]);
        let loaded = match Journal::load(home, &table_id) {
            Err(_) if moving.work.takeover => Journal::empty(home, &table_id),
            loaded => loaded?,
        };
        moving.journal(|journal| *journal = loaded);
        Ok(Self { production_tables, identities: identities(production, archive), _file_locks: file_locks })
    }

    /// Binds the tables' next runs to this host, since only its journal could recover this one.
    pub async fn pin(&self, work: &Work, request: &Request, production: &Server) -> Result<()> {
        pin(work, request, Vec::from_iter(self.production_tables.iter().map(|table| Journal::name(production, table))))
            .await
    }

    /// After a failover a name leads to another server, about which the journal says nothing.
    pub fn check_identities(&self, production: &Db, archive: Option<&Db>) -> Result<()> {
        for (db, before) in [Some(production), archive].into_iter().flatten().zip(&self.identities) {
            if before.as_ref() != Some(&db.server().identity) {
                bail!(
                    "{} now leads to another server, as after a failover; nothing was changed there. Check it, and run again",
                    db.server().name
                );
            }
        }
        Ok(())
    }

    /// Held by the very connection that changes production, so a dead run's commit cannot land once this returns.
    pub async fn lock_on_server(&self, production: &mut Db) -> Result<()> {
        for table in &self.production_tables {
            if let Some(holder) = production.engine.advisory_lock(&fingerprint(&table.to_string())).await? {
                refuse!(
                    "another run is moving rows of {table}, as {holder}. If its host is gone, the server ends it within a minute"
                );
            }
        }
        Ok(())
    }
}

/// Two archives in opposite directions would each take the other's row for its copy, and delete their own.
/// Each looks only once its own marker is set, so at least one of them sees the other.
pub async fn refuse_if_being_filled(moving: &Moving, production: &mut Db, members: &[Member]) -> Result<()> {
    let work = &moving.work;
    for table in members.iter().map(|member| &member.production.name) {
        if !work.takeover
            && let Some(Marker { run, home, .. }) = unfinished_writer(&work.store, production, table).await?
        {
            refuse!(
                "{table} is the archive of run {run} of {home}, which is still going or was interrupted. \
                 Wait for it, or run it again so that it recovers; if that cannot be done, pass --takeover"
            );
        }
    }
    Ok(())
}
