//! The hosts of a shared store, and what the selected one is doing.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, phrases};
use crate::console::{Action, Effects, Page, Tone, View};
use crate::model::{HostState, Run, Status, counted};
use crate::ops::hosts::{self, Standing};
use crate::store::Store;

const HOSTS: [Column; 10] = [
    column("HOST", 10).growing(2).up_to(30),
    column("STATE", 11),
    column("HEARD", 8),
    column("RUNS", 7),
    column("PINS", 4),
    column("CPU", 4),
    column("MEM", 4),
    column("DISK", 4),
    column("VERSION", 6).growing(2).up_to(24),
    column("TAGS", 10).growing(2).when_wider_than(100),
];
const WORK: [Column; 4] =
    [column("RUN", 8), column("JOB", 14).growing(2), column("STATUS", 12), column("PINNED TABLES", 20).growing(4)];

/// A run that a host has, or that has left a table pinned to it.
struct Work {
    host: String,
    run: Run,
    tables: Vec<String>,
}

fn state(standing: &Standing) -> (Tone, &'static str) {
    match standing.host.state {
        HostState::Up => (Tone::Good, if standing.host.leader { "✓ leader" } else { "✓ up" }),
        HostState::Draining => (Tone::Warn, "○ draining"),
        HostState::Upgrading => (Tone::Warn, "○ upgrading"),
        HostState::Silent => (Tone::Bad, "✗ silent"),
        HostState::Stopped => (Tone::Muted, "○ stopped"),
    }
}

fn is_awaited(Standing { host, runs, lost_runs, pins }: &Standing) -> bool {
    !host.is_heard() && (!runs.is_empty() || !lost_runs.is_empty() || pins.iter().any(|pin| !pin.given_up))
}

fn remark(standing: &Standing) -> (Tone, String) {
    let host = &standing.host;
    match host.state {
        _ if is_awaited(standing) => {
            (Tone::Bad, "Jobs wait for it. Start its daemon; if it is gone for good, O takes over".to_owned())
        }
        HostState::Silent => (Tone::Bad, "Its daemon has missed its heartbeats".to_owned()),
        HostState::Stopped if host.slots > 0 => {
            (Tone::Muted, "It runs no daemon; `stowdeck daemon` there starts one".to_owned())
        }
        _ if host.leader => {
            (Tone::Muted, "It leads: it fires the schedules, places the runs and sends the alerts".to_owned())
        }
        _ => (Tone::Muted, String::new()),
    }
}

async fn load(store: &Store) -> anyhow::Result<(Vec<Standing>, Vec<Work>)> {
    let (hosts, live, mut work) = (hosts::list(store).await?, store.live_runs().await?, Vec::<Work>::new());
    for Standing { host, runs, lost_runs, pins } in &hosts {
        let ids = lost_runs.iter().chain(runs).chain(pins.iter().map(|pin| &pin.run));
        for id in std::collections::BTreeSet::from_iter(ids) {
            let run = match live.iter().find(|run| run.id == *id) {
                Some(run) => run.clone(),
                None => store.run(*id).await?.unwrap_or(Run { id: *id, status: Status::Lost, ..Run::default() }),
            };
            let own = pins.iter().filter(|pin| pin.run == *id);
            let tables =
                own.map(|pin| format!("{}{}", pin.table, if pin.given_up { " (given up)" } else { "" })).collect();
            work.push(Work { host: host.name.clone(), run, tables });
        }
    }
    Ok((hosts, work))
}

fn take_over(standing: &Standing, effects: &mut Effects) {
    let name = standing.host.name.clone();
    let (runs, tables) = (standing.runs.len() + standing.lost_runs.len(), standing.pins.len());
    let notes = vec![
        Note::plain(format!(
            "The jobs of its {} go on elsewhere. A command that is still running there would overlap with theirs.",
            counted(runs as u64, "run")
        )),
        Note::plain(format!(
            "The next runs take over its {}, and keep every copy. `restore --run` misses the batches that were open.",
            counted(tables as u64, "table")
        )),
    ];
    let question = Question::new(format!("Stop waiting for {name}?"), notes);
    effects.open(question.on_yes_change("take over", async move |store| {
        hosts::take_over(store, &name).await.map(|_| format!("no job waits for {name} any more"))
    }));
}

fn delete(name: String, effects: &mut Effects) {
    let notes = vec![Note::plain("Its runs stay in the history. `stowdeck join` there brings it back.")];
    let question = Question::new(format!("Remove the host {name}?"), notes);
    effects.open(question.on_yes_change("remove", async move |store| {
        hosts::remove(store, &name).await.map(|()| format!("{name} removed"))
    }));
}

pub struct Hosts {
    hosts: List<Standing>,
    work: List<Work>,
    on_hosts: bool,
}

impl Hosts {
    pub fn new() -> Self {
        let host_words = |one: &Standing| format!("{} {} {}", one.host.name, state(one).1, one.host.tags.join(" "));
        let work_words =
            |one: &Work| format!("{} {} {} {}", one.host, one.run.title, one.run.status, one.tables.join(" "));
        Self {
            hosts: List::new(|one| one.host.name.clone(), host_words),
            work: List::new(|one| one.run.id.to_string(), work_words),
            on_hosts: true,
        }
    }
}

impl View for Hosts {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let Some(standing) = self.hosts.selected().filter(|_| self.on_hosts) else {
            return vec![Open, NextPanel, Filter, Previous];
        };
        let mut actions = Vec::from_iter(is_awaited(standing).then_some(TakeOver));
        actions.push(if standing.host.draining { ResumeHost } else { DrainHost });
        actions.extend((!standing.host.is_heard()).then_some(DeleteHost));
        actions.extend([NextPanel, Filter, Previous]);
        actions
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.hosts.selected()) {
            (Action::NextPanel | Action::Previous, _) => self.on_hosts = !self.on_hosts,
            (Action::Open, _) => self.work.selected().into_iter().for_each(|one| effects.go_to(Page::Run(one.run.id))),
            (Action::DrainHost | Action::ResumeHost, Some(standing)) => {
                let (name, is_draining) = (standing.host.name.clone(), action == Action::DrainHost);
                effects.change(async move |store| {
                    hosts::set_draining(store, &name, is_draining).await?;
                    Ok(format!("{name} gets {}", if is_draining { "no new runs" } else { "runs again" }))
                });
            }
            (Action::TakeOver, Some(standing)) => take_over(standing, effects),
            (Action::DeleteHost, Some(standing)) => delete(standing.host.name.clone(), effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, now) = (canvas.theme, canvas.now);
        let height = (self.hosts.items().len().min(100) as u16 + 3).max(6).min(area.height * 2 / 3);
        let [upper, lower] = Layout::vertical([Length(height), Fill(1)]).areas(area);
        let inside = self.hosts.panel(canvas, upper, "Hosts", self.on_hosts);
        self.hosts.draw(canvas, inside, (self.on_hosts, "No host has joined."), &HOSTS, |standing| {
            let (host, (tone, state)) = (&standing.host, state(standing));
            let share = |share: Option<f64>| {
                let tone = if share >= Some(0.9) { Tone::Warn } else { Tone::Text };
                Standing::percent(share.filter(|_| host.is_heard()))
                    .map_or(phrases::or_dash(theme, None), |text| cell(theme, tone, text))
            };
            [
                cell(theme, Tone::Text, &host.name),
                cell(theme, tone, state),
                phrases::or_dash(theme, host.last_heartbeat.map(|last| phrases::whole_seconds(now.since(last)))),
                cell(theme, Tone::Text, format!("{}/{}", standing.runs.len(), host.slots)),
                cell(theme, if is_awaited(standing) { Tone::Bad } else { Tone::Text }, standing.pins.len().to_string()),
                share(host.vitals.cpu),
                share(host.vitals.memory),
                share(host.vitals.disk),
                phrases::or_dash(theme, host.vitals.version.clone()),
                cell(theme, Tone::Muted, host.tags.join(" ")),
            ]
        });
        self.hosts.footnote(canvas, upper, remark);
        let inside = self.work.panel(canvas, lower, "Runs and pins", !self.on_hosts);
        self.work.draw(canvas, inside, (!self.on_hosts, "No host has a run, or a pinned table."), &WORK, |one| {
            [
                cell(theme, Tone::Muted, one.run.id.to_string()),
                cell(theme, Tone::Text, format!("{} on {}", one.run.title, one.host)),
                phrases::status(theme, one.run.status),
                cell(theme, Tone::Text, one.tables.join(", ")),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        effects.load(load, |this: &mut Self, (hosts, work)| {
            this.hosts.set(hosts);
            this.work.set(work);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(if self.on_hosts { &mut self.hosts } else { &mut self.work })
    }
}
