//! Each mistake gives one clear message and exit code, and changes nothing.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::PASSWORD;

#[track_caller]
fn fails(scene: &Scene, flags: &str, cause: &str) {
    let outcome = scene.refuses(flags, cause);
    assert_eq!(
        (outcome.err.lines().count(), outcome.json()["status"].as_str()),
        (1, Some("failed")),
        "{}",
        outcome.err
    );
    assert!(!format!("{outcome:?}").contains(PASSWORD));
}

fn unknown_names_and_bad_filters(ends: Ends) {
    let mut scene = ends.scene(&format!("{THREE_ROWS}; ALTER TABLE t ADD COLUMN created DATE"));
    fails(&scene, "--column creatd --older-than 1d", "has no column \"creatd\"; did you mean");
    fails(&scene, "--where 'nothing = 1'", "rejects the filter");
    fails(&scene, "--where 'due = = ,'", "rejects the filter");
    fails(&scene, "--where 'count(*) > 0'", "rejects the filter");
    fails(&scene, "--where 'due = 1; DELETE FROM t'", "second statement");
    fails(&scene, "--where 'due = 1) OR (1 = 1'", "never opened");
    scene.table = "tt".to_owned();
    fails(&scene, DUE, "there is no table");
}

fn a_dry_run_and_a_run_with_no_one_to_ask_change_nothing(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let plan = scene.archive("--where 'id < 3' --dry-run").exits(0).json();
    assert_eq!((plan["estimated_rows"].as_u64(), &plan["bounds"]), (Some(2), &serde_json::json!(["id=1", "id=2"])));
    assert!(plan["ddl"].to_string().contains("CREATE TABLE") && plan["checks"][0]["result"] == "pass");
    scene.home.run(&scene.line("archive", DUE).replace("--yes", "")).exits(1).says("pass --yes");
    assert_eq!((scene.source.count("t"), scene.dest.exists()), (3, false));
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [unknown_names_and_bad_filters, a_dry_run_and_a_run_with_no_one_to_ask_change_nothing]);

mod on_servers {
    use super::*;

    fn a_wrong_password_or_an_unreachable_server(ends: Ends) {
        let mut scene = ends.scene(THREE_ROWS);
        for (side, name) in ["source", "dest"].into_iter().enumerate() {
            let right = scene.urls[side].clone();
            scene.urls[side] = right.replace(PASSWORD, &format!("{PASSWORD}-not"));
            fails(&scene, DUE, "Access denied");
            scene.urls[side] = right.replace(&format!(":{PASSWORD}"), "");
            fails(&scene, DUE, "no password was given");
            // The port of a connection's near end is taken, and nothing listens on it.
            let taken = std::net::TcpStream::connect(("127.0.0.1", scene.source.database().server.port)).unwrap();
            scene.urls[side] = format!("mysql://dba:{PASSWORD}@{}/x", taken.local_addr().unwrap());
            fails(&scene, DUE, &format!("{name}: cannot connect to 127.0.0.1"));
            scene.urls[side] = right;
        }
    }

    /// Runs the GRANT statements that a refusal prints.
    #[track_caller]
    fn grant_as_told(scene: &Scene, place: &crate::place::Place, expected: &str) {
        let reason = scene.refuses(DUE, expected).json()["reason"].as_str().unwrap().to_owned();
        for grant in reason.split("GRANT ").skip(1) {
            let sql = format!("GRANT {}", grant.split(';').next().unwrap());
            mysql::prelude::Queryable::query_drop(&mut place.database().server.connect(), sql).unwrap();
        }
    }

    fn the_grants_that_are_printed_are_enough(ends: Ends) {
        let mut scene = ends.scene(THREE_ROWS);
        scene.limit_account(0, "SELECT");
        grant_as_told(&scene, &scene.source, "GRANT DELETE ON");
        scene.limit_account(1, "USAGE");
        grant_as_told(&scene, &scene.dest, "GRANT SELECT, INSERT, DELETE, CREATE ON");
        scene.archive("--where id=1").exits(0).moved(1);
        scene.source.execute("ALTER TABLE t ADD w INT");
        grant_as_told(&scene, &scene.dest, "GRANT ALTER ON");
        scene.archive(DUE).exits(0).moved(1);
        scene.restore(DUE).exits(1).says("GRANT INSERT ON");
    }

    fn a_column_that_the_account_cannot_read_is_not_left_behind(ends: Ends) {
        let mut scene = ends.scene(THREE_ROWS);
        let account = scene.limit_account(0, "USAGE");
        scene.source.execute(&format!("GRANT SELECT (id, due), DELETE ON t TO {account}"));
        scene.refuses(DUE, "GRANT SELECT");
    }

    scenarios!([mariadb, mysql84]: [
        a_wrong_password_or_an_unreachable_server,
        the_grants_that_are_printed_are_enough,
        a_column_that_the_account_cannot_read_is_not_left_behind,
    ]);
}

#[test]
fn a_bad_command_line_exits_2() {
    let scene = Ends::sqlite().scene(THREE_ROWS);
    for (flags, cause) in [
        ("--column v --older-than 3m", "'min' or 'mo'"),
        ("--column v", "older_than is missing"),
        ("--where due=1 --purge", "cannot have a dest"),
        ("--where due=1 --batch-rows 0", "batch_rows"),
    ] {
        scene.archive(flags).exits(2).says(cause);
    }
    assert_eq!((scene.source.count("t"), scene.dest.exists()), (3, false));
}
