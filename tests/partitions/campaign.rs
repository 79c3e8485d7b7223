//! The fault campaign for whole partitions: each fault at each stage, under a writer that sends late inserts and updates.
//!
//! Each write records in `truth`, in its own transaction, what the row now is.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use crate::scene::{Ends, Scene};
use crate::support::{PrivateServer, Session, wait_until};
use crate::{KEY, WHOLE, asides, months};

const STAGES: [&str; 7] = ["prepared", "set_aside", "committed", "verified", "passed", "copied", "dropped"];

#[derive(Debug, Clone, Copy)]
enum Fault {
    Stowdeck,
    Source,
    /// The run dies too, so the next finds what the server's own recovery has left.
    SourceAndStowdeck,
    Dest,
}

fn write(session: &mut Session, nth: u32) -> Result<(), String> {
    let id = nth * 7 % 30 + 1;
    let statements = match nth % 2 {
        0 => vec![
            format!("INSERT INTO t VALUES ({}, '2020-0{}-20', 0)", 100 + nth, nth % 3 + 1),
            format!("INSERT INTO truth VALUES ({}, 0)", 100 + nth),
        ],
        _ => vec![
            format!("UPDATE t SET v = v + 1 WHERE id = {id}"),
            format!("UPDATE truth SET v = v + 1 WHERE id = {id} AND EXISTS (SELECT 1 FROM t WHERE id = {id})"),
        ],
    };
    session.try_rows("BEGIN")?;
    statements.iter().try_for_each(|sql| session.try_rows(sql).map(drop))?;
    session.try_rows("COMMIT").map(drop)
}

fn strike(scene: &Scene, servers: &mut [PrivateServer; 2], stage: &str, fault: Fault, writes: &AtomicU32) {
    let flags = format!("{WHOLE} --batch-rows 8");
    let run = scene.held_at(stage, "archive", &flags);
    let before = writes.load(Ordering::Relaxed);
    wait_until("late writes", || writes.load(Ordering::Relaxed) > before + 3);
    match fault {
        Fault::Source | Fault::SourceAndStowdeck => servers[0].restart(),
        Fault::Dest => servers[1].restart(),
        Fault::Stowdeck => {}
    }
    match fault {
        Fault::Stowdeck | Fault::SourceAndStowdeck => {
            scene.kill(run, stage);
            scene.archive(&flags).exits(0)
        }
        Fault::Source | Fault::Dest => scene.finish(run, stage).exits(0),
    };
}

fn campaign(kind: &str) {
    let dest_kind = if kind == "postgres" { kind } else { "mariadb" };
    let mut servers = [kind, dest_kind].map(|kind| PrivateServer::start(kind, &[], &[]));
    let ends = Ends(Some([servers[0].server, servers[1].server]));
    for (nth, stage) in STAGES.into_iter().enumerate() {
        // Each restart takes seconds, so the long campaign alone has every fault at every stage.
        let faults = match std::env::var_os("STOWDECK_TEST_FAULTS") {
            Some(_) => vec![Fault::Stowdeck, Fault::Source, Fault::SourceAndStowdeck, Fault::Dest],
            None if stage == "committed" => vec![Fault::Stowdeck, Fault::Source, Fault::Dest],
            None => vec![Fault::Stowdeck, [Fault::Source, Fault::SourceAndStowdeck][nth % 2]],
        };
        for fault in faults {
            let truth = "CREATE TABLE truth (id INT PRIMARY KEY, v INT); INSERT INTO truth SELECT id, v FROM t";
            let scene = ends.scene(&format!("{}; {truth}", months(ends, KEY)));
            let (database, is_over, writes) = (scene.source.database(), AtomicBool::new(false), AtomicU32::new(0));
            std::thread::scope(|threads| {
                threads.spawn(|| {
                    let mut session = database.session();
                    while !is_over.load(Ordering::Relaxed) {
                        if write(&mut session, writes.fetch_add(1, Ordering::Relaxed)).is_err()
                            && session.try_rows("ROLLBACK").is_err()
                        {
                            session = Session::open(database.server);
                            let _ = session.enter(&database.name);
                        }
                        std::thread::sleep(Duration::from_millis(10));
                    }
                });
                let striking = std::panic::AssertUnwindSafe(|| strike(&scene, &mut servers, stage, fault, &writes));
                let outcome = std::panic::catch_unwind(striking);
                is_over.store(true, Ordering::Relaxed);
                assert!(outcome.is_ok(), "{fault:?} at {stage}");
            });
            let mut found = [&scene.source, &scene.dest].map(|place| place.rows("SELECT id, v FROM t")).concat();
            let mut truth = scene.source.rows("SELECT id, v FROM truth");
            found.sort_unstable();
            truth.sort_unstable();
            let [found_set, truth_set] = [&found, &truth].map(BTreeSet::from_iter);
            assert!(
                found == truth,
                "{fault:?} at {stage}: {} for {}, {:?}",
                found.len(),
                truth.len(),
                found_set.symmetric_difference(&truth_set)
            );
            assert_eq!((scene.dest.count("t WHERE id <= 30"), asides(&scene)), (30, 0), "{fault:?} at {stage}");
        }
    }
}

#[test]
fn mariadb() {
    campaign("mariadb");
}

#[test]
fn mysql84() {
    campaign("mysql");
}

#[test]
fn postgres() {
    campaign("postgres");
}
