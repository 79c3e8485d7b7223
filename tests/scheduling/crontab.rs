//! `import crontab`.

use std::fs::File;

use serde_json::{Value, json};

use crate::desk::text;
use crate::support::{Home, Running};

const CRONTAB: &str = "# m h dom mon dow command\r\nSHELL=/bin/bash\r\nMAILTO=dba@example.com\r\nGREETING = ' $hi '\r\n\
    DBPASS=hunter2\r\nCRON_TZ=Asia/Shanghai\r\n\r\n# Nightly dump\r\n\
    30\t2 * * 7\tmysqldump() { echo \"$1|$GREETING|$DBPASS|$PWD\"; }; mysqldump -p'hunter2; x' | gzip > d$(echo \\%F).gz\r\n\
    # The password is hunter2\r\n*/5 * * * * cat > mail%Dear DBA,%mysql -phunter2\r\n\
    0 0 30 2 * find /backup/mysql -mtime +7 -print\r\n\
    @daily /usr/bin/pt-archiver --source h=db.invalid,u=dba,p=hunter2,D=shop,t=orders --purge \
    --where 'created < NOW() - INTERVAL 70 DAY' --limit 500 --bulk-delete >> /var/log/purge.log 2>&1";

fn imported(home: &Home, topic: &str) -> Value {
    let name =
        home.list("job list").into_iter().find(|job| text(&job["name"]).contains(topic)).unwrap()["name"].clone();
    home.run(&format!("job show {name} --json")).exits(0).json()
}

#[test]
fn a_preview_warns_masks_passwords_and_changes_nothing() {
    let home = Home::default();
    home.write("tab", CRONTAB);
    let preview = home.run("import crontab tab").exits(0).says("4 jobs to import; nothing was changed");
    for warning in ["has a password", "at its first %", "dba@example.com", "never comes", "redirected", "+7 -print"] {
        assert!(preview.out.contains(warning), "no {warning:?} in {}", preview.out);
    }
    assert!(!preview.out.contains("hunter2"), "{}", preview.out);
    assert_eq!(home.list("job list").len(), 0);
    assert!(!home.root().join("secrets").exists());
}

#[test]
fn jobs_arrive_disabled_once_and_run_as_cron_ran_them() {
    let home = Home::default();
    home.write("tab", CRONTAB);
    let mut from_input = home.command("import crontab - --yes");
    from_input.stdin(File::open(home.path("tab")).unwrap());
    Running::start(from_input).finish().exits(0).says("imported 4 jobs, disabled");
    let dump = imported(&home, "mysqldump");
    let fields = ["enabled", "schedule", "zone", "description"].map(|key| &dump[key]);
    assert_eq!(json!(fields), json!([false, "30 2 * * 7", "Asia/Shanghai", "Nightly dump"]));
    let purge = &imported(&home, "orders")["step"][0];
    let fields = ["kind", "source", "table", "purge", "batch_rows"].map(|key| &purge[key]);
    assert_eq!(json!(fields), json!(["archive", "mysql://dba@db.invalid:3306", "shop.orders", true, 500]));

    home.run(&format!("run {} --wait", dump["name"])).exits(0);
    let unpacked = std::process::Command::new("zcat").arg(home.path("d%F.gz")).output().unwrap().stdout;
    let folder = home.path("").canonicalize().unwrap();
    assert_eq!(String::from_utf8(unpacked).unwrap(), format!("-phunter2; x| $hi |hunter2|{}\n", folder.display()));
    home.run(&format!("run {} --wait", imported(&home, "cat")["name"])).exits(0);
    assert_eq!(home.read("mail"), "Dear DBA,\nmysql -phunter2\n");

    home.run(&format!("job enable {}", dump["name"])).exits(0);
    home.run("import crontab tab --yes").exits(0).says("0 jobs to import");
    assert_eq!((home.list("job list").len(), &imported(&home, "mysqldump")["enabled"]), (4, &json!(true)));
    home.never_shows("hunter2");
}

#[test]
fn every_kind_of_line_end_gives_the_same_jobs() {
    let home = Home::default();
    let [by_lf, by_cr] = ["\n", "\r"].map(|end| {
        home.write("tab", CRONTAB.replace("\r\n", end) + "\n");
        home.run("import crontab tab").exits(0).says("4 jobs to import").out
    });
    assert_eq!(by_cr, by_lf);
}

#[test]
fn a_user_column_is_known_by_the_path_or_asked_about() {
    let home = Home::default();
    std::fs::create_dir(home.path("cron.d")).unwrap();
    for name in ["tab", "cron.d/backup"] {
        home.write(name, "17 3 * * * mysql /opt/backup.sh\n");
    }
    home.run("import crontab tab --yes").exits(2).says("tab:1: ").says("--user-column");
    home.run("import crontab tab --user-column no").exits(0).says("\"mysql /opt/backup.sh\"");
    home.run("import crontab cron.d/backup --yes --enable").exits(0).says("cron ran it as mysql");
    let job = imported(&home, "backup.sh");
    assert_eq!(json!([job["step"][0]["command"], job["enabled"]]), json!(["/opt/backup.sh", true]));
}

#[test]
fn a_line_that_cron_would_refuse_stops_the_import() {
    let home = Home::default();
    home.write("tab", "0 1 * * * true\n0 2 * * * mysqldump \\\n  -phunter2 shop\n");
    let refusal = home.run("import crontab tab --yes").exits(2).says("tab:3: ").says("no continuation lines");
    assert!(!refusal.err.contains("hunter2") && home.list("job list").is_empty());
}

#[test]
fn a_pt_archiver_line_keeps_its_variables_or_stays_a_shell_step() {
    let home = Home::default();
    let line = "0 1 * * * pt-archiver --source h=db.invalid,u=dba,D=d,t=t --purge --where 1";
    home.write("tab", format!("MYSQL_PWD=hunter2\n{line}\n{line} --plugin x\nMYSQL_TCP_PORT=3307\n{line}"));
    let outcome =
        home.run("import crontab tab --yes").exits(0).says("--plugin is refused").says("MYSQL_TCP_PORT may change");
    let first = outcome.out.split("# Line 3").next().unwrap();
    assert!(first.contains("kind = \"archive\"") && first.contains("has a password"), "{first}");
    assert_eq!(outcome.out.matches("kind = \"shell\"").count(), 2);
    home.never_shows("hunter2");
}

#[test]
fn jobs_are_named_after_their_scripts_and_enabled_together() {
    let home = Home::default();
    let lines =
        "\u{feff}CRON_TZ=\n0 1 * * * cd /opt && /bin/sh 备份.sh\n0 2 * * * flock -n /x.lock python3 /opt/rotate.py\n";
    let comment_in_gbk = b"# \xb1\xb8\xb7\xdd\n";
    home.write("tab", [lines.as_bytes(), comment_in_gbk, b"0 3 * * * echo \xb1\xb8"].concat());
    home.run("import crontab tab --yes").exits(2).says("tab:5: this is not UTF-8");
    home.write("tab", [lines.as_bytes(), comment_in_gbk].concat());
    home.run("import crontab tab --yes").exits(0);
    home.run("job enable --tag corn").exits(2).says("did you mean \"cron\"");
    home.run("job enable --tag cron").exits(0);
    assert!(["cron-备份.sh-", "cron-rotate.py-"].iter().all(|name| imported(&home, name)["enabled"] == true));
}

#[test]
fn a_password_that_the_shell_repeats_stays_out_of_the_log_and_the_reason() {
    let home = Home::default();
    home.write("tab", "SHELL=/bin/bash\n@daily mysqldump -p'hunter2' shop )\n");
    home.run("import crontab tab --yes").exits(0);
    home.run(&format!("run {} --wait", imported(&home, "mysqldump")["name"])).exits(1).says("-p'***' shop");
    home.never_shows("hunter2");
}

#[test]
fn a_line_keeps_the_home_that_cron_gave_it() {
    let home = Home::default();
    let preview = |text: String, user_column: &str| {
        home.write("tab", text);
        home.run(&format!("import crontab tab --dry-run --user-column {user_column}"))
    };
    let line = "pt-archiver --source S=my.sock,u=dba,D=d,t=t --dest t=a --where 1 --sentinel stop";
    let other = home.path("other").display().to_string();
    std::fs::create_dir(&other).unwrap();
    home.write("other/.pt-archiver.conf", "no-delete");
    let moved = || preview(format!("HOME={other}\n@daily {line}"), "no").exits(0);
    moved().says(&format!("{other}/stop")).says(&format!("socket={other}/my.sock")).says("keep_source = true");
    home.write("other/.my.cnf", "[client]\nssl");
    moved().says(&format!("option-file={other}/.my.cnf"));

    let entry = std::process::Command::new("sh").args(["-c", "printf %s ~daemon"]).output().unwrap();
    let folder = String::from_utf8(entry.stdout).unwrap();
    preview(format!("@daily daemon {line}"), "yes").exits(0).says(&format!("sentinel = \"{folder}/stop\""));
    preview("@daily daemon ./rotate".to_owned(), "yes").exits(0).says(&format!("folder = \"{folder}\""));
    preview(format!("@daily no-such-account {line}"), "yes").exits(2).says("HOME=");
}
