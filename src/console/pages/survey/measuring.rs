//! Measures a survey's tables in the background, those in view first.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::console::commands::survey::Ticked;
use crate::model::Age;
use crate::ops::survey::{Surveyed, Surveyor};
use crate::store::Store;

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Ticked>,
    measured: Vec<Surveyed>,
}

/// Dropped, it ends the work.
#[derive(Default)]
pub struct Measuring(Arc<Mutex<Queue>>);

fn locked(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Measuring {
    pub fn of(tables: impl Iterator<Item = Ticked>) -> Self {
        Self(Arc::new(Mutex::new(Queue { waiting: tables.collect(), measured: Vec::new() })))
    }

    pub fn work(&self, source: String, age: Age) -> impl AsyncFnOnce(&Store) -> Result<()> + Send + use<> {
        let queue = Arc::downgrade(&self.0);
        async move |store| {
            let mut surveyor = Surveyor::open(store, &source, age).await?;
            surveyor.read_families(store).await?;
            while let Some((entry, column)) = queue.upgrade().and_then(|queue| locked(&queue).waiting.pop_front()) {
                let table = surveyor.survey(entry, column.as_deref()).await?;
                queue.upgrade().inspect(|queue| locked(queue).measured.push(table));
            }
            Ok(())
        }
    }

    /// What has been measured since the last call. The `pressing` tables come next.
    pub fn collect(&self, pressing: &HashSet<&str>) -> Vec<Surveyed> {
        let mut queue = locked(&self.0);
        queue.waiting.make_contiguous().sort_by_key(|(entry, _)| !pressing.contains(entry.name.as_str()));
        std::mem::take(&mut queue.measured)
    }
}
