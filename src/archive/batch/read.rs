//! Step 1 of a batch: waits until the limits allow another, and reads it without locks.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::timeout;

use super::{Batch, Moving, Supply};
use crate::archive::plan::{TRIAL_FAMILIES, Trial};
use crate::archive::throttle::{Crowding, Throttle};
use crate::archive::{Family, KEEPALIVE};
use crate::db::Db;
use crate::model::{Limits, Wait};
use crate::work::{Stop, Waiter};

pub const POLL: Duration = Duration::from_millis(20);

pub enum Next {
    Batch(Batch, Vec<Family>),
    /// With a stop, rows are still due.
    End(Option<Stop>),
}

pub struct Reader {
    pub db: Db,
    pub supply: Box<dyn Supply>,
    throttle: Throttle,
    /// The root rows that the run has set out to move.
    taken: u64,
    crowding: Crowding,
    has_told_of_crowding: bool,
    pinged: Instant,
}

impl Reader {
    pub fn new(db: Db, supply: Box<dyn Supply>, throttle: Throttle, taken: u64) -> Self {
        let (crowding, pinged) = (Crowding::default(), Instant::now());
        Self { db, supply, throttle, taken, crowding, has_told_of_crowding: false, pinged }
    }

    /// Waits for `task`. Meanwhile the connection is kept alive, and watches how the source is coping.
    pub async fn awaiting<T>(&mut self, moving: &Moving, task: impl Future<Output = T>) -> Result<T> {
        let (mut task, mut patience) = (std::pin::pin!(task), Duration::ZERO);
        loop {
            if self.pinged.elapsed() > KEEPALIVE {
                self.db.ping().await?;
                self.pinged = Instant::now();
            }
            if let Ok(done) = timeout(patience, &mut task).await {
                return Ok(done);
            }
            // A restore reads from the archive.
            let is_watched = !moving.request.is_restore() && !moving.limits().ease_off_in_force().0.is_zero();
            let batches = moving.state().batches_in_flight;
            let has_slept = is_watched && self.crowding.sample(&mut self.db, batches).await?;
            patience = if has_slept { Duration::ZERO } else { POLL };
        }
    }

    fn is_crowded(&mut self, moving: &Moving, limits: &Limits, is_idle: bool) -> bool {
        let is_crowded = self.crowding.holds_back(limits.ease_off_in_force().0, is_idle);
        if is_crowded && !std::mem::replace(&mut self.has_told_of_crowding, true) {
            moving.work.info(Wait::Crowded.to_string());
        }
        is_crowded
    }

    /// The most families that the next batch may have.
    fn batch_size(&self, moving: &Moving, limits: &Limits) -> usize {
        let room = self.throttle.room(self.taken).map_or(usize::MAX, |(room, _)| room as usize);
        let state = moving.state();
        let is_trial = self.taken == state.taken && state.trial.as_ref().is_some_and(Trial::is_untried);
        let by_trial = if is_trial { TRIAL_FAMILIES } else { usize::MAX };
        state
            .pace
            .batch_rows(limits, state.splits_deletes)
            .min(by_trial)
            .min(self.crowding.most_rows())
            .min(room.max(1))
    }

    /// Whether a throttle or the supply keeps the next batch waiting.
    async fn is_throttled(&mut self, moving: &Moving) -> bool {
        let settled = moving.state().taken;
        let mut wait = self.throttle.wait(&moving.limits(), settled, self.taken).await;
        moving.work.meter.counters().replica_lag_seconds = self.throttle.lag_seconds;
        if let Some(cause) = self.throttle.lost_replica.take() {
            moving.is_cautious.store(true, Ordering::Relaxed);
            moving.work.warn(format!("{cause}; going on at a cautious pace"));
        }
        if wait.is_none() {
            wait = self.supply.obstacle(moving).await;
        }
        match wait {
            Some(wait) => moving.keep_waiting(Waiter::Throttle, wait),
            None => moving.work.end_wait(Waiter::Throttle),
        }
        moving.work.is_waiting(Waiter::Throttle)
    }

    /// How long to rest before asking again whether a batch may start. Zero if it may.
    async fn rest(&mut self, moving: &Moving) -> Duration {
        let (work, limits) = (&moving.work, moving.limits());
        let is_paused = work.is_paused();
        let is_idle = moving.state().batches_in_flight == 0;
        work.meter.counters().at_rest = is_paused && is_idle;
        let gap = if is_paused { None } else { moving.state().pace.wait(&limits, is_idle) };
        let crowded = (!is_paused && self.is_crowded(moving, &limits, is_idle)).then_some((POLL / 4, Wait::Crowded));
        let gap = gap.into_iter().chain(crowded).max_by_key(|(remaining, _)| *remaining);
        work.show_wait(gap.as_ref().map(|(_, wait)| wait.clone()));
        if is_paused {
            work.forget_wait(Waiter::Throttle);
        } else if let Some((remaining, _)) = gap.filter(|(remaining, _)| !remaining.is_zero()) {
            work.forget_wait(Waiter::Throttle);
            return remaining.min(POLL);
        } else if !self.is_throttled(moving).await {
            let Some(replica) = self.throttle.slowest(self.taken) else { return Duration::ZERO };
            work.show_wait(Some(Wait::KeepingPace(replica.to_owned())));
        }
        // A wait that was asked for does not use up the time allowed for reconnecting.
        moving.state().last_progress = Instant::now();
        POLL
    }

    /// Keeps no transaction open while it waits.
    async fn wait_for_turn(&mut self, moving: &Moving) -> Result<Option<Stop>> {
        loop {
            if let Some(stop) = moving.stop_reason() {
                return Ok(Some(stop));
            }
            match self.rest(moving).await {
                Duration::ZERO => return Ok(None),
                rest => self.awaiting(moving, tokio::time::sleep(rest)).await?,
            }
        }
    }

    pub async fn admit(
        &mut self,
        moving: &Moving,
        mut batch: Batch,
        mut families: Vec<Family>,
    ) -> Result<(Batch, Vec<Family>)> {
        self.supply.admit(moving, &mut self.db, &mut batch, &mut families).await?;
        batch.taken = families.iter().flat_map(Family::root_keys).count() as u64;
        self.taken += batch.taken;
        self.crowding.note_read();
        let mut state = moving.state();
        state.batches_in_flight += 1;
        if !families.is_empty() {
            let rows = families.iter().map(|family| family.parts.len()).sum();
            state.pace.note_read(families.len(), rows, families.iter().map(Family::bytes).sum());
        }
        Ok((batch, families))
    }

    pub async fn next(&mut self, moving: &Moving) -> Result<Next> {
        while self.supply.has_more(moving, &mut self.db).await? {
            if let Some(stop) = self.wait_for_turn(moving).await? {
                return Ok(Next::End(Some(stop)));
            }
            let limits = moving.limits();
            let allowed =
                limits.max_rows.filter(|rows| *rows > 0).map_or(u64::MAX, |rows| rows.saturating_sub(self.taken));
            // At its limit the run reads one row more, to know whether any is still due.
            let most = self.batch_size(moving, &limits).min(allowed.max(1) as usize);
            let Some((batch, families)) = self.supply.read(moving, &mut self.db, most).await? else { continue };
            if allowed == 0 && !families.is_empty() {
                return Ok(Next::End(Some(Stop::clean(format!("it reached its limit of {} rows", self.taken)))));
            }
            let (batch, families) = self.admit(moving, batch, families).await?;
            return Ok(Next::Batch(batch, families));
        }
        Ok(Next::End(None))
    }
}
