//! One end of a move: a connection, its tables, and for an archive the marker that guards its writes.

use std::time::Duration;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};

use super::checksum::Summer;
use super::family::Part;
use super::known_holds::KnownHolds;
use super::request::Request;
use super::throttle::{Lookout, OtherPrimaries, OwnWrites, Probe};
use crate::db::{
    Counts, Db, DbError, DbResult, Failure, Flushing, Follower, Key, Layout, Lock, Options, Reference, Row, Spans,
    TableName, has_loops, repeated, tally,
};
use crate::model::Address;
use crate::work::{BothSides, Standby};

/// Well inside the time after which the server ends a silent session.
pub const KEEPALIVE: Duration = Duration::from_secs(10);

/// A silent replica is noticed before the server ends the dest's idle connection.
const REPLICA_DEADLINE: Duration = Duration::from_secs(20);

pub struct End {
    pub db: Db,
    pub layouts: Vec<Layout>,
    /// On the archive's side, what its marker must still say.
    pub token: Option<String>,
    /// The replicas that must have each copy too.
    pub replicas: Vec<(Probe, Standby)>,
    /// So must these standbys, on which the server itself or else their relay reports.
    pub standbys: Vec<(Option<Probe>, Vec<Follower>)>,
    pub lookout: Lookout,
    /// The replicas have been seen to apply all that came before this connection's first rows.
    pub has_caught_up: bool,
    /// How long they are waited for, where a person waits too.
    pub replica_patience: Option<Duration>,
    /// Set on the archive's side.
    pub summer: Option<Summer>,
    /// On the side that is emptied, those that stood at preflight.
    pub legal_holds: KnownHolds,
    /// On that side, whether a crash can undo a delete that has committed. Once it can, that is not asked again.
    pub flushing: Flushing,
    /// Those of a source that is emptied.
    pub other_primaries: OtherPrimaries,
    pub own_writes: OwnWrites,
}

/// Waits for `task`, which does not use `db`, without letting the server end that connection as idle.
pub async fn keeping_alive<T>(db: &mut Db, task: impl Future<Output = T>) -> Result<T> {
    let mut task = std::pin::pin!(task);
    loop {
        match tokio::time::timeout(KEEPALIVE, &mut task).await {
            Ok(done) => return Ok(done),
            Err(_) => db.ping().await?,
        }
    }
}

/// The rows that the server has under each of `keys`, even where its collation spells the key otherwise.
pub async fn rows_under<'k>(db: &mut Db, layout: &Layout, keys: &[&'k Key]) -> DbResult<HashMap<&'k Key, Vec<Row>>> {
    let mut found: HashMap<&Key, Vec<Row>> = HashMap::default();
    let mut groups = vec![keys.to_vec()];
    while let Some(group) = groups.pop() {
        let rows = db.fetch(layout, &group, Lock::None, None).await?;
        if rows.is_empty() {
            continue;
        }
        let (asked, mut strangers): (HashSet<&Key>, bool) = (group.iter().copied().collect(), false);
        for (_, row) in rows {
            match asked.get(&layout.key_of(&row)).or((group.len() == 1).then(|| &group[0])) {
                Some(key) => found.entry(*key).or_default().push(row),
                None => strangers = true,
            }
        }
        // Only the server knows which key a differently spelled row answers to, so ask again in halves.
        if strangers {
            let open: Vec<&Key> = group.into_iter().filter(|key| !found.contains_key(key)).collect();
            groups.extend(open.chunks(open.len().div_ceil(2).max(1)).map(<[&Key]>::to_vec));
        }
    }
    Ok(found)
}

/// Why no copy can be withdrawn from the archive table `name`: the delete would reach other rows, or they would stop it.
pub async fn bar_to_withdrawal(db: &mut Db, name: &TableName) -> DbResult<Option<String>> {
    if !db.engine.dialect().always_follows_foreign_keys() {
        return Ok(None);
    }
    Ok(db.engine.references(name).await?.first().map(|Reference { from, .. }| {
        format!(
            "{from} has a foreign key to the dest {name}, so taking back the copy of a row that did not move could delete or change archived rows; \
             drop that foreign key in the dest"
        )
    }))
}

/// The rows themselves are in the way, so another try would fail too.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<DbError>().is_some_and(|cause| cause.failure == Failure::Data)
}

fn check_count(table: &TableName, deleted: u64, keys: usize) -> DbResult<()> {
    if deleted == keys as u64 {
        return Ok(());
    }
    Err(DbError::new(
        Failure::Data,
        format!("a delete from {table} reached {deleted} rows for {keys} keys, and was undone"),
    ))
}

impl End {
    pub fn new(db: Db) -> Self {
        Self {
            db,
            layouts: Vec::new(),
            token: None,
            replicas: Vec::new(),
            has_caught_up: false,
            standbys: Vec::new(),
            lookout: Lookout::default(),
            replica_patience: None,
            summer: None,
            legal_holds: KnownHolds::default(),
            flushing: Flushing::AtCommit,
            other_primaries: OtherPrimaries::default(),
            own_writes: OwnWrites::default(),
        }
    }

    /// Has each copy wait for the replicas of this end, which takes the rows of `request`.
    pub fn await_replicas(&mut self, request: &Request, replicas: &BothSides, options: &Options) {
        let found = if request.is_restore() { &replicas.of_production } else { &replicas.of_dest };
        let options = Options { deadline: options.deadline.min(REPLICA_DEADLINE), tag: None, ..options.clone() };
        let lacks_tables =
            |address: &Address| replicas.standbys.iter().any(|one| one.address == *address && !one.left_out.is_empty());
        let named = request.receiving_replicas().iter().filter(|address| !lacks_tables(address));
        let named = named.map(|address| Standby { address: address.clone(), gets_stamps: true, left_out: Vec::new() });
        let probe = |one: Standby| {
            let gets_stamps = one.gets_stamps && !request.is_restore();
            (Probe::new(&one.address, options.clone()), Standby { gets_stamps, ..one })
        };
        self.replicas = named.chain(replicas.standbys.iter().cloned()).map(probe).collect();
        self.lookout = Lookout::new(found, &options);
        let mut tracked = found.tracked.clone();
        tracked.sort_by_key(|one| one.relay.as_ref().map(Address::endpoint));
        self.standbys.clear();
        for fed in tracked.chunk_by(|one, next| one.relay == next.relay) {
            let relay = fed[0].relay.as_ref().map(|address| Probe::new(address, options.clone()));
            self.standbys.push((relay, fed.iter().map(|one| one.follower.clone()).collect()));
        }
    }

    pub fn has_replicas(&self) -> bool {
        !self.replicas.is_empty() || !self.standbys.is_empty()
    }

    /// Begins a transaction. On the archive's side it locks the marker, so no one can take over before the commit.
    pub async fn begin(&mut self) -> Result<()> {
        if self.db.engine.is_read_only().await? {
            bail!(DbError::new(Failure::Lost, format!("{} has turned read-only", self.db.server().name)));
        }
        self.db.begin().await?;
        let Some(token) = &self.token else { return Ok(()) };
        for layout in &self.layouts {
            match self.db.marker(&layout.table.slot(), Lock::Shared).await? {
                Some(marker) if marker.token == *token => {}
                Some(marker) => {
                    bail!("run {} of {} has taken over the archive {}", marker.run, marker.home, layout.name())
                }
                None => bail!("another home has taken over the archive {}, or its marker was removed", layout.name()),
            }
        }
        Ok(())
    }

    /// Holds the tables' definitions still for the transaction, and fails if one has changed since it was described.
    pub async fn lock_definitions(&mut self) -> DbResult<()> {
        for layout in &self.layouts {
            self.db.engine.lock_definition(layout.name()).await?;
        }
        self.check_definitions().await
    }

    pub async fn check_definitions(&mut self) -> DbResult<()> {
        for layout in &self.layouts {
            if self.db.engine.definition(layout.name()).await? != layout.table.definition {
                return Err(DbError::new(Failure::Changed, format!("the definition of {} changed", layout.name())));
            }
        }
        Ok(())
    }

    /// Fails if a trigger or a foreign key has come or gone since preflight.
    pub async fn check_attachments(&mut self) -> DbResult<()> {
        for layout in &self.layouts {
            if let Some(seen) = &layout.table.attachments
                && *seen != self.db.engine.attachments(layout.name()).await?
            {
                let change = format!("the triggers on {0}, or the foreign keys to it, changed", layout.name());
                return Err(DbError::new(Failure::Changed, change));
            }
        }
        Ok(())
    }

    pub async fn rows_under<'k>(&mut self, table: usize, keys: &[&'k Key]) -> DbResult<HashMap<&'k Key, Vec<Row>>> {
        rows_under(&mut self.db, &self.layouts[table], keys).await
    }

    /// The rows of `parts`, all of one table, that one read does not return byte for byte. A read of `spans` also misses
    /// as many as someone else has put there meanwhile.
    pub async fn not_returned<'p>(
        &mut self,
        table: usize,
        parts: &[&'p Part],
        spans: Option<&Spans>,
    ) -> DbResult<HashSet<&'p Row>> {
        let (layout, keys): (_, Vec<&Key>) = (&self.layouts[table], parts.iter().map(|part| &part.key).collect());
        let from = |first: usize| -> HashSet<&Row> { parts[first..].iter().map(|part| &part.row).collect() };
        // Rows usually come back in the order of their writing, and then need no hashing.
        let (mut in_order, mut awaited) = (0, None);
        let mut strike = |row: Row| match awaited.is_none() && parts.get(in_order).is_some_and(|part| part.row == row) {
            true => in_order += 1,
            false => _ = awaited.get_or_insert_with(|| from(in_order)).remove(&row),
        };
        match spans {
            Some(spans) => self.db.read_spans(layout, spans, keys.len(), &mut strike).await?,
            None => self.db.fetch_each(layout, &keys, Lock::None, None, &mut |_, row| strike(row)).await?,
        }
        Ok(awaited.unwrap_or_else(|| from(in_order)))
    }

    /// Those of `keys` that a row has, byte for byte.
    pub async fn present<'k>(&mut self, table: usize, keys: &[&'k Key], lock: Lock) -> DbResult<Vec<&'k Key>> {
        let rows = self.db.fetch_keys(&self.layouts[table], keys, lock, None).await?;
        let found: HashSet<Key> = rows.into_iter().map(|(_, key)| key).collect();
        Ok(keys.iter().copied().filter(|key| found.contains(*key)).collect())
    }

    /// Those of `keys` that a row answers to, as it still does when only the key's case has changed.
    pub async fn answered<'k>(&mut self, table: usize, keys: &[&'k Key]) -> DbResult<HashSet<&'k Key>> {
        Ok(rows_under(&mut self.db, &self.layouts[table].keys_only(), keys).await?.into_keys().collect())
    }

    pub async fn counts<'k>(&mut self, table: usize, keys: &[&'k Key]) -> DbResult<Counts<'k>> {
        self.db.counts(&self.layouts[table], keys).await
    }

    /// In a table with no key: as many of the rows `keys` as it has beyond `floor`.
    pub async fn surplus<'k>(&mut self, table: usize, keys: &[&'k Key], floor: &Counts<'_>) -> DbResult<Vec<&'k Key>> {
        let now = self.counts(table, keys).await?;
        let beyond = |key: &Key| now[key].saturating_sub(floor.get(key).copied().unwrap_or(0));
        Ok(repeated(tally(keys.iter().copied()).into_iter().map(|(key, count)| (key, count.min(beyond(key))))))
    }

    async fn subtract_from_checksum(&mut self, table: usize, keys: &[&Key]) -> DbResult<()> {
        let Some(summer) = self.summer else { return Ok(()) };
        summer.before_delete(&mut self.db, &self.layouts[table], keys).await
    }

    /// Deletes exactly these keys of each table, children first. `roots` is a faster way to the first table's.
    pub async fn delete_families(&mut self, keys: &[Vec<&Key>], roots: Option<&Layout>) -> DbResult<()> {
        for (table, keys) in keys.iter().enumerate() {
            self.subtract_from_checksum(table, keys).await?;
        }
        if has_loops(&self.layouts) && self.db.engine.dialect().always_follows_foreign_keys() {
            let deleted = self.db.delete_together(&self.layouts, keys).await?;
            return check_count(self.layouts[0].name(), deleted, keys.iter().map(Vec::len).sum());
        }
        for (table, keys) in keys.iter().enumerate().rev() {
            let layout = roots.filter(|_| table == 0).unwrap_or(&self.layouts[table]);
            self.db.claim_index_entries(layout, keys).await?;
            check_count(layout.name(), self.db.delete(layout, keys).await?, keys.len())?;
        }
        Ok(())
    }

    /// Deletes exactly `keys`, which this transaction has locked.
    pub async fn delete_exactly(&mut self, table: usize, keys: &[&Key]) -> DbResult<()> {
        self.subtract_from_checksum(table, keys).await?;
        let layout = &self.layouts[table];
        check_count(layout.name(), self.db.delete(layout, keys).await?, keys.len())
    }

    /// Removes copies from the archive, children first. Only owned, unmarked keys may ever be passed.
    pub async fn withdraw(&mut self, keys: &[Vec<&Key>]) -> Result<()> {
        if keys.iter().all(Vec::is_empty) {
            return Ok(());
        }
        // Rows that refer to a spare copy may exist nowhere else.
        self.db.engine.suspend_foreign_keys(true).await?;
        let deleted = self.delete_copies_by_citus_shard(keys).await;
        match &deleted {
            Ok(()) => {}
            // A takeover goes on with this connection. Any other error ends it.
            Err(error) if is_refusal(error) => self.db.rollback().await?,
            Err(_) => return deleted,
        }
        self.db.engine.suspend_foreign_keys(false).await?;
        deleted
    }

    /// A withdrawal that committed in two phases could land late, on a copy that a later run relies on.
    async fn delete_copies_by_citus_shard(&mut self, keys: &[Vec<&Key>]) -> Result<()> {
        if !self.layouts.iter().any(Layout::is_distributed) {
            return self.delete_copies(keys).await;
        }
        for (table, own) in keys.iter().enumerate().rev() {
            for ordinals in self.db.by_citus_shard(&self.layouts[table], own).await? {
                let mut part = vec![Vec::new(); keys.len()];
                part[table].extend(ordinals.into_iter().map(|ordinal| own[ordinal]));
                self.delete_copies(&part).await?;
            }
        }
        Ok(())
    }

    async fn delete_copies(&mut self, keys: &[Vec<&Key>]) -> Result<()> {
        self.begin().await?;
        for (table, keys) in keys.iter().enumerate().rev() {
            // The foreign key may be newer than preflight. None can be added while the definition is held.
            self.db.engine.lock_definition(self.layouts[table].name()).await?;
            if let Some(bar) = bar_to_withdrawal(&mut self.db, self.layouts[table].name()).await? {
                return Err(DbError::new(Failure::Data, bar).into());
            }
            let mut copies = self.present(table, keys, Lock::All).await?;
            if !self.layouts[table].is_keyless() {
                copies.sort_unstable();
                copies.dedup();
            }
            self.check_attachments().await?;
            self.delete_exactly(table, &copies).await?;
        }
        self.db.commit().await?;
        Ok(self.db.await_flush().await?)
    }
}
