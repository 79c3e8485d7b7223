//! Keeps a delete from ever waiting for a lock.
//!
//! A statement of the application that goes through a secondary index locks the index entry, and then waits for the
//! row that a batch holds. If the batch's DELETE then waited for that entry, the two would be deadlocked, and InnoDB
//! would roll back the smaller transaction: the application's.

use super::Flavor;
use super::session::MySql;
use crate::db::error::DbResult;
use crate::db::layout::Layout;
use crate::db::rows::entry_join;
use crate::db::table::Index;

/// A join has at most 61 tables.
const MOST_INDEXES: usize = 60;

impl MySql {
    /// Whether the server finds a row's entry in `index` directly, and not among all the entries with equal values.
    async fn finds_one_entry(&mut self, layout: &Layout, index: &Index) -> DbResult<bool> {
        let join = entry_join(&*self.dialect, layout, std::slice::from_ref(index)).unwrap_or_default();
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

    pub(super) async fn ready_for_deletes(&mut self, layouts: &mut [Layout]) -> DbResult<()> {
        self.execute("SET foreign_key_checks = 0".to_owned()).await?;
        match self.dialect.flavor {
            Flavor::MariaDb if self.dialect.version >= [10, 3, 0] => {
                self.execute("SET innodb_lock_wait_timeout = 0".to_owned()).await?;
            }
            // Here only a SELECT can decline to wait, so one takes the entries' locks first.
            Flavor::MySql if self.dialect.can_avoid_waits() => {
                for layout in layouts {
                    let table = layout.table.clone();
                    for index in table.indexes.iter().take(MOST_INDEXES) {
                        if layout.index.as_ref() != Some(index) && self.finds_one_entry(layout, index).await? {
                            layout.claimed.push(index.clone());
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
