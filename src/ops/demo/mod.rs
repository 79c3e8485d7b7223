//! A home of its own with generated SQLite data, on which real runs move real rows.

mod partitions;

use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::connections::{self, NewConnection};
use super::{jobs, runs};
use crate::db::{Db, Options};
use crate::model::{Address, Job, LedgerEntry, Moment, Run, Status, Step, job_file};
use crate::store::{Home, Purpose, Store, is_locked};

pub use partitions::sample_partitions;

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// For each job in the file: its sample runs' usual seconds and rows, and one in how many fails.
const SAMPLE_HABITS: [(u64, u64, u32); 5] =
    [(40, 52_000, 150), (25, 31_000, 1000), (380, 45_000, 25), (1, 900, 900), (2, 0, 3)];

fn sample_history(jobs: &[Job], now: Moment) -> Vec<Run> {
    let mut random = fastrand::Rng::with_seed(7);
    let zone = TimeZone::system();
    let mut history = Vec::new();
    for (job, (seconds, rows, one_in)) in jobs.iter().zip(SAMPLE_HABITS) {
        for start in job.schedule.times(now - WEEK, &zone, &job.name) {
            let daytime = 1.0 - 0.5 * (f64::from(start.in_zone(&zone).hour() - 3) / 24.0 * std::f64::consts::TAU).cos();
            let size = daytime * (0.7 + 0.6 * random.f64());
            let end = start + Duration::from_secs(seconds).mul_f64(size);
            let failed = random.u32(..one_in) == 0;
            if end > now {
                break;
            }
            history.push(Run {
                job: Some(job.name.clone()),
                status: if failed { Status::Failed } else { Status::Succeeded },
                queued_at: start,
                ended_at: Some(end),
                rows_moved: (rows > 0).then_some(if failed { 0 } else { (rows as f64 * size) as u64 }),
                reason: failed.then(|| {
                    let cause =
                        if rows > 0 { "the server closed the connection" } else { "the partner refused the upload" };
                    format!("sample data: {cause}")
                }),
                ..Run::default()
            });
        }
    }
    history.sort_by_key(|run| run.queued_at);
    history
}

fn sample_ledger(store: &Store, jobs: &[Job], history: &[Run]) -> Vec<LedgerEntry> {
    const ROW_BYTES: u64 = 240;
    let dest = Address::Sqlite(store.home.root.join("history.db"), Some("history".to_owned()));
    let entry = |(ordinal, run): (usize, &Run)| {
        let step =
            jobs.iter().find(|job| Some(&job.name) == run.job.as_ref())?.steps.iter().find_map(Step::as_archive)?;
        let (rows, table) = (run.rows_moved.filter(|rows| *rows > 0)?, format!("main.{}", step.table));
        let entry = LedgerEntry {
            id: format!("sample-{ordinal}"),
            at: run.ended_at?,
            action: step.direction().into(),
            job: run.job.clone(),
            source: Some(step.source.clone()),
            archive_table: step.dest.as_ref().map(|_| table.clone()),
            table,
            rows,
            bytes: rows * ROW_BYTES,
            ..LedgerEntry::default()
        };
        Some(if step.purge { entry } else { entry.in_dest(&dest) })
    };
    history.iter().enumerate().filter_map(entry).collect()
}

pub struct Demo {
    pub store: Store,
    _folder: tempfile::TempDir,
}

impl Demo {
    pub async fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("stowdeck-demo-").tempdir()?;
        let store = Store::open(Home::open(Some(folder.path().to_owned()))?, Purpose::Anything).await?;
        for (name, script) in [("shop", include_str!("shop.sql")), ("history", "PRAGMA journal_mode = WAL")] {
            let address = Address::Sqlite(store.home.root.join(format!("{name}.db")), None);
            let mut db = Db::connect(&address, &Options { may_be_missing: true, ..Options::default() }).await?;
            db.engine.change_schema(script.to_owned()).await?;
            let new = NewConnection { name: name.to_owned(), url: address.to_string(), ..NewConnection::default() };
            connections::save(&store, new, None, false).await?;
        }
        super::settings::set(&store, &[("max_moves_per_server".to_owned(), "4".to_owned())]).await?;
        let defined = job_file::parse("demo", include_str!("jobs.toml"))?;
        jobs::apply(&store, defined.clone(), "demo").await?;
        let history = sample_history(&defined, Moment::now());
        store.add_sample_runs(&history).await?;
        store.add_to_ledger(&sample_ledger(&store, &defined, &history)).await?;
        for job in &defined {
            runs::start(&store, job).await?;
        }
        Ok(Self { store, _folder: folder })
    }

    /// Ends every run, waits until its process is gone, and removes the home.
    pub async fn end(self) -> Result<()> {
        let live = self.store.live_runs().await?;
        for run in live.iter().rev() {
            // It may have ended by itself meanwhile.
            let _ = runs::kill(&self.store, run.id).await;
        }
        for run in live {
            runs::wait_until(&self.store, run.id, |_| false).await?;
            while is_locked(&self.store.home.run(run.id).lock_path()) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}
