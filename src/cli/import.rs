//! `import`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::BoolishValueParser;

use super::Exit;
use super::output::{self, note, say};
use crate::model::{Job, counted, job_file};
use crate::ops::imports::{self, Candidate};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Preview a crontab's lines as jobs, and import them disabled, since cron still runs them
    Crontab {
        /// The crontab, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Import without asking
        #[arg(long, short)]
        yes: bool,
        /// Only show the preview
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
        /// Import the jobs enabled
        #[arg(long)]
        enable: bool,
        /// Whether lines name a user before the command; yes for /etc/crontab and cron.d files
        #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        user_column: Option<bool>,
    },
}

fn preview(candidate: &Candidate, enabled: bool) -> Result<()> {
    let line = candidate.imported.line;
    if candidate.exists {
        return say(format!("# Line {line} is already the job {}.\n", candidate.public.name));
    }
    say(format!("# Line {line} runs {}.", candidate.public.schedule.describe()))?;
    candidate.imported.warnings.iter().try_for_each(|warning| say(format!("# Warning: {warning}.")))?;
    say(job_file::render(&[Job { enabled, ..candidate.public.clone() }])?)
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        let Self::Crontab { file, yes, dry_run, enable, user_column } = self;
        let candidates = imports::preview(store, &file, user_column).await?;
        candidates.iter().try_for_each(|candidate| preview(candidate, enable))?;
        let new = counted(candidates.iter().filter(|candidate| !candidate.exists).count() as u64, "job");
        if dry_run || candidates.iter().all(|candidate| candidate.exists) || !(yes || output::can_ask()) {
            let hint = if candidates.iter().all(|candidate| candidate.exists) { "" } else { ". --yes imports them" };
            note(format!("{new} to import; nothing was changed{hint}"));
            return Ok(0);
        }
        output::confirm(&format!("Import {new}?"), yes)?;
        imports::import(store, candidates, enable).await?;
        let state = if enable {
            "enabled; take their lines out of the crontab now"
        } else {
            "disabled; enable each once its line is out of the crontab"
        };
        note(format!("imported {new}, {state}"));
        super::apply::remind_of_scheduler(store).await.map(|()| 0)
    }
}
