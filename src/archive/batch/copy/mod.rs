//! Steps 2 to 4 of a batch: journal, write, verify. Only this file can make a [`Verified`].

mod look_up;
mod read_back;
mod task;
mod write;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use foldhash::HashMap;

use super::moving::{Moving, Problem};
use super::{dest_replica, exemptions};
use crate::archive::journal::{Checksums, Entry, Write, pack};
use crate::archive::{End, Family, gates, keys_by_table};
use crate::db::{Key, PackedKeys, repeated};
use look_up::look_up;
use read_back::{read_back, unlinked_child};
use task::Task;
use write::write;

pub use task::Copy;

/// Families whose every row the dest has committed and returned unchanged, and those for which that failed.
#[derive(Default)]
pub struct Verified {
    entry: Option<u64>,
    copies: Vec<Copy>,
    failed: Vec<(Copy, Problem)>,
    /// Until the commit.
    pub took: Duration,
}

impl Verified {
    /// A purge has no copy. Its rows need only still match the filter under lock.
    pub fn for_purge(families: Vec<Family>) -> Self {
        let copy = |family| Copy::of(family, Vec::new());
        Self { copies: families.into_iter().map(copy).collect(), ..Self::default() }
    }

    pub fn entry(&self) -> Option<u64> {
        self.entry
    }

    pub fn copies(&self) -> &[Copy] {
        &self.copies
    }

    pub fn failed(&self) -> &[(Copy, Problem)] {
        &self.failed
    }

    /// Identical rows of a table with no key are one family, and each of them counts.
    pub fn problems_by_row(&self) -> Vec<Problem> {
        self.failed.iter().flat_map(|(copy, problem)| copy.family.root_keys().map(|_| problem.clone())).collect()
    }
}

fn owned<'w>(to: &End, tasks: &'w [Task]) -> Vec<Vec<&'w Key>> {
    keys_by_table(to.layouts.len(), tasks.iter().flat_map(|task| task.copy.written_parts()))
}

fn pack_any(keys: &[Vec<&Key>]) -> Vec<PackedKeys> {
    if keys.iter().all(Vec::is_empty) { Vec::new() } else { pack(keys) }
}

/// `rest` has what only some dests need.
fn open_entry(moving: &Moving, owned: &[Vec<&Key>], rest: Entry) -> Result<u64> {
    let entry = Entry {
        period: moving.request.selection.period,
        run: moving.work.run,
        step: moving.work.step,
        shard: moving.work.shard.clone(),
        restore: moving.request.is_restore(),
        owned: pack(owned),
        write: Write::AtOnce,
        is_unsent: moving.request.is_restore(),
        aside: moving.request.selection.aside.as_ref().map(|aside| aside.name.clone()),
        ..rest
    };
    moving.journal(|journal| journal.open(entry))
}

pub async fn copy(moving: &Moving, to: &mut End, families: Vec<Family>) -> Result<Verified> {
    let restore = moving.request.is_restore();
    if to.replicas.iter().any(|(_, standby)| !standby.gets_stamps) {
        let keys = keys_by_table(to.layouts.len(), families.iter().flat_map(|family| &family.parts));
        dest_replica::wait_for_vacancies(moving, to, &keys).await?;
    }
    let started = Instant::now();
    let (mut tasks, vacant) = look_up(moving, to, families).await?;
    // Before production has the rows, so that no crash leaves a restored row without its exemption.
    let coming = Vec::from_iter(tasks.iter().filter(|task| task.problem.is_none()).map(|task| &task.copy.family));
    exemptions::record(moving, to, &coming).await?;
    let unconfirmed = Checksums::of(tasks.iter().flat_map(|task| task.copy.written_parts()));
    let spares = keys_by_table(to.layouts.len(), tasks.iter().flat_map(|task| task.copy.spare_parts()));
    let mut earlier = vec![HashMap::default(); to.layouts.len()];
    for (part, count) in tasks.iter().flat_map(|task| task.copy.earlier()) {
        earlier[part.table].insert(&part.key, count);
    }
    let earlier = pack_any(&Vec::from_iter(earlier.into_iter().map(repeated)));
    let rest = Entry { unconfirmed: Some(unconfirmed), spares: pack_any(&spares), earlier, ..Entry::default() };
    let entry = open_entry(moving, &owned(to, &tasks), rest)?;
    gates::pass("journaled").await;
    let troubled = |tasks: &[Task]| tasks.iter().filter(|task| task.problem.is_some()).count();
    let conflicts = troubled(&tasks);
    let written = write(moving, entry, to, &mut tasks).await;
    // A refused key may be another writer's by now, and recovery would withdraw that row.
    if troubled(&tasks) > conflicts {
        moving.journal(|journal| journal.narrow(entry, pack(&owned(to, &tasks))))?;
    }
    written?;
    let took = started.elapsed();
    gates::pass("committed").await;
    to.db.await_flush().await?;
    // Recovery takes a restore's confirmed rows for safe in production.
    if restore {
        let taken = tasks.iter().filter(|task| task.problem.is_none()).flat_map(|task| &task.copy.family.parts);
        let keys = keys_by_table(to.layouts.len(), taken);
        dest_replica::wait_for_restored(moving, to, &keys).await?;
    }
    moving.journal(|journal| journal.confirm(entry))?;
    // A server's settings can change in mid-run.
    if let Some(bar) = to.db.engine.bar_to_flushing().await? {
        bail!(bar);
    }
    gates::pass("written").await;
    for (ordinal, problem) in read_back(to, &tasks, &(0..tasks.len()).collect::<Vec<_>>(), &vacant).await? {
        // Production took the row whole, so a difference now is the application's own write.
        tasks[ordinal].problem = Some(if restore { Problem::in_doubt(problem.table, &problem.key) } else { problem });
    }
    for task in tasks.iter_mut() {
        if !restore && task.problem.is_none() {
            task.problem = unlinked_child(to, &task.copy.family).await?;
        }
    }
    let mut verified = Verified { entry: Some(entry), ..Verified::default() };
    for Task { copy, problem } in tasks {
        match problem {
            Some(problem) => verified.failed.push((copy, problem)),
            None => verified.copies.push(copy),
        }
    }
    if !restore {
        let parts = Vec::from_iter(verified.copies.iter().flat_map(|copy| &copy.family.parts));
        dest_replica::wait_for_copies(moving, to, &parts).await?;
    }
    Ok(Verified { took, ..verified })
}

/// The same steps where every copy is new, and either all that are written come back or none does.
pub async fn copy_whole(moving: &Moving, offered: Vec<Family>, write: &dyn WholeWriter) -> Result<Verified> {
    let copy = |family: Family, is_written: bool| {
        let written = vec![is_written; family.parts.len()];
        Copy::of(family, written)
    };
    let (mut families, mut failed) = (Vec::with_capacity(offered.len()), Vec::new());
    for family in offered {
        match write.refusal(&family) {
            Some(problem) => failed.push((copy(family, false), problem)),
            None => families.push(family),
        }
    }
    if families.is_empty() {
        return Ok(Verified { failed, ..Verified::default() });
    }
    let entry = open_entry(moving, &[families.iter().map(Family::key).collect()], Entry::default())?;
    gates::pass("journaled").await;
    write.write_and_read_back(entry, &families).await?;
    gates::pass("written").await;
    let copies = families.into_iter().map(|family| copy(family, true)).collect();
    Ok(Verified { entry: Some(entry), copies, failed, ..Verified::default() })
}

#[async_trait]
pub trait WholeWriter: Sync {
    /// Why the family cannot be written.
    fn refusal(&self, family: &Family) -> Option<Problem>;

    /// Succeeds only once the dest has durably taken, and given back, exactly `families`.
    async fn write_and_read_back(&self, entry: u64, families: &[Family]) -> Result<()>;
}
