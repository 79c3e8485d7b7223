//! Where a batch's root rows come from: a walk along an index, or the keys that an earlier run moved.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result};

use super::{Batch, Cursor, Moving, sizing};
use crate::archive::journal::TablePair;
use crate::archive::throttle::BATCH_BYTES;
use crate::db::{Db, Digested, Filter, Key, Layout, Lock, PackedKeys, Row, Walk, has_loops, tally};
use crate::model::refuse;
use crate::store::{DAMAGED_KEYS, RunFiles};

/// The most index entries that one statement looks at, when not all of them are due.
const STRETCH: u64 = 10_000;

/// How far a walk has come.
pub struct Walker {
    walk: Walk,
    /// The part that is being read, where the walk skips.
    section: Option<Walk>,
    after: Option<Row>,
    /// Ends the stretch that is being read.
    fence: Option<Row>,
    found_in_stretch: u64,
    is_done: bool,
}

impl Walker {
    pub fn new(walk: Walk, after: Option<Row>) -> Self {
        Self { walk, section: None, after, fence: None, found_in_stretch: 0, is_done: false }
    }

    /// The next due rows, which may be none when a stretch has none. `None` at the end.
    pub async fn next(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        (layout, filter): (&Layout, &Filter),
        most: usize,
        batch: &mut Batch,
    ) -> Result<Option<Vec<Row>>> {
        let Self { walk, section, after, fence, found_in_stretch, is_done } = self;
        if walk.skips() && section.is_none() {
            let Some(next) = db.section(&layout.table, walk, after.as_ref()).await? else { return Ok(None) };
            *section = Some(next);
        }
        let walk = section.as_ref().unwrap_or(walk);
        if fence.is_none() && !walk.exact {
            *fence = db.fence(&layout.table, walk, after.as_ref(), STRETCH).await?;
        }
        let Some(until) = fence.clone().or_else(|| Some(walk.bounds.clone()?.1)) else { return Ok(None) };
        let mut scan = db.scan(layout, filter, walk, (after.as_ref(), &until), (most, BATCH_BYTES)).await?;
        // With no key the walk cannot go on from among rows that tie, so it takes them all.
        if let Some(end) = scan.resume.as_ref().filter(|_| layout.is_keyless()) {
            let budget = sizing::budget(moving);
            let room = match moving.request.is_restore() || budget.rows == usize::MAX {
                true => (i32::MAX as usize, usize::MAX),
                false => (most + budget.rows, BATCH_BYTES + budget.bytes),
            };
            let whole = db.scan(layout, filter, walk, (after.as_ref(), end), room).await?;
            scan.rows = whole.rows;
            if let Some(last) = scan.rows.last().filter(|_| whole.resume.is_some()) {
                batch.problems.push(sizing::too_many_ties(moving, db, layout, last));
                let entry = sizing::entry_of(layout, last);
                scan.rows.retain(|row| sizing::entry_of(layout, row) != entry);
            }
        }
        batch.passed = scan.rows.len() as u64;
        *found_in_stretch += batch.passed;
        batch.cursor = Some(Cursor::After(scan.resume.clone().unwrap_or(until.clone())));
        match scan.resume {
            Some(position) => *after = Some(position),
            None if fence.is_some() => {
                batch.passed += STRETCH.saturating_sub(std::mem::take(found_in_stretch));
                *after = fence.take();
            }
            None => {
                let finished = section.take();
                *is_done = finished.is_none();
                batch.passed = batch.passed.max(finished.map_or(0, |finished| finished.entries));
                *after = Some(until);
                *found_in_stretch = 0;
            }
        }
        if let Some(section) = section {
            section.entries = section.entries.saturating_sub(batch.passed);
        }
        Ok(Some(scan.rows))
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }
}

/// The keys that a step of an earlier run moved, batch by batch.
pub struct Listed {
    batches: Box<dyn Iterator<Item = (usize, PackedKeys)> + Send>,
    /// How many of each set of identical rows are back already.
    restored: HashMap<Key, usize>,
    open: VecDeque<Key>,
    done: usize,
    /// The root table as that run made its keys.
    layouts_then: Vec<Layout>,
    /// Rows that point at each other go back as they left, the last batch first.
    keeps_batches_whole: bool,
}

/// For a table that had a key, which may have changed since.
fn layout_by_key(key: &[String], layout: &Layout) -> Result<Layout> {
    let index = layout.table.index_starting_with(key).filter(|index| index.unique && index.parts.len() == key.len());
    match layout.ordinals(key) {
        Some(ordinals) if ordinals == layout.key => Ok(Layout { digested: None, ..layout.clone() }),
        Some(key) if index.is_some() => Ok(Layout { key, index: index.cloned(), digested: None, ..layout.clone() }),
        // The key's columns were renamed.
        None if key.len() == layout.key.len() => Ok(Layout { digested: None, ..layout.clone() }),
        _ => refuse!(
            "that run knew its rows by ({}), which is no longer a key of {}; restore them with --where",
            key.join(", "),
            layout.name()
        ),
    }
}

/// The keys of a table that has none are made from its columns, which may have changed since.
fn layout_by(recipe: &TablePair, layout: &Layout) -> Result<Layout> {
    let Some(names) = recipe.digested.as_deref() else { return layout_by_key(&recipe.key, layout) };
    let Some((key, digested)) = layout.ordinals(&recipe.key).zip(layout.ordinals(names)) else {
        refuse!(
            "{} has no key, and has lost a column by which that run knew its rows; restore them with --where",
            layout.name()
        );
    };
    let index = layout.table.index_starting_with(&recipe.key).cloned();
    Ok(Layout { key, index, digested: Some(Digested::new(digested.into_iter().zip(names))), ..layout.clone() })
}

impl Listed {
    pub fn new(files: &RunFiles, step: usize, layouts: &[Layout], done: usize) -> Result<Self> {
        let keeps_batches_whole = has_loops(layouts);
        let mut batches: Box<dyn Iterator<Item = PackedKeys> + Send> = Box::new(files.moved(step)?);
        if keeps_batches_whole {
            batches = Box::new(Vec::from_iter(batches).into_iter().rev());
        }
        let mut recipes: Vec<TablePair> = files.key_recipes(step)?;
        recipes.sort_by(|a, b| (&a.key, &a.digested).cmp(&(&b.key, &b.digested)));
        recipes.dedup();
        let mut layouts_then: Vec<Layout> =
            recipes.iter().map(|recipe| layout_by(recipe, &layouts[0])).collect::<Result<_>>()?;
        if layouts_then.is_empty() {
            layouts_then.push(Layout { digested: None, ..layouts[0].clone() });
        }
        let mut restored = HashMap::new();
        for packed in files.restored::<PackedKeys>(step)? {
            packed.unpack().context(DAMAGED_KEYS)?.into_iter().for_each(|key| *restored.entry(key).or_default() += 1);
        }
        let batches = Box::new(batches.enumerate());
        let mut listed = Self { batches, restored, open: VecDeque::new(), done: 0, layouts_then, keeps_batches_whole };
        while listed.done < done && listed.open_next()? {
            listed.open.clear();
        }
        Ok(listed)
    }

    fn open_next(&mut self) -> Result<bool> {
        let Some((ordinal, packed)) = self.batches.next() else { return Ok(false) };
        self.open = packed.unpack().context(DAMAGED_KEYS)?.into();
        let mut is_back =
            |key: &Key| self.restored.get_mut(key).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        self.open.retain(|key| !is_back(key));
        self.done = ordinal + 1;
        Ok(true)
    }

    /// `None` at the end.
    pub async fn next(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        layout: &Layout,
        most: usize,
        batch: &mut Batch,
    ) -> Result<Option<Vec<Row>>> {
        if self.open.is_empty() && !self.open_next()? {
            return Ok(None);
        }
        let size = if self.keeps_batches_whole { self.open.len() } else { most.min(self.open.len()) };
        let mut keys: Vec<Key> = self.open.drain(..size).collect();
        while self.open.front().is_some_and(|next| keys.last() == Some(next)) {
            keys.extend(self.open.pop_front());
        }
        batch.passed = keys.len() as u64;
        batch.cursor = self.open.is_empty().then_some(Cursor::Batches(self.done));
        let (mut wanted, mut roots) = (tally(&keys), Vec::new());
        for then in &self.layouts_then {
            let cells = then.key.len() + usize::from(then.is_keyless());
            let asked = Vec::from_iter(keys.iter().filter(|key| wanted[key] > 0 && key.cells().count() == cells));
            let mut rows = db.fetch(then, &asked, Lock::None, None).await?;
            if let Some(digested) = &then.digested {
                // An earlier run's twin may have a value in a column that the source had lost by then.
                rows.sort_by_cached_key(|(_, row)| digested.values_left_out(row));
            }
            let rows = rows.into_iter().map(|(_, row)| row);
            let mut is_wanted = |row: &Row| {
                let left = wanted.get_mut(&then.key_of(row)).filter(|left| **left > 0);
                left.map(|left| *left -= 1).is_some()
            };
            let (taken, others): (Vec<Row>, Vec<Row>) = rows.partition(|row| !then.is_keyless() || is_wanted(row));
            // Other runs have archived rows that are identical to this one's.
            if layout.is_keyless() {
                let [own, shared] =
                    [&taken, &others].map(|rows| Vec::from_iter(rows.iter().map(|row| layout.key_of(row))));
                let (shared, quotas) = (tally(&shared), &mut moving.state().quotas);
                for (key, count) in tally(&own) {
                    if shared.contains_key(key) {
                        quotas.insert(key.clone(), count)
                    } else {
                        quotas.remove(key)
                    };
                }
            }
            roots.extend(taken);
        }
        Ok(Some(roots))
    }
}
