//! Carries a move from its plan to its end, through reconnects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::time::{sleep, timeout};

use super::custody::{Custody, unique_text};
use super::end::End;
use super::files::{self, Stager};
use super::hold::Waiter;
use super::journal::TablePair;
use super::ledger::{Cursor, Ledger, Spent};
use super::pipeline::{self, Ended, Stages};
use super::plan::{self, Fixed, Inspection};
use super::probe::Probe;
use super::reader::Reader;
use super::receiver::Receiver;
use super::recovery::Doubts;
use super::request::{Context, Direction, Request, Stop};
use super::survey::{self, Member};
use super::trial::{self, Trial};
use super::{records, second_writer};
use crate::db::{Db, DbError, Failure, Lock, Options, Server};
use crate::model::text::duration;

const RECONNECT_FOR: Duration = Duration::from_secs(120);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a run that has failed or was cut off tries to leave nothing for the next one.
const TIDY_DEADLINE: Duration = Duration::from_secs(8);
/// A silent replica is noticed before the server ends the dest's idle connection.
const DEST_REPLICA_DEADLINE: Duration = Duration::from_secs(20);
const ROLES: [&str; 4] = ["production", "archive", "second", "reader"];

pub enum Finish {
    Complete,
    Stopped(Stop),
}

pub struct Mover {
    pub ledger: Arc<Ledger>,
    custody: Option<Custody>,
    fixed: Option<Fixed>,
    /// Names the connections of the current attempt, and of earlier ones that the servers may still hold.
    tags: Vec<String>,
    /// It has had a staging folder among the dest's files.
    has_staged: bool,
    /// An attempt ended on a lock, which may have been its own second writer's. Later ones have one writer.
    has_met_a_lock: bool,
}

/// Both ends, held by this run alone and recovered.
pub struct Opened {
    pub production: End,
    pub archive: Option<End>,
    stager: Option<Stager>,
    inspection: Inspection,
    doubts: Option<Doubts>,
}

fn table_pairs(request: &Request, members: &[Member]) -> Vec<TablePair> {
    let pair = |member: &Member| TablePair {
        production: member.production.name.clone(),
        archive: member.archive_name.clone(),
        key: member.key.clone(),
        shard: request.shard.clone(),
    };
    members.iter().map(pair).collect()
}

/// Runs the plan's DDL. Shards that share an archive race to do so, and those that lose look again.
async fn change_schema(
    ledger: &Ledger,
    [production, archive]: [&mut Db; 2],
    inspection: &mut Inspection,
) -> Result<()> {
    let (request, ddl) = (&ledger.request, &inspection.plan.ddl);
    for statement in ddl {
        ledger.context.meter.counters().waiting = Some("changing the dest's schema".to_owned());
        let changed = archive.engine.change_schema(statement.clone()).await;
        ledger.context.meter.counters().waiting = None;
        if let Err(mut error) = changed {
            if !error.may_pass() {
                survey::add_archives(archive, request, &mut inspection.members).await?;
                if !plan::archive_ddl(archive, request, &inspection.members).await?.contains(statement) {
                    error = DbError::new(Failure::Changed, "another run changed the dest first");
                }
            }
            return Err(error).context(format!("cannot run {}", statement.lines().next().unwrap_or_default()));
        }
        // The server ends a silent session, and with it the advisory lock.
        production.ping().await?;
    }
    survey::add_archives(archive, request, &mut inspection.members).await
}

/// Brings the archive's notes up to date, and tells the run what they mean for it.
async fn keep_records(
    ledger: &Ledger,
    production: &Server,
    archive: &mut End,
    inspection: &mut Inspection,
) -> Result<()> {
    let (request, Inspection { members, records, .. }) = (&ledger.request, inspection);
    // A takeover keeps every copy, and no longer knows which of them are its own.
    records.iter_mut().for_each(|record| record.source.is_adopted |= request.takes_over);
    archive.begin().await?;
    records::write(&mut archive.db, request, members, records).await?;
    archive.db.commit().await?;
    let mut has_copy_notes = request.direction == Direction::Copy;
    for layout in &archive.layouts {
        has_copy_notes |= archive.db.has_copy_notes(&layout.table.slot()).await?;
    }
    let may_be_fed = records.iter().any(|record| record.may_be_fed);
    let mut trial =
        Trial::of(&ledger.context.store.home, production, &mut archive.db, request, members, may_be_fed).await?;
    trial.as_mut().map_or(Ok(()), Trial::forget_old_samples)?;
    let mut state = ledger.state();
    state.has_copy_notes = has_copy_notes;
    state.trusts_equal_rows = records.iter().all(|record| record.source.is_adopted);
    // After a reconnect the run's own samples go on.
    state.trial = state.trial.take().or(trial);
    Ok(())
}

impl Mover {
    pub fn new(context: Context, request: Request, spent: &Spent) -> Self {
        Self {
            ledger: Arc::new(Ledger::new(context, request, spent)),
            custody: None,
            fixed: None,
            tags: Vec::new(),
            has_staged: false,
            has_met_a_lock: false,
        }
    }

    fn options(&self, role: &str) -> Options {
        let tag = self.tags.last().map(|tag| format!("stowdeck:{tag}:{role}"));
        Options { label: self.ledger.context.label.clone(), tag, ..self.ledger.request.db_options() }
    }

    /// Connects, and ends whatever earlier connections of this run are still doing.
    async fn connect(&mut self) -> Result<(Db, Option<Db>)> {
        self.tags.push(unique_text());
        let (mut production, mut archive) = plan::connect(&self.ledger.request, |role| self.options(role)).await?;
        if let Some(custody) = &self.custody {
            custody.check_identities(&production, archive.as_ref())?;
        }
        while self.tags.len() > 1 {
            for db in [Some(&mut production), archive.as_mut()].into_iter().flatten() {
                for role in ROLES {
                    db.engine.evict(&format!("stowdeck:{}:{role}", self.tags[0])).await?;
                }
            }
            self.tags.remove(0);
        }
        Ok((production, archive))
    }

    /// Keeps the first plan's bounds and the cursor, unless the index that they belong to is gone.
    fn keep_bounds(&mut self, inspection: &mut Inspection) {
        let context = &self.ledger.context;
        match (self.fixed.as_ref().and_then(|fixed| fixed.walk.as_ref()), &mut inspection.walk) {
            (Some(first), Some(walk)) if first.is_ordered_like(walk) => walk.bounds.clone_from(&first.bounds),
            (None, None) if self.custody.is_some() => {}
            _ => {
                inspection.plan.lines().iter().for_each(|(label, text)| {
                    if *label == "warning" { context.warn(text) } else { context.info(format!("{label:8} {text}")) }
                });
                let start = inspection.walk.as_ref().and_then(|walk| walk.start.clone());
                if start.is_some() {
                    context.info("going on where the last run was stopped");
                }
                self.ledger.state().cursor = start.map_or(Cursor::Start, Cursor::After);
                let mut counters = context.meter.counters();
                // One period is only a part of what the run has set out to do.
                let is_part = self.ledger.request.selection.period.is_some();
                counters.entries =
                    counters.entries.filter(|_| is_part).max(Some(counters.passed + inspection.plan.estimated_rows));
                if !is_part || counters.footprints.tables.is_empty() {
                    counters.footprints = inspection.plan.footprints.clone();
                }
                self.fixed = Some(Fixed {
                    cutoff: inspection.plan.cutoff.clone(),
                    walk: inspection.walk.clone(),
                    filter: inspection.expression.clone(),
                });
            }
        }
    }

    /// `redo` lets the move finish an interrupted delete.
    pub async fn open(&mut self, redo: bool) -> Result<Opened> {
        let (mut production, mut archive) = self.connect().await?;
        let ledger = self.ledger.clone();
        let (request, direction) = (&ledger.request, ledger.request.direction);
        let mut inspection =
            plan::inspect(&ledger.context.store.home, &mut production, archive.as_mut(), request, self.fixed.as_ref())
                .await?;
        inspection.plan.refuse_if_unsafe()?;
        self.keep_bounds(&mut inspection);
        let custody = match self.custody.take() {
            Some(custody) => custody,
            None => Custody::take(&ledger, &production, archive.as_ref(), &inspection.members)?,
        };
        let custody = self.custody.insert(custody);
        custody.lock_on_server(&mut production).await?;
        if matches!(direction, Direction::Archive | Direction::Purge) {
            records::note_removal_from_source(&mut production, &inspection.members).await?;
        }
        let (mut production, mut archive, mut doubts) = (End::new(production), archive.map(End::new), None);
        if let Some(archive) = &mut archive {
            change_schema(&ledger, [&mut production.db, &mut archive.db], &mut inspection).await?;
            let redo = redo && direction != Direction::Copy;
            doubts = custody
                .recover_and_claim(&ledger, &mut production, archive, table_pairs(request, &inspection.members), redo)
                .await?;
            if direction != Direction::Copy {
                custody.refuse_if_being_filled(&ledger, &mut production.db).await?;
            }
            let layout = |member: &Member| member.archive.as_ref().map(|table| member.layout(table, direction));
            archive.layouts =
                inspection.members.iter().map(layout).collect::<Option<_>>().context("the archive table is gone")?;
            keep_records(&ledger, production.db.server(), archive, &mut inspection).await?;
        }
        let mut stager = None;
        if request.has_files() {
            let tables = table_pairs(request, &inspection.members);
            stager = Some(files::claim(&ledger, &mut production, &custody.table_id, &inspection, tables).await?);
            self.has_staged = true;
            files::record_source(request, &inspection).await?;
            if direction == Direction::Archive {
                custody.refuse_if_being_filled(&ledger, &mut production.db).await?;
            }
        }
        production.layouts =
            inspection.members.iter().map(|member| member.layout(&member.production, direction)).collect();
        Ok(Opened { production, archive, stager, inspection, doubts })
    }

    async fn stages(&mut self) -> Result<Stages> {
        let Opened { production, archive, stager, inspection, doubts } = self.open(true).await?;
        let request = &self.ledger.request;
        let (mut from, mut to, address) = match (archive, &request.archive) {
            (Some(archive), Some(address)) if request.is_restore() => (archive, Some(production), address),
            (archive, _) => (production, archive, &request.production),
        };
        if !(request.is_restore() && request.has_files()) {
            from.db.engine.prepare_to_delete(&mut from.layouts).await?;
        }
        // Only the ends' own connections can change anything, so no other needs a tag to be ended by.
        let untagged = Options { tag: None, ..self.options("reader") };
        let receiver = if request.is_restore() && request.has_files() { Some(&mut from) } else { to.as_mut() };
        if let Some(receiver) = receiver {
            let found = if request.is_restore() { &inspection.replicas } else { &inspection.dest_replicas };
            let standbys = found.reached.iter().filter(|replica| replica.is_standby).map(|replica| &replica.address);
            let options = Options { deadline: untagged.deadline.min(DEST_REPLICA_DEADLINE), ..untagged.clone() };
            let addresses = request.receiving_replicas().iter().chain(standbys);
            receiver.replicas = addresses.map(|address| Probe::new(address, options.clone())).collect();
            receiver.standbys =
                found.reported.iter().filter(|one| one.is_standby).map(|one| one.name.clone()).collect();
        }
        self.ledger.is_cautious.store(inspection.replicas.unmeasured > 0, Ordering::Relaxed);
        let home = &self.ledger.context.store.home;
        inspection.replicas.remember(home, &request.production)?;
        if let Some(dest) = request.archive.as_ref().filter(|_| !inspection.dest_replicas.reached.is_empty()) {
            inspection.dest_replicas.remember(home, dest)?;
        }
        let mut db = Db::connect(address, &self.options("reader")).await?;
        plan::prepare_for_filter(&mut db, from.db.server(), &from.layouts[0].table, request).await?;
        let second = match to.as_mut().filter(|_| !self.has_met_a_lock) {
            Some(to) => {
                second_writer::open(&self.ledger, &from.db.server().identity.clone(), to, &self.options("second")).await
            }
            None => None,
        };
        let servers = [&from.db, &db].into_iter().chain(to.iter().chain(&second).map(|end| &end.db)).map(Db::server);
        self.ledger.context.meter.counters().threads =
            servers.filter_map(|server| Some(format!("{} on {}", server.thread?, server.endpoint))).collect();
        let table_id = self.custody.as_ref().map(|custody| custody.table_id.clone()).unwrap_or_default();
        let reader =
            Reader::new(self.ledger.clone(), db, from.layouts.clone(), &inspection, &table_id, &untagged).await?;
        let to = match (to, stager) {
            (Some(to), _) => Receiver::Table(Box::new(to.into())),
            (None, Some(stager)) => Receiver::Files(Box::new(stager)),
            (None, None) if request.direction == Direction::Purge => Receiver::Nothing,
            (None, None) => anyhow::bail!("the move has no dest"),
        };
        let Inspection { members, filter, expression, .. } = inspection;
        Ok(Stages {
            ledger: self.ledger.clone(),
            reader,
            from,
            to,
            second,
            members,
            filter,
            expression,
            table_id,
            doubts,
        })
    }

    async fn attempt(&mut self) -> Result<Finish> {
        let context = self.ledger.context.clone();
        let stages = tokio::select! {
            stages = self.stages() => Some(stages?),
            _ = context.stopped() => None,
        };
        let ended = match stages {
            Some(stages) => pipeline::run(stages).await?,
            None => Ended::CutOff(context.stopped().await),
        };
        match ended {
            Ended::Settled(stop, from, to) => {
                if let Some(mut archive) = [Some(from), to].into_iter().flatten().find(|end| end.token.is_some()) {
                    Custody::release(&self.ledger, &mut archive).await?;
                }
                Ok(stop.map_or(Finish::Complete, Finish::Stopped))
            }
            Ended::CutOff(stop) => {
                self.tidy().await;
                Ok(Finish::Stopped(stop))
            }
        }
    }

    /// Cancels what the servers are still running, undoes the batches under way, and clears the marker.
    pub async fn tidy(&mut self) {
        let ledger = self.ledger.clone();
        let work = async {
            let (mut production, archive) = self.connect().await?;
            let (tables, epoch) =
                ledger.journal(|journal| (journal.header.tables.clone(), journal.header.epoch.clone()));
            if let Some((custody, root)) = self.custody.as_ref().zip(tables.first()).filter(|_| self.has_staged) {
                custody.lock_on_server(&mut production).await?;
                return files::recover(&ledger, &mut End::new(production), &custody.table_id, root).await;
            }
            let (Some(custody), Some(mut archive), Some(first)) =
                (&self.custody, archive.map(End::new), tables.first())
            else {
                return Ok(());
            };
            // Anything else in the marker is another mover's business.
            if archive.db.marker(&first.slot(), Lock::None).await?.is_some_and(|marker| marker.epoch == epoch) {
                custody.lock_on_server(&mut production).await?;
                custody.recover_and_claim(&ledger, &mut End::new(production), &mut archive, tables, false).await?;
                Custody::release(&ledger, &mut archive).await?;
            }
            anyhow::Ok(())
        };
        if matches!(timeout(TIDY_DEADLINE, work).await, Ok(Ok(()))) {
            return;
        }
        if self.has_staged {
            ledger.context.warn("rows may still be staged in the dest; the next run on this table publishes them");
        } else if ledger.journal(|journal| !journal.entries.is_empty()) {
            ledger
                .context
                .warn("some rows may be on both sides; the next run on this table settles them from the journal");
        }
    }
}

pub async fn execute(context: Context, request: Request) -> Result<Finish> {
    let request = Request { takes_over: context.takeover, ..request };
    let mut spent = Spent::default();
    let finish = match request.options.dest_per {
        Some(per) => super::periods::execute(&context, &request, per, &mut spent).await?,
        None => execute_once(context.clone(), request.clone(), &mut spent).await?,
    };
    if matches!(finish, Finish::Complete) {
        super::shortfall::report(&context, &request, spent.taken).await;
    }
    super::space::report(&context);
    Ok(finish)
}

pub async fn execute_once(context: Context, request: Request, spent: &mut Spent) -> Result<Finish> {
    let mut mover = Mover::new(context, request, spent);
    let finish = persevere(&mut mover).await;
    *spent = Spent { since: Some(mover.ledger.started), taken: mover.ledger.state().taken };
    if let Some(walk) = mover.fixed.as_ref().and_then(|fixed| fixed.walk.as_ref()) {
        super::bookmark::write(&mover.ledger, walk, matches!(finish, Ok(Finish::Complete)));
    }
    for waiter in [Waiter::DestReplica, Waiter::Throttle] {
        mover.ledger.forget_hold(waiter);
    }
    if let Err(error) = trial::keep(&mover.ledger) {
        mover.ledger.context.warn(format!("{error:#}"));
    }
    let locks = mover.ledger.state().pace.describe_locks();
    locks.iter().for_each(|locks| mover.ledger.context.info(format!("locks    {locks}")));
    finish
}

async fn persevere(mover: &mut Mover) -> Result<Finish> {
    let context = mover.ledger.context.clone();
    let patience = mover.ledger.request.options.reconnect_for.map_or(RECONNECT_FOR, |span| span.0);
    let mut failing_since: Option<Instant> = None;
    loop {
        let error = match mover.attempt().await {
            Ok(finish) => return Ok(finish),
            Err(error) => error,
        };
        let started = mover.custody.is_some();
        let cause = error
            .downcast_ref::<DbError>()
            .filter(|cause| cause.may_pass() && (started || cause.failure == Failure::Busy));
        mover.has_met_a_lock |= cause.is_some_and(|cause| cause.failure == Failure::Busy);
        let last_progress = mover.ledger.state().last_progress;
        let since =
            *failing_since.insert(failing_since.filter(|since| *since > last_progress).unwrap_or_else(Instant::now));
        if cause.is_none() || since.elapsed() >= patience {
            if started {
                mover.tidy().await;
            }
            return Err(if cause.is_some() {
                error.context(format!("gave up after {}", duration(since.elapsed())))
            } else {
                error
            });
        }
        context.warn(format!("{error:#}; reconnecting"));
        context.meter.counters().waiting = Some(format!("reconnecting: {error:#}"));
        tokio::select! {
            () = sleep((since.elapsed() / 4).clamp(Duration::from_millis(100), LONGEST_BACKOFF)) => {}
            _ = context.stopped() => {}
        }
    }
}
