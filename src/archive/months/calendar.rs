//! Which periods a run has work in.

use anyhow::{Context, Result};

use crate::archive::journal::Journal;
use crate::archive::plan::{Member, add_age, fix_filter, prepare_for_filter, records, survey};
use crate::archive::{Request, dest};
use crate::db::{Cutoff, Dating, Db, Filter, PackedKeys, Table, TableName};
use crate::model::{Expression, Per, Period, counted, refuse};
use crate::store::Home;

/// PostgreSQL cuts a longer name short, which would make two periods one table.
const LONGEST_NAME_BYTES: usize = 63;

pub struct Calendar {
    per: Per,
    /// Each member's archive table, before a period is added to its name.
    pub bases: Vec<TableName>,
    /// In the order of work.
    pub periods: Vec<Period>,
    /// What a plan is made for when there is no work.
    pub stand_in: Period,
    /// About how many rows are old enough, in an archive.
    pub entries: Option<u64>,
    cutoff: Option<Cutoff>,
    filter: Option<Expression>,
    /// The bases whose view would keep a column from being widened.
    pub views_in_the_way: Vec<TableName>,
}

/// The periods that have rows past the cutoff, found with one seek each, and about how many such rows there are.
async fn due(db: &mut Db, table: &Table, request: &Request, per: Per, cutoff: &Cutoff) -> Result<(Vec<Period>, u64)> {
    let (name, _) = request.selection.age.as_ref().context("dest_per needs column and older_than")?;
    let mut filter = Filter::default();
    let format = request.selection.column_format;
    let is_aside = request.selection.aside.is_some();
    match is_aside {
        true => db.add_expression(&mut filter, table, &Expression::parse("1 = 1", db.engine.dialect().syntax())?),
        false => add_age(db, table, &mut filter, name, format, cutoff).await?,
    }
    let dating = Dating { column: survey::column(table, name)?, format };
    let columns = [dating.column.name.clone()];
    let index = table.index_starting_with(&columns);
    if index.is_none() && !is_aside {
        let remedy = db.engine.dialect().add_index(&table.name, &columns, false);
        refuse!("no index starts with {name}, so each {} would read all of {}; run {remedy}", per.name(), table.name);
    }
    let mut periods: Vec<Period> = Vec::new();
    while let Some(date) = db.first_date((table, index), &filter, dating, periods.last().copied()).await? {
        match Period::holding(&date, per).filter(|period| periods.last() < Some(period)) {
            Some(period) => periods.push(period),
            None => {
                refuse!("{name} has {date:?}, which is in no valid {}; fix or archive such rows first", per.name())
            }
        }
    }
    let (Some(index), false) = (index, is_aside) else { return Ok((periods, 0)) };
    let mut walk = db.plan_walk(table, table.key().unwrap_or(index), &filter).await?;
    db.count_entries(table, &mut walk).await?;
    Ok((periods, walk.entries))
}

/// A value that the filter reads must be the same for each of the run's tables.
pub async fn fix_for_all_tables(db: &mut Db, table: &Table, request: &Request) -> Result<Option<Expression>> {
    prepare_for_filter(db, &db.server().clone(), table, request).await?;
    fix_filter(db, table, request, &[]).await
}

impl Calendar {
    /// Refuses a table that is not ours, since the view, a restore and an expiry would all pass it over.
    async fn check_tables(&mut self, archive: &mut Db, members: &[Member]) -> Result<()> {
        let dialect = archive.engine.dialect();
        for Member { production, archive_name: base, .. } in members {
            let view = base.view_of_periods();
            if archive.period_tables(base).await?.is_empty() && archive.engine.describe(&view).await?.is_some() {
                refuse!(
                    "{view} exists, and would be replaced by the view of the archive; rename it, or set dest_table"
                );
            }
            for name in self.periods.iter().map(|period| base.in_period(*period)) {
                if name.table.len() > LONGEST_NAME_BYTES {
                    refuse!("the name {name} is longer than {LONGEST_NAME_BYTES} bytes; set a shorter dest_table");
                }
                let Some(table) = archive.engine.describe(&name).await? else { continue };
                if !table.is_for_its_period() {
                    let per = self.per.name();
                    refuse!("{name} exists, and is not a table that stowdeck made for that {per}; set dest_table");
                }
                let mut pairs =
                    production.columns.iter().filter_map(|column| Some((table.column(&column.name)?, column)));
                if pairs.any(|(own, column)| dialect.widens(own, column)) && !self.views_in_the_way.contains(base) {
                    self.views_in_the_way.push(base.clone());
                }
            }
        }
        Ok(())
    }

    pub async fn read(home: &Home, request: &Request, per: Per, label: &str) -> Result<Self> {
        let (mut production, mut dest) = dest::connect(request, |_| request.scanning_options(label)).await?;
        let Some(archive) = dest.db() else {
            refuse!("dest_per is for a dest of tables; files are laid out by date already")
        };
        let mut members = survey::production_members(&mut production, request).await?;
        survey::name_archives(request, &mut members);
        let (root, base) = (&members[0].production, &members[0].archive_name);
        let mut newest = None;
        let (mut periods, entries, cutoff, stand_in) = match &request.selection.age {
            Some((_, age)) => {
                let cutoff = request.selection.cutoff.clone().unwrap_or(production.engine.cutoff(*age).await?);
                let (periods, entries) = match request.selection.whole_partitions && members[0].aside.is_none() {
                    true => (Vec::new(), 0),
                    false => due(&mut production, members[0].holder(), request, per, &cutoff).await?,
                };
                let last = Period::holding(&cutoff.local, per).context("the cutoff is before the year 1")?;
                (periods, Some(entries), Some(cutoff), last)
            }
            None => {
                // The newest first: where several tables hold one key, the first to be restored is the one that counts.
                let mut tables = records::all_periods(archive, base).await?.tables;
                let periods: Vec<Period> = tables.iter().rev().map(|(period, _)| *period).collect();
                newest = tables.pop().map(|(_, table)| table);
                let none = || format!("{} has no table of a month or year for {base}", archive.server().name);
                let first = *periods.first().with_context(none)?;
                (periods, None, None, first)
            }
        };
        // Rows point at older ones, as a rule, and leave before them.
        let mut linked = members.clone();
        survey::add_other_links(&mut production, &mut linked).await?;
        if linked.iter().any(|member| !member.back_links.is_empty()) {
            periods.reverse();
        }
        if let Some((files, step)) = &request.selection.moved_by {
            // A list that cannot be read stays, so that the move reports why.
            periods.retain(|period| {
                files.in_period(*period).moved::<PackedKeys>(*step).map_or(true, |mut keys| keys.next().is_some())
            });
        }
        // An interrupted period goes first, since only a move into the same tables can finish its delete.
        let journal = Journal::find(home, production.server(), &root.name).ok();
        let passed = journal.as_ref().and_then(|journal| journal.passed.as_ref());
        if let Some(passed) = passed.filter(|passed| passed.aside == members[0].holder().name) {
            periods.retain(|period| Some(*period) >= passed.period);
        }
        // In a partition they keep their order, by which the journal tells how far the copy has come.
        let unsettled = journal
            .filter(|_| members[0].aside.is_none())
            .filter(|journal| !journal.entries.is_empty())
            .and_then(|journal| {
                let archive = &journal.header.tables.first()?.archive;
                Some(Period::of_table(&archive.table)?.1).filter(|period| base.in_period(*period) == *archive)
            });
        if let Some(first) = unsettled {
            periods.retain(|period| *period != first);
            periods.insert(0, first);
        }
        let bases = members.iter().map(|member| member.archive_name.clone()).collect();
        let filter = match newest.filter(|_| request.is_restore()) {
            Some(table) => fix_for_all_tables(archive, &table, request).await?,
            None => fix_for_all_tables(&mut production, root, request).await?,
        };
        let mut calendar =
            Self { per, bases, periods, stand_in, entries, cutoff, filter, views_in_the_way: Vec::new() };
        if !request.is_restore() {
            calendar.check_tables(archive, &members).await?;
        }
        Ok(calendar)
    }

    /// One period's share of the run. It starts at the period's own first row, so it needs no bookmark.
    pub fn request(&self, whole: &Request, period: Period) -> Request {
        let mut request = Request { bookmark: None, ..whole.clone() };
        let selection = &mut request.selection;
        selection.period = Some(period);
        selection.cutoff = self.cutoff.clone();
        selection.fixed_filter.clone_from(&self.filter);
        selection.moved_by = selection.moved_by.take().map(|(files, step)| (files.in_period(period), step));
        request
    }

    pub fn summary(&self) -> String {
        let per = self.per.name();
        let base = &self.bases[0];
        let ends = self.periods.iter().min().zip(self.periods.iter().max());
        let Some((first, last)) = ends.map(|(first, last)| (first.table(&base.table), last.table(&base.table))) else {
            return format!("one for each {per}; none has rows to move");
        };
        let range = if first == last { first } else { format!("{first} to {last}") };
        let tables = counted(self.periods.len() as u64, "table");
        format!("one for each {per}: {tables}, {range}; {} reads them as one", base.view_of_periods())
    }
}
