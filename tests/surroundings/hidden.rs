//! Foreign keys and triggers that the account cannot see, or that come in mid-run.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::{ALL, OLD, dated};

scenarios!(crate::scene::Ends, [mariadb, mysql84]: [
    a_hidden_foreign_key_changes_and_orphans_nothing,
    a_hidden_foreign_key_that_comes_in_mid_run_changes_and_orphans_nothing,
    a_hidden_trigger_does_not_fire,
    keys_that_show_mask_no_hidden_one,
    a_hidden_foreign_key_to_the_archive_loses_no_row,
    the_manuals_grants_are_enough,
]);

mod any_engine {
    use super::*;

    scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [a_new_trigger_stops_the_run_and_a_new_table_does_not]);

    fn a_new_trigger_stops_the_run_and_a_new_table_does_not(ends: Ends) {
        let scene = ends.scene(&format!("{THREE_ROWS}; {OTHER}"));
        scene.archive_despite("--where id=1", "CREATE TABLE unrelated (id INT PRIMARY KEY)").exits(0).moved(1);
        let trigger = match ends.0 {
            Some([source, _]) if source.is_postgres() => {
                "CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM other; RETURN NULL; END';
                 CREATE TRIGGER wipe AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION wipe()"
            }
            Some(_) => ON_DELETE,
            None => "CREATE TRIGGER wipe AFTER DELETE ON t BEGIN DELETE FROM other; END",
        };
        scene.archive_despite(DUE, trigger).exits(1).says("triggers would fire");
        scene.holds("2|1|b 3|0|c", "1|1|a");
        assert_eq!(scene.source.count("other"), 1);
    }
}

const OTHER: &str = "CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (1)";
const ON_DELETE: &str = "CREATE TRIGGER wipe AFTER DELETE ON t FOR EACH ROW DELETE FROM other";

/// A table in a database of its own, whose one row points at row 1.
fn referrer(scene: &Scene, rule: &str) -> crate::support::Database {
    let source = scene.source.database();
    source.server.database(&format!(
        "CREATE TABLE c (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES {}.t (id) ON DELETE {rule}); INSERT INTO c VALUES (1, 1)",
        source.name
    ))
}

fn grant(scene: &Scene, privileges: &str, account: &str) {
    scene.source.execute(&format!("GRANT {privileges} ON *.* TO {account}"));
}

fn a_hidden_foreign_key_changes_and_orphans_nothing(ends: Ends) {
    for rule in ["RESTRICT", "CASCADE", "SET NULL"] {
        let mut scene = ends.scene(THREE_ROWS);
        let elsewhere = referrer(&scene, rule);
        scene.limit_account(0, "SELECT, DELETE");
        if rule == "RESTRICT" && elsewhere.server.is_mariadb() {
            scene.archive(DUE).exits(3).left(&["id=1 rejected"]);
        } else {
            scene.refuses(DUE, "foreign key");
        }
        assert_eq!(
            (scene.source.count("t WHERE id = 1"), elsewhere.rows("SELECT * FROM c")),
            (1, vec!["1|1".to_owned()])
        );
        elsewhere.execute("DROP TABLE c");
    }
}

fn a_hidden_foreign_key_that_comes_in_mid_run_changes_and_orphans_nothing(ends: Ends) {
    let mut scene = ends.scene(THREE_ROWS);
    let account = scene.limit_account(0, "SELECT, DELETE");
    if scene.source.database().server.is_mysql57() {
        grant(&scene, "PROCESS", &account);
    }
    let run = scene.held_at("verified", "archive", DUE);
    let elsewhere = referrer(&scene, "CASCADE");
    scene.finish(run, "verified").exits(1).says("refused");
    assert_eq!([scene.source.count("t"), elsewhere.count("c")], [3, 1]);
    elsewhere.execute("DROP TABLE c");
}

fn keys_that_show_mask_no_hidden_one(ends: Ends) {
    let key = |column: &str, parent: &str, rule: &str| {
        format!("{column} INT, FOREIGN KEY ({column}) REFERENCES {parent} (id) ON DELETE {rule}")
    };
    for rule in ["CASCADE", "SET NULL"] {
        let table =
            |name: &str, keys: &[String]| format!("CREATE TABLE {name} (id INT PRIMARY KEY, {})", keys.join(", "));
        let to_root = key("a", "t", rule);
        let twice = table("r", &[to_root.clone(), key("b", "t", rule)]);
        let first = table("r", std::slice::from_ref(&to_root));
        let diamond = format!("{first}; {}", table("s", &[to_root, key("b", "r", rule)]));
        let chain = format!("{first}; {}", table("s", &[key("b", "r", "CASCADE")]));
        for tables in [twice, diamond, chain] {
            let mut scene = ends.scene(&format!("{THREE_ROWS}; {tables}"));
            let account = scene.limit_account(0, "SELECT, DELETE");
            if scene.source.database().server.is_mysql57() {
                grant(&scene, "PROCESS", &account);
            }
            scene.archive("--where id=2 --unreferenced").exits(0).moved(1);
            let elsewhere = referrer(&scene, "CASCADE");
            scene.archive("--where id=1 --unreferenced").exits(1);
            assert_eq!(elsewhere.count("c"), 1, "{tables}");
            elsewhere.execute("DROP TABLE c");
        }
    }
}

fn a_hidden_foreign_key_to_the_archive_loses_no_row(ends: Ends) {
    let mut scene = ends.scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let dest = scene.dest.database().clone();
    let elsewhere = dest.server.database(&format!(
        "CREATE TABLE c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {}.t (id) ON DELETE CASCADE); INSERT INTO c VALUES (1)",
        dest.name
    ));
    scene.limit_account(1, "SELECT, INSERT, DELETE");
    scene
        .home
        .run(&format!("erase --dest {} --table t --where id=1 --yes", scene.urls[1]))
        .exits(1)
        .says("foreign key");
    scene.restore(ALL);
    assert_eq!(elsewhere.count("c"), 1);
    elsewhere.execute("DROP TABLE c");
}

#[test]
fn mariadb_no_live_delete_reaches_an_archive_by_way_of_another_table() {
    let server = crate::support::Server::source();
    let scene = Ends(Some([server, server])).scene(&format!("{THREE_ROWS}; {OTHER}"));
    let tables = format!(
        "CREATE TABLE owner (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {}.other (id) ON DELETE CASCADE);
         CREATE TABLE t (id INT PRIMARY KEY, due INT, v VARCHAR(20), FOREIGN KEY (due) REFERENCES owner (id) ON DELETE CASCADE)",
        scene.source.database().name
    );
    scene.with_dest(&tables).refuses(DUE, "other would delete or change archived rows");
}

fn a_hidden_trigger_does_not_fire(ends: Ends) {
    let mut scene = ends.scene(&format!("{THREE_ROWS}; {OTHER}"));
    let account = scene.limit_account(0, "SELECT, INSERT, DELETE");
    grant(&scene, "PROCESS", &account);
    scene.archive("--where id=1").exits(0);
    scene.archive_despite(DUE, ON_DELETE).exits(1).says("triggers would fire");
    scene.refuses(DUE, "triggers would fire");
    scene.source.execute("DROP TRIGGER wipe; CREATE TRIGGER wipe AFTER INSERT ON t FOR EACH ROW DELETE FROM other");
    scene.restore(ALL).exits(1).says("triggers would fire");
    assert_eq!(scene.source.count("other"), 1);
}

#[test]
fn mysql84_grant_that_another_overshadows_shows_no_trigger() {
    let mut scene = Ends::mysql84().scene(&format!("{THREE_ROWS}; {OTHER}"));
    let account = scene.limit_account(0, "SELECT, INSERT, DELETE");
    scene.source.execute(&format!("GRANT SELECT, TRIGGER ON `d%`.* TO {account}"));
    scene.archive_despite(DUE, ON_DELETE).exits(1).says("triggers would fire");
    assert_eq!(scene.source.count("other"), 1);
}

#[test]
fn mariadb_or_mysql84_that_logs_to_a_table_seems_to_have_only_its_own_triggers() {
    for kind in ["mariadb", "mysql"] {
        let options = ["--log-output=TABLE", "--general-log=1", "--slow-query-log=1", "--long-query-time=0"];
        let logging = crate::support::PrivateServer::start(kind, &options, &[]);
        let mut scene = Ends(Some([logging.server; 2])).scene(&format!("{THREE_ROWS}; {OTHER}"));
        scene.limit_account(0, "SELECT, DELETE");
        scene.archive("--where id=2").exits(0).moved(1);
        scene.source.execute(ON_DELETE);
        scene.archive(DUE).exits(1).says("triggers would fire");
    }
}

#[test]
fn postgres_statement_trigger_of_a_table_that_points_at_the_rows_does_not_fire() {
    for (rule, event) in [("CASCADE", "DELETE"), ("SET NULL", "UPDATE")] {
        let scene = Ends::postgres().scene(&format!(
            "{THREE_ROWS}; {OTHER}; CREATE TABLE k (t_id int REFERENCES t ON DELETE {rule});
             CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM other; RETURN NULL; END';
             CREATE TRIGGER by_row AFTER {event} ON k FOR EACH ROW EXECUTE FUNCTION wipe()"
        ));
        scene.archive("--where id=2 --unreferenced").exits(0).moved(1);
        scene.source.execute(&format!("CREATE TRIGGER wipe AFTER {event} ON k EXECUTE FUNCTION wipe()"));
        scene.archive(&format!("{DUE} --unreferenced")).exits(1).says("triggers would fire: wipe");
        assert_eq!(scene.source.count("other"), 1);
    }
}

#[test]
fn mariadb_grants_on_single_tables_show_a_cascading_child_and_mask_no_hidden_one() {
    let child = "CREATE TABLE k (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE)";
    let mut scene = Ends::mariadb().scene(&format!("{THREE_ROWS}; {child}; INSERT INTO k VALUES (1, 1), (2, 2)"));
    let account = scene.limit_account(0, "USAGE");
    ["t", "k"].iter().for_each(|table| scene.source.execute(&format!("GRANT SELECT, DELETE ON {table} TO {account}")));
    scene.archive("--where id=2 --with-children").exits(0).moved(2);
    let elsewhere = referrer(&scene, "CASCADE");
    scene.archive("--where id=1 --with-children").exits(1).says("by which foreign keys");
    assert_eq!(elsewhere.count("c"), 1);
    elsewhere.execute("DROP TABLE c");
    scene.source.execute(&format!("{OTHER}; {ON_DELETE}"));
    scene.archive("--where id=1 --with-children --allow-triggers").exits(1).says("whether only by the trigger wipe");
}

#[test]
fn mariadb_or_postgres_table_that_cannot_move_can_still_keep_rows_from_moving() {
    let columns = "k (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id))";
    let versioned = format!("CREATE TABLE {columns} WITH SYSTEM VERSIONING");
    let ruled = format!("CREATE TABLE {columns}; CREATE RULE quiet AS ON DELETE TO k DO ALSO NOTHING");
    for (ends, table, cause) in [(Ends::mariadb(), versioned, "k is "), (Ends::postgres(), ruled, "k has the rule")] {
        let scene = ends.scene(&format!("{THREE_ROWS}; {table}; INSERT INTO k VALUES (1, 1)"));
        scene.archive(&format!("{DUE} --with-children")).exits(1).says(cause);
        scene.archive(&format!("{DUE} --unreferenced")).exits(0).moved(1);
        scene.holds("1|1|a 3|0|c", "2|1|b");
    }
}

#[test]
fn mariadb_or_postgres_filter_that_changes_data_is_never_run() {
    let functions = [
        (Ends::mariadb(), "CREATE FUNCTION f() RETURNS INT BEGIN DELETE FROM other; RETURN 1; END"),
        (Ends::postgres(), "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'DELETE FROM other; SELECT 1'"),
    ];
    for (ends, function) in functions {
        let mut scene = ends.scene(&format!("{THREE_ROWS}; {OTHER}"));
        scene.source.execute(function);
        scene.archive("--where 'id <= (SELECT f())' --dry-run").exits(1).says("changes data");
        scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        scene.archive(DUE).exits(0);
        scene.home.run(&format!("export {} --table t --where 'id <= f()'", scene.ends())).exits(1).says("changes data");
        assert_eq!(scene.source.count("other"), 1);
    }
}

fn the_manuals_grants_are_enough(ends: Ends) {
    let children =
        "CREATE TABLE items (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
        CREATE TABLE notes (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
        INSERT INTO items VALUES (1, 1); INSERT INTO notes VALUES (1, 1)";
    let mut scene = ends.scene(&format!("{}; {children}", dated(ends, 60))).with_dest("DO 0");
    let account = scene.limit_account(0, "SELECT, DELETE");
    scene.limit_account(1, "SELECT, INSERT, DELETE, CREATE");
    if scene.source.database().server.is_mysql57() {
        grant(&scene, "PROCESS", &account);
    }
    let outcome = scene.archive(&format!("{OLD} --child items --child notes")).exits(0).moved(62);
    assert!(!outcome.err.contains("warning"), "{}", outcome.err);
}

#[test]
fn no_live_tables_deletes_reach_an_archive_on_mariadb_mysql84_postgres_or_sqlite() {
    for ends in [Ends::mariadb(), Ends::mysql84(), Ends::postgres(), Ends::sqlite()] {
        let mut scene = ends.scene(&format!(
            "{THREE_ROWS}; CREATE TABLE owner (id INT PRIMARY KEY); INSERT INTO owner VALUES (1);
             CREATE TABLE kept (id INT PRIMARY KEY, due INT, v VARCHAR(20), FOREIGN KEY (due) REFERENCES owner (id));
             CREATE TABLE old (id INT PRIMARY KEY, due INT, v VARCHAR(20),
                 FOREIGN KEY (due) REFERENCES owner (id) ON DELETE CASCADE)"
        ));
        scene.urls[1] = scene.urls[0].clone();
        scene.refuses(&format!("{DUE} --dest-table old"), "owner would delete or change archived rows");
        scene.archive(&format!("{DUE} --dest-table kept")).exits(0).moved(2);
    }
}

#[test]
fn mariadb_cascade_takes_no_child_that_a_join_would_miss() {
    for (parent, key, child, link) in [
        ("VARCHAR(5) COLLATE utf8mb4_unicode_ci", "'ss'", "CHAR(1) COLLATE utf8mb4_unicode_ci", "'ß'"),
        ("CHAR(3) COLLATE utf8mb4_nopad_bin", "'a'", "VARCHAR(9) COLLATE utf8mb4_nopad_bin", "'a  '"),
        ("DECIMAL(4,2)", "1.10", "DECIMAL(4,0)", "266"),
        ("YEAR", "2020", "TINYINT UNSIGNED", "120"),
    ] {
        let mut scene = Ends::mariadb().scene(&format!(
            "CREATE TABLE t (k {parent} PRIMARY KEY); INSERT INTO t VALUES ({key});
             CREATE TABLE c (id INT PRIMARY KEY, k {child}, FOREIGN KEY (k) REFERENCES t (k) ON DELETE CASCADE);
             INSERT INTO c VALUES (1, {link})"
        ));
        scene.limit_account(0, "SELECT, DELETE");
        for flag in ["--with-children", "--unreferenced"] {
            scene.refuses(&format!("--where 1=1 {flag}"), "give it the parent's type");
        }
    }
}

#[test]
fn postgres_erasure_does_not_cascade_within_the_archive() {
    let scene =
        Ends::postgres().scene("CREATE TABLE t (id INT PRIMARY KEY, p INT); INSERT INTO t VALUES (1, NULL), (2, 1)");
    scene.archive("--where 1=1").exits(0);
    scene.dest.execute("ALTER TABLE t ADD FOREIGN KEY (p) REFERENCES t ON DELETE CASCADE");
    scene
        .home
        .run(&format!("erase --dest {} --table t --where id=1 --yes", scene.urls[1]))
        .exits(1)
        .says("not asked for");
    assert_eq!(scene.dest.count("t"), 2);
}
