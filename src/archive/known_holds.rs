//! The legal holds that stand beside an archive, where every home sees them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::db::{Db, DbError, DbResult, Failure, Marker, Slot, TableName, Topic};
use crate::model::{Moment, refuse};

/// It keeps an archive's rows from being erased, expired or purged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LegalHold {
    /// Without any month. The hold also covers its children, whenever they are archived.
    pub table: TableName,
    pub who: String,
    pub at: Moment,
    pub reason: String,
}

impl LegalHold {
    pub fn slot(table: &TableName) -> Slot {
        Slot::of(table, None).on(Topic::LegalHold)
    }

    pub fn refuse(&self) -> Result<()> {
        let Self { table, who, at, reason } = self;
        refuse!(
            "{table} is under a legal hold with its children, which {who} placed on {}: {reason}",
            &at.local()[..10]
        )
    }
}

/// The holds that a check has found not to cover its tables, by a table beside which they stand.
#[derive(Debug, Clone, Default)]
pub struct KnownHolds(BTreeMap<TableName, Vec<LegalHold>>);

async fn holds_beside(db: &mut Db, table: &TableName) -> DbResult<Vec<LegalHold>> {
    db.notes_under(&Slot::of_all(table, Topic::LegalHold)).await
}

impl KnownHolds {
    pub async fn read(&mut self, db: &mut Db, beside: &TableName) -> DbResult<Vec<LegalHold>> {
        let holds = holds_beside(db, beside).await?;
        self.0.entry(Marker::table_beside(beside)).or_insert_with(|| holds.clone());
        Ok(holds)
    }

    /// Sends a move back to its preflight once another hold has been placed.
    pub async fn check_again(&self, db: &mut Db) -> DbResult<()> {
        for (beside, known) in &self.0 {
            if let Some(hold) = holds_beside(db, beside).await?.iter().find(|hold| !known.contains(hold)) {
                return Err(DbError::new(Failure::Changed, format!("a legal hold was placed on {}", hold.table)));
            }
        }
        Ok(())
    }
}
