//! Receives a live move's batches, and publishes them once enough have settled.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use tokio::task::block_in_place;

use super::{Notes, Publication, Staging, forget_source_if_empty};
use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Verified, WholeWriter, copy_whole};
use crate::archive::{End, Family, gates, keeping_alive};
use crate::db::Key;
use crate::files::{BundleReader, BundleWriter, TextForm, records_of};
use crate::model::UnmovedReason;

const FILE_ROWS: u64 = 500_000;
/// Rows that point at each other are restored a whole file at a time.
const LOOPED_FILE_ROWS: u64 = 50_000;
/// Bounds memory, since what is published together is built and read back there.
const FILE_BYTES: usize = 16 << 20;
const MOST_BATCHES: usize = 2000;
/// A slow or paused run still shows its rows to readers.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Far more than can be under way while one batch is being read.
const BATCHES_REMEMBERED: usize = 16;

struct Waiting {
    entry: u64,
    rows: u64,
    /// About what it adds to a published file.
    bytes: usize,
    since: Instant,
}

#[derive(Default)]
struct State {
    waiting: Vec<Waiting>,
    /// Hashes of the root keys whose copies the last batches keep.
    recent: VecDeque<(u64, Vec<u64>)>,
}

pub struct Stager {
    staging: Staging,
    state: Mutex<State>,
    hasher: RandomState,
}

impl Stager {
    pub fn new(staging: Staging) -> Self {
        Self { staging, state: Mutex::default(), hasher: RandomState::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl WholeWriter for Stager {
    fn refusal(&self, family: &Family) -> Option<Problem> {
        let tables = &self.staging.claim.origin.tables;
        let cause = family.parts.iter().find_map(|part| tables[part.table].check_travels(&part.row).err())?;
        Some(Problem::new(0, family.key(), UnmovedReason::Rejected, cause.to_string()))
    }

    async fn write_and_read_back(&self, entry: u64, families: &[Family]) -> Result<()> {
        let origin = &self.staging.claim.origin;
        let files = block_in_place(|| {
            let mut writer = BundleWriter::new(origin, false)?;
            for family in families {
                writer.push(family.parts.iter().map(|part| (part.table, part.row.clone())));
            }
            let files = writer.finish()?;
            let mut reader = BundleReader::new(origin, files.clone())?;
            for family in families {
                let mut rows = Vec::new();
                for _ in family.root_keys() {
                    rows.extend(reader.next_family()?.unwrap_or_default());
                }
                let written = family.parts.iter().map(|part| (part.table, &part.row));
                if !rows.iter().map(|(table, row)| (*table, row)).eq(written) {
                    let key = origin.show_key(0, family.key());
                    bail!("the row {key} was changed by being written as Parquet, so it was not moved");
                }
            }
            Ok(files)
        })?;
        self.staging.put_batch(entry, &files).await?;
        let bytes = match TextForm::of(self.staging.claim.format).is_some() || !origin.pointers.is_empty() {
            true => families.iter().map(Family::bytes).sum(),
            false => files.iter().map(|file| file.len()).sum(),
        };
        let rows = families.iter().map(|family| family.parts.len() as u64).sum();
        let mut state = self.state();
        state.waiting.push(Waiting { entry, rows, bytes, since: Instant::now() });
        state.recent.truncate(BATCHES_REMEMBERED);
        state.recent.push_front((entry, families.iter().map(|family| self.hasher.hash_one(family.key())).collect()));
        Ok(())
    }
}

impl Stager {
    /// Durably withdraws the copies of the families that `remain` in the source. The copies of the others that
    /// were `not_deleted` are kept and reported, unless the row was met twice and an earlier batch has its copy.
    async fn withdraw(&self, entry: u64, not_deleted: Vec<&Key>, remain: Vec<&Key>) -> Result<Vec<Problem>> {
        let mut notes = Notes { withdrawn: remain.into_iter().cloned().collect(), ..Notes::default() };
        let gone: Vec<&Key> = not_deleted.into_iter().filter(|key| !notes.withdrawn.contains(*key)).collect();
        {
            let mut state = self.state();
            if !gone.is_empty() {
                let earlier = state.recent.iter().filter(|(other, _)| *other < entry);
                let kept: HashSet<u64> = earlier.flat_map(|(_, hashes)| hashes).copied().collect();
                for key in gone {
                    let is_spare = kept.contains(&self.hasher.hash_one(key));
                    if is_spare { &mut notes.withdrawn } else { &mut notes.in_doubt }.insert(key.clone());
                }
            }
            let spare: HashSet<u64> = notes.withdrawn.iter().map(|key| self.hasher.hash_one(key)).collect();
            for (_, hashes) in state.recent.iter_mut().filter(|(other, _)| *other == entry) {
                hashes.retain(|hash| !spare.contains(hash));
            }
        }
        notes.vanished.clone_from(&notes.in_doubt);
        self.staging.put_notes(entry, &notes).await?;
        Ok(notes.in_doubt.iter().map(|key| Problem::vanished(0, key)).collect())
    }

    /// Takes the settled batches, if they make a file or `all` are wanted.
    fn take_settled(&self, moving: &Moving, all: bool) -> Vec<u64> {
        // The list is held first, so that no batch can join it after the journal was looked at.
        let mut state = self.state();
        let open: Vec<u64> = moving.journal(|journal| journal.entries.keys().copied().collect());
        let is_settled = |batch: &Waiting| !open.contains(&batch.entry);
        let settled = || state.waiting.iter().filter(|batch| is_settled(batch));
        let most_rows = if self.staging.claim.origin.pointers.is_empty() { FILE_ROWS } else { LOOPED_FILE_ROWS };
        let is_due = all
            || settled().map(|batch| batch.rows).sum::<u64>()
                >= moving.request.files.options.file_rows.unwrap_or(most_rows)
            || settled().map(|batch| batch.bytes).sum::<usize>() >= FILE_BYTES
            || settled().count() >= MOST_BATCHES
            || settled().any(|batch| batch.since.elapsed() >= LONGEST_WAIT);
        state.waiting.extract_if(.., |batch| is_due && is_settled(batch)).map(|batch| batch.entry).collect()
    }
}

#[async_trait]
impl Receiver for Stager {
    async fn copy(&self, moving: &Moving, families: Vec<Family>) -> Result<Verified> {
        copy_whole(moving, families, self).await
    }

    async fn after_delete(&self, _: &Moving, from: &mut End, outcome: &Deletion<'_>) -> Result<Vec<Problem>> {
        let written = outcome.unmoved.iter().filter(|copy| copy.written.contains(&true));
        let roots: Vec<&Key> = written.map(|copy| copy.family.key()).collect();
        let (Some(entry), [_, ..]) = (outcome.entry, &roots[..]) else { return Ok(Vec::new()) };
        // With no key, a row that was changed looks like one that was deleted, and no spare could be told from a row.
        let remaining = if from.layouts[0].is_keyless() {
            roots.clone()
        } else {
            from.answered(0, &roots).await?.into_iter().collect()
        };
        gates::pass("withdrawing").await;
        keeping_alive(&mut from.db, self.withdraw(entry, roots, remaining)).await?
    }

    async fn tend(&self, moving: &Moving, _: bool) -> Result<()> {
        Publication::begin(&self.staging, self.take_settled(moving, false)).await
    }

    /// The journal is made durable first, so that no closed entry can come back.
    async fn close(&self, moving: &Moving) -> Result<()> {
        moving.journal(|journal| journal.save())?;
        Publication::begin(&self.staging, self.take_settled(moving, true)).await?;
        self.staging.release().await?;
        forget_source_if_empty(&self.staging.storage, &records_of(Some(self.staging.root()))).await
    }
}
