//! Metrics in Prometheus's text format, from the store alone.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::model::{ArchiveSummary, Backlog, LedgerAction, Moment, Status, one_line};
use crate::store::{Store, StoredJob};

const EVERY: Duration = Duration::from_secs(30);
const LOOK_FOR_SETTING: Duration = Duration::from_secs(2);
const DAY: Duration = Duration::from_secs(86_400);

type Labels = Vec<(&'static str, String)>;

/// Samples with the same labels add up.
fn family(out: &mut String, (name, kind): (&str, &str), help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
    let mut sums: BTreeMap<String, f64> = BTreeMap::new();
    for (labels, value) in samples {
        let pair = |(name, value): (&str, String)| {
            format!("{name}=\"{}\"", one_line(&value).replace('\\', "\\\\").replace('"', "\\\""))
        };
        let labels = labels.into_iter().map(pair).reduce(|a, b| format!("{a},{b}"));
        *sums.entry(labels.map(|labels| format!("{{{labels}}}")).unwrap_or_default()).or_default() += value;
    }
    let _ = writeln!(out, "# HELP stowdeck_{name} {help}\n# TYPE stowdeck_{name} {kind}");
    out.extend(sums.into_iter().map(|(labels, value)| format!("stowdeck_{name}{labels} {value}\n")));
}

fn seconds(at: Moment) -> f64 {
    (at.0 / 1000) as f64
}

/// Prometheus has a label `job` of its own.
fn of_job(name: &str) -> Labels {
    vec![("job_name", name.to_owned())]
}

pub async fn text(store: &Store, is_scheduling: bool) -> Result<String> {
    let (mut out, now) = (String::new(), Moment::now());
    let (live, ended) = (store.live_runs().await?, store.tallies(Moment(now.0 - DAY.as_millis() as i64), 1440).await?);
    let (jobs, successes, ledger) = (store.jobs().await?, store.last_successes().await?, store.ledger().await?);
    let mut backlogs = Vec::new();
    for StoredJob { job, .. } in &jobs {
        for archive in job.archives() {
            let due = Backlog::of(&store.volumes(&job.name, &archive.subject).await?, false)
                .map_or(0, |backlog| backlog.rows_due);
            backlogs.push(([of_job(&job.name), vec![("table", archive.step.table.clone())]].concat(), due as f64));
        }
    }

    let gauge = |name| (name, "gauge");
    family(&mut out, gauge("scheduler_up"), "Whether a scheduler is running.", [(Vec::new(), is_scheduling.into())]);
    family(
        &mut out,
        gauge("metrics_timestamp_seconds"),
        "When these metrics were taken.",
        [(Vec::new(), seconds(now))],
    );

    let runs = Status::value_variants().iter().map(|status| (*status, 0)).chain(live.iter().map(|run| (run.status, 1)));
    let runs = runs.chain(ended.into_iter().map(|(_, status, runs, _)| (status, runs)));
    let runs = runs.map(|(status, runs)| (vec![("status", status.name().to_owned())], runs as f64));
    family(&mut out, gauge("runs"), "Live runs, and those that ended in the last 24 hours.", runs);

    let last =
        jobs.iter().map(|own| (of_job(&own.job.name), successes.get(&own.job.name).copied().map_or(0.0, seconds)));
    family(
        &mut out,
        gauge("job_last_success_timestamp_seconds"),
        "When the job last succeeded, or 0 if no kept run has.",
        last,
    );
    let enabled = jobs.iter().map(|own| (of_job(&own.job.name), own.job.enabled.into()));
    family(&mut out, gauge("job_enabled"), "Whether the job is enabled.", enabled);
    family(&mut out, gauge("backlog_rows"), "About how many rows were still due after the step's last run.", backlogs);
    let lags = live.iter().filter_map(|run| {
        let labels = vec![("job_name", run.job.clone().unwrap_or_default()), ("run", run.id.to_string())];
        Some((labels, run.progress.replica_lag_seconds? as f64))
    });
    family(&mut out, gauge("replica_lag_seconds"), "The lag of the slowest replica that a live run watches.", lags);

    let moves = ledger.iter().filter(|entry| {
        !matches!(entry.action, LedgerAction::Verify | LedgerAction::PlaceLegalHold | LedgerAction::LiftLegalHold)
    });
    let rows = moves
        .map(|entry| (vec![("action", entry.action.to_string()), ("table", entry.table.clone())], entry.rows as f64));
    family(&mut out, ("rows_total", "counter"), "Rows archived, copied, purged, restored, erased or expired.", rows);
    let checked = ArchiveSummary::all_in(&ledger).into_iter().filter(|archive| archive.last_check.is_some());
    let failed =
        checked.map(|own| (vec![("dest", own.dest), ("table", own.archive_table)], own.problem.is_some().into()));
    family(&mut out, gauge("archive_check_failed"), "Whether the archive's last check found a problem.", failed);
    Ok(out)
}

/// Rewrites the file that the settings name, and says how long to wait.
pub async fn keep_file(store: &Store) -> Result<Duration> {
    let path = store.settings().await?.metrics_file;
    let Some(folder) = Path::new(&path).parent().filter(|_| !path.is_empty()) else {
        return Ok(if store.is_shared() { EVERY } else { LOOK_FOR_SETTING });
    };
    let text = text(store, true).await?;
    // The collector must never see half a file, and runs as another account.
    let write = || {
        let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o644)).tempfile_in(folder)?;
        std::fs::write(file.path(), text)?;
        anyhow::Ok(file.persist(&path)?)
    };
    write().with_context(|| format!("cannot write {path}")).map(|_| EVERY)
}
