//! Whose an archive is.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::clones::has_double_at;
use super::{offset_text, seasonal_offsets, source_notes};
use crate::archive::Request;
use crate::archive::journal::home_name;
use crate::archive::throttle::{ANSWER_DEADLINE, is_loopback};
use crate::db::{Ancestry, Cutoff, Db, Failure, Server, Table, TableName, tunnel};
use crate::model::{Address, Age, Direction, VIA};
use crate::store::Home;

/// How every refusal that an adoption lifts names it.
pub const ADOPT: &str = "confirm that once with --adopt or `stowdeck job adopt JOB`";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceNote {
    pub table: TableName,
    /// The number that stays with the table through renames, where the server has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_id: Option<u64>,
    pub server: Ancestry,
    pub endpoint: String,
    /// When that server last started.
    pub started: String,
    /// The server has the identity of the archive's source, which runs elsewhere.
    #[serde(skip)]
    pub is_clone: bool,
    /// On PostgreSQL, where a table's name does not say it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// The home that reached the server as `endpoint`, unless that may be a tunnel which leads elsewhere tomorrow.
    pub home: Option<String>,
    /// An equal row in the archive counts as a copy, whoever wrote it.
    pub is_adopted: bool,
    /// Live rows here are no sign of a feed: format 1 copied them and kept no list, or the operator has said so.
    pub has_unlisted_spares: bool,
    /// The rows were only copied, maybe from a replica, whose primary is then the same source.
    pub is_of_copy: bool,
    /// The archive's server when this was written. On any other, the note came by replication or with a backup.
    pub written_on: String,
    /// How that server was reached. For files, the place of the table's records.
    pub written_at: String,
    /// The archive's database there, or on PostgreSQL its schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_in: Option<String>,
    /// The tables that its foreign keys lead to, directly or not. A hold on their archives covers this one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub points_at: BTreeSet<TableName>,
    /// The children that `with_children` last found by their foreign keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_children: Option<BTreeSet<TableName>>,
    /// The table that has a partition which is set aside, from the start of its copy until its drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aside: Option<TableName>,
    /// The fewest seconds by which its dates without a zone are ahead of UTC, in summer or winter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utc_offset: Option<i64>,
}

fn is_remote(address: &Address) -> bool {
    let (Address::MySql(server) | Address::Postgres(server)) = address else { return false };
    server.via().is_some() || !is_loopback(&server.host) && !server.options.contains_key("socket")
}

pub async fn answers(endpoint: &str) -> bool {
    // PostgreSQL's endpoint goes on with the database.
    let place = endpoint.split('/').next().unwrap_or_default();
    if let Some((ports, via)) = place.split_once(&format!(" {VIA} ")) {
        return join_all(ports.split(',').map(|port| tunnel::answers(via, port))).await.contains(&true);
    }
    let ports = place.split(',');
    let links = join_all(ports.map(|port| timeout(ANSWER_DEADLINE, TcpStream::connect(port)))).await;
    links.into_iter().any(|link| link.is_ok_and(|link| link.is_ok()))
}

async fn pointed_at(db: &mut Db, child: &TableName) -> Result<BTreeSet<TableName>> {
    let (mut found, mut waiting) = (BTreeSet::new(), vec![child.clone()]);
    while let Some(name) = waiting.pop() {
        let keys = match db.engine.foreign_keys_of(&name).await {
            Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => return Err(error.into()),
            // The account may not see a parent, and on MySQL a key can outlive it.
            keys => keys.unwrap_or_default(),
        };
        let parents = keys.into_iter().map(|key| key.parent);
        waiting.extend(parents.filter(|parent| parent != child && found.insert(parent.clone())));
    }
    Ok(found)
}

/// An archive that is archived onward has the dates of its own source.
async fn utc_offset(db: &mut Db, table: &Table) -> Result<Option<i64>> {
    let mut offsets = Vec::from_iter(source_notes(db, table).await?.iter().filter_map(|note| note.utc_offset));
    if offsets.is_empty() {
        offsets.extend(seasonal_offsets(db).await?);
    }
    Ok(offsets.into_iter().min())
}

/// An age's cutoff in `table`. An archive's dates are on its source's clocks, and not on its own server's.
pub async fn cutoff_in(db: &mut Db, table: &Table, age: Age) -> Result<Cutoff> {
    let cutoff = db.engine.cutoff(age).await?;
    let Some(offset) = source_notes(db, table).await?.iter().filter_map(|note| note.utc_offset).min() else {
        return Ok(cutoff);
    };
    let local = Timestamp::from_second(cutoff.unix + offset)?.strftime("%F %T").to_string();
    let zone = if local == cutoff.local { cutoff.zone } else { offset_text(offset) };
    Ok(Cutoff { local, zone, unix: cutoff.unix })
}

impl SourceNote {
    pub async fn of(home: &Home, production: &mut Db, request: &Request, table: &Table) -> Result<Self> {
        let whole = if table.is_partition { table.ancestors.last() } else { None }.unwrap_or(&table.name);
        Ok(Self {
            table: whole.clone(),
            table_id: production.engine.table_id(whole).await?,
            server: production.engine.ancestry().await?,
            endpoint: production.endpoint.clone(),
            started: production.server().started.clone(),
            database: request.production.postgres_database().map(str::to_owned),
            home: is_remote(&request.production).then(|| home_name(home)),
            is_of_copy: request.direction == Direction::Copy,
            points_at: pointed_at(production, &table.name).await?,
            aside: request.selection.aside.as_ref().map(|aside| aside.name.clone()),
            utc_offset: utc_offset(production, table).await?,
            ..Self::default()
        })
    }

    /// A clone has its source's identity, or descends from it as a promoted replica does. But the source still answers.
    pub async fn rule_out_clone(&mut self, recorded: Option<&Self>, server: &Server, request: &Request) {
        let Some(note) = recorded.filter(|note| note.endpoint != self.endpoint) else { return };
        let is_copy = request.direction == Direction::Copy;
        if self.server.ancestors.contains(&note.server.alias) && !is_copy && answers(&note.endpoint).await {
            self.server.ancestors.retain(|ancestor| *ancestor != note.server.alias);
        }
        // All standbys of a PostgreSQL server have one identity.
        let may_be_clone = self.server.id == note.server.id && self.started != note.started && !server.read_only;
        if may_be_clone && answers(&note.endpoint).await {
            let has_double = has_double_at(server, &request.production, &note.endpoint).await;
            // A staging server's password seldom opens production.
            self.is_clone = has_double.unwrap_or(!note.started.is_empty());
        }
    }

    /// Whether `now` is this very table, on this server or on one that has taken its place.
    pub fn is_of(&self, now: &Self, request: &Request) -> bool {
        let is_promoted = now.server.ancestors.contains(&self.server.alias);
        let is_its_primary = self.is_of_copy && self.server.ancestors.contains(&now.server.alias);
        let has_its_name = self.home.is_some() && (&self.home, &self.endpoint) == (&now.home, &now.endpoint);
        let has_its_ordinal = is_promoted || is_its_primary || has_its_name || request.takes_over;
        self.is_plainly_of(now) || self.table == now.table && has_its_ordinal
    }

    /// Whether `now` is this very table, with nobody's word for it.
    pub fn is_plainly_of(&self, now: &Self) -> bool {
        self.table == now.table && self.server.id == now.server.id && !now.is_clone
    }

    /// Why a restore is refused whose source has its rows only under the name of another shard.
    pub fn renamed_shard(&self, own: &str, former: &str) -> String {
        format!(
            "the archive has the rows of {self} under the shard name {former}, and none under {own}; \
             a shard's name is permanent, so use that one"
        )
    }

    pub fn is_at_or_below(&self, table: &TableName) -> bool {
        self.table == *table || self.points_at.contains(table)
    }

    /// After a failover one archive's note can be ahead of another's.
    pub fn shares_server_with(&self, other: &Self) -> bool {
        self.server.id == other.server.id
            || self.endpoint == other.endpoint
            || self.server.ancestors.contains(&other.server.alias)
            || other.server.ancestors.contains(&self.server.alias)
    }

    pub fn is_of_same_table(&self, other: &Self) -> bool {
        let is_apart = self.database.as_ref().zip(other.database.as_ref()).is_some_and(|(own, other)| own != other);
        self.table == other.table && self.shares_server_with(other) && !is_apart
    }

    /// The same note, once its source has moved to where `now` has it.
    pub fn moved_to(self, now: &Self) -> Self {
        let Self { table, table_id, server, endpoint, started, database, home, .. } = now.clone();
        Self { table, table_id, server, endpoint, started, database, home, ..self }
    }

    pub fn followed_by(&self, now: Self) -> Self {
        let has_moved = self.server.id != now.server.id;
        if now.is_of_copy && (has_moved || !self.is_of_copy) {
            return Self { table_id: if has_moved { self.table_id } else { now.table_id }, ..self.clone() };
        }
        // A failover can bring back rows that had left, whose copies are true ones.
        let is_adopted = self.is_adopted || (has_moved && !self.is_of_copy);
        Self {
            is_adopted,
            has_unlisted_spares: self.has_unlisted_spares,
            aside: now.aside.clone().or(self.aside.clone()),
            points_at: &self.points_at | &now.points_at,
            found_children: now.found_children.clone().or(self.found_children.clone()),
            utc_offset: self.utc_offset.into_iter().chain(now.utc_offset).min(),
            ..now
        }
    }

    /// Why a move is refused when `archive` holds the rows of `owner`.
    pub fn refusal(archive: &str, owner: &str, request: &Request) -> String {
        let remedy = match request.is_restore() {
            true => "Restore them to that source",
            false => "Give each source a dest of its own, or share a new one with --merge-as",
        };
        format!(
            "{archive} is the archive of {owner}, and the rows of two sources must not mix. {remedy}. \
             If this is the same source, after a failover, a move or a rename, {ADOPT}"
        )
    }
}

impl fmt::Display for SourceNote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} on {}", self.table, self.endpoint)?;
        self.database.iter().try_for_each(|database| write!(out, "/{database}"))
    }
}
