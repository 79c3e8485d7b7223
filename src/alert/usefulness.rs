//! Runs that are green but useless: a busy job that moved nothing, a backlog that keeps growing, and a table that is
//! running out of partitions.

use anyhow::Result;

use crate::model::{Backlog, Event, Run, counted, volume};
use crate::store::{Contents, Store};

/// Each finding's event, what the job did, and the detail.
pub async fn findings(store: &Store, run: &Run) -> Result<Vec<(Event, &'static str, String)>> {
    let running_out = store.run_files(run.id, Contents::RunningOut).await?.running_out().unwrap_or_default().pop();
    let mut findings =
        Vec::from_iter(running_out.map(|detail| (Event::Partitions, "is running out of partitions", detail)));
    let (Some(name), Some(_), true) = (&run.job, run.rows_moved, run.status.is_success()) else {
        return Ok(findings);
    };
    let job = store.definition(run.id).await?.unwrap_or_default();
    for archive in job.archives() {
        // Later runs may have ended before this one is reviewed.
        let mut history = store.volumes(name, &archive.subject).await?;
        history.drain(..history.iter().position(|volume| volume.run == Some(run.id)).unwrap_or(history.len()));
        let table = &archive.step.table;
        if let Some(fewest) = volume::fewest_before_idling(&history) {
            let detail =
                format!("no row of {table} moved, where each recent run moved at least {}", counted(fewest, "row"));
            findings.push((Event::Idle, "moved nothing", detail));
        }
        if let Some(backlog) = Backlog::of(&history, false).filter(|backlog| backlog.grown_from.is_some()) {
            findings.push((Event::Backlog, "is falling behind", format!("{table} has {backlog}")));
        }
    }
    Ok(findings)
}
