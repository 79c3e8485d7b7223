//! The ranges of a table that is partitioned by time: adding them, and changing them without holding the application up.

mod series;

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::civil::DateTime;

use crate::db::{
    Awaited, Db, DbResult, Failure, Layout, Partition, Partitioning, Row, SMALL_TABLE_ROWS, Scale, Table, TableName,
};
use crate::model::{Limits, Refusal, Wait, count, refuse};
use crate::work::{Waiter, Work};

pub use series::{Interval, running_out, shown};

/// Between tries the application catches up. The rest doubles from the first to the longest.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(8);

/// Waits for the lock on a table, a try at a time.
pub struct Patience<'a> {
    work: &'a Work,
    table: &'a TableName,
    rest: Duration,
}

impl<'a> Patience<'a> {
    pub fn new(work: &'a Work, table: &'a TableName) -> Self {
        Self { work, table, rest: FIRST_REST }
    }

    /// No change begins while the run is paused or held.
    pub async fn turn(&self, db: &mut Db) -> Result<()> {
        super::keeping_alive(db, self.work.wait_while_paused()).await
    }

    /// `None` once it has rested, if the change is to be tried again.
    pub async fn judge<T>(&mut self, db: &mut Db, tried: DbResult<T>) -> DbResult<Option<T>> {
        match tried {
            Err(error) if error.failure == Failure::Busy => {}
            done => {
                self.work.end_wait(Waiter::Throttle);
                return done.map(Some);
            }
        }
        let blocker = db.engine.blocker(Awaited::Table(self.table)).await?;
        let wait = Wait::blocked(format!("{}, whose partitions it must change,", self.table), blocker);
        self.work.keep_waiting(Waiter::Throttle, wait, Limits::default().stall_alert_in_force());
        tokio::time::sleep(self.rest).await;
        self.rest = (self.rest * 2).min(LONGEST_REST);
        Ok(None)
    }
}

pub async fn run_ddl(work: &Work, db: &mut Db, table: &TableName, statement: &str) -> Result<()> {
    let mut patience = Patience::new(work, table);
    loop {
        patience.turn(db).await?;
        let tried = db.partitioner()?.change_briefly(statement.to_owned()).await;
        if patience.judge(db, tried).await.with_context(|| format!("cannot run {statement}"))?.is_some() {
            work.info(format!("{statement};"));
            return Ok(());
        }
    }
}

fn adding(db: &mut Db, table: &Table, partitioning: &Partitioning, new: Vec<Partition>) -> DbResult<Vec<String>> {
    let as_sql = |one: Partition| {
        let [from, to] = [one.from, one.to].map(|bound| bound.map(|time| partitioning.literal(time)));
        Partition { name: one.name, from, to, ..Partition::default() }
    };
    Ok(db.partitioner()?.adding(&table.name, &partitioning.partitions, &Vec::from_iter(new.into_iter().map(as_sql))))
}

/// The statements that give the table partitions beyond `until`. None if it has them.
pub async fn ddl_until(
    db: &mut Db,
    table: &Table,
    partitioning: &Partitioning,
    until: DateTime,
) -> Result<Vec<String>> {
    let name = &table.name;
    let new = series::until(partitioning, until).map_err(|cause| Refusal(format!("{name} {cause}")))?;
    let Some(start) = new.first().and_then(|first| first.from) else { return Ok(Vec::new()) };
    let has_tables = partitioning.partitions.iter().any(|one| one.table.is_some());
    let ddl = adding(db, table, partitioning, new)?;
    let by_hand = ddl.join("; ");
    if let Some(bar) = db.partitioner()?.bar_to_adding(name).await? {
        refuse!("no partition is added to {name}, since {bar}");
    }
    if has_tables && partitioning.has_subpartitions {
        refuse!(
            "the partitions of {name} have partitions of their own, which a new one would lack; add those to {by_hand}"
        );
    }
    if let Some(open) = partitioning.partitions.iter().find(|one| one.to.is_none()) {
        let (own, rows) = (&open.name, db.partitioner()?.rows_in(name, open));
        let start = partitioning.literal(start);
        let is_in_the_way = format!("{} >= {start}", db.engine.dialect().quote(&partitioning.column.name));
        if has_tables && !open.is_default {
            refuse!(
                "{own} takes all later rows of {name}, so no partition can be added after it; give it an end first"
            );
        }
        if db.has_over(&rows, "1 = 1", SMALL_TABLE_ROWS).await? {
            refuse!(
                "{own} of {name} has over {} rows, which the server would read or rewrite while the application waits; \
                 at a quiet time, run {by_hand}",
                count(SMALL_TABLE_ROWS)
            );
        }
        if has_tables && db.has_over(&rows, &is_in_the_way, 0).await? {
            refuse!(
                "the default partition {own} has rows from {start} on; take them out, run {by_hand}, and insert them again"
            );
        }
    }
    Ok(ddl)
}

/// Whether rows may find no partition, because the one that they came from is gone. On MySQL the next takes its range.
pub async fn may_lack_room(db: &mut Db, table: &Table) -> DbResult<Option<Partitioning>> {
    if table.key().is_some() && table.partitions.is_empty() {
        return Ok(None);
    }
    let has_gaps = |own: &Partitioning| {
        matches!(own.scale, Scale::Date | Scale::Instant | Scale::Number(_))
            && own.partitions.iter().all(|one| one.table.is_some() && !one.is_default)
    };
    Ok(db.partitioning(table).await?.ok().filter(has_gaps))
}

/// Creates the partitions that `rows` need. `partitioning` is kept up to date.
pub async fn make_room(
    work: &Work,
    db: &mut Db,
    layout: &Layout,
    partitioning: &mut Partitioning,
    rows: &[&Row],
) -> Result<()> {
    let Some(ordinal) = layout.fields.iter().position(|field| field.column.name == partitioning.column.name) else {
        return Ok(());
    };
    let times = Vec::from_iter(rows.iter().filter_map(|row| partitioning.place_of(row.cell(ordinal)?)));
    for time in times {
        if series::room_for(partitioning, time).is_none() {
            continue;
        }
        *partitioning = db.partitioning(&layout.table).await?.unwrap_or(partitioning.clone());
        let Some(new) = series::room_for(partitioning, time) else { continue };
        let ddl = adding(db, &layout.table, partitioning, vec![new])?;
        if let Some(bar) = db.partitioner()?.bar_by_subscribers(layout.name()).await? {
            refuse!("the rows' partition of {} is gone, and {bar}: {}", layout.name(), ddl.join("; "));
        }
        for statement in ddl {
            run_ddl(work, db, layout.name(), &statement).await.context("the rows' partition is gone")?;
        }
    }
    Ok(())
}
