//! Where runs go, and what one host can do to another's.

use crate::desk::{UNTIL_GO, job, text};
use crate::site::store;
use crate::support::{Server, SharedStore, wait_until};

#[test]
fn runs_spread_over_the_hosts_that_their_jobs_allow() {
    let store = store();
    let [a, b, c] = ["a --slots 1", "b --slots 1 --tag east", "c --slots 0"].map(|flags| store.host(flags));
    let jobs = [("one", ""), ("two", ""), ("three", ""), ("east", "run_on = ['east']"), ("lost", "run_on = ['west']")];
    c.apply(&jobs.map(|(name, policies)| job(name, policies, UNTIL_GO)).concat());
    c.run("job apply jobs.toml").exits(0).says(r#"no host is named or tagged "west""#);
    c.run("daemon").exits(1).says("runs no jobs");
    c.run("run one").exits(0).says("none runs a daemon");
    let _agents = [a.agent(), b.agent()];
    let hosts = [1, c.trigger("two")].map(|run| c.reaches(run, "running")["host"].clone());
    assert_ne!(hosts[0], hosts[1]);
    let three = c.trigger("three");
    c.waits(three, "a has no free slot of 1, b has no free slot of 1");
    c.waits(c.trigger("lost"), "is named or tagged west");

    c.run("hosts drain b").exits(0).says("still has 1 run");
    b.write("go", "");
    let east = c.trigger("east");
    c.waits(east, "b is draining");
    a.write("go", "");
    assert_eq!(c.reaches(three, "succeeded")["host"], "a");
    c.run("hosts resume b").exits(0);
    assert_eq!(c.reaches(east, "succeeded")["host"], "b");

    c.run("hosts rm b").exits(1).says("stop its daemon first");
    b.run("daemon --stop").exits(0);
    c.run("hosts rm b").exits(1).says("only the host b may run east");
    c.run("job disable east").exits(0);
    c.run("hosts rm b").exits(0);
    assert_eq!(c.list("runs --host b").len(), 2);
    assert_eq!(c.list("hosts").len(), 2);
}

#[test]
fn limits_hold_across_hosts() {
    let store = store();
    let [a, b] = ["a", "b"].map(|name| store.host(name));
    a.apply(&[job("here", "run_on = ['a']", UNTIL_GO), job("there", "run_on = ['b']", "true")].concat());
    a.run("settings max_runs 1").exits(0);
    let _agents = [a.agent(), b.agent()];
    a.reaches(b.trigger("here"), "running");
    b.run("run here").exits(1).says("overlap");
    let waiting = a.trigger("there");
    a.waits(waiting, "max_runs is 1");
    a.write("go", "");
    a.reaches(waiting, "succeeded");
}

fn one_host_controls_the_run_of_another(store: SharedStore) {
    let [a, b] = ["a", "b"].map(|name| store.host(name));
    let _agent = b.agent();
    a.apply(&job("talk", "run_on = ['b']", &format!("seq 100000; {UNTIL_GO}; echo bye")));
    let run = a.trigger("talk");
    let follower = a.start(&format!("logs {run} --follow"));
    wait_until("the output", || a.run(&format!("logs {run}")).out.contains("\n100000\n"));
    a.run(&format!("pause {run}")).exits(0).says("is paused");
    a.run(&format!("resume {run}")).exits(0).says("is running");
    b.write("go", "");
    assert_eq!(follower.finish().exits(0).says("bye").out, b.run(&format!("logs {run}")).out);

    b.apply(&format!("[[job]]\nname = 'move'\n{}batch_rows = 1\nrows_per_second = 2\n", b.archive_step("shop", 500)));
    assert!(a.run("job export move").out.contains(r#"run_on = ["b"]"#));
    let run = a.trigger("move");
    a.once(run, "rows", |run| run["rows_moved"].as_u64() > Some(0));
    a.run("hold --reason freeze").exits(0);
    assert!(text(&a.reaches(run, "paused")["progress"]["hold"]).contains("freeze"));
    a.run("hold lift").exits(0);
    a.run(&format!("retune {run} --rows-per-second 3")).exits(0);
    wait_until("the new limits", || a.run(&format!("logs {run}")).out.contains("new limits"));
    a.run(&format!("kill {run}")).exits(0);
    a.reaches(run, "killed");
    assert_eq!(a.host("b")["pins"].as_array().unwrap().len(), 0);
    a.run(&format!("restore --run {run} --yes")).exits(0);
    assert_eq!(b.rows_in("shop"), 500);
}

#[test]
fn one_host_controls_the_run_of_another_directly() {
    one_host_controls_the_run_of_another(store());
}

#[test]
fn one_host_controls_the_run_of_another_behind_pgbouncer() {
    one_host_controls_the_run_of_another(SharedStore::on(Server::postgres_pooled()[1], 30));
}

#[test]
fn a_host_that_lacks_a_secret_or_a_key_says_so_and_another_runs_the_job() {
    let (store, source) = (store(), Server::postgres()[0].database(""));
    let [a, b] = ["a", "b"].map(|name| store.host(name));
    a.run(&format!("conn add shop {}", source.url())).exits(0);
    a.apply("[[job]]\nname = 'ask'\n[[job.step]]\nkind = 'sql'\nconnection = 'shop'\nsql = 'SELECT 1'\n");
    let _agent = b.agent();
    let run = b.trigger("ask");
    b.waits(run, "b lacks the password of shop");
    let agent = a.agent();
    assert_eq!(b.reaches(run, "succeeded")["host"], "a");
    drop(agent);

    b.write("password", "test-secret\n");
    let mut command = b.command("conn password shop");
    assert!(command.stdin(std::fs::File::open(b.path("password")).unwrap()).status().unwrap().success());
    assert_eq!(b.reaches(b.trigger("ask"), "succeeded")["host"], "b");
    let dump = ["connections", "runs", "audit", "meta", "hosts", "jobs"]
        .map(|table| store.rows(&format!("SELECT * FROM {table}")).concat());
    assert!(!dump.concat().contains("test-secret"));

    store.rows("UPDATE connections SET body = replace(body, 'dba@', 'thief@')");
    b.run("conn test shop").exits(1).says("conn password shop");

    store.rows(r#"UPDATE jobs SET body = '{"from_the_future":1,' || substr(body, 2)"#);
    b.waits(b.trigger("ask"), "b is too old to know the job's key from_the_future");
    b.run("job disable ask").exits(1).says("would drop");
}

#[test]
fn a_job_keeps_the_zone_that_it_was_saved_in_and_boots_with_its_host() {
    let store = store();
    let [a, b] = ["a", "b"].map(|name| store.host(name));
    let jobs =
        [job("nightly", "schedule = '30 2 * * *'", "true"), job("boot", "schedule = '@reboot'", "true")].concat();
    for (home, zone) in [(&a, "Asia/Shanghai"), (&b, "Europe/Paris")] {
        home.write("jobs.toml", &jobs);
        assert!(home.command("job apply jobs.toml").env("TZ", zone).output().unwrap().status.success());
    }
    a.run("job export nightly").says("Asia/Shanghai");
    let _agents = [b.agent(), a.agent()];
    a.wait_for_run("the boot", |run| run["status"] == "succeeded");
    assert_eq!(Vec::from_iter(a.runs().iter().map(|run| text(&run["host"]).to_owned())), ["a"]);
}
