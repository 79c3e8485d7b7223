//! Another connection that writes every second batch to the dest, which is the slowest stage of a move.

use tokio::time::timeout;

use crate::archive::End;
use crate::archive::batch::Moving;
use crate::archive::checksum::Summer;
use crate::archive::dest::Attempt;
use crate::archive::throttle::PROBE_DEADLINE;
use crate::db::{Db, Layout, Server, tables_of};

/// Only then does the dest refuse one of two spellings of a key, which two batches may both have found absent.
fn is_keyed_like_the_source(layout: &Layout) -> bool {
    !layout.is_keyless()
        && layout.index.as_ref().is_some_and(|index| index.unique && index.parts.len() == layout.key.len())
        && layout.table.indexes.iter().filter(|index| index.unique).count() == 1
}

/// `None` where two batches could get in each other's way, or where the server gives no second connection.
pub async fn open(attempt: &Attempt, source: &Server, to: &mut End) -> Option<End> {
    let Moving { work, request, .. } = &*attempt.moving;
    let options = attempt.second_writer.as_ref()?;
    // Production takes no extra load, and shards already write side by side.
    let is_wanted = to.db.server().identity != source.identity && work.shard.is_none() && request.shard.is_none();
    let is_safe = !request.options.allow_triggers
        && !to.has_replicas()
        && to.layouts.iter().all(is_keyed_like_the_source)
        && to.db.engine.dialect().shares_locks();
    if !is_wanted || !is_safe {
        return None;
    }
    // A row may need one that the other writer has yet to commit.
    let root = to.layouts[0].name();
    if to.db.engine.references(root).await.ok()?.iter().any(|reference| reference.from == *root) {
        return None;
    }
    let mut db = timeout(PROBE_DEADLINE, Db::connect(request.archive.as_ref()?, options)).await.ok()?.ok()?;
    db.engine.use_database(&root.database).await.ok()?;
    db.suit(to.db.server(), tables_of(&to.layouts)).await.ok()?;
    let is_same = db.server().identity == to.db.server().identity;
    let summer = to.summer.map(|summer| Summer { is_second_writer: true, ..summer });
    is_same.then(|| End { layouts: to.layouts.clone(), token: to.token.clone(), summer, ..End::new(db) })
}
