//! Keeps a batch within its lock time and its memory, however many children its rows have, or rows tie with them.

use std::time::Duration;

use super::{Moving, Problem};
use crate::archive::throttle::LOCK_TIME;
use crate::archive::{Family, gather};
use crate::db::{Budget, Db, DbResult, Key, Layout, Lock, Row};
use crate::model::{UnmovedReason, bytes, count};

/// For the default lock time. They grow with a longer one.
const MOST_ROWS: usize = 20_000;
const MOST_BYTES: usize = 64 << 20;

/// What one transaction may lock beyond its roots.
pub fn budget(moving: &Moving) -> Budget {
    let lock_time = moving.limits().lock_time.map_or(LOCK_TIME, |span| span.0);
    if lock_time == Duration::ZERO {
        return Budget::UNLIMITED;
    }
    let scaled = |most: usize| (most as f64 * lock_time.div_duration_f64(LOCK_TIME).max(1.0)) as usize;
    Budget { rows: scaled(MOST_ROWS), bytes: scaled(MOST_BYTES), overrun_by: None }
}

/// A row's values in the key, or in the index that stands for one.
pub fn entry_of(layout: &Layout, row: &Row) -> Row {
    Row::from_cells(layout.key.iter().map(|ordinal| row.cell(*ordinal)))
}

fn limit_text(moving: &Moving) -> String {
    let Budget { rows, bytes: most, .. } = budget(moving);
    format!("over {} rows or {}", count(rows as u64), bytes(most as u64))
}

/// For the rows that tie with `row`, in a table with no key.
pub fn too_many_ties(moving: &Moving, db: &Db, layout: &Layout, row: &Row) -> Problem {
    let mut columns = Vec::from_iter(layout.key_fields().map(|field| field.column.name.clone()));
    columns.push("ANOTHER_COLUMN".to_owned());
    let detail = format!(
        "{} have these values, the table has no key to take them apart by, and all stay; raise lock_time, or run {}",
        limit_text(moving),
        db.engine.dialect().add_index(layout.name(), &columns, false)
    );
    Problem::new(0, &layout.key_of(row), UnmovedReason::TooLarge, detail)
}

/// What one batch can take of some roots.
#[derive(Default)]
pub struct Fitted {
    pub families: Vec<Family>,
    /// These must wait for a later batch.
    pub rest: Vec<Key>,
    pub problem: Option<Problem>,
}

pub async fn fit(moving: &Moving, db: &mut Db, layouts: &[Layout], mut roots: Vec<Row>) -> DbResult<Fitted> {
    let (layout, mut fitted) = (&layouts[0], Fitted::default());
    if layouts.len() == 1 && !layout.is_keyless() {
        fitted.families = gather(db, layouts, roots, Lock::None, &mut { Budget::UNLIMITED }).await?;
        return Ok(fitted);
    }
    if layout.is_keyless() {
        roots.sort_by_cached_key(|row| (entry_of(layout, row), row.clone()));
    }
    loop {
        let entries =
            Vec::from_iter(roots.chunk_by(|a, b| entry_of(layout, a) == entry_of(layout, b)).map(<[Row]>::len));
        // What has left in one piece must be able to come back, and a copy locks nothing.
        let is_bound = entries.len() > 1 || moving.request.direction.deletes_from_production();
        let mut budget = if is_bound { budget(moving) } else { Budget::UNLIMITED };
        fitted.families = gather(db, layouts, roots.clone(), Lock::None, &mut budget).await?;
        let keys = Vec::from_iter(fitted.families.iter().map(Family::key));
        let ties_exceed =
            layout.is_keyless() && budget.rows < usize::MAX && db.ties_exceed(layout, &keys, budget.rows).await?;
        if !ties_exceed && !budget.is_overrun() {
            return Ok(fitted);
        }
        fitted.families.clear();
        if entries.len() > 1 {
            let rest = roots.split_off(entries[..entries.len() / 2].iter().sum());
            fitted.rest.extend(rest.iter().rev().map(|row| layout.key_of(row)));
            continue;
        }
        fitted.problem = Some(match budget.overrun_by {
            None => too_many_ties(moving, db, layout, &roots[0]),
            Some(child) => {
                let detail = format!(
                    "it has {} of children, which one transaction would have to lock; archive its rows in {child} first, \
                     as a table of their own, or raise lock_time, with which that limit grows",
                    limit_text(moving)
                );
                Problem::new(0, &layout.key_of(&roots[0]), UnmovedReason::TooLarge, detail)
            }
        });
        return Ok(fitted);
    }
}
