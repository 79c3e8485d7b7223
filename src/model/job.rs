//! A job: a name, a schedule, its policies and its steps.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{
    ArchiveStep, Invalid, Moment, Schedule, Span, Status, Step, Window, check_name, invalid, invalid_key, is_default,
    moment, not_valid,
};

const MOST_RETRIES: u32 = 100;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Missed {
    #[default]
    Skip,
    RunOnce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Tolerated {
    Partial,
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct Job {
    /// Unique name
    #[arg(long)]
    pub name: String,
    /// Five crontab fields, "every 30s", or empty for a manual job
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Schedule,
    /// Job that this one follows, in place of a schedule: it runs each time that one succeeds
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// Time zone of the schedule and the window; by default this host's
    #[arg(long)]
    pub zone: Option<String>,
    /// Whether the schedule fires
    #[arg(long, action = ArgAction::SetTrue)]
    #[serde(skip_serializing_if = "is_true")]
    pub enabled: bool,
    /// What the job is for
    #[arg(long)]
    pub description: Option<String>,
    /// Words to filter jobs by
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// Hours in which it may run, such as 01:00-05:30; an archive stops cleanly at the end
    #[arg(long)]
    pub window: Option<Window>,
    /// End a run that has worked for this long, such as 3h
    #[arg(long)]
    pub timeout: Option<Span>,
    /// Times to try a failed step again
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Wait before the first retry, doubled each time; by default 30s
    #[arg(long)]
    pub retry_delay: Option<Span>,
    /// What to do when a run is due while the previous one is still running
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub on_overlap: Overlap,
    /// What to do about runs missed while no scheduler was running
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub on_missed: Missed,
    /// Start again when a run's process is lost
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub restart_lost: bool,
    /// Results besides success, of a step or of the job that it follows, after which it goes on: partial, stopped
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub continue_on: Vec<Tolerated>,
    /// Channels for this job's alerts; by default all, and "none" for silence
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub alert: Vec<String>,
    /// Names or tags of the hosts that may run it; by default any
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub run_on: Vec<String>,
    /// Let another host take its tables over once their host has been silent this long, such as 2h
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub takeover_after: Option<Span>,
    #[arg(skip)]
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
}

/// One of a job's archive steps.
pub struct Archiving<'a> {
    /// Counted from 0.
    pub ordinal: usize,
    /// Names the step from run to run, whatever steps are added around it.
    pub subject: String,
    pub step: &'a ArchiveStep,
}

fn is_true(value: &bool) -> bool {
    *value
}

impl Default for Job {
    fn default() -> Self {
        Self {
            name: String::new(),
            schedule: Schedule::Manual,
            after: None,
            zone: None,
            enabled: true,
            description: None,
            tags: Vec::new(),
            window: None,
            timeout: None,
            retries: 0,
            retry_delay: None,
            on_overlap: Overlap::default(),
            on_missed: Missed::default(),
            restart_lost: false,
            continue_on: Vec::new(),
            alert: Vec::new(),
            run_on: Vec::new(),
            takeover_after: None,
            steps: Vec::new(),
        }
    }
}

impl Job {
    /// What an ad-hoc run executes.
    pub fn ad_hoc(step: Step) -> Self {
        Self { steps: vec![step], ..Self::default() }
    }

    /// The job's own options, with their help.
    pub fn options() -> clap::Command {
        Self::augment_args(clap::Command::new("job"))
    }

    /// Checks all but the steps.
    pub fn validate_policies(&self) -> Result<(), Invalid> {
        check_name("job", &self.name).map_err(not_valid("name"))?;
        moment::zone(self.zone.as_deref()).map_err(not_valid("zone"))?;
        self.tags.iter().try_for_each(|tag| check_name("tag", tag)).map_err(not_valid("tags"))?;
        self.run_on.iter().try_for_each(|word| check_name("host or tag", word)).map_err(not_valid("run_on"))?;
        self.after.iter().try_for_each(|name| check_name("job", name)).map_err(not_valid("after"))?;
        if self.after.is_some() && self.schedule != Schedule::Manual {
            invalid_key!(
                "after",
                "cannot go with a schedule, which would fire whatever became of the earlier job; remove one"
            );
        }
        if self.retries > MOST_RETRIES {
            invalid_key!("retries", "is at most {MOST_RETRIES}");
        }
        if self.timeout == Some(Span::default()) {
            invalid_key!("timeout", "must be above 0; leave it out for no limit");
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_policies()?;
        if self.steps.is_empty() {
            invalid!("the job {:?} has no step", self.name);
        }
        self.steps.iter().try_for_each(|step| step.validate().and_then(|()| step.validate_filter()))
    }

    /// What lists show as the schedule of the jobs that follow `earlier`.
    pub fn timing_after(earlier: &str) -> String {
        format!("after {earlier}")
    }

    /// Its schedule, or the job that it follows.
    pub fn timing(&self) -> String {
        self.after.as_deref().map_or_else(|| self.schedule.to_string(), Self::timing_after)
    }

    /// Goes on from "It runs".
    pub fn describe_timing(&self) -> String {
        self.after.as_ref().map_or_else(|| self.schedule.describe(), |earlier| format!("each time {earlier} succeeds"))
    }

    pub fn time_zone(&self) -> TimeZone {
        moment::zone(self.zone.as_deref()).unwrap_or_else(|_| TimeZone::system())
    }

    pub fn next_fire(&self, after: Moment) -> Option<Moment> {
        self.enabled.then(|| self.schedule.next(after, &self.time_zone(), &self.name)).flatten()
    }

    /// The window, when there is one and it is closed at `now`.
    pub fn closed_window(&self, now: Moment) -> Option<Window> {
        self.window.filter(|window| window.closes(now, &self.time_zone()).is_none())
    }

    pub fn ignoring_window(self, is_ignored: bool) -> Self {
        if is_ignored { Self { window: None, ..self } } else { self }
    }

    /// For a store in which the runs that it restores have higher numbers.
    pub fn with_runs_renumbered(mut self, offset: i64) -> Self {
        for step in &mut self.steps {
            if let Step::Restore(restore) = step {
                restore.run = restore.run.map(|run| run + offset);
            }
        }
        self
    }

    pub fn goes_on_after(&self, status: Status) -> bool {
        match status {
            Status::Succeeded => true,
            Status::Partial => self.continue_on.contains(&Tolerated::Partial),
            Status::Stopped => self.continue_on.contains(&Tolerated::Stopped),
            _ => false,
        }
    }

    /// The wait before retry number `retry`, counted from 1.
    pub fn backoff(&self, retry: u32) -> Duration {
        let first = self.retry_delay.unwrap_or(Span::seconds(30)).0;
        first.saturating_mul(1 << (retry - 1).min(20)).min(LONGEST_BACKOFF.max(first))
    }

    pub fn archives(&self) -> Vec<Archiving<'_>> {
        let mut archives: Vec<Archiving> = Vec::new();
        for (ordinal, step) in self.steps.iter().enumerate() {
            let Step::Archive(step) = step else { continue };
            let earlier = archives.iter().filter(|other| other.step.table == step.table).count();
            archives.push(Archiving { ordinal, subject: format!("{earlier} {}", step.table), step });
        }
        archives
    }

    pub fn summary(&self) -> String {
        self.steps.iter().map(Step::title).collect::<Vec<_>>().join(", ")
    }
}
