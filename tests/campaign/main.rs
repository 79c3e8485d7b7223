//! The fault campaign: archives and restores under a writer, while runs, servers and links fail.
//!
//! `STOWDECK_TEST_FAULTS` sets how many faults, and `STOWDECK_TEST_SEED` their order and the writer's choices.
//! `STOWDECK_TEST_SOURCE=mysql` makes the source MySQL 8.4, and `STOWDECK_TEST_POOLED` puts PgBouncer before PostgreSQL.
//! The timing of threads is not seeded, so a seed gives a like campaign and not the very same one.

mod faults;
mod hosts;
mod keyless;
mod oracle;
pub mod proxy;
#[path = "../support/mod.rs"]
pub mod support;
mod writer;

use std::collections::{BTreeMap, HashSet};

use faults::{Fault, Rig, has_ended};
use oracle::Reports;
use support::{Database, Home};
use writer::Writer;

/// A run may fail to start right after a fault, but not for long.
const MOST_FAILURES_IN_A_ROW: u32 = 10;

#[derive(Default)]
struct Tally {
    faults: BTreeMap<Fault, usize>,
    runs: usize,
    rows_moved: u64,
    rows_judged: usize,
    in_doubt: usize,
}

/// A kind of table.
struct Shape {
    tables: fn() -> String,
    archive: &'static str,
    write: writer::Write,
    judge: fn(&Database, &Database, &Reports) -> oracle::Verdict,
}

const KEYED: Shape =
    Shape { tables: writer::tables, archive: writer::ARCHIVE, write: writer::write, judge: oracle::judge };
const KEYLESS: Shape = Shape {
    tables: keyless::tables,
    archive: "CREATE TABLE t (id INT, due INT, note VARCHAR(40)); CREATE INDEX by_id ON t (id)",
    write: keyless::write,
    judge: keyless::judge,
};

struct Campaign {
    shape: Shape,
    rig: Rig,
    deck: Vec<Fault>,
    faults_to_go: usize,
    tally: Tally,
}

impl Campaign {
    /// The place in the deck of the next fault. A restore never withdraws, so that stage waits for an archive.
    fn next_fault(&mut self) -> Option<usize> {
        if self.deck.is_empty() {
            self.deck = Fault::deck(&mut self.rig.rng);
        }
        let possible = |fault: &Fault| !(self.rig.restoring && *fault == Fault::KillAt("withdrawing"));
        self.deck.iter().position(possible).filter(|_| self.faults_to_go > 0)
    }

    /// Runs the move, and runs it again after each fault that ends it, until it gets to its end.
    fn move_under_faults(&mut self, home: &Home, line: &str) {
        let (start, mut failures) = (|| home.start(&format!("{line} --batch-rows 20 --statement-timeout 1s")), 0);
        loop {
            let mut run = start();
            while let Some(place) = self.next_fault().filter(|_| !has_ended(&mut run)) {
                if self.rig.inflict(self.deck[place], home, &mut run, start) {
                    *self.tally.faults.entry(self.deck.remove(place)).or_default() += 1;
                    self.faults_to_go -= 1;
                }
            }
            let outcome = run.finish();
            match outcome.code {
                Some(0 | 3) => return,
                None | Some(4) => failures = 0,
                _ => {
                    println!("{}", outcome.err.lines().last().unwrap_or_default());
                    failures += 1;
                    assert!(outcome.code == Some(1) && failures < MOST_FAILURES_IN_A_ROW, "{outcome:?}");
                }
            }
        }
    }

    /// Archives a new table and restores it, and has the oracle judge after each.
    fn round(&mut self) {
        let [source, dest] = self.rig.servers.each_ref().map(|private| private.server);
        let (home, source, dest) =
            (Home::default(), source.database(&(self.shape.tables)()), dest.database(self.shape.archive));
        let through_proxy = |database: &Database, side: usize| {
            let server = support::Server { port: self.rig.proxies[side].port, ..database.server };
            Database { server, ..database.clone() }.url()
        };
        // Under this writer a run eases off at once, and its batches then never overlap.
        let ease_off = if self.rig.rng.u8(..4) == 0 { "20s" } else { "0" };
        let flags = format!(
            "--source {} --dest {} --table t --where due=1 --ease-off {ease_off} --yes",
            through_proxy(&source, 0),
            through_proxy(&dest, 1)
        );
        let (mut reports, mut runs_read, mut in_doubt) = (Reports::default(), 0, HashSet::new());
        for (verb, emptied) in [("archive", &source), ("restore", &dest)] {
            self.rig.restoring = verb == "restore";
            let writer = Writer::start(source.clone(), emptied.clone(), self.rig.rng.fork(), self.shape.write);
            self.move_under_faults(&home, &format!("{verb} {flags}"));
            writer.stop();

            let mut last_reports = Reports::default();
            last_reports.add(&home.run(&format!("{verb} {flags} --json")).json()["left"]);
            let remaining = emptied.rows("SELECT id FROM t WHERE due = 1");
            assert!(
                remaining.iter().all(|id| last_reports.mention(id)),
                "a quiet run left rows unreported: {remaining:?}"
            );
            let runs = home.runs();
            for run in &runs[..runs.len() - runs_read] {
                reports.add(&home.run(&format!("left {} --json", run["id"])).exits(0).json());
                self.tally.runs += 1;
            }
            runs_read = runs.len();
            let verdict = (self.shape.judge)(&source, &dest, &reports);
            self.tally.rows_judged += verdict.rows;
            in_doubt.extend(verdict.in_doubt);
            if !self.rig.restoring {
                self.tally.rows_moved += dest.count("t") * 2;
            } else {
                self.tally.rows_moved -= dest.count("t");
            }
        }
        self.tally.in_doubt += in_doubt.len();
    }
}

#[test]
fn mariadb_no_fault_loses_a_row() {
    campaign(&std::env::var("STOWDECK_TEST_SOURCE").unwrap_or("mariadb".to_owned()), KEYED);
}

#[test]
fn lazily_flushing_mariadb_loses_no_row() {
    campaign("lazy", KEYED);
}

#[test]
fn postgres_no_fault_loses_a_row() {
    campaign(if std::env::var("STOWDECK_TEST_POOLED").is_ok() { "pgbouncer" } else { "postgres" }, KEYED);
}

#[test]
fn keyless_rows_on_mariadb_keep_their_number() {
    campaign("mariadb", KEYLESS);
}

#[test]
fn keyless_rows_on_postgres_keep_their_number() {
    campaign("postgres", KEYLESS);
}

fn campaign(source: &str, shape: Shape) {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rig = Rig::new(setting("STOWDECK_TEST_SEED", 1), source);
    let deck = Fault::deck(&mut rig.rng);
    let faults = setting("STOWDECK_TEST_FAULTS", deck.len() as u64) as usize;
    let mut campaign = Campaign { shape, rig, deck, faults_to_go: faults, tally: Tally::default() };
    while campaign.faults_to_go > 0 {
        campaign.round();
        println!("{} of {faults} faults, {} in doubt", faults - campaign.faults_to_go, campaign.tally.in_doubt);
    }
    let Tally { faults, runs, rows_moved, rows_judged, in_doubt } = campaign.tally;
    faults.iter().for_each(|(fault, count)| println!("{count:5} {fault:?}"));
    println!("{runs} runs, {rows_moved} rows moved, {rows_judged} judged, none lost or damaged, {in_doubt} in doubt");
    assert!(in_doubt as u64 * 25 < rows_moved, "rows in doubt are not rare");
}
