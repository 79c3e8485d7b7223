//! `pt-archiver` command lines against a real server.

use crate::support::server::PASSWORD;
use crate::support::{Database, Home, Running, Server, wait_until};

fn orders(server: Server) -> Database {
    server.database(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(20)); CREATE TABLE a LIKE t;
         INSERT INTO t SELECT seq, concat('行', seq) FROM seq_1_to_1000",
    )
}

fn dsn(database: &Database) -> String {
    format!("h=127.0.0.1,P={},u=dba,p={PASSWORD},D={},t=t", database.server.port, database.name)
}

/// The start of a line. The sentinel is the test's own.
fn line(source: &Database) -> String {
    format!("pt-archiver --sentinel stop --source {}", dsn(source))
}

#[test]
fn mariadb_rows_move_as_a_typical_line_says_with_its_reports() {
    let (home, source, dest) = (Home::default(), orders(Server::source()), orders(Server::dest()));
    let before = source.rows("SELECT * FROM t ORDER BY id");
    let line = format!(
        "{} --dest=P={},D={},t=a --where 'id <= 600' --limit=100 --txn-size 100 --bulk-insert --bulk-delete \
         --no-check-charset --noversion-check --charset=utf8mb4 --progress 200 --statistics --why-quit",
        line(&source),
        dest.server.port,
        dest.name
    );
    home.run(&format!("{line} --dry-run")).exits(0).says("id <= 600");
    assert_eq!((source.count("t"), dest.count("a")), (1000, 0));
    let report = home.run(&line).exits(0).says("SELECT 600\nINSERT 600\nDELETE 600").says("no more rows");
    assert!(report.out.starts_with("TIME                ELAPSED   COUNT\n") && report.out.contains("     600\n"));
    assert_eq!([dest.rows("SELECT * FROM a ORDER BY id"), source.rows("SELECT * FROM t ORDER BY id")].concat(), before);
    assert_eq!((source.count("t"), &home.runs()[0]["rows_moved"]), (400, &600.into()));
    home.never_shows(PASSWORD);
}

#[test]
fn mariadb_rows_are_copied_or_purged_and_a_clash_is_reported() {
    let (home, source) = (Home::default(), orders(Server::source()));
    home.run(&format!("{} --dest t=a --where 'id <= 10' --nodelete", line(&source))).exits(0);
    assert_eq!((source.count("t"), source.count("a")), (1000, 10));
    source.execute("UPDATE a SET v = 'changed' WHERE id = 3");
    home.run(&format!("{} --dest t=a --where 'id <= 10'", line(&source))).exits(3).says("1 row could not be moved");
    assert_eq!(source.rows("SELECT id FROM t WHERE id <= 11"), ["3", "11"]);
    let quiet = home.run(&format!("{} --purge --where 'id < 501' -q --statistics", line(&source))).exits(0);
    assert_eq!((quiet.out + &quiet.err, source.count("t")), (String::new(), 500));
}

#[test]
fn mariadb_purge_stops_at_its_run_time_or_its_sentinel() {
    let (home, source) = (Home::default(), orders(Server::source()));
    let slow = format!("{} --purge --where 1=1 --limit 2 --sleep 1", line(&source));
    home.run(&format!("{slow} --run-time 1s")).exits(4).says("stopped");
    let before = source.count("t");
    let running = home.start(&slow);
    wait_until("a batch", || source.count("t") < before);
    home.run("pt-archiver --stop --sentinel stop").exits(0);
    running.finish().exits(4).says("sentinel");
    assert!(source.count("t") > 500);
}

#[test]
fn mariadb_line_saved_as_a_job_runs_later_with_its_password() {
    let (home, source) = (Home::default(), orders(Server::source()));
    home.run(&format!("{} --dest t=a --where 'id <= 10' --save old", line(&source))).exits(0).says("nothing was run");
    assert_eq!(source.count("t"), 1000);
    home.run("job export")
        .says(&format!("sentinel = \"{}\"", home.path("").canonicalize().unwrap().join("stop").display()));
    assert_eq!(home.run("run old --wait --json").exits(0).json()["rows_moved"], 10);
    home.never_shows(PASSWORD);
}

#[test]
fn mariadb_is_reached_through_the_clients_option_files() {
    let (home, source) = (Home::default(), orders(Server::source()));
    let options = format!("[client]\nhost=127.0.0.1\nport={}\nuser=dba\npassword=\"{PASSWORD}\"\n", source.server.port);
    for (file, key, last) in [("named.cnf", "F=named.cnf,", 10), (".my.cnf", "", 20)] {
        home.write(file, &options);
        let line =
            format!("pt-archiver --sentinel stop --source {key}D={},t=t --purge --where 'id <= {last}'", source.name);
        home.run(&line).exits(0);
        assert_eq!(source.count("t"), 1000 - last);
    }
}

#[test]
fn mariadb_stays_untouched_by_a_line_that_is_refused() {
    let (home, source) = (Home::default(), orders(Server::source()));
    for (rest, code, cause) in [
        ("--dest t=a --where 1 --replace", 2, "lose one of the two"),
        ("--dest t=a --where 1 --ignore", 2, "lose one of the two"),
        ("--dest t=a --where 1 --columns id", 2, "would be lost"),
        ("--purge --where 1 --plugin Keep", 2, "which rows move"),
        ("--dest t=a --where 1 --file out.tsv", 2, "--file is refused"),
        ("--purge --where 1 --max-flow-ctl 5", 2, "--max-flow-ctl is refused"),
        ("--purge --where id > 5", 2, "quote missing"),
        ("--purge", 2, "--where is required"),
        ("--where 1", 2, "--dest, --file and --purge"),
        ("--purge --where 1 --version", 0, "stowdeck"),
        ("--dest t=t --where 1", 1, "is the source table"),
        ("--dest t=a,p=wrong --where 1", 1, "denied"),
    ] {
        assert!(!home.run(&format!("{} {rest}", line(&source))).exits(code).says(cause).err.contains(PASSWORD));
    }
    assert_eq!((source.count("t"), source.count("a")), (1000, 0));
}

#[test]
fn mariadb_line_that_skips_foreign_keys_orphans_no_row() {
    let (home, source) = (Home::default(), orders(Server::source()));
    let purge = format!("{} --purge --skip-foreign-key-checks --where", line(&source));
    home.run(&format!("{purge} 'id = 1'")).exits(0).says("no row is orphaned");
    source.execute("CREATE TABLE c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO c VALUES (2)");
    home.run(&format!("{purge} 'id = 2'")).exits(1).says("foreign key");
    home.run(&format!("{purge} 'id = 2' --with-children")).exits(0);
    assert_eq!((source.count("t"), source.count("c")), (998, 0));
}

#[test]
fn mariadb_crontab_line_finds_its_password_under_the_crontabs_home() {
    let (home, source) = (Home::default(), orders(Server::source()));
    std::fs::create_dir(home.path("other")).unwrap();
    home.write(
        "other/.my.cnf",
        format!("[client]\nhost=127.0.0.1\nport={}\nuser=dba\npassword={PASSWORD}\n", source.server.port),
    );
    let command = format!(
        "nice perl /usr/bin/pt-archiver --source D={},t=t --purge --where 'id <= 10' --sentinel stop",
        source.name
    );
    home.write("tab", format!("HOME={}\n@daily -n {command}\n", home.path("other").display()));
    home.run("import crontab tab --yes").exits(0).says("kind = \"archive\"");
    home.run(&format!("run {} --wait", home.list("job list")[0]["name"])).exits(0);
    assert_eq!(source.count("t"), 990);
}

#[test]
fn mariadb_line_whose_charset_changes_its_filter_is_refused() {
    let home = Home::default();
    let source = Server::source().database(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20)) CHARSET latin1;
         INSERT INTO t VALUES (1, _latin1 X'636166C3A9'), (2, 'tea'), (3, 'milk'), (4, _latin1 X'636166E9')",
    );
    let purge = |more: &str, filter: &str| home.run(&format!("{}{more} --purge --where \"{filter}\"", line(&source)));
    for more in [",A=latin1", " --charset latin1", " -Alatin1"] {
        purge(more, "v <> 'café'").exits(2).says("charset latin1");
    }
    purge(",A=latin1 --dest t=a,A=utf8mb4", "id = 1").exits(2).says("differ in charset");
    home.write(".my.cnf", "[client]\ndefault-character-set = latin1\n");
    purge("", "v <> 'café'").exits(2).says("charset latin1");
    assert_eq!(source.count("t"), 4);
    purge(",A=utf8mb4", "v = 'café'").exits(0);
    purge(",A=latin1", "v <> _latin1 X'636166C3A9'").exits(0);
    assert_eq!(source.rows("SELECT id FROM t"), ["1"]);
}

#[test]
fn mariadb_line_takes_the_options_of_perconas_files() {
    let (home, source) = (Home::default(), orders(Server::source()));
    home.write(".percona-toolkit.conf", "no-version-check\n");
    home.write(".pt-archiver.conf", "# Careful\nno-delete\nwhere = id <= 5 # for now\n");
    home.run(&format!("{} --purge", line(&source))).exits(2).says("--no-delete");
    home.run(&format!("{} --dest t=a --where 'id <= 10'", line(&source))).exits(0).says(".pt-archiver.conf gives");
    assert_eq!((source.count("t"), source.count("a")), (1000, 10));
    home.write("own.conf", "purge\nwhere=id > 990\n");
    home.run(&line(&source).replace("--sentinel", "--config own.conf --sentinel")).exits(0);
    home.write(".pt-archiver.conf", "replace\n");
    home.run(&format!("{} --purge --where 1", line(&source))).exits(2).says(".pt-archiver.conf: --replace is refused");
    assert_eq!(source.count("t"), 990);
}

#[test]
fn mariadb_crontab_line_finds_its_files_where_cron_would_start_it() {
    let (home, source) = (Home::default(), orders(Server::source()));
    std::fs::create_dir(home.path("elsewhere")).unwrap();
    home.write(
        "own.cnf",
        format!("[client]\nhost=127.0.0.1\nport={}\nuser=dba\npassword={PASSWORD}\n", source.server.port),
    );
    let command = format!("pt-archiver --source F=own.cnf,D={},t=t --where 'id <= 10'", source.name);
    home.write("elsewhere/tab", format!("@daily {command} --sentinel stop --file rows.txt\n"));
    let mut import = home.command("import crontab tab --yes");
    import.current_dir(home.path("elsewhere"));
    Running::start(import).finish().exits(0).says("kind = \"archive\"");
    let run = format!("run {} --wait", home.list("job list")[0]["name"]);
    home.write("stop", "");
    home.run(&run).exits(4);
    assert_eq!(source.count("t"), 1000);
    std::fs::remove_file(home.path("stop")).unwrap();
    home.run(&run).exits(0);
    assert_eq!((source.count("t"), home.read("rows.txt").lines().count()), (990, 10));
}
