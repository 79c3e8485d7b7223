//! Settles the batches of a partition that is set aside. No row is deleted there: the journal says how far the copy has
//! come, and a row that cannot have one goes back to the live table.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::{Batch, Cursor, Deletion, Moving, Receiver, Settler, Verified};
use crate::archive::journal::{Passed, add_to_digest};
use crate::archive::{End, gates, ranges};
use crate::db::{Db, Key, Layout, Lock, PackedKeys, Row};
use crate::work::Work;

/// Moves `rows` from the table `aside` to `live` in one transaction.
pub async fn put_back(work: &Work, db: &mut Db, [aside, live]: [&Layout; 2], rows: &[&Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    if let Some(mut partitioning) = ranges::may_lack_room(db, &live.table).await? {
        ranges::make_room(work, db, live, &mut partitioning, rows).await?;
    }
    let keys = Vec::from_iter(rows.iter().map(|row| live.key_of(row)));
    let keys = Vec::from_iter(&keys);
    let moving = async {
        db.begin().await?;
        db.insert(live, rows).await?;
        let mut found = Vec::from_iter(db.fetch(live, &keys, Lock::None, None).await?.into_iter().map(|(_, row)| row));
        if !live.is_keyless() {
            let stored: HashMap<Key, &Row> = found.iter().map(|row| (live.key_of(row), row)).collect();
            let pairs = rows.iter().zip(&keys).filter_map(|(row, key)| Some((*row, *stored.get(*key)?)));
            db.put_back(live, &Vec::from_iter(pairs.filter(|(ours, theirs)| ours != theirs))).await?;
            found = db.fetch(live, &keys, Lock::None, None).await?.into_iter().map(|(_, row)| row).collect();
        }
        let found: HashSet<&Row> = found.iter().collect();
        if !rows.iter().all(|row| found.contains(row)) || db.delete(aside, &keys).await? != rows.len() as u64 {
            bail!("it did not return them as they were; disable any trigger that changes them, and run again");
        }
        db.commit().await?;
        Ok(db.await_flush().await?)
    };
    moving.await.with_context(|| {
        format!("cannot put the rows of {} that are not moved back into {}", aside.name(), live.name())
    })
}

/// Where the copy of the request's partition stands.
pub fn cursor(moving: &Moving) -> Cursor {
    let selection = &moving.request.selection;
    let is_its = |passed: &Passed| {
        selection.aside.as_ref().is_some_and(|own| own.name == passed.aside) && passed.period == selection.period
    };
    let position =
        moving.journal(|journal| hex::decode(&journal.passed.as_ref().filter(|passed| is_its(passed))?.position).ok());
    position.map_or(Cursor::Start, |position| Cursor::After(Row::from_bytes(position)))
}

pub struct AsideSettler {
    pub from: End,
    pub live: Layout,
}

impl AsideSettler {
    fn passed_after(&self, moving: &Moving, position: &Row, deletion: &Deletion<'_>) -> Passed {
        let (layout, period) = (&self.from.layouts[0], moving.request.selection.period);
        let earlier = moving.journal(|journal| journal.passed.clone()).filter(|passed| passed.aside == *layout.name());
        let mut passed = earlier.unwrap_or(Passed { digest: Some(0), ..Passed::default() });
        let moved = deletion.moved.iter().flat_map(|family| &family.parts).map(|part| &part.row);
        passed.digest = passed.digest.map(|digest| add_to_digest(digest, moved));
        let rows = passed.rows + deletion.moved.iter().map(|family| family.parts.len() as u64).sum::<u64>();
        if let Some(first) = deletion.moved.first() {
            *passed.rows_by_epoch.entry(moving.journal(|journal| journal.header.epoch.clone())).or_default() +=
                rows - passed.rows;
            let is_new_period = passed.samples.last().is_none_or(|(last, _)| *last != period);
            let is_new_run = passed.runs.insert(moving.work.run);
            if is_new_period || is_new_run || rows.ilog2() > passed.rows.max(1).ilog2() {
                passed.samples.push((period, hex::encode(first.key().bytes())));
            }
        }
        let key = layout.key_fields().map(|field| field.column.name.clone()).collect();
        Passed { aside: layout.name().clone(), key, period, position: hex::encode(position.bytes()), rows, ..passed }
    }
}

#[async_trait]
impl Settler for AsideSettler {
    async fn settle(
        &mut self,
        moving: &Moving,
        to: &dyn Receiver,
        batch: &mut Batch,
        verified: Verified,
    ) -> Result<()> {
        let Moving { work, request, .. } = moving;
        let Some(Cursor::After(position)) = &batch.cursor else { bail!("a batch of a partition has no position") };
        gates::pass("verified").await;
        to.before_delete(moving, &mut self.from, &verified).await?;
        self.from.check_definitions().await?;
        let mut too_young = HashSet::default();
        if let Some(due) = request.selection.aside.as_ref().and_then(|aside| aside.due.as_ref()) {
            let keys = Vec::from_iter(verified.copies().iter().map(|copy| copy.family.key()));
            let judged = self.from.db.fetch_keys(&self.from.layouts[0], &keys, Lock::None, Some(due)).await?;
            too_young.extend(judged.into_iter().filter(|(is_due, _)| !is_due).map(|(_, key)| key));
        }
        let (mut unmoved, moved): (Vec<_>, Vec<_>) =
            verified.copies().iter().partition(|copy| too_young.contains(copy.family.key()));
        unmoved.extend(verified.failed().iter().map(|(copy, _)| copy));
        let moved = moved.into_iter().map(|copy| &copy.family).collect();
        let deletion = Deletion { entry: verified.entry(), moved, unmoved };
        to.after_delete(moving, &mut self.from, &deletion).await?;
        let rows = Vec::from_iter(deletion.unmoved.iter().flat_map(|copy| &copy.family.parts).map(|part| &part.row));
        put_back(work, &mut self.from.db, [&self.from.layouts[0], &self.live], &rows).await.with_context(|| {
            let cause = verified.failed().first().map(|(_, problem)| &problem.detail[..]);
            format!("some rows cannot be moved: {}", cause.unwrap_or("they are not due"))
        })?;
        moving.report_in(&self.from.db, std::slice::from_ref(&self.live), &verified.problems_by_row())?;

        let keys = PackedKeys::pack(deletion.moved.iter().flat_map(|family| family.root_keys()));
        let passed = self.passed_after(moving, position, &deletion);
        let counted = request.selection.aside.as_ref().map_or(0, |aside| aside.counted);
        let uncounted = (passed.rows.saturating_sub(counted) as usize).min(deletion.moved.len());
        moving.journal(|journal| journal.pass(deletion.entry, keys.clone(), passed))?;
        gates::pass("passed").await;
        if !deletion.moved.is_empty() {
            work.store.home.run(work.run).of_shard(work.shard.as_ref()).add_moved_in(
                request.selection.period,
                work.step,
                &keys,
            )?;
        }
        moving.count_moved(deletion.entry, &self.from, &deletion.moved[deletion.moved.len() - uncounted..])?;
        deletion.entry.map_or(Ok(()), |entry| moving.journal(|journal| journal.close(entry)))
    }

    async fn ping(&mut self) -> Result<()> {
        Ok(self.from.db.ping().await?)
    }

    async fn close(&mut self, _: &Moving) -> Result<()> {
        Ok(())
    }
}
