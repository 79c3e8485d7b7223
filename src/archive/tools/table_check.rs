//! Reads an archive's tables, and compares their rows with the checksums that stand beside them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::forgotten_runs::forgotten_run;
use super::tables::{self, begin_alone, connect, entry_on};
use super::verify::{CheckedTable, Verification};
use crate::archive::checksum::{Checksum, Sketch};
use crate::archive::journal::unfinished_writer;
use crate::archive::keeping_alive;
use crate::archive::plan::records;
use crate::archive::plan::shape_of;
use crate::db::{Db, Filter, Index, Layout, Row, Slot, Table, TableName, Topic};
use crate::model::{Address, Baseline, Expression, LedgerAction, LedgerEntry, VerifyStep, count, counted, fingerprint};
use crate::store::{Store, if_present};
use crate::work::Work;

const CHUNK: (usize, usize) = (5000, 4 << 20);
const SAVE_EVERY: Duration = Duration::from_secs(2);
const TRIES: usize = 3;
const ROWS_NAMED: usize = 20;

/// How far one table has been read. It counts for as long as the table's checksum and definition stay the same.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Reading {
    expected: Option<Checksum>,
    definition: String,
    /// Over the expected one's columns, and over all that the table has now.
    sums: [Checksum; 2],
    bytes: u64,
    after: Option<String>,
    is_whole: bool,
}

struct Checker<'a> {
    store: &'a Store,
    address: &'a Address,
    step: &'a VerifyStep,
    work: Option<&'a Work>,
    db: Db,
    /// In the home, so that a check that was stopped goes on from there.
    readings: BTreeMap<String, Reading>,
    note: String,
    saved: Instant,
}

impl Reading {
    /// The layout has the expected checksum's columns, and then the new one's unless they are the same.
    fn add(&mut self, db: &Db, layout: &Layout, rows: &[Row]) {
        let ([old, new], dialect) = (&mut self.sums, db.engine.dialect());
        let width = layout.fields.len();
        new.add(&*dialect, &Vec::from_iter((width - new.columns.len()..width).map(Some)), rows, 1);
        match width > new.columns.len() {
            true => old.add(&*dialect, &Vec::from_iter((0..old.columns.len()).map(Some)), rows, 1),
            false => old.sum.clone_from(&new.sum),
        }
        self.bytes += rows
            .iter()
            .flat_map(|row| row.cells().skip(width - new.columns.len()))
            .flatten()
            .map(|cell| cell.len() as u64)
            .sum::<u64>();
    }
}

/// What sets the rows that were `found` apart from those that are `expected`.
fn differences(expected: &Checksum, found: &Sketch) -> Vec<String> {
    let mut difference = found.clone();
    difference.add(&expected.sum, -1);
    let (rows, is_all) = difference.take_apart();
    let mut by_key: BTreeMap<Vec<u8>, i64> = BTreeMap::new();
    rows.into_iter().for_each(|(key, times)| *by_key.entry(key).or_default() += times);
    let named = by_key.iter().take(ROWS_NAMED).map(|(key, times)| match times.signum() {
        -1 => format!("the row {} is missing", expected.show_key(key)),
        0 => format!("the row {} was changed", expected.show_key(key)),
        _ => format!("the row {} was not written by stowdeck", expected.show_key(key)),
    });
    let rest = (!is_all || by_key.len() > ROWS_NAMED).then(|| {
        let [has, should] = [found, &expected.sum].map(|sum| count(sum.rows().unsigned_abs()));
        let kind = if found.has_keys_of(&expected.sum) { "were changed" } else { "are missing, new or changed" };
        format!("more rows {kind} than can be named; it has {has}, and should have {should}")
    });
    named.chain(rest).collect()
}

impl Checker<'_> {
    /// Rests for as long as the read took, unless a pace is set. False once the run is to stop.
    async fn go_on_after(&mut self, rows: usize, took: Duration) -> Result<bool> {
        let by_pace = |pace: u64| Duration::from_secs_f64(rows as f64 / pace.max(1) as f64).saturating_sub(took);
        let (rest, work) = (self.step.rows_per_second.map_or(took, by_pace), self.work);
        let resting = async {
            let Some(work) = work else { return tokio::time::sleep(rest).await };
            work.meter.counters().passed += rows as u64;
            let _ = tokio::time::timeout(rest, work.stopped()).await;
            work.wait_while_paused().await;
        };
        keeping_alive(&mut self.db, resting).await?;
        Ok(work.is_none_or(|work| work.stop().is_none()))
    }

    fn save(&mut self, name: &str, reading: &Reading, at_once: bool) -> Result<()> {
        if self.store.is_read_only || !at_once && self.saved.elapsed() < SAVE_EVERY {
            return Ok(());
        }
        self.readings.insert(name.to_owned(), reading.clone());
        self.saved = Instant::now();
        self.store.home.folder("checks")?;
        self.store.home.save_note(&self.note, &self.readings)
    }

    async fn read_by_key(&mut self, name: &str, layout: &Layout, key: &Index, reading: &mut Reading) -> Result<bool> {
        let (table, mut all) = (Table { indexes: vec![key.clone()], ..(*layout.table).clone() }, Filter::default());
        self.db.add_expression(&mut all, &table, &Expression::parse("1 = 1", self.db.engine.dialect().syntax())?);
        let mut walk = self.db.plan_walk(&table, key, &all).await?;
        walk.exact = true;
        let Some((_, last)) = &walk.bounds else { return Ok(true) };
        loop {
            let (began, after) =
                (Instant::now(), reading.after.as_ref().map(hex::decode).transpose()?.map(Row::from_bytes));
            let scan = self.db.scan(layout, &all, &walk, (after.as_ref(), last), CHUNK).await?;
            reading.add(&self.db, layout, &scan.rows);
            let Some(resume) = scan.resume else { return Ok(true) };
            reading.after = Some(hex::encode(resume.bytes()));
            let goes_on = self.go_on_after(scan.rows.len(), began.elapsed()).await?;
            self.save(name, reading, !goes_on)?;
            if !goes_on {
                return Ok(false);
            }
        }
    }

    /// With no key there is no place to go on from, so it is one statement.
    async fn read_at_once(&mut self, layout: &Layout, reading: &mut Reading) -> Result<bool> {
        let mut db = connect(self.address, "verify").await?;
        db.suit(self.db.server(), [&*layout.table]).await?;
        let mut chunks = db.stream(layout.clone(), &Filter::default());
        let mut began = Instant::now();
        while let Some(rows) = keeping_alive(&mut self.db, chunks.recv()).await?.transpose()? {
            reading.add(&self.db, layout, &rows);
            if !self.go_on_after(rows.len(), began.elapsed()).await? {
                return Ok(false);
            }
            began = Instant::now();
        }
        Ok(true)
    }

    async fn start(&mut self, table: &Table, expected: Option<Checksum>) -> Result<Reading> {
        let shape = shape_of(&mut self.db, &table.name).await?.unwrap_or_default();
        let old = expected.clone().unwrap_or_default();
        let own = old.fields(table).into_iter().map(|field| field.column.name);
        let mut names = Vec::from_iter(shape.columns.into_iter().map(|column| column.name).chain(shape.former_columns));
        if names.is_empty() {
            names.extend(table.columns.iter().map(|column| column.name.clone()));
        }
        names.extend(own);
        let key = table.key().or(table.indexes.first()).map(Index::columns).unwrap_or_default();
        let key = if !shape.key.is_empty() && shape.key.iter().all(|name| table.column(name).is_some()) {
            shape.key
        } else {
            key
        };
        let sums = [Checksum { sum: Sketch::default(), ..old }, Checksum::over(table, &names, &key)];
        Ok(Reading { expected, definition: fingerprint(&format!("{:?}", table.columns)), sums, ..Reading::default() })
    }

    /// `None` if the run was stopped.
    async fn read(&mut self, name: &str, table: &Table) -> Result<Option<Reading>> {
        self.db.suit(&self.db.server().clone(), [table]).await?;
        let expected = Checksum::read(&mut self.db, table).await?;
        let fresh = self.start(table, expected).await?;
        let is_current =
            |saved: &&Reading| (&saved.expected, &saved.definition) == (&fresh.expected, &fresh.definition);
        let mut reading = self.readings.get(name).filter(is_current).cloned().unwrap_or(fresh);
        let [old, new] = &reading.sums;
        let mut layout = Layout::new(table, &[], &[], None);
        layout.fields =
            if (&old.columns, &old.key) == (&new.columns, &new.key) { Vec::new() } else { old.fields(table) };
        layout.fields.extend(new.fields(table));
        reading.is_whole = reading.is_whole
            || match table.key() {
                Some(key) => self.read_by_key(name, &layout, key, &mut reading).await?,
                None => self.read_at_once(&layout, &mut reading).await?,
            };
        if reading.is_whole {
            self.readings.insert(name.to_owned(), reading.clone());
            self.save(name, &reading, false)?;
        }
        Ok(reading.is_whole.then_some(reading))
    }

    /// Whether no run has written to the table since `reading` began, or is doing so.
    async fn is_still(&mut self, table: &Table, reading: &Reading) -> Result<bool> {
        Ok(unfinished_writer(self.store, &mut self.db, &table.name).await?.is_none()
            && Checksum::read(&mut self.db, table).await? == reading.expected)
    }

    async fn judge(&mut self, name: &str, table: &Table, reading: Reading, report: &mut Verification) -> Result<()> {
        let Reading { expected, sums: [found, new], bytes, .. } = &reading;
        let mut problems = Vec::new();
        let takes_baseline = match expected.as_ref().filter(|expected| expected.is_kept()) {
            None => true,
            Some(expected) if expected.sum == found.sum => false,
            Some(expected) => match expected.retyped(table)[..] {
                [column, ..] if found.sum.has_keys_of(&expected.sum) => {
                    report.warnings.push(format!("{name} has all its rows, but their values cannot be compared, since {column} has another type now"));
                    true
                }
                _ => {
                    let gone = expected.columns.iter().zip(expected.fields(table)).filter(|(_, now)| now.absent);
                    problems.extend(gone.map(|(column, _)| format!("the column {} is gone", column.name)));
                    problems.extend(differences(expected, &found.sum));
                    self.step.new_baseline
                }
            },
        };
        let is_outdated = expected.as_ref().is_none_or(|expected| expected.columns != new.columns);
        if self.store.is_read_only && takes_baseline {
            report.unchecked.push(format!("{name} needs a baseline, which --read-only cannot record"));
        } else if !self.store.is_read_only && (takes_baseline || problems.is_empty() && is_outdated) {
            begin_alone(self.store, &mut self.db, &[table]).await?;
            anyhow::ensure!(
                Checksum::read(&mut self.db, table).await? == *expected,
                "a run has just written to {name}; check it again"
            );
            new.replace(&mut self.db, table).await?;
            self.db.commit().await?;
            if !problems.is_empty() {
                self.store.audit("accept changes", name, &self.address.name()).await?;
            }
        }
        let lines = problems.iter().map(|problem| format!("{name}: {problem}"));
        if takes_baseline { &mut report.warnings } else { &mut report.problems }.extend(lines);
        let (rows, is_baseline) = (new.sum.rows().unsigned_abs(), takes_baseline && !self.store.is_read_only);
        report.tables.push(CheckedTable {
            table: table.name.to_string(),
            shard: table.shard.clone(),
            rows,
            bytes: *bytes,
            is_baseline,
        });
        Ok(())
    }

    /// Returns whether it is accepted.
    async fn report_loss(&self, name: &TableName, loss: &str, report: &mut Verification) -> Result<bool> {
        let accepts = self.step.new_baseline && !self.store.is_read_only;
        if accepts {
            self.store.audit("accept changes", &name.to_string(), &self.address.name()).await?;
            report.warnings.push(loss.to_owned());
        } else {
            report.problems.push(format!("{loss}; if that is meant, --new-baseline accepts it"));
        }
        Ok(accepts)
    }

    /// That a run found the table without its rows. Its new checksum knows nothing of those.
    async fn check_for_loss(&mut self, name: &TableName, report: &mut Verification) -> Result<()> {
        let Some(found_at) = records::noted_loss(&mut self.db, name).await? else { return Ok(()) };
        let loss = format!("{name} was dropped, renamed or emptied before the run of {found_at}, and not by an expiry");
        if self.report_loss(name, &loss, report).await? {
            self.db.forget_notes_of_all_shards(&Slot::of(name, None).on(Topic::Loss)).await?;
        }
        Ok(())
    }

    /// False if the run was stopped.
    async fn check(&mut self, table: &Table, report: &mut Verification) -> Result<bool> {
        let name =
            table.shard.as_ref().map_or(table.name.to_string(), |shard| format!("{}, shard {shard}", table.name));
        for _ in 0..TRIES {
            if unfinished_writer(self.store, &mut self.db, &table.name).await?.is_some() {
                break;
            }
            let Some(reading) = self.read(&name, table).await? else { return Ok(false) };
            if self.is_still(table, &reading).await? {
                return self.judge(&name, table, reading, report).await.map(|()| true);
            }
            self.readings.remove(&name);
        }
        report.unchecked.push(format!("{name} was not checked, since a run is using it or was interrupted there"));
        Ok(true)
    }
}

/// `None` if the run was stopped. The next check of the same archive goes on from there.
pub async fn verify_tables(
    store: &Store,
    address: &Address,
    step: &VerifyStep,
    work: Option<&Work>,
) -> Result<Option<Verification>> {
    let (base, mut db) = (tables::table_name(address, step.table.as_deref())?, connect(address, "verify").await?);
    let (mut all, roots) = (BTreeMap::<TableName, Table>::new(), tables::named(&mut db, &base).await?);
    let root = roots.first().map_or(base.clone(), Table::name_without_period);
    for root in roots {
        all.extend(tables::family(&mut db, root).await?.into_iter().map(|(table, _)| (table.name.clone(), table)));
    }
    let mut gone = records::all_periods(&mut db, &base).await?.gone;
    for table in all.values() {
        for child in records::shape_of(&mut db, &table.name).await?.unwrap_or_default().children {
            let is_made_for_it = |source: &str| source == child.table || source.ends_with(&format!(".{}", child.table));
            let is_renamed = all.values().any(|own| own.made_for().is_some_and(is_made_for_it) && !own.is_for_period());
            if !all.contains_key(&child.archive)
                && !is_renamed
                && records::shape_of(&mut db, &child.archive).await?.is_some()
            {
                gone.push(child.archive);
            }
        }
    }
    let gone = gone.into_iter().map(|name| (format!("{name} is gone, and no expiry dropped it"), name));
    let mut losses = Vec::from_iter(gone);
    let accepts = step.new_baseline && !store.is_read_only;
    for (_, name) in losses.iter().filter(|_| accepts) {
        db.forget_notes_on(name).await?;
    }
    losses.extend(forgotten_run(store, address, &mut db, &root).await?.map(|loss| (loss, root.clone())));
    let note = format!("checks/{}.json", fingerprint(&format!("{} {base}", address.location())));
    let readings: BTreeMap<String, Reading> = store.home.note(&note).ok().flatten().unwrap_or_default();
    if let Some(work) = work {
        let read = readings.values().map(|reading| reading.sums[1].sum.rows().unsigned_abs()).sum();
        (read > 0).then(|| work.info(format!("going on after the {} that the last check read", counted(read, "row"))));
        let mut counters = work.meter.counters();
        (counters.entries, counters.passed) = (Some(all.values().map(|table| table.estimated_rows).sum()), read);
    }
    let mut checker = Checker { store, address, step, work, db, readings, note, saved: Instant::now() };
    let (mut report, mut entries) =
        (Verification { checked: true, ..Verification::default() }, Vec::<LedgerEntry>::new());
    for table in all.values() {
        let (tables_before, problems_before) = (report.tables.len(), report.problems.len());
        for shard in tables::shards(&mut checker.db, table).await? {
            if !checker.check(&tables::of_shard(&checker.db, table, shard.as_ref())?, &mut report).await? {
                return Ok(None);
            }
        }
        checker.check_for_loss(&table.name, &mut report).await?;
        let mut entry = entry_on(LedgerAction::Verify, address, &mut checker.db, table).await?;
        if let Some(earlier) = entries.iter().position(|earlier| earlier.archive_table == entry.archive_table) {
            entry = entries.remove(earlier);
        }
        report.tables[tables_before..]
            .iter()
            .for_each(|own| (entry.rows, entry.bytes) = (entry.rows + own.rows, entry.bytes + own.bytes));
        entry.remark = entry.remark.or(report.problems.get(problems_before).cloned());
        entries.push(entry);
    }
    for (loss, name) in &losses {
        checker.report_loss(name, loss, &mut report).await?;
    }
    if let Some(entry) = entries.iter_mut().find(|entry| entry.archive_table == Some(root.to_string())) {
        entry.remark = entry.remark.take().or(losses.first().filter(|_| !accepts).map(|(loss, _)| loss.clone()));
        entry.baseline = accepts.then(Baseline::default);
    }
    if !store.is_read_only {
        if_present(std::fs::remove_file(store.home.root.join(&checker.note)))?;
        if report.unchecked.is_empty() {
            store.add_to_ledger(&entries).await?;
        }
    }
    Ok(Some(report))
}
