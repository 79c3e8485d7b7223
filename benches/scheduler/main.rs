//! The scheduler in a home of 10,000 jobs and a million past runs: what it costs idle, and how late it starts runs
//! at 20 a second. It fails when a target is missed.

mod large_home;

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use large_home::{JOBS, RUNS};

/// Long enough to hold one round of retention.
const PHASE: Duration = Duration::from_secs(62);
const SETTLE: Duration = Duration::from_secs(3);
const STARTS_A_SECOND: u32 = 20;
const TARGET_DELAY_MS: i64 = 100;
const TARGET_LOSS: Duration = Duration::from_secs(10);
const TARGET_IDLE_PERCENT: f64 = 1.0;
const TARGET_IDLE_MIB: f64 = 40.0;

fn command(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stowdeck"));
    command.arg("--home").arg(home).args(arguments).stdin(Stdio::null()).stderr(Stdio::null());
    command
}

fn output(home: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = command(home, arguments).output()?;
    ensure!(output.status.success(), "stowdeck {arguments:?} failed");
    Ok(output.stdout)
}

struct Daemon(Child);

impl Daemon {
    /// In seconds, over all its threads. Linux counts it in hundredths.
    fn processor_time(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / 100.0)
    }

    fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the daemon has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Watches for one phase, and returns the percent of a core and the peak memory.
    fn watch(&self, phase: &str) -> Result<(f64, f64)> {
        let (before, since) = (self.processor_time()?, Instant::now());
        sleep(PHASE);
        let percent = (self.processor_time()? - before) / since.elapsed().as_secs_f64() * 100.0;
        let (peak, load) = (self.peak_mib()?, fs::read_to_string("/proc/loadavg")?);
        let load = load.split(' ').next().unwrap_or_default();
        println!("{phase}: {percent:.2}% of a core, peak {peak:.1} MiB (load average {load})");
        Ok((percent, peak))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn milliseconds(time: &Value) -> Result<i64> {
    Ok(time.as_str().context("a run lacks a time")?.parse::<Timestamp>()?.as_millisecond())
}

/// Prints the spread, and returns the 99th percentile.
fn report(what: &str, mut delays: Vec<i64>) -> i64 {
    delays.sort_unstable();
    let [median, high, highest] = [50, 99, 100].map(|percent| delays[(delays.len() * percent).div_ceil(100) - 1]);
    println!("fire time to {what}: p50 {median} ms, p99 {high} ms, max {highest} ms");
    high
}

/// The 99th percentile of the delay until a run's command starts, over the times from `from` to `to`.
fn delays(home: &Path, from: Timestamp, to: Timestamp) -> Result<i64> {
    let runs: Vec<Value> = serde_json::from_slice(&output(home, &["runs", "--json", "--since", &from.to_string()])?)?;
    let (mut processes, mut commands) = (Vec::new(), Vec::new());
    for run in runs {
        let (id, fired) = (run["id"].as_i64().unwrap_or_default(), milliseconds(&run["scheduled_for"])?);
        if fired < to.as_millisecond() {
            ensure!(run["status"] == "succeeded", "run {id} is {}: {}", run["status"], run["reason"]);
            let log = fs::read_to_string(home.join(format!("runs/{}/{id}/output.log", id / 1000)))?;
            let printed: i64 = log.lines().find_map(|line| line.parse().ok()).context("a run printed no time")?;
            processes.push(milliseconds(&run["started_at"])? - fired);
            commands.push(printed - fired);
        }
    }
    let rate = processes.len() as f64 / to.duration_since(from).as_secs_f64();
    println!("{} runs, {rate:.1} a second, all succeeded", processes.len());
    ensure!(rate > f64::from(STARTS_A_SECOND) * 0.9, "too few runs started");
    report("the run's process", processes);
    Ok(report("its shell command", commands))
}

/// How long a run whose process is killed still counts as running. Its command ignores TERM, which is the slow case.
fn time_to_notice_a_loss(home: &Path) -> Result<Duration> {
    let file = home.join("doomed.toml");
    let command = r#"trap "" TERM; kill -9 $PPID; sleep 30"#;
    fs::write(&file, format!("[[job]]\nname = 'doomed'\n[[job.step]]\nkind = 'shell'\ncommand = '{command}'"))?;
    output(home, &["job", "apply", &file.to_string_lossy()])?;
    let run: Value =
        serde_json::from_slice(&self::command(home, &["run", "doomed", "--wait", "--json"]).output()?.stdout)?;
    ensure!(run["status"] == "lost", "the killed run is {}", run["status"]);
    let took = Duration::from_millis((milliseconds(&run["ended_at"])? - milliseconds(&run["started_at"])?).try_into()?);
    println!("a killed run is marked lost after {:.1} s", took.as_secs_f64());
    Ok(took)
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let home = &folder.path().join("home");
    large_home::fill(home, "0 0 29 2 *")?;
    println!("{JOBS} jobs, {RUNS} past runs, a store of {} MiB", fs::metadata(home.join("store.db"))?.len() >> 20);
    // With a channel, the alert rules have work to do too.
    output(home, &["alert", "add", "sink", "command", "true"])?;
    let daemon = Daemon(command(home, &["daemon"]).spawn()?);
    sleep(SETTLE);
    let (idle_percent, idle_mib) = daemon.watch("idle")?;

    large_home::schedule_jobs(home, &format!("every {}s", JOBS / STARTS_A_SECOND))?;
    sleep(SETTLE * 2);
    let from = Timestamp::now();
    daemon.watch("busy")?;
    let to = Timestamp::now();
    sleep(SETTLE);
    let delay = delays(home, from, to)?;
    let loss = time_to_notice_a_loss(home)?;
    drop(daemon);

    ensure!(delay < TARGET_DELAY_MS, "the delay at p99 is not under {TARGET_DELAY_MS} ms");
    ensure!(loss < TARGET_LOSS, "a lost run is not noticed within {TARGET_LOSS:?}");
    ensure!(idle_percent < TARGET_IDLE_PERCENT, "idle, it is not under {TARGET_IDLE_PERCENT}% of a core");
    ensure!(idle_mib < TARGET_IDLE_MIB, "idle, it is not under {TARGET_IDLE_MIB} MiB");
    Ok(())
}
