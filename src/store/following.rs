//! Jobs that follow another. A follower's `next_at` is when the first run that it has yet to answer ended.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Store, Target, sql};
use crate::model::{Job, Moment, invalid, some_of, suggestion};

/// Belongs in the transaction that ends a run of `earlier`.
pub(super) async fn wake_followers(on: &dyn Target, earlier: &str, ended_at: Moment) -> Result<()> {
    let wake = sql("UPDATE jobs SET next_at = ? WHERE schedule = ? AND enabled = 1 AND next_at IS NULL");
    wake.bind(ended_at).bind(Job::timing_after(earlier)).run(on).await
}

pub(super) async fn next_end(on: &dyn Target, earlier: &str, after: Option<Moment>) -> Result<Option<Moment>> {
    let query =
        "SELECT ended_at FROM runs INDEXED BY runs_by_end WHERE ended_at > ? AND job = ? ORDER BY ended_at LIMIT 1";
    sql(query).bind(after).bind(earlier).value(on).await
}

pub(super) async fn followers(on: &dyn Target, earlier: &str) -> Result<Vec<Job>> {
    let rows =
        sql("SELECT * FROM jobs WHERE schedule = ? ORDER BY name").bind(Job::timing_after(earlier)).rows(on).await?;
    rows.iter().map(|row| row.json("body")).collect()
}

/// Refuses `jobs` if, in place of their stored namesakes, one would follow a missing job or come round to itself.
pub(super) async fn check_order(on: &dyn Target, jobs: &[&Job]) -> Result<()> {
    let given: HashMap<&str, &Job> = jobs.iter().map(|job| (job.name.as_str(), *job)).collect();
    let mut sound = HashSet::new();
    for job in jobs.iter().filter(|job| job.after.is_some()) {
        let (mut chain, mut next) = (vec![job.name.clone()], job.after.clone());
        let mut met = HashSet::from([job.name.clone()]);
        while let Some(name) = next.filter(|name| !sound.contains(name)) {
            if !met.insert(name.clone()) {
                let others = some_of(chain.iter().skip_while(|own| **own != name).skip(1).map(String::as_str));
                let through = if others.is_empty() { others } else { format!(", through {others}") };
                invalid!("after makes a cycle: {name} would follow itself{through}");
            }
            next = match given.get(name.as_str()) {
                Some(earlier) => earlier.after.clone(),
                None if let Some(row) = sql("SELECT * FROM jobs WHERE name = ?").bind(&name).row(on).await? => {
                    row.json::<Job>("body")?.after
                }
                None => {
                    let stored: Vec<String> = sql("SELECT name FROM jobs").column(on).await?;
                    let hint = suggestion(&name, stored.iter().map(String::as_str).chain(given.keys().copied()));
                    invalid!("{} cannot run after {name:?}: there is no such job{hint}", chain[chain.len() - 1])
                }
            };
            chain.push(name);
        }
        sound.extend(chain);
    }
    Ok(())
}

impl Store {
    pub async fn followers(&self, earlier: &str) -> Result<Vec<Job>> {
        followers(&*self.pool, earlier).await
    }

    pub async fn check_order(&self, jobs: &[&Job]) -> Result<()> {
        check_order(&*self.pool, jobs).await
    }
}
