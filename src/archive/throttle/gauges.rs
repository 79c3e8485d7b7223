//! Asks the servers whether they can take another batch. Whatever cannot be read counts as a no.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{PROBE_DEADLINE, Probe, Trail};
use crate::archive::Request;
use crate::db::{Db, DbError, DbResult, Failure, Lag, Options};
use crate::model::{Limits, Span, Wait, clipped, one_line};
use crate::work::Found;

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

impl Reading {
    fn unknown(name: String, error: DbError) -> Self {
        Self { name, lag: Lag::Unknown(error.message), positions: None, is_by_primary: false }
    }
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
    last: Option<(Instant, Limits, Option<Wait>)>,
    /// Why a replica that was found can no longer be measured, for the run to take note of.
    pub lost_replica: Option<String>,
    /// Of the slowest, when they were last asked.
    pub lag_seconds: Option<u64>,
}

/// The first of the load limits and the query that says to wait.
pub async fn strain(db: &mut Db, limits: &Limits) -> DbResult<Option<Wait>> {
    let server = db.server().name.clone();
    let within = |what: &'static str| move |error: DbError| DbError::new(error.failure, format!("{what}: {error}"));
    let mut reason = None;
    for (measure, most) in limits.load_in_force() {
        let unknown = || DbError::new(Failure::Other, format!("{server} has no status number {measure}"));
        let value =
            db.engine.load(measure).await.and_then(|value| value.ok_or_else(unknown)).map_err(within("max_load"))?;
        let over = || Wait::Load { measure: measure.to_string(), server: server.clone(), value, most: *most };
        reason = reason.or((value > *most).then(over));
    }
    if let Some(query) = limits.query_in_force() {
        let answer = db.first_value(query).await.map_err(within("throttle_query"))?;
        // PostgreSQL prints false as f.
        let says_wait = answer.trim().parse::<f64>().map_or(!matches!(answer.trim(), "" | "f"), |number| number > 0.0);
        reason = reason.or(says_wait.then(|| Wait::ThrottleQuery(one_line(&clipped(&answer, 200)))));
    }
    Ok(reason)
}

/// Why a replica must be waited for.
pub fn lag_wait(replica: &str, lag: &Lag, most: Span, is_named: bool) -> Option<Wait> {
    let replica = replica.to_owned();
    match lag {
        Lag::Seconds(seconds) if Duration::from_secs(*seconds) <= most.0 => None,
        Lag::Seconds(seconds) => Some(Wait::Lag { replica, lag: Duration::from_secs(*seconds), most, is_named }),
        Lag::Unknown(cause) => Some(Wait::UnknownLag { replica, cause: one_line(cause), is_named }),
        Lag::NotAReplica => Some(Wait::UnknownLag { replica, cause: "it is no replica any more".into(), is_named }),
    }
}

async fn read(replica: &mut Probe, primary: &mut Probe) -> DbResult<Reading> {
    let name = replica.address.name();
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
    let followers = engine.followers().await?;
    let written = engine.log_position().await?.unwrap_or(0);
    let reading = |name: &String| {
        let own = followers.iter().filter(|follower| follower.name == *name).filter_map(|follower| follower.progress);
        let (progress, seconds) = own.min_by_key(|(progress, _)| progress.applied)?;
        let positions = Some((written, progress.applied));
        Some(Reading { name: name.clone(), lag: Lag::Seconds(seconds), positions, is_by_primary: true })
    };
    Ok(names.iter().filter_map(reading).collect())
}

impl Throttle {
    pub fn new(request: &Request, replicas: &Found, database: &str, options: &Options) -> Self {
        let probe = |address| Probe::new(address, Options { deadline: PROBE_DEADLINE, tag: None, ..options.clone() });
        let named = request.watched_replicas().map(|address| Watched { probe: probe(address), is_named: true });
        let found = replicas.reached.iter().map(|found| Watched { probe: probe(&found.address), is_named: false });
        Self {
            replicas: named.chain(found).collect(),
            followers: replicas.reported.iter().map(|follower| follower.name.clone()).collect(),
            production: probe(&request.production),
            primary: probe(&request.production),
            trails: HashMap::new(),
            ceiling: None,
            database: database.to_owned(),
            lost_replica: None,
            lag_seconds: None,
            last: None,
        }
    }

    async fn readings(&mut self) -> Vec<Reading> {
        let mut readings = Vec::new();
        for ordinal in (0..self.replicas.len()).rev() {
            let Watched { probe, is_named } = &mut self.replicas[ordinal];
            let name = probe.address.name();
            match read(probe, &mut self.primary).await {
                Ok(reading) if reading.lag == Lag::NotAReplica && !*is_named => drop(self.replicas.remove(ordinal)),
                Ok(reading) => readings.push(reading),
                Err(error) if *is_named => {
                    probe.close();
                    self.primary.close();
                    readings.push(Reading::unknown(name, error));
                }
                Err(error) => {
                    self.replicas.remove(ordinal);
                    self.lost_replica = Some(format!("the replica {name} can no longer be measured: {error}"));
                }
            }
        }
        if !self.followers.is_empty() {
            match read_followers(&mut self.primary, &self.followers).await {
                Ok(reported) => readings.extend(reported),
                Err(error) => {
                    self.primary.close();
                    readings.push(Reading::unknown(self.followers.join(", "), error));
                }
            }
        }
        readings
    }

    async fn lagging(&mut self, settled: u64, most: Span) -> Option<Wait> {
        let mut reason = None;
        self.lag_seconds = None;
        for Reading { name, mut lag, positions, is_by_primary } in self.readings().await {
            if let (Lag::Seconds(seconds), Some(positions)) = (&mut lag, positions) {
                let trail = self.trails.entry(name.clone()).or_default();
                let now = Instant::now();
                let past = trail.seconds_past(positions, settled, now);
                if is_by_primary {
                    *seconds = past.max(*seconds);
                }
                let ceiling = (trail.ceiling(Duration::from_secs(*seconds), most.0, now), name.clone());
                self.ceiling = self.ceiling.take().into_iter().chain([ceiling]).min();
            }
            if let Lag::Seconds(seconds) = lag {
                self.lag_seconds = self.lag_seconds.max(Some(seconds));
            }
            let is_named = self.replicas.iter().any(|one| one.is_named && one.probe.address.name() == name);
            reason = reason.or(lag_wait(&name, &lag, most, is_named));
        }
        reason
    }

    /// How many more root rows the replicas can take once `taken` are under way or gone, and which of them says so.
    pub fn room(&self, taken: u64) -> Option<(u64, &str)> {
        self.ceiling.as_ref().map(|(ceiling, name)| (ceiling.saturating_sub(taken), name.as_str()))
    }

    /// The replica that has no room for another batch.
    pub fn slowest(&self, taken: u64) -> Option<&str> {
        self.room(taken).filter(|(room, _)| *room < LEAST_ROOM).map(|(_, name)| name)
    }

    async fn strained(&mut self, limits: &Limits) -> DbResult<Option<Wait>> {
        let is_new = !self.production.is_open();
        let db = self.production.db().await?;
        if is_new {
            let server = db.server().clone();
            db.engine.use_database(&self.database).await?;
            db.engine.read_filters_as_client(&server).await?;
        }
        strain(db, limits).await
    }

    async fn ask(&mut self, settled: u64, limits: &Limits) -> Option<Wait> {
        self.ceiling = None;
        if let Some(most) = limits.lag_in_force()
            && let Some(reason) = self.lagging(settled, most).await
        {
            return Some(reason);
        }
        if limits.load_in_force().is_empty() && limits.query_in_force().is_none() {
            return None;
        }
        self.strained(limits).await.unwrap_or_else(|error| {
            self.production.close();
            Some(Wait::UnknownLoad(one_line(&error.message)))
        })
    }

    /// Why the next batch must wait. Of the `taken` root rows, `settled` had moved before this call.
    pub async fn wait(&mut self, limits: &Limits, settled: u64, taken: u64) -> Option<Wait> {
        let is_waiting = self.last.as_ref().is_some_and(|(.., reason)| reason.is_some());
        let stands = if self.slowest(taken).is_some() && !is_waiting { FULL_ANSWER_STANDS } else { ANSWER_STANDS };
        if self.last.as_ref().is_none_or(|(at, asked, _)| at.elapsed() >= stands || asked != limits) {
            let reason = self.ask(settled, limits).await;
            self.last = Some((Instant::now(), limits.clone(), reason));
        }
        self.last.as_ref().and_then(|(.., reason)| reason.clone())
    }
}
