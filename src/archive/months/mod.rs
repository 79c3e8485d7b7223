//! A dest table for each month or year. The move itself is unchanged: it runs once for each period, with that
//! period's table and, when it archives, only that period's rows.

mod both_kinds;
mod calendar;

use anyhow::{Context, Result};

use super::batch::Spent;
use super::mover;
use super::plan::{Member, Plan, survey};
use super::request::Request;
use crate::db::{Db, Options, Table, TableName};
use crate::model::{Per, Period};
use crate::store::Home;
use crate::work::{LogEvent, Stop, Work};
use calendar::Calendar;

pub use both_kinds::for_each_kind;

async fn open_archive(request: &Request, label: &str) -> Result<Db> {
    let options = Options { may_be_missing: true, ..request.db_options(label) };
    Ok(Db::connect(request.archive.as_ref().context("a purge has no dest")?, &options).await?)
}

/// The periods that have tables, or one `None` for an archive that is a single table.
pub async fn in_archive(db: &mut Db, request: &Request, members: &mut [Member]) -> Result<Vec<Option<Period>>> {
    if request.options.dest_per.is_none() {
        return Ok(vec![None]);
    }
    survey::name_archives(request, members);
    Ok(db.period_tables(&members[0].archive_name).await?.into_iter().map(|(period, _)| Some(period)).collect())
}

/// The same for a request alone.
pub async fn existing(request: &Request) -> Result<Vec<Option<Period>>> {
    if request.options.dest_per.is_none() {
        return Ok(vec![None]);
    }
    let mut production = Db::connect(&request.production, &request.db_options("")).await.context("source")?;
    let mut members = survey::production_members(&mut production, request).await?;
    in_archive(&mut open_archive(request, "adopt").await?, request, &mut members).await
}

async fn refresh_view(db: &mut Db, base: &TableName) -> Result<()> {
    let tables = db.period_tables(base).await?;
    Ok(db.point_view(base, &tables.iter().map(|(_, table)| table).collect::<Vec<&Table>>()).await?)
}

async fn move_each(work: &Work, request: &Request, calendar: &Calendar, spent: &mut Spent) -> Result<Option<Stop>> {
    for base in &calendar.views_in_the_way {
        open_archive(request, &work.label).await?.point_view(base, &[]).await?;
    }
    for period in &calendar.periods {
        if let Some(stop) = mover::execute(work.clone(), calendar.request(request, *period), spent).await? {
            return Ok(Some(stop));
        }
    }
    Ok(None)
}

pub async fn execute(work: &Work, request: &Request, per: Per, spent: &mut Spent) -> Result<Option<Stop>> {
    let calendar = tokio::select! {
        calendar = Calendar::read(&work.store.home, request, per, &work.label) => calendar?,
        stop = work.stopped() => return Ok(Some(stop)),
    };
    if !request.selection.whole_partitions {
        work.tell(LogEvent::Fact("tables", calendar.summary()));
        work.meter.counters().entries = calendar.entries;
    }
    let finish = move_each(work, request, &calendar, spent).await;
    // Also after a failure, since tables may have been created. The rows are safe without the view.
    let changed = if request.is_restore() || calendar.periods.is_empty() { &[] } else { &calendar.bases[..] };
    for base in changed {
        let refresh = async { refresh_view(&mut open_archive(request, &work.label).await?, base).await };
        if let Err(error) =
            tokio::time::timeout(request.db_options("").deadline, refresh).await.context("no answer").flatten()
        {
            work.warn(format!("the view {} may lack some tables: {error:#}", base.view_of_periods()));
        }
    }
    finish
}

/// The first period's plan, with the rows of all. A restore reads each table, so it has each one's checks too.
pub async fn dry_run(home: &Home, request: &Request, per: Per) -> Result<Plan> {
    let calendar = Calendar::read(home, request, per, "plan").await?;
    let first = calendar.periods.first().copied().unwrap_or(calendar.stand_in);
    let mut whole = mover::dry_run(home, &calendar.request(request, first)).await?;
    let others = if request.is_restore() { calendar.periods.get(1..).unwrap_or_default() } else { &[] };
    for period in others {
        whole.add_part(mover::dry_run(home, &calendar.request(request, *period)).await?);
    }
    if let Some(entries) = calendar.entries {
        whole.estimated_rows = entries;
        whole.table_rows = whole.table_rows.max(entries);
        (whole.dest_bytes, whole.log_bytes) =
            (whole.footprints.dest_bytes(entries), whole.footprints.log_bytes(entries));
    }
    if calendar.periods.is_empty() {
        whole.ddl.clear();
    }
    whole.tables = Some(calendar.summary());
    Ok(whole)
}
