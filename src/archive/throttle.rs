//! Asks the servers whether they can take another batch. Whatever cannot be read counts as a no.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::plan::Inspection;
use super::probe::{PROBE_DEADLINE, Probe};
use super::request::Request;
use super::trail::Trail;
use crate::db::{Db, DbError, DbResult, Failure, Lag, Options};
use crate::model::limits::Limits;
use crate::model::span::Span;
use crate::model::text::{clipped, count, duration};

/// How long an answer stands before the servers are asked again.
const ANSWER_STANDS: Duration = Duration::from_millis(250);

/// Sooner, while the run waits only for a replica to apply what it has been sent.
const FULL_ANSWER_STANDS: Duration = Duration::from_millis(25);
/// A batch is not worth starting for fewer families.
const LEAST_ROOM: u64 = 100;

struct Watched {
    probe: Probe,
    /// One that was only found cannot stop the run by being out of reach.
    is_named: bool,
}

/// How a replica stands.
struct Reading {
    name: String,
    lag: Lag,
    /// Where the log stands, and where the replica does.
    positions: Option<(u64, u64)>,
    /// The first position is the primary's own, so the time since it was passed counts as lag.
    is_by_primary: bool,
}

pub struct Throttle {
    replicas: Vec<Watched>,
    /// The primary itself reports on these.
    followers: Vec<String>,
    production: Probe,
    /// Opened only where lag is measured by positions.
    primary: Probe,
    trails: HashMap<String, Trail>,
    /// How many families the run may have taken, and the replica that says so.
    ceiling: Option<(u64, String)>,
    /// Where the throttle query's bare names are looked for.
    database: String,
    /// When they were last asked, under which limits, and the answer.
    last: Option<(Instant, Limits, Option<String>)>,
}

/// The first of the load limits and the query that says to wait.
pub async fn strain(db: &mut Db, limits: &Limits) -> DbResult<Option<String>> {
    let endpoint = db.server().endpoint.clone();
    let within = |what: &'static str| move |error: DbError| DbError::new(error.failure, format!("{what}: {error}"));
    let mut reason = None;
    for (measure, most) in limits.load_in_force() {
        let unknown = || DbError::new(Failure::Other, format!("{endpoint} has no status number {measure}"));
        let value =
            db.engine.load(measure).await.and_then(|value| value.ok_or_else(unknown)).map_err(within("max_load"))?;
        let over = || format!("{measure} is {} on {endpoint}, over {}", count(value), count(*most));
        reason = reason.or((value > *most).then(over));
    }
    if let Some(query) = limits.query_in_force() {
        let answer = db.first_value(query).await.map_err(within("throttle_query"))?;
        // PostgreSQL prints false as f.
        let says_wait = answer.trim().parse::<f64>().map_or(!matches!(answer.trim(), "" | "f"), |number| number > 0.0);
        reason = reason.or(says_wait.then(|| format!("the throttle query says {}", clipped(&answer, 200))));
    }
    Ok(reason)
}

/// Why a replica must be waited for.
pub fn lag_reason(endpoint: &str, lag: &Lag, most: Span) -> Option<String> {
    match lag {
        Lag::Seconds(seconds) if Duration::from_secs(*seconds) <= most.0 => None,
        Lag::Seconds(seconds) => {
            Some(format!("the replica {endpoint} is {} behind, over {most}", duration(Duration::from_secs(*seconds))))
        }
        Lag::Unknown(cause) => Some(format!("the lag of the replica {endpoint} is unknown: {cause}")),
        Lag::NotAReplica => Some(format!("the lag of the replica {endpoint} is unknown: it is no replica any more")),
    }
}

async fn read(replica: &mut Probe, primary: &mut Probe) -> DbResult<Reading> {
    let name = replica.address.endpoint();
    let engine = &mut replica.db().await?.engine;
    let lag = engine.lag().await?;
    let Some(applied) = engine.log_position().await? else {
        let positions = engine.progress().await?.map(|progress| (progress.received, progress.applied));
        return Ok(Reading { name, lag, positions, is_by_primary: false });
    };
    let written = primary.db().await?.engine.log_position().await?.unwrap_or(applied);
    Ok(Reading { name, lag, positions: Some((written, applied)), is_by_primary: true })
}

/// Standbys that share a name count as one, the slowest.
async fn read_followers(primary: &mut Probe, names: &[String]) -> DbResult<Vec<Reading>> {
    let engine = &mut primary.db().await?.engine;
    let (followers, written) = (engine.followers().await?, engine.log_position().await?.unwrap_or(0));
    let reading = |name: &String| {
        let own = followers.iter().filter(|follower| follower.name == *name).filter_map(|follower| follower.progress);
        let (progress, seconds) = own.min_by_key(|(progress, _)| progress.applied)?;
        Some(Reading {
            name: name.clone(),
            lag: Lag::Seconds(seconds),
            positions: Some((written, progress.applied)),
            is_by_primary: true,
        })
    };
    Ok(names.iter().filter_map(reading).collect())
}

impl Throttle {
    pub fn new(request: &Request, inspection: &Inspection, options: &Options) -> Self {
        let probe = |address| Probe::new(address, Options { deadline: PROBE_DEADLINE, tag: None, ..options.clone() });
        let named = request.watched_replicas().map(|address| Watched { probe: probe(address), is_named: true });
        let found =
            inspection.replicas.reached.iter().map(|found| Watched { probe: probe(&found.address), is_named: false });
        Self {
            replicas: named.chain(found).collect(),
            followers: inspection.replicas.reported.iter().map(|follower| follower.name.clone()).collect(),
            production: probe(&request.production),
            primary: probe(&request.production),
            trails: HashMap::new(),
            ceiling: None,
            database: inspection.members[0].production.name.database.clone(),
            last: None,
        }
    }

    async fn readings(&mut self, ledger: &Ledger) -> Vec<Reading> {
        let (mut readings, mut unmeasured) = (Vec::new(), None);
        for place in (0..self.replicas.len()).rev() {
            let Watched { probe, is_named } = &mut self.replicas[place];
            let name = probe.address.endpoint();
            match read(probe, &mut self.primary).await {
                Ok(reading) if reading.lag == Lag::NotAReplica && !*is_named => drop(self.replicas.remove(place)),
                Ok(reading) => readings.push(reading),
                Err(error) if *is_named => {
                    probe.close();
                    self.primary.close();
                    readings.push(Reading {
                        name,
                        lag: Lag::Unknown(error.message),
                        positions: None,
                        is_by_primary: false,
                    });
                }
                Err(error) => {
                    self.replicas.remove(place);
                    unmeasured = Some(format!("the replica {name} can no longer be measured: {error}"));
                }
            }
        }
        if !self.followers.is_empty() {
            match read_followers(&mut self.primary, &self.followers).await {
                Ok(reported) => readings.extend(reported),
                Err(error) => {
                    self.primary.close();
                    let (name, lag) = (self.followers.join(", "), Lag::Unknown(error.message));
                    readings.push(Reading { name, lag, positions: None, is_by_primary: false });
                }
            }
        }
        if let Some(cause) = unmeasured {
            ledger.is_cautious.store(true, Ordering::Relaxed);
            ledger.context.warn(format!("{cause}; going on at a cautious pace"));
        }
        readings
    }

    async fn lagging(&mut self, ledger: &Ledger, most: Span) -> Option<String> {
        // Before the positions, so that they cover these families.
        let (settled, mut reason) = (ledger.state().taken, None);
        for Reading { name, mut lag, positions, is_by_primary } in self.readings(ledger).await {
            if let (Lag::Seconds(seconds), Some(positions)) = (&mut lag, positions) {
                let (trail, now) = (self.trails.entry(name.clone()).or_default(), Instant::now());
                let past = trail.seconds_past(positions, settled, now);
                if is_by_primary {
                    *seconds = past.max(*seconds);
                }
                let ceiling = (trail.ceiling(Duration::from_secs(*seconds), most.0, now), name.clone());
                self.ceiling = self.ceiling.take().into_iter().chain([ceiling]).min();
            }
            let is_named = self.replicas.iter().any(|one| one.is_named && one.probe.address.endpoint() == name);
            let remedy = if is_named { "" } else { " (ignore_replica passes it over)" };
            reason = reason.or(lag_reason(&name, &lag, most).map(|cause| cause + remedy));
        }
        reason
    }

    /// How many more families the replicas can take once `taken` are under way or gone, and which of them says so.
    pub fn room(&self, taken: u64) -> Option<(u64, &str)> {
        self.ceiling.as_ref().map(|(ceiling, name)| (ceiling.saturating_sub(taken), name.as_str()))
    }

    /// The replica that has no room for another batch.
    pub fn slowest(&self, taken: u64) -> Option<&str> {
        self.room(taken).filter(|(room, _)| *room < LEAST_ROOM).map(|(_, name)| name)
    }

    async fn strained(&mut self, limits: &Limits) -> DbResult<Option<String>> {
        let is_new = !self.production.is_open();
        let db = self.production.db().await?;
        if is_new {
            let server = db.server().clone();
            db.engine.use_database(&self.database).await?;
            db.engine.read_filters_as_client(&server).await?;
        }
        strain(db, limits).await
    }

    async fn ask(&mut self, ledger: &Ledger, limits: &Limits) -> Option<String> {
        self.ceiling = None;
        if let Some(most) = limits.lag_in_force()
            && let Some(reason) = self.lagging(ledger, most).await
        {
            return Some(reason);
        }
        if limits.load_in_force().is_empty() && limits.query_in_force().is_none() {
            return None;
        }
        self.strained(limits).await.unwrap_or_else(|error| {
            self.production.close();
            Some(format!("the load is unknown: {error}"))
        })
    }

    /// Why the next batch must wait.
    pub async fn reason(&mut self, ledger: &Ledger, taken: u64) -> Option<String> {
        let limits = &ledger.limits();
        let is_held = self.last.as_ref().is_some_and(|(.., reason)| reason.is_some());
        let stands = if self.slowest(taken).is_some() && !is_held { FULL_ANSWER_STANDS } else { ANSWER_STANDS };
        if self.last.as_ref().is_none_or(|(at, asked, _)| at.elapsed() >= stands || asked != limits) {
            let reason = self.ask(ledger, limits).await;
            self.last = Some((Instant::now(), limits.clone(), reason));
        }
        self.last.as_ref().and_then(|(.., reason)| reason.clone())
    }
}
