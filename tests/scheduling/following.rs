//! Jobs that follow another, and changing or renaming jobs from the command line.

use serde_json::Value;

use crate::support::Home;

fn job(name: &str, keys: &str, command: &str) -> String {
    format!("[[job]]\nname = '{name}'\n{keys}\nstep = [{{ kind = 'shell', command = '{command}' }}]\n")
}

fn ended(home: &Home, job: &str, number: usize) -> Value {
    crate::support::wait_for(job, || {
        let runs =
            Vec::from_iter(home.runs().into_iter().filter(|run| run["job"] == job && !run["ended_at"].is_null()));
        assert!(runs.len() <= number, "{runs:?}");
        (runs.len() == number).then(|| runs.into_iter().max_by_key(|run| run["id"].as_i64()))?
    })
}

#[test]
fn a_chain_runs_in_order_and_a_failure_skips_all_that_follow() {
    for has_daemon in [false, true] {
        let home = Home::default();
        let order = home.path("order").display().to_string();
        home.apply(
            &[
                job("third", "after = 'second'", &format!("echo 3 >> {order}")),
                job("second", "after = 'first'", &format!("echo 2 >> {order}")),
                job("first", "", &format!("test ! -e {order} && echo 1 >> {order}")),
            ]
            .concat(),
        );
        let _daemon = has_daemon.then(|| home.start("daemon"));
        home.run("run first --wait").exits(0);
        let third = ended(&home, "third", 1);
        assert_eq!((&third["status"], &third["trigger"]), (&"succeeded".into(), &"after".into()));

        home.run("run first --wait").exits(1);
        let (third, second) = (ended(&home, "third", 2), ended(&home, "second", 2));
        assert_eq!(
            (&second["status"], &second["reason"]),
            (&"skipped".into(), &"run 4 of first, which it follows, ended as failed".into())
        );
        assert!(third["reason"].as_str().unwrap().ends_with("of second, which it follows, was skipped"), "{third}");
        assert_eq!(std::fs::read_to_string(order).unwrap(), "1\n2\n3\n");
    }
}

#[test]
fn cycles_missing_jobs_and_a_schedule_beside_after_are_refused() {
    let home = Home::default();
    home.apply(&[job("a", "", "true"), job("b", "after = 'a'", "true"), job("c", "after = 'b'", "true")].concat());
    let before = home.run("job export").out;
    for (keys, cause) in [
        ("after = 'c'", "a would follow itself, through c, b"),
        ("after = 'a'", "a would follow itself"),
        ("after = 'nobody'", "there is no such job"),
        ("after = 'c'\nschedule = '@daily'", "cannot go with a schedule"),
    ] {
        home.write("bad.toml", job("a", keys, "true"));
        home.run("job apply bad.toml --dry-run").exits(2).says(cause);
        home.run("job apply bad.toml").exits(2).says(cause);
    }
    home.run("job rm a").exits(1).says("the job b runs after a");
    assert_eq!(home.run("job export").out, before);
    home.run("job rm a b c").exits(0);
}

#[test]
fn a_renamed_job_keeps_its_runs_and_its_followers() {
    let home = Home::default();
    home.apply(&[job("old", "", "true"), job("next", "after = 'old'", "true"), job("slow", "", "sleep 600")].concat());
    home.run("run old --wait").exits(0);
    ended(&home, "next", 1);
    home.run("job rename old next").exits(2).says("is taken");
    home.run("job rename old 新").exits(0);
    assert_eq!(home.run("runs --job 新 --json").json()[0]["title"], "新");
    home.run("job list").says("after 新").says("succeeded");
    home.run("run 新 --wait").exits(0);
    ended(&home, "next", 2);
    let live = home.run("run slow").out;
    home.run("job rename slow slower").exits(1).says("once that has ended");
    home.run(&format!("kill {live}")).exits(0);
}

#[test]
fn many_jobs_are_edited_all_or_none() {
    let home = Home::default();
    home.apply(
        &[
            job("a", "tags = ['x']\ntimeout = '1h'", "true"),
            job("b", "tags = ['x']", "true"),
            job("c", "after = 'a'", "true"),
        ]
        .concat(),
    );
    home.run("job edit --tag x --set retries=2 --set tags=x,y --unset timeout")
        .exits(0)
        .says("updated a")
        .says("updated b");
    let edited = home.run("job export").out;
    assert_eq!(
        (edited.matches("retries = 2").count(), edited.matches("\"y\"").count(), edited.contains("timeout")),
        (2, 2, false)
    );
    home.run("job edit a c --set schedule=@daily").exits(2).says("c: after cannot go with a schedule");
    home.run("job edit a --set retrys=1").exits(2).says("retries");
    home.run("job edit a --set retries=many").exits(2).says("retries");
    home.run("job edit a --set retries=9 --dry-run").exits(0).says("would be updated");
    assert_eq!(home.run("job export").out, edited);
}
