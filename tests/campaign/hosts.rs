//! The campaign on two hosts of a shared store: hosts die, return or are taken over, and the store goes away.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::faults::{BATCH_STAGES, at, kill};
use crate::oracle::{self, Reports};
use crate::support::{Database, Home, PrivateServer, Server, SharedStore, wait_for};
use crate::writer::{self, Writer};

const LEASE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    HostReturns,
    HostIsTakenOver,
    StoreRestarts,
    StoreIsDown,
}

const DECK: [Fault; 4] = [Fault::HostReturns, Fault::HostIsTakenOver, Fault::StoreRestarts, Fault::StoreIsDown];

struct Campaign {
    store_server: PrivateServer,
    hosts: [Home; 2],
    rng: Rng,
    dealt: usize,
    faults: usize,
}

impl Campaign {
    fn move_under_faults(&mut self, line: &str, sides: [&Database; 2], reports: &mut Reports) {
        let (mut host, mut takeover, mut failures) = (self.rng.usize(..2), "", 0);
        loop {
            let home = &self.hosts[host];
            let mut run = home.start(&format!("{line} --batch-rows 20 {takeover}"));
            while self.dealt < self.faults && at(home, &mut run, "read", |_| {}) {
                let (fault, stage) = (DECK[self.dealt % DECK.len()], self.rng.choice(BATCH_STAGES).unwrap());
                let inflict = |run: &mut _| match fault {
                    Fault::HostReturns | Fault::HostIsTakenOver => kill(run),
                    Fault::StoreRestarts => self.store_server.restart(),
                    Fault::StoreIsDown => self.store_server.kill(),
                };
                if !at(home, &mut run, stage, inflict) {
                    break;
                }
                (self.dealt, takeover) = (self.dealt + 1, "");
                if fault == Fault::StoreIsDown {
                    sleep(LEASE * 2);
                    self.store_server.restart();
                } else if fault == Fault::HostIsTakenOver {
                    (host, takeover) = (1 - host, "--takeover");
                    sleep(LEASE);
                    let [in_source, in_dest] = sides.map(|side| side.rows("SELECT id FROM t"));
                    reports.add_takeover(in_dest.into_iter().filter(|id| in_source.contains(id)));
                }
            }
            let outcome = run.finish();
            match outcome.code {
                Some(0 | 3) => return,
                None => failures = 0,
                _ => {
                    failures += 1;
                    assert!(failures < 10, "{outcome:?}");
                    sleep(LEASE / 4);
                }
            }
        }
    }
}

#[test]
fn postgres_hosts_and_their_store_fail_and_no_row_is_lost() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let store_server = PrivateServer::start("postgres", &[], &[]);
    let store = SharedStore::on(store_server.server, LEASE.as_secs() as u32);
    let (rng, faults) = (Rng::with_seed(setting("STOWDECK_TEST_SEED", 1)), setting("STOWDECK_TEST_FAULTS", 8) as usize);
    let mut campaign = Campaign { store_server, hosts: ["a", "b"].map(|name| store.host(name)), rng, dealt: 0, faults };
    let (mut runs_read, mut judged, mut on_both_sides) = (0, 0, 0);
    while campaign.dealt < faults {
        let [source, dest] = Server::postgres();
        let (source, dest) = (source.database(&writer::tables()), dest.database(writer::ARCHIVE));
        let flags =
            format!("--source {} --dest {} --table t --where due=1 --ease-off 0 --yes", source.url(), dest.url());
        let mut reports = Reports::default();
        for (verb, emptied) in [("archive", &source), ("restore", &dest)] {
            let writer = Writer::start(source.clone(), emptied.clone(), campaign.rng.fork(), writer::write);
            campaign.move_under_faults(&format!("{verb} {flags}"), [&source, &dest], &mut reports);
            writer.stop();
            let home = &campaign.hosts[0];
            wait_for("a quiet run", || home.run(&format!("{verb} {flags}")).code.filter(|code| [0, 3].contains(code)));
            let runs = home.runs();
            for run in &runs[..runs.len() - runs_read] {
                reports.add(&home.run(&format!("left {} --json", run["id"])).exits(0).json());
            }
            runs_read = runs.len();
            let verdict = oracle::judge(&source, &dest, &reports);
            (judged, on_both_sides) = (judged + verdict.rows, on_both_sides + verdict.in_doubt.len());
        }
    }
    println!(
        "{faults} faults, {runs_read} runs, {judged} rows judged, none lost or damaged, {on_both_sides} on both sides"
    );
}
