//! The `citus` step: starts shard moves, watches them, and cancels them when the run is stopped or paused.

mod plan;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::{Executor, StepEnd, sql};
use crate::db::{Db, DbError, Options, Rebalance, RebalanceState, ShardMove};
use crate::model::{Address, CitusAction, CitusStep, Job, Status, Wait, counted, one_line};
use crate::resolve;
use crate::store::Store;
use crate::work::{LogEvent, Output, Waiter, Work};
use plan::{STARTING, how_to_undrain, store_key};

pub use plan::{Plan, plan, rebalancer};

const POLL: Duration = Duration::from_millis(500);
/// The meter counts in whole numbers, so a move is this many.
const PARTS_OF_A_MOVE: f64 = 1e6;
const RECONNECT_FOR: Duration = Duration::from_secs(120);
const CANCEL_DEADLINE: Duration = Duration::from_secs(30);
/// Citus asks the workers for the sizes of all shards that move.
const SIZES_EVERY: Duration = Duration::from_secs(2);

struct Watcher<'a> {
    work: &'a Work,
    step: &'a CitusStep,
    address: Address,
    db: Db,
    /// The moves under way, and when they were read.
    moves: (Vec<ShardMove>, Option<Instant>),
}

async fn connect(work: &Work, address: &Address, tag: Option<String>) -> Result<Db> {
    Ok(Db::connect(address, &Options { label: work.label.clone(), tag, ..Options::default() }).await?)
}

impl Watcher<'_> {
    fn must_cancel(&self) -> bool {
        self.work.stop().is_some() || self.work.is_paused()
    }

    async fn show_progress(&mut self, done: u64, all: u64) -> Result<()> {
        if self.moves.1.is_none_or(|at| at.elapsed() >= SIZES_EVERY) {
            // A worker that is down fails the question, and Citus tells of that itself.
            let now = rebalancer(&mut self.db)?.moves_under_way().await.unwrap_or_default();
            for new in now.iter().filter(|new| self.moves.0.iter().all(|old| old.shard != new.shard)) {
                let to = new.to.as_deref().unwrap_or_default();
                self.work.info(format!("moving the shard {} of {} from {} to {to}", new.shard, new.tables, new.from));
            }
            self.moves = (now, Some(Instant::now()));
        }
        let mut counters = self.work.meter.counters();
        // Sizes that were read before a move ended must not count beside it.
        let has_ended_one = done > counters.passed / PARTS_OF_A_MOVE as u64;
        let partly: f64 =
            if has_ended_one { 0.0 } else { self.moves.0.iter().map(ShardMove::fraction).sum::<f64>().min(0.99) };
        self.moves.1.take_if(|_| has_ended_one);
        counters.entries = Some((all as f64 * PARTS_OF_A_MOVE) as u64);
        counters.passed = counters.passed.max(((done as f64 + partly) * PARTS_OF_A_MOVE) as u64);
        Ok(())
    }

    async fn look_at(&mut self, id: u64) -> Result<Rebalance> {
        let since = Instant::now();
        loop {
            match rebalancer(&mut self.db)?.rebalance(id).await {
                Err(error) if error.may_pass() && since.elapsed() < RECONNECT_FOR && self.work.stop().is_none() => {
                    self.work.show_wait(Some(Wait::Reconnecting(error.message)));
                    sleep(POLL).await;
                    if let Ok(db) = connect(self.work, &self.address, None).await {
                        self.db = db;
                    }
                }
                Err(error) => bail!("{error}; the rebalance {id} may go on, and the next run watches it again"),
                Ok(rebalance) => {
                    self.work.show_wait(None);
                    return Ok(rebalance);
                }
            }
        }
    }

    /// Returns whether it finished.
    async fn watch(&mut self, id: u64) -> Result<bool> {
        self.work.store.remember(&store_key(&self.db), &format!("{id} {}", self.work.run)).await?;
        let mut cancelled_at = None::<Instant>;
        loop {
            let Rebalance { state, moves, moves_done, error, .. } = self.look_at(id).await?;
            let error = error.map(|error| one_line(&error));
            match state {
                RebalanceState::Running => {}
                RebalanceState::Failed if cancelled_at.is_none() => {
                    bail!("the rebalance {id} failed: {}", error.unwrap_or_default())
                }
                RebalanceState::Cancelled if cancelled_at.is_none() => {
                    bail!("someone else cancelled the rebalance {id}")
                }
                _ => {
                    let ending = if state == RebalanceState::Finished { "finished" } else { "was cancelled" };
                    self.work.forget_wait(Waiter::Throttle);
                    self.work
                        .info(format!("the rebalance {id} {ending}, after {moves_done} of {}", counted(moves, "move")));
                    return Ok(state == RebalanceState::Finished);
                }
            }
            match error {
                Some(error) => self.work.keep_waiting(
                    Waiter::Throttle,
                    Wait::ShardMoveFailed(error),
                    self.work.control.borrow().limits.stall_alert_in_force(),
                ),
                None => self.work.end_wait(Waiter::Throttle),
            }
            if cancelled_at.is_some_and(|at| at.elapsed() > CANCEL_DEADLINE) {
                bail!("the rebalance {id} was told to end, and is still running");
            }
            if cancelled_at.is_none() && self.must_cancel() {
                rebalancer(&mut self.db)?.cancel(id).await?;
                cancelled_at = Some(Instant::now());
            }
            self.show_progress(moves_done, moves).await?;
            sleep(POLL).await;
        }
    }

    /// Returns whether it finished. Its statement lasts until then, on a connection of its own.
    async fn move_shard(&mut self, planned: &ShardMove) -> Result<bool> {
        let (step, tag) = (self.step, sql::tag(&self.work.store, self.work.run));
        let mut mover = connect(self.work, &self.address, Some(tag.clone())).await?;
        self.work.meter.counters().threads = Vec::from_iter(mover.thread());
        let mut moving = rebalancer(&mut mover)?.move_shard(planned, step);
        let mut is_cancelled = false;
        loop {
            match tokio::time::timeout(POLL, &mut moving).await {
                Ok(Err(DbError { .. })) if is_cancelled => return Ok(false),
                Ok(moved) => return Ok(moved.map(|()| true)?),
                Err(_) if self.must_cancel() => {
                    self.db.engine.evict(&tag).await?;
                    is_cancelled = true;
                }
                Err(_) => self.show_progress(0, 1).await?,
            }
        }
    }

    /// Returns whether nothing is left to do.
    async fn carry_out_plan(&mut self) -> Result<bool> {
        let work = self.work;
        (work.meter.counters().entries, work.meter.counters().passed) = (None, 0);
        let plan = plan(&work.store, &mut self.db, self.step).await?;
        for (label, text) in plan.lines() {
            work.tell(if label == "warning" { LogEvent::Warning(text) } else { LogEvent::Fact(label, text) });
        }
        match (plan.attaches_to, self.step.action, plan.moves.first()) {
            (Some(id), ..) => self.watch(id).await.map(|_| false),
            (None, CitusAction::Move, Some(planned)) => self.move_shard(planned).await,
            (None, CitusAction::Move | CitusAction::Rebalance, None) => Ok(true),
            (None, ..) => {
                let key = store_key(&self.db);
                work.store.remember(&key, &format!("{STARTING} {}", work.run)).await?;
                match rebalancer(&mut self.db)?.start(self.step).await {
                    Ok(Some(id)) => self.watch(id).await,
                    // It may have started.
                    Err(error) if error.may_pass() => Err(error.into()),
                    other => work.store.remember(&key, "").await.and(Ok(other.map(|_| true)?)),
                }
            }
        }
    }
}

impl Executor for CitusStep {
    async fn execute(&self, work: &Work, _: &Job, _: &Output) -> Result<StepEnd> {
        let address = resolve::address(&work.store, &self.connection).await?;
        loop {
            work.wait_while_paused().await;
            if let Some(stop) = work.stop() {
                let drained = self.worker.as_ref().filter(|_| self.action == CitusAction::Drain);
                drained.inspect(|worker| {
                    work.info(format!("{worker} may still take no shards; {}", how_to_undrain(worker)))
                });
                return Ok(stop.into());
            }
            let db = connect(work, &address, None).await?;
            let mut watcher = Watcher { work, step: self, address: address.clone(), db, moves: (Vec::new(), None) };
            if watcher.carry_out_plan().await? {
                if let Err(error) = rebalancer(&mut watcher.db)?.drop_leftovers().await {
                    work.info(format!("Citus will drop the old copies by itself: {error}"));
                }
                return Ok(StepEnd::new(Status::Succeeded, None));
            }
        }
    }

    /// A rebalance goes on, and the next run watches it again.
    async fn end_leftovers(&self, store: &Store, run: i64) -> Result<()> {
        Ok(sql::cancel(store, run, &resolve::address(store, &self.connection).await?, format!("lost run {run}"))
            .await?)
    }
}
