//! Keeps a delete from ever waiting for a lock.
//!
//! A statement of the application that goes through a secondary index locks the index entry, and then waits for the
//! row that a batch holds. If the batch's DELETE then waited for that entry, the two would be deadlocked, and InnoDB
//! would roll back the smaller transaction: the application's.
//!
//! MariaDB's DELETE can be told not to wait. On MySQL only a SELECT can, so one locks the entries first.

use super::Flavor;
use super::session::MySql;
use crate::db::{DbResult, Index, Layout, TableName, entry_join, has_loops};

/// A join has at most 61 tables.
const MOST_INDEXES: usize = 60;

impl MySql {
    /// Whether the server finds a row's entry in `index` directly, and not among all the entries with equal values.
    async fn finds_one_entry(&mut self, layout: &Layout, index: &Index) -> DbResult<bool> {
        let join = entry_join(&*self.dialect, layout, std::slice::from_ref(index), &[]).unwrap_or_default();
        let steps = self.records(format!("EXPLAIN FORMAT=TRADITIONAL {join}")).await?;
        let mut parts = index.columns();
        if !index.unique {
            let key = layout.key_fields().map(|field| field.column.name.clone());
            parts.extend(key.filter(|name| !index.columns().contains(name)));
        }
        Ok(steps.iter().any(|step| {
            step.text("table") == "s0" && step.get("ref").is_some_and(|used| used.split(',').count() >= parts.len())
        }))
    }

    /// With the checks off no key can cascade. They stay on only where they alone would show a hidden key.
    pub(super) async fn needs_key_checks(&mut self, name: &TableName) -> DbResult<bool> {
        Ok(self.opens_referrers() && !self.sight(name).await?.references)
    }

    pub(super) async fn ready_for_deletes(&mut self, layouts: &mut [Layout]) -> DbResult<()> {
        let mut checks = false;
        for layout in layouts.iter().filter(|_| !has_loops(layouts)) {
            checks |= self.needs_key_checks(layout.name()).await?;
        }
        self.execute(format!("SET foreign_key_checks = {}", u8::from(checks))).await?;
        if self.dialect.flavor != Flavor::MySql || !self.dialect.can_avoid_waits() {
            return Ok(());
        }
        for layout in layouts.iter_mut().filter(|layout| !layout.is_keyless()) {
            let table = layout.table.clone();
            for index in table.indexes.iter().take(MOST_INDEXES) {
                if layout.index.as_ref() != Some(index) && self.finds_one_entry(layout, index).await? {
                    layout.claimed.push(index.clone());
                }
            }
        }
        Ok(())
    }
}
