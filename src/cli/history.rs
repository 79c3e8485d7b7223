//! `runs`, `show` and `audit`, and how a run is printed.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::output::{self, Format, note, or_dash, say};
use super::{Exit, progress};
use crate::model::{Estimate, Moment, Remaining, Run, Status, UnmovedRow, count, counted, duration};
use crate::ops::runs;
use crate::store::{AuditEntry, Contents, RunQuery, Store, unless_busy};

/// The rest are in `stowdeck left`.
const UNMOVED_ROWS_IN_JSON: usize = 1000;

fn as_json(run: &Run) -> Value {
    let estimate = Estimate::of(run, Moment::now());
    let mut value = json!(run);
    value["percent"] = json!(estimate.percent());
    value["remaining_seconds"] =
        json!(if let Remaining::About(time) = estimate.remaining { Some(time.as_secs_f64()) } else { None });
    value["overdue"] = json!(matches!(estimate.remaining, Remaining::Overdue(_)));
    value
}

pub async fn print_json(store: &Store, run: &Run) -> Result<()> {
    let mut value = as_json(run);
    if run.rows_left.is_some() {
        value["left"] = json!(
            store
                .run_files(run.id, Contents::Unmoved)
                .await?
                .unmoved()?
                .take(UNMOVED_ROWS_IN_JSON)
                .collect::<Vec<UnmovedRow>>()
        );
    }
    output::json(&value)
}

/// Prints how a run ended, and returns its exit code even if the terminal is gone.
pub async fn conclude(store: &Store, run: &Run, format: Format) -> u8 {
    let rows = run.rows_moved.map(|rows| format!(", {} moved", counted(rows, "row"))).unwrap_or_default();
    let took = run.elapsed(Moment::now()).map(|took| format!(" in {}", duration(took))).unwrap_or_default();
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    match run.status {
        Status::Failed if run.rows_moved.unwrap_or(0) == 0 => note(format!("error: run {} failed{reason}", run.id)),
        status => note(format!("run {} {status}{took}{rows}{reason}", run.id)),
    }
    if format.json {
        let _ = print_json(store, run).await;
    }
    run.status.exit_code()
}

fn remark(run: &Run) -> String {
    if run.status.is_live() { progress::describe(run) } else { run.reason.clone().unwrap_or_default() }
}

#[derive(Args)]
pub struct Runs {
    /// Only this job's runs
    #[arg(long)]
    job: Option<String>,
    /// Only this host's runs, in a shared store
    #[arg(long)]
    host: Option<String>,
    /// Only runs with one of these statuses
    #[arg(long, value_delimiter = ',')]
    status: Vec<Status>,
    /// Only runs from this date or time on, or from this long ago, such as 12h
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_past)]
    since: Option<Moment>,
    /// Only runs before this date or time, or before this long ago
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_past)]
    until: Option<Moment>,
    /// Most runs to list; by default 50, or 10000 with --json
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

impl Runs {
    pub async fn run(self, store: &Store) -> Exit {
        let limit = self.limit.unwrap_or(if self.format.json { 10_000 } else { 50 });
        let query = RunQuery {
            job: self.job,
            host: self.host,
            statuses: self.status,
            since: self.since,
            until: self.until,
            ended: None,
            limit,
        };
        let runs = runs::list(store, &query).await?;
        if self.format.json {
            return output::json(&runs.iter().map(as_json).collect::<Vec<_>>()).map(|()| 0);
        }
        let row = |run: &Run| {
            let took = or_dash(run.elapsed(Moment::now()).map(duration));
            [
                run.id.to_string(),
                run.title_with_host(),
                run.status.to_string(),
                run.time().local(),
                took,
                or_dash(run.rows_moved.map(count)),
                remark(run),
            ]
        };
        super::hold::remind(store).await?;
        output::table(["RUN", "JOB", "STATUS", "TIME", "TOOK", "ROWS", "REMARK"], runs.iter().map(row)).map(|()| 0)
    }
}

#[derive(Args)]
pub struct Show {
    run: i64,
    #[command(flatten)]
    format: Format,
}

impl Show {
    pub async fn run(self, store: &Store) -> Exit {
        let run = runs::current(store, self.run).await?;
        if self.format.json {
            return print_json(store, &run).await.map(|()| 0);
        }
        let lines = [
            ("run", Some(format!("{} of {} ({})", run.id, run.title, run.trigger.name()))),
            ("status", Some(run.status.to_string())),
            ("host", run.host.clone()),
            ("remark", Some(remark(&run)).filter(|remark| !remark.is_empty())),
            ("shards", run.progress.shards.map(|shards| format!("{shards}; see `stowdeck shards {}`", run.id))),
            ("scheduled", run.scheduled_for.map(Moment::local)),
            ("started", run.started_at.map(Moment::local)),
            ("ended", run.ended_at.map(Moment::local)),
            ("threads", run.progress.threads.iter().cloned().reduce(|a, b| format!("{a}, {b}"))),
        ];
        let space = run.steps.iter().flat_map(|step| &step.reclaimable).map(|table| ("unused", table.to_string()));
        let lines = lines.into_iter().filter_map(|(label, text)| Some((label, text?))).chain(space);
        say(output::fields(&lines.collect::<Vec<_>>()) + "\n")?;
        let rows = (1..).zip(&run.steps).map(|(number, step): (u32, _)| {
            let took =
                or_dash(step.started_at.map(|start| duration(step.ended_at.unwrap_or_else(Moment::now).since(start))));
            let [moved, unmoved] = [step.rows_moved, step.rows_left].map(|rows| or_dash(rows.map(count)));
            [
                number.to_string(),
                step.title.clone(),
                step.status.to_string(),
                took,
                moved,
                unmoved,
                step.error.clone().unwrap_or_default(),
            ]
        });
        output::table(["STEP", "WHAT", "STATUS", "TOOK", "MOVED", "NOT MOVED", "REMARK"], rows).map(|()| 0)
    }
}

#[derive(Args)]
pub struct Audit {
    /// Most entries to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

impl Audit {
    pub async fn run(self, store: &Store) -> Exit {
        let row = |entry: AuditEntry| [entry.at.local(), entry.who, entry.action, entry.subject, entry.detail];
        unless_busy(store.admit_orders().await)?;
        let trail = store.audit_trail(self.limit).await?;
        self.format.list(trail, ["TIME", "WHO", "ACTION", "WHAT", "DETAIL"], row).map(|()| 0)
    }
}
