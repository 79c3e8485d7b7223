//! `7d` for `70d`, caught by the preview and by the wait, each on its own.

use crate::desk::{text, window};
use crate::orders::{A_DAY, Orders, job};
use crate::shop::Shop;
use crate::support::wait_until;

const PLAIN: [&str; 2] = ["", ""];

fn apply_unseen(orders: &Orders, job: &str) {
    orders.home.write("jobs.toml", job);
    assert!(!orders.home.run("job apply jobs.toml --no-estimate").exits(0).out.contains("of the table"));
}

#[test]
fn the_preview_shows_both_cutoffs_the_rows_and_their_share() {
    let orders = Orders::new();
    orders.home.apply(&job("70d", PLAIN));
    orders.home.write("jobs.toml", job("7d", PLAIN));
    let shown = orders.home.run("job apply jobs.toml --dry-run").exits(0);
    shown.says("older than 70d, before 20").says("about 100, 2.").says("about 3,250, 9").says("far more than before");
    assert_eq!(orders.home.run("job show j --json").json()["step"][0]["older_than"], "70d");

    let step = orders.home.list("job apply jobs.toml")[0]["consequences"][0].clone();
    let [old, new] = ["old", "new"].map(|side| text(&step[side]["cutoff"]).parse::<jiff::civil::Date>().unwrap());
    assert!((62..=64).contains(&(new - old).get_days()) && step["is_far_more"] == true, "{step}");
    orders.home.write("jobs.toml", job("7d", ["", "batch_rows = 7"]));
    assert_eq!(orders.home.list("job apply jobs.toml")[0]["consequences"], serde_json::json!([]));
    assert_eq!(orders.days_left(), 72);
}

#[test]
fn a_server_that_is_down_does_not_keep_a_job_from_being_changed() {
    let orders = Orders::new();
    orders.home.apply(&job("70d", PLAIN));
    orders.home.run("conn add shop sqlite://gone.db --replace").exits(0);
    orders.home.write("jobs.toml", job("80d", PLAIN));
    orders.home.run("job apply jobs.toml").exits(0).says("updated j").says("no estimate");
}

#[test]
fn the_scheduled_run_alerts_and_deletes_nothing_until_it_is_approved() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.apply(&job("70d", PLAIN));
    assert_eq!(home.reaches(home.fire(), "succeeded")["rows_moved"], 2 * A_DAY);
    orders.a_day_passes();
    apply_unseen(&orders, &job("7d", PLAIN));

    let run = home.fire();
    let surprise = "it would archive about 3,200 rows of orders, against 50 before 70d was changed to 7d";
    assert_eq!(home.reaches(run, "paused")["progress"]["approval"], surprise);
    wait_until("the alert", || home.alerts().iter().any(|alert| alert.starts_with(&format!("approval: {surprise}"))));
    home.run(&format!("resume {run}")).exits(1).says("waits for approval");
    home.run(&format!("kill {run}")).exits(0);
    assert_eq!((orders.days_left(), orders.archive.count("orders")), (70, 2 * A_DAY));

    // A run that was killed has approved nothing.
    let run = home.fire();
    home.reaches(run, "paused");
    home.run(&format!("approve {run}")).exits(0);
    assert_eq!(home.reaches(run, "succeeded")["rows_moved"], 64 * A_DAY);
    home.run("audit").says("approve").says("3,200 rows");
    orders.a_day_passes();
    assert_eq!(home.reaches(home.fire(), "succeeded")["rows_moved"], A_DAY);
}

#[test]
fn a_change_before_the_first_run_waits_too_unless_the_job_was_approved() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.apply(&job("70d", PLAIN));
    apply_unseen(&orders, &job("7d", PLAIN));
    let run = home.fire();
    home.reaches(run, "paused");
    home.run(&format!("kill {run}")).exits(0);
    home.run("job approve j").exits(1).says("archive about 3,250 rows").says("pass --yes");
    home.run("job approve j --yes").exits(0);
    home.reaches(home.fire(), "succeeded");
    assert_eq!(orders.days_left(), 7);
}

#[test]
fn rows_that_suddenly_look_old_wait_and_fail_at_the_windows_end() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.apply(&job("70d", PLAIN));
    home.reaches(home.fire(), "succeeded");
    orders.source.execute("UPDATE orders SET created = '2001-01-01'");
    let waited = (3..).step_by(5).take(5).find_map(|seconds| {
        home.apply(&job("70d", [&window(-3600, seconds), ""]));
        let run = home.once(home.fire(), "its end", |run| !run["ended_at"].is_null());
        text(&run["reason"]).contains("before anyone approved it").then_some(run)
    });
    let run = waited.expect("no window was long enough for the estimate");
    assert!(run["status"] == "failed" && text(&run["reason"]).ends_with("against a usual 100"), "{run}");
    assert_eq!(orders.days_left(), 70);
}

#[test]
fn a_group_waits_as_a_whole_before_any_shard_moves() {
    let (shop, schedule) = (Shop::new(4, 400, ""), "schedule = 'every 1000d'\non_missed = 'run_once'");
    (0..4).for_each(|shard| {
        shop.source_of(shard)
            .execute(&format!("UPDATE orders_00{shard} SET due = id < 3; ALTER TABLE orders_00{shard} ADD KEY (due)"))
    });
    shop.job([schedule, ""]);
    let _daemon = shop.home.daemon();
    assert_eq!(shop.home.reaches(shop.home.fire(), "succeeded")["rows_moved"], 8);
    (0..4).for_each(|shard| shop.source_of(shard).execute(&format!("UPDATE orders_00{shard} SET due = 1")));
    let run = shop.home.fire();
    assert!(text(&shop.home.reaches(run, "paused")["progress"]["approval"]).contains("1,592 rows"));
    assert_eq!(shop.production().len(), 1592);
}

#[test]
fn an_approved_run_waits_its_turn_behind_a_restore_that_names_only_its_run() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.run("settings max_moves_per_server 1").exits(0);
    orders.source.execute("CREATE TABLE other (id INT PRIMARY KEY) SELECT 1 AS id");
    home.run("archive --source shop --dest history --table other --where id=1 --yes").exits(0);
    home.apply(&job("70d", PLAIN));
    home.reaches(home.fire(), "succeeded");
    orders.a_day_passes();
    apply_unseen(&orders, &job("7d", PLAIN));
    let run = home.fire();
    home.reaches(run, "paused");

    home.hold("read");
    let restore = home.start("restore --run 1 --yes");
    wait_until("the restore", || home.reached("read"));
    home.run(&format!("approve {run}")).exits(0);
    home.once(run, "its wait", |run| text(&run["progress"]["waiting"]).contains("max_moves_per_server is 1"));
    home.release("read");
    restore.finish().exits(0);
    home.reaches(run, "succeeded");
}

#[test]
fn no_edit_of_a_job_switches_off_the_comparison_with_its_usual_rows() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.run(&format!("conn add files file://{}", home.path("files").display())).exits(0);
    let to_files = |keys: &str| job("70d", ["", keys]).replace("'history'", "'files'");
    home.apply(&to_files(""));
    home.reaches(home.fire(), "succeeded");
    orders.source.execute("UPDATE orders SET created = '2001-01-01'");
    let harmless_step =
        "[[job.step]]\nkind = 'archive'\nsource = 'shop'\ntable = 'orders'\nwhere = 'id < 0'\npurge = true";
    let edits = [
        to_files("format = 'csv'\nfile_name = '%t.csv'"),
        to_files("file_rows = 9000"),
        job("70d", PLAIN),
        to_files("").replace("70d", "71d"),
        to_files("").replace("'orders'", &format!("'{}.orders'", orders.source.name)),
        to_files("").replace("[[job.step]]", &format!("{harmless_step}\n[[job.step]]")),
    ];
    for edit in edits {
        apply_unseen(&orders, &edit);
        let run = home.fire();
        assert!(text(&home.reaches(run, "paused")["progress"]["approval"]).ends_with("against a usual 100"), "{edit}");
        home.run(&format!("kill {run}")).exits(0);
        home.reaches(run, "killed");
    }
    assert_eq!(orders.days_left(), 70);
}

#[test]
fn copies_do_not_make_a_volume_usual_for_deletes() {
    let orders = Orders::new();
    let (home, _daemon) = (&orders.home, orders.home.daemon());
    home.apply(&job("70d", PLAIN));
    home.reaches(home.fire(), "succeeded");
    apply_unseen(&orders, &job("7d", ["", "keep_source = true"]));
    for _ in 0..2 {
        home.reaches(home.fire(), "succeeded");
    }
    apply_unseen(&orders, &job("7d", PLAIN));
    assert!(text(&home.reaches(home.fire(), "paused")["progress"]["approval"]).ends_with("70d was changed to 7d"));
}

#[test]
fn a_keep_archive_waits_after_a_run_by_hand_that_did_more_than_its_work() {
    for (flags, status) in [
        ("--where 'id < 5'", "paused"),
        ("--column created --older-than 60d --keep-source", "paused"),
        ("--column created --older-than 60d", "succeeded"),
        ("--column created --older-than 60d --where 'state = 0' --keep-archive 7y", "succeeded"),
    ] {
        let orders = Orders::new();
        let (home, _daemon) = (&orders.home, orders.home.daemon());
        home.apply(&job("70d", ["", "keep_archive = '7y'"]));
        home.reaches(home.fire(), "succeeded");
        let by_hand = home.run(&format!("archive --source shop --dest history --table orders --yes {flags}")).exits(0);
        assert_eq!(by_hand.err.contains("the keep_archive of the job j"), !flags.contains("--keep-archive"));
        let run = home.fire();
        let shown = home.reaches(run, status);
        if status == "paused" {
            assert!(text(&shown["progress"]["approval"]).contains("that run 2 archived with no end"));
            home.run(&format!("approve {run}")).exits(0);
            home.reaches(run, "succeeded");
            home.reaches(home.fire(), "succeeded");
        }
        home.write("jobs.toml", job("70d", ["", "keep_archive = '1y'"]));
        home.run("job apply jobs.toml --dry-run").exits(0).says("delete archived rows older than 1y");
    }
}

#[test]
fn a_keep_archive_waits_for_an_archive_that_its_connection_leads_to_and_for_a_removed_jobs_rows() {
    for is_repointed in [true, false] {
        let orders = Orders::new();
        let (home, _daemon) = (&orders.home, orders.home.daemon());
        let other = crate::support::Server::dest().database("");
        home.apply(&job("70d", ["", "keep_archive = '71d'"]));
        home.reaches(home.fire(), "succeeded");
        orders.a_day_passes();
        orders.a_day_passes();
        let archive = if is_repointed { &other } else { &orders.archive };
        if is_repointed {
            let rule = "--table orders --column created --older-than 70d --yes";
            home.run(&format!("archive --source shop --dest {} {rule}", other.url())).exits(0);
            home.run(&format!("conn add history {} --replace", other.url())).exits(0);
        } else {
            home.apply(&job("70d", PLAIN).replace("name = 'j'", "name = 'endless'"));
            home.run("run endless --wait").exits(0);
            home.reaches(home.fire(), "succeeded");
            home.run("job rm endless").exits(0);
        }
        let (rows, run) = (archive.count("orders"), home.fire());
        assert!(text(&home.reaches(run, "paused")["progress"]["approval"]).contains("that run 2 archived with no end"));
        home.run(&format!("kill {run}")).exits(0);
        assert_eq!(archive.count("orders"), rows);
        home.run("job approve j --yes").exits(0);
        home.reaches(home.fire(), "succeeded");
        assert!(archive.count("orders") < rows);
    }
}

#[test]
fn a_keep_archive_that_is_new_to_rows_kept_otherwise_waits() {
    let (long, short) = ("keep_archive = '7y'", "keep_archive = '71d'");
    let (elsewhere, narrow) = (format!("{short}\ndest_table = 'scratch'"), format!("{short}\nwhere = 'state = 1'"));
    let cases: [(&[&str], bool, &str, &str); 7] = [
        (&[long], true, short, "paused"),
        (&[""], true, short, "paused"),
        (&["", &elsewhere], false, short, "paused"),
        (&["", &narrow], false, short, "paused"),
        (&[], false, long, "succeeded"),
        (&[long], true, "keep_archive = '6y'", "succeeded"),
        (&["", long], false, long, "succeeded"),
    ];
    for (earlier, is_removed, keys, status) in cases {
        let orders = Orders::new();
        let (home, _daemon) = (&orders.home, orders.home.daemon());
        for keys in earlier {
            home.apply(&job("70d", ["", keys]));
            home.run("run j --wait").exits(0);
        }
        if is_removed {
            home.run("job rm j").exits(0);
        }
        home.apply(&job("70d", ["", keys]));
        let run = home.fire();
        home.reaches(run, status);
        assert_eq!(orders.archive.count("orders"), 2 * A_DAY, "{earlier:?} {keys}");
        if status == "paused" {
            home.run(&format!("approve {run}")).exits(0);
            home.reaches(run, "succeeded");
            assert_eq!(orders.archive.count("orders"), A_DAY);
            home.reaches(home.fire(), "succeeded");
        }
    }
}
