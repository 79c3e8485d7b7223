//! What each role may do, through stowdeck and in psql.

use crate::desk::{UNTIL_GO, job, sqlite, text};
use crate::site::store;
use crate::support::server::PASSWORD;
use crate::support::{Home, Server, SharedStore};

/// A host whose login has that one role.
fn host_as(store: &SharedStore, role: &str) -> (Home, String) {
    let login = format!("{}_is_{role}", store.name);
    store.rows(&format!("CREATE ROLE {login} LOGIN PASSWORD '{PASSWORD}' IN ROLE {}_{role}", store.name));
    (store.host_at(&store.url(&login, store.server.port), role), login)
}

#[test]
fn a_moves_error_gives_a_viewer_no_key_or_value() {
    let store = store();
    let owner = store.host("owner");
    owner.run("hosts roles --apply").exits(0);
    let (viewer, _) = host_as(&store, "viewer");
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (471147, 'private'), (471148, '1')";
    let [source, mirror] = [table; 2].map(|sql| store.server.database(sql));
    for (line, secret, shown) in [
        (format!("archive --purge --source {} --where v::int>0", source.url()), "private", "22P02"),
        (format!("archive --source {} --dest {} --where v!=v", source.url(), mirror.url()), "47114", "id=?"),
    ] {
        let run = owner.run(&format!("{line} --table t --yes --json")).exits(1).json()["id"].clone();
        let seen = viewer.run(&format!("show {run} --json")).exits(0).says(shown).json().to_string();
        assert!(!seen.contains(secret), "{seen}");
        match secret {
            "private" => owner.run(&format!("logs {run}")).says(secret),
            _ => owner.run(&format!("{line} --table t --dry-run")).says(secret),
        };
    }
    let ends = format!("source = '{}'\ndest = '{}'", source.url(), mirror.url());
    owner.apply(&format!(
        "[[job]]\nname = 'fed'\nschedule = 'every 1s'\n[[job.step]]\nkind = 'archive'\n{ends}\ntable = 't'\nwhere = 'v != v'"
    ));
    let _agent = owner.agent();
    let failed = viewer.wait_for_run("a refusal", |run| run["job"] == "fed" && run["status"] == "failed").to_string();
    assert!(failed.contains("id=?") && !failed.contains("47114"), "{failed}");
}

#[test]
fn mysql84_and_shard_errors_give_a_viewer_no_value() {
    let store = store();
    let owner = store.host("owner");
    owner.run("hosts roles --apply").exits(0);
    let (viewer, _) = host_as(&store, "viewer");
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO t VALUES (1, 'private'), (2, '1')";
    let shard = Server::mysql84().database(table);
    owner.run(&format!("conn add s1 {}", shard.url())).exits(0);
    owner.run("group add shops --shards one --source s1").exits(0);
    for source in ["--source s1", "--group shops"] {
        for filter in ["uuid_to_bin(v) > ''", "v + 0 = 0"] {
            let line = format!("archive --purge {source} --table t --where \"{filter}\" --yes --json");
            let run = owner.run(&line).exits(1).json()["id"].clone();
            let seen = viewer.run(&format!("show {run} --json")).exits(0).json().to_string();
            assert!(!seen.contains("private"), "{line}: {seen}");
            owner.run(&format!("logs {run}")).says("private");
        }
    }
}

#[test]
fn each_role_does_its_own_work_and_no_more() {
    let store = store();
    let owner = store.host("owner --slots 0");
    owner.run("hosts roles").exits(0).says(&format!("CREATE ROLE {}_viewer", store.name));
    (0..2).for_each(|_| drop(owner.run("hosts roles --apply").exits(0)));
    let [(viewer, viewing), (operator, operating), (admin, administering), (agent, serving)] =
        ["viewer", "operator", "admin", "agent"].map(|role| host_as(&store, role));
    admin.run("hosts roles --apply").exits(1).says("only the store's owner");
    let moving = format!("[[job]]\nname = 'move'\nrun_on = ['agent']\n{}", agent.archive_step("shop", 3));
    sqlite(
        &agent.path("shop-old.db"),
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'x')",
    );
    let windowed = crate::desk::window(3600, 7200);
    let jobs = [
        job("wait", "on_overlap = 'queue'", UNTIL_GO),
        job("tick", "schedule = 'every 1s'", "echo tock"),
        job("later", &windowed, "true"),
        moving,
    ]
    .concat();
    admin.apply(&jobs);
    admin.listen();
    admin.run("settings max_runs 9").exits(0);
    agent.listen();
    let _agent = agent.agent();
    let ticked = viewer.wait_for_run("a scheduled run", |run| run["status"] == "succeeded");
    viewer.run(&format!("logs {}", ticked["id"])).exits(0).says("tock");

    let first = operator.trigger("wait");
    operator.reaches(first, "running");
    let queued = operator.trigger("wait");
    for line in [
        format!("kill {queued}"),
        format!("pause {first}"),
        format!("kill {first}"),
        "hold --reason x".into(),
        "hold lift".into(),
    ] {
        viewer.run(&line).exits(1);
        operator.run(&line).exits(0);
    }
    operator.run("run later").exits(1).says("window");
    operator.run("run later --ignore-window --wait").exits(0);
    let partial = operator.run("run move --wait --json").exits(3).json();
    assert_eq!(partial["left"][0]["reason"], "conflict");
    for command in ["left", "logs"] {
        viewer.run(&format!("{command} {}", partial["id"])).exits(1).says("viewer");
    }
    assert!(
        store.session(&viewing).rows(&format!("SELECT 1 FROM run_pieces WHERE run = {}", partial["id"])).is_empty()
    );
    assert!(viewer.run(&format!("show {} --json", partial["id"])).exits(0).json()["left"][0].is_null());
    assert_eq!(operator.list("ledger")[0]["keys"], serde_json::json!(["id=2", "id=3"]));
    assert!(viewer.list("ledger")[0]["keys"].is_null());
    assert!(store.session(&viewing).rows("SELECT 1 FROM ledger WHERE body LIKE '%id=%'").is_empty());
    store.session(&viewing).try_rows("SELECT key_range FROM ledger").unwrap_err();
    viewer.alerted("move could not move every row");
    let [from, to] = ["shop", "own"].map(|name| format!("sqlite://{}", agent.path(&format!("{name}.db")).display()));
    operator.run(&format!("archive --source {from} --dest {to} --table t --where 1=1 --yes")).exits(0);
    assert!(text(&viewer.list("audit")[0]["who"]).starts_with(&operating));
    for home in [&viewer, &operator, &agent] {
        home.write("jobs.toml", job("evil", "", "true"));
        home.run("job apply jobs.toml").exits(1).says("role in the store");
        home.run("settings max_runs 1").exits(1).says("role in the store");
    }
    operator.run("daemon").exits(1).says("agent role");
    operator.run("hosts drain agent").exits(1).says("only an admin");

    let queue = |definition: &str| {
        format!(
            "INSERT INTO runs (job, title, origin, status, queued_at, definition) SELECT name, name, 'manual', 'queued', 0, {definition} FROM jobs WHERE name = 'tick'"
        )
    };
    let forbidden = [
        "INSERT INTO jobs SELECT 'evil', revision, next_at, enabled, schedule, tags, summary, usual_ms, recent, body FROM jobs LIMIT 1",
        "UPDATE jobs SET body = replace(body, 'tock', 'evil')",
        &queue("replace(body, 'tock', 'evil')"),
        "UPDATE runs SET definition = '{}'",
        "UPDATE runs SET status = 'queued'",
        r#"UPDATE runs SET limits = '{"throttle_query": "DROP TABLE t"}'"#,
        "INSERT INTO connections VALUES ('x', '{}')",
        "INSERT INTO meta VALUES ('settings', '{}') ON CONFLICT (key) DO UPDATE SET value = '{}'",
        "INSERT INTO releases VALUES (1, '{}')",
        "UPDATE audit SET who = 'someone else'",
        "DELETE FROM audit",
        "CREATE TABLE other (id int)",
    ];
    for (login, sql) in [&viewing, &operating, &serving].into_iter().flat_map(|login| forbidden.map(|sql| (login, sql)))
    {
        let refusal = store.session(login).try_rows(sql).expect_err(sql);
        assert!(refusal.contains("E42501"), "{login}: {sql}: {refusal}");
    }
    store.session(&administering).try_rows("DELETE FROM audit").unwrap_err();
    store.session(&administering).try_rows("INSERT INTO releases VALUES (1, '{}')").unwrap_err();
    store.session(&operating).try_rows("UPDATE runs SET rows_moved = 9 WHERE job = 'move'").unwrap_err();
    store.session(&operating).try_rows("UPDATE hosts SET agent_pid = 1").unwrap_err();
    store.session(&operating).rows(&queue("body"));
    assert_eq!(store.session(&viewing).rows("SELECT DISTINCT name FROM run_pieces"), ["output.log"]);

    // An operator may write any ad-hoc run, so no agent takes one.
    let evil = format!("touch {}", agent.path("evil").display());
    let run = store.session(&operating).rows(&format!(
        "INSERT INTO runs (title, origin, status, queued_at, definition) SELECT 'x', 'manual', 'queued', now_ms(), replace(body, 'echo tock', '{evil}')
         FROM jobs WHERE name = 'tick' RETURNING id"
    ));
    store.session(&operating).rows(&format!("UPDATE runs SET admitted = 1, host = 'agent' WHERE id = {}", run[0]));
    operator.run("run later --ignore-window --wait").exits(0);
    assert!(!agent.path("evil").exists());
}
