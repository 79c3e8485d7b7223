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
    column("HOST", 12).growing(3).up_to(30),
    column("STATE", 11),
    column("HEARD", 6),
    column("RUNS", 12),
    column("PINS", 4),
    column("LOAD", 5),
    column("MEM", 4),
    column("DISK", 4),
    column("VERSION", 16).growing(1).up_to(24).when_wider_than(110),
    column("TAGS", 6).growing(2),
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
        HostState::Console => (Tone::Muted, "○ console"),
    }
}

fn remark(standing: &Standing) -> (Tone, String) {
    let host = &standing.host;
    match host.state {
        _ if standing.is_awaited() => (Tone::Bad, "Jobs wait for it: start its daemon, or take over with O".to_owned()),
        _ if host.draining => (Tone::Warn, "It is draining, and gets no new runs".to_owned()),
        HostState::Silent if !standing.runs.is_empty() => {
            (Tone::Bad, "Its daemon is gone, and its runs go on".to_owned())
        }
        HostState::Console => (Tone::Muted, "It has no slots, and only gives orders".to_owned()),
        HostState::Silent => (Tone::Bad, "Its daemon has missed its heartbeats".to_owned()),
        HostState::Stopped => (Tone::Muted, "It runs no daemon; `stowdeck daemon` there starts one".to_owned()),
        _ if host.leader => (Tone::Muted, "It leads: it fires, places runs and sends alerts".to_owned()),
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
    let host = name.clone();
    let question = Question::new(format!("Stop waiting for {name}?"), notes).loading(async move |store| {
        let warning = |jobs: String| Note::new(Tone::Warn, format!("Only {host} may run {jobs}; change their run_on."));
        Ok(Vec::from_iter(hosts::bound_jobs(store, &host).await?.map(warning)))
    });
    effects.open(question.on_yes_change("take over", async move |store| {
        hosts::take_over(store, &name).await.map(|_| format!("the runs of {name} are given up"))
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
    own: Option<String>,
    administers: bool,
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
            own: None,
            administers: false,
        }
    }
}

impl View for Hosts {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let Some(standing) = self.hosts.selected().filter(|_| self.on_hosts) else {
            return vec![Open, NextPanel, Filter, Previous];
        };
        let mut actions = Vec::from_iter(standing.is_awaited().then_some(TakeOver));
        let host = &standing.host;
        if self.administers || self.own.as_ref() == Some(&host.name) {
            actions.extend((host.slots > 0).then_some(if host.draining { ResumeHost } else { DrainHost }));
        }
        let is_idle = !host.is_heard() && !standing.is_awaited() && standing.runs.is_empty();
        actions.extend((self.administers && is_idle).then_some(DeleteHost));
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
        let height = (self.hosts.items().len().min(100) as u16 + 3).max(7).min(area.height * 2 / 3);
        let [upper, lower] = Layout::vertical([Length(height), Fill(1)]).areas(area);
        let inside = self.hosts.panel(canvas, upper, "Hosts", self.on_hosts);
        self.hosts.draw(canvas, inside, (self.on_hosts, "No host has joined."), &HOSTS, |standing| {
            let (host, (tone, state)) = (&standing.host, state(standing));
            let [load, memory, disk] = standing.vitals().map(|text| phrases::or_dash(theme, text));
            let tone_of_work = if standing.is_awaited() { Tone::Bad } else { Tone::Text };
            [
                cell(
                    theme,
                    Tone::Text,
                    format!("{}{}", host.name, if self.own.as_ref() == Some(&host.name) { " (here)" } else { "" }),
                ),
                cell(theme, tone, state),
                phrases::or_dash(theme, host.last_heartbeat.map(|last| phrases::whole_seconds(now.since(last)))),
                cell(theme, tone_of_work, standing.slots_in_use()),
                cell(theme, tone_of_work, standing.pins.len().to_string()),
                load,
                memory,
                disk,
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
        self.own = effects.store.host().map(str::to_owned);
        self.administers = effects.store.joined().is_ok_and(|member| member.rights.administers);
        effects.load(load, |this: &mut Self, (hosts, work)| {
            this.hosts.set(hosts);
            this.work.set(work);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(if self.on_hosts { &mut self.hosts } else { &mut self.work })
    }
}
