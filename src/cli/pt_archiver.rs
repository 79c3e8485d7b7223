//! `pt-archiver`: an existing command line on stowdeck's engine, without questions.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;

use super::output::{Format, note, say};
use super::{Exit, history, moving};
use crate::import::environment::Environment;
use crate::import::pt_archiver::{Translation, translate};
use crate::model::{Address, Job, Level, Moment, Run, Secret, Step};
use crate::ops::jobs;
use crate::runner::RunOptions;
use crate::store::Store;
use crate::work::LogEvent;

const PLAIN: Format = Format { json: false };
const HELP: &str =
    "Takes pt-archiver's options, and also --save NAME, --child TABLE, --with-children and --allow-triggers.
See docs/moving-in.md for what each becomes.";

#[derive(Args)]
#[command(disable_help_flag = true, arg_required_else_help = true)]
pub struct Arguments {
    /// pt-archiver's own options, and --save NAME, --child TABLE, --with-children and --allow-triggers
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

fn ask_passwords(step: &mut Step) -> Result<()> {
    for url in step.connections_mut() {
        let address = Address::parse(url)?;
        if let Address::MySql(mut server) = address.clone()
            && server.password.is_none()
        {
            server.password =
                Some(Secret(rpassword::prompt_password(format!("Password for {}: ", address.account()))?));
            *url = server.url_with_password();
        }
    }
    Ok(())
}

fn progress_line(run: &Run) -> String {
    let now = Moment::now();
    let seconds = run.elapsed(now).unwrap_or_default().as_secs();
    format!("{} {seconds:7} {:7}", now.local().replace(' ', "T"), run.rows_moved.unwrap_or(0))
}

/// The head of pt-archiver's report, which scripts read.
fn statistics(run: &Run, step: &Step) -> String {
    let Step::Archive(step) = step else { return String::new() };
    let [started, ended] =
        [run.started_at, run.ended_at].map(|time| time.map(Moment::local).unwrap_or_default().replace(' ', "T"));
    let moved = run.rows_moved.unwrap_or(0);
    let dest = step.dest_table.as_ref().map(|table| format!("Dest:   {table}\n")).unwrap_or_default();
    let selected = moved + run.rows_left.unwrap_or(0);
    let inserted = if step.purge { 0 } else { moved };
    let deleted = if step.keep_source { 0 } else { moved };
    format!(
        "Started at {started}, ended at {ended}\nSource: {}\n{dest}SELECT {selected}\nINSERT {inserted}\nDELETE {deleted}",
        step.table
    )
}

async fn execute(store: &Store, step: Step, translation: &Translation) -> Exit {
    let every = translation.progress.filter(|rows| *rows > 0 && !translation.quiet);
    let quiet = translation.quiet;
    // The run goes on without its reader.
    let _ = every.map(|_| say(format!("TIME                ELAPSED   COUNT\n{}", progress_line(&Run::default()))));
    let mut printed = 0;
    let observe = move |run: &Run| {
        let reached = every.map_or(0, |every| run.rows_moved.unwrap_or(0) / every);
        if std::mem::replace(&mut printed, reached) < reached {
            let _ = say(progress_line(run));
        }
    };
    let echo = move |event: &LogEvent| {
        if !matches!(event, LogEvent::StepEnded(..)) && event.level() != Level::Info && !quiet {
            note(format!("warning: {event}"));
        }
    };
    let run = moving::execute(store, step.clone(), RunOptions { takeover: false, echo: Some(Box::new(echo)) }, observe)
        .await?;
    let why = format!("Exiting because {}.", run.reason.as_deref().unwrap_or("there are no more rows"));
    let report = [
        every.map(|_| progress_line(&run)),
        translation.why_quit.then_some(why),
        translation.statistics.then(|| statistics(&run, &step)),
    ];
    if !quiet {
        let _ = report.into_iter().flatten().try_for_each(say);
    }
    // Under cron, silence means that all went well.
    Ok(if run.status.exit_code() == 0 { 0 } else { history::conclude(store, &run, PLAIN).await })
}

impl Arguments {
    pub async fn run(self, store: &Store) -> Exit {
        match self.arguments.iter().map(String::as_str).find(|argument| ["--help", "--version"].contains(argument)) {
            Some("--help") => return say(HELP).map(|()| 0),
            Some(_) => return say(concat!("stowdeck ", env!("CARGO_PKG_VERSION"))).map(|()| 0),
            None => {}
        }
        let translation = translate(&self.arguments, &Environment::own())?;
        if let Some(sentinel) = translation.step.options.sentinel.as_ref()
            && translation.stop
        {
            crate::store::home::open_to_append(Path::new(sentinel))
                .with_context(|| format!("cannot create {sentinel}"))?;
            return say(format!("Created {sentinel}; runs that watch it stop until it is removed")).map(|()| 0);
        }
        if !translation.quiet {
            // Cron would mail it every night.
            let is_watched = translation.dry_run || translation.save.is_some() || super::output::can_ask();
            let needless = translation.needless.iter().filter(|_| is_watched);
            translation.notes.iter().chain(needless).for_each(|text| note(format!("note: {text}")));
        }
        let mut step = Step::Archive(Box::new(translation.step.clone()));
        if translation.ask_pass {
            ask_passwords(&mut step)?;
        }
        match &translation.save {
            _ if translation.dry_run => moving::dry_run(store, &step, PLAIN).await,
            Some(name) => {
                jobs::save_together(store, vec![(Job { name: name.clone(), ..Job::ad_hoc(step) }, None)]).await?;
                say(format!("saved the manual job {name}; nothing was run")).map(|()| 0)
            }
            None => execute(store, step, &translation).await,
        }
    }
}
