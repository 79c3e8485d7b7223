//! `keep_archive` beside rows that are to be kept for longer.

use crate::support::{Database, Home, Server};

struct Scene {
    home: Home,
    dest: Database,
}

fn step(table: &str, keys: &str) -> String {
    format!(
        "[[job.step]]\nkind = 'archive'\nsource = 'shop'\ndest = 'vault'\ntable = '{table}'\ncolumn = 'made'\nolder_than = '90d'\n{keys}\n"
    )
}

fn of_kind(kind: &str, keep: &str) -> String {
    step(
        "ev",
        &format!(
            "where = \"kind = '{kind}'\"\n{}",
            if keep.is_empty() { String::new() } else { format!("keep_archive = '{keep}'") }
        ),
    )
}

impl Scene {
    /// Ten rows of each kind and ten children, all 500 days old. The jobs are named `a`, `b` and so on.
    fn with(jobs: &[String]) -> Self {
        let source = Server::source().database(
            "CREATE TABLE ev (id INT PRIMARY KEY, kind VARCHAR(10), made DATETIME NOT NULL, KEY (made));
             INSERT INTO ev SELECT seq, IF(seq % 2, 'audit', 'debug'), NOW() - INTERVAL 500 DAY FROM seq_1_to_20;
             CREATE TABLE o LIKE ev; INSERT INTO o SELECT * FROM ev;
             CREATE TABLE inv (id INT PRIMARY KEY, o INT, made DATETIME NOT NULL, FOREIGN KEY (o) REFERENCES o (id));
             INSERT INTO inv SELECT id, id, made FROM o WHERE id <= 10",
        );
        let (home, dest) = (Home::default(), Server::dest().database(""));
        home.run(&format!("conn add shop {}", source.url())).exits(0);
        home.run(&format!("conn add vault {}", dest.url())).exits(0);
        home.apply(
            &('a'..).zip(jobs).map(|(name, steps)| format!("[[job]]\nname = '{name}'\n{steps}")).collect::<String>(),
        );
        Self { home, dest }
    }

    /// Runs the commands, and counts the archive's audit rows.
    fn audits_after(&self, commands: &[&str]) -> u64 {
        commands.iter().for_each(|command| drop(self.home.run(command).exits(0)));
        self.dest.count("ev WHERE kind = 'audit'")
    }
}

#[test]
fn mariadb_nothing_expires_that_another_rule_keeps() {
    let (a, b) = ("run a --wait", "run b --wait");
    for keep in ["7y", ""] {
        assert_eq!(Scene::with(&[of_kind("audit", keep) + &of_kind("debug", "1y")]).audits_after(&[a]), 10);
    }
    let pair = |first: &str, second: &str| Scene::with(&[of_kind("audit", first), of_kind("debug", second)]);
    let lengthened = ["job edit a --set keep_archive=7y", "job edit b --set keep_archive=1y"];
    assert_eq!(pair("510d", "510d").audits_after(&[a, b, lengthened[0], lengthened[1], b]), 10);
    assert_eq!(pair("7y", "1y").audits_after(&[a, "job rm a", "job rename b a", a]), 10);
    let edit = "job edit a --set \"where=kind = 'debug'\" --set keep_archive=1y";
    assert_eq!(Scene::with(&[of_kind("audit", "")]).audits_after(&[a, edit, a]), 10);

    let family =
        Scene::with(&[step("inv", "keep_archive = '7y'"), step("o", "with_children = true\nkeep_archive = '1y'")]);
    for command in [a, b] {
        family.home.run(command).exits(0);
    }
    assert_eq!(family.dest.count("inv"), 10);

    let filled = Scene::with(&[of_kind("debug", "1y")]);
    filled.dest.execute("CREATE TABLE ev (id INT PRIMARY KEY, kind VARCHAR(10), made DATETIME NOT NULL); INSERT INTO ev VALUES (99, 'audit', '2001-01-01')");
    assert_eq!(filled.audits_after(&[a]), 1);
    filled.home.run("logs 1").says("did not take");
}

#[test]
fn mariadb_rows_expire_where_every_rule_agrees() {
    let (a, b) = ("run a --wait", "run b --wait");
    let agreed = Scene::with(&[of_kind("audit", "7y"), of_kind("debug", "1y")]);
    assert_eq!(agreed.audits_after(&[a, b]), 10);
    assert_eq!(agreed.audits_after(&["job edit a --set keep_archive=1y", "job rename a c", "run c --wait"]), 0);
    assert_eq!(agreed.dest.count("ev"), 0);
    let widened = Scene::with(&[of_kind("audit", "")]);
    assert_eq!(widened.audits_after(&[a, "job edit a --unset where --set keep_archive=1y", a]), 0);
}
