//! Takes each due partition through its stages, and finishes those that an earlier run has set aside.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::notice;
use super::proof::{is_still_copied, lacks_copies};
use super::survey::{Survey, plan};
use crate::archive::batch::Spent;
use crate::archive::batch::aside::put_back;
use crate::archive::batch::exemptions::bears_on;
use crate::archive::journal::{Journal, Passed, pin, unique_text};
use crate::archive::ledger::Tallies;
use crate::archive::plan::{aside_stem, asides_of, legal_hold, records};
use crate::archive::ranges::Patience;
use crate::archive::throttle::{OtherPrimaries, OwnWrites};
use crate::archive::{Aside, Request, Search, find_replicas, gates, keeping_alive, rowwise};
use crate::db::{Cutoff, Db, DbError, Failure, Partition, Table, TableName};
use crate::model::{Address, Direction, Period, Wait, counted, duration, fingerprint, refuse};
use crate::store::{AsideNote, try_lock};
use crate::work::{Stop, Waiter, Work};

const RECONNECT_FOR: Duration = Duration::from_secs(120);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// Ends the name of a table whose rows are to have no copy, so that any home can tell.
const FOR_PURGE: &str = "_purge";
const PUT_BACK_AT_ONCE: usize = 1000;

/// A stop that ends the run in good order, carried like an error.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
struct Stopped(Stop);

/// What outlives a reconnect.
struct Taking<'a> {
    work: &'a Work,
    request: &'a Request,
    spent: &'a mut Spent,
    started: Instant,
    /// The cutoff and the server's identity, once the plan has passed.
    fixed: Option<(Cutoff, String)>,
    /// The partitions whose rows this run has set aside. Any that they have now came late, or could not move.
    taken: HashSet<(String, Option<TableName>)>,
    last_progress: Instant,
}

/// One connection, with the lock that keeps other runs from the table's partitions.
struct Attempt<'a, 'b> {
    run: &'b mut Taking<'a>,
    db: Db,
    survey: Survey,
    table: TableName,
    other_primaries: OtherPrimaries,
    own_writes: OwnWrites,
}

/// Ends `task` at once when the run is told to stop. Every stage can be cut off anywhere.
async fn unless_stopped<T>(work: &Work, task: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        stop = work.stopped() => Err(Stopped(stop).into()),
        done = task => done,
    }
}

impl Attempt<'_, '_> {
    fn check_limits(&self) -> Result<()> {
        let Taking { work, request, spent, started, .. } = &*self.run;
        let most = work.limits(&request.options).max_rows.filter(|most| (1..=spent.taken).contains(most));
        let by_rows = most.map(|most| Stop::clean(format!("it reached its limit of {most} rows")));
        work.stop_for(&request.options, *started).or(by_rows).map_or(Ok(()), |stop| Err(Stopped(stop).into()))
    }

    /// The move minds stops itself, so that it settles its batches.
    async fn move_rows(&mut self, request: &Request) -> Result<()> {
        let moving = Box::pin(rowwise::execute(self.run.work, request, self.run.spent));
        let stop = keeping_alive(&mut self.db, moving).await??;
        self.run.last_progress = Instant::now();
        stop.map_or(Ok(()), |stop| Err(Stopped(stop).into()))
    }

    /// Why DDL could take rows that only a replica has.
    async fn risk_to_replica(&mut self) -> Option<String> {
        let name = self.own_writes.replicas(&mut self.db, &[&self.table]).await.first()?.address.endpoint();
        Some(format!("the replica {name} may have writes of its own; if it has none there, name it in ignore_replica"))
    }

    /// Comes before DDL that takes rows from the live table, as it does on the other primaries too.
    async fn wait_to_take(&mut self) -> Result<()> {
        let Taking { work, request, started, .. } = *self.run;
        let tell = |wait| {
            work.keep_waiting(Waiter::OtherPrimary, wait, work.limits(&request.options).stall_alert_in_force());
            work.stop_for(&request.options, started).map_or(Ok(()), |stop| Err(Stopped(stop).into()))
        };
        loop {
            self.other_primaries.catch_up(&mut self.db, tell).await?;
            if !work.is_paused() {
                break;
            }
            keeping_alive(&mut self.db, work.wait_while_paused()).await?;
        }
        work.end_wait(Waiter::OtherPrimary);
        work.wait_for_lease().await;
        self.check_limits()
    }

    fn journal_name(&self) -> String {
        Journal::name(self.db.server(), &self.table)
    }

    fn passed(&self, aside: &TableName) -> Option<Passed> {
        Journal::load(&self.run.work.store.home, &self.journal_name())
            .ok()?
            .passed
            .filter(|passed| passed.aside == *aside)
    }

    fn forget_passed(&self) -> Result<()> {
        let (home, name) = (&self.run.work.store.home, self.journal_name());
        let Some(_lock) = try_lock(&Journal::lock_path(home, &name))? else {
            refuse!("another run is moving rows of {}", self.table)
        };
        let mut journal = Journal::load(home, &name)?;
        journal.passed = None;
        journal.save()
    }

    /// Its rows, and how many of them are due.
    async fn count(&mut self, aside: &TableName) -> Result<(Table, [u64; 2])> {
        let Some(table) = self.db.engine.describe(aside).await? else { bail!("{aside} is gone") };
        self.run.work.show_wait(Some(Wait::Counting(aside.to_string())));
        let counts = self.db.count_due(&table, &self.survey.filter).await?;
        self.run.work.show_wait(None);
        Ok((table, counts))
    }

    /// Returns how many rows stay in it, all of them due.
    async fn put_back_rows_not_due(&mut self, aside: &TableName) -> Result<u64> {
        let (table, [rows, due]) = self.count(aside).await?;
        let (work, Survey { root, filter, .. }) = (self.run.work, &self.survey);
        if due == rows {
            return Ok(due);
        }
        work.info(format!("putting {} back that are not due", counted(rows - due, "row")));
        root.clone().add_aside(&mut self.db, aside).await?;
        let [own, live] = [&table, &root.production].map(|table| root.layout(table, Direction::Archive));
        loop {
            let rows = self.db.rows_outside(&own, filter, PUT_BACK_AT_ONCE).await?;
            if rows.is_empty() {
                return Ok(due);
            }
            put_back(work, &mut self.db, [&own, &live], &Vec::from_iter(&rows)).await?;
        }
    }

    async fn drop_aside(&mut self, aside: &TableName, rows: u64) -> Result<bool> {
        let mut patience = Patience::new(self.run.work, aside);
        loop {
            patience.turn(&mut self.db).await?;
            self.run.work.wait_for_lease().await;
            legal_hold::check_table(&mut self.db, &self.survey.root.production).await?;
            let tried = self.db.partitioner()?.drop_aside(aside, rows).await;
            if let Some(is_dropped) = patience.judge(&mut self.db, tried).await? {
                return Ok(is_dropped);
            }
        }
    }

    /// Copies what has no copy yet, and drops the table. False if the two then disagree.
    async fn copy_and_drop(&mut self, aside: &TableName, is_resumed: bool, counted: u64) -> Result<bool> {
        let work = self.run.work;
        let mut request = Request { bookmark: None, ..self.run.request.clone() };
        let key = self.passed(aside).map(|passed| passed.key);
        // Once some rows have copies, only the copy's own order tells which may still go back.
        let mut due = None;
        if key.is_some() {
            let (_, [rows, old]) = unless_stopped(work, self.count(aside)).await?;
            due = (old < rows).then(|| self.survey.filter.clone());
        }
        request.selection.aside = Some(Aside { name: aside.clone(), key, is_resumed, due, counted });
        request.selection.cutoff = Some(self.survey.cutoff.clone());
        self.move_rows(&request).await?;
        gates::pass("copied").await;
        let passed = self.passed(aside).unwrap_or_default();
        let dropping = async {
            Ok(is_still_copied(&mut self.db, &request, &passed, work.run).await?
                && self.drop_aside(aside, passed.rows).await?)
        };
        unless_stopped(work, dropping).await
    }

    /// Drops a table whose rows need no copy.
    async fn purge(&mut self, aside: &TableName, rows: u64) -> Result<()> {
        let (work, request, root) = (self.run.work, self.run.request, &self.survey.root);
        let tallies = Tallies::new(work, request, &[root.table_pair(request)], Some(root.production.estimated_rows));
        let bytes = self.db.engine.footprint(aside).await?.data_bytes;
        gates::pass("copied").await;
        if !unless_stopped(work, self.drop_aside(aside, rows)).await? {
            bail!("something has written to {aside} since it was set aside, so it was not dropped");
        }
        self.run.spent.taken += rows;
        tallies.dropped(work, rows, bytes)?;
        let mut counters = work.meter.counters();
        (counters.moved, counters.passed) = (counters.moved + rows, counters.passed + rows);
        Ok(())
    }

    /// Why the copy of `aside` cannot go on from where an earlier run left it.
    async fn cause_to_start_again(&mut self, aside: &TableName, passed: &Passed) -> Result<Option<&'static str>> {
        let (root, mut request) = (&self.survey.root, self.run.request.clone());
        if !root.is_keyless() && passed.key != root.key {
            return Ok(Some("the table has another key now"));
        }
        let per = passed.period.map(Period::per);
        if per != request.options.dest_per {
            if root.is_keyless() {
                let option = per.map_or("no dest_per".to_owned(), |per| format!("dest_per {}", per.name()));
                refuse!(
                    "the copy of {aside} began with {option}, and its rows have no key, so other tables would have some a \
                     second time; finish it with {option}"
                );
            }
            return Ok(Some("dest_per has changed"));
        }
        request.selection.aside =
            Some(Aside { name: aside.clone(), key: Some(passed.key.clone()), is_resumed: true, due: None, counted: 0 });
        let lacks = lacks_copies(&mut self.db, &request, passed, self.run.work.run).await?;
        Ok(lacks.then_some("the dest lacks some copies"))
    }

    async fn finish(&mut self, aside: &TableName, is_resumed: bool) -> Result<()> {
        let (work, is_purge) = (self.run.work, self.run.request.direction == Direction::Purge);
        if let Some(passed) = self.passed(aside)
            && let Some(cause) = self.cause_to_start_again(aside, &passed).await?
        {
            work.warn(format!("{cause}, so the rows of {aside} are all copied again"));
            self.forget_passed()?;
        }
        let due = match self.passed(aside) {
            None => Some(unless_stopped(work, self.put_back_rows_not_due(aside)).await?),
            Some(_) => None,
        };
        match due {
            Some(rows) if is_purge || rows == 0 => self.purge(aside, rows).await?,
            _ if self.copy_and_drop(aside, is_resumed, 0).await? => {}
            _ => {
                work.warn(format!("{aside} and its copy disagree, so the rows that it has are all copied again"));
                // Files and tables with no key do get those rows twice.
                let is_files = self.run.request.archive.as_ref().is_some_and(Address::is_files);
                let passed = self.passed(aside).filter(|_| !is_files && !self.survey.root.is_keyless());
                let counted = passed.map_or(0, |passed| passed.rows);
                self.forget_passed()?;
                unless_stopped(work, self.put_back_rows_not_due(aside)).await?;
                if !self.copy_and_drop(aside, true, counted).await? {
                    bail!(
                        "{aside} and its copy still disagree, so it was not dropped; see that nothing else writes to either"
                    );
                }
            }
        }
        gates::pass("dropped").await;
        self.run.last_progress = Instant::now();
        work.store.home.forget_aside(&aside.table)
    }

    fn note(&self, aside: &TableName, partition: &str) -> AsideNote {
        let (server, Taking { work, request, .. }) = (self.db.server(), &*self.run);
        AsideNote {
            name: aside.table.clone(),
            partition: partition.to_owned(),
            table: self.table.to_string(),
            server: server.name.clone(),
            server_identity: server.identity.clone(),
            run: work.run,
            is_purge: request.direction == Direction::Purge,
        }
    }

    async fn finish_earlier(&mut self) -> Result<()> {
        let (work, direction) = (self.run.work, self.run.request.direction);
        let (home, asides) = (&work.store.home, asides_of(&mut self.db, &self.survey.root.production).await?);
        let notes = home.asides();
        for note in notes
            .iter()
            .filter(|note| note.table == self.table.to_string() && self.db.server().has_been(&note.server_identity))
        {
            if asides.iter().all(|aside| aside.table != note.name) {
                home.forget_aside(&note.name)?;
            }
        }
        for aside in &asides {
            match notes.iter().find(|note| note.name == aside.table) {
                _ if direction == Direction::Purge && !aside.table.ends_with(FOR_PURGE) => refuse!(
                    "{aside} has a partition of {} that an archive has set aside, so run that archive again before any purge",
                    self.table
                ),
                None if !work.takeover => refuse!(
                    "another home has set a partition of {} aside as {aside}. Run it again from there so that it finishes; \
                     if that cannot be done, or the source has failed over, pass --takeover",
                    self.table
                ),
                known => {
                    let partition = known.map_or("(unknown)", |note| &note.partition);
                    home.note_aside(&self.note(aside, partition))?;
                    work.info(format!("finishing the partition {partition}, which was set aside as {aside}"));
                }
            }
            self.finish(aside, true).await?;
        }
        unless_stopped(work, notice::take_down(self.run.request, &self.table, &work.label)).await
    }

    /// The inner error says why the server would not.
    async fn set_aside(&mut self, partition: &Partition, aside: &TableName) -> Result<Result<(), DbError>> {
        legal_hold::check_table(&mut self.db, &self.survey.root.production).await?;
        records::note_change_of_source(&mut self.db, std::slice::from_ref(&self.survey.root)).await?;
        self.run.work.store.home.note_aside(&self.note(aside, &partition.name))?;
        self.db.partitioner()?.prepare_aside(&self.table, aside).await?;
        gates::pass("prepared").await;
        let table = self.table.clone();
        let mut patience = Patience::new(self.run.work, &table);
        loop {
            patience.turn(&mut self.db).await?;
            self.wait_to_take().await?;
            let tried = self.db.partitioner()?.set_aside(&self.table, partition, aside).await;
            match patience.judge(&mut self.db, tried).await {
                Ok(None) => {}
                Ok(Some(())) => return Ok(Ok(())),
                Err(error) if matches!(error.failure, Failure::Other | Failure::Denied) => return Ok(Err(error)),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Returns why the partition's rows must be moved one by one, if they must.
    async fn take(&mut self, partition: &Partition) -> Result<Option<String>> {
        let work = self.run.work;
        let rows = self.db.partitioner()?.rows_in(&self.table, partition);
        if !self.db.has_over(&rows, "1 = 1", 0).await? {
            return Ok(None);
        }
        if partition.table.is_some()
            && self.db.partitioning(&self.survey.root.production).await?.is_ok_and(|now| now.partitions.len() == 1)
        {
            return Ok(Some("it is the table's last, by which others can be created".to_owned()));
        }
        if let Some(risk) = self.risk_to_replica().await {
            return Ok(Some(risk));
        }
        let exempt = work.store.exempt_tables().await?;
        if exempt.iter().any(|(id, _)| bears_on(id, self.db.server(), &work.shard, &self.survey.root.production)) {
            return Ok(Some("some restored rows of the table are exempt".to_owned()));
        }
        let is_not_due = format!("({}) IS NOT TRUE", self.survey.filter.sql);
        if (partition.from.is_none() || self.survey.has_other_conditions)
            && unless_stopped(work, async { Ok(self.db.has_over(&rows, &is_not_due, 0).await?) }).await?
        {
            return Ok(Some("some of its rows are not due, as one with no date never is".to_owned()));
        }
        let name = aside_stem(&self.table)
            + &unique_text()[..10]
            + if self.run.request.direction == Direction::Purge { FOR_PURGE } else { "" };
        let aside = partition.table.as_ref().unwrap_or(&self.table).beside(&name);
        if let Err(error) = unless_stopped(work, self.set_aside(partition, &aside)).await? {
            self.finish_earlier().await?;
            return Ok(Some(format!("it cannot be set aside: {error}")));
        }
        self.run.taken.insert(partition.identity());
        work.info(format!("set the partition {} aside as {aside}", partition.name));
        gates::pass("set_aside").await;
        self.finish(&aside, false).await?;
        notice::take_down(self.run.request, &self.table, &work.label).await?;
        Ok(None)
    }

    /// A table must keep one partition on MySQL, and two bounds for the next to be told by.
    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()> {
        let work = self.run.work;
        let Ok(now) = self.db.partitioning(&self.survey.root.production).await? else { return Ok(()) };
        let is_needed = if partition.table.is_some() { now.partitions.len() == 1 } else { now.bounds().len() <= 2 };
        let Some(partition) = now.partitions.iter().find(|one| one.identity() == partition.identity() && !is_needed)
        else {
            return Ok(());
        };
        if let Some(risk) = self.risk_to_replica().await {
            work.info(format!("the partition {} stays, since {risk}", partition.name));
            return Ok(());
        }
        let table = self.table.clone();
        let mut patience = Patience::new(work, &table);
        loop {
            patience.turn(&mut self.db).await?;
            self.wait_to_take().await?;
            let tried = self.db.partitioner()?.drop_if_empty(&self.table, partition).await;
            match patience.judge(&mut self.db, tried).await {
                Ok(None) => continue,
                Ok(Some(true)) => work.info(format!("dropped the empty partition {}", partition.name)),
                Ok(Some(false)) => work.info(format!(
                    "the partition {} stays, with any rows that came late or were not moved",
                    partition.name
                )),
                Err(error) if matches!(error.failure, Failure::Other | Failure::Denied) => {
                    work.warn(format!("the partition {} stays: {error}", partition.name))
                }
                Err(error) => return Err(error.into()),
            }
            return Ok(());
        }
    }

    async fn take_all(&mut self) -> Result<()> {
        let (work, request) = (self.run.work, self.run.request);
        self.finish_earlier().await?;
        // An interrupted move must find its rows where it left them.
        if Journal::is_in_use(&work.store.home, &self.journal_name()) {
            self.move_rows(request).await?;
        }
        let mut by_rows = Vec::new();
        let due = self.survey.due.len();
        for (nth, partition) in (1..).zip(self.survey.due.clone()) {
            self.check_limits()?;
            work.info(format!("partition {nth} of {due}: {}", partition.name));
            if !self.run.taken.contains(&partition.identity())
                && let Some(cause) = self.take(&partition).await?
            {
                work.warn(format!("the partition {} is moved row by row, since {cause}", partition.name));
                by_rows.push(partition);
                continue;
            }
            unless_stopped(work, self.drop_if_empty(&partition)).await?;
        }
        let Some(end) = by_rows.last().and_then(|last| last.to) else { return Ok(()) };
        let mut rest = Request { bookmark: None, ..request.clone() };
        rest.selection.whole_partitions = false;
        rest.selection.cutoff = Some(self.survey.partitioning.cutoff_at(end, &self.survey.cutoff));
        self.move_rows(&rest).await?;
        for partition in &by_rows {
            unless_stopped(work, self.drop_if_empty(partition)).await?;
        }
        Ok(())
    }
}

impl Taking<'_> {
    async fn open(&mut self) -> Result<(Db, Survey)> {
        let Self { work, request, .. } = *self;
        let is_reconnect = self.fixed.is_some();
        let mut db = Db::connect(&request.production, &request.scanning_options(&work.label)).await?;
        let survey = Survey::of(&mut db, request, self.fixed.as_ref().map(|(cutoff, _)| cutoff)).await?;
        match &self.fixed {
            Some((_, identity)) if *identity != db.server().identity => {
                bail!("{} now leads to another server, as after a failover. Check it, and run again", db.server().name)
            }
            Some(_) => {}
            None => {
                let plan = plan(&work.store.home, &mut db, request, &survey).await?;
                plan.refuse_if_unsafe()?;
                plan.tell(work);
                work.meter.counters().entries = Some(plan.estimated_rows);
                self.fixed = Some((survey.cutoff.clone(), db.server().identity.clone()));
            }
        }
        let table = &survey.root.production.name;
        if let Some(holder) = db.engine.advisory_lock(&fingerprint(&format!("partitions of {table}"))).await? {
            let taken = format!("another run is taking partitions of {table}, as {holder}");
            // After a reconnect it may be this run's own dead connection.
            return Err(if is_reconnect {
                DbError::new(Failure::Busy, taken).into()
            } else {
                anyhow!("refused: {taken}")
            });
        }
        Ok((db, survey))
    }

    async fn attempt(&mut self) -> Result<()> {
        let (mut db, survey) = unless_stopped(self.work, self.open()).await?;
        let (home, table) = (&self.work.store.home, survey.root.production.name.clone());
        home.folder("journals")?;
        let path = Journal::lock_path(home, &format!("partitions of {}", Journal::name(db.server(), &table)));
        let Some(_lock) = try_lock(&path)? else { refuse!("another run is taking partitions of {table}") };
        let journals = vec![Journal::name(db.server(), &table)];
        unless_stopped(self.work, pin(self.work, self.request, journals)).await?;
        let other_primaries = OtherPrimaries::of(&mut db, &self.request.production, &[&table]).await?;
        let ignored = self.request.ignored_of_production();
        let replicas = find_replicas(home, &mut db, &Search::on(&self.request.production, &ignored)).await?;
        let own_writes = OwnWrites::on(self.request, &replicas);
        Attempt { run: self, db, survey, table, other_primaries, own_writes }.take_all().await
    }
}

/// Returns why it stopped, if partitions are still due.
pub async fn execute(work: &Work, request: &Request, spent: &mut Spent) -> Result<Option<Stop>> {
    let started = *spent.since.get_or_insert_with(Instant::now);
    let patience = request.options.reconnect_for.map_or(RECONNECT_FOR, |span| span.0);
    let mut taking =
        Taking { work, request, spent, started, fixed: None, taken: HashSet::new(), last_progress: started };
    let mut failing_since: Option<Instant> = None;
    loop {
        let ended = taking.attempt().await;
        work.forget_wait(Waiter::Throttle);
        work.forget_wait(Waiter::OtherPrimary);
        let error = match ended.map_err(anyhow::Error::downcast) {
            Ok(()) => return Ok(None),
            Err(Ok(Stopped(stop))) => return Ok(Some(stop)),
            Err(Err(error)) => error,
        };
        failing_since.take_if(|since| *since <= taking.last_progress);
        let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
        if taking.fixed.is_none() || !error.downcast_ref::<DbError>().is_some_and(DbError::may_pass) {
            return Err(error);
        }
        if failing_for >= patience {
            return Err(error.context(format!("gave up after {}", duration(failing_for))));
        }
        work.warn(format!("{error:#}; reconnecting"));
        work.show_wait(Some(Wait::Reconnecting(format!("{error:#}"))));
        tokio::time::sleep(RECONNECT_EVERY.max(failing_for / 8)).await;
    }
}
