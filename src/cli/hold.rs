//! `hold`.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, Subcommand};

use super::Exit;
use super::output::{self, Format, note, or_dash, say};
use crate::model::{Hold, Moment};
use crate::ops::holds::{self, NewHold};
use crate::ops::runs;
use crate::store::{Delivery, Store};

/// How long the command waits to see the running work at rest.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    new: NewHold,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List the holds in force, and those that are planned
    List(Format),
    /// End a hold, or cancel a planned one; by default the only one in force
    Lift { id: Option<i64> },
}

/// For commands whose reader should know why nothing happens.
pub async fn remind(store: &Store) -> Result<()> {
    let now = Moment::now();
    for hold in holds::list(store).await?.iter().filter(|hold| hold.is_in_force(now)) {
        note(format!("note: {}", hold.describe(now)));
    }
    Ok(())
}

async fn see_work_rest(store: &Store, delivery: Delivery) -> Result<()> {
    // No run can report to a locked store that it rests.
    let can_see = delivery == Delivery::Recorded;
    if can_see {
        runs::catch_up(store).await?;
    } else {
        note("note: the store is locked. The hold counts all the same, and is recorded once the store is free");
    }
    let since = Instant::now();
    while can_see && since.elapsed() < PATIENCE && !holds::runs_not_at_rest(store).await?.is_empty() {
        tokio::time::sleep(POLL).await;
    }
    for run in holds::runs_not_at_rest(store).await? {
        let why = match run.steps.get(run.progress.step) {
            Some(step) if !step.can_pause() => {
                format!("is in a {} step, which cannot pause; kill it if it must stop", step.kind)
            }
            _ if can_see => "has not paused yet".to_owned(),
            _ => continue,
        };
        note(format!("warning: run {} of {} {why}", run.id, run.title));
    }
    Ok(())
}

fn row(hold: Hold) -> [String; 7] {
    let state = if hold.is_in_force(Moment::now()) { "in force" } else { "planned" }.to_owned();
    let until = or_dash(hold.until.map(Moment::local));
    [hold.id.to_string(), state, hold.scope.to_string(), hold.from.local(), until, hold.who, hold.reason]
}

impl Arguments {
    pub async fn run(self, store: &Store) -> Exit {
        match self.command {
            None => {
                let (hold, delivery) = holds::add(store, self.new).await?;
                if self.format.json {
                    output::json(&hold)?
                } else {
                    say(hold.describe(Moment::now()))?
                }
                see_work_rest(store, delivery).await?;
            }
            Some(Command::List(format)) => {
                let header = ["HOLD", "STATE", "ON", "FROM", "UNTIL", "WHO", "REASON"];
                format.list(holds::list(store).await?, header, row)?;
            }
            Some(Command::Lift { id }) => {
                let hold = holds::lift(store, id).await?;
                note(format!("lifted hold {} on {}", hold.id, hold.scope));
                remind(store).await?;
            }
        }
        Ok(0)
    }
}
