//! Overlaps the steps of consecutive batches: one is read while the last is copied and the one before is deleted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::backlog::ASK_EVERY;
use super::{Batch, Moving, Next, Reader, Receiver, Settler, Verified};
use crate::archive::{Family, KEEPALIVE, gates, ledger};
use crate::work::{Stop, Waiter};

/// How long the batches under way may take to finish once the run is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);

type Read = (Batch, Vec<Family>);
type Copied = (Batch, Verified);

pub struct Stages {
    pub reader: Reader,
    /// They copy batches in turn. The first also serves the settler.
    pub receivers: Vec<Arc<dyn Receiver>>,
    pub settler: Box<dyn Settler>,
}

pub enum Ended {
    /// Every batch is settled. With a stop, rows are still due.
    Settled(Option<Stop>),
    /// The stages did not finish in time.
    CutOff(Stop),
}

enum StageEnd {
    Read(Option<Stop>),
    Copied,
    Settled(Box<dyn Settler>),
}

async fn read(moving: Arc<Moving>, mut reader: Reader, lanes: Vec<mpsc::Sender<Read>>) -> Result<StageEnd> {
    let mut turn = 0;
    if let Some((batch, families)) = reader.supply.unfinished(&moving, &mut reader.db).await? {
        let _ = lanes[0].send(reader.admit(&moving, batch, families).await?).await;
        turn += 1;
        // The supply would give the same rows, so it starts once their fate is known.
        moving.all_settled().await;
    }
    loop {
        // Reading only once there is room keeps one batch fewer in memory, and the rows fresher.
        let Ok(room) = reader.awaiting(&moving, lanes[turn % lanes.len()].reserve()).await? else {
            return Ok(StageEnd::Read(None));
        };
        match reader.next(&moving).await? {
            Next::Batch(batch, families) => {
                gates::pass("read").await;
                room.send((batch, families));
                turn += 1;
            }
            Next::End(stop) => return Ok(StageEnd::Read(stop)),
        }
    }
}

async fn copy(
    moving: Arc<Moving>,
    to: Arc<dyn Receiver>,
    mut input: mpsc::Receiver<Read>,
    out: mpsc::Sender<Copied>,
) -> Result<StageEnd> {
    loop {
        let next = timeout(KEEPALIVE, async { (out.reserve().await.ok(), input.recv().await) }).await;
        let is_idle = next.is_err();
        moving.work.wait_for_lease().await;
        match next {
            Ok((Some(room), Some((batch, families)))) => room.send((batch, to.copy(&moving, families).await?)),
            Ok(_) => return Ok(StageEnd::Copied),
            Err(_) => {}
        }
        to.tend(&moving, is_idle).await?;
    }
}

async fn settle(
    moving: Arc<Moving>,
    mut settler: Box<dyn Settler>,
    to: Arc<dyn Receiver>,
    mut lanes: Vec<mpsc::Receiver<Copied>>,
) -> Result<StageEnd> {
    let mut used_at = Instant::now();
    let mut unaware_dest = moving.request.archive.as_ref().filter(|_| moving.request.keep_archive.is_some());
    loop {
        settler.tend(&moving).await?;
        if let Some(dest) = unaware_dest {
            let entries = moving.state().tallies.entries();
            unaware_dest = (!ledger::publish_early(dest, entries).await).then_some(dest);
        }
        let Ok(next) = timeout(ASK_EVERY, lanes[0].recv()).await else {
            if used_at.elapsed() >= KEEPALIVE {
                settler.ping().await?;
                used_at = Instant::now();
            }
            continue;
        };
        let Some((mut batch, verified)) = next else { return Ok(StageEnd::Settled(settler)) };
        // Batches settle in the order of their reading, since the cursor passes all before it.
        lanes.rotate_left(1);
        settler.settle(&moving, &*to, &mut batch, verified).await?;
        moving.work.meter.counters().passed += batch.passed;
        used_at = Instant::now();
        moving.pass(&batch.reserved, batch.cursor);
        let mut state = moving.state();
        state.batches_in_flight -= 1;
        state.taken += batch.taken;
        state.last_progress = Instant::now();
    }
}

/// Ends once the run is told to stop, or has reached a limit of its own while a batch cannot finish.
pub async fn must_stop(moving: &Moving) -> Stop {
    loop {
        match timeout(Duration::from_millis(200), moving.work.stopped()).await {
            Ok(stop) => break stop,
            Err(_)
                if (moving.work.is_waiting(Waiter::DestReplica) || moving.work.is_waiting(Waiter::OtherPrimary))
                    && let Some(stop) = moving.stop_reason() =>
            {
                break stop;
            }
            Err(_) => {}
        }
    }
}

async fn overdue(moving: &Moving) -> Stop {
    let stop = must_stop(moving).await;
    sleep(STOP_GRACE).await;
    stop
}

/// Any stage's error cancels the others. Their connections are then dropped, and the journal says what was under way.
pub async fn run(moving: Arc<Moving>, Stages { reader, receivers, settler }: Stages) -> Result<Ended> {
    // With one receiver, one slow delete should not idle the dest, which is the slowest stage.
    let waiting = if receivers.len() > 1 { 1 } else { 2 };
    let (mut stages, mut inputs, mut outputs) = (JoinSet::new(), Vec::new(), Vec::new());
    let first = receivers[0].clone();
    for to in receivers {
        let (input, to_copy) = mpsc::channel(1);
        let (copied, output) = mpsc::channel(waiting);
        stages.spawn(copy(moving.clone(), to, to_copy, copied));
        inputs.push(input);
        outputs.push(output);
    }
    stages.spawn(read(moving.clone(), reader, inputs));
    stages.spawn(settle(moving.clone(), settler, first.clone(), outputs));
    let join_all = async {
        let (mut stop, mut settler) = (None, None);
        while let Some(stage) = stages.join_next().await {
            match stage?? {
                StageEnd::Read(reason) => stop = reason,
                StageEnd::Copied => {}
                StageEnd::Settled(own) => settler = Some(own),
            }
        }
        settler.as_mut().context("the delete stage ended without its connection")?.close(&moving).await?;
        first.close(&moving).await?;
        Ok(Ended::Settled(stop))
    };
    let ended = tokio::select! {
        ended = join_all => ended,
        stop = overdue(&moving) => Ok(Ended::CutOff(stop)),
    };
    stages.shutdown().await;
    let mut state = moving.state();
    state.in_flight.clear();
    state.batches_in_flight = 0;
    ended
}
