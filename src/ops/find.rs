//! "Where is order 123?": a search of every source and archive that a table's jobs name.

use std::iter::repeat;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::archive::{MOST_ROWS, Request, Selection, Side, Sighting, find_rows};
use crate::model::{
    ArchiveStep, FleetOptions, MoveOptions, RestoreStep, Span, Step, duration, invalid_key, suggestion,
};
use crate::resolve;
use crate::store::Store;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const ROUTES_AT_ONCE: usize = 8;

#[derive(Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// The table, as a job names it
    pub table: String,
    /// The key's value, or COLUMN=VALUE for an indexed column
    #[arg(required = true, allow_negative_numbers = true)]
    pub values: Vec<String>,
    /// Search only where this job archives
    #[arg(long)]
    pub job: Option<String>,
    /// Production connection or URL; by default those of the table's jobs
    #[arg(long, value_name = "S")]
    pub source: Option<String>,
    /// Connection or URL of the archive, for one that no job names
    #[arg(long, value_name = "D")]
    pub dest: Option<String>,
    /// The archive table there; by default the production table's name
    #[arg(long, value_name = "T2")]
    pub dest_table: Option<String>,
    /// Group of shards, in place of a source and a dest
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
    /// Give up on whatever has not answered after this long; by default 30s
    #[arg(long, value_name = "SPAN")]
    pub time_limit: Option<Span>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Found {
    pub shard: Option<String>,
    #[serde(flatten)]
    pub row: Sighting,
    /// Brings this row back. A child row has none, since it returns with its parent.
    #[serde(skip)]
    pub restore: Option<RestoreStep>,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub rows: Vec<Found>,
    /// How many tables answered.
    pub searched: u64,
    /// What was not searched, or not to the end, and why.
    pub gaps: Vec<String>,
}

/// Which of a step's tables is sought.
#[derive(Clone, Copy, PartialEq)]
enum Sought {
    Root,
    /// By its ordinal among those that the step names.
    Child(usize),
    /// Only the server knows whether it is one.
    Descendant,
}

type Route = (ArchiveStep, Sought);

fn is_named(table: &str, asked: &str) -> bool {
    [table, table.rsplit('.').next().unwrap_or_default()]
        .iter()
        .any(|name| name.trim_matches('`').eq_ignore_ascii_case(asked))
}

impl Search {
    fn admits(&self, step: &ArchiveStep) -> bool {
        self.source.as_ref().is_none_or(|source| *source == step.source)
            && (self.group.is_none() || self.group == step.fleet.group)
            && (self.dest.is_none() || (&self.dest, &self.dest_table) == (&step.dest, &step.dest_table))
    }

    async fn routes(&self, store: &Store) -> Result<Vec<Route>> {
        let jobs = match &self.job {
            Some(name) => vec![super::jobs::get(store, name).await?],
            None => store.jobs().await?,
        };
        let (mut routes, mut known) = (Vec::<Route>::new(), Vec::new());
        for step in jobs.into_iter().flat_map(|stored| stored.job.steps) {
            let Step::Archive(step) = step else { continue };
            let child = step.options.child.iter().position(|child| is_named(&child.table, &self.table));
            known.push(step.table.clone());
            let sought = match child {
                Some(ordinal) => Some(Sought::Child(ordinal)),
                None if is_named(&step.table, &self.table) => Some(Sought::Root),
                None => step.with_children.then_some(Sought::Descendant),
            };
            routes.extend(sought.filter(|_| self.admits(&step)).map(|sought| (*step, sought)));
        }
        let is_named_by_a_job = routes.iter().any(|(_, sought)| *sought != Sought::Descendant);
        if is_named_by_a_job || self.source.is_some() || self.group.is_some() {
            routes.retain(|(_, sought)| *sought != Sought::Descendant);
        } else if routes.is_empty() {
            let hint = suggestion(&self.table, known.iter().map(String::as_str));
            let remedy = if hint.is_empty() { "; name its source and dest, or its group" } else { &hint };
            invalid_key!("table", "{:?} is in no job{remedy}", self.table);
        }
        let named = ArchiveStep {
            source: self.source.clone().unwrap_or_default(),
            table: self.table.clone(),
            dest: self.dest.clone(),
            dest_table: self.dest_table.clone(),
            purge: self.dest.is_none() && self.group.is_none(),
            fleet: FleetOptions { group: self.group.clone(), ..FleetOptions::default() },
            ..ArchiveStep::default()
        };
        Ok(if routes.is_empty() { vec![(named, Sought::Root)] } else { routes })
    }
}

fn restore_of(step: &ArchiveStep, shard: Option<&str>, row: &Sighting) -> RestoreStep {
    let MoveOptions { child, merge_as, dest_per, .. } = step.options.clone();
    let shards = shard.into_iter().map(str::to_owned).collect();
    RestoreStep {
        source: shard.is_none().then(|| step.source.clone()),
        table: Some(step.table.clone()),
        dest: step.dest.clone(),
        dest_table: step.dest_table.clone(),
        filter: Some(row.filter.clone()),
        fleet: FleetOptions { group: step.fleet.group.clone(), shards, ..FleetOptions::default() },
        options: MoveOptions { child, merge_as, dest_per, ..MoveOptions::default() },
        ..RestoreStep::default()
    }
}

/// What each side of one shard, or of a step on no group, holds.
type Answer = (Option<String>, Result<Vec<Result<Vec<Sighting>>>>);

async fn follow(store: &Store, search: &Search, (step, sought): &Route, began: Instant) -> Result<Vec<Answer>> {
    let limit = search.time_limit.map_or(TIME_LIMIT, |span| span.0);
    let deadline = began + limit;
    let look = async |request: Result<Request>| {
        // A filter's session, so that a typed time means what it does in the DBA's own client.
        let selection = Selection {
            filter: Some(String::new()),
            with_children: *sought == Sought::Descendant,
            whole_partitions: step.whole_partitions,
            ..Selection::default()
        };
        let request = Request { selection, ..request? };
        let child = match *sought {
            Sought::Root => None,
            Sought::Child(ordinal) => Some(request.options.child[ordinal].table.as_str()),
            Sought::Descendant => Some(search.table.as_str()),
        };
        let sides = timeout_at(deadline, find_rows(&request, child, &search.values)).await;
        sides
            .unwrap_or_else(|_| Err(anyhow!("{} gave no answer within {}", request.production.name(), duration(limit))))
    };
    let step = Step::Archive(Box::new(step.clone()));
    let Some(shares) = resolve::shares(store, &step).await? else {
        return Ok(vec![(None, look(resolve::request(store, &step).await).await)]);
    };
    let answers = resolve::for_each_share(&shares, |share| async { look(share.request(store).await).await }).await;
    Ok(shares.into_iter().map(|share| Some(share.shard.name)).zip(answers).collect())
}

impl Findings {
    fn add(&mut self, (step, sought): &Route, shard: &Option<String>, rows: Vec<Sighting>) {
        self.searched += 1;
        for row in rows {
            let restore =
                (row.side == Side::Dest && *sought == Sought::Root).then(|| restore_of(step, shard.as_deref(), &row));
            // Two jobs may name the same table.
            if !self.rows.iter().any(|known| known.row == row && known.shard == *shard) {
                self.rows.push(Found { shard: shard.clone(), row, restore });
            }
        }
    }
}

pub async fn find(store: &Store, search: &Search) -> Result<Findings> {
    if search.table.is_empty() || search.values.is_empty() {
        invalid_key!(if search.table.is_empty() { "table" } else { "values" }, "is missing");
    }
    let routes = search.routes(store).await?;
    let (mut findings, mut gaps) = (Findings::default(), Vec::new());
    let began = Instant::now();
    let follow = |route| follow(store, search, route, began);
    let answers: Vec<Vec<Answer>> = stream::iter(&routes).map(follow).buffered(ROUTES_AT_ONCE).try_collect().await?;
    for (route, (shard, sides)) in routes.iter().zip(answers).flat_map(|(route, answers)| repeat(route).zip(answers)) {
        for side in sides.unwrap_or_else(|error| vec![Err(error)]) {
            let gap = match &side {
                Ok(rows) => rows
                    .get(MOST_ROWS - 1)
                    .map(|row| format!("only the first {MOST_ROWS} rows of {} are shown", row.table)),
                Err(error) => Some(format!("{error:#}")),
            };
            gaps.extend(gap.map(|gap| (shard.clone(), gap)));
            side.into_iter().for_each(|rows| findings.add(route, &shard, rows));
        }
    }
    if findings.searched == 0 && gaps.is_empty() {
        invalid_key!("table", "{:?} is in no job; name its source and dest, or its group", search.table);
    }
    findings.gaps = resolve::folded(gaps.iter().filter_map(|(shard, gap)| Some((shard.as_deref()?, gap.as_str()))));
    findings.gaps.extend(gaps.into_iter().filter(|(shard, _)| shard.is_none()).map(|(_, gap)| gap));
    findings.gaps.dedup();
    Ok(findings)
}
