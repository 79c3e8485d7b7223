//! The command line: arguments in, text or JSON out, and an exit code.

mod alert;
mod allocator;
mod apply;
mod archives;
mod citus;
mod conflict;
mod conn;
mod control;
mod daemon;
mod doctor;
mod exempt;
mod files;
mod find;
mod group;
mod history;
mod hold;
mod hosts;
mod import;
mod inventory;
mod job;
mod job_edit;
mod logs;
mod min_age;
mod moving;
mod next;
mod output;
mod partitions;
mod progress;
mod pt_archiver;
mod read_only;
mod report;
mod selftest;
mod settings;
mod shards;
mod stats;
mod survey;
mod upgrade;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_appender::rolling::{Builder, Rotation};

use crate::model::{ArchiveStep, Invalid, RestoreStep, Step, VERSION};
use crate::scheduler::launch;
use crate::store::{Home, Purpose, Store, is_busy, until_free};
use crate::{console, ops, resolve};

const OWN_LOG_DAYS: usize = 14;

/// An exit code.
type Exit = Result<u8>;

#[derive(Parser)]
#[command(name = "stowdeck", version = VERSION, about, after_help = "With no command, stowdeck opens the console.")]
struct Cli {
    /// stowdeck's home: the folder with its jobs, run history, logs and settings
    #[arg(long, global = true, env = "STOWDECK_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// Only look: refuse whatever would change something, and start no queued run
    #[arg(long, global = true)]
    read_only: bool,
    #[command(flatten)]
    console: console::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Open the console on generated data, in a home of its own
    Demo(console::Options),
    /// List a server's tables with their age columns and old rows, or print jobs for them
    Survey(survey::Survey),
    /// Move old rows to an archive, or purge them
    Archive(moving::Move<ArchiveStep>),
    /// Move rows back from an archive
    Restore(moving::Move<RestoreStep>),
    /// Find a row in production and in its archive, by key or indexed column
    Find(find::Find),
    /// List every archive, with its source, size, dates, last run and last check
    Archives(output::Format),
    /// Show the rows and bytes that were archived, purged and restored
    Report(report::Report),
    /// List the permanent record of what was done to each table and archive
    Ledger(report::Ledger),
    /// Write archived rows as CSV, SQL or Parquet
    Export(archives::Export),
    /// Remove one subject's rows, with their children, from every part of an archive
    Erase(archives::Erase),
    /// Keep an archive from being erased or expired
    #[command(subcommand)]
    LegalHold(archives::LegalHold),
    /// Check that an archive's tables or files still have every row, unchanged
    Verify(files::Verify),
    /// Delete the files, or the monthly tables, of an archive that are past an age
    Expire(files::Expire),
    /// List a table's partitions, or create the coming ones
    #[command(subcommand)]
    Partitions(partitions::Command),
    /// Show a Citus cluster's workers; rebalance it, move a shard or drain a worker
    #[command(subcommand)]
    Citus(citus::Command),
    /// List the rows that a run could not move, with the reason for each
    Left(conflict::Left),
    /// Show or resolve a key that is in both the source and the dest
    #[command(subcommand)]
    Conflict(conflict::Command),
    /// List restored rows that are exempt from archiving, or lift the exemption
    #[command(subcommand)]
    Exempt(exempt::Command),
    /// Archive and restore a scratch table of awkward values between two connections
    Selftest(selftest::Arguments),
    /// Manage named connections
    #[command(subcommand)]
    Conn(conn::Command),
    /// Manage groups of shards
    #[command(subcommand)]
    Group(group::Command),
    /// Sync connections and groups from a file or a command
    #[command(subcommand)]
    Inventory(inventory::Command),
    /// Manage jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Trigger a job, and print the run's id
    Run(control::Trigger),
    /// Rerun only the shards that did not succeed in a run
    Rerun(shards::Rerun),
    /// End a run
    Kill(control::Target),
    /// Pause a run
    Pause(control::Target),
    /// Resume a paused run
    Resume(control::Target),
    /// Pause running work and hold future work: all of it, or by connection, group or tag
    Hold(hold::Arguments),
    /// Approve a run that is waiting because far more rows are due than usual
    Approve(control::Target),
    /// Manage minimum ages: no run deletes a table's rows that are younger
    #[command(subcommand)]
    MinAge(min_age::Command),
    /// Change a live run's batch size, throttling and stop limits
    Retune(control::Retune),
    /// List runs, newest first
    Runs(history::Runs),
    /// Show one run with its steps
    Show(history::Show),
    /// List the shards of a run, with each one's progress or error
    Shards(shards::Shards),
    /// Print a run's output, or that of many runs merged and searched
    Logs(logs::Logs),
    /// Show success rates and load
    Stats(output::Format),
    /// Print metrics in Prometheus's text format
    Metrics,
    /// Show which process is the scheduler; exits 1 if none is running
    Status(output::Format),
    /// Check the home, the scheduler, each connection and each channel
    Doctor(doctor::Doctor),
    /// Show who changed, triggered or killed what
    Audit(history::Audit),
    /// Manage alert channels, and see what was sent
    #[command(subcommand)]
    Alert(alert::Command),
    /// Show or change settings: concurrency, retention and alert thresholds
    Settings(settings::Settings),
    /// Print a schedule's coming times
    Next(next::Next),
    /// Bring in existing jobs
    #[command(subcommand)]
    Import(import::Command),
    /// Run a pt-archiver command line; --save NAME makes a job of it
    PtArchiver(pt_archiver::Arguments),
    /// Run the scheduler without the console
    Daemon(daemon::Daemon),
    /// Make this home one of several hosts that share a store in PostgreSQL
    Join(hosts::Join),
    /// List, drain or remove the hosts of a shared store
    Hosts(hosts::Hosts),
    /// Roll a signed binary out to the hosts
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// The process of one run
    #[command(hide = true)]
    Execute { run: i64 },
}

/// stowdeck's own log, for the processes that have no terminal to speak to.
fn keep_own_log(home: &Home) -> Result<()> {
    let daily = Builder::new().rotation(Rotation::DAILY).filename_prefix("stowdeck");
    let file = daily.filename_suffix("log").max_log_files(OWN_LOG_DAYS);
    let file = file.build(home.folder("logs")?)?;
    let subscriber =
        tracing_subscriber::fmt().with_writer(file).with_target(false).with_max_level(tracing::Level::INFO);
    subscriber.try_init().map_err(|error| anyhow::anyhow!(error))?;
    home.check_local().err().inspect(|error| tracing::warn!("{error:#}"));
    Ok(())
}

async fn in_store(store: &Store, command: Command) -> Exit {
    match command {
        Command::Archive(arguments) => {
            moving::run(store, Step::Archive(Box::new(arguments.step)), &arguments.manner).await
        }
        Command::Restore(arguments) => {
            moving::run(store, Step::Restore(Box::new(arguments.step)), &arguments.manner).await
        }
        Command::Survey(arguments) => arguments.run(store).await,
        Command::Find(arguments) => arguments.run(store).await,
        Command::Archives(format) => archives::list(store, format).await,
        Command::Report(arguments) => arguments.run(store).await,
        Command::Ledger(arguments) => arguments.run(store).await,
        Command::Export(arguments) => arguments.run(store).await,
        Command::Erase(arguments) => arguments.run(store).await,
        Command::LegalHold(command) => command.run(store).await,
        Command::Metrics => stats::metrics(store).await,
        Command::Verify(arguments) => arguments.run(store).await,
        Command::Expire(arguments) => arguments.run(store).await,
        Command::Partitions(command) => command.run(store).await,
        Command::Citus(command) => command.run(store).await,
        Command::Left(arguments) => arguments.run(store).await,
        Command::Conflict(command) => command.run(store).await,
        Command::Exempt(command) => command.run(store).await,
        Command::Selftest(arguments) => arguments.run(store).await,
        Command::Conn(command) => command.run(store).await,
        Command::Group(command) => command.run(store).await,
        Command::Inventory(command) => command.run(store).await,
        Command::Rerun(arguments) => arguments.run(store).await,
        Command::Shards(arguments) => arguments.run(store).await,
        Command::Job(command) => command.run(store).await,
        Command::Run(arguments) => arguments.run(store).await,
        Command::Kill(target) => target.kill(store).await,
        Command::Pause(target) => target.set_paused(store, true).await,
        Command::Resume(target) => target.set_paused(store, false).await,
        Command::Hold(arguments) => arguments.run(store).await,
        Command::Approve(target) => target.approve(store).await,
        Command::MinAge(command) => command.run(store).await,
        Command::Retune(arguments) => arguments.run(store).await,
        Command::Runs(arguments) => arguments.run(store).await,
        Command::Show(arguments) => arguments.run(store).await,
        Command::Logs(arguments) => arguments.run(store).await,
        Command::Stats(format) => stats::stats(store, format).await,
        Command::Status(format) => stats::status(store, format).await,
        Command::Doctor(arguments) => arguments.run(store).await,
        Command::Audit(arguments) => arguments.run(store).await,
        Command::Alert(command) => command.run(store).await,
        Command::Settings(arguments) => arguments.run(store).await,
        Command::Import(command) => command.run(store).await,
        Command::PtArchiver(arguments) => arguments.run(store).await,
        Command::Daemon(arguments) => arguments.run(store).await,
        Command::Hosts(arguments) => arguments.run(store).await,
        Command::Upgrade(command) => command.run(store).await,
        Command::Demo(_)
        | Command::Join(_)
        | Command::Next(_)
        | Command::Completions { .. }
        | Command::Man
        | Command::Execute { .. } => {
            unreachable!("handled in run")
        }
    }
}

async fn open_store(home: Option<PathBuf>, read_only: bool) -> Result<Store> {
    let home = Home::open(home)?;
    home.check_local().err().inspect(|error| output::note(format!("warning: {error:#}")));
    resolve::open_store(home, if read_only { Purpose::Looking } else { Purpose::Anything }).await
}

fn read_arguments() -> ArgMatches {
    let given = Cli::command().try_get_matches().unwrap_or_else(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        output::note(output::without_passwords(error.render().to_string().trim_end()));
        std::process::exit(error.exit_code())
    });
    read_only::with_flag_in_front(&given).map_or(given, |line| Cli::command().get_matches_from(line))
}

async fn run(given: ArgMatches) -> Exit {
    let Cli { home, read_only, console: options, command } =
        Cli::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
    if read_only {
        read_only::refuse_changes(&given)?;
    }
    match command {
        None => {
            console::require_terminal()?;
            let store = open_store(home, read_only).await?;
            keep_own_log(&store.home)?;
            console::run(store, options, false).await?.iter().for_each(output::note);
        }
        Some(Command::Demo(options)) => {
            console::require_terminal()?;
            let demo = ops::demo::Demo::start().await?;
            let mut store = demo.store.clone();
            store.is_read_only = read_only;
            let shown = async { keep_own_log(&demo.store.home).and(console::run(store, options, true).await) }.await;
            demo.end().await.and(shown)?;
        }
        Some(Command::Execute { run }) => {
            let home = Home::open(home)?;
            if let Err(error) =
                async { ops::runs::execute(&resolve::open_store(home.clone(), Purpose::Reporting).await?, run).await }
                    .await
            {
                keep_own_log(&home)?;
                tracing::error!("run {run}: {error:#}");
                return Err(error);
            }
        }
        Some(Command::Join(arguments)) => return arguments.run(Home::open(home)?).await,
        Some(Command::Daemon(daemon)) if daemon.awaits_store() => {
            let open = || open_store(home.clone(), read_only);
            let store = match open().await {
                Err(error) if is_busy(&error) => {
                    output::note(format!("{error:#}; waiting for it"));
                    until_free(open).await?
                }
                store => store?,
            };
            return daemon.run(&store).await;
        }
        Some(Command::Next(arguments)) => return arguments.run(),
        Some(Command::Completions { shell }) => {
            // The generator panics when its reader has gone.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stowdeck", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Some(Command::Man) => clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout())?,
        Some(command) => return in_store(&open_store(home, read_only).await?, command).await,
    }
    Ok(0)
}

pub fn main() -> ExitCode {
    allocator::bound();
    #[expect(
        deprecated,
        reason = "it lacks post-quantum key exchange, but it is the provider that sqlx and lettre link"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    LazyLock::force(&launch::PROGRAM);
    let given = read_arguments();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(given));
        // A thread that is blocked on a dead terminal must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return 0;
        }
        output::note(output::without_passwords(&format!("error: {error:#}")));
        if error.is::<Invalid>() { 2 } else { 1 }
    }))
}
