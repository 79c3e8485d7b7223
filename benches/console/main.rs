//! The console in a home of 10,000 jobs and a million past runs, through a real pseudo-terminal.
//! It fails when a target is missed.

#[path = "../scheduler/large_home.rs"]
mod large_home;
#[path = "../../tests/support/mod.rs"]
pub mod support;
#[path = "../../tests/console/terminal.rs"]
pub mod terminal;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use support::Home;
use support::home::BINARY;
use terminal::{LARGE, Terminal};

const TARGET_FIRST_FRAME_MS: f64 = 150.0;
const TARGET_KEY_MS: f64 = 16.0;
const TARGET_IDLE_BYTES: f64 = 100.0;
const TARGET_LOG_MS: f64 = 100.0;
const TARGET_LOG_MIB: f64 = 64.0;
const TARGET_HANG_UP_MS: f64 = 2000.0;
const OPENINGS: usize = 11;
/// As fast as a held key repeats.
const KEY_EVERY: Duration = Duration::from_millis(30);
/// Longer than a minute, so that the clock and the charts move once.
const IDLE: Duration = Duration::from_secs(65);

fn milliseconds(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

/// Prints the spread, and returns the 99th percentile.
fn report(what: &str, mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    let [median, high, highest] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!("{what}, {} times: p50 {median:.1} ms, p99 {high:.1} ms, max {highest:.1} ms", times.len());
    high
}

fn drain(console: &mut Terminal, span: Duration) {
    let since = Instant::now();
    while let Some(left) = span.checked_sub(since.elapsed()) {
        console.listen(left);
    }
}

/// The console, and the time until its dashboard shows the home's figures and lists.
fn open(home: &Home) -> (Terminal, f64) {
    let asked = Instant::now();
    let mut console = Terminal::start(terminal::command(home, BINARY, &[]), LARGE);
    console.sees("ok of").sees("exit code 1");
    (console, milliseconds(asked.elapsed()))
}

/// The time from each key to the last byte of the frame that answers it.
fn time_keys(console: &mut Terminal, keys: &[&str], rounds: usize) -> Vec<f64> {
    let mut times = Vec::new();
    for key in keys.iter().cycle().take(keys.len() * rounds) {
        let pressed = Instant::now();
        assert!(console.press(key).listen(Duration::from_secs(5)), "{key:?} changed nothing at:\n{}", console.text());
        let mut answered = pressed.elapsed();
        while console.listen(Duration::from_micros(300)) {
            answered = pressed.elapsed();
        }
        times.push(milliseconds(answered));
        drain(console, KEY_EVERY);
    }
    times
}

fn key_to_frame(console: &mut Terminal) -> f64 {
    let (down, page, erase) = ("j", "\x1b[6~", "\x7f");
    let mut times = Vec::new();
    let mut part = |what: &str, console: &mut Terminal, keys: &[&str], rounds: usize| {
        let part = time_keys(console, keys, rounds);
        times.extend(&part);
        report(&format!("  {what}"), part);
    };
    part("switching screens", console, &["2", "3", "4", "5", "6", "7", "1"], 30);
    part("dashboard panels", console, &["\t"], 140);
    part("scrolling jobs", console.press("2").sees("10,000 jobs"), &[down, down, down, page], 75);
    part("filtering jobs", console.press("/").sees("enter accept"), &["0", "4", "2", erase, erase, erase], 25);
    part("scrolling runs", console.press("\r3").sees("the latest "), &[down], 150);
    part("the palette", console.press(":").sees("Go to, or do"), &["j", "4", "2", erase, erase, erase], 25);
    report("key to frame", times)
}

fn peak_mib(console: &Terminal) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", console.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the console has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The time to open a log of 1 GiB, and the console's peak memory once it has also searched all of it.
fn huge_log(home: &Home) -> Result<(f64, f64)> {
    let folder = home.root().join(format!("runs/{}/{}", large_home::RUNS / 1000, large_home::RUNS));
    fs::create_dir_all(&folder)?;
    let mut log = File::create(folder.join("output.log"))?;
    let mebibyte = format!("{:<63}\n", "02:30:01 moved 5,000 rows of im_message in 48 ms").repeat(1 << 14);
    writeln!(log, "the needle")?;
    (0..1024).try_for_each(|_| log.write_all(mebibyte.as_bytes()))?;
    writeln!(log, "the last line")?;
    log.sync_all()?;

    let (mut console, _) = open(home);
    console.press("3").sees("the latest ");
    let pressed = Instant::now();
    console.press("l").sees("the last line");
    let opened = milliseconds(pressed.elapsed());
    let pressed = Instant::now();
    console.press("/needle\r").sees("› the needle");
    let (searched, peak) = (pressed.elapsed().as_secs_f64(), peak_mib(&console)?);
    println!("a log of 1 GiB: opened in {opened:.1} ms, searched end to end in {searched:.1} s, peak {peak:.1} MiB");
    Ok((opened, peak))
}

fn main() -> Result<()> {
    let home = Home::default();
    large_home::fill(&home.root(), "0 0 29 2 *")?;
    println!("{} jobs, {} runs, a terminal of {}x{}", large_home::JOBS, large_home::RUNS, LARGE.0, LARGE.1);
    let first_frame = report("start to a full dashboard", (0..OPENINGS).map(|_| open(&home).1).collect());
    let (log_ms, log_mib) = huge_log(&home)?;

    let (mut console, _) = open(&home);
    drain(&mut console, Duration::from_secs(3));
    let before = console.received.len();
    drain(&mut console, IDLE);
    let idle_bytes = (console.received.len() - before) as f64 / IDLE.as_secs_f64();
    println!("an idle dashboard: {idle_bytes:.1} bytes a second");
    let key_ms = key_to_frame(&mut console);
    let hang_up_ms = milliseconds(console.hang_up());
    println!("gone {hang_up_ms:.0} ms after a hang-up; load average {}", fs::read_to_string("/proc/loadavg")?.trim());
    // A daemon takes over, and the home stops it only once it has.
    support::wait_until("a daemon", || home.run("status").code == Some(0));

    ensure!(first_frame < TARGET_FIRST_FRAME_MS, "the first frame is not under {TARGET_FIRST_FRAME_MS} ms");
    ensure!(key_ms < TARGET_KEY_MS, "key to frame at p99 is not under {TARGET_KEY_MS} ms");
    ensure!(idle_bytes < TARGET_IDLE_BYTES, "an idle console is not under {TARGET_IDLE_BYTES} bytes a second");
    ensure!(log_ms < TARGET_LOG_MS, "the log does not open in {TARGET_LOG_MS} ms");
    ensure!(log_mib < TARGET_LOG_MIB, "the log takes more than {TARGET_LOG_MIB} MiB");
    ensure!(hang_up_ms < TARGET_HANG_UP_MS, "the console outlives a hang-up by more than {TARGET_HANG_UP_MS} ms");
    Ok(())
}
