//! Makes a run the only mover of its tables: a file lock in the home, the server's advisory lock on the
//! connection that changes production, and a marker beside each archive table.

use std::fs::File;

use anyhow::{Result, anyhow, bail};

use super::end::{End, is_refusal};
use super::journal::{Header, Journal, TablePair};
use super::ledger::Ledger;
use super::recovery::{self, Doubts};
use super::survey::Member;
use crate::db::{Db, Failure, Lock, Marker, TableName};
use crate::model::text::fingerprint;
use crate::store::Store;
use crate::store::home::{Home, host_name, try_lock};

/// Text that no other process, and no other call, produces.
pub fn unique_text() -> String {
    fingerprint(&format!(
        "{} {} {:?} {:?}",
        host_name(),
        std::process::id(),
        std::time::SystemTime::now(),
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
    ))
}

pub struct Custody {
    /// The journal's name, which is also the table's among the exemptions.
    pub table_id: String,
    production_tables: Vec<TableName>,
    identities: [Option<String>; 2],
    _file_locks: Vec<File>,
}

fn identities(production: &Db, archive: Option<&Db>) -> [Option<String>; 2] {
    [Some(production), archive].map(|db| db.map(|db| db.server().identity.clone()))
}

pub fn home_name(home: &Home) -> String {
    format!("{}:{}", host_name(), home.root.display())
}

/// Only the very home that set a marker can tell. A copy of it has the same id, and not the live run's lock.
pub fn is_over(store: &Store, marker: &Marker) -> bool {
    marker.home_id == store.id.to_string()
        && marker.home == home_name(&store.home)
        && !Journal::is_in_use(&store.home, &marker.journal)
}

impl Custody {
    /// Takes the file locks, and loads the journal into the ledger.
    pub fn take(ledger: &Ledger, production: &Db, archive: Option<&Db>, members: &[Member]) -> Result<Self> {
        let home = &ledger.context.store.home;
        home.folder("journals")?;
        let production_tables: Vec<TableName> = members.iter().map(|member| member.production.name.clone()).collect();
        let lock = |table: &TableName| {
            let held =
                || anyhow!("refused: another run is moving rows of {table}; see `stowdeck runs --status running`");
            // A dry run looks at the lock by holding it for an instant.
            let path = Journal::lock_path(home, &Journal::name(production.server(), table));
            let again = || {
                std::thread::sleep(std::time::Duration::from_millis(50));
                try_lock(&path)
            };
            try_lock(&path)?.map_or_else(again, |file| Ok(Some(file)))?.ok_or_else(held)
        };
        let file_locks = production_tables.iter().map(lock).collect::<Result<_>>()?;
        let table_id = Journal::name(production.server(), &production_tables[0]);
        let loaded = match Journal::load(home, &table_id) {
            Err(_) if ledger.context.takeover => Journal::empty(home, &table_id),
            loaded => loaded?,
        };
        ledger.journal(|journal| *journal = loaded);
        Ok(Self { table_id, production_tables, identities: identities(production, archive), _file_locks: file_locks })
    }

    /// After a failover a name leads to another server, about which the journal says nothing.
    pub fn check_identities(&self, production: &Db, archive: Option<&Db>) -> Result<()> {
        let now = identities(production, archive);
        for (db, (before, now)) in
            [Some(production), archive].into_iter().flatten().zip(self.identities.iter().zip(&now))
        {
            if before != now {
                bail!(
                    "{} now leads to another server, as after a failover; nothing was changed there. Check it, and run again",
                    db.server().endpoint
                );
            }
        }
        Ok(())
    }

    /// Held by the very connection that changes production, so a dead run's commit cannot land once this returns.
    pub async fn lock_on_server(&self, production: &mut Db) -> Result<()> {
        for table in &self.production_tables {
            if let Some(holder) = production.engine.advisory_lock(&fingerprint(&table.to_string())).await? {
                bail!(
                    "refused: another run is moving rows of {table}, as {holder}. If its host is gone, the server ends it within a minute"
                );
            }
        }
        Ok(())
    }

    async fn set_markers(&self, ledger: &Ledger, archive: &mut Db, header: &Header, token: &str) -> Result<()> {
        let (context, home) = (&ledger.context, &ledger.context.store.home);
        let ours = Marker {
            home_id: context.store.id.to_string(),
            home: home_name(home),
            run: context.run.to_string(),
            journal: self.table_id.clone(),
            epoch: header.epoch.clone(),
            token: token.to_owned(),
        };
        archive.begin().await?;
        for pair in &header.tables {
            let (table, slot) = (&pair.archive, pair.slot());
            if let Some(other) = archive.marker(&slot, Lock::All).await? {
                let same_home = other.home_id == ours.home_id && (other.home == ours.home || other.epoch == ours.epoch);
                if !(context.takeover
                    || same_home && (other.journal == ours.journal || !Journal::is_in_use(home, &other.journal)))
                {
                    bail!(
                        "refused: run {} of {} is using the archive {table}, or was interrupted there. Run it again from there so that it recovers; \
                         if that cannot be done, as after a failover of the source, pass --takeover",
                        other.run,
                        other.home
                    );
                }
                archive.remove_marker(&slot, Some(&other.token)).await?;
            }
            archive.add_marker(&slot, &ours).await?;
        }
        archive.commit().await?;
        Ok(archive.await_flush().await?)
    }

    /// Two archives in opposite directions would each take the other's row for its copy, and delete their own.
    /// Each looks only once its own marker is set, so at least one of them sees the other.
    pub async fn refuse_if_being_filled(&self, ledger: &Ledger, production: &mut Db) -> Result<()> {
        let context = &ledger.context;
        for table in &self.production_tables {
            if context.takeover || production.engine.describe(&Marker::table_beside(table)).await?.is_none() {
                continue;
            }
            if let Some(other) =
                production.markers_on(table).await?.into_iter().find(|marker| !is_over(&context.store, marker))
            {
                bail!(
                    "refused: {table} is the archive of run {} of {}, which is still going or was interrupted. \
                     Wait for it, or run it again so that it recovers; if that cannot be done, pass --takeover",
                    other.run,
                    other.home
                );
            }
        }
        Ok(())
    }

    /// Whether the journal's entries still count: no one else has had the archive since they were written.
    async fn entries_hold(ledger: &Ledger, archive: &mut Db, header: &Header) -> Result<bool> {
        let mut holds = true;
        for pair in &header.tables {
            holds &= match archive.marker(&pair.slot(), Lock::None).await {
                Err(error) if error.failure == Failure::Lost || error.failure == Failure::Busy => {
                    return Err(error.into());
                }
                found => found.ok().flatten().is_some_and(|marker| marker.epoch == header.epoch),
            };
        }
        if !holds && header.archive_identity != archive.server().identity && !ledger.context.takeover {
            let (table, endpoint) = (&header.tables[0].archive, &header.archive_endpoint);
            bail!(
                "refused: a run into {table} on {endpoint} was interrupted. Run it again with that dest so that it recovers, or pass --takeover"
            );
        }
        Ok(holds)
    }

    /// Recovers what the journal holds, then claims `tables`. The ends come back with their key layouts only.
    pub async fn recover_and_claim(
        &self,
        ledger: &Ledger,
        production: &mut End,
        archive: &mut End,
        tables: Vec<TablePair>,
        redo: bool,
    ) -> Result<Option<Doubts>> {
        let token = unique_text();
        archive.token = Some(token.clone());
        let (old, unsettled) = ledger.journal(|journal| (journal.header.clone(), journal.entries.len()));
        if unsettled > 0 && Self::entries_hold(ledger, &mut archive.db, &old).await? {
            self.set_markers(ledger, &mut archive.db, &old, &token).await?;
            match recovery::layouts(&mut production.db, &mut archive.db, &old.tables).await {
                Err(error) if ledger.context.takeover => ledger.context.warn(format!("gave up the journal: {error:#}")),
                layouts => {
                    (production.layouts, archive.layouts) = layouts?;
                    match recovery::recover(ledger, production, archive, redo && old.tables == tables).await {
                        Ok(None) => {}
                        Err(error) if is_refusal(&error) && ledger.context.takeover => {
                            ledger.context.warn(format!("gave up the journal: {error:#}"));
                        }
                        Err(error) if is_refusal(&error) => {
                            bail!(
                                "cannot recover an interrupted run: {error:#}; pass --takeover to give its journal up"
                            )
                        }
                        doubts_or_error => return doubts_or_error,
                    }
                }
            }
            Self::release(ledger, archive).await?;
        } else if unsettled > 0 {
            ledger.context.warn("gave up an old journal, because the archive was taken over since; every copy is kept");
        }
        let server = archive.db.server();
        let header = Header {
            epoch: unique_text(),
            archive_identity: server.identity.clone(),
            archive_endpoint: server.endpoint.clone(),
            keeps_notes: true,
            tables,
        };
        ledger.journal(|journal| journal.start_anew(header.clone()))?;
        self.set_markers(ledger, &mut archive.db, &header, &token).await?;
        Ok(None)
    }

    /// Lets other homes in again. The journal is made durable first, so that no closed entry can come back.
    pub async fn release(ledger: &Ledger, archive: &mut End) -> Result<()> {
        let tables = ledger.journal(|journal| journal.save().map(|()| journal.header.tables.clone()))?;
        if let Some(first) = tables.first() {
            archive.db.remove_marker(&first.slot().stamp(), None).await?;
        }
        for pair in tables {
            archive.db.remove_marker(&pair.slot(), Some(archive.token.as_deref().unwrap_or_default())).await?;
        }
        Ok(())
    }
}
