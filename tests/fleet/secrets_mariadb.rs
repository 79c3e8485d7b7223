//! One password, given in every way, and searched for everywhere.

use mysql::prelude::Queryable;

use crate::support::{Home, Server, wait_until};

const SECRET: &str = "c0rrect-h0rse";

/// The arguments of each process that runs in `home`.
fn arguments_of_processes(home: &Home) -> Vec<String> {
    let read = |process: &std::fs::DirEntry, file: &str| {
        String::from_utf8_lossy(&std::fs::read(process.path().join(file)).unwrap_or_default()).into_owned()
    };
    let own = format!("STOWDECK_HOME={}\0", home.root().display());
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter(|process| read(process, "environ").contains(&own))
        .map(|process| read(&process, "cmdline"))
        .collect()
}

#[test]
fn a_password_is_in_no_log_error_alert_json_export_or_argument() {
    let (home, source) =
        (Home::default(), Server::source().database("CREATE TABLE t (id INT PRIMARY KEY) SELECT 1 AS id"));
    let (user, place) = (format!("u_{}", source.name), format!("127.0.0.1:{}/{}", source.server.port, source.name));
    let grant = format!("GRANT ALL ON *.* TO {user} IDENTIFIED BY '{SECRET}'");
    source.server.connect().query_drop(grant).unwrap();
    home.write("secret", SECRET);
    home.write("own.cnf", format!("[client]\npassword={SECRET}\n"));
    home.write("fleet.toml", format!("[credentials.x]\npassword = '{SECRET}'\n[[connection]]\nname = 'synced'\nurl = 'mysql://{user}@{place}'\ncredentials = 'x'"));
    let (url, wrong) = (format!("mysql://{user}:{SECRET}@{place}"), format!("mysql://nobody:{SECRET}@{place}"));
    let mut shown = String::new();
    let mut run = |line: &str, code: i32| {
        let outcome = home.run(line).exits(code);
        shown += &(outcome.out + &outcome.err);
    };
    run(&format!("conn add saved {url}"), 0);
    run(&format!("conn add wrong {wrong}"), 0);
    run(&format!("conn add file mysql://{user}@{place} --password-file secret"), 0);
    run(&format!("conn add options mysql://{user}@{place} --option-file own.cnf"), 0);
    run(
        &format!("conn add command mysql://{user}@{place} --password-command 'cat ~/secret; cat ~/secret >&2; false'"),
        0,
    );
    run(&format!("conn add bad mysql://{user}:{SECRET}#@{place}"), 2);
    run("inventory sync fleet.toml --yes --test", 0);
    run(
        "group add g --shards {a,b} --source {synced,wrong} --table {table}{,2} --dest file --dest-table {table}_{shard}",
        0,
    );
    run("alert add log command 'cat >> ~/alerts; env >> ~/alerts'", 0);
    let step = |name: &str, keys: String| format!("[[job]]\nname = '{name}'\n[[job.step]]\n{keys}\n");
    let archive = |ends: String| format!("kind = 'archive'\ntable = 't'\nwhere = 'id > 0'\n{ends}");
    home.apply(
        &[
            step("good", archive(format!("source = '{url}'\ndest = 'options'\ndest_table = 'old'"))),
            step("denied", archive(format!("source = '{wrong}'\npurge = true"))),
            step("vault", archive("source = 'command'\npurge = true".to_owned())),
            step("group", archive("group = 'g'".to_owned())),
            step("sql", format!("kind = 'sql'\nconnection = '{url}'\nsql = 'SELECT nonsense'")),
        ]
        .concat(),
    );

    let _daemon = home.daemon();
    home.hold("verified");
    run("run good", 0);
    wait_until("the move", || home.reached("verified"));
    let arguments = arguments_of_processes(&home);
    assert!(arguments.iter().any(|line| line.contains("execute")), "{arguments:?}");
    home.release("verified");
    home.reaches(1, "succeeded");
    for job in ["denied", "vault", "group", "sql"] {
        run(&format!("run {job} --wait --json"), 1);
    }
    run(&format!("archive --source {wrong} --table t --where 1=1 --purge --yes --json"), 1);
    run(&format!("archive --source {url} --table t --where 1=1 --dest {url} --dest-table old --dry-run --json"), 0);
    run(&format!("archive --source {url} --table t --where 1=1 --purge --replica {wrong} --yes --json"), 1);
    run(&format!("conn test {wrong} --json"), 1);
    run("conn test", 1);
    for line in [
        "inventory export",
        "group show g --json",
        "shards 4 --json",
        "job show good",
        "job plan good",
        "logs 1",
        "logs 4",
    ] {
        run(line, 0);
    }
    wait_until("the alerts", || home.read("alerts").contains("sql failed"));
    assert!(shown.contains("Access denied") && home.read("alerts").contains("Access denied"));
    for (what, text) in [("output", shown), ("alerts", home.read("alerts")), ("arguments", arguments.concat())] {
        assert!(!text.contains(SECRET), "it is in the {what}: {text}");
    }
    home.never_shows(SECRET);
}
