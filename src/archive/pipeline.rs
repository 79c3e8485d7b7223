//! Overlaps the stages of consecutive batches: one is read while the last is copied and the one before is deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::copier::Verified;
use super::end::End;
use super::family::Family;
use super::hold::Waiter;
use super::ledger::Ledger;
use super::reader::{Batch, Next, Reader};
use super::receiver::Receiver;
use super::recovery::Doubts;
use super::request::Stop;
use super::settle::Settler;
use super::survey::Member;
use super::{files, gates};
use crate::db::{Db, Filter};
use crate::model::filter::Expression;

/// Well inside the time after which the server ends a silent session.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
/// How long the batches under way may take to finish once the run is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Stages {
    pub ledger: Arc<Ledger>,
    pub reader: Reader,
    pub from: End,
    pub to: Receiver,
    /// Another connection to the dest, which copies every second batch.
    pub second: Option<End>,
    pub members: Vec<Member>,
    pub filter: Option<Filter>,
    pub expression: Option<Expression>,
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
    lanes: Vec<mpsc::Sender<(Batch, Vec<Family>)>>,
) -> Result<StageEnd> {
    let mut turn = 0;
    if let Some(doubts) = doubts
        && let Next::Batch(batch, families) = reader.redo(doubts).await?
    {
        let _ = lanes[0].send((batch, families)).await;
        turn += 1;
        // The walk would meet the same rows, so it starts once their fate is known.
        ledger.all_settled().await;
    }
    loop {
        // Reading only once there is room keeps one batch fewer in memory, and the rows fresher.
        let room = match timeout(KEEPALIVE, lanes[turn % lanes.len()].reserve()).await {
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
                turn += 1;
            }
            Next::Stopped(stop) => return Ok(StageEnd::Read(Some(stop))),
            Next::Done => return Ok(StageEnd::Read(None)),
        }
    }
}

async fn copy(
    ledger: Arc<Ledger>,
    to: Arc<Receiver>,
    mut input: mpsc::Receiver<(Batch, Vec<Family>)>,
    out: mpsc::Sender<(Batch, Verified)>,
) -> Result<StageEnd> {
    loop {
        let (room, (batch, families)) =
            match timeout(KEEPALIVE, async { (out.reserve().await.ok(), input.recv().await) }).await {
                Ok((Some(room), Some(received))) => (room, received),
                Ok(_) => return Ok(StageEnd::Copied),
                Err(_) => {
                    to.tend(&ledger, true).await?;
                    continue;
                }
            };
        room.send((batch, to.copy(&ledger, families).await?));
        to.tend(&ledger, false).await?;
    }
}

/// Cuts `work` off when it goes on for too long after a stop.
async fn until_overdue(ledger: &Ledger, work: impl Future<Output = Result<Ended>>) -> Result<Ended> {
    let overdue = async {
        let stop = must_stop(ledger).await;
        sleep(STOP_GRACE).await;
        stop
    };
    tokio::select! {
        ended = work => ended,
        stop = overdue => Ok(Ended::CutOff(stop)),
    }
}

/// Any stage's error cancels the others. Their connections are then dropped, and the journal says what was under way.
pub async fn run(
    Stages { ledger, reader, mut from, to, second, members, filter, expression, table_id, doubts }: Stages,
) -> Result<Ended> {
    if let Receiver::Files(stager) = &to
        && ledger.request.is_restore()
    {
        // Files are no server to delete from, so here `from` is production and takes the rows.
        let restore = async {
            let stop = files::restore(&ledger, &mut from, reader, stager, &members, expression.as_ref()).await?;
            stager.close(&ledger).await?;
            Ok(Ended::Settled(stop, Box::new(from), None))
        };
        return until_overdue(&ledger, restore).await;
    }
    let to = Arc::new(to);
    let second = second.map(|end| Arc::new(Receiver::Table(Box::new(end.into()))));
    // With one copier, one slow delete should not idle the dest, which is the slowest stage.
    let waiting = if second.is_some() { 1 } else { 2 };
    let (mut stages, mut to_copiers, mut from_copiers) = (JoinSet::new(), Vec::new(), Vec::new());
    for to in [to.clone()].into_iter().chain(second) {
        let ((to_copier, input), (out, from_copier)) = (mpsc::channel(1), mpsc::channel(waiting));
        stages.spawn(copy(ledger.clone(), to, input, out));
        to_copiers.push(to_copier);
        from_copiers.push(from_copier);
    }
    stages.spawn(read(ledger.clone(), reader, doubts, to_copiers));
    let archives: Vec<_> = members.into_iter().map(|member| member.archive_name).collect();
    let (shared_ledger, shared_to) = (ledger.clone(), to.clone());
    stages.spawn(async move {
        let mut settler = Settler {
            ledger: &shared_ledger,
            from: &mut from,
            to: &shared_to,
            filter: filter.as_ref(),
            table_id: &table_id,
            archives: &archives,
        };
        loop {
            match timeout(KEEPALIVE, from_copiers[0].recv()).await {
                Ok(Some((batch, verified))) => {
                    // Batches settle in the order of their reading, since the cursor passes all before it.
                    from_copiers.rotate_left(1);
                    settler.settle(batch, verified).await?
                }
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
        let to = Arc::into_inner(to).ok_or_else(|| anyhow::anyhow!("a stage ended without giving up the dest"))?;
        Ok(Ended::Settled(stop, emptied, to.close(&ledger).await?))
    };
    let ended = until_overdue(&ledger, join_all).await;
    stages.shutdown().await;
    let mut state = ledger.state();
    state.in_flight.clear();
    state.batches_in_flight = 0;
    ended
}
