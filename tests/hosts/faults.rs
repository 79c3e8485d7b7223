//! Hosts, links and the store fail around shell jobs.

use std::collections::HashSet;
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;

use crate::desk::{UNTIL_GO, job, milliseconds, text};
use crate::proxy::{Flow, Proxy};
use crate::site::{LEASE, Link, sleep_for_leases, store};
use crate::support::{Home, PrivateServer, Running, SharedStore, wait_until};

fn ticking(home: &Home) -> String {
    job("tick", "schedule = 'every 1s'", &format!("echo $STOWDECK_RUN_KEY >> {}", home.path("ticks").display()))
}

fn ticks_on(home: &Home) {
    let before = home.read("ticks").lines().count();
    wait_until("more ticks", || home.read("ticks").lines().count() > before + 1);
}

#[track_caller]
fn nothing_ran_twice(store: &SharedStore, home: &Home) {
    let ticks = home.read("ticks");
    let runs = Vec::from_iter(ticks.lines().map(|key| key.rsplit('-').next().unwrap()));
    let times = store.rows(&format!("SELECT scheduled_for FROM runs WHERE id IN ({})", runs.join(",")));
    assert_eq!(HashSet::<&String>::from_iter(&times).len(), runs.len(), "{ticks}");
}

/// `STOWDECK_TEST_LEASE=30` runs it with real leases, and prints how soon schedules resume.
#[test]
fn each_time_fires_once_while_each_host_is_killed_or_frozen_in_turn() {
    let lease = std::env::var("STOWDECK_TEST_LEASE").map_or(LEASE, |seconds| seconds.parse().unwrap());
    let (store, names) = (SharedStore::on(SharedStore::server(), lease), ["a", "b", "c"]);
    let homes = names.map(|name| store.host(name));
    homes[0].apply(&ticking(&homes[0]));
    let (mut agents, mut killed) = (homes.each_ref().map(Home::agent), HashSet::new());
    let leading = || {
        let leader = homes[0].leader();
        names.iter().position(|name| *name == leader).unwrap()
    };
    for round in 0..3 {
        ticks_on(&homes[0]);
        let (leader, since) = (leading(), Instant::now());
        let victim =
            if killed.contains(&leader) { (0..3).find(|host| !killed.contains(host)).unwrap() } else { leader };
        killed.insert(victim);
        agents[victim].signal(Signal::KILL);
        wait_until("another leader", || leading() != victim);
        ticks_on(&homes[0]);
        println!(
            "round {round}: killed {}; ticking again after {:.1?}",
            if victim == leader { "the leader" } else { "an agent" },
            since.elapsed()
        );
        agents[victim] = homes[victim].agent();
    }
    let frozen = leading();
    agents[frozen].signal(Signal::STOP);
    wait_until("another leader", || leading() != frozen);
    ticks_on(&homes[0]);
    agents[frozen].signal(Signal::CONT);
    ticks_on(&homes[0]);
    assert_ne!(leading(), frozen);
    nothing_ran_twice(&store, &homes[0]);
}

#[test]
fn runs_outlive_their_agent() {
    let store = store();
    let [a, b] = ["a", "b"].map(|name| store.host(name));
    a.listen();
    a.apply(&job("long", "run_on = ['b']", UNTIL_GO));
    let (_leader, agent) = (a.agent(), b.agent());
    let run = a.trigger("long");
    a.reaches(run, "running");
    drop(agent);
    a.alerted("the host b is silent");
    a.run("doctor").exits(1).says("host b");
    a.run("hosts takeover b").exits(1).says("still at work");
    sleep_for_leases(1);
    assert_eq!(a.show(run)["status"], "running");
    b.write("go", "");
    a.reaches(run, "succeeded");
}

#[test]
fn a_command_on_a_host_that_is_cut_off_is_lost_and_never_overlapped_and_its_result_lands() {
    let store = store();
    let (a, link) = (store.host("a"), Link::to(&store));
    let b = link.host(&store, "b --tag far");
    a.listen();
    let _agents = [a.agent(), b.agent()];
    a.apply(
        &["first", "second"]
            .map(|name| job(name, "run_on = ['far']\nrestart_lost = true", &format!("echo 1 >> began; {UNTIL_GO}")))
            .concat(),
    );
    let runs = ["first", "second"].map(|name| a.trigger(name));
    let pids = runs.map(|run| a.reaches(run, "running")["pid"].clone());
    b.numbers("began", 2);
    link.cut();
    runs.iter().for_each(|run| assert!(text(&a.reaches(*run, "lost")["reason"]).contains("host b")));
    a.alerted("first was lost");
    a.run("run first").exits(1).says("may still be running");

    // One process waits with its result, and the other leaves it in the home.
    b.write("go", "");
    wait_until("the result", || b.read(&format!("home/claims/{}", runs[1])).contains("succeeded"));
    crate::desk::signal(&pids[1], Signal::KILL);
    link.mend();
    runs.iter().for_each(|run| drop(a.once(*run, "the late result", |run| run["status"] == "succeeded")));
    assert_eq!(b.read("began"), "1\n1\n");
    assert_eq!(
        store.rows("SELECT status, sum(runs) FROM tallies GROUP BY 1 ORDER BY 1"),
        ["lost|0", "skipped|1", "succeeded|2"]
    );
}

#[test]
fn a_lost_command_holds_its_job_until_its_host_returns_or_is_given_up() {
    let store = store();
    let [a, b] = ["a --slots 1", "b"].map(|name| store.host(name));
    let jobs = ["kept", "given_up"];
    a.apply(&jobs.map(|name| job(name, "run_on = ['b']\ntakeover_after = '1s'", UNTIL_GO)).concat());
    let _leader = a.agent();
    for name in jobs {
        let (agent, run) = (b.agent(), a.trigger(name));
        a.reaches(run, "running");
        a.dies(agent, run);
        a.reaches(run, "lost");
        wait_until("its silence", || a.host("b")["state"] == "silent");
        assert_eq!(a.host("b")["lost_runs"][0], run);
        a.run("hosts rm b").exits(1).says("unfinished work");
        let _agent = if name == "kept" { Some(b.agent()) } else { a.run("hosts takeover b").exits(0).code.and(None) };
        wait_until("the release", || a.host("b")["lost_runs"][0].is_null());
    }
    b.write("go", "");
}

#[test]
fn a_run_whose_claim_gets_no_answer_runs_once() {
    let store = store();
    let (a, link) = (store.host("a --slots 0"), Link::to(&store));
    let b = link.host(&store, "b");
    a.apply(&job("once", "", "echo 1 >> ran"));
    // The link stalls while an update waits here, and is cut once that has committed.
    store.rows(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN new; END $$",
    );
    let _agent = b.agent();
    for (nth, column) in ["pulled", "claim"].into_iter().enumerate() {
        let mut gate = store.session("dba");
        gate.rows(&format!(
            "CREATE TRIGGER gate BEFORE UPDATE ON runs FOR EACH ROW WHEN (new.pulled = 1 AND old.{column} IS DISTINCT FROM new.{column})
             EXECUTE FUNCTION gate(); SELECT pg_advisory_lock(7)"
        ));
        let run = a.trigger("once");
        wait_until("the update", || gate.rows("SELECT 1 FROM pg_locks WHERE objid = 7 AND NOT granted").len() == 1);
        link.0.stall(Flow::Replies);
        gate.rows("SELECT pg_advisory_unlock(7)");
        let committed = format!("SELECT 1 FROM runs WHERE id = {run} AND coalesce({column}::text, '0') <> '0'");
        wait_until("its commit", || gate.rows(&committed).len() == 1);
        link.0.cut();
        a.reaches(run, "succeeded");
        assert_eq!(b.read("ran").lines().count(), nth + 1);
        gate.rows("DROP TRIGGER gate ON runs");
    }
}

#[test]
fn a_promoted_standby_that_lagged_raises_an_alert_and_repeats_no_run() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let store = SharedStore::on(primary.server, LEASE);
    let (link, feed) = (Link::to(&store), Proxy::to(primary.server.port));
    let standby = PrivateServer::start("standby", &[&feed.port.to_string()], &[]);
    let [a, b] = ["a", "b"].map(|name| link.host(&store, name));
    a.listen();
    a.apply(&[ticking(&a), job("long", "run_on = ['b']", &format!("echo 1 >> began; {UNTIL_GO}"))].concat());
    let _agents = [a.agent(), b.agent()];
    let promoted = SharedStore { server: standby.server, ..store.clone() };
    wait_until("the standby", || {
        promoted.session("dba").try_rows("SELECT 1 FROM hosts WHERE agent_pid > 0").is_ok_and(|rows| rows.len() == 2)
    });
    feed.lead_to(1);
    let long = a.trigger("long");
    b.numbers("began", 1);
    ticks_on(&a);
    primary.kill();
    standby.server.execute("SELECT pg_promote()");
    link.0.lead_to(standby.server.port);

    a.alerted("the store has lost commits");
    ticks_on(&a);
    a.once(long, "the long run", |run| run["job"] == "long" && run["status"] == "running");
    a.run("run long").exits(1).says("overlap");
    b.write("go", "");
    a.reaches(long, "succeeded");
    assert_eq!(b.read("began"), "1\n");
    nothing_ran_twice(&promoted, &a);
}

#[test]
fn a_host_whose_clock_is_off_goes_by_the_stores() {
    let store = store();
    let [a, b] = ["a", "b --slots 0"].map(|name| store.host(name));
    let library = a.path("shifted_clock.so");
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "tests/guards/shifted_clock.c", "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    let mut daemon = a.command("daemon");
    daemon.env("LD_PRELOAD", library).env("CLOCK_SHIFT_DAYS", "1");
    b.apply(&[ticking(&a), job("daily", "schedule = 'every 1d'\nenabled = true", "true")].concat());
    let _agent = b.as_agent(Running::start(daemon));
    ticks_on(&a);
    let tomorrow = jiff::Timestamp::now().as_millisecond() + 3_600_000;
    assert!(b.runs().iter().all(|run| run["job"] == "tick" && milliseconds(&run["queued_at"]) < tomorrow));
    assert!(milliseconds(&b.wait_for_run("a start", |run| run["status"] == "succeeded")["started_at"]) < tomorrow);
}
