//! `join` and `hosts`.

use clap::{Args, Subcommand};

use super::Exit;
use super::output::{self, Format, note, or_dash, say};
use crate::model::{HostState, Moment, Secret, counted, duration, some_of};
use crate::ops::hosts::{self, Standing};
use crate::ops::joining::{Application, Joining, Preview};
use crate::store::{Home, Store};

#[derive(Args)]
pub struct Join {
    #[command(flatten)]
    application: Application,
    /// Ask for the store's password; one in the URL is saved in the home too
    #[arg(long)]
    ask_password: bool,
    /// Show what would move in, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

fn describe(preview: &Preview) -> String {
    let counts = Vec::from_iter(preview.belongings.counts.iter().map(|(what, count)| counted(*count, what)));
    let listed = |names: &[String]| (!names.is_empty()).then(|| some_of(names.iter().map(String::as_str)));
    let offset = preview.belongings.run_offset;
    let lines = [
        (
            "store",
            Some(format!(
                "{}{}",
                preview.store,
                if preview.creates_store { ", which is empty and becomes one" } else { "" }
            )),
        ),
        ("host", Some(preview.host.clone())),
        ("moves in", (!counts.is_empty()).then(|| counts.join(", "))),
        ("runs", (offset > 0).then(|| format!("their numbers grow by {offset}, since the store has its own"))),
        (
            "run_on",
            listed(&preview.bound_jobs)
                .map(|jobs| format!("only this host runs {jobs}, as they use its commands or files")),
        ),
        (
            "pinned",
            listed(&preview.pinned_tables).map(|tables| format!("{tables}, until this host has recovered them")),
        ),
    ];
    output::fields(&Vec::from_iter(lines.into_iter().filter_map(|(label, text)| Some((label, text?)))))
}

impl Join {
    pub async fn run(self, home: Home) -> Exit {
        let typed = self.ask_password.then(|| rpassword::prompt_password("Password: ")).transpose()?;
        let joining = Joining::prepare(home, self.application, typed.map(Secret)).await?;
        let preview = &joining.preview;
        if self.format.json {
            output::json(preview)?
        } else {
            say(describe(preview))?
        }
        if self.dry_run {
            return Ok(0);
        }
        if output::can_ask() && !preview.belongings.counts.is_empty() {
            output::confirm("Move all of this into the shared store?", self.yes)?;
        }
        let store = joining.carry_out().await?;
        note(match (store.serves(), store.is_read_only) {
            (true, _) if crate::scheduler::is_running(&store) => "joined",
            (true, _) => {
                "joined; `stowdeck doctor` names the secrets that this host lacks, and `stowdeck daemon` makes it run jobs"
            }
            (false, false) => "joined; this home gives orders, and runs no jobs",
            (false, true) => "joined as a viewer",
        });
        Ok(0)
    }
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Hosts {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Give a host no new runs, and let those that it has finish
    Drain { name: String },
    /// Give a drained host runs again
    Resume { name: String },
    /// Stop waiting for a host that is gone: its jobs go on elsewhere, and take its tables over
    Takeover { name: String },
    /// Remove a host that has stopped
    Rm { name: String },
    /// Print the SQL that creates the roles viewer, operator, admin and agent
    Roles {
        /// Run it, as the store's owner
        #[arg(long)]
        apply: bool,
    },
}

fn row(standing: Standing) -> [String; 10] {
    let ([cpu, memory, disk], runs) = (standing.vitals().map(or_dash), standing.slots_in_use());
    let Standing { host, pins, .. } = standing;
    let draining = if host.draining && host.state != HostState::Draining { ", draining" } else { "" };
    [
        host.name,
        format!("{}{draining}{}", host.state, if host.leader { ", leader" } else { "" }),
        or_dash(host.last_heartbeat.map(|last| format!("{} ago", duration(Moment::now().since(last))))),
        runs,
        pins.len().to_string(),
        cpu,
        memory,
        disk,
        or_dash(host.vitals.version),
        host.tags.join(","),
    ]
}

impl Hosts {
    pub async fn run(self, store: &Store) -> Exit {
        match self.command {
            None => {
                let header =
                    ["HOST", "STATE", "HEARTBEAT", "RUNS", "PINS", "CPU LOAD", "MEMORY", "DISK", "VERSION", "TAGS"];
                self.format.list(hosts::list(store).await?, header, row)?;
            }
            Some(Command::Drain { name }) => {
                let Standing { runs, lost_runs, pins, .. } = hosts::set_draining(store, &name, true).await?;
                let (runs, pins) =
                    (counted((runs.len() + lost_runs.len()) as u64, "run"), counted(pins.len() as u64, "pinned table"));
                note(format!("{name} gets no new runs, and still has {runs} and {pins}"));
            }
            Some(Command::Resume { name }) => {
                hosts::set_draining(store, &name, false).await.map(|_| note(format!("{name} gets runs again")))?
            }
            Some(Command::Takeover { name }) => {
                let tables = counted(hosts::take_over(store, &name).await?.pins.len() as u64, "table");
                note(format!("its runs are given up; the next ones take over its {tables}, and keep every copy"));
                if let Some(jobs) = hosts::bound_jobs(store, &name).await? {
                    note(format!("warning: only {name} may run {jobs}; change their run_on"));
                }
            }
            Some(Command::Rm { name }) => hosts::remove(store, &name).await?,
            Some(Command::Roles { apply: false }) => say(store.role_script().await?.trim_end())?,
            Some(Command::Roles { apply: true }) => {
                store.apply_roles().await.map(|()| note("the roles are set up; grant them to logins"))?
            }
        }
        Ok(0)
    }
}
