use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::support::Home;

fn failed(home: &Home, line: &str) -> Vec<String> {
    let findings = home.run(line).exits(1).json();
    let failed = findings.as_array().unwrap().iter().filter(|finding| finding["ok"] == false);
    failed.map(|finding| finding["subject"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_names_each_part_that_is_broken() {
    let home = Home::default();
    home.run("doctor").exits(0).says("nothing is scheduling");
    std::fs::write(home.path("here.db"), "").unwrap();
    for line in ["conn add here sqlite://here.db", "conn add gone sqlite://gone.db", "alert add sms command false"] {
        home.run(line).exits(0);
    }
    home.apply("[[job]]\nname = 'j'\nschedule = '0 0 29 2 *'\nstep = [{ kind = 'shell', command = 'true' }]");
    assert_eq!(failed(&home, "doctor --json"), ["scheduler", "connection gone"]);
    home.run("daemon --detach").exits(0);
    assert_eq!(failed(&home, "doctor --send --json"), ["connection gone", "channel sms"]);
}

#[test]
fn a_damaged_store_is_found() {
    let home = Home::default();
    home.run("doctor").exits(0);
    let path = home.root().join("store.db");
    crate::support::execute_sqlite(&path, "PRAGMA wal_checkpoint(TRUNCATE)".to_owned());
    let store = File::options().write(true).open(path).unwrap();
    store.write_all_at(&[0xff; 4096], 4 * 4096).unwrap();
    assert_eq!(failed(&home, "doctor --json"), ["store"]);
}

#[test]
fn the_version_names_its_commit() {
    let version = Home::default().run("--version").exits(0).out;
    assert!(
        regex_lite::Regex::new(r"^stowdeck [0-9.]+ \(([0-9a-f]{12}|unknown commit)\)\n$").unwrap().is_match(&version),
        "{version}"
    );
}
