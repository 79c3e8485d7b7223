//! Fills a home with 10,000 jobs and a million past runs, as a big team's would be after a month.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection};

pub const JOBS: u32 = 10_000;
pub const RUNS: u32 = 1_000_000;

/// Run `n` ended a minute before `?3`, less 2.592 s for each run after it. One in 50 failed.
/// The newer half still count their files against `keep_bytes`, although no file is written.
const PAST_RUNS: &str = "
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1),
    past AS (SELECT n, printf('job-%05d', n % ?2) AS name, ?3 - 60000 - (?1 - n) * 2592 AS at,
                    iif((n + n / ?2) % 50 = 0, 'failed', 'succeeded') AS result FROM numbers)
    INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, started_at, ended_at, reason,
                      admitted, launches, reviewed, bytes, steps, definition)
    SELECT name, name, 'schedule', result, at, at + 2, at + 20, at + 200 + n % 1000,
           iif(result = 'failed', 'exit code 1', NULL), 1, 1, 1, iif(n > ?1 / 2, 8192, 0),
           json_array(json_object('kind', 'shell', 'title', 'shell date', 'status', result, 'attempts', 1)), body
    FROM past CROSS JOIN jobs USING (name)";

const JOB_RESULTS: &str = "
    UPDATE jobs SET usual_ms = 700, recent = (
        SELECT group_concat(status, ' ' ORDER BY id)
        FROM (SELECT id, status FROM runs WHERE job = jobs.name ORDER BY id DESC LIMIT 20))";

/// Creates the jobs `job-00000` and on, or gives them another schedule. Each prints the time in milliseconds.
pub fn schedule_jobs(home: &Path, schedule: &str) -> Result<()> {
    let mut text = String::new();
    for number in 0..JOBS {
        let team = number % 20;
        writeln!(text, "[[job]]\nname = 'job-{number:05}'\nschedule = '{schedule}'\ntags = ['team-{team}']")?;
        writeln!(text, "[[job.step]]\nkind = 'shell'\ncommand = 'date +%s%3N'")?;
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(file.path(), text)?;
    let mut apply = Command::new(env!("CARGO_BIN_EXE_stowdeck"));
    let applied =
        apply.arg("--home").arg(home).args(["job", "apply"]).arg(file.path()).stdout(Stdio::null()).output()?;
    ensure!(applied.status.success(), "job apply failed: {}", String::from_utf8_lossy(&applied.stderr));
    Ok(())
}

/// `home` must be new.
pub fn fill(home: &Path, schedule: &str) -> Result<()> {
    schedule_jobs(home, schedule)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let options = SqliteConnectOptions::new().filename(home.join("store.db")).pragma("cache_size", "-500000");
        let mut store = SqliteConnection::connect_with(&options.synchronous(SqliteSynchronous::Normal)).await?;
        let now = jiff::Timestamp::now().as_millisecond();
        let added = sqlx::query(PAST_RUNS).bind(RUNS).bind(JOBS).bind(now).execute(&mut store).await?.rows_affected();
        ensure!(added == u64::from(RUNS), "only {added} runs were added");
        sqlx::query(JOB_RESULTS).execute(&mut store).await?;
        sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(&mut store).await?;
        Ok(store.close().await?)
    })
}
