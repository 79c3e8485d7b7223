//! `job apply`, its errors, and `job export`.

use crate::desk::{home_with, job};
use crate::support::Home;

const EVERY_KEY: &str = r#"[[job]]
name = "订单 归档"
schedule = "30 2 * * mon-fri"
zone = "Asia/Shanghai"
enabled = false
description = "Old orders, \"quoted\""
tags = ["夜间", "shop"]
window = "01:00-05:30"
timeout = "3h"
retries = 2
retry_delay = "90s"
on_overlap = "queue"
on_missed = "run_once"
restart_lost = true
continue_on = ["partial"]
alert = ["pager"]

[[job.step]]
kind = "archive"
source = "shop"
table = "orders"
column = "created"
older_than = "6mo"
where = "state = 'done'"
dest = "mysql://dba:hunter2@db.invalid:3306/old"
batch_rows = 100

[[job.step]]
kind = "shell"
command = """
echo 'one' \\
  "two"
"""
env = { A = "1" }

[[job.step]]
kind = "sql"
connection = "shop"
sql = "ANALYZE"
"#;

fn furnished_home() -> Home {
    let home = Home::default();
    home.run("conn add shop sqlite://shop.db").exits(0);
    home.run("alert add pager command true").exits(0);
    home
}

#[test]
fn an_export_applies_back_to_the_same_jobs_and_holds_no_password() {
    let (home, other) = (furnished_home(), furnished_home());
    home.apply(&format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n")));
    let export = home.run("job export").exits(0).out;
    let public: toml::Table = EVERY_KEY.replace(":hunter2", "").parse().unwrap();
    assert_eq!(export.parse::<toml::Table>().unwrap(), public);
    other.apply(&export);
    assert_eq!(other.run("job export").out, export);
    home.write("export.toml", &export);
    assert_eq!(home.run("job apply export.toml").exits(0).out, "unchanged 订单 归档\n");
    assert_eq!([home.list("job list --tag 夜间").len(), home.list("job list --tag day").len()], [1, 0]);
    home.run("job show '订单 归档'").exits(0).says("at 02:30 on Mon-Fri");
    home.never_shows("hunter2");
}

#[test]
fn an_error_gives_the_file_the_line_and_a_suggestion_and_nothing_is_applied() {
    let home = furnished_home();
    let good = job("good", "", "true");
    for (from, to, line, cause) in [
        ("timeout", "timout", 9, "did you mean \"timeout\""),
        ("\"3h\"", "3", 9, "timeout: invalid type"),
        ("\"3h\"", "\"3m\"", 9, "'min' or 'mo'"),
        ("Asia/Shanghai", "CST8", 4, "not a time zone"),
        ("30 2 * *", "30 2 32 2", 3, "not a day of month"),
        ("01:00-05:30", "1am", 8, "such as 01:00-05:30"),
        ("\"queue\"", "\"wait\"", 12, "`skip` or `queue`"),
        ("[\"pager\"]", "[\"pagr\"]", 16, "did you mean \"pager\""),
        ("source = \"shop\"", "source = \"shp\"", 20, "did you mean \"shop\""),
        ("connection = \"shop\"", "connection = \"shoq\"", 38, "did you mean \"shop\""),
        ("state = 'done'", "1; DROP TABLE t", 24, "where is not valid"),
        ("hunter2@", "hunter2#@", 25, "%23"),
        ("/old\"", "/old", 25, ""),
        ("\"sql\"", "\"sq\"", 37, "did you mean \"sql\""),
    ] {
        home.write("任务.toml", (good.clone() + &EVERY_KEY.replacen(from, to, 1)).replace('\n', "\r\n"));
        let place = format!("任务.toml:{}: ", line + good.lines().count());
        assert!(!home.run("job apply 任务.toml").exits(2).says(&place).says(cause).err.contains("hunter2"));
    }
    assert_eq!(home.list("job list").len(), 0);
}

#[test]
fn a_file_that_is_no_job_file_is_refused_with_the_cause() {
    let home = Home::default();
    home.run("job apply absent.toml").exits(2).says("cannot read absent.toml");
    for (content, cause) in [
        (b"\xff\xfe[\0[\0".to_vec(), "not UTF-8"),
        (b"[[jobs]]\nname = 'a'".to_vec(), "starts with a [[job]] line"),
        (b"[[job]]\nname = 'a'".to_vec(), "has no step"),
        (job("a", "", "true").repeat(2).into_bytes(), "defined twice"),
        (job("a", "", "true").replace("'a'", "\"\\u001b[2J\"").into_bytes(), "control character"),
    ] {
        home.write("f.toml", content);
        assert!(!home.run("job apply f.toml").exits(2).says(cause).err.contains('\x1b'));
    }
}

#[test]
fn apply_updates_and_never_deletes_and_a_dry_run_changes_nothing() {
    let home = home_with(&(job("a", "", "true") + &job("b", "", "true")));
    home.write("f.toml", job("b", "retries = 1", "false") + &job("c", "", "true"));
    let preview = home.run("job apply f.toml --dry-run").exits(0).out;
    assert_eq!(preview, "would be updated b retries, step 1 command\nwould be created c\n");
    assert_eq!(home.list("job list").len(), 2);
    home.run("job apply f.toml").exits(0);
    assert_eq!(home.list("job list").len(), 3);
    home.run("job rm a bb").exits(2).says("no job \"bb\"");
    home.run("run a --wait").exits(0);
}
