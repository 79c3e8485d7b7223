//! Notices a replica that the side which takes the rows has gained since the plan.

use std::time::{Duration, Instant};

use super::probe::Probe;
use crate::db::{Db, DbError, DbResult, Failure, Follower, Layout, Options};
use crate::work::{Found, Roster};

const ANSWER_STANDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Lookout {
    /// With a connection to each relay.
    rosters: Vec<(Roster, Option<Probe>)>,
    has_idle_subscribers: bool,
    asked: Option<Instant>,
}

impl Lookout {
    pub fn new(found: &Found, options: &Options) -> Self {
        let with_probe = |one: &Roster| (one.clone(), one.relay.as_ref().map(|own| Probe::new(own, options.clone())));
        let rosters = found.rosters.iter().map(with_probe).collect();
        Self { rosters, has_idle_subscribers: found.has_idle_subscribers, asked: Some(Instant::now()) }
    }

    /// Its error makes the run plan again, and so wait for the newcomer too.
    pub async fn look(&mut self, primary: &mut Db, layouts: &[Layout]) -> DbResult<()> {
        if self.asked.is_none_or(|asked| asked.elapsed() < ANSWER_STANDS) {
            return Ok(());
        }
        let mut has_newcomer = false;
        for (roster, relay) in &mut self.rosters {
            let followers = match relay {
                None => primary.engine.followers().await?,
                // One that is down feeds nobody.
                Some(relay) => async { relay.db().await?.engine.followers().await }.await.unwrap_or_else(|_| {
                    relay.close();
                    Vec::new()
                }),
            };
            has_newcomer |= roster.add(&Follower::heirs(&followers));
        }
        for layout in layouts.iter().filter(|_| self.has_idle_subscribers) {
            has_newcomer |= primary.engine.publication_of(layout.name()).await?.is_some();
        }
        self.asked = Some(Instant::now());
        match has_newcomer {
            true => Err(DbError::new(Failure::Changed, format!("{} has a new replica", primary.server().name))),
            false => Ok(()),
        }
    }
}
