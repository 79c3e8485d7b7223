//! Parquet files as the side that gives the rows. They go back a bundle at a time, which is then rewritten without them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::open_bundle::OpenBundle;
use super::{Staging, Wanted, forget_source_if_empty, layouts_for, ordinal_mark, rewrite};
use crate::archive::batch::{Batch, Cursor, Moving, Problem, Receiver, Settler, Stages, Supply, Verified};
use crate::archive::dest::{Attempt, Production};
use crate::archive::plan::Member;
use crate::archive::plan::legal_hold::HeldFiles;
use crate::archive::{End, Family, gates, keeping_alive};
use crate::db::{Db, Key, Layout, PackedKeys, Row, has_loops};
use crate::files::{BundleName, Manifest, records_of};
use crate::model::{Expression, UnmovedReason};

/// The cursor names a bundle, and how many of the families that it keeps are behind the move.
fn cursor(bundle: &BundleName, kept: u64) -> Cursor {
    Cursor::After(Row::from_cells([Some(bundle.lineage().as_bytes()), Some(&kept.to_le_bytes()[..])]))
}

fn first_ordinal(cursor: &Cursor, bundle: &BundleName) -> u64 {
    let Cursor::After(position) = cursor else { return 0 };
    let reached = String::from_utf8_lossy(position.cell(0).unwrap_or_default());
    match BundleName::latest_first(&reached).cmp(&BundleName::latest_first(bundle.lineage())) {
        std::cmp::Ordering::Less => 0,
        std::cmp::Ordering::Equal => {
            position.cell(1).and_then(|kept| kept.try_into().ok()).map_or(0, u64::from_le_bytes)
        }
        std::cmp::Ordering::Greater => u64::MAX,
    }
}

/// A child with two parents is filed with one, whose family production refuses until it has the other, and a row may point
/// at one in another bundle. So where tables are linked like that, the bundles are gone through until nothing more arrives, and only then is anything reported.
#[derive(Default)]
struct Pass {
    is_silent: bool,
    has_left_rows: bool,
    has_restored_rows: bool,
}

impl Pass {
    fn report(&mut self, moving: &Moving, production: &End, mut problems: Vec<Problem>) -> Result<()> {
        if self.is_silent {
            self.has_left_rows |=
                problems.extract_if(.., |problem| problem.reason != UnmovedReason::InDoubt).count() > 0;
        }
        moving.report(production, &problems)
    }

    fn next(&self) -> Option<Self> {
        (self.is_silent && self.has_left_rows).then(|| Self { is_silent: self.has_restored_rows, ..Self::default() })
    }
}

/// Whether the members have more foreign keys among them than a tree has.
async fn can_share_children(production: &mut Db, members: &[Member]) -> Result<bool> {
    let mut children = Vec::new();
    for member in members {
        children.extend(production.engine.references(&member.production.name).await?.into_iter().map(|key| key.from));
    }
    let keys_of = |member: &Member| children.iter().filter(|child| member.production.covers(child)).count();
    Ok(keys_of(&members[0]) > 0 || members.iter().any(|member| keys_of(member) > 1))
}

/// What the supply and the settler share. Batches do not overlap, so they take turns.
struct Restoring {
    staging: Staging,
    production: Arc<Mutex<End>>,
    /// The bundle that the journal's entries are about.
    announced: Option<BundleName>,
    /// The families of the batch under way.
    under_way: Vec<(u64, Key)>,
    /// Those of the bundle that production has committed and returned.
    restored: BTreeSet<u64>,
    pass: Pass,
}

impl Restoring {
    async fn conclude(&mut self, moving: &Moving) -> Result<()> {
        let Some(bundle) = self.announced.take() else { return Ok(()) };
        rewrite::conclude(moving, &self.staging, &bundle, &std::mem::take(&mut self.restored)).await
    }
}

struct BundleSupply {
    shared: Arc<Mutex<Restoring>>,
    members: Vec<Member>,
    filter: Option<Expression>,
    candidates: std::vec::IntoIter<BundleName>,
    ruled_out: Arc<BTreeSet<BundleName>>,
    former_shards: BTreeSet<Option<String>>,
    held: HeldFiles,
    open: Option<OpenBundle>,
}

#[async_trait]
impl Supply for BundleSupply {
    async fn has_more(&mut self, moving: &Moving, db: &mut Db) -> Result<bool> {
        keeping_alive(db, moving.all_settled()).await?;
        let Restoring { staging, production, pass, .. } = &mut *self.shared.lock().await;
        let mut wanted = Wanted::by(&moving.request)?;
        wanted.former_shards.clone_from(&self.former_shards);
        let root = &self.members[0];
        while self.open.is_none() {
            let Some(name) = self.candidates.next() else {
                let Some(next) = pass.next() else { return Ok(false) };
                *pass = next;
                moving.state().cursor = Cursor::Start;
                self.candidates =
                    keeping_alive(db, wanted.candidates(&staging.storage, staging.root())).await??.into_iter();
                continue;
            };
            let first = first_ordinal(&moving.state().cursor, &name);
            if first == u64::MAX || self.ruled_out.contains(&name) {
                continue;
            }
            let manifest_name = Manifest::name(staging.root(), &name);
            let manifest = keeping_alive(db, Manifest::load(&staging.storage, &manifest_name)).await??;
            let Some(manifest) = manifest.filter(|manifest| wanted.may_be_in(manifest, self.filter.as_ref())) else {
                continue;
            };
            if !moving.request.drop_columns.is_empty() {
                keeping_alive(db, self.held.refresh(&staging.storage)).await??;
                self.held.check(&manifest.origin)?;
            }
            let mut layouts = layouts_for(&manifest, &wanted.tables(&manifest), &self.members)?;
            for field in layouts.iter_mut().flat_map(|layout| &mut layout.fields) {
                field.is_late |= field.column.generated && moving.request.drops(&field.column.name);
            }
            production.lock().await.layouts.clone_from(&layouts);
            self.open = Some(OpenBundle {
                name,
                rows: manifest.files[0].rows,
                layouts,
                sieve: self.filter.as_ref().map(|filter| wanted.sieve(db, &manifest, root, filter)).transpose()?,
                reader: keeping_alive(db, manifest.open(&staging.storage)).await??,
                is_in_range: Box::new(wanted.range_test(&manifest)),
                spares: if moving.request.takes_spares { Vec::new() } else { manifest.files[0].spares.clone() },
                first,
                read: 0,
                passed: first,
                ready: VecDeque::new(),
                tied_to_next: HashSet::new(),
            });
            if let Some(open) = self.open.as_mut().filter(|open| has_loops(&open.layouts)) {
                let ordering = open.put_in_order(&moving.request, db, pass.is_silent);
                pass.has_left_rows |= keeping_alive(&mut production.lock().await.db, ordering).await??;
            }
        }
        Ok(true)
    }

    async fn read(&mut self, moving: &Moving, db: &mut Db, most: usize) -> Result<Option<(Batch, Vec<Family>)>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        let mut passed_over = Vec::new();
        let found = open.batch(moving, db, most, &mut passed_over).await?;
        let mut shared = self.shared.lock().await;
        let production = shared.production.clone();
        shared.pass.report(moving, &*production.lock().await, passed_over)?;
        let ordinals =
            found.iter().flat_map(|(ordinals, family)| ordinals.iter().map(|ordinal| (*ordinal, family.key().clone())));
        shared.under_way = ordinals.collect();
        let Some(last) = shared.under_way.iter().map(|(ordinal, _)| *ordinal).max() else {
            moving.state().cursor = cursor(&open.name, u64::MAX);
            moving.work.meter.counters().passed += open.rows.saturating_sub(open.passed);
            self.open = None;
            keeping_alive(db, shared.conclude(moving)).await??;
            return Ok(None);
        };
        let reached = if has_loops(&open.layouts) { open.passed + found.len() as u64 } else { last + 1 };
        let batch = Batch { passed: reached - std::mem::replace(&mut open.passed, reached), ..Batch::default() };
        Ok(Some((batch, found.into_iter().map(|(_, family)| family).collect())))
    }

    async fn admit(&mut self, _: &Moving, _: &mut Db, _: &mut Batch, _: &mut Vec<Family>) -> Result<()> {
        let mut shared = self.shared.lock().await;
        if shared.announced.is_none()
            && let Some(OpenBundle { name, layouts, .. }) = &self.open
        {
            rewrite::announce(&shared.staging, name, &Vec::from_iter(layouts.iter().map(Layout::name))).await?;
            shared.announced = Some(name.clone());
        }
        Ok(())
    }
}

struct BundleSettler(Arc<Mutex<Restoring>>);

#[async_trait]
impl Settler for BundleSettler {
    /// Marks the families that have arrived. Their entry stays open until the bundle is rewritten.
    async fn settle(&mut self, moving: &Moving, _: &dyn Receiver, batch: &mut Batch, verified: Verified) -> Result<()> {
        let Restoring { production, announced, under_way, restored, pass, .. } = &mut *self.0.lock().await;
        let limits = moving.limits();
        moving.state().pace.note_lock(&limits, under_way.len(), verified.took);
        gates::pass("verified").await;
        pass.report(moving, &*production.lock().await, verified.problems_by_row())?;
        pass.has_restored_rows |= !verified.copies().is_empty();
        let keys: HashSet<&Key> = verified.copies().iter().map(|copy| copy.family.key()).collect();
        let arrived: Vec<u64> =
            under_way.iter().filter(|(_, key)| keys.contains(key)).map(|(ordinal, _)| *ordinal).collect();
        let marks = PackedKeys::pack(&Vec::from_iter(arrived.iter().copied().map(ordinal_mark)));
        let families = Vec::from_iter(verified.copies().iter().map(|copy| &copy.family));
        verified.entry().map_or(Ok(()), |entry| moving.journal(|journal| journal.mark(entry, vec![marks])))?;
        gates::pass("uncounted").await;
        moving.count_moved(verified.entry(), &*production.lock().await, &families)?;
        restored.extend(arrived);
        // Rows that point at each other go back out of their order, so an interrupted bundle starts again.
        let is_in_order = !has_loops(&production.lock().await.layouts);
        let reached =
            announced.as_ref().filter(|_| is_in_order).zip(under_way.iter().map(|(ordinal, _)| ordinal).max());
        batch.cursor = reached.map(|(bundle, last)| cursor(bundle, last + 1 - restored.len() as u64));
        gates::pass("marked").await;
        Ok(())
    }

    async fn ping(&mut self) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self, moving: &Moving) -> Result<()> {
        let mut shared = self.0.lock().await;
        // Its connection has the table's advisory lock.
        let production = shared.production.clone();
        keeping_alive(&mut production.lock().await.db, shared.conclude(moving)).await??;
        moving.journal(|journal| journal.save())?;
        shared.staging.release().await?;
        forget_source_if_empty(&shared.staging.storage, &records_of(Some(shared.staging.root()))).await
    }
}

pub async fn stages(attempt: &Attempt, mut production: End, staging: Staging) -> Result<Stages> {
    let request = &attempt.moving.request;
    let wanted = Wanted::by(request)?;
    let candidates = keeping_alive(&mut production.db, wanted.candidates(&staging.storage, staging.root())).await??;
    attempt.await_replicas(&mut production);
    let members = &attempt.inspection.members;
    let is_silent = can_share_children(&mut production.db, members).await?;
    // After a reconnect, nothing says what the first part of this pass came to.
    let is_resumed = !matches!(attempt.moving.state().cursor, Cursor::Start);
    let pass = Pass { is_silent, has_left_rows: is_resumed, has_restored_rows: is_resumed };
    let production = Arc::new(Mutex::new(production));
    let (under_way, restored) = Default::default();
    let shared = Restoring { staging, production: production.clone(), announced: None, under_way, restored, pass };
    let shared = Arc::new(Mutex::new(shared));
    let supply = BundleSupply {
        shared: shared.clone(),
        members: attempt.inspection.members.clone(),
        filter: attempt.inspection.expression.clone(),
        candidates: candidates.into_iter(),
        ruled_out: attempt.inspection.ruled_out.clone(),
        former_shards: attempt.inspection.former_shards.clone(),
        held: HeldFiles::default(),
        open: None,
    };
    let reader = attempt.reader(&request.production, &mut *production.lock().await, Box::new(supply)).await?;
    Ok(Stages {
        reader,
        receivers: vec![Arc::new(Production::new(production))],
        settler: Box::new(BundleSettler(shared)),
    })
}
