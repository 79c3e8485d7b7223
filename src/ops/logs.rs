//! The logs of many runs as one, in the order of time. Only runs that overlap are open at once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use crate::model::{Level, Moment, Needle, Run, one_line, plain_text};
use crate::store::{Contents, Store, if_present};

const RUNS_AT_ONCE: u32 = 200;
/// A longer line comes in pieces.
const LONGEST_LINE: u64 = 64 << 10;
/// How one of stowdeck's own lines starts: `2026-01-31 02:30:00 WARN  `.
const TIME_BYTES: usize = 19;
const HEAD_BYTES: usize = TIME_BYTES + 7;

#[derive(Debug, Clone, Default)]
pub struct LogQuery {
    pub run: Option<i64>,
    pub job: Option<String>,
    pub least: Level,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    pub needle: Option<Needle>,
}

#[derive(Debug, Clone, Serialize)]
pub struct MergedLine {
    /// A command's own output has the time of the line before it, or of the last look that did not find it.
    pub at: Moment,
    pub level: Level,
    pub run: i64,
    pub job: String,
    pub text: String,
}

impl MergedLine {
    /// Safe for a terminal.
    pub fn after_time(&self) -> String {
        let text = Vec::from_iter(self.text.split('\t').map(one_line)).join("\t");
        format!("{} {} #{}  {text}", self.level.label(), one_line(&self.job), self.run)
    }
}

/// How far one run's log has been read.
struct Cursor {
    title: String,
    is_live: bool,
    file: Option<BufReader<File>>,
    /// The start of a line whose end has yet to be written.
    unfinished: Vec<u8>,
    at: Moment,
    next: Option<MergedLine>,
}

impl Cursor {
    /// Reads up to the next line that `query` wants, and returns its time.
    fn advance(&mut self, run: i64, query: &LogQuery) -> Result<Option<Moment>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        loop {
            let room = LONGEST_LINE - self.unfinished.len() as u64;
            let is_full = file.take(room).read_until(b'\n', &mut self.unfinished)? as u64 == room;
            if self.unfinished.is_empty() || self.is_live && !is_full && !self.unfinished.ends_with(b"\n") {
                return Ok(None);
            }
            let line = std::mem::take(&mut self.unfinished);
            let level = Level::of(&line);
            let head = line.get(..HEAD_BYTES).and_then(|head| str::from_utf8(head).ok());
            let stamp =
                head.and_then(|head| head.strip_suffix(&format!(" {} ", level.label()))?.parse::<Moment>().ok());
            // The hour that the clocks repeat, or a writer in another zone, must not turn a run's time back.
            self.at = self.at.max(stamp.unwrap_or_default());
            let text = &line[if stamp.is_some() { HEAD_BYTES } else { 0 }..];
            // A line with no time of its own may have been written at any time until its run's end.
            let is_in_time = query.since.is_none_or(|since| stamp.is_none() || self.at.0 / 1000 >= since.0 / 1000)
                && query.until.is_none_or(|until| self.at < until);
            if is_in_time && level >= query.least && query.needle.as_ref().is_none_or(|needle| needle.is_in(text)) {
                self.next =
                    Some(MergedLine { at: self.at, level, run, job: self.title.clone(), text: plain_text(text) });
                return Ok(Some(self.at));
            }
        }
    }
}

pub struct MergedLog {
    query: LogQuery,
    /// The first run that has not been listed.
    unlisted: Option<i64>,
    cursors: HashMap<i64, Cursor>,
    read_at: Moment,
}

/// Logs have no finer times.
fn whole_second(at: Moment) -> Moment {
    Moment(at.0 / 1000 * 1000)
}

type Turns = BinaryHeap<Reverse<(Moment, i64)>>;

impl MergedLog {
    pub fn new(query: LogQuery) -> Self {
        Self { unlisted: query.run, query, cursors: HashMap::new(), read_at: Moment::default() }
    }

    /// Whether more may come from the runs that it has met.
    pub fn has_live_runs(&self) -> bool {
        !self.cursors.is_empty()
    }

    /// Gives the run's next line its turn, or lets go of a run that has no more.
    fn queue(&mut self, run: i64, turns: &mut Turns) -> Result<()> {
        let Some(cursor) = self.cursors.get_mut(&run) else { return Ok(()) };
        match cursor.advance(run, &self.query)? {
            Some(at) => turns.push(Reverse((at, run))),
            None if !cursor.is_live => drop(self.cursors.remove(&run)),
            None => {}
        }
        Ok(())
    }

    async fn look_at(&mut self, store: &Store, run: i64, turns: &mut Turns) -> Result<()> {
        let path = store.run_files(run, Contents::Output).await?.output();
        if let Some(cursor) = self.cursors.get_mut(&run).filter(|cursor| cursor.file.is_none()) {
            cursor.file = if_present(File::open(path))?.map(BufReader::new);
        }
        self.queue(run, turns)
    }

    fn wants(&self, store: &Store, run: &Run) -> bool {
        let LogQuery { since, until, .. } = self.query;
        let is_in_time =
            run.ended_at.is_none_or(|end| since <= Some(end)) && until.is_none_or(|until| run.queued_at < until);
        is_in_time
            && (run.started_at.is_some() || run.status.is_live())
            && !(store.is_viewer() && run.rows_moved.is_some())
    }

    async fn list(&mut self, store: &Store) -> Result<VecDeque<Run>> {
        let first = match (self.unlisted, self.query.since) {
            (Some(first), _) if self.query.run.is_some_and(|run| run < first) => return Ok(VecDeque::new()),
            (Some(first), _) => first,
            (None, Some(since)) => store.first_run_since(since).await?,
            (None, None) => 0,
        };
        let limit = if self.query.run.is_some() { 1 } else { RUNS_AT_ONCE };
        let runs = store.runs_from(first, self.query.job.as_deref(), limit).await?;
        self.unlisted = Some(runs.last().map_or(first, |run| run.id + 1));
        Ok(runs.into())
    }

    /// Passes on the lines that have been written since the last call. After a break it is of no further use.
    pub async fn read(
        &mut self,
        store: &Store,
        mut each: impl FnMut(MergedLine) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        // Runs are listed before any log is read, so all that was written before a run began is met with it.
        let (mut turns, mut listed) = (Turns::new(), self.list(store).await?);
        let mut has_more = listed.len() == RUNS_AT_ONCE as usize;
        let live: HashSet<i64> = store.slots().await?.into_iter().map(|slot| slot.id).collect();
        // What came since the last look gets that look's time, so that no later run's lines overtake it.
        let since = std::mem::replace(&mut self.read_at, whole_second(Moment::now()));
        for run in Vec::from_iter(self.cursors.keys().copied()) {
            self.cursors
                .entry(run)
                .and_modify(|cursor| (cursor.is_live, cursor.at) = (live.contains(&run), cursor.at.max(since)));
            self.look_at(store, run, &mut turns).await?;
        }
        loop {
            if has_more && listed.is_empty() {
                listed = self.list(store).await?;
                has_more = listed.len() == RUNS_AT_ONCE as usize;
            }
            let next_turn = turns.peek().map(|Reverse((at, _))| *at);
            if let Some(run) =
                listed.pop_front_if(|run| next_turn.is_none_or(|at| run.queued_at.0 / 1000 <= at.0 / 1000))
            {
                if self.wants(store, &run) {
                    let at = whole_second(run.started_at.unwrap_or(run.queued_at));
                    let cursor = Cursor {
                        title: run.title,
                        is_live: run.status.is_live(),
                        file: None,
                        unfinished: Vec::new(),
                        at,
                        next: None,
                    };
                    self.cursors.insert(run.id, cursor);
                    self.look_at(store, run.id, &mut turns).await?;
                }
                continue;
            }
            let Some(Reverse((_, run))) = turns.pop() else { return Ok(()) };
            let line = self.cursors.get_mut(&run).and_then(|cursor| cursor.next.take());
            if line.map(&mut each).transpose()?.is_some_and(|flow| flow.is_break()) {
                return Ok(());
            }
            self.queue(run, &mut turns)?;
        }
    }
}
