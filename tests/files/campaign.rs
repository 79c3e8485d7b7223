//! The fault campaign for files: archives and restores under a writer, while runs, servers and links fail.
//! DuckDB reads the files for the oracle. `STOWDECK_TEST_FAULTS` and `STOWDECK_TEST_SEED` are as for tables.

use std::collections::{BTreeMap, HashSet};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::archive::Archive;
use crate::bucket::{Bucket, PrivateS3};
use crate::faults::{Fault, Side, at, has_ended, kill};
use crate::oracle::{self, Reports};
use crate::proxy::{Flow, Proxy};
use crate::scene::Ends;
use crate::support::{PrivateServer, Running, wait_until};
use crate::writer::{self, Writer};

const STAGES: [&str; 9] =
    ["read", "journaled", "written", "verified", "marked", "publishing", "unlisted", "listed", "published"];
const ARCHIVE_STAGES: [&str; 3] = ["locked", "deleted", "withdrawing"];
const MOST_FAILURES_IN_A_ROW: u32 = 10;

struct Campaign {
    source: PrivateServer,
    s3: Option<PrivateS3>,
    /// To the source, and to the bucket if there is one.
    proxies: Vec<Proxy>,
    rng: Rng,
    /// The faults still to do to an archive, and to a restore.
    decks: [Vec<Fault>; 2],
    done: BTreeMap<Fault, usize>,
}

impl Campaign {
    fn deck(&mut self, restoring: bool) -> Vec<Fault> {
        let own = if restoring { &["inserted"][..] } else { &ARCHIVE_STAGES };
        let mut deck: Vec<Fault> =
            STAGES.iter().chain(own).chain(&["recovering"]).copied().map(Fault::KillAt).collect();
        deck.extend([Fault::KillAtRandom, Fault::Terminate, Fault::LoseAnswer(Side::Source)]);
        for side in [Side::Source, Side::Dest].into_iter().take(self.proxies.len()) {
            deck.extend([Fault::KillServer(side), Fault::Cut(side), Fault::Stall(side)]);
        }
        self.rng.shuffle(&mut deck);
        deck
    }

    /// Whether the fault met a live run.
    fn inflict(&mut self, fault: Fault, archive: &Archive, run: &mut Running, line: &str) -> bool {
        let home = &archive.home;
        if fault != Fault::KillAtRandom && !at(home, run, "read", |_| {}) {
            return false;
        }
        sleep(Duration::from_millis(self.rng.u64(..if fault == Fault::KillAtRandom { 300 } else { 40 })));
        match fault {
            _ if has_ended(run) => return false,
            Fault::KillAt("recovering") => {
                if !at(home, run, "written", kill) {
                    return false;
                }
                home.hold("recovering");
                *run = home.start(line);
                return at(home, run, "recovering", kill);
            }
            Fault::KillAt(stage) => return at(home, run, stage, kill),
            Fault::KillAtRandom => kill(run),
            Fault::Terminate => {
                run.signal(Signal::TERM);
                run.child.wait().unwrap();
            }
            Fault::KillServer(Side::Source) => self.source.restart(),
            Fault::KillServer(Side::Dest) => self.s3.as_mut().unwrap().restart(),
            Fault::Cut(side) => self.proxies[side as usize].cut(),
            Fault::Stall(side) => {
                let (stage, flow) =
                    (self.rng.choice(STAGES).unwrap(), [Flow::Requests, Flow::Replies][self.rng.usize(..2)]);
                let proxy = &self.proxies[side as usize];
                let links = proxy.links_opened();
                if !at(home, run, stage, |_| proxy.stall(flow)) {
                    return false;
                }
                wait_until("a new link", || proxy.links_opened() > links || has_ended(run));
                sleep(Duration::from_millis(self.rng.u64(..400)));
                proxy.resume();
            }
            Fault::LoseAnswer(_) => {
                let stage = if line.starts_with("restore") { "inserted" } else { "marked" };
                if !at(home, run, stage, |_| self.proxies[0].stall(Flow::Replies)) {
                    return false;
                }
                sleep(Duration::from_millis(self.rng.u64(..100)));
                self.proxies[0].cut();
            }
        }
        true
    }

    /// Runs the move, and again after each fault that ends it, until it gets to its end.
    fn move_under_faults(&mut self, archive: &Archive, phase: usize, line: &str) {
        let mut failures = 0;
        loop {
            let mut run = archive.home.start(line);
            while let Some(fault) = self.decks[phase].last().copied().filter(|_| !has_ended(&mut run)) {
                if self.inflict(fault, archive, &mut run, line) {
                    *self.done.entry(fault).or_default() += 1;
                    self.decks[phase].pop();
                }
            }
            let outcome = run.finish();
            match outcome.code {
                Some(0 | 3) => return,
                None | Some(4) => failures = 0,
                code => {
                    println!("{}", outcome.err.lines().last().unwrap_or_default());
                    failures += 1;
                    assert!(code == Some(1) && failures < MOST_FAILURES_IN_A_ROW, "{outcome:?}");
                }
            }
        }
    }

    /// Returns the rows judged, and those in doubt.
    fn round(&mut self) -> [usize; 2] {
        let bucket = self.s3.as_ref().map(|s3| Bucket::on(s3.port));
        let mut archive = Archive::of(Ends(Some([self.source.server; 2])).scene(&writer::tables()), bucket);
        let ports = [Some(self.source.server.port), self.s3.as_ref().map(|s3| s3.port)];
        for ((url, port), proxy) in archive.urls.iter_mut().zip(ports.into_iter().flatten()).zip(&self.proxies) {
            *url = url.replace(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", proxy.port));
        }
        let (mut reports, mut runs_read, mut judged, mut in_doubt) = (Reports::default(), 0, 0, HashSet::new());
        for (phase, (verb, flags)) in [("archive", "--file-rows 100"), ("restore", "")].into_iter().enumerate() {
            let source = archive.source.database().clone();
            let writer = Writer::start(source.clone(), source.clone(), self.rng.fork(), crate::writer::write);
            let line = archive
                .line(verb, &format!("--where due=1 --batch-rows 20 --statement-timeout 1s --ease-off 0 {flags}"));
            self.move_under_faults(&archive, phase, &line);
            writer.stop();
            let mut last_reports = Reports::default();
            last_reports.add(&archive.home.run(&archive.line(verb, "--where due=1")).json()["left"]);
            let due = "SELECT id FROM t WHERE due = 1";
            let remaining =
                if phase == 0 { source.rows(due) } else { archive.query("t", &due.replace(" t ", " files ")) };
            assert!(
                remaining.iter().all(|id| last_reports.mention(id)),
                "a quiet run left rows unreported: {remaining:?}"
            );
            let runs = archive.home.runs();
            for run in &runs[..runs.len() - std::mem::replace(&mut runs_read, runs.len())] {
                reports.add(&archive.home.run(&format!("left {} --json", run["id"])).exits(0).json());
            }
            let verdict = judge(&archive, &reports, phase == 0);
            judged += verdict.rows;
            in_doubt.extend(verdict.in_doubt);
        }
        [judged, in_doubt.len()]
    }
}

/// Gives the oracle the files' rows as a table. A row may be filed twice only if the manifest lists it as in doubt.
fn judge(archive: &Archive, reports: &Reports, has_only_archived: bool) -> oracle::Verdict {
    let (source, listed) = (archive.source.database(), archive.in_doubt());
    let is_listed = |id: &String| listed.contains(&format!("id={id}"));
    let twice = archive.query("t", "SELECT min(id) FROM files GROUP BY birth HAVING count(*) > 1");
    assert!(twice.iter().all(is_listed), "filed twice: {twice:?}, in doubt: {listed:?}");
    let rows =
        archive.query("t", "SELECT format('({}, {}, {}, {}, x''{}'')', id, birth, due, amount, hex(note)) FROM files");
    let dest = source.server.database(&format!("CREATE TABLE filed AS SELECT * FROM {}.t LIMIT 0", source.name));
    if !rows.is_empty() {
        dest.execute(&format!("INSERT INTO filed VALUES {}", rows.join(",")));
    }
    // MariaDB's CREATE TABLE … IGNORE SELECT can drop another row along with a duplicate, so the copies are ranked.
    dest.execute(&format!(
        "CREATE TABLE t (KEY (birth)) SELECT * FROM (SELECT filed.*, ROW_NUMBER() OVER (PARTITION BY birth
            ORDER BY (filed.due, filed.amount, filed.note) <=> (truth.due, truth.amount, truth.note) DESC) AS place
         FROM filed LEFT JOIN {}.truth USING (birth)) ranked WHERE place = 1",
        source.name
    ));
    let on_both_sides = dest.rows(&format!("SELECT t.id FROM t JOIN {}.t AS live USING (birth)", source.name));
    assert!(
        !has_only_archived || on_both_sides.iter().all(is_listed),
        "{on_both_sides:?} did not leave; in doubt: {listed:?}"
    );
    // A stalled write may land in a staging folder after its run has ended.
    let checked = archive.verify("");
    assert!(checked.err.contains("has no manifest") || !checked.exits(0).err.contains("interrupted"));
    oracle::judge(source, &dest, reports)
}

fn no_fault_loses_a_row(s3: Option<PrivateS3>) {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let source = PrivateServer::start("mariadb", &["--innodb-buffer-pool-size=32M"], &[]);
    let proxies = [source.server.port].into_iter().chain(s3.as_ref().map(|s3| s3.port)).map(Proxy::to).collect();
    let rng = Rng::with_seed(setting("STOWDECK_TEST_SEED", 1));
    let mut campaign = Campaign { source, s3, proxies, rng, decks: Default::default(), done: BTreeMap::new() };
    let [mut judged, mut in_doubt] = [0, 0];
    while campaign.done.values().sum::<usize>() < setting("STOWDECK_TEST_FAULTS", 1) as usize {
        campaign.decks = [false, true].map(|restoring| campaign.deck(restoring));
        while campaign.decks.iter().any(|deck| !deck.is_empty()) {
            let [rows, doubts] = campaign.round();
            (judged, in_doubt) = (judged + rows, in_doubt + doubts);
        }
    }
    campaign.done.iter().for_each(|(fault, count)| println!("{count:5} {fault:?}"));
    let faults: usize = campaign.done.values().sum();
    println!("{faults} faults, {judged} rows judged, none lost or damaged, {in_doubt} in doubt");
    assert!(in_doubt * 25 < judged, "rows in doubt are not rare");
}

#[test]
fn mariadb_no_fault_loses_a_row_in_a_folder() {
    no_fault_loses_a_row(None);
}

#[test]
fn mariadb_no_fault_loses_a_row_in_a_bucket() {
    no_fault_loses_a_row(Some(PrivateS3::start()));
}
