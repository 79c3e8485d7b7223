//! Asks the servers whether they can take another batch. Whatever cannot be read counts as a no.

use std::time::{Duration, Instant};

use super::probe::{PROBE_DEADLINE, Probe};
use super::request::Request;
use super::trail::Trail;
use crate::db::{Db, DbError, DbResult, Failure, Lag, Options};
use crate::model::limits::Limits;
use crate::model::span::Span;
use crate::model::text::{clipped, count, duration};

/// How long an answer stands before the servers are asked again.
const ANSWER_STANDS: Duration = Duration::from_millis(250);

pub struct Throttle {
    replicas: Vec<Probe>,
    production: Probe,
    /// Opened only where lag is measured by positions.
    primary: Probe,
    trail: Trail,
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

async fn lag_of(replica: &mut Probe, primary: &mut Probe, trail: &mut Trail) -> DbResult<Lag> {
    let engine = &mut replica.db().await?.engine;
    let lag = engine.lag().await?;
    let (Lag::Seconds(own), Some(applied)) = (&lag, engine.log_position().await?) else { return Ok(lag) };
    let written = primary.db().await?.engine.log_position().await?.unwrap_or(applied);
    Ok(Lag::Seconds(trail.seconds_past(written, applied).max(*own)))
}

impl Throttle {
    pub fn new(request: &Request, database: &str, options: &Options) -> Self {
        let probe = |address| Probe::new(address, Options { deadline: PROBE_DEADLINE, tag: None, ..options.clone() });
        Self {
            replicas: request.replicas.read.iter().chain(&request.replicas.watched).map(probe).collect(),
            production: probe(&request.production),
            primary: probe(&request.production),
            trail: Trail::default(),
            database: database.to_owned(),
            last: None,
        }
    }

    async fn lagging(&mut self, most: Span) -> Option<String> {
        for replica in &mut self.replicas {
            let lag = lag_of(replica, &mut self.primary, &mut self.trail).await.unwrap_or_else(|error| {
                replica.close();
                self.primary.close();
                Lag::Unknown(error.message)
            });
            if let Some(reason) = lag_reason(&replica.address.endpoint(), &lag, most) {
                return Some(reason);
            }
        }
        None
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

    async fn ask(&mut self, limits: &Limits) -> Option<String> {
        if let Some(most) = limits.lag_in_force()
            && let Some(reason) = self.lagging(most).await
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
    pub async fn reason(&mut self, limits: &Limits) -> Option<String> {
        if self.last.as_ref().is_none_or(|(at, asked, _)| at.elapsed() >= ANSWER_STANDS || asked != limits) {
            let reason = self.ask(limits).await;
            self.last = Some((Instant::now(), limits.clone(), reason));
        }
        self.last.as_ref().and_then(|(.., reason)| reason.clone())
    }
}
