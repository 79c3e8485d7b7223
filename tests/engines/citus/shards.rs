//! The `citus` step and command.

use rustix::process::Signal;

use super::Cluster;
use crate::scene::Scene;
use crate::support::{Outcome, Running, Session, wait_until};

const RUNNING: &str = "SELECT job_id FROM pg_dist_background_job WHERE state IN ('scheduled', 'running', 'cancelling')";

fn line(scene: &Scene, words: &str) -> String {
    format!("citus {words} --connection {} --json", scene.urls[0])
}

fn citus(scene: &Scene, words: &str) -> Outcome {
    scene.home.run(&line(scene, words))
}

/// No shard can move until this transaction ends.
fn writing(scene: &Scene) -> Session {
    let mut session = scene.source.database().session();
    session.rows("BEGIN; UPDATE t SET v = v");
    session
}

/// Returns once a shard is on its way.
fn moving(scene: &Scene, words: &str) -> Running {
    let run = scene.home.start(&line(scene, &format!("{words} --yes")));
    wait_until("a move", || citus(scene, "status").exits(0).json()["moves"][0].is_object());
    run
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_rebalance_a_move_and_a_drain_do_what_their_plans_say() {
    let cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let plan = citus(&scene, "rebalance --dry-run").exits(0).json();
    let first = &plan["moves"][0];
    assert_eq!((plan["moves"].as_array().unwrap().len(), &first["to"]), (3, &cluster.worker(1).into()));
    assert!(first["bytes"].as_u64() > Some(0) && first["tables"].as_str().unwrap().contains(".line, "), "{plan}");
    assert_eq!(cluster.shards_by_worker(), [12, 0]);
    assert_eq!(citus(&scene, "shards").exits(0).json().as_array().unwrap().len(), 6);

    let step = format!("[[job.step]]\nkind = 'citus'\nconnection = '{}'", "shop");
    scene.home.run(&format!("conn add shop {}", scene.urls[0])).exits(0);
    scene.home.apply(&format!("[[job]]\nname = 'even'\n{step}"));
    scene.home.run("job plan even").exits(0).says("3 moves");
    scene.home.run("run even --wait").exits(0);
    assert_eq!(cluster.shards_by_worker(), [6, 6]);

    citus(&scene, &format!("move --shard {} --worker {} --yes", first["shard"], cluster.worker(0))).exits(0);
    assert_eq!(cluster.shards_by_worker(), [8, 4]);
    citus(&scene, &format!("drain --worker {} --yes", cluster.worker(0))).exits(0);
    let status = citus(&scene, "status").exits(0).json();
    let of = |nth| status["workers"].as_array().unwrap().iter().find(|own| own["name"] == cluster.worker(nth)).unwrap();
    assert_eq!([&of(0)["shards"], &of(1)["shards"]], [0, 12]);
    assert_eq!(scene.source.database().count("t"), 600);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_kill_cancels_the_moves() {
    let cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let shard = citus(&scene, "rebalance --dry-run").json()["moves"][0]["shard"].clone();
    for (run, words) in
        [(1, "rebalance".to_owned()), (2, format!("move --shard {shard} --worker {}", cluster.worker(1)))]
    {
        let writer = writing(&scene);
        let killed = moving(&scene, &words);
        scene.home.run(&format!("kill {run}")).exits(0);
        assert_eq!(killed.finish().json()["status"], "killed");
        assert_eq!(cluster.rows(RUNNING), [""; 0]);
        drop(writer);
        assert!(citus(&scene, "status").json()["moves"][0].is_null());
        assert_eq!(cluster.shards_by_worker(), [12, 0]);
    }
    citus(&scene, "rebalance --yes").exits(0);
    assert_eq!(cluster.shards_by_worker(), [6, 6]);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn the_next_run_watches_a_rebalance_whose_run_was_lost_and_not_a_strangers() {
    let cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let writer = writing(&scene);
    let strangers = cluster.rows("SELECT citus_rebalance_start()").remove(0);
    citus(&scene, "rebalance --dry-run").exits(1).says("stowdeck did not start it");
    cluster.rows(&format!("SELECT citus_job_cancel({strangers})"));
    wait_until("its end", || cluster.rows(RUNNING).is_empty() && citus(&scene, "status").json()["moves"][0].is_null());

    let lost = moving(&scene, "rebalance");
    scene.home.wait_for_run("its progress", |run| run["progress"]["fraction"].is_number());
    citus(&scene, "rebalance --dry-run").exits(1).says("run 1 is rebalancing");
    lost.signal(Signal::KILL);
    lost.finish();
    scene.home.wait_for_run("its loss", |run| run["status"] == "lost");
    let own = cluster.rows(RUNNING).remove(0);
    let next = scene.home.start(&line(&scene, "rebalance --yes"));
    scene.home.wait_for_run("the next", |run| run["id"] == 2 && run["progress"]["fraction"].is_number());
    drop(writer);
    next.finish().exits(0).says(&format!("the rebalance {own} finished, after 3 of 3 moves"));
    assert_eq!(cluster.shards_by_worker(), [6, 6]);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn what_would_fail_is_refused_before_anything_starts() {
    let mut cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let refuses = |words: &str, cause: &str| drop(citus(&scene, &format!("{words} --yes")).exits(1).says(cause));
    refuses("drain --worker 127.0.0.1:1", "there is no worker");
    refuses(&format!("move --shard 7 --worker {}", cluster.worker(1)), "no distributed table has the shard 7");
    cluster.set_takes_shards(1, false);
    refuses(&format!("drain --worker {}", cluster.worker(0)), "no other worker takes shards");
    cluster.set_takes_shards(1, true);
    scene.source.execute(
        "CREATE TABLE note (tenant int); SELECT create_distributed_table('note', 'tenant', colocate_with => 't')",
    );
    refuses("rebalance", "note has no primary key or replica identity");
    cluster.workers[1].kill();
    refuses("rebalance --block-writes", &format!("the worker {} does not answer", cluster.worker(1)));
    assert_eq!(cluster.rows("SELECT count(*) FROM pg_dist_background_job"), ["0"]);
    cluster.workers[1].restart();
    citus(&scene, "rebalance --block-writes --yes").exits(0).says("cannot write");
    assert_eq!(cluster.shards_by_worker(), [9, 9]);
}
