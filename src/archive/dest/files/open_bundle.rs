//! Reads the wanted families out of one bundle.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::Result;
use tokio::task::block_in_place;

use super::family_of;
use crate::archive::batch::{Moving, Problem};
use crate::archive::throttle::BATCH_BYTES;
use crate::archive::{Family, Part, Request, pointing};
use crate::db::{Column, Db, Field, Key, Layout, Lock, Pointer, Row};
use crate::files::{BundleName, BundleReader, Sieve};

const FAMILIES_SIFTED_AT_ONCE: usize = 1000;

/// The bundle whose rows are going back.
pub struct OpenBundle {
    pub name: BundleName,
    pub rows: u64,
    pub layouts: Vec<Layout>,
    pub reader: BundleReader,
    pub sieve: Option<Sieve>,
    pub is_in_range: Box<dyn Fn(&Row) -> bool + Send + Sync>,
    /// The families to pass over. Like those below, they are known by their number in the bundle.
    pub spares: Vec<u64>,
    /// The families before this one were dealt with before a reconnect.
    pub first: u64,
    pub read: u64,
    /// Those before this one count as passed.
    pub passed: u64,
    pub ready: VecDeque<(u64, Family)>,
    /// The families that must go back together with the next.
    pub tied_to_next: HashSet<u64>,
}

impl OpenBundle {
    /// False at the bundle's end.
    async fn sift(&mut self, request: &Request, judge: &mut Db) -> Result<bool> {
        let started_at = self.read;
        let (mut found, mut bytes) = (Vec::new(), 0);
        block_in_place(|| {
            while ((self.read - started_at) as usize) < FAMILIES_SIFTED_AT_ONCE
                && bytes < BATCH_BYTES
                && let Some(rows) = self.reader.next_family()?
            {
                if self.read >= self.first && (self.is_in_range)(&rows[0].1) {
                    let family = family_of(&self.layouts, rows);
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
        if !request.drop_columns.is_empty() {
            let is_given_up = |field: &Field| !field.is_written() && request.drops(&field.column.name);
            for part in found.iter_mut().flat_map(|(_, family)| &mut family.parts) {
                let cells = part.row.cells().zip(&self.layouts[part.table].fields);
                part.row = Row::from_cells(cells.map(|(cell, field)| if is_given_up(field) { None } else { cell }));
            }
        }
        self.ready.extend(found);
        tokio::task::yield_now().await;
        Ok(self.read > started_at)
    }

    /// Reads all the wanted families, and puts each after those that it points at. With `may_wait` it leaves out those
    /// that point at a row which production lacks, and says whether there were any.
    pub async fn put_in_order(&mut self, request: &Request, db: &mut Db, may_wait: bool) -> Result<bool> {
        while self.sift(request, db).await? {}
        let pointers = Pointer::all_of(&self.layouts);
        let pointing = pointing(&pointers, self.ready.iter().map(|(_, family)| family));
        let mut waits = vec![false; self.ready.len()];
        for (nth, pointer) in pointers.iter().enumerate().filter(|_| may_wait) {
            let target = &self.layouts[pointer.target];
            let columns: Vec<Column> =
                pointer.target_columns.iter().map(|ordinal| target.fields[*ordinal].column.clone()).collect();
            let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
            let outside = || pointing.outside.iter().filter(|(_, by, _)| *by == nth);
            let asked = Vec::from_iter(outside().map(|(_, _, value)| value));
            let found =
                db.fetch_keys(&Layout::new(&target.table, &columns, &names, None), &asked, Lock::None, None).await?;
            let found: HashSet<Key> = found.into_iter().map(|(_, key)| key).collect();
            outside().for_each(|(family, _, value)| waits[*family] |= !found.contains(value));
        }
        let mut families = Vec::from_iter(self.ready.drain(..).map(Some));
        for group in &pointing.groups {
            if group.iter().any(|own| waits[*own] || pointing.targets[*own].iter().any(|target| waits[*target])) {
                group.iter().for_each(|own| waits[*own] = true);
                continue;
            }
            let start = self.ready.len();
            self.ready.extend(group.iter().filter_map(|own| families[*own].take()));
            self.tied_to_next.extend(self.ready.range(start..self.ready.len() - 1).map(|(ordinal, _)| *ordinal));
        }
        Ok(waits.contains(&true))
    }

    /// About `most` families, no two of which share a key. Identical rows with no key are one, with several ordinals.
    pub async fn batch(
        &mut self,
        moving: &Moving,
        judge: &mut Db,
        most: usize,
        passed_over: &mut Vec<Problem>,
    ) -> Result<Vec<(Vec<u64>, Family)>> {
        let (mut batch, mut places, mut bytes) =
            (Vec::<(Vec<u64>, Family)>::new(), HashMap::<(usize, Key), usize>::new(), 0);
        while batch.len() < most && bytes < BATCH_BYTES
            || batch.last().is_some_and(|(own, _)| self.tied_to_next.contains(&own[0]))
        {
            let Some((ordinal, family)) = self.ready.pop_front() else {
                if self.sift(&moving.request, judge).await? { continue } else { break }
            };
            if moving.state().doubted.contains(family.key()) {
                continue;
            }
            if self.spares.binary_search(&ordinal).is_ok() {
                passed_over.push(Problem::spare(0, family.key()));
                continue;
            }
            bytes += family.bytes();
            let mut place_of = |part: &Part| *places.entry((part.table, part.key.clone())).or_insert(batch.len());
            match family.parts.iter().map(&mut place_of).min().and_then(|place| batch.get_mut(place)) {
                None => batch.push((vec![ordinal], family)),
                Some((ordinals, same)) if self.layouts[0].is_keyless() => {
                    ordinals.push(ordinal);
                    same.parts.extend(family.parts);
                }
                Some(_) => {
                    self.ready.push_front((ordinal, family));
                    break;
                }
            }
        }
        Ok(batch)
    }
}
