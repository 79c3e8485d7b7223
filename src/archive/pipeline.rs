//! Overlaps the stages of consecutive batches: one is read while the last is copied and the one before is deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::copier::{self, Verified};
use super::end::End;
use super::family::Family;
use super::gates;
use super::hold::Waiter;
use super::ledger::Ledger;
use super::reader::{Batch, Next, Reader};
use super::recovery::Doubts;
use super::request::Stop;
use super::settle::Settler;
use crate::db::{Db, Filter};

/// Well inside the time after which the server ends a silent session.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
/// How long the batches under way may take to finish once the run is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Stages {
    pub ledger: Arc<Ledger>,
    pub reader: Reader,
    pub from: End,
    pub to: Option<End>,
    pub filter: Option<Filter>,
    pub table_id: String,
    pub doubts: Option<Doubts>,
}

pub enum Ended {
    /// Every batch is settled, and the ends are fit for use. With a stop, rows are still due.
    Settled(Option<Stop>, Box<End>, Option<Box<End>>),
    /// The stages did not finish in time and were cut off.
    CutOff(Stop),
}

enum StageEnd {
    Read(Option<Stop>),
    Copied,
    Deleted(Box<End>),
}

/// Waits for `work`, which does not use `db`, without letting the server end that connection as idle.
pub async fn keeping_alive<T>(db: &mut Db, work: impl Future<Output = T>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match timeout(KEEPALIVE, &mut work).await {
            Ok(done) => return Ok(done),
            Err(_) => db.ping().await?,
        }
    }
}

/// Ends when the run is told to stop, or reaches a limit of its own while a batch cannot finish.
async fn must_stop(ledger: &Ledger) -> Stop {
    loop {
        if let Ok(stop) = timeout(Duration::from_millis(200), ledger.context.stopped()).await {
            return stop;
        }
        if let Some(stop) = ledger.is_held(Waiter::DestReplica).then(|| ledger.stop_reason()).flatten() {
            return stop;
        }
    }
}

async fn read(
    ledger: Arc<Ledger>,
    mut reader: Reader,
    doubts: Option<Doubts>,
    out: mpsc::Sender<(Batch, Vec<Family>)>,
) -> Result<StageEnd> {
    if let Some(doubts) = doubts
        && let Next::Batch(batch, families) = reader.redo(doubts).await?
    {
        let _ = out.send((batch, families)).await;
        // The walk would meet the same rows, so it starts once their fate is known.
        ledger.all_settled().await;
    }
    loop {
        // Reading only once there is room keeps one batch fewer in memory, and the rows fresher.
        let room = match timeout(KEEPALIVE, out.reserve()).await {
            Ok(Ok(room)) => room,
            Ok(Err(_)) => return Ok(StageEnd::Read(None)),
            Err(_) => {
                reader.ping().await?;
                continue;
            }
        };
        match reader.next().await? {
            Next::Batch(batch, families) => {
                gates::pass("read").await;
                room.send((batch, families));
            }
            Next::Stopped(stop) => return Ok(StageEnd::Read(Some(stop))),
            Next::Done => return Ok(StageEnd::Read(None)),
        }
    }
}

async fn copy(
    ledger: Arc<Ledger>,
    to: Option<Arc<Mutex<End>>>,
    mut input: mpsc::Receiver<(Batch, Vec<Family>)>,
    out: mpsc::Sender<(Batch, Verified)>,
) -> Result<StageEnd> {
    loop {
        let (room, (batch, families)) =
            match timeout(KEEPALIVE, async { (out.reserve().await.ok(), input.recv().await) }).await {
                Ok((Some(room), Some(received))) => (room, received),
                Ok(_) => return Ok(StageEnd::Copied),
                Err(_) => {
                    if let Some(to) = &to {
                        to.lock().await.db.ping().await?;
                    }
                    continue;
                }
            };
        let verified = match &to {
            Some(to) => copier::copy(&ledger, &mut *to.lock().await, families).await?,
            None => Verified::for_purge(families),
        };
        room.send((batch, verified));
    }
}

/// Any stage's error cancels the others. Their connections are then dropped, and the journal says what was under way.
pub async fn run(Stages { ledger, reader, mut from, to, filter, table_id, doubts }: Stages) -> Result<Ended> {
    let to = to.map(|to| Arc::new(Mutex::new(to)));
    let (to_copier, from_reader) = mpsc::channel(1);
    let (to_settler, mut from_copier) = mpsc::channel(1);
    let mut stages = JoinSet::new();
    stages.spawn(read(ledger.clone(), reader, doubts, to_copier));
    stages.spawn(copy(ledger.clone(), to.clone(), from_reader, to_settler));
    let (shared_ledger, shared_to) = (ledger.clone(), to.clone());
    stages.spawn(async move {
        let mut settler = Settler {
            ledger: &shared_ledger,
            from: &mut from,
            to: shared_to.as_deref(),
            filter: filter.as_ref(),
            table_id: &table_id,
        };
        loop {
            match timeout(KEEPALIVE, from_copier.recv()).await {
                Ok(Some((batch, verified))) => settler.settle(batch, verified).await?,
                Ok(None) => return Ok(StageEnd::Deleted(Box::new(from))),
                Err(_) => settler.from.db.ping().await?,
            }
        }
    });
    let join_all = async {
        let (mut stop, mut emptied) = (None, None);
        while let Some(stage) = stages.join_next().await {
            match stage?? {
                StageEnd::Read(reason) => stop = reason,
                StageEnd::Copied => {}
                StageEnd::Deleted(end) => emptied = Some(end),
            }
        }
        let emptied = emptied.ok_or_else(|| anyhow::anyhow!("the delete stage ended without its connection"))?;
        Ok(Ended::Settled(stop, emptied, to.and_then(Arc::into_inner).map(|to| Box::new(to.into_inner()))))
    };
    let overdue = async {
        let stop = must_stop(&ledger).await;
        sleep(STOP_GRACE).await;
        stop
    };
    let ended = tokio::select! {
        ended = join_all => ended,
        stop = overdue => Ok(Ended::CutOff(stop)),
    };
    stages.shutdown().await;
    let mut state = ledger.state();
    state.in_flight.clear();
    state.batches_in_flight = 0;
    ended
}
