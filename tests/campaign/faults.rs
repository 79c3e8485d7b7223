//! The faults, and how each is done to a live run.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::proxy::{Flow, Proxy};
use crate::support::{Home, PrivateServer, Running, wait_until};

pub const BATCH_STAGES: [&str; 9] =
    ["read", "journaled", "inserted", "committed", "written", "verified", "locked", "marked", "deleted"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Source,
    Dest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillAt(&'static str),
    KillAtRandom,
    Terminate,
    KillServer(Side),
    Cut(Side),
    /// The links go silent, and deliver what they held back once the run has reconnected.
    Stall(Side),
    /// A COMMIT goes through, and the link breaks before its answer.
    LoseAnswer(Side),
}

impl Fault {
    /// One of each, and some more at random times.
    pub fn deck(rng: &mut Rng) -> Vec<Self> {
        let stages = BATCH_STAGES.into_iter().chain(["withdrawing", "recovering"]);
        let mut deck: Vec<Self> = stages.map(Self::KillAt).collect();
        deck.extend([Self::KillAtRandom, Self::KillAtRandom, Self::KillAtRandom, Self::Terminate]);
        for side in [Side::Source, Side::Dest] {
            deck.extend([Self::KillServer(side), Self::Cut(side), Self::Stall(side), Self::LoseAnswer(side)]);
        }
        rng.shuffle(&mut deck);
        deck
    }
}

pub struct Rig {
    pub servers: [PrivateServer; 2],
    pub proxies: [Proxy; 2],
    _poolers: Option<[PrivateServer; 2]>,
    pub rng: Rng,
    pub restoring: bool,
}

pub fn has_ended(run: &mut Running) -> bool {
    run.child.try_wait().unwrap().is_some()
}

/// Does `act` while the run waits at `stage`. False if the run ends without getting there.
pub fn at(home: &Home, run: &mut Running, stage: &str, act: impl FnOnce(&mut Running)) -> bool {
    home.hold(stage);
    wait_until(stage, || home.reached(stage) || has_ended(run));
    let live = !has_ended(run);
    if live {
        act(run);
    }
    home.release(stage);
    live
}

pub fn kill(run: &mut Running) {
    run.signal(Signal::KILL);
    run.child.wait().unwrap();
}

impl Rig {
    /// `source` is `mariadb`, `mysql`, `postgres`, `pgbouncer` for PostgreSQL behind that, or `lazy` for a MariaDB that
    /// flushes once a second. It still writes at each commit, so the oracle's own commits outlive a kill.
    pub fn new(seed: u64, source: &str) -> Self {
        let (kinds, memory) = match source {
            "postgres" | "pgbouncer" => (["postgres"; 2], "--shared-buffers=32MB"),
            "lazy" => (["mariadb"; 2], "--innodb-buffer-pool-size=32M"),
            _ => ([source, "mariadb"], "--innodb-buffer-pool-size=32M"),
        };
        let lazily = Vec::from_iter((source == "lazy").then_some("--innodb-flush-log-at-trx-commit=2"));
        let options = [[&[memory], &lazily[..]].concat(), vec![memory]];
        let start = |side: usize| PrivateServer::start(kinds[side], &options[side], &[]);
        let servers = std::thread::scope(|scope| {
            [0, 1].map(|side| scope.spawn(move || start(side))).map(|up| up.join().unwrap())
        });
        let pooler = |up: &PrivateServer| PrivateServer::start(source, &[&up.server.port.to_string()], &[]);
        let poolers = (source == "pgbouncer").then(|| servers.each_ref().map(pooler));
        Self {
            proxies: poolers.as_ref().unwrap_or(&servers).each_ref().map(|up| Proxy::to(up.server.port)),
            _poolers: poolers,
            servers,
            rng: Rng::with_seed(seed),
            restoring: false,
        }
    }

    /// Lets the run go on for a random time. False if it ends meanwhile.
    fn let_run(&mut self, run: &mut Running, milliseconds: u64) -> bool {
        sleep(Duration::from_millis(self.rng.u64(..milliseconds)));
        !has_ended(run)
    }

    /// Whether the fault met a live run. `again` starts another run of the same move.
    pub fn inflict(&mut self, fault: Fault, home: &Home, run: &mut Running, again: impl Fn() -> Running) -> bool {
        let moving = fault == Fault::KillAtRandom || at(home, run, "read", |_| {});
        if !moving || !self.let_run(run, if fault == Fault::KillAtRandom { 300 } else { 60 }) {
            return false;
        }
        match fault {
            Fault::KillAt("recovering") => {
                if !at(home, run, "written", kill) {
                    return false;
                }
                home.hold("recovering");
                *run = again();
                return at(home, run, "recovering", kill);
            }
            Fault::KillAt(stage) => return at(home, run, stage, kill),
            Fault::KillAtRandom => kill(run),
            Fault::Terminate => {
                run.signal(Signal::TERM);
                run.child.wait().unwrap();
            }
            Fault::KillServer(side) => self.servers[side as usize].restart(),
            Fault::Cut(side) => self.proxies[side as usize].cut(),
            Fault::Stall(side) => {
                let (stage, flow) =
                    (self.rng.choice(BATCH_STAGES).unwrap(), [Flow::Requests, Flow::Replies][self.rng.usize(..2)]);
                let proxy = &self.proxies[side as usize];
                let links = proxy.links_opened();
                if !at(home, run, stage, |_| proxy.stall(flow)) {
                    return false;
                }
                wait_until("a reconnect", || proxy.links_opened() > links || has_ended(run));
                self.let_run(run, 200);
                self.proxies[side as usize].resume();
            }
            Fault::LoseAnswer(side) => {
                let stage = if (side == Side::Source) != self.restoring { "marked" } else { "inserted" };
                if !at(home, run, stage, |_| self.proxies[side as usize].stall(Flow::Replies)) {
                    return false;
                }
                self.let_run(run, 100);
                self.proxies[side as usize].cut();
            }
        }
        true
    }
}
