//! Makes a run the only writer of its archive tables, by a marker beside each, once it has recovered them.

use anyhow::{Result, bail};

use super::recovery::{key_layouts, recover};
use crate::archive::batch::{Doubts, Moving};
use crate::archive::journal::{Header, Journal, TablePair, home_name, unique_text};
use crate::archive::recovery::give_up;
use crate::archive::{End, is_refusal};
use crate::db::{Db, Failure, Lock, Marker};
use crate::model::refuse;

async fn set_markers(moving: &Moving, archive: &mut Db, header: &Header, token: &str) -> Result<()> {
    let work = &moving.work;
    let home = &moving.work.store.home;
    let ours = Marker {
        home_id: work.store.id.to_string(),
        home: home_name(home),
        run: work.run.to_string(),
        journal: moving.table_id(),
        epoch: header.epoch.clone(),
        token: token.to_owned(),
    };
    archive.begin().await?;
    for pair in &header.tables {
        let (table, slot) = (&pair.archive, pair.slot());
        if let Some(other) = archive.marker(&slot, Lock::All).await? {
            let same_home = other.home_id == ours.home_id && (other.home == ours.home || other.epoch == ours.epoch);
            if !(work.takeover
                || same_home && (other.journal == ours.journal || !Journal::is_in_use(home, &other.journal)))
            {
                refuse!(
                    "run {} of {} is using the archive {table}, or was interrupted there. Run it again from there so that it recovers; \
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

/// Whether the journal's entries still count: no one else has had the archive since they were written.
async fn entries_count(archive: &mut Db, header: &Header) -> Result<bool> {
    let mut count = true;
    for pair in &header.tables {
        count &= match archive.marker(&pair.slot(), Lock::None).await {
            Err(error) if error.failure == Failure::Lost || error.failure == Failure::Busy => {
                return Err(error.into());
            }
            found => found.ok().flatten().is_some_and(|marker| marker.epoch == header.epoch),
        };
    }
    Ok(count)
}

/// Recovers what the journal has, then claims `tables`. The ends come back with their key layouts only.
pub async fn recover_and_claim(
    moving: &Moving,
    production: &mut End,
    archive: &mut End,
    tables: Vec<TablePair>,
    redo: bool,
) -> Result<Option<Doubts>> {
    let token = unique_text();
    archive.token = Some(token.clone());
    let (old, unsettled) = moving.journal(|journal| (journal.header.clone(), journal.entries.len()));
    if unsettled > 0 && entries_count(&mut archive.db, &old).await? {
        set_markers(moving, &mut archive.db, &old, &token).await?;
        match key_layouts(&mut production.db, &mut archive.db, &old.tables).await {
            Err(error) if moving.work.takeover => moving.work.warn(format!("discarded the journal: {error:#}")),
            layouts => {
                (production.layouts, archive.layouts) = layouts?;
                match recover(moving, production, archive, redo && old.tables == tables).await {
                    Ok(None) => {}
                    Err(error) if is_refusal(&error) && moving.work.takeover => {
                        moving.work.warn(format!("discarded the journal: {error:#}"));
                    }
                    Err(error) if is_refusal(&error) => {
                        bail!("cannot recover an interrupted run: {error:#}; pass --takeover to discard its journal")
                    }
                    doubts_or_error => return doubts_or_error,
                }
            }
        }
        moving.release(archive).await?;
    } else if unsettled > 0 {
        let server = archive.db.server();
        let identity = if server.has_been(&old.archive_identity) { &old.archive_identity } else { &server.identity };
        give_up(moving, &old, identity, "the archive was taken over since")?;
    }
    let server = archive.db.server();
    let header = Header {
        epoch: unique_text(),
        archive_identity: server.identity.clone(),
        archive_endpoint: archive.db.endpoint.clone(),
        keeps_notes: true,
        tables,
    };
    moving.journal(|journal| journal.start_anew(header.clone()))?;
    set_markers(moving, &mut archive.db, &header, &token).await?;
    Ok(None)
}
