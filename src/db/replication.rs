//! What a server says about its replication, and what follows from that.

use super::Db;
use super::error::DbResult;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lag {
    Seconds(u64),
    /// Why, as in "its SQL thread is stopped".
    Unknown(String),
    NotAReplica,
}

/// A primary's latest commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogMark {
    /// Which of a replica's logs it is in: MariaDB's GTID domain, or MySQL's server id.
    pub stream: u64,
    pub position: u64,
}

/// How far a replica has come, in a measure of its primary's log that only grows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub received: u64,
    pub applied: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// It could take its primary's place.
    Standby,
    /// So could this one, for the tables that are published.
    Subscriber,
    /// Change capture, a backup, or a reader of its primary's own storage.
    #[default]
    Other,
}

/// What a PostgreSQL publication sends of one table.
#[derive(Debug, Clone)]
pub struct PublishedTable {
    pub publication: String,
    pub has_inserts: bool,
    pub has_deletes: bool,
    /// It leaves out no row, column or partition.
    pub is_whole: bool,
}

/// What a MySQL or MariaDB replica has told its primary.
#[derive(Debug, Clone, Copy)]
pub struct Registration {
    pub server_id: u64,
    pub port: u16,
    /// Otherwise its name is the host of one of the threads that send the binlog, maybe not of its own.
    pub has_host: bool,
}

/// Something that takes a server's changes, as that server sees it.
#[derive(Debug, Clone, Default)]
pub struct Follower {
    /// For people: its host, or what it calls itself. Empty where the account may not know.
    pub name: String,
    /// The hosts and ports at which it may answer.
    pub addresses: Vec<(String, u16)>,
    /// Where its primary can tell: how far it has come, and by how many seconds it is behind.
    pub progress: Option<(Progress, u64)>,
    /// Where its primary can tell: how far it has the log on its own disk.
    pub stored: Option<u64>,
    /// One that outlasts its connection.
    pub slot: Option<String>,
    pub registration: Option<Registration>,
    pub role: Role,
}

impl Follower {
    /// What tells apart those of `followers` that could take over.
    pub fn heirs(followers: &[Self]) -> Vec<String> {
        let id = |one: &Self| one.registration.map_or(one.key().to_owned(), |own| own.server_id.to_string());
        followers.iter().filter(|one| one.role != Role::Other).map(id).collect()
    }

    /// Several with no slot can have one name.
    pub fn key(&self) -> &str {
        self.slot.as_ref().unwrap_or(&self.name)
    }
}

/// What tells a PostgreSQL server from the others of its cluster.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Node {
    /// As a standby it goes by this, unless it is empty or its connection has another.
    pub name: String,
    /// Where this session has reached it, if not through a pooler or a socket.
    pub host: Option<String>,
    pub port: u16,
}

/// A primary whose changes reach a table.
#[derive(Debug, Clone, Default)]
pub struct Upstream {
    pub name: String,
    pub address: Option<(String, u16)>,
    pub is_stopped: bool,
    /// It takes this server's changes in turn, so the two are both primaries.
    pub is_mutual: bool,
    /// The table has another name there.
    pub is_renamed: bool,
    /// 0 until the channel has connected.
    pub server_id: u64,
    pub progress: Progress,
    /// Why no change comes, as in "its SQL thread is stopped".
    pub halt: Option<String>,
}

/// What a primary has committed.
#[derive(Debug, Clone, Default)]
pub struct Written {
    pub server_id: u64,
    pub is_read_only: bool,
    /// In the measure of a replica's progress, where the account may ask.
    pub position: Option<u64>,
    /// Where every transaction has one.
    pub gtids: Option<String>,
}

/// What tells a server's data from any other's, across failovers.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Ancestry {
    /// Shared only by the nodes of a cluster.
    pub id: String,
    /// How a replica knows this server.
    pub alias: String,
    /// The aliases of the other servers whose changes it holds.
    pub ancestors: Vec<String>,
}

/// A binary log's file and an offset in it.
pub type Position = (String, u64);

/// One stream of changes that a replica takes.
#[derive(Debug, Clone, Default)]
pub struct Channel {
    /// For people: where it connects to.
    pub endpoint: String,
    pub port: u64,
    /// 0 until it has connected.
    pub server_id: u64,
    /// Empty where the server has none.
    pub uuid: String,
    /// How far it has read, while it is connected.
    pub position: Option<Position>,
    /// The ids or UUIDs of the servers whose changes have reached it, maybe through others.
    pub origins: Vec<String>,
    pub has_slot: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Lineage {
    pub server_id: u64,
    pub uuid: String,
    pub port: u64,
    /// The port that it tells its own primary.
    pub reported_port: u64,
    pub channels: Vec<Channel>,
    /// Its own replicas get the changes that it takes from others.
    pub is_relay: bool,
    /// `None` where the account may not ask.
    pub position: Option<Position>,
    /// Each connected replica's id and reported port, where the account may ask.
    pub replicas: Option<Vec<(u64, u64)>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Follows,
    /// It takes changes from this endpoint, which may be the primary.
    Unsure(String),
    /// It takes changes from this endpoint, which is another server.
    FollowsAnother(String),
    NotAReplica,
}

fn is_beyond(replica: &Position, primary: &Position) -> bool {
    let parts = |(file, offset): &Position| {
        let (stem, number) = file.rsplit_once('.').unwrap_or((file, ""));
        (stem.to_owned(), (number.parse::<u64>().unwrap_or(0), *offset))
    };
    let (theirs, ours) = (parts(replica), parts(primary));
    theirs.0 != ours.0 || theirs.1 > ours.1
}

impl Lineage {
    /// A MariaDB replica knows its primary only by a server id, which every shard of a fleet may share.
    fn relation_through(&self, channel: &Channel, primary: &Self) -> Relation {
        let (unsure, another) =
            (Relation::Unsure(channel.endpoint.clone()), Relation::FollowsAnother(channel.endpoint.clone()));
        let by_uuid = !channel.uuid.is_empty() && !primary.uuid.is_empty();
        let is_direct = if by_uuid { channel.uuid == primary.uuid } else { channel.server_id == primary.server_id };
        if !is_direct {
            let name = if primary.uuid.is_empty() { primary.server_id.to_string() } else { primary.uuid.clone() };
            return match channel.server_id {
                _ if channel.origins.contains(&name) => Relation::Follows,
                0 => unsure,
                _ => another,
            };
        }
        let is_listed = (channel.position.as_ref().and(primary.replicas.as_ref()))
            .map(|listed| listed.contains(&(self.server_id, self.reported_port)));
        let is_ahead =
            matches!((&channel.position, &primary.position), (Some(theirs), Some(ours)) if is_beyond(theirs, ours));
        match is_listed {
            _ if by_uuid => Relation::Follows,
            _ if is_ahead => another,
            Some(false) => another,
            None if channel.port != primary.port => unsure,
            _ => Relation::Follows,
        }
    }

    fn relation_to(&self, primary: &Self) -> Relation {
        let relations = self.channels.iter().map(|channel| self.relation_through(channel, primary));
        relations.min().unwrap_or(Relation::NotAReplica)
    }
}

impl Db {
    /// This server is asked first, so that a true replica is never seen ahead of its primary.
    pub async fn relation_to(&mut self, primary: &mut Self) -> DbResult<Relation> {
        let own = self.engine.lineage().await?;
        if own.channels.is_empty() {
            return Ok(Relation::NotAReplica);
        }
        Ok(own.relation_to(&primary.engine.lineage().await?))
    }

    /// The ordinal of the channel that is connected to `primary` itself.
    pub async fn channel_from(&mut self, primary: &mut Self) -> DbResult<Option<usize>> {
        let (own, primary) = (self.engine.lineage().await?, primary.engine.lineage().await?);
        let direct = |channel: &Channel| Channel { origins: Vec::new(), ..channel.clone() };
        Ok(own
            .channels
            .iter()
            .position(|channel| own.relation_through(&direct(channel), &primary) == Relation::Follows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_server_id_alone_does_not_make_a_replica() {
        let at = |offset| Some(("log.000002".to_owned(), offset));
        let primary = Lineage { server_id: 1, port: 3306, position: at(500), ..Lineage::default() };
        let direct = Channel { server_id: 1, port: 3306, position: at(500), ..Channel::default() };
        let relation = |channel: Channel, replicas| {
            let replica = Lineage { server_id: 2, reported_port: 3307, channels: vec![channel], ..Lineage::default() };
            replica.relation_to(&Lineage { replicas, ..primary.clone() })
        };
        let (another, unsure) = (Relation::FollowsAnother(String::new()), Relation::Unsure(String::new()));
        assert_eq!(relation(direct.clone(), None), Relation::Follows);
        assert_eq!(relation(Channel { position: at(501), ..direct.clone() }, None), another);
        assert_eq!(relation(direct.clone(), Some(vec![(2, 3309)])), another);
        assert_eq!(relation(Channel { port: 1, ..direct.clone() }, None), unsure);
        assert_eq!(relation(Channel { port: 1, ..direct.clone() }, Some(vec![(2, 3307)])), Relation::Follows);
        assert_eq!(relation(Channel { server_id: 7, ..direct.clone() }, None), another);
        assert_eq!(relation(Channel { server_id: 7, origins: vec!["1".into()], ..direct }, None), Relation::Follows);
    }
}
