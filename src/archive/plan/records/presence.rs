//! Whether the tables that an archive's notes name are all there, and in this account's sight.

use anyhow::Result;

use super::shape_of;
use crate::db::{Db, Failure, Privilege, Table, TableName};
use crate::model::{Period, refuse};

/// `None` if it is gone. MySQL lists no table that the account has no grant on, so such a one is refused.
pub async fn noted_table(db: &mut Db, name: &TableName) -> Result<Option<Table>> {
    let table = match db.engine.describe(name).await {
        Err(error) if error.failure == Failure::Denied => None,
        described => described?,
    };
    if table.is_none()
        && let Some(grant) = db.engine.missing_grant(name, &[Privilege::Select]).await?
    {
        refuse!(
            "rows were archived to {name}, which this account may not see; run {grant}, or if it was dropped, grant that on its database"
        );
    }
    Ok(table)
}

pub struct Periods {
    /// The oldest first.
    pub tables: Vec<(Period, Table)>,
    /// Those that something other than an expiry has dropped or renamed.
    pub gone: Vec<TableName>,
}

/// For work that must reach every row. It refuses a period's table that is there and would be passed over.
pub async fn all_periods(db: &mut Db, base: &TableName) -> Result<Periods> {
    let mut periods = Periods { tables: db.period_tables(base).await?, gone: Vec::new() };
    for period in db.noted_periods(base).await? {
        let name = base.in_period(period);
        if periods.tables.iter().any(|(own, _)| *own == period)
            || shape_of(db, &name).await?.is_none_or(|shape| shape.dated_by.is_none())
        {
            continue;
        }
        match noted_table(db, &name).await? {
            Some(table) => refuse!(
                "rows were archived to {name}, which has lost its comment, by which stowdeck knows it. \
                 Set that to '{}' again, or rename the table if it is another",
                Table { archived_period: Some(period), ..table }.mark_for_archive(&name)
            ),
            None => periods.gone.push(name),
        }
    }
    Ok(periods)
}
