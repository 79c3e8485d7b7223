//! Watches over a run: passes on requests and signals, keeps its time limits, and reports its progress.
//! Each is a task of its own, so a locked store delays neither the work, nor a kill, nor a timeout.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use super::charts::Charts;
use super::lease::Lease;
use crate::model::{Hold, Job, Moment, Progress, Status, Step, StepResult, Wait};
use crate::resolve::Holds;
use crate::store::{Conclusion, Ending, Store, until_free};
use crate::work::{Control, Log, LogEvent, Meter, Stop};

const TICK: Duration = Duration::from_millis(200);
/// A shared store hears from the runs of many hosts.
const SHARED_TICK: Duration = Duration::from_millis(500);
const SLOW_REPORT: Duration = Duration::from_secs(5);
const LAST_REPORT_TRIES: u32 = 3;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// From here on a hang-up is ignored, and the other two stop the run cleanly.
    pub fn listen() -> std::io::Result<Self> {
        drop(signal(SignalKind::hangup())?);
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }
}

#[derive(Default)]
struct Board {
    steps: Vec<StepResult>,
    progress: Progress,
    meter: Meter,
    moves_rows: bool,
    can_stop_cleanly: bool,
    hold: Option<String>,
    charts: Charts,
}

impl Board {
    fn refresh(&mut self) {
        let now = Instant::now();
        let lock_ms = self.meter.sample(now, &mut self.progress);
        self.progress.rows_per_second.take_if(|_| self.can_stop_cleanly && !self.moves_rows);
        if self.moves_rows
            && let Some(step) = self.steps.get_mut(self.progress.step)
        {
            let counters = self.meter.counters();
            (step.rows_moved, step.rows_left) = (Some(counters.moved), Some(counters.unmoved));
        }
        let total: u64 = self.steps.iter().filter_map(|step| step.rows_moved).sum();
        if self.moves_rows {
            self.charts.add(now, total, lock_ms, &mut self.progress);
        }
    }
}

struct Shared {
    store: Store,
    run: i64,
    job: Job,
    /// Held while requests are heard, so that the holds on an earlier step never overwrite those on a later one.
    hearing: tokio::sync::Mutex<()>,
    board: Mutex<Board>,
    control: watch::Sender<Control>,
    log: Log,
    /// When the job's window closes, with the reason to give.
    window_end: Option<(Moment, String)>,
    lease: Option<Arc<Lease>>,
    tick: Duration,
}

impl Shared {
    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first cause stands, except that a clean stop gives way to a kill or a timeout.
    fn stop(&self, status: Status, reason: String) {
        self.control.send_if_modified(|control| {
            let replaces =
                control.stop.as_ref().is_none_or(|stop| stop.status == Status::Stopped && status != Status::Stopped);
            if replaces {
                control.stop = Some(Stop { status, reason });
            }
            replaces
        });
    }

    /// A step that could not go on next time runs past the window's end.
    fn keep_window(&self) {
        let board = self.board();
        if let Some((_, reason)) =
            self.window_end.as_ref().filter(|(end, _)| board.can_stop_cleanly && Moment::now() >= *end)
        {
            self.stop(Status::Stopped, reason.clone());
        }
    }

    /// Whether the step does no work because it waits for a person.
    fn rests(&self, board: &Board) -> bool {
        let control = self.control.borrow().clone();
        let counters = board.meter.counters();
        (control.paused && counters.at_rest)
            || (board.moves_rows && control.forbids_deletes())
            || counters.shards_held.is_some()
            || counters.approval.is_some()
    }

    fn snapshot(&self) -> (Status, Vec<StepResult>, Progress) {
        let mut board = self.board();
        board.refresh();
        let rests = self.rests(&board);
        let meter = board.meter.clone();
        let counters = meter.counters();
        board.progress.hold = board.hold.clone().or(counters.shards_held.clone());
        board.progress.approval = counters.approval.clone();
        drop(counters);
        let for_person =
            board.progress.hold.clone().map(Wait::Held).or(board.progress.approval.clone().map(Wait::Approval));
        let is_pausing = self.control.borrow().paused && !rests;
        let for_store = (board.moves_rows && !self.control.borrow().has_lease())
            .then(|| Wait::Store("its lease has run out".into()));
        if let Some(wait) = if is_pausing { Some(Wait::Pausing) } else { for_person.or(for_store) } {
            (board.progress.waiting, board.progress.is_obstructed) = (Some(wait.to_string()), wait.is_obstruction());
        }
        (if rests { Status::Paused } else { Status::Running }, board.steps.clone(), board.progress.clone())
    }

    async fn hold(&self) -> anyhow::Result<Option<String>> {
        let holds = Holds::in_force(&self.store).await?;
        let ordinal = self.board().progress.step;
        let Some(step) = self.job.steps.get(ordinal) else { return Ok(None) };
        Ok(holds.on_step(&self.store, &self.job.tags, step).await?.map(Hold::as_reason))
    }

    async fn hear_requests(&self) {
        let _turn = self.hearing.lock().await;
        let Ok(requests) = self.store.requests(self.run).await else { return };
        if let Some(who) = requests.kill {
            self.stop(Status::Killed, format!("killed by {who}"));
        }
        let Ok(hold) = self.hold().await else { return };
        let before = self.control.borrow().clone();
        let paused = requests.pause || hold.is_some();
        let held_before = std::mem::replace(&mut self.board().hold, hold.clone());
        match &hold {
            Some(reason) if hold != held_before => (self.log)(LogEvent::Warning(reason.clone())),
            _ if before.paused != paused => {
                (self.log)(LogEvent::Note(if paused { "paused" } else { "resumed" }.to_owned()))
            }
            _ => {}
        }
        if before.limits != requests.limits {
            (self.log)(LogEvent::Note(format!("new limits: {}", requests.limits.describe())));
        }
        let held_since = hold.map(|_| before.held_since.unwrap_or_else(Instant::now));
        self.control.send_modify(|control| {
            (control.paused, control.held_since, control.limits) = (paused, held_since, requests.limits)
        });
    }

    async fn keep_hearing(&self) {
        loop {
            sleep(self.tick).await;
            self.hear_requests().await;
        }
    }

    async fn keep_lease(&self, lease: &Lease) {
        while let Some(until) = lease.renew().await {
            // A hold or a kill may have come while the run could not hear.
            if !self.control.borrow().has_lease() {
                self.hear_requests().await;
                sleep(self.tick * 2).await;
            }
            self.control.send_modify(|control| control.lease_until = Some(until));
        }
        self.control.send_modify(|control| control.lease_until = Some(Duration::ZERO));
        self.stop(Status::Lost, "it was given up while its host was silent".to_owned());
    }

    /// A report is never abandoned halfway: one that waits for a lock would still be written, perhaps over a later one.
    async fn keep_reporting(&self, mut work_ended: oneshot::Receiver<()>) {
        let mut reported = None;
        while tokio::time::timeout(self.tick, &mut work_ended).await.is_err() {
            let now = self.snapshot();
            if reported.as_ref() != Some(&now) && self.store.report(self.run, now.0, &now.1, &now.2).await.is_ok() {
                reported = Some(now);
            }
            let _ = self.store.admit_orders().await;
        }
        if let Some(lease) = &self.lease
            && let Err(error) = lease.hand_in().await
        {
            (self.log)(LogEvent::Warning(format!("other hosts may lack some of this run's files: {error:#}")));
        }
        let (status, steps, progress) = self.snapshot();
        let report = || self.store.report(self.run, status, &steps, &progress);
        for _ in 0..LAST_REPORT_TRIES {
            if until_free(report).await.is_ok() {
                break;
            }
        }
    }

    /// Time spent paused does not count towards the timeout.
    async fn keep_time(&self, mut signals: Signals) {
        let mut worked = Duration::ZERO;
        let mut rested = Duration::ZERO;
        let mut last = Instant::now();
        loop {
            tokio::select! {
                _ = signals.terminate.recv() => self.stop(Status::Killed, "ended early by SIGTERM".to_owned()),
                _ = signals.interrupt.recv() => self.stop(Status::Killed, "ended early by Ctrl-C".to_owned()),
                () = sleep(TICK / 2) => {}
            }
            let tick = std::mem::replace(&mut last, Instant::now()).elapsed();
            // A step that cannot pause, such as a statement, works on after the request.
            let rests = self.rests(&self.board());
            if rests {
                rested += tick;
                self.board().progress.paused_seconds = rested.as_secs();
            } else {
                worked += tick;
            }
            if let Some(timeout) = self.job.timeout.filter(|timeout| worked >= timeout.0) {
                self.stop(Status::TimedOut, format!("it ran past its timeout of {timeout}"));
            }
            self.keep_window();
        }
    }
}

pub struct Supervisor {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    reporter: JoinHandle<()>,
    work_ended: oneshot::Sender<()>,
}

impl Supervisor {
    pub fn start(store: Store, run: i64, job: &Job, signals: Signals, log: Log, lease: Option<Arc<Lease>>) -> Self {
        let now = Moment::now();
        let shared = Arc::new(Shared {
            board: Mutex::new(Board { steps: job.steps.iter().map(StepResult::waiting).collect(), ..Board::default() }),
            control: watch::Sender::new(Control {
                lease_until: lease.as_ref().map(|lease| lease.first_end()),
                ..Control::default()
            }),
            tick: if lease.is_some() { SHARED_TICK } else { TICK },
            lease: lease.clone(),
            job: job.clone(),
            hearing: tokio::sync::Mutex::default(),
            window_end: job.window.map(|window| {
                (window.closes(now, &job.time_zone()).unwrap_or(now), format!("its window, {window}, ended"))
            }),
            store,
            run,
            log,
        });
        let mut tasks = JoinSet::new();
        let [hearer, timer, reporter] = [(); 3].map(|()| shared.clone());
        tasks.spawn(async move { hearer.keep_hearing().await });
        tasks.spawn(async move { timer.keep_time(signals).await });
        if let Some(lease) = lease {
            let holder = shared.clone();
            tasks.spawn(async move {
                tokio::join!(holder.keep_lease(&lease), lease.keep_sending());
            });
        }
        let (work_ended, end) = oneshot::channel();
        let reporter = tokio::spawn(async move { reporter.keep_reporting(end).await });
        Self { shared, tasks, reporter, work_ended }
    }

    pub fn control(&self) -> watch::Receiver<Control> {
        self.shared.control.subscribe()
    }

    pub async fn begin_step(&self, ordinal: usize, step: &Step) -> Meter {
        let meter = Meter::default();
        {
            let mut board = self.shared.board();
            board.refresh();
            board.progress.step = ordinal;
            board.meter = meter.clone();
            board.moves_rows = step.moves_rows();
            board.can_stop_cleanly = step.spec().can_stop_cleanly();
            board.steps[ordinal].status = Status::Running;
            board.steps[ordinal].started_at = Some(Moment::now());
            self.shared
                .control
                .send_modify(|control| drop(control.stop.take_if(|stop| stop.status == Status::Stopped)));
        }
        self.shared.keep_window();
        // A step that is held, or was paused in the queue, must not begin.
        self.shared.hear_requests().await;
        meter
    }

    pub fn update_step(&self, update: impl FnOnce(&mut StepResult)) {
        let mut board = self.shared.board();
        let ordinal = board.progress.step;
        update(&mut board.steps[ordinal]);
    }

    /// Makes the last report, however long the store is locked.
    pub async fn finish(mut self, ending: &Ending) {
        if let Some(lease) = &self.shared.lease {
            let (_, steps, progress) = self.shared.snapshot();
            let _ = lease.leave(Conclusion { ending: ending.clone(), steps, progress });
        }
        self.tasks.shutdown().await;
        drop(self.work_ended);
        if tokio::time::timeout(SLOW_REPORT, &mut self.reporter).await.is_err() {
            (self.shared.log)(LogEvent::Warning(
                "the work has ended; waiting for the store, to record what it did".into(),
            ));
            let _ = self.reporter.await;
        }
    }
}
