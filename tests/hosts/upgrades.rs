//! Rolling upgrades. A release here is a script that notes its start, and then becomes the real binary.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use crate::desk::{UNTIL_GO, job, text};
use crate::site::store;
use crate::support::home::BINARY;
use crate::support::{Home, Running, wait_for, wait_until};

/// A host whose daemon has a binary of its own, and trusts `key`.
struct Installed {
    home: Home,
    daemon: Running,
    folder: tempfile::TempDir,
}

impl Installed {
    fn new(home: Home, key: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::hard_link(BINARY, folder.path().join("stowdeck")).unwrap();
        home.run(&format!("upgrade trust {key}")).exits(0);
        let mut daemon = Command::new(folder.path().join("stowdeck"));
        daemon.arg("daemon").envs(home.variables());
        Self { daemon: home.as_agent(Running::start(daemon)), home, folder }
    }

    fn has_the_old_binary(&self) -> bool {
        let [own, old] =
            [self.folder.path().join("stowdeck"), BINARY.into()].map(|path| fs::metadata(path).unwrap().ino());
        own == old
    }
}

/// `first` is a command that the release runs before all else.
fn publish(owner: &Home, key: &str, first: &str) {
    owner.write("release", format!("#!/bin/sh\n{first}\nexec {BINARY} \"$@\"\n"));
    fs::set_permissions(owner.path("release"), fs::Permissions::from_mode(0o755)).unwrap();
    // Another thread's child may still have the file open for writing.
    wait_until("the publication", || owner.run(&format!("upgrade publish release --key {key}")).code == Some(0));
}

fn key_of(owner: &Home, file: &str) -> String {
    owner.run(&format!("upgrade key {file}")).exits(0).out.trim().to_owned()
}

#[test]
fn hosts_that_trust_the_key_upgrade_one_at_a_time_once_their_runs_have_ended() {
    let store = store();
    let owner = store.host("owner --slots 0");
    let key = key_of(&owner, "key");
    assert_eq!(key, key_of(&owner, "key"));
    let hosts = ["a", "b", "c"].map(|name| Installed::new(store.host(name), &key));
    hosts[2].home.run("upgrade distrust").exits(0);
    owner.apply(&["a", "b"].map(|name| job(name, &format!("run_on = ['{name}']"), UNTIL_GO)).concat());
    let runs = ["a", "b"].map(|name| owner.trigger(name));
    runs.iter().for_each(|run| drop(owner.reaches(*run, "running")));
    publish(&owner, "key", r#"[ "$1" != daemon ] || touch "$HOME/upgraded""#);

    let upgrading = || {
        owner.run("upgrade status --json").exits(0).json()["upgrading"].as_str().map(|name| usize::from(name == "b"))
    };
    let first = wait_for("a turn", upgrading);
    hosts[1 - first].home.write("go", "");
    owner.reaches(runs[1 - first], "succeeded");
    crate::site::sleep_for_leases(1);
    assert!(hosts.iter().all(Installed::has_the_old_binary));
    hosts[first].home.write("go", "");
    for (host, name) in hosts.iter().zip(["a", "b"]) {
        wait_until("the new binary", || host.home.path("upgraded").exists());
        wait_until("its daemon", || {
            owner.host(name)["pid"] == host.daemon.child.id() && owner.host(name)["state"] == "up"
        });
        assert!(!host.has_the_old_binary() && host.folder.path().join("stowdeck.previous").exists());
        owner.run(&format!("run {name} --wait")).exits(0);
    }
    assert!(hosts[2].has_the_old_binary());
    owner.run("upgrade status").exits(0).says("a: installed").says("c: takes no upgrades");
}

#[test]
fn an_unsigned_damaged_or_crashing_binary_stops_the_rollout_and_the_old_one_runs() {
    let store = store();
    let owner = store.host("owner --slots 0");
    owner.listen();
    let key = key_of(&owner, "key");
    key_of(&owner, "other");
    let hosts = ["a", "b"].map(|name| Installed::new(store.host(name), &key));
    owner.apply(&job("work", "", "true"));
    let damage = "CREATE FUNCTION damage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.body := new.body || '#'::bytea; RETURN new; END $$;
                  CREATE TRIGGER damage BEFORE INSERT ON release_pieces FOR EACH ROW EXECUTE FUNCTION damage()";
    let releases = [
        ("other", "", "", "not signed by the key"),
        ("key", r#"[ "$3" != daemon ] || exit 9"#, "", "its daemon ended"),
        ("key", r#"[ "$3" != hosts ] || exit 9"#, "", "cannot read the store"),
        ("key", "", damage, "it is damaged"),
    ];
    for (key, first, sql, cause) in releases {
        store.rows(sql);
        publish(&owner, key, first);
        let status =
            wait_for("the stop", || Some(owner.run("upgrade status --json")).filter(|status| status.code == Some(1)));
        assert!(text(&status.json()["stopped"]).contains(cause), "{status:?}");
        owner.run("run work --wait").exits(0);
        assert!(hosts.iter().all(Installed::has_the_old_binary));
    }
    owner.alerted("has stopped");
}
