//! What a move's stages share and what outlives a reconnect: the journal, the cursor, and the report.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use crate::archive::checksum::hash;
use crate::archive::journal::Journal;
use crate::archive::ledger::Tallies;
use crate::archive::plan::Trial;
use crate::archive::throttle::{CAUTIOUS_ROWS_PER_SECOND, Pace};
use crate::archive::{End, Family, Request, gates};
use crate::db::{Db, Key, Layout, Row, has_loops};
use crate::model::{LedgerEntry, Limits, Span, UnmovedReason, UnmovedRow, Wait};
use crate::work::{Stop, Waiter, Work};

/// The rest go to the run's list only.
const UNMOVED_ROWS_LOGGED: u64 = 20;

/// Bounds memory. Past this a row may be reported twice.
const REPORTS_REMEMBERED: usize = 100_000;

/// Why one row is reported.
#[derive(Debug, Clone)]
pub struct Problem {
    pub table: usize,
    pub key: Key,
    pub column: Option<String>,
    pub reason: UnmovedReason,
    pub detail: String,
}

impl Problem {
    pub fn new(table: usize, key: &Key, reason: UnmovedReason, detail: impl Into<String>) -> Self {
        Self { table, key: key.clone(), column: None, reason, detail: detail.into() }
    }

    pub fn in_doubt(table: usize, key: &Key) -> Self {
        let detail = "both sides have this key, and neither row is known to be the copy, so both are kept";
        Self::new(table, key, UnmovedReason::InDoubt, detail)
    }

    pub fn missing(table: usize, key: &Key) -> Self {
        let detail =
            "the row was moved, and the dest no longer has it; after a failover, look on the dest's old primary";
        Self::new(table, key, UnmovedReason::Missing, detail)
    }

    pub fn spare(table: usize, key: &Key) -> Self {
        let detail = "stowdeck never deleted this row from the source, so it was not restored; --spares brings it back";
        Self::new(table, key, UnmovedReason::Spare, detail)
    }

    pub fn vanished(table: usize, key: &Key) -> Self {
        Self::new(table, key, UnmovedReason::Vanished, "something else deleted the row first; its copy is kept")
    }
}

/// Everything up to here is settled.
#[derive(Debug, Clone, Default)]
pub enum Cursor {
    #[default]
    Start,
    After(Row),
    /// This many of an earlier run's batches.
    Batches(usize),
}

/// One list of exempt rows that may be in a table of the move.
#[derive(Clone)]
pub struct Exemption {
    pub id: String,
    pub table: usize,
    pub layout: Layout,
    /// The places in the layout of the columns that the list has.
    pub columns: Vec<usize>,
}

pub struct State {
    pub cursor: Cursor,
    /// A key is in at most one unsettled batch. These are hashes: two keys that share one only make a batch wait.
    pub in_flight: HashSet<u64>,
    pub batches_in_flight: usize,
    /// Reported as in doubt, and not to be reported again as conflicts.
    pub doubted: HashSet<Key>,
    /// Root rows that the run has finished with, against its row limit.
    pub taken: u64,
    pub last_progress: Instant,
    pub pace: Pace,
    /// Each batch is deleted in as many transactions as the lock time asks for.
    pub splits_deletes: bool,
    /// The archive may have notes on some of its copies.
    pub has_copy_notes: bool,
    /// An equal row in the archive counts as a copy, whoever wrote it.
    pub trusts_equal_rows: bool,
    /// The archive's former primary, whose halted channel may yet bring deletes of the rows that the archive has.
    pub halted_primary: Option<String>,
    /// The rows that an interrupted batch left on both sides, and that this run tries again.
    pub redone: HashSet<(usize, Key)>,
    /// Spare copies that a restore leaves in the archive although their parents go back.
    pub spare_children: HashSet<(usize, Key)>,
    /// Where a restore takes only some of an archive's identical rows, how many.
    pub quotas: HashMap<Key, usize>,
    /// What has been reported, in a move that can meet a row again.
    pub reported: HashSet<(usize, Key)>,
    pub exemptions: Vec<Exemption>,
    pub trial: Option<Trial>,
    /// The move has had a staging folder among the dest's files.
    pub has_staged: bool,
    pub tallies: Tallies,
    logged: u64,
}

/// What the earlier periods of a run have used of its limits.
#[derive(Default)]
pub struct Spent {
    pub since: Option<Instant>,
    pub taken: u64,
    /// The journal or the marker is left for a later run.
    pub is_untidy: bool,
}

pub struct Moving {
    pub work: Work,
    pub request: Request,
    pub started: Instant,
    /// A replica exists whose lag cannot be measured.
    pub is_cautious: AtomicBool,
    journal: Mutex<Journal>,
    state: Mutex<State>,
}

impl Moving {
    pub fn new(work: Work, request: Request, spent: &Spent) -> Self {
        let now = Instant::now();
        let state = State {
            cursor: Cursor::Start,
            in_flight: HashSet::default(),
            batches_in_flight: 0,
            doubted: HashSet::default(),
            taken: spent.taken,
            last_progress: now,
            pace: Pace::new(
                &request.options.limits,
                request.selection.with_children || !request.options.child.is_empty(),
            ),
            splits_deletes: false,
            has_copy_notes: false,
            trusts_equal_rows: false,
            halted_primary: None,
            redone: HashSet::default(),
            spare_children: HashSet::default(),
            quotas: HashMap::default(),
            reported: HashSet::default(),
            exemptions: Vec::new(),
            trial: None,
            has_staged: false,
            tallies: Tallies::default(),
            logged: 0,
        };
        Self {
            journal: Mutex::new(Journal::default()),
            state: Mutex::new(state),
            started: spent.since.unwrap_or(now),
            is_cautious: AtomicBool::new(false),
            work,
            request,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The step's limits, under any that were set on the live run.
    pub fn limits(&self) -> Limits {
        let mut limits = self.work.limits(&self.request.options);
        // Copying a partition that is set aside locks nothing, and gives replicas nothing to apply.
        if self.request.selection.aside.is_some() {
            return Limits { lock_time: Some(Span::seconds(0)), ..limits };
        }
        if self.is_cautious.load(Ordering::Relaxed) && limits.lag_in_force().is_some() {
            limits.rows_per_second.get_or_insert(CAUTIOUS_ROWS_PER_SECOND);
        }
        limits
    }

    /// Why no further batch may start.
    pub fn stop_reason(&self) -> Option<Stop> {
        self.work.stop_for(&self.request.options, self.started)
    }

    pub fn keep_waiting(&self, waiter: Waiter, wait: Wait) {
        // A wait with a reason does not use up the time allowed for reconnecting.
        self.state().last_progress = Instant::now();
        self.work.keep_waiting(waiter, wait, self.limits().stall_alert_in_force());
    }

    pub fn table_id(&self) -> String {
        self.journal(|journal| journal.name.clone())
    }

    /// Lets other homes in again. The journal is made durable first, so that no closed entry can come back.
    pub async fn release(&self, archive: &mut End) -> Result<()> {
        let tables = self.journal(|journal| journal.save().map(|()| journal.header.tables.clone()))?;
        if let Some(first) = tables.first() {
            archive.db.remove_marker(&first.slot().stamp(), None).await?;
        }
        for pair in tables {
            archive.db.remove_marker(&pair.slot(), Some(archive.token.as_deref().unwrap_or_default())).await?;
        }
        Ok(())
    }

    pub async fn all_settled(&self) {
        while self.state().batches_in_flight > 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Journal work blocks in place, so a stage that is cancelled has either done it or not begun.
    pub fn journal<T>(&self, task: impl FnOnce(&mut Journal) -> T) -> T {
        tokio::task::block_in_place(|| task(&mut self.journal.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Reserves the keys of `families`, unless one is in another batch. `own` are this batch's already.
    pub fn reserve(&self, families: &[Family], own: &mut HashSet<u64>) -> bool {
        let parts = families.iter().flat_map(|family| &family.parts);
        let wanted = parts.map(|part| hash(part.key.bytes()) ^ part.table as u64);
        let wanted: Vec<u64> = wanted.filter(|key| !own.contains(key)).collect();
        let mut state = self.state();
        if wanted.iter().any(|key| state.in_flight.contains(key)) {
            return false;
        }
        state.in_flight.extend(&wanted);
        own.extend(wanted);
        true
    }

    /// Lets go of a settled batch's keys, and moves on to its cursor.
    pub fn pass(&self, reserved: &HashSet<u64>, cursor: Option<Cursor>) {
        let mut state = self.state();
        reserved.iter().for_each(|key| _ = state.in_flight.remove(key));
        if let Some(cursor) = cursor {
            state.cursor = cursor;
        }
    }

    pub fn keep_to_quotas(&self, families: &mut [Family]) {
        let state = self.state();
        for family in families.iter_mut().filter(|_| !state.quotas.is_empty()) {
            family.parts.truncate(state.quotas.get(family.key()).copied().unwrap_or(usize::MAX));
        }
    }

    /// Counts families that have moved, for the run and for the ledger. `end` has the layouts of their rows.
    pub fn count_moved(&self, entry: Option<u64>, end: &End, families: &[&Family]) -> Result<()> {
        let mut tallies = self.state().tallies.clone();
        tallies.add(&self.work, &self.request, &end.db, &end.layouts, families);
        self.count(entry, families.iter().map(|family| family.parts.len() as u64).sum(), tallies)
    }

    /// `tallies` have the `rows` already.
    pub fn count(&self, entry: Option<u64>, rows: u64, tallies: Tallies) -> Result<()> {
        self.work.meter.counters().moved += rows;
        let saved = if rows > 0 { self.save_count(entry, tallies.entries()) } else { Ok(()) };
        self.state().tallies = tallies;
        saved
    }

    /// The journal hears of it first, since a kill can come before its entry is closed.
    pub fn save_count(&self, entry: Option<u64>, counted: Vec<LedgerEntry>) -> Result<()> {
        entry.map_or(Ok(()), |entry| self.journal(|journal| journal.count(entry, counted.clone())))?;
        gates::pass_in_place("counting");
        self.work.store.home.save_pending(&counted)?;
        gates::pass_in_place("counted");
        Ok(())
    }

    pub fn report(&self, end: &End, problems: &[Problem]) -> Result<()> {
        self.report_in(&end.db, &end.layouts, problems)
    }

    pub fn report_in(&self, db: &Db, layouts: &[Layout], problems: &[Problem]) -> Result<()> {
        let is_news = |problem: &&Problem| {
            let (row, reported) = ((problem.table, problem.key.clone()), &mut self.state().reported);
            if reported.len() < REPORTS_REMEMBERED { reported.insert(row) } else { !reported.contains(&row) }
        };
        let may_repeat = |problem: &Problem| has_loops(layouts) && problem.reason != UnmovedReason::InDoubt;
        let problems = Vec::from_iter(problems.iter().filter(|problem| !may_repeat(problem) || is_news(problem)));
        if problems.is_empty() {
            return Ok(());
        }
        let describe = |problem: &Problem| UnmovedRow {
            step: self.work.step,
            shard: self.work.shard.clone(),
            period: self.request.selection.period,
            table: layouts[problem.table].name().to_string(),
            key: db.show_named(layouts[problem.table].key_fields(), &problem.key),
            key_id: format!("{}-{}", problem.table, hex::encode(problem.key.bytes())),
            column: problem.column.clone(),
            reason: problem.reason,
            detail: problem.detail.clone(),
        };
        let rows: Vec<UnmovedRow> = problems.iter().copied().map(describe).collect();
        self.work.store.home.run(self.work.run).add_unmoved(&rows)?;
        self.work.meter.counters().unmoved += rows.iter().filter(|row| !row.reason.is_harmless()).count() as u64;
        let mut state = self.state();
        let in_doubt = problems.iter().filter(|problem| problem.reason == UnmovedReason::InDoubt && problem.table == 0);
        state.doubted.extend(in_doubt.map(|problem| problem.key.clone()));
        for row in rows.iter().take(UNMOVED_ROWS_LOGGED.saturating_sub(state.logged) as usize) {
            self.work.warn(row.to_string());
        }
        state.logged += rows.len() as u64;
        Ok(())
    }
}
