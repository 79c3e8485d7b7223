//! Named checks that run before every move. A check reads, and never changes anything.

mod access;
mod asides;
mod citus;
mod copies;
mod coverage;
mod identity;
mod ownership;
mod pacing;
mod recoding;
mod shape;
mod side_effects;

use anyhow::Result;
use serde::Serialize;

use super::{Member, Record};
use crate::archive::Request;
use crate::db::{Db, Filter, Table, Walk};
use crate::model::Direction;
use crate::store::Home;

pub use identity::{primary, same_server};
pub use pacing::mismatch;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "result", content = "message", rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn(String),
    /// With the cause and the remedy.
    Refuse(String),
}

impl Verdict {
    pub fn unless(refusal: Option<String>) -> Self {
        refusal.map_or(Self::Pass, Self::Refuse)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
}

pub struct Subject<'a> {
    pub home: &'a Home,
    /// One for each member, where the archive is tables.
    pub records: &'a mut [Record],
    pub request: &'a Request,
    pub production: &'a mut Db,
    pub archive: Option<&'a mut Db>,
    pub members: &'a [Member],
    pub filter: Option<&'a Filter>,
    pub walk: Option<&'a Walk>,
    /// Both ends are one server, or one cluster.
    pub is_one_server: bool,
    /// This look follows a reconnect.
    pub is_under_way: bool,
}

impl<'a> Subject<'a> {
    /// The server that rows leave, and its tables.
    fn emptied(&mut self) -> (&mut Db, Vec<&'a Table>) {
        match &mut self.archive {
            Some(archive) if self.request.is_restore() => {
                (archive, self.members.iter().filter_map(|member| member.archive.as_ref()).collect())
            }
            _ => (self.production, self.members.iter().map(|member| &member.production).collect()),
        }
    }

    /// The members whose archive table exists already.
    fn pairs(&self) -> impl Iterator<Item = (&'a Member, &'a Table)> + use<'a> {
        self.members.iter().filter_map(|member| Some((member, member.archive.as_ref()?)))
    }
}

pub async fn run(subject: &mut Subject<'_>) -> Result<Vec<Check>> {
    let mut checks = vec![
        ("writable", access::writable(subject)),
        ("primaries", identity::ends_are_primaries(subject).await?),
        ("privileges", access::privileges(subject).await?),
        ("references", side_effects::references(subject).await?),
        ("triggers", side_effects::triggers(subject).await?),
        ("index", shape::index(subject)),
        ("highest id", side_effects::highest_id(subject)),
    ];
    if !(subject.request.is_restore() && subject.archive.is_none())
        && let refusal @ Verdict::Refuse(_) = access::deletable(subject).await?
    {
        checks.push(("replica identity", refusal));
    }
    checks.extend(citus::families_fit_shards(subject).map(|verdict| ("citus", verdict)));
    if subject.request.direction == Direction::Archive {
        checks.push(("large objects", shape::large_objects(subject).await?));
    }
    if subject.request.is_restore()
        && let Some(refusal) = asides::unfinished_partition(subject)
    {
        checks.push(("partitions", Verdict::Refuse(refusal)));
    }
    if subject.request.direction.deletes_from_production()
        && let Some(refusal) = asides::rows_set_aside(subject).await?
    {
        checks.push(("partitions", Verdict::Refuse(refusal)));
    }
    if let Some(refusal) = asides::set_aside_elsewhere(subject).await? {
        checks.push(("partitions", Verdict::Refuse(refusal)));
    }
    if subject.members.iter().any(Member::is_keyless) {
        checks.push(("no key", shape::keyless(subject)));
    }
    if subject.members.iter().any(|member| member.all_links().next().is_some()) {
        checks.push(("children", shape::children(subject).await?));
        if subject.members[1..]
            .iter()
            .any(|member| !member.production.ancestors.is_empty() || !member.production.partitions.is_empty())
        {
            checks.push(("partitions of children", coverage::links(subject).await?));
        }
    }
    if subject.members.iter().any(|member| !member.referrers.is_empty()) {
        checks.push(("referrers", shape::referrers(subject).await?));
    }
    if subject.archive.is_some() {
        checks.extend([
            ("separate dest", identity::separate(subject)),
            ("dest not a replica", identity::not_a_replica(subject).await?),
            ("source not a replica", identity::source_not_a_replica(subject).await?),
            ("dest database", identity::database_not_replicated(subject).await?),
            ("dest columns", shape::columns(subject).await?),
            ("dest key", shape::key(subject)),
            ("dest references", side_effects::dest_references(subject).await?),
            ("subscribers", side_effects::subscribers(subject).await?),
            ("same source", ownership::same_source(subject).await?),
            ("same columns", ownership::same_columns(subject).await?),
        ]);
        checks.extend(recoding::harm_by_recoding(subject).await?.map(|harm| ("character sets", Verdict::Refuse(harm))));
        // These read the dest's rows, which takes a dest that is fit.
        if !checks.iter().any(|(_, verdict)| matches!(verdict, Verdict::Refuse(_))) && !subject.request.is_restore() {
            checks.push(("true copies", copies::true_copies(subject).await?));
        }
    }
    if subject.archive.is_some() || subject.request.is_restore() {
        checks.push(("durable commits", access::durable(subject).await?));
    }
    // Once under way, a run waits for a replica that is down instead of failing.
    if !subject.is_under_way {
        checks.extend(pacing::all(subject).await?);
    }
    Ok(checks.into_iter().map(|(name, verdict)| Check { name, verdict }).collect())
}
