//! A home that is full, read-only, damaged or from a newer release gives its cause, and no row is lost.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS, numbers};
use crate::support::home::BINARY;
use crate::support::{Outcome, Running, execute_sqlite};

/// Archives in a mount namespace of its own, where `script` runs the command as `"$@"`.
fn archive_within(scene: &Scene, script: &str, flags: &str) -> Outcome {
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", script, "sh", BINARY]);
    command.args(shell_words::split(&scene.line("archive", flags)).unwrap());
    command.envs(scene.home.variables()).current_dir(scene.home.path(""));
    Running::start(command).finish()
}

fn with_a_store(sql: &str) -> Scene {
    let scene = Ends::sqlite().scene(sql);
    scene.home.run("settings").exits(0);
    execute_sqlite(&scene.home.root().join("store.db"), "PRAGMA wal_checkpoint(TRUNCATE)".to_owned());
    scene
}

#[test]
fn mounted_read_only_it_deletes_nothing() {
    let scene = with_a_store(THREE_ROWS);
    let before = scene.everything();
    archive_within(&scene, r#"mount --bind -o ro home home && "$@""#, DUE).exits(1).says("Read-only file system");
    assert_eq!(scene.everything(), before);
}

#[test]
fn mounted_on_a_disk_that_fills_it_loses_nothing() {
    let table = format!(
        "CREATE TABLE t (id TEXT NOT NULL PRIMARY KEY, due INT); INSERT INTO t SELECT hex(randomblob(100)), 1 FROM {}",
        numbers(3000)
    );
    let mut stopped_halfway = 0;
    for spare in ["0", "40", "200", "400"] {
        let scene = with_a_store(&table);
        let before = scene.source.exact("t");
        let script = format!(
            r#"mv home seed && mkdir home && mount -t tmpfs -o "size=$(($(du -sk seed | cut -f1) + {spare}))k,mode=700" small home &&
               cp -a seed/. home || exit 99
               "$@"; code=$?; cp -a home kept && umount -l home && rmdir home && mv kept home && exit $code"#
        );
        let outcome = archive_within(&scene, &script, &format!("{DUE} --batch-rows 100")).exits(1);
        assert!(["No space left", "disk is full"].iter().any(|cause| outcome.err.contains(cause)), "{outcome:?}");
        stopped_halfway += u32::from((1..3000).contains(&scene.source.count("t")));
        scene.archive(DUE).exits(0).left(&[]);
        assert_eq!((scene.source.count("t"), scene.dest.exact("t")), (0, before));
    }
    assert!(stopped_halfway > 0);
}

#[test]
fn a_damaged_store_deletes_nothing() {
    let scene = with_a_store(THREE_ROWS);
    let path = scene.home.root().join("store.db");
    let whole = fs::read(&path).unwrap();
    for damaged in [vec![b'x'; whole.len()], whole[..whole.len() / 2].to_vec()] {
        fs::write(&path, damaged).unwrap();
        scene.refuses(DUE, "cannot open the store");
    }
}

#[test]
fn a_home_from_a_newer_release_is_refused_and_left_untouched() {
    let scene = with_a_store(THREE_ROWS);
    execute_sqlite(&scene.home.root().join("store.db"), "PRAGMA user_version = 999".to_owned());
    let files = || -> BTreeMap<_, _> {
        let paths = fs::read_dir(scene.home.root()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    };
    let before = files();
    scene.refuses(DUE, "a newer stowdeck wrote it");
    for line in ["daemon", "job list", "doctor"] {
        scene.home.run(line).exits(1).says("Upgrade stowdeck");
    }
    assert!(files() == before, "{:?}", files().keys());
}
