//! Brings rows back from Parquet files, a bundle at a time. Production takes them as it does from a table.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Instant;

use anyhow::Result;
use tokio::task::block_in_place;

use super::rewrite::{self, place_mark};
use super::stager::Stager;
use super::staging::Staging;
use super::standing::family_of;
use super::wanted::{Wanted, layouts_for};
use crate::archive::end::End;
use crate::archive::family::Family;
use crate::archive::ledger::{Cursor, Ledger, Problem};
use crate::archive::pace::BATCH_BYTES;
use crate::archive::pipeline::keeping_alive;
use crate::archive::reader::Reader;
use crate::archive::request::{Request, Stop};
use crate::archive::survey::Member;
use crate::archive::{copier, gates};
use crate::db::files::{BundleName, BundleReader, Manifest, Sieve};
use crate::db::{Db, Field, Key, Layout, PackedKeys, Row};
use crate::model::filter::Expression;
use crate::model::moment::Moment;
use crate::model::run::Status;

const FAMILIES_SIFTED_AT_ONCE: usize = 1000;

/// A bundle's wanted families, each with its place.
struct Supply<'a> {
    reader: BundleReader,
    sieve: Option<Sieve>,
    request: &'a Request,
    /// The places of the families to pass over.
    spares: Vec<u64>,
    passed_over: Vec<Problem>,
    is_in_range: Box<dyn Fn(&Row) -> bool + Send + Sync + 'a>,
    /// The families before this place were dealt with before a reconnect.
    first: u64,
    read: u64,
    ready: VecDeque<(u64, Family)>,
}

impl Supply<'_> {
    /// False at the bundle's end.
    async fn sift(&mut self, judge: &mut Db, layouts: &[Layout]) -> Result<bool> {
        let (mut found, mut bytes, started_at) = (Vec::new(), 0, self.read);
        block_in_place(|| {
            while ((self.read - started_at) as usize) < FAMILIES_SIFTED_AT_ONCE
                && bytes < BATCH_BYTES
                && let Some(rows) = self.reader.next_family()?
            {
                if self.read >= self.first && (self.is_in_range)(&rows[0].1) {
                    let family = family_of(layouts, rows);
                    bytes += family.bytes();
                    found.push((self.read, family));
                }
                self.read += 1;
            }
            anyhow::Ok(())
        })?;
        if let Some(sieve) = &self.sieve {
            let roots: Vec<&Row> = found.iter().map(|(_, family)| &family.parts[0].row).collect();
            let mut matches = sieve.matches(judge, &roots).await?.into_iter();
            found.retain(|_| matches.next() == Some(true));
        }
        if !self.request.drop_columns.is_empty() {
            let is_given_up = |field: &Field| field.absent && self.request.drops(&field.column.name);
            for part in found.iter_mut().flat_map(|(_, family)| &mut family.parts) {
                let cells = part.row.cells().zip(&layouts[part.table].fields);
                part.row = Row::from_cells(cells.map(|(cell, field)| cell.filter(|_| !is_given_up(field))));
            }
        }
        self.ready.extend(found);
        tokio::task::yield_now().await;
        Ok(self.read > started_at)
    }

    /// At most `most` families, no two of which share a key.
    async fn batch(
        &mut self,
        ledger: &Ledger,
        judge: &mut Db,
        layouts: &[Layout],
        most: usize,
    ) -> Result<Vec<(u64, Family)>> {
        let (mut batch, mut keys, mut bytes) = (Vec::new(), HashSet::<(usize, Key)>::new(), 0);
        while batch.len() < most && bytes < BATCH_BYTES {
            let Some((place, family)) = self.ready.pop_front() else {
                if self.sift(judge, layouts).await? { continue } else { break }
            };
            if ledger.state().doubted.contains(family.key()) {
                continue;
            }
            if self.spares.binary_search(&place).is_ok() {
                self.passed_over.push(Problem::spare(0, family.key()));
                continue;
            }
            if !family.parts.iter().all(|part| keys.insert((part.table, part.key.clone()))) && !batch.is_empty() {
                self.ready.push_front((place, family));
                break;
            }
            bytes += family.bytes();
            batch.push((place, family));
        }
        Ok(batch)
    }
}

/// The cursor names a bundle, and how many of the families that it keeps are behind the move.
fn cursor(bundle: &BundleName, kept: u64) -> Cursor {
    Cursor::After(Row::from_cells([Some(bundle.lineage().as_bytes()), Some(&kept.to_le_bytes()[..])]))
}

fn first_place(cursor: &Cursor, bundle: &BundleName) -> u64 {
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

struct Restorer<'a> {
    ledger: &'a Ledger,
    production: &'a mut End,
    /// Says when a batch may start, and lends its connection to the filter.
    pacer: Reader,
    staging: &'a Staging,
}

impl Restorer<'_> {
    /// Returns the places of the families that production has committed and returned. Their entry stays open.
    async fn bring_back(&mut self, batch: Vec<(u64, Family)>) -> Result<Vec<u64>> {
        let (ledger, context, started) = (self.ledger, &self.ledger.context, Instant::now());
        let (places, families): (Vec<u64>, Vec<Family>) = batch.into_iter().unzip();
        let keys: Vec<Key> = families.iter().map(|family| family.key().clone()).collect();
        let rows = families.iter().map(|family| family.parts.len()).sum();
        ledger.state().pace.note_read(keys.len(), rows, families.iter().map(Family::bytes).sum());
        gates::pass("read").await;
        let verified = copier::copy(ledger, self.production, families).await?;
        let (limits, took) = (ledger.limits(), started.elapsed());
        ledger.state().pace.note_lock(&limits, keys.len(), took);
        let arrived: HashSet<&Key> = verified.copies().iter().map(|copy| copy.family.key()).collect();
        if let Some(span) = ledger.request.exempt.filter(|_| !arrived.is_empty()) {
            let (keys, table_id) = (Vec::from_iter(arrived.iter().map(|key| key.bytes())), &self.staging.claim.journal);
            context.store.exempt(table_id, &ledger.request.table, &keys, context.run, Moment::now() + span).await?;
        }
        gates::pass("verified").await;
        let places: Vec<u64> =
            places.into_iter().zip(&keys).filter(|(_, key)| arrived.contains(key)).map(|(place, _)| place).collect();
        let problems: Vec<Problem> = verified.failed().iter().map(|(_, problem)| problem.clone()).collect();
        ledger.report(self.production, &problems)?;
        let marks = PackedKeys::pack(&places.iter().map(|place| place_mark(*place)).collect::<Vec<_>>());
        verified.entry().map_or(Ok(()), |entry| ledger.journal(|journal| journal.mark(entry, vec![marks])))?;
        context.meter.counters().moved +=
            verified.copies().iter().map(|copy| copy.family.parts.len() as u64).sum::<u64>();
        let mut state = ledger.state();
        state.taken += keys.len() as u64;
        state.last_progress = Instant::now();
        Ok(places)
    }

    async fn bundle(&mut self, bundle: &BundleName, rows: u64, mut supply: Supply<'_>) -> Result<Option<Stop>> {
        let (ledger, layouts) = (self.ledger, self.production.layouts.clone());
        let (mut restored, mut is_announced, mut passed) = (BTreeSet::new(), false, supply.first);
        let stop = loop {
            if let Some(stop) = keeping_alive(&mut self.production.db, self.pacer.wait_for_turn()).await?? {
                break Some(stop);
            }
            let (limits, taken) = (ledger.limits(), ledger.state().taken);
            let allowed = limits.max_rows.filter(|rows| *rows > 0).map_or(u64::MAX, |rows| rows.saturating_sub(taken));
            let most = self.pacer.batch_size(&limits).min(allowed.max(1) as usize);
            let batch =
                keeping_alive(&mut self.production.db, supply.batch(ledger, self.pacer.db(), &layouts, most)).await??;
            ledger.report(self.production, &std::mem::take(&mut supply.passed_over))?;
            let Some(reached) = batch.last().map(|(place, _)| place + 1) else { break None };
            if allowed == 0 {
                break Some(Stop { status: Status::Stopped, reason: format!("it reached its limit of {taken} rows") });
            }
            if !std::mem::replace(&mut is_announced, true) {
                rewrite::announce(self.staging, bundle, &Vec::from_iter(layouts.iter().map(Layout::name))).await?;
            }
            restored.extend(self.bring_back(batch).await?);
            ledger.state().cursor = cursor(bundle, reached - restored.len() as u64);
            ledger.context.meter.counters().passed += reached - std::mem::replace(&mut passed, reached);
            gates::pass("marked").await;
        };
        drop(supply);
        if stop.is_none() {
            ledger.state().cursor = cursor(bundle, u64::MAX);
            ledger.context.meter.counters().passed += rows.saturating_sub(passed);
        }
        if is_announced {
            keeping_alive(&mut self.production.db, rewrite::conclude(ledger, self.staging, bundle, &restored))
                .await??;
        }
        Ok(stop)
    }
}

/// Returns why it stopped, if rows are still due.
pub async fn restore(
    ledger: &Ledger,
    production: &mut End,
    pacer: Reader,
    stager: &Stager,
    members: &[Member],
    filter: Option<&Expression>,
) -> Result<Option<Stop>> {
    let (staging, wanted) = (&stager.staging, Wanted::by(&ledger.request)?);
    let bundles = keeping_alive(&mut production.db, wanted.candidates(&staging.storage, staging.root())).await??;
    let mut restorer = Restorer { ledger, production, pacer, staging };
    for bundle in bundles {
        let first = first_place(&ledger.state().cursor, &bundle);
        if first == u64::MAX {
            continue;
        }
        let open = async {
            let Some(manifest) = Manifest::load(&staging.storage, &Manifest::name(staging.root(), &bundle)).await?
            else {
                return Ok(None);
            };
            if !wanted.may_be_in(&manifest, filter) {
                return Ok(None);
            }
            let sieve = wanted.sieve(restorer.pacer.db(), &manifest, &members[0], filter)?;
            let layouts = layouts_for(&manifest, &wanted.tables(&manifest), members)?;
            let spares = if ledger.request.takes_spares { Vec::new() } else { manifest.files[0].spares.clone() };
            let (reader, is_in_range) =
                (manifest.open(&staging.storage).await?, Box::new(wanted.range_test(&manifest)));
            let supply = Supply {
                reader,
                sieve,
                request: &ledger.request,
                spares,
                passed_over: Vec::new(),
                is_in_range,
                first,
                read: 0,
                ready: VecDeque::new(),
            };
            anyhow::Ok(Some((layouts, manifest.files[0].rows, supply)))
        };
        let Some((layouts, rows, supply)) = keeping_alive(&mut restorer.production.db, open).await?? else { continue };
        restorer.production.layouts = layouts;
        if let Some(stop) = restorer.bundle(&bundle, rows, supply).await? {
            return Ok(Some(stop));
        }
    }
    Ok(None)
}
