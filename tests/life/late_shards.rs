//! Shards that share an archive, and that a migration reaches one by one.

use crate::archive::{Archive, Kind};
use crate::scene::Ends;
use crate::support::Outcome;

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    each_shards_rows_get_its_own_default,
    rows_that_left_before_the_migration_came_get_its_default,
    values_that_someone_has_set_are_not_overwritten,
    a_rename_in_the_same_migration_keeps_its_values,
    a_filter_does_not_pick_a_late_shards_nulls,
]);

struct Shards([Archive; 2]);

impl Shards {
    fn new(ends: Ends) -> Self {
        let shards = Self([(); 2].map(|()| Archive::new(ends, Kind::Table)));
        [0, 1].into_iter().for_each(|shard| drop(shards.take(shard, 1).exits(0)));
        shards
    }

    fn run(&self, shard: usize, command: &str, more: &str) -> Outcome {
        let (source, dest, name) = (&self.0[shard].urls[0], &self.0[0].urls[1], ["eu", "us"][shard]);
        self.0[0]
            .home
            .run(&format!("{command} --source {source} --dest {dest} --table t --merge-as {name} --yes {more}"))
    }

    fn take(&self, shard: usize, id: u32) -> Outcome {
        self.run(shard, "archive", &format!("--with-children --where id={id}"))
    }

    fn on_archive(&self, words: &str) -> Outcome {
        self.0[0].home.run(&format!("{words} --dest {} --table t", self.0[0].urls[1]))
    }

    fn migrate(&self, shard: usize, column: &str) {
        self.0[shard].source.execute(&format!("ALTER TABLE t ADD {column}"));
    }

    fn restored(&self, shard: usize, columns: &str) -> Vec<String> {
        self.run(shard, "restore", "--where 'id > 0'").exits(0);
        self.0[shard].source.rows(&format!("SELECT DISTINCT {columns} FROM t"))
    }
}

fn each_shards_rows_get_its_own_default(ends: Ends) {
    for runs_first in [true, false] {
        let shards = Shards::new(ends);
        shards.migrate(0, "region VARCHAR(2) NOT NULL DEFAULT 'eu'");
        shards.migrate(1, "region VARCHAR(2) NOT NULL DEFAULT 'us'");
        shards.take(0, 2).exits(0);
        shards.on_archive("verify").exits(0);
        shards.on_archive("erase --yes --where \"region = 'us'\"").exits(1).says("us has not archived region");
        if runs_first {
            shards.take(1, 2).exits(0);
            shards.on_archive("erase --yes --where \"region = 'us'\"").exits(1).says("need not be theirs");
            shards.on_archive("verify").exits(0);
        }
        assert_eq!([0, 1].map(|shard| shards.restored(shard, "region")), [["eu"], ["us"]]);
    }
}

fn rows_that_left_before_the_migration_came_get_its_default(ends: Ends) {
    let shards = Shards::new(ends);
    let columns = ["consent INT DEFAULT 1", "rate FLOAT DEFAULT 0.1", "tags JSON DEFAULT '{}'", "note VARCHAR(9)"];
    columns.iter().for_each(|column| shards.migrate(0, column));
    [0, 1].into_iter().for_each(|shard| drop(shards.take(shard, 2).exits(0)));
    columns.iter().for_each(|column| shards.migrate(1, column));
    shards.0[1].source.execute("UPDATE t SET consent = NULL WHERE id = 3");
    shards.take(1, 3).exits(0);
    shards.take(1, 4).exits(0);
    assert_eq!(shards.0[0].dest.rows("SELECT id FROM t WHERE consent IS NULL"), ["3"]);
    assert_eq!(shards.restored(1, "concat(rate, tags, note IS NULL)").len(), 1);
    shards.on_archive("verify").exits(0);
}

fn a_rename_in_the_same_migration_keeps_its_values(ends: Ends) {
    let shards = Shards::new(ends);
    shards.migrate(0, "region VARCHAR(2) NOT NULL DEFAULT 'eu'");
    shards.take(0, 2).exits(0);
    shards.migrate(1, "region VARCHAR(2) NOT NULL DEFAULT 'us'");
    for place in [&shards.0[0].source, &shards.0[1].source, &shards.0[0].dest] {
        place.execute("ALTER TABLE t RENAME COLUMN v TO w");
    }
    assert_eq!(shards.restored(1, "concat(w, region)"), ["aus"]);
}

fn a_filter_does_not_pick_a_late_shards_nulls(ends: Ends) {
    let shards = Shards::new(ends);
    shards.migrate(0, "note VARCHAR(2)");
    shards.take(0, 2).exits(0);
    shards.on_archive("erase --yes --where \"_shard = 'us' AND note IS NULL\"").exits(1).says("has not archived note");
    shards.on_archive("erase --yes --where \"_shard = 'eu' AND note IS NULL\"").exits(0);
    assert_eq!(shards.0[0].dest.rows("SELECT _shard FROM t"), ["us"]);
}

fn values_that_someone_has_set_are_not_overwritten(ends: Ends) {
    let shards = Shards::new(ends);
    [0, 1].into_iter().for_each(|shard| shards.migrate(shard, "tier INT NOT NULL DEFAULT 0"));
    shards.take(0, 2).exits(0);
    shards.0[0].dest.execute("UPDATE t SET tier = 7 WHERE _shard = 'us'");
    shards.take(1, 2).exits(1).says("If their values are right");
    shards.run(1, "archive", "--with-children --where id=2 --adopt").exits(0);
    assert_eq!(shards.0[0].dest.rows("SELECT tier FROM t WHERE _shard = 'us' ORDER BY id"), ["7", "0"]);
}

#[test]
fn mariadb_date_that_updates_itself_keeps_its_value() {
    let shards = Shards::new(Ends::mariadb());
    let archive = &shards.0[0].dest;
    archive.execute("ALTER TABLE t ADD archived_at DATETIME DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP");
    [0, 1].into_iter().for_each(|shard| shards.migrate(shard, &format!("region INT DEFAULT {shard}")));
    [0, 1].into_iter().for_each(|shard| drop(shards.take(shard, 2).exits(0)));
    assert_eq!(archive.rows("SELECT region FROM t WHERE archived_at < '2021-01-01' ORDER BY 1"), ["0", "0", "1", "1"]);
}

#[test]
fn postgres_update_trigger_is_not_fired() {
    let shards = Shards::new(Ends::postgres());
    shards.0[0].dest.execute(
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.created = now(); RETURN new; END';
         CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()",
    );
    [0, 1].into_iter().for_each(|shard| shards.migrate(shard, &format!("region INT DEFAULT {shard}")));
    shards.take(0, 2).exits(0);
    shards.take(1, 2).exits(1).says("The trigger touch");
    shards.on_archive("verify").exits(0);
}

#[test]
fn mariadb_null_in_a_column_that_was_renamed_on_advice_stays() {
    let shards = Shards::new(Ends::mariadb());
    for shard in [0, 1] {
        shards.migrate(shard, "old INT DEFAULT 5");
        shards.0[shard].source.execute("UPDATE t SET old = NULL");
        shards.take(shard, 2).exits(0);
        shards.0[shard].source.execute("ALTER TABLE t RENAME COLUMN old TO new");
    }
    shards.take(0, 3).exits(0);
    shards.0[0].dest.execute("ALTER TABLE t DROP new; ALTER TABLE t RENAME COLUMN old TO new");
    shards.take(1, 3).exits(1).says("If that is old renamed");
    shards.run(1, "archive", "--with-children --where id=3 --adopt").exits(0);
    assert_eq!(shards.0[0].dest.count("t WHERE id = 2 AND new IS NULL"), 2);
}
