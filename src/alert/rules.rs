//! What is worth an alert, and which channels get it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::usefulness;
use crate::model::{Alert, Channel, Event, Moment, Run, Status, duration};
use crate::store::Store;

/// A run is far slower than usual at this many times its usual length, and at least the margin over it.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_secs(10);
const LIVE_RUNS_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Rules {
    /// Live runs that have had their alert.
    slow: HashSet<i64>,
    stalled: HashSet<i64>,
    unapproved: HashSet<i64>,
    queue_in_trouble: bool,
    looked_at_live: Option<Instant>,
}

fn about(run: &Run, event: Event, what: &str, detail: String) -> Alert {
    let subject = format!("{} {what}", run.title);
    Alert { event, job: run.job.clone(), run: Some(run.id), subject, detail, at: Moment::now() }
}

async fn on_end(store: &Store, run: &Run) -> Result<Option<Alert>> {
    let (event, what) = match run.status {
        Status::Lost => (Event::Lost, "was lost"),
        // Someone was watching an ad-hoc run, and has its result.
        _ if run.job.is_none() => return Ok(None),
        Status::Failed => (Event::Failed, "failed"),
        Status::Partial => (Event::Partial, "could not move every row"),
        Status::TimedOut => (Event::TimedOut, "timed out"),
        Status::Skipped if run.scheduled_for.is_some() => (Event::Missed, "missed its time"),
        status if status.is_success() && store.verdict_before(run).await?.is_some_and(Status::is_failure) => {
            (Event::Recovered, "recovered")
        }
        _ => return Ok(None),
    };
    Ok(Some(about(run, event, what, run.reason.clone().unwrap_or_else(|| format!("run {} {}", run.id, run.status)))))
}

impl Rules {
    async fn on_live(&mut self, store: &Store) -> Result<Vec<Alert>> {
        let runs = store.live_runs().await?;
        let settings = store.settings().await?;
        let now = Moment::now();
        self.slow.retain(|id| runs.iter().any(|run| run.id == *id));
        self.stalled.retain(|id| runs.iter().any(|run| run.id == *id && run.progress.stalled_since.is_some()));
        self.unapproved.retain(|id| runs.iter().any(|run| run.id == *id && run.progress.approval.is_some()));
        let mut alerts = Vec::new();
        for run in &runs {
            if let Some(surprise) = run.progress.approval.as_ref()
                && self.unapproved.insert(run.id)
            {
                let detail = format!("{surprise}. Nothing is deleted until `stowdeck approve {}`", run.id);
                alerts.push(about(run, Event::Approval, "waits for approval", detail));
            }
        }
        for run in runs.iter().filter(|run| run.status == Status::Running) {
            if let Some(since) = run.progress.stalled_since
                && self.stalled.insert(run.id)
            {
                let waited = duration(now.since(since));
                let reason = run.progress.waiting.as_deref().unwrap_or_default();
                alerts.push(about(run, Event::Stalled, "is stalled", format!("it has waited for {waited}: {reason}")));
            }
            if let Some((elapsed, usual)) = run.worked(now).zip(run.usual())
                && elapsed > (usual * SLOW_FACTOR).max(usual + SLOW_MARGIN)
                && self.slow.insert(run.id)
            {
                let detail = format!("it has run for {}; the usual is {}", duration(elapsed), duration(usual));
                alerts.push(about(run, Event::Slow, "is far slower than usual", detail));
            }
        }
        let queued: Vec<&Run> =
            runs.iter().filter(|run| run.status == Status::Queued && run.progress.hold.is_none()).collect();
        let oldest = queued.first().filter(|run| {
            now.since(run.queued_at) > settings.queue_alert_wait.0
                || queued.len() >= settings.queue_alert_length as usize
        });
        if let Some(run) = oldest
            && !self.queue_in_trouble
        {
            let waited = duration(now.since(run.queued_at));
            let reason = run.reason.as_deref().unwrap_or("starting");
            let detail = format!("{} queued; the oldest, {}, for {waited}: {reason}", queued.len(), run.title);
            let subject = "the queue is backed up".to_owned();
            alerts.push(Alert { event: Event::Queue, job: None, run: None, subject, detail, at: now });
        }
        self.queue_in_trouble = oldest.is_some();
        Ok(alerts)
    }

    pub async fn apply(&mut self, store: &Store, channels: &[Channel]) -> Result<()> {
        let ended = store.runs_to_review().await?;
        let (mut alerts, mut posts) = (Vec::new(), Vec::new());
        let worth_review = if channels.is_empty() { &[] } else { &ended[..] };
        for run in worth_review {
            alerts.extend(on_end(store, run).await?);
            let findings = usefulness::findings(store, run).await?.into_iter();
            alerts.extend(findings.map(|(event, what, detail)| about(run, event, what, detail)));
        }
        if !channels.is_empty() && self.looked_at_live.is_none_or(|at| at.elapsed() >= LIVE_RUNS_EVERY) {
            self.looked_at_live = Some(Instant::now());
            alerts.extend(self.on_live(store).await?);
        }
        for alert in &alerts {
            let chosen = match &alert.job {
                Some(job) => store.job(job).await?.map(|stored| stored.job.alert).unwrap_or_default(),
                None => Vec::new(),
            };
            let wants = |channel: &&Channel| {
                (chosen.is_empty() || chosen.contains(&channel.name)) && channel.takes(alert.event)
            };
            posts.extend(channels.iter().filter(wants).map(|channel| (channel.name.clone(), alert.clone())));
        }
        if !ended.is_empty() || !posts.is_empty() {
            store.post_alerts(&posts, &ended.iter().map(|run| run.id).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}
