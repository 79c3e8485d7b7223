//! Hosts and the store fail around moves.

use rustix::process::Signal;

use crate::scene::{COLUMNS, DUE, Ends, Report, Scene, numbers};
use crate::site::{LEASE, Link, sleep_for_leases, store};
use crate::support::{Home, PrivateServer, SharedStore, wait_until};

const ROWS: u64 = 60;

/// A scene in `home`, whose rows are all due.
fn scene_in(home: Home, ends: Ends) -> Scene {
    let table = format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, 1, 'a' FROM {}", numbers(ROWS as u32));
    let mut scene = ends.scene(&table);
    scene.home = home;
    scene
}

/// The job `move`, whose passwords both hosts have.
fn define(scene: &Scene, other: &Home, policies: &str) {
    let [source, dest] = &scene.urls;
    let step = format!(
        "kind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'\nwhere = 'due = 1'\nbatch_rows = 20"
    );
    for home in [&scene.home, other] {
        home.apply(&format!("[[job]]\nname = 'move'\n{policies}\n[[job.step]]\n{step}\n"));
    }
}

#[track_caller]
fn is_archived(scene: &Scene) {
    assert_eq!((scene.source.count("t"), scene.dest.count("t")), (0, ROWS));
}

#[test]
fn a_table_whose_host_died_at_any_stage_waits_for_its_return_or_a_takeover() {
    let store = SharedStore::on(SharedStore::server(), 2);
    let b = store.host("b");
    for (nth, stage) in
        ["read", "journaled", "inserted", "committed", "written", "verified", "locked", "marked", "deleted"]
            .into_iter()
            .enumerate()
    {
        let (scene, flags) = (scene_in(store.host(stage), Ends::postgres()), format!("{DUE} --batch-rows 20"));
        scene.crash_at(stage, "archive", &flags);
        let line = scene.line("archive", &flags);
        wait_until("the lease", || b.run(&line).exits(1).err.contains(&format!("is pinned to the host {stage}")));
        if nth % 2 == 0 { scene.home.run(&line) } else { b.run(&format!("{line} --takeover")) }.exits(0);
        is_archived(&scene);
        assert!(store.rows("SELECT * FROM pins").is_empty());
    }
}

fn a_job_whose_host_dies(policies: &str, remedy: impl FnOnce(&Home, &Home, i64) -> &'static str) {
    let store = store();
    let (scene, b) = (scene_in(store.host("a"), Ends::postgres()), store.host("b"));
    let a = &scene.home;
    define(&scene, &b, &format!("on_overlap = 'queue'\n{policies}"));
    b.listen();
    b.run("hosts drain b").exits(0);
    let (_leader, agent) = (b.agent(), a.agent());
    a.hold("marked");
    let first = b.trigger("move");
    wait_until("the delete", || a.reached("marked"));
    b.dies(agent, first);
    a.release("marked");
    b.run("hosts resume b").exits(0);
    let second = b.trigger("move");
    b.reaches(first, "lost");
    let host = remedy(a, &b, second);
    assert_eq!(b.reaches(second, "succeeded")["host"], host);
    is_archived(&scene);
    assert!(store.rows("SELECT * FROM pins").is_empty());
}

#[test]
fn a_job_waits_for_the_host_that_has_its_journal() {
    a_job_whose_host_dies("", |a, b, second| {
        assert!(b.alerted("the host a is silent")["detail"].as_str().unwrap().contains("hosts takeover a"));
        a.run("runs").exits(0);
        b.waits(second, "whose journal has unfinished work");
        a.run("daemon --detach").exits(0);
        "a"
    });
}

#[test]
fn a_job_goes_on_elsewhere_once_its_host_is_given_up() {
    a_job_whose_host_dies("", |_, b, _| {
        b.alerted("the host a is silent");
        b.run("hosts takeover a").exits(0).says("1 table");
        "b"
    });
}

#[test]
fn a_takeover_outlasts_a_run_that_fails() {
    let store = store();
    let (scene, b) = (scene_in(store.host("a"), Ends::postgres()), store.host("b"));
    let frozen = scene.held_at("committed", "archive", DUE);
    frozen.signal(Signal::STOP);
    wait_until("the lease", || b.run("hosts takeover a").code == Some(0));
    let line = scene.line("archive", DUE);
    b.run(&line).exits(1).says("the server ends it");
    frozen.signal(Signal::KILL);
    wait_until("the session's end", || b.run(&line).code == Some(0));
    is_archived(&scene);
    assert!(store.rows("SELECT * FROM pins").is_empty());
}

#[test]
fn rows_that_a_killed_restore_committed_are_exempt_on_every_host() {
    let store = store();
    let (scene, b) = (scene_in(store.host("a"), Ends::postgres()), store.host("b"));
    scene.archive(DUE).exits(0);
    scene.crash_at("committed", "restore", "--where 'id <= 2' --exempt 9d");
    wait_until("the takeover", || b.run(&scene.line("archive", &format!("{DUE} --takeover"))).code == Some(0));
    assert_eq!(scene.source.count("t"), 2);
}

#[test]
fn joining_keeps_the_longer_of_two_exemptions() {
    for spans in [["1h", "300d"], ["300d", "1h"]] {
        let (store, mut scene) = (store(), scene_in(Home::alone(), Ends::postgres()));
        for span in spans {
            scene.home = Home::alone();
            scene.archive(DUE).exits(0);
            scene.restore(&format!("--where 'id <= 2' --exempt {span}")).exits(0);
            scene.home.run(&store.line_to_join(&format!("h{span}"))).exits(0);
        }
        assert_eq!(store.rows("SELECT count(*) FROM exemptions WHERE until > now_ms() + 86400000"), ["2"]);
    }
}

#[test]
fn a_store_that_was_loaded_from_a_dump_gives_no_number_twice() {
    let store = store();
    let scene = scene_in(store.host("a"), Ends::postgres());
    scene.archive("--where 'id <= 3'").exits(0);
    // As a dump from before that run would leave it: a new table, and the old counter.
    store.rows(
        "ALTER TABLE runs RENAME TO former; CREATE TABLE runs (LIKE former INCLUDING ALL); SELECT setval('runs_id_seq', 1, false);
         DROP TABLE run_pieces, run_shards; CREATE TABLE run_shards (run bigint, step bigint, place bigint, body text);
         CREATE TABLE run_pieces (run bigint, name text, start bigint, body bytea, PRIMARY KEY (run, name, start))",
    );
    scene.archive("--where 'id = 5'").exits(0).moved(1);
    assert_eq!(store.rows("SELECT count(*) FROM runs WHERE id > 100000"), ["1"]);
}

#[test]
fn a_job_may_ask_to_be_taken_over() {
    a_job_whose_host_dies("takeover_after = '1s'", |_, _, _| "b");
}

#[test]
fn a_host_that_wakes_after_a_takeover_and_a_restore_changes_nothing() {
    let store = store();
    let (scene, b) = (scene_in(store.host("a"), Ends::postgres_pooled()), store.host("b"));
    let frozen = scene.held_at("verified", "archive", DUE);
    frozen.signal(Signal::STOP);
    let takeover = scene.line("archive", &format!("{DUE} --takeover"));
    b.run(&takeover).exits(1).says("another run is moving");
    wait_until("the takeover", || b.run(&takeover).code == Some(0));
    b.run(&scene.line("restore", "--where 'id <= 40'")).exits(0).moved(40);
    let before = scene.everything();
    scene.home.release("verified");
    frozen.signal(Signal::CONT);
    frozen.finish().exits(1).says("given up");
    assert_eq!(scene.everything(), before);
    assert_eq!((scene.source.count("t"), scene.dest.count("t")), (40, 20));
    scene.archive(DUE).exits(0).moved(40);
}

#[test]
fn a_move_rests_while_the_store_is_down_and_is_not_reclaimed() {
    let mut server = PrivateServer::start("postgres", &[], &[]);
    let store = SharedStore::on(server.server, LEASE);
    let (scene, b) = (scene_in(store.host("a"), Ends::postgres()), store.host("b"));
    let a = &scene.home;
    define(&scene, &b, "run_on = ['a']");
    b.listen();
    let _agents = [b.agent(), a.agent()];
    a.hold("verified");
    let run = b.trigger("move");
    wait_until("the copy", || a.reached("verified"));
    server.kill();
    b.run("hold --reason x").exits(1).says("the store is not available");
    sleep_for_leases(1);
    a.release("verified");
    sleep_for_leases(1);
    assert_eq!(scene.source.count("t"), ROWS);
    server.restart();
    b.reaches(run, "succeeded");
    is_archived(&scene);
    assert!(b.list("alert list").is_empty());
}

#[test]
fn a_move_that_was_cut_off_hears_of_a_hold_before_it_deletes_again() {
    let store = store();
    let link = Link::to(&store);
    let (scene, b) = (scene_in(link.host(&store, "a"), Ends::postgres()), store.host("b"));
    let _leader = b.agent();
    let run = scene.held_at("verified", "archive", DUE);
    link.cut();
    b.reaches(1, "lost");
    scene.home.release("verified");
    b.run("hold --reason freeze").exits(0);
    link.mend();
    b.once(1, "the hold", |run| run["progress"]["hold"].is_string());
    sleep_for_leases(1);
    assert_eq!(scene.source.count("t"), ROWS);
    b.run("hold lift").exits(0);
    run.finish().exits(0);
    is_archived(&scene);
}

#[test]
fn any_host_reads_the_rows_that_a_run_left_and_undoes_it_from_files() {
    let store = store();
    let (mut scene, b) = (scene_in(store.host("a"), Ends::postgres()), store.host("b"));
    scene.archive("--where 'id = 1'").exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'again')");
    scene.archive("--where 'id = 1'").exits(3);
    b.run("left 2").exits(0).says("conflict");
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene.archive(DUE).exits(0).moved(ROWS);
    b.run(&format!("restore --run 3 {} --yes --json", scene.ends())).exits(0).moved(ROWS);
}

#[test]
fn a_standby_that_one_host_met_is_missed_by_the_others() {
    [false, true].into_iter().for_each(standby_is_missed);
}

fn standby_is_missed(joins_later: bool) {
    let (store, primary) = (store(), PrivateServer::start("postgres", &[], &[]));
    let mut standby = PrivateServer::start("standby", &[&primary.server.port.to_string()], &[]);
    let home = if joins_later { Home::alone() } else { store.host("a") };
    let mut scene = scene_in(home, Ends(Some([crate::support::Server::postgres()[0], primary.server])));
    let followers = |count| scene.dest.count("pg_stat_replication WHERE replay_lsn IS NOT NULL") == count;
    wait_until("the standby", || followers(1));
    scene.archive("--where id=1").exits(0);
    if joins_later {
        scene.home.run(&format!("join {} --name a", store.url("dba", store.server.entrance()))).exits(0);
    }
    standby.kill();
    wait_until("its end", || followers(0));
    let first = std::mem::replace(&mut scene.home, store.host("b"));
    scene.refuses(DUE, "which an earlier run met");
    scene.archive("--where id=2 --ignore-replica 'gone:walreceiver at 127.0.0.1'").exits(0).moved(1);
    scene.home = first;
    scene.archive(DUE).exits(0);
    is_archived(&scene);
}
