//! Triggers that overwrite what a restore inserts.

use crate::Target;
use crate::scene::Report;

everywhere!([restored_rows_have_their_old_values]);

fn restored_rows_have_their_old_values(target: impl Target) {
    let stamp = |table: &str, column: &str| {
        match () {
        () if target.is_postgres() => format!(
            "CREATE FUNCTION stamp_{table}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.{column} = now(); RETURN NEW; END';
             CREATE TRIGGER stamp_{table} BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION stamp_{table}()"
        ),
        () if target.is_sqlite() => format!(
            "CREATE TRIGGER stamp_{table} AFTER INSERT ON {table} BEGIN UPDATE {table} SET {column} = datetime() WHERE id = NEW.id; END"
        ),
        () => format!("CREATE TRIGGER stamp_{table} BEFORE INSERT ON {table} FOR EACH ROW SET NEW.{column} = now()"),
    }
    };
    let touches = if target.is_postgres() || target.is_sqlite() { "" } else { "ON UPDATE CURRENT_TIMESTAMP" };
    let scene = target.with(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, made TIMESTAMP NULL, touched TIMESTAMP NULL {touches});
         CREATE TABLE fee (id INT NOT NULL PRIMARY KEY, loan INT, paid TIMESTAMP NULL, FOREIGN KEY (loan) REFERENCES t (id));
         INSERT INTO t VALUES (1, '2020-01-01 10:00:00', '2020-01-02 10:00:00'), (2, '2020-01-01 11:00:00', NULL);
         INSERT INTO fee VALUES (1, 1, '2020-01-03 10:00:00'), (2, 1, NULL); {}; {}",
        stamp("t", "made"),
        stamp("fee", "paid")
    ));
    let before = ["t", "fee"].map(|table| scene.source.exact(table));
    scene.archive("--where 1=1 --with-children").exits(0).moved(4);
    scene.restore("--where 1=1").exits(1).says("stamp_t (INSERT").says("stamp_fee (INSERT");
    scene.restore("--where 1=1 --allow-triggers").exits(0).moved(4);
    assert_eq!(["t", "fee"].map(|table| scene.source.exact(table)), before);
}
