//! Placing and lifting holds.

use anyhow::{Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::model::{Hold, Moment, Run, Scope, Span, Status, invalid, invalid_key, is_url, one_line};
use crate::resolve::{self, Holds};
use crate::store::{Delivery, Store};

const LONGEST_REASON: usize = 300;

#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct NewHold {
    /// Why, for whoever finds the work held
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
    /// Hold only the work that uses this connection's server
    #[arg(long, value_name = "NAME")]
    pub connection: Option<String>,
    /// Hold only the steps on this group
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
    /// Hold only the jobs with this tag
    #[arg(long)]
    pub tag: Option<String>,
    /// End it after this long, such as 2h
    #[arg(id = "for", long, value_name = "SPAN")]
    #[serde(rename = "for")]
    pub length: Option<Span>,
    /// End it at this time, such as "2026-11-12 06:00"
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_coming)]
    #[serde(deserialize_with = "coming_time")]
    pub until: Option<Moment>,
    /// Begin at this time, or after this long, and not at once
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_coming)]
    #[serde(deserialize_with = "coming_time")]
    pub from: Option<Moment>,
}

fn coming_time<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Moment>, D::Error> {
    Moment::parse_coming(&String::deserialize(input)?).map(Some).map_err(serde::de::Error::custom)
}

/// Those in force and those that are planned, the earliest first.
pub async fn list(store: &Store) -> Result<Vec<Hold>> {
    store.holds(Moment::now()).await
}

/// A name that matches nothing is refused, since a hold that has nothing would mislead.
pub async fn add(store: &Store, new: NewHold) -> Result<(Hold, Delivery)> {
    let now = Moment::now();
    let reason = one_line(new.reason.trim());
    if reason.is_empty() || reason.chars().count() > LONGEST_REASON {
        invalid_key!("reason", "is needed, in up to {LONGEST_REASON} characters: say why the work is held");
    }
    let (scope, server) = match (new.connection, new.group, new.tag) {
        (None, None, None) => (Scope::All, None),
        (Some(name), None, None) if is_url(&name) => invalid_key!("connection", "takes a name, not a URL"),
        (Some(name), None, None) => {
            let address = store.bare_address(&resolve::connection(store, &name).await?.name).await?;
            (Scope::Connection(name), address.as_ref().map(resolve::server))
        }
        (None, Some(name), None) => (Scope::Group(resolve::group(store, &name).await?.name), None),
        (None, None, Some(tag)) => super::jobs::tagged(store, &tag).await.map(|_| (Scope::Tag(tag), None))?,
        _ => invalid!("connection, group and tag each need a hold of their own"),
    };
    let from = new.from.unwrap_or(now).max(now);
    let until = match (new.until, new.length) {
        (Some(_), Some(_)) => invalid_key!("until", "cannot go with for"),
        (until, length) => until.or(length.map(|length| new.from.unwrap_or(now) + length.0)),
    };
    if let Some(until) = until.filter(|until| *until <= from) {
        invalid_key!("until", "is not valid: the hold would end at {}, before it begins", until.local());
    }
    let who = Store::operator();
    let ends_by_date = new.until.or(new.from).is_some();
    store.add_hold(Hold { scope, server, reason, who, from, until, ends_by_date, ..Hold::default() }).await
}

/// Ends a hold, or cancels a planned one. With no id, it is the only one in force.
pub async fn lift(store: &Store, id: Option<i64>) -> Result<Hold> {
    store.admit_orders().await.context("the store cannot be written, so no hold can be lifted yet")?;
    let mut holds = list(store).await?;
    holds.retain(|hold| id.map_or(hold.is_in_force(Moment::now()), |id| hold.id == id));
    match (&holds[..], id) {
        ([hold], _) => store.remove_hold(hold).await?,
        ([], Some(id)) => invalid!("there is no hold {id}; see `stowdeck hold list`"),
        ([], None) => invalid!("no hold is in force"),
        _ => invalid!("several holds are in force; name one from `stowdeck hold list`"),
    }
    super::runs::catch_up(store).await?;
    Ok(holds.remove(0))
}

/// The runs that a hold covers and that are still at work.
pub async fn runs_not_at_rest(store: &Store) -> Result<Vec<Run>> {
    let holds = Holds::in_force(store).await?;
    let mut working = Vec::new();
    for run in store.live_runs().await?.into_iter().filter(|run| run.status == Status::Running) {
        let job = store.definition(run.id).await?.unwrap_or_default();
        let Some(step) = job.steps.get(run.progress.step) else { continue };
        let mut shards = store.shard_results(run.id).await?.into_iter().filter(|shard| shard.status == run.status);
        if holds.on_step(store, &job.tags, step).await?.is_some()
            || shards.any(|shard| holds.on_servers(&[shard.server]).is_some())
        {
            working.push(run);
        }
    }
    Ok(working)
}
