//! An archive in tables, on a server of the source's kind.

mod findings;
mod late_shards;
mod markers;
mod recovery;
mod second_writer;
mod writer;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{Attempt, Dest, Production, TableLocks, refuse_if_being_filled};
use crate::archive::batch::{Doubts, Moving, Receiver, Stages};
use crate::archive::checksum::{Checksum, Sketch, Summer};
use crate::archive::journal::unique_text;
use crate::archive::plan::{Fixed, Inspection, Member, Trial, archive_ddl, inspect_tables, records, survey};
use crate::archive::{End, Request};
use crate::db::{Db, DbError, Failure, Lock, Options, Server};
use crate::model::{Direction, Wait, refuse};
use crate::store::Home;
use markers::recover_and_claim;
use writer::TableWriter;

pub struct TableDest(pub End);

/// An empty table's checksum starts anew, with the source's present columns.
async fn start_checksums(db: &mut Db, members: &[Member]) -> Result<Summer> {
    let (dialect, mut stores_as_written) = (db.engine.dialect(), true);
    for (member, table) in members.iter().filter_map(|member| Some((member, member.archive.as_ref()?))) {
        let columns = &member.production.columns;
        stores_as_written &=
            columns.iter().all(|own| table.column(&own.name).is_some_and(|theirs| dialect.fits(own, theirs)));
        let kept = Checksum::read(db, table).await?.filter(Checksum::is_kept);
        // On Citus the note would give each transaction a second phase.
        if table.distribution.is_some() || kept.is_none() && db.has_rows(table).await? {
            Checksum::give_up(db, table, unique_text()).await?;
        } else if kept.is_none_or(|kept| kept.sum == Sketch::default()) {
            let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
            Checksum::over(table, &names, &member.key).replace(db, table).await?;
        }
    }
    Ok(Summer { stores_as_written, ..Summer::default() })
}

impl TableDest {
    pub async fn connect(request: &Request, source: &Server, options: Options) -> Result<Self> {
        let address = request.archive.as_ref().context("a purge has no dest")?;
        let options = Options { may_be_missing: !request.is_restore(), ..options };
        let archive = Db::connect(address, &options).await.context("dest")?;
        let ours = source.kind;
        let theirs = archive.server().kind;
        if ours != theirs {
            refuse!("rows cannot move between {ours} and {theirs}; source and dest must be of one kind");
        }
        Ok(Self(End { summer: Some(Summer::default()), ..End::new(archive) }))
    }

    /// Runs the plan's DDL. Shards that share an archive race to do so, and those that lose look again.
    async fn change_schema(&mut self, attempt: &mut Attempt, production: &mut Db) -> Result<()> {
        let Moving { work, request, .. } = &*attempt.moving;
        let Inspection { plan, members, .. } = &mut attempt.inspection;
        let archive = &mut self.0.db;
        let lost_race = || DbError::new(Failure::Changed, "another run changed the dest first");
        let marker_ddl = archive.marker_table_ddl(&members[0].archive_name);
        for statement in &plan.ddl {
            // For replication filters. It fails while the database is yet to be created.
            let _ = archive.engine.use_database(&members[0].archive_name.database).await;
            work.show_wait(Some(Wait::ChangingSchema));
            let changed = archive.engine.change_schema(statement.clone()).await;
            work.show_wait(None);
            if let Err(mut error) = changed {
                if !error.may_pass() {
                    survey::add_archives(archive, request, members).await?;
                    if !archive_ddl(archive, request, members).await?.contains(statement) {
                        error = lost_race();
                    }
                }
                let remedy = match error.failure {
                    Failure::Data => {
                        "archived rows do not fit the source's new types; give the archive types that hold both: "
                    }
                    _ => "",
                };
                return Err(error)
                    .context(format!("{remedy}cannot run {}", statement.lines().next().unwrap_or_default()));
            }
            if *statement != marker_ddl && archive.engine.met_existing_table().await? {
                return Err(lost_race().into());
            }
            // The server ends a silent session, and with it the advisory lock.
            production.ping().await?;
        }
        survey::add_archives(archive, request, members).await
    }

    /// Brings the archive's notes up to date, and tells the run what they mean for it.
    async fn keep_records(&mut self, attempt: &mut Attempt, production: &Server) -> Result<()> {
        let Moving { work, request, .. } = &*attempt.moving;
        let Inspection { members, records, .. } = &mut attempt.inspection;
        // A takeover keeps every copy, and no longer knows which of them are its own.
        records.iter_mut().for_each(|record| record.source.is_adopted |= request.takes_over);
        self.0.begin().await?;
        let End { db, layouts, summer, .. } = &mut self.0;
        records::write(db, request, members, records).await?;
        *summer = Some(start_checksums(db, members).await?);
        db.commit().await?;
        let mut has_copy_notes = request.direction == Direction::Copy;
        let mut halted_primary = None;
        for layout in layouts {
            has_copy_notes |= db.has_copy_notes(&layout.table.slot()).await?;
            let halted = db.engine.upstreams(layout.name()).await?.into_iter().find(|one| one.halt.is_some());
            halted_primary = halted_primary.or(halted.map(|upstream| upstream.name));
        }
        let may_be_fed = records.iter().any(|record| record.may_be_fed);
        let mut trial = Trial::of(&work.store.home, production, db, request, members, may_be_fed).await?;
        trial.as_mut().map_or(Ok(()), Trial::forget_old_samples)?;
        let mut state = attempt.moving.state();
        state.has_copy_notes = has_copy_notes;
        let is_resumed = request.selection.aside.as_ref().is_some_and(|aside| aside.is_resumed);
        state.trusts_equal_rows = is_resumed || records.iter().all(|record| record.source.is_adopted);
        state.halted_primary = halted_primary.filter(|_| request.direction == Direction::Archive && !is_resumed);
        // After a reconnect the run's own samples go on.
        state.trial = state.trial.take().or(trial);
        Ok(())
    }

    /// Makes both ends ready for this run alone. With `redo`, the move is to finish an interrupted delete.
    pub async fn claim(&mut self, attempt: &mut Attempt, production: &mut End, redo: bool) -> Result<Option<Doubts>> {
        self.change_schema(attempt, &mut production.db).await?;
        let Attempt { moving, inspection, .. } = &*attempt;
        let direction = moving.request.direction;
        let tables = inspection.table_pairs(&moving.request);
        attempt.note_key()?;
        let doubts = recover_and_claim(moving, production, &mut self.0, tables, redo).await?;
        if direction != Direction::Copy {
            refuse_if_being_filled(moving, &mut production.db, &inspection.members).await?;
        }
        let ends = [&mut production.db, &mut self.0.db];
        late_shards::catch_up(ends, &moving.request, &inspection.members, &inspection.records).await?;
        let layout = |member: &Member| member.archive.as_ref().map(|table| member.layout(table, direction));
        self.0.layouts =
            inspection.members.iter().map(layout).collect::<Option<_>>().context("the archive table is gone")?;
        production.layouts = attempt.production_layouts();
        self.keep_records(attempt, production.db.server()).await?;
        Ok(doubts)
    }
}

#[async_trait]
impl Dest for TableDest {
    fn db(&mut self) -> Option<&mut Db> {
        Some(&mut self.0.db)
    }

    async fn inspect(
        &mut self,
        home: &Home,
        production: &mut Db,
        request: &Request,
        fixed: Option<&Fixed>,
    ) -> Result<Inspection> {
        request.files.check_unused()?;
        inspect_tables(home, production, Some(&mut self.0.db), request, fixed).await
    }

    async fn adopt(&mut self, request: &Request, Inspection { members, records, .. }: &Inspection) -> Result<bool> {
        if members.iter().all(|member| member.archive.is_none()) {
            return Ok(false);
        }
        let (db, root) = (&mut self.0.db, &members[0].archive_name);
        if !db.has_notes_beside(root).await? {
            db.engine.change_schema(db.marker_table_ddl(root)).await?;
        }
        db.begin().await?;
        records::write(db, request, members, records).await?;
        db.commit().await?;
        Ok(true)
    }

    async fn open(mut self: Box<Self>, mut attempt: Attempt, mut production: End) -> Result<Stages> {
        let request = &attempt.moving.request;
        let redo = request.direction != Direction::Copy && request.selection.aside.is_none();
        let doubts = self.claim(&mut attempt, &mut production, redo).await?;
        let Moving { work, request, .. } = &*attempt.moving;
        let mut archive = self.0;
        if request.is_restore() {
            attempt.await_replicas(&mut production);
            let thread = production.db.thread();
            let to = Production::new(Arc::new(Mutex::new(production)));
            let stages = attempt.emptying(archive, Arc::new(to), doubts).await?;
            work.meter.counters().threads.extend(thread);
            return Ok(stages);
        }
        attempt.await_replicas(&mut archive);
        let second = second_writer::open(&attempt, production.db.server(), &mut archive).await;
        let threads: Vec<String> = [&archive].into_iter().chain(&second).filter_map(|end| end.db.thread()).collect();
        let mut stages = attempt.emptying(production, Arc::new(TableWriter::new(archive)), doubts).await?;
        stages.receivers.extend(second.map(|end| Arc::new(TableWriter::new(end)) as Arc<dyn Receiver>));
        work.meter.counters().threads.extend(threads);
        Ok(stages)
    }

    async fn tidy(mut self: Box<Self>, moving: &Moving, locks: &TableLocks, mut production: End) -> Result<()> {
        let header = moving.journal(|journal| journal.header.clone());
        let Some(root) = header.tables.first() else { return Ok(()) };
        // Anything else in the marker is another run's business.
        if self.0.db.marker(&root.slot(), Lock::None).await?.is_some_and(|marker| marker.epoch == header.epoch) {
            locks.lock_on_server(&mut production.db).await?;
            recover_and_claim(moving, &mut production, &mut self.0, header.tables, false).await?;
            moving.release(&mut self.0).await?;
        }
        Ok(())
    }
}
