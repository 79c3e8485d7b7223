//! The `shell` step.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};

use super::{Executor, Mask, Processes, StepEnd, processes};
use crate::import::inline_secrets;
use crate::model::{Job, ShellStep, Status, clipped, one_line};
use crate::store::Store;
use crate::work::{Output, Work};

/// A background process may keep the pipe open long after the shell has ended.
const DRAIN_FOR: Duration = Duration::from_millis(500);
const REMEMBERED_BYTES: usize = 2000;

fn spawn(work: &Work, job: &str, step: &ShellStep, key: &str) -> Result<(Child, Receiver)> {
    let home = &work.store.home;
    let account_home = std::env::home_dir().filter(|folder| folder.is_dir()).unwrap_or(PathBuf::from("/"));
    let folder = account_home.join(
        step.folder.as_deref().map_or("", |folder| if folder == "~" { "" } else { folder.trim_start_matches("~/") }),
    );
    let shell = step.shell.as_deref().unwrap_or("/bin/sh");
    let (reader, writer) = std::io::pipe()?;
    let mut command = Command::new(shell);
    for (name, value) in &step.env {
        command.env(name, inline_secrets::restore(home, value)?);
    }
    let child = command
        .args(["-c", &inline_secrets::restore(home, &step.command)?])
        .current_dir(&folder)
        .env("STOWDECK_HOME", &home.root)
        .env("STOWDECK_JOB", job)
        .env("STOWDECK_RUN", work.run.to_string())
        .env(processes::RUN_KEY, key)
        .stdin(if step.input.is_some() { Stdio::piped() } else { Stdio::null() })
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {shell} in {}", folder.display()))?;
    Ok((child, Receiver::from_owned_fd(reader.into())?))
}

fn mask_for(work: &Work, step: &ShellStep) -> Result<Mask> {
    let mut secrets = Vec::new();
    for text in step.env.values().chain([&step.command]).chain(&step.input) {
        secrets.extend(inline_secrets::named_in(&work.store.home, text)?);
    }
    Ok(Mask::new(&secrets))
}

fn keep(content: &[u8], output: &Output, recent: &mut Vec<u8>) {
    output.write(content);
    recent.extend(content);
    recent.drain(..recent.len().saturating_sub(REMEMBERED_BYTES));
}

async fn copy_output(pipe: &mut Receiver, mask: &mut Mask, output: &Output, recent: &mut Vec<u8>) {
    let mut chunk = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        keep(&mask.pass(&chunk[..length]), output, recent);
    }
}

/// Stops and continues the processes as the run is paused and resumed.
async fn follow_pauses(work: &Work, processes: &Processes) {
    let mut control = work.control.clone();
    let mut paused = false;
    while control.wait_for(|control| control.paused != paused).await.is_ok() {
        paused = !paused;
        processes.signal(if paused { Signal::STOP } else { Signal::CONT });
        work.meter.counters().at_rest = paused;
    }
    std::future::pending().await
}

impl Executor for ShellStep {
    async fn execute(&self, work: &Work, job: &Job, output: &Output) -> Result<StepEnd> {
        run(work, &job.name, self, output).await
    }

    async fn end_leftovers(&self, _: &Store, _: i64) -> Result<()> {
        Ok(())
    }
}

async fn run(work: &Work, job: &str, step: &ShellStep, output: &Output) -> Result<StepEnd> {
    let mut processes = Processes::of(&work.store, work.run);
    let input = step.input.as_ref().map(|input| inline_secrets::restore(&work.store.home, input)).transpose()?;
    let mut mask = mask_for(work, step)?;
    let (mut child, mut pipe) = spawn(work, job, step, &processes.key)?;
    processes.set_leader(child.id().and_then(|id| Pid::from_raw(id as i32)));
    if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
        // A command is free not to read its input.
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
    }
    let mut recent = Vec::new();
    let ended = {
        let task = async {
            tokio::select! {
                status = child.wait() => Ok(status),
                () = follow_pauses(work, &processes) => unreachable!("it never ends"),
                stop = work.stopped() => {
                    processes.end().await;
                    Err(stop)
                }
            }
        };
        let copying = async {
            copy_output(&mut pipe, &mut mask, output, &mut recent).await;
            std::future::pending().await
        };
        tokio::select! {
            ended = task => ended,
            never = copying => never,
        }
    };
    processes.set_leader(None);
    let _ = tokio::time::timeout(DRAIN_FOR, copy_output(&mut pipe, &mut mask, output, &mut recent)).await;
    keep(&mask.finish(), output, &mut recent);
    let status = match ended {
        Ok(status) => status?,
        Err(stop) => return Ok(stop.into()),
    };
    let signal = status.signal().unwrap_or_default();
    let cause = status.code().map_or_else(|| format!("ended by signal {}", signal), |code| format!("exit code {code}"));
    let recent = String::from_utf8_lossy(&strip_ansi_escapes::strip(&recent)).into_owned();
    let last_line = recent.lines().map(str::trim).rfind(|line| !line.is_empty());
    let last_line = last_line.map(|line| format!(": {}", one_line(&clipped(line, 300))));
    let end = match status.success() {
        true => StepEnd::new(Status::Succeeded, None),
        false => StepEnd::new(Status::Failed, Some(cause + &last_line.unwrap_or_default())),
    };
    Ok(StepEnd { exit_code: status.code(), ..end })
}
