//! Before a job's archive step starts: estimates its rows, and makes a surprising run wait for approval.
//! Afterwards: records what it moved, and what is still due.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::StepEnd;
use crate::archive::Plan;
use crate::model::{
    Age, ArchiveStep, Archiving, Job, Moment, Status, Step, Trigger, Volume, Wait, count, counted, volume,
};
use crate::resolve;
use crate::store::{Store, until_free};
use crate::work::{Counters, Work};

const APPROVAL_POLL: Duration = Duration::from_millis(200);

/// A step that may go ahead.
#[derive(Default)]
pub struct Clearance {
    record: Option<(String, Volume)>,
    /// The shards that could not be estimated, each with the cause. In a guarded run they must not move.
    pub unknown_shards: HashMap<String, String>,
    /// In a guarded run, the ids of the only rules that its `keep_archive` may overrule.
    pub approved_rules: Option<BTreeSet<String>>,
}

/// What the step is compared with, newest first: its own `history`, and any that an edit of the job has hidden.
async fn precedents(work: &Work, job: &Job, own: &Archiving<'_>, history: &[Volume]) -> Result<Vec<Volume>> {
    let mut volumes = history.to_vec();
    if volumes.iter().all(|volume| volume.due.is_none()) {
        let subjects: Vec<String> = job.archives().into_iter().map(|archive| archive.subject).collect();
        let bare_name = |step: &ArchiveStep| step.bare_table().to_lowercase();
        for (subject, volume) in work.store.volumes_of_job(&job.name).await? {
            let was_respelled = !subjects.contains(&subject) && bare_name(&volume.rule) == bare_name(own.step);
            let was_moved = subject != own.subject && volume.rule.takes_same_rows(own.step);
            if volume.run != Some(work.run) && (was_respelled || was_moved) {
                volumes.push(volume);
            }
        }
    }
    // A copy never waits, so it must not make its rule or its rows usual for a step that deletes.
    if volumes.iter().any(|volume| !volume.rule.keep_source) {
        volumes.retain(|volume| !volume.rule.keep_source);
    }
    Ok(volumes)
}

/// The earlier rules that the step's `keep_archive` has been let overrule, unless it reaches other rows since.
fn approved_rules(step: &ArchiveStep, precedents: &[Volume]) -> BTreeSet<String> {
    let last = precedents.iter().find(|volume| volume.due.is_some());
    last.filter(|last| last.rule.expires_alike(step)).map(|last| last.overruled.clone()).unwrap_or_default()
}

fn and_expired(age: Age) -> String {
    format!("and delete the archived ones that are older than {age}")
}

fn taken(step: &ArchiveStep, plan: &Plan) -> String {
    format!("it would {} {} rows of {}", plan.action, plan.rows_text(), step.table)
}

/// Every step is compared with its usual rows, and one whose rule has changed with the old rule as well.
async fn surprise(store: &Store, step: &ArchiveStep, plan: &Plan, history: &[Volume]) -> Result<Option<String>> {
    let settings = store.settings().await?;
    let due = plan.estimated_rows;
    let taken = taken(step, plan);
    if let Some(old) = history.first().map(|last| &last.rule).filter(|old| !old.takes_same_rows(step)) {
        // Its ends may be gone, and a halved age shows without them.
        let then =
            resolve::plan(store, &Step::Archive(Box::new(old.clone()))).await.ok().map(|plan| plan.estimated_rows);
        if volume::is_far_more((old, then.unwrap_or(due)), (step, due), &settings) {
            if let Some(age) = step.keep_archive.filter(|age| Some(*age) != old.keep_archive) {
                return Ok(Some(format!("{taken}, {}, which is new", and_expired(age))));
            }
            let ages = old.older_than.zip(step.older_than).filter(|(old, new)| old != new);
            let change =
                ages.map_or("the job was changed".to_owned(), |(old, new)| format!("{old} was changed to {new}"));
            let against = then.map_or("after".to_owned(), |rows| format!("against {} before", count(rows)));
            return Ok(Some(format!("{taken}, {against} {change}")));
        }
    }
    // On most nights no partition is due.
    let history =
        Vec::from_iter(history.iter().filter(|volume| !step.whole_partitions || volume.due > Some(0)).cloned());
    Ok(volume::usual_if_far_below(due, &history, &settings)
        .map(|usual| format!("{taken}, against a usual {}", count(usual))))
}

/// Returns how the step ends, if nobody approves it.
async fn wait_for_approval(work: &Work, surprise: &str) -> Result<Option<StepEnd>> {
    let (store, run) = (&work.store, work.run);
    if store.approver(run, work.step).await?.is_some() {
        return Ok(None);
    }
    work.warn(format!("waiting for approval: {surprise}. Let it go on with `stowdeck approve {run}`, or kill it"));
    // It may wait for hours, and must not keep other jobs from its server meanwhile.
    let servers = store.occupy_servers(run, |_| Vec::new()).await?;
    work.meter.counters().approval = Some(surprise.to_owned());
    let approved = async {
        loop {
            tokio::time::sleep(APPROVAL_POLL).await;
            if let Ok(Some(who)) = store.approver(run, work.step).await {
                return who;
            }
        }
    };
    let answer = tokio::select! {
        who = approved => Ok(who),
        stop = work.stopped() => Err(stop),
    };
    work.meter.counters().approval = None;
    match answer {
        Ok(who) => work.info(format!("approved by {who}")),
        // A night without approval is no clean stop, and must not count as a success.
        Err(stop) if stop.status == Status::Stopped => {
            return Ok(Some(StepEnd::failed(anyhow!("{} before anyone approved it: {surprise}", stop.reason))));
        }
        Err(stop) => return Ok(Some(stop.into())),
    }
    let taken = tokio::select! {
        taken = take_back(work, &servers) => taken.map(|()| None),
        stop = work.stopped() => Ok(Some(stop.into())),
    };
    work.show_wait(None);
    taken
}

/// Other runs may have filled the servers meanwhile.
async fn take_back(work: &Work, servers: &[String]) -> Result<()> {
    loop {
        let limit = work.store.settings().await?.max_moves_per_server;
        let mut full = None;
        let choose = |others: &HashMap<String, u32>| {
            full = servers.iter().find(|server| others.get(*server).is_some_and(|moves| *moves >= limit));
            if full.is_some() { Vec::new() } else { servers.to_vec() }
        };
        work.store.occupy_servers(work.run, choose).await?;
        let Some(server) = full else { return Ok(()) };
        work.show_wait(Some(Wait::ServerFull { server: server.clone(), limit }));
        tokio::time::sleep(APPROVAL_POLL).await;
    }
}

impl Clearance {
    /// The inner error is the end of a step that must not go ahead.
    pub async fn obtain(work: &Work, job: &Job) -> Result<Result<Self, StepEnd>> {
        let store = &work.store;
        let ordinal = work.step - 1;
        let trigger = store.run(work.run).await?.map(|run| run.trigger).unwrap_or_default();
        let own = job.archives().into_iter().find(|archive| archive.ordinal == ordinal);
        // A rerun's few shards say nothing of the job's volume.
        let (Some(own), false) = (own, job.name.is_empty() || trigger == Trigger::Rerun) else {
            return Ok(Ok(Self::default()));
        };
        // Whoever starts a run by hand has chosen to.
        let is_guarded = trigger != Trigger::Manual && !own.step.keep_source;
        work.show_wait(Some(Wait::Estimating));
        let planned = tokio::select! {
            plan = resolve::plan_for(store, &job.steps[ordinal], Some(&job.name)) => plan,
            stop = work.stopped() => return Ok(Err(stop.into())),
        };
        work.show_wait(None);
        let plan = match planned.and_then(|plan| plan.refuse_if_unsafe().map(|()| plan)) {
            Ok(plan) => plan,
            Err(error) if is_guarded => bail!(error),
            Err(_) => return Ok(Ok(Self::default())),
        };
        let mut history = store.volumes(&job.name, &own.subject).await?;
        plan.runs_out.iter().try_for_each(|detail| store.home.run(work.run).add_running_out(detail))?;
        let earlier_try = history.extract_if(.., |volume| volume.run == Some(work.run)).next();
        let precedents = precedents(work, job, &own, &history).await?;
        let (mut approved, rules) =
            (approved_rules(own.step, &precedents), resolve::overruled_rules(store, &job.name, own.step).await?);
        let asks = is_guarded && store.settings().await?.surprise_factor > 0;
        let overruled = rules.iter().find(|(id, _)| !approved.contains(*id)).map(|(_, rows)| rows.clone());
        approved.extend(rules.into_keys());
        let approved_rules = asks.then(|| approved.clone());
        // Nights with no partition due would crowd out the runs that the next one is compared with.
        let is_as_before = |last: &Volume| {
            let is_cleared = last.rule.expires_alike(own.step) && last.due.is_some();
            last.still_due == 0 && last.rule.takes_same_rows(own.step) && is_cleared
        };
        if own.step.whole_partitions
            && plan.estimated_rows == 0
            && plan.shards.is_empty()
            && overruled.is_none()
            && history.first().is_some_and(is_as_before)
        {
            return Ok(Ok(Self { approved_rules, ..Self::default() }));
        }
        let overruled = overruled.zip(own.step.keep_archive).filter(|_| asks);
        let overruled =
            overruled.map(|(rows, age)| format!("{}, {}, also {rows}", taken(own.step, &plan), and_expired(age)));
        if is_guarded
            && let Some(surprise) = overruled.or(surprise(store, own.step, &plan, &precedents).await?)
            && let Some(end) = wait_for_approval(work, &surprise).await?
        {
            return Ok(Err(end));
        }
        if !plan.shards.is_empty() {
            work.info(format!("{}, with {} due", plan.source, counted(plan.estimated_rows, "row")));
        }
        let volume = Volume {
            run: Some(work.run),
            at: Moment::now(),
            rule: own.step.clone(),
            due: earlier_try.and_then(|earlier| earlier.due).max(Some(plan.estimated_rows)),
            is_upper_bound: plan.estimate_is_upper_bound,
            moved: 0,
            still_due: plan.estimated_rows,
            status: Status::Running,
            turns: history.first().map(|last| last.turns.clone()).unwrap_or_default(),
            overruled: approved,
        };
        store.record_volume(&job.name, &own.subject, &volume).await?;
        let unknown = plan.shards.into_iter().filter_map(|shard| Some((shard.shard, shard.error?)));
        let unknown_shards = if is_guarded { unknown.collect() } else { HashMap::new() };
        Ok(Ok(Self { record: Some((own.subject, volume)), unknown_shards, approved_rules }))
    }

    /// The ordinals of `shards`, in the order of starting. Were it always their own order, a window that is too
    /// short for the group would never reach the last ones.
    pub fn turns<'a>(&self, shards: impl Iterator<Item = &'a String>) -> Vec<usize> {
        let last = self.record.iter().flat_map(|(_, volume)| &volume.turns);
        let ranks: HashMap<&String, usize> = last.zip(0..).collect();
        let mut turns: Vec<_> = shards.map(|shard| ranks.get(shard)).zip(0..).collect();
        turns.sort();
        turns.into_iter().map(|(_, ordinal)| ordinal).collect()
    }

    async fn next_turns(&self, work: &Work) -> Vec<String> {
        let mut results = work.store.shard_results(work.run).await.unwrap_or_default();
        results.retain(|result| result.step == work.step);
        let in_turn =
            self.turns(results.iter().map(|result| &result.shard)).into_iter().map(|ordinal| &results[ordinal]);
        let (done, waiting): (Vec<_>, Vec<_>) =
            in_turn.partition(|result| matches!(result.status, Status::Succeeded | Status::Partial));
        if waiting.is_empty() {
            Vec::new()
        } else {
            waiting.into_iter().chain(done).map(|result| result.shard.clone()).collect()
        }
    }

    pub async fn conclude(self, work: &Work, job: &Job, status: Status) {
        let turns = if self.record.is_some() { self.next_turns(work).await } else { Vec::new() };
        let Some((subject, mut volume)) = self.record else { return };
        volume.turns = turns;
        let Counters { moved, unmoved, passed, .. } = *work.meter.counters();
        // A run that was stopped has rows to go, whatever the estimate said.
        let unreached = volume.due.unwrap_or(0).saturating_sub(passed).max((status == Status::Stopped).into());
        volume.still_due = if status == Status::Succeeded { 0 } else { unreached.max(unmoved) };
        volume.at = Moment::now();
        volume.moved = moved;
        volume.status = status;
        if let Err(error) = until_free(|| work.store.record_volume(&job.name, &subject, &volume)).await {
            work.warn(format!("the rows still due could not be recorded: {error:#}"));
        }
    }
}
