//! The plan of a step. For a group it is the sum of its shards' plans, in about as many lines as one.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::requests;
use super::shards::{self, Share};
use crate::archive::{self, Plan, Request};
use crate::db::without_values;
use crate::model::{Direction, ShardPlan, Step, count, counted, some_of};
use crate::store::Store;

const LOOKS_AT_ONCE: usize = 16;
const LOOKS_PER_SERVER: usize = 2;
const MESSAGES_SHOWN: usize = 10;

/// Does light work for each shard, a few at once, and gives the results in order.
pub async fn for_each_share<'a, T, F: Future<Output = T>>(
    shares: &'a [Share],
    work: impl Fn(&'a Share) -> F,
) -> Vec<T> {
    let all = Semaphore::new(LOOKS_AT_ONCE);
    let servers: HashMap<&String, Semaphore> =
        shares.iter().map(|share| (&share.server, Semaphore::new(LOOKS_PER_SERVER))).collect();
    let mut turns = Vec::new();
    for share in shares {
        let all = &all;
        let server = &servers[&share.server];
        let work = &work;
        turns.push(async move {
            let _ordinals = (server.acquire().await, all.acquire().await);
            // Boxed, so that the shards that wait take no room.
            Box::pin(work(share)).await
        });
    }
    join_all(turns).await
}

/// One line for the shards whose messages differ only in their numbers, as those of numbered tables do.
pub fn folded<'a>(messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut kinds: Vec<(String, &str, Vec<&str>)> = Vec::new();
    for (shard, message) in messages {
        let kind: String = message.chars().filter(|character| !character.is_ascii_digit()).collect();
        match kinds.iter_mut().find(|(known, ..)| *known == kind) {
            Some((.., shards)) => shards.push(shard),
            None => kinds.push((kind, message, vec![shard])),
        }
    }
    let line = |(_, message, shards): &(String, &str, Vec<&str>)| match &shards[1..] {
        [] => format!("shard {}: {message}", shards[0]),
        others => format!("shard {}: {message} (likewise {})", shards[0], some_of(others.iter().copied())),
    };
    let rest = kinds.get(MESSAGES_SHOWN..).filter(|rest| !rest.is_empty());
    let rest = rest.map(|rest| format!("and {} of other shards", counted(rest.len() as u64, "more message")));
    kinds.iter().take(MESSAGES_SHOWN).map(line).chain(rest).collect()
}

fn summed(step: &Step, shares: &[Share], plans: &[Result<Plan>]) -> Plan {
    let line = |(share, plan): (&Share, &Result<Plan>)| ShardPlan {
        shard: share.shard.name.clone(),
        table: share.step.table().unwrap_or_default().to_owned(),
        server: share.server.clone(),
        estimated_rows: plan.as_ref().map_or(0, |plan| plan.estimated_rows),
        table_rows: plan.as_ref().map_or(0, |plan| plan.table_rows),
        error: match plan {
            Ok(plan) => plan.refuse_if_unsafe().err().map(|error| format!("{error:#}")),
            Err(error) => Some(format!("{error:#}")),
        },
    };
    let shards: Vec<ShardPlan> = shares.iter().zip(plans).map(line).collect();
    let sound = shards.iter().zip(plans).filter(|(shard, _)| shard.error.is_none());
    let sound: Vec<(&str, &Plan)> =
        sound.filter_map(|(shard, plan)| Some((shard.shard.as_str(), plan.as_ref().ok()?))).collect();
    let problems = folded(shards.iter().filter_map(|shard| Some((shard.shard.as_str(), shard.error.as_deref()?))));
    let warnings =
        folded(sound.iter().flat_map(|(shard, plan)| plan.warnings.iter().map(|text| (*shard, text.as_str()))));
    let servers = shares.iter().map(|share| &share.server).collect::<BTreeSet<_>>().len() as u64;
    let group = step.group().unwrap_or_default();
    let mut plan = sound.first().map_or_else(Plan::default, |(_, plan)| (*plan).clone());
    let example = if sound.is_empty() { String::new() } else { format!(", such as {}", plan.source) };
    plan.source =
        format!("group {group}: {} on {}{example}", counted(shards.len() as u64, "shard"), counted(servers, "server"));
    let merged = shares.iter().any(|share| share.shard.merge);
    plan.dest = plan
        .dest
        .map(|dest| if merged { format!("merged, as in {dest}") } else { format!("each shard's own, such as {dest}") });
    if sound.is_empty() {
        plan.action = step.direction().unwrap_or_default();
        plan.refusals = problems;
        plan.dest = (plan.action != Direction::Purge).then(|| format!("the archives of the group {group}"));
    } else {
        let failing = count((shards.len() - sound.len()) as u64);
        let lead = (!problems.is_empty()).then(|| format!("{failing} of the shards will fail, and the others go on"));
        plan.warnings = lead.into_iter().chain(problems).chain(warnings).collect();
    }
    plan.runs_out = sound.iter().find_map(|(_, plan)| plan.runs_out.clone());
    plan.table = step.table().unwrap_or_default().to_owned();
    plan.estimated_rows = sound.iter().map(|(_, plan)| plan.estimated_rows).sum();
    plan.dest_bytes = sound.iter().map(|(_, plan)| plan.dest_bytes).sum();
    plan.log_bytes = sound.iter().map(|(_, plan)| plan.log_bytes).sum();
    plan.table_rows = sound.iter().map(|(_, plan)| plan.table_rows).sum();
    plan.estimate_is_upper_bound = sound.iter().any(|(_, plan)| plan.estimate_is_upper_bound);
    // Each shard has bounds of its own.
    (plan.index, plan.bounds, plan.shard, plan.shards) = (None, None, None, shards);
    plan
}

pub async fn plan(store: &Store, step: &Step) -> Result<Plan> {
    plan_for(store, step, None).await
}

/// As a run of `job` would find it, which goes on where the last one was stopped.
pub async fn plan_for(store: &Store, step: &Step, job: Option<&str>) -> Result<Plan> {
    let hides_keys = job.is_some() && store.is_shared();
    let readied = |request: Request| Request { hides_keys, ..request.resuming(&store.home, job) };
    if let Step::Restore(restore) = step
        && let Some(side) = &restore.copy_to
    {
        return archive::tools::plan_side_table(&requests::request(store, step).await?, side).await;
    }
    archive::share_memories(store).await?;
    let Some(shares) = shards::shares(store, step).await? else {
        return archive::dry_run(&store.home, &readied(requests::request(store, step).await?)).await;
    };
    let plans = for_each_share(&shares, |share| async {
        let planned = archive::dry_run(&store.home, &readied(share.request(store).await?)).await;
        planned.map_err(|error| without_values(&error).filter(|_| hides_keys).map_or(error, anyhow::Error::msg))
    });
    Ok(summed(&requests::with_ends(store, step).await?, &shares, &plans.await))
}
