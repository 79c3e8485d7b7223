//! The ledger, `report` and `metrics`.

use std::os::unix::fs::PermissionsExt;

use crate::archive::{Archive, Kind};
use crate::scene::Ends;
use crate::support::wait_for;

#[test]
fn the_ledger_outlives_its_runs_and_only_archived_rows_count_as_such() {
    let archive = Archive::new(Ends::sqlite(), Kind::Table);
    archive.take("--where 'id BETWEEN 9 AND 21'");
    archive.bring_back("id = 9");
    archive.home.run(&archive.line("purge", "--where id=30 --with-children")).exits(0);
    let today = archive.home.run("stats --json").json()["today"].clone();
    assert_eq!([&today["rows_archived"], &today["rows_moved"]], [39, 45]);

    archive.home.run("settings keep_runs 1s").exits(0);
    archive.home.run("daemon --detach").exits(0);
    let ledger = archive.home.run("ledger --table t --json").exits(0).json();
    let first = &ledger[0];
    assert_eq!(first["keys"], serde_json::json!(["id=9", "id=21"]));
    assert_eq!(first["dates"], serde_json::json!(["2005-01-15 00:00:00", "2020-02-15 00:00:00"]));
    assert_eq!(first["filter"], "created is older than 30d and id BETWEEN 9 AND 21");
    assert_eq!([0, 1, 2].map(|nth| &ledger[nth]["action"]), ["archive", "restore", "purge"]);
    let csv = archive.home.run("report --by job --csv").exits(0).out;
    let cells = Vec::from_iter(csv.lines().nth(1).unwrap().split(','));
    assert_eq!([cells[0], cells[1], cells[3], cells[5]], ["'-", "39", "3", "3"], "{csv}");
}

#[test]
fn promtool_takes_the_metrics_and_the_manuals_rules() {
    let archive = Archive::new(Ends::sqlite(), Kind::Table);
    let [source, dest] = &archive.urls;
    archive.home.apply(&format!(
        "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 'line'\nwhere = 'id < 9'"
    ));
    archive.home.run("run j --wait").exits(0);
    let printed = archive
        .home
        .run("metrics")
        .exits(0)
        .says("stowdeck_scheduler_up 0")
        .says("stowdeck_runs{status=\"succeeded\"} 1");
    let printed = printed.says("stowdeck_rows_total{action=\"archive\",table=\"main.line\"} 7");
    assert!(printed.out.contains("stowdeck_job_last_success_timestamp_seconds{job_name=\"j\"} 1"));

    let file = archive.home.path("stowdeck.prom");
    archive.home.run(&format!("settings metrics_file {}", file.display())).exits(0);
    archive.home.run("daemon --detach").exits(0);
    assert!(wait_for("the file", || std::fs::read_to_string(&file).ok()).contains("stowdeck_scheduler_up 1"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);

    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
    let rules = archive.home.path("rules.yml");
    std::fs::write(&rules, manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    for arguments in [["metrics"].to_vec(), ["rules", rules.to_str().unwrap()].to_vec()] {
        let mut promtool = std::process::Command::new(std::env::var("STOWDECK_TEST_PROMTOOL").unwrap());
        let checked =
            promtool.arg("check").args(arguments).stdin(std::fs::File::open(&file).unwrap()).output().unwrap();
        assert!(checked.status.success(), "{checked:?}");
    }
}
