//! Keeps a source from deleting a row whose update, made on another primary, it has yet to apply.
//!
//! The delete would reach that primary and take the updated row, while the archive has the earlier one.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{PROBE_DEADLINE, Probe, neighbour, try_connecting};
use crate::db::{Db, DbResult, Options, Relation, TableName, Upstream, Written};
use crate::model::{Address, Wait};

/// A shorter wait is only the usual trip, and is not told.
const USUAL_TRIP: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// One channel on the way from another primary to the source.
struct Link {
    /// As the server that takes its changes calls it.
    name: String,
    primary: Probe,
    /// In a ring, the link whose primary takes these changes. Otherwise the source does.
    taken_by: Option<usize>,
    /// One of the move's that the channel carries.
    table: TableName,
    /// The primary was read-only when its changes were last seen to be applied.
    is_passive: bool,
}

#[derive(Default)]
pub struct OtherPrimaries {
    links: Vec<Link>,
}

/// Where the changes of one link stand.
enum Standing {
    Applied,
    OnTheirWay,
    /// Why they cannot come.
    Halted(String),
}

impl Link {
    /// `None` where the primary does not answer to this account.
    async fn written(&mut self) -> Option<Written> {
        let written = async { self.primary.db().await?.engine.written().await }.await;
        written.inspect_err(|_| self.primary.close()).ok()
    }

    /// `goal` is the place in the primary's log that the first look finds.
    async fn standing(
        &mut self,
        taker: &mut Db,
        written: Option<&Written>,
        goal: &mut Option<u64>,
    ) -> DbResult<Standing> {
        let is_read_only = written.map_or(self.is_passive, |written| written.is_read_only);
        if self.is_passive && is_read_only {
            return Ok(Standing::Applied);
        }
        let upstreams = taker.engine.upstreams(&self.table).await?;
        let Some(channel) = upstreams.into_iter().find(|one| one.name == self.name) else {
            return Ok(Standing::Applied);
        };
        // The taker's name for its primary can lead elsewhere from here.
        let written = written.filter(|written| [0, written.server_id].contains(&channel.server_id));
        let has_all = match written.and_then(|written| written.gtids.as_deref()) {
            Some(gtids) => taker.engine.has_applied(gtids).await?,
            None => false,
        };
        let Upstream { progress, halt, is_stopped, is_mutual, .. } = channel;
        // The operator has ended this channel, after a switchover or a failover.
        let is_ended = is_stopped && written.map_or(!is_mutual, |written| written.is_read_only);
        let goal = *goal.get_or_insert(written.and_then(|written| written.position).unwrap_or(progress.received));
        let standing = match halt {
            _ if has_all || is_ended => Standing::Applied,
            Some(cause) => Standing::Halted(cause),
            None if progress.applied >= goal => Standing::Applied,
            None => Standing::OnTheirWay,
        };
        self.is_passive = is_read_only && matches!(standing, Standing::Applied);
        Ok(standing)
    }
}

impl OtherPrimaries {
    /// Those whose changes to `tables` reach `source`, and that take the source's in turn.
    pub async fn of(source: &mut Db, address: &Address, tables: &[&TableName]) -> DbResult<Self> {
        let options = Options { label: "replicas".to_owned(), deadline: PROBE_DEADLINE, ..Options::default() };
        let (mut links, mut met) = (Vec::<Link>::new(), vec![source.server().identity.clone()]);
        let mut takers = vec![(None::<(usize, Db)>, address.clone())];
        while let Some((mut relay, address)) = takers.pop() {
            let taken_by = relay.as_ref().map(|(ordinal, _)| *ordinal);
            for table in tables {
                let taker = relay.as_mut().map_or(&mut *source, |(_, db)| db);
                for upstream in taker.engine.upstreams(table).await? {
                    let Some(address) = upstream.address.as_ref().and_then(|host| neighbour(&address, host)) else {
                        continue;
                    };
                    if links.iter().any(|link| (&link.name, link.taken_by) == (&upstream.name, taken_by)) {
                        continue;
                    }
                    let mut is_primary = upstream.is_mutual && taken_by.is_none();
                    if let Ok(mut other) = try_connecting(&address).await
                        && !met.contains(&other.server().identity)
                        && (upstream.is_mutual || other.relation_to(source).await.ok() == Some(Relation::Follows))
                    {
                        is_primary = true;
                        met.push(other.server().identity.clone());
                        takers.push((Some((links.len(), other)), address.clone()));
                    }
                    if is_primary {
                        let (primary, table) = (Probe::new(&address, options.clone()), (*table).clone());
                        links.push(Link { name: upstream.name, primary, taken_by, table, is_passive: false });
                    }
                }
            }
        }
        Ok(Self { links })
    }

    /// How the link with this ordinal stands, and the name of the server that takes its changes.
    async fn look(
        &mut self,
        ordinal: usize,
        source: &mut Db,
        written: Option<&Written>,
        goal: &mut Option<u64>,
    ) -> DbResult<(Standing, String)> {
        let (nearer, [link, ..]) = self.links.split_at_mut(ordinal) else { unreachable!("there is such a link") };
        let taker = match link.taken_by {
            Some(relay) => nearer[relay].primary.db().await?,
            None => source,
        };
        Ok((link.standing(taker, written, goal).await?, taker.server().name.clone()))
    }

    /// Why no wait would bring their changes, with the remedy.
    pub async fn refusal(&mut self, source: &mut Db) -> DbResult<Option<String>> {
        for ordinal in 0..self.links.len() {
            let written = self.links[ordinal].written().await;
            if let (Standing::Halted(cause), taker) = self.look(ordinal, source, written.as_ref(), &mut None).await? {
                return Ok(Some(format!(
                    "{taker} may lack changes made on {}, another primary, since {cause}. A delete would reach that server, and \
                     take rows that were updated there. Start that replication, or if it is not needed, end it with RESET REPLICA ALL",
                    self.links[ordinal].name
                )));
            }
        }
        Ok(None)
    }

    /// Waits until `source` has what they have committed by now, or `tell` fails.
    pub async fn catch_up(&mut self, source: &mut Db, tell: impl Fn(Wait) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        // In a ring the farthest changes pass through the nearer primaries.
        for ordinal in (0..self.links.len()).rev() {
            let (mut written, mut goal) = (self.links[ordinal].written().await, None);
            loop {
                let (standing, server) = self.look(ordinal, source, written.as_ref(), &mut goal).await?;
                let halt = match standing {
                    Standing::Applied => break,
                    Standing::OnTheirWay => None,
                    Standing::Halted(cause) => {
                        // A channel that is set up anew can count from elsewhere.
                        (written, goal) = (self.links[ordinal].written().await, None);
                        Some(cause)
                    }
                };
                if started.elapsed() > USUAL_TRIP {
                    tell(Wait::Unapplied { server, primary: self.links[ordinal].name.clone(), halt })?;
                    source.ping().await?;
                }
                tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(2), LONGEST_POLL)).await;
            }
        }
        Ok(())
    }
}
