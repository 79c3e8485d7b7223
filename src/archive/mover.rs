//! Carries a move from its plan to its end, through reconnects.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::timeout;

use super::batch::{Cursor, Ended, Moving, Spent, pipeline};
use super::dest::{self, Attempt, Dest, TableLocks};
use super::journal::{Journal, bookmark, unique_text};
use super::ledger::Tallies;
use super::plan::{Fixed, Inspection, Member, Plan, Trial, records, survey};
use super::{End, Request, Selection, ranges};
use crate::db::{Awaited, Db, DbError, Failure, Options, Table, TableName};
use crate::model::{Wait, duration};
use crate::store::{AsideNote, Home};
use crate::work::{LogEvent, Stop, Waiter, Work};

const RECONNECT_FOR: Duration = Duration::from_secs(120);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a run that has failed or was cut off tries to leave nothing for the next one.
const TIDY_DEADLINE: Duration = Duration::from_secs(8);
const ROLES: [&str; 4] = ["production", "archive", "second", "reader"];

pub struct Mover {
    pub moving: Arc<Moving>,
    /// Taken once the first plan has passed its checks.
    locks: Option<TableLocks>,
    fixed: Option<Fixed>,
    /// Names the connections of the current attempt, and of earlier ones that the servers may still have.
    tags: Vec<String>,
    /// An attempt ended on a lock, which may have been its own second writer's. Later ones have one writer.
    has_met_a_lock: bool,
    is_untidy: bool,
}

impl Mover {
    pub fn new(work: Work, request: Request, spent: &Spent) -> Self {
        let moving = Arc::new(Moving::new(work, request, spent));
        Self { moving, locks: None, fixed: None, tags: Vec::new(), has_met_a_lock: false, is_untidy: false }
    }

    fn options(&self, role: &str) -> Options {
        let tag = self.tags.last().map(|tag| format!("stowdeck:{tag}:{role}"));
        Options { tag, ..self.moving.request.db_options(&self.moving.work.label) }
    }

    /// Connects, and ends whatever earlier connections of this run are still doing.
    async fn connect(&mut self) -> Result<(Db, Box<dyn Dest>)> {
        self.tags.push(unique_text());
        let (mut production, mut dest) = dest::connect(&self.moving.request, |role| self.options(role)).await?;
        if let Some(locks) = &self.locks {
            locks.check_identities(&production, dest.db().as_deref())?;
        }
        while self.tags.len() > 1 {
            for db in [Some(&mut production), dest.db()].into_iter().flatten() {
                for role in ROLES {
                    db.engine.evict(&format!("stowdeck:{}:{role}", self.tags[0])).await?;
                }
            }
            self.tags.remove(0);
        }
        Ok((production, dest))
    }

    /// Logs a plan, and sets out from its start.
    fn begin_with(&mut self, Inspection { plan, members, walk, expression, .. }: &Inspection) {
        let work = &self.moving.work;
        let selection = &self.moving.request.selection;
        if !selection.whole_partitions {
            plan.tell(work);
        }
        let start = walk.as_ref().and_then(|walk| walk.start.clone());
        if start.is_some() {
            work.info("going on where the last run was stopped");
        }
        self.moving.state().cursor = start.map_or(Cursor::Start, Cursor::After);
        let mut counters = work.meter.counters();
        // One period or partition is only a part of what the run has set out to do.
        let is_part = selection.period.is_some() || selection.whole_partitions;
        let entries = Some(counters.passed + plan.estimated_rows);
        counters.entries = if is_part { entries.max(counters.entries) } else { entries };
        if !is_part || counters.footprints.tables.is_empty() {
            counters.footprints = plan.footprints.clone();
        }
        let tables = members.iter().map(|member| member.production.name.clone()).collect();
        self.fixed =
            Some(Fixed { cutoff: plan.cutoff.clone(), walk: walk.clone(), filter: expression.clone(), tables });
    }

    /// Plans the move, and makes this run the only one on production's tables.
    pub async fn prepare(&mut self, production: &mut Db, dest: &mut dyn Dest) -> Result<Attempt> {
        let moving = self.moving.clone();
        let home = &moving.work.store.home;
        let request = &moving.request;
        let mut inspection =
            dest::inspect(home, production, dest, request, self.fixed.as_ref(), &moving.work.replicas).await?;
        inspection.plan.refuse_if_unsafe()?;
        // After a reconnect the first plan's bounds and the cursor stand, unless their index is gone.
        match (self.fixed.as_ref().and_then(|fixed| fixed.walk.as_ref()), &mut inspection.walk) {
            (Some(first), Some(walk)) if first.is_ordered_like(walk) => walk.bounds.clone_from(&first.bounds),
            (None, None) if self.locks.is_some() => {}
            _ => self.begin_with(&inspection),
        }
        let locks = match self.locks.take() {
            Some(locks) => locks,
            None => {
                let locks = TableLocks::take(&moving, production, dest.db().as_deref(), &inspection.members)?;
                locks.pin(&moving.work, request, &production.server().clone()).await?;
                locks
            }
        };
        self.locks.insert(locks).lock_on_server(production).await?;
        if request.direction.deletes_from_production() || request.is_restore() {
            records::note_change_of_source(production, &inspection.members).await?;
        }
        if request.direction.deletes_from_production() {
            records::note_onward_move(production, request, &inspection.members[0], inspection.walk.as_ref()).await?;
        }
        let tables = inspection.table_pairs(request);
        if !moving.state().tallies.is_for(&tables) {
            let rows = inspection.members[0].production.estimated_rows;
            moving.state().tallies = Tallies::new(&moving.work, request, &tables, Some(rows));
        }
        let second_writer = (!self.has_met_a_lock).then(|| self.options("second"));
        let reader = self.options("reader");
        Ok(Attempt { moving, inspection, reader, second_writer })
    }

    async fn attempt(&mut self) -> Result<Option<Stop>> {
        let moving = self.moving.clone();
        let open = async {
            moving.work.wait_for_lease().await;
            let (mut production, mut dest) = self.connect().await?;
            let attempt = self.prepare(&mut production, &mut *dest).await?;
            dest.open(attempt, End::new(production)).await
        };
        let stages = tokio::select! {
            stages = open => Ok(stages?),
            stop = pipeline::must_stop(&moving) => Err(stop),
        };
        let ended = match stages {
            Ok(stages) => pipeline::run(self.moving.clone(), stages).await?,
            Err(stop) => Ended::CutOff(stop),
        };
        match ended {
            Ended::Settled(stop) => Ok(stop),
            Ended::CutOff(stop) => {
                self.tidy().await;
                Ok(Some(stop))
            }
        }
    }

    /// Cancels what the servers are still running, undoes the batches under way, and lets other homes in again.
    async fn tidy(&mut self) {
        let moving = &self.moving.clone();
        let tidying = async {
            let (production, dest) = self.connect().await?;
            let Some(locks) = &self.locks else { return Ok(()) };
            dest.tidy(moving, locks, End::new(production)).await
        };
        let tidying =
            async move { moving.work.has_lease() && matches!(timeout(TIDY_DEADLINE, tidying).await, Ok(Ok(()))) };
        if tidying.await {
            return;
        }
        self.is_untidy = true;
        if moving.state().has_staged && !moving.request.is_restore() {
            moving.work.warn("rows may still be staged in the dest; the next run on this table publishes them");
        } else if moving.state().has_staged || moving.journal(|journal| !journal.entries.is_empty()) {
            moving
                .work
                .warn("some rows may be on both sides; the next run on this table settles them from the journal");
        }
    }

    /// The error names no table, so each of the move's is asked about: production's first.
    async fn find_blocker(&self) -> Option<Wait> {
        let request = &self.moving.request;
        let root = TableName::parse(&request.table, request.production.database())?;
        let tables = self.fixed.as_ref().map_or_else(|| vec![root.clone()], |fixed| fixed.tables.clone());
        let archives = Vec::from_iter(tables.iter().map(|table| survey::archive_name(request, &root, table)));
        let sides = [(Some(&request.production), tables), (request.archive.as_ref(), archives)];
        let search = async {
            for (address, tables) in sides.iter().filter_map(|(address, tables)| Some((address.as_ref()?, tables))) {
                let Ok(mut db) = Db::connect(address, &request.db_options(&self.moving.work.label)).await else {
                    continue;
                };
                for table in tables {
                    if db.is_locked(table).await.ok()? {
                        let blocker = db.engine.blocker(Awaited::Table(table)).await.ok()?;
                        return Some(Wait::blocked(format!("{table} on {}", db.server().name), blocker));
                    }
                }
            }
            None
        };
        tokio::select! {
            found = timeout(TIDY_DEADLINE, search) => found.ok()?,
            _ = self.moving.work.stopped() => None,
        }
    }

    /// Tries again after an error that may pass, for as long as the move keeps making progress in between.
    async fn persevere(&mut self) -> Result<Option<Stop>> {
        let work = self.moving.work.clone();
        let patience = self.moving.request.options.reconnect_for.map_or(RECONNECT_FOR, |span| span.0);
        let mut failing_since: Option<Instant> = None;
        loop {
            let error = match self.attempt().await {
                Ok(stop) => return Ok(stop),
                Err(error) => error,
            };
            let has_begun = self.locks.is_some();
            let cause = error.downcast_ref::<DbError>();
            let is_busy = cause.is_some_and(|cause| cause.failure == Failure::Busy);
            let may_pass = is_busy || has_begun && cause.is_some_and(DbError::may_pass);
            self.has_met_a_lock |= is_busy;
            let last_progress = self.moving.state().last_progress;
            failing_since.take_if(|since| *since <= last_progress);
            let is_first_failure = failing_since.is_none();
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            let blocked = if is_busy { self.find_blocker().await } else { None };
            let error = match &blocked {
                Some(wait) => error.context(wait.to_string()),
                None => error,
            };
            if !may_pass || failing_for >= patience {
                if has_begun {
                    self.tidy().await;
                }
                return Err(if may_pass {
                    error.context(format!("gave up after {}", duration(failing_for)))
                } else {
                    error
                });
            }
            if is_first_failure || blocked.is_none() {
                work.warn(format!("{error:#}; reconnecting"));
            }
            let wait = blocked.unwrap_or_else(|| Wait::Reconnecting(format!("{error:#}")));
            work.show_wait(Some(wait));
            let backoff = (failing_for / 4).clamp(Duration::from_millis(100), LONGEST_BACKOFF);
            let _ = timeout(backoff, work.stopped()).await;
        }
    }
}

/// Returns why it stopped, if rows are still due.
pub async fn execute(work: Work, request: Request, spent: &mut Spent) -> Result<Option<Stop>> {
    let mut mover = Mover::new(work.clone(), request, spent);
    let ended = mover.persevere().await;
    let (request, state) = (&mover.moving.request, mover.moving.state());
    *spent =
        Spent { since: Some(mover.moving.started), taken: state.taken, is_untidy: spent.is_untidy || mover.is_untidy };
    if let Some(walk) = mover.fixed.as_ref().and_then(|fixed| fixed.walk.as_ref()) {
        let reached = if let Cursor::After(position) = &state.cursor { Some(position) } else { None };
        bookmark::write(&work, request, walk, (reached, state.taken), matches!(ended, Ok(None)));
    }
    for waiter in [Waiter::Lock, Waiter::DestReplica, Waiter::OtherPrimary, Waiter::Throttle] {
        work.forget_wait(waiter);
    }
    if let Some(Err(error)) = state.trial.as_ref().map(Trial::keep) {
        work.warn(format!("{error:#}"));
    }
    let transaction = if request.is_restore() && request.has_files() { "insert" } else { "delete" };
    state.pace.describe_locks(transaction).into_iter().for_each(|locks| work.tell(LogEvent::Fact("locks", locks)));
    ended
}

/// Tells of partitions that could be taken whole, that are running out, or that are set aside.
async fn advise(home: &Home, db: &mut Db, request: &Request, members: &[Member], plan: &mut Plan) -> Result<()> {
    let table = &members[0].production;
    let Ok(partitioning) = db.partitioning(table).await? else { return Ok(()) };
    plan.runs_out = ranges::running_out(&table.name, &partitioning);
    plan.warnings.extend(plan.runs_out.clone());
    let is_its = |note: &AsideNote| note.table == table.name.to_string() && db.server().has_been(&note.server_identity);
    plan.warnings.extend(
        home.asides().into_iter().filter(is_its).map(|note| format!("{note}; a run with whole_partitions does")),
    );
    let Selection { age, filter, unreferenced, .. } = &request.selection;
    let is_by_it = age.as_ref().is_some_and(|(name, _)| table.column(name) == Some(&partitioning.column));
    if is_by_it && filter.is_none() && !unreferenced && members.len() == 1 {
        let column = &partitioning.column.name;
        plan.partitions
            .push(format!("by {column}: --whole-partitions would take each that is due in one piece, with no deletes"));
    }
    Ok(())
}

/// A job that goes by such a column would succeed every night, and move nothing.
async fn empty_column(db: &mut Db, table: &Table, name: &str) -> Result<Option<String>> {
    let Some(column) = table.column(name) else { return Ok(None) };
    let sampled = db.sample(table, &[column]).await?.remove(0);
    Ok((sampled.rows > 0 && sampled.filled == 0).then(|| {
        format!("{name} is NULL or zero in all {} sampled rows, and such rows are never due; `stowdeck survey` proposes a column", sampled.rows)
    }))
}

pub async fn dry_run(home: &Home, request: &Request) -> Result<Plan> {
    let (mut production, mut dest) = dest::connect(request, |_| request.db_options("plan")).await?;
    let Inspection { mut plan, members, .. } =
        dest::inspect(home, &mut production, &mut *dest, request, None, &Default::default()).await?;
    if Journal::is_in_use(home, &Journal::name(production.server(), &members[0].production.name)) {
        plan.warnings
            .push("another run is moving this table, or one was interrupted and will be recovered first".into());
    }
    if let Some((column, _)) =
        request.selection.age.as_ref().filter(|_| plan.bounds.is_none() || plan.estimate_is_upper_bound)
    {
        plan.doubt = empty_column(&mut production, &members[0].production, column).await?;
        plan.warnings.extend(plan.doubt.clone());
    }
    if request.direction.deletes_from_production() && !request.selection.whole_partitions {
        advise(home, &mut production, request, &members, &mut plan).await?;
    }
    Ok(plan)
}
