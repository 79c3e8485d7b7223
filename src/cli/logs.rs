//! `logs`.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Read, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use clap::Args;

use super::Exit;
use super::output::note;
use crate::model::{Level, Moment, Needle, printable};
use crate::ops::logs::{LogQuery, MergedLine, MergedLog};
use crate::ops::runs;
use crate::store::{RunQuery, Store, if_present};

const POLL: Duration = Duration::from_millis(100);
const FOLLOWED_FROM: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Logs {
    /// Only this run; without one, the lines of all runs are merged by their times
    run: Option<i64>,
    /// Keep printing: until the run ends, or else until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// Only this job's runs
    #[arg(long, conflicts_with = "run")]
    job: Option<String>,
    /// Only lines that contain this text; a capital letter in it makes case count
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only lines of this level or worse
    #[arg(long)]
    level: Option<Level>,
    /// Only lines from this date or time on, or from this long ago, such as 12h
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_past)]
    since: Option<Moment>,
    /// Only lines before this date or time, or before this long ago
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_past, conflicts_with = "follow")]
    until: Option<Moment>,
    /// Print one JSON array of lines
    #[arg(long, conflicts_with = "follow")]
    json: bool,
}

/// A pipe gets the exact bytes. A terminal gets text that cannot steer it.
fn print(chunk: &[u8]) -> std::io::Result<()> {
    let mut out = std::io::stdout();
    if !out.is_terminal() {
        return out.write_all(chunk).and_then(|()| out.flush());
    }
    let columns: Vec<Vec<u8>> = chunk.split(|byte| *byte == b'\t').map(strip_ansi_escapes::strip).collect();
    out.write_all(printable(&String::from_utf8_lossy(&columns.join(&b'\t'))).as_bytes()).and_then(|()| out.flush())
}

impl Logs {
    pub async fn run(self, store: &Store) -> Exit {
        let is_narrowed =
            self.grep.is_some() || self.level.is_some() || self.since.or(self.until).is_some() || self.json;
        match self.run {
            Some(run) if !is_narrowed => self.print_whole(store, run).await,
            _ => self.print_merged(store).await.map(|()| 0),
        }
    }

    async fn print_merged(self, store: &Store) -> anyhow::Result<()> {
        runs::list(store, &RunQuery { job: self.job.clone(), limit: 1, ..RunQuery::default() }).await?;
        if let Some(run) = self.run {
            runs::get(store, run).await?;
            runs::output(store, run).await?;
        }
        let Self { run, job, follow, json, since, until, .. } = self;
        // Whoever follows all runs wants what comes, and not every line of the past.
        let since = since.or((follow && run.is_none()).then(|| Moment::now() - FOLLOWED_FROM));
        let needle = self.grep.as_deref().and_then(Needle::new);
        let mut log =
            MergedLog::new(LogQuery { run, job, least: self.level.unwrap_or_default(), since, until, needle });
        let (mut out, mut lead) = (BufWriter::new(std::io::stdout()), "[");
        loop {
            let print = |line: MergedLine| {
                match json {
                    true => write!(out, "{}\n  {}", std::mem::replace(&mut lead, ","), serde_json::to_string(&line)?)?,
                    false => writeln!(out, "{} {}", line.at.local(), line.after_time())?,
                }
                Ok(ControlFlow::Continue(()))
            };
            log.read(store, print).await?;
            if json {
                writeln!(out, "{}]", if lead == "[" { lead } else { "\n" })?;
            }
            out.flush()?;
            if !follow || run.is_some() && !log.has_live_runs() {
                return Ok(());
            }
            tokio::time::sleep(POLL * 3).await;
            runs::catch_up(store).await?;
        }
    }

    async fn print_whole(&self, store: &Store, id: i64) -> Exit {
        let (mut file, mut pending) = (None, Vec::new());
        loop {
            let run = runs::current(store, id).await?;
            let last_round = !self.follow || !run.status.is_live();
            let path = runs::output(store, id).await?;
            file = if file.is_some() { file } else { if_present(File::open(&path))? };
            while let Some(file) = &mut file {
                let read = Read::take(&mut *file, 1 << 20).read_to_end(&mut pending)?;
                // A character or an escape code is never cut in two, short of a huge line.
                let unbroken = if pending.len() > 1 << 20 { pending.len() } else { 0 };
                let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(unbroken, |end| end + 1);
                print(pending.drain(..if read == 0 && last_round { pending.len() } else { whole }).as_slice())?;
                if read == 0 {
                    break;
                }
            }
            if last_round {
                if file.is_none() {
                    let cause = match run.started_at {
                        Some(_) if !run.status.is_live() => "retention removed it".to_owned(),
                        _ => run.reason.unwrap_or_else(|| format!("it is {}", run.status)),
                    };
                    note(format!("run {} has no output: {cause}", run.id));
                }
                return Ok(0);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
