//! The campaign's table with no key: its rows, what the application does to them, and their judge.
//!
//! Each write also adds to `truth` by how much it changes the number of each set of identical rows.

use std::collections::HashMap;

use fastrand::Rng;

use crate::oracle::{Reports, Verdict};
use crate::support::{Database, Session};
use crate::writer::ROWS;

pub fn tables() -> String {
    let rows = (1..=ROWS).map(|n| {
        format!(
            "({}, {}, {})",
            n - n % 3,
            u8::from(!n.is_multiple_of(10)),
            ["NULL", "'a'"][usize::from(n.is_multiple_of(7))]
        )
    });
    format!(
        "CREATE TABLE t (id INT, due INT, note VARCHAR(40)); CREATE INDEX by_id ON t (id);
         CREATE TABLE truth (id INT, due INT, note VARCHAR(40), delta INT);
         INSERT INTO t VALUES {}; INSERT INTO truth SELECT *, 1 FROM t",
        Vec::from_iter(rows).join(", ")
    )
}

/// Adds a twin of some rows, or deletes or changes all of an id.
pub fn write(session: &mut Session, rng: &mut Rng, front: u32) -> Result<(), String> {
    let id = (if rng.bool() { front + rng.u32(..80) } else { rng.u32(1..=ROWS) }) / 3 * 3;
    let added =
        |note: &str| format!("INSERT INTO t VALUES ({id}, 1, {note}); INSERT INTO truth VALUES ({id}, 1, {note}, 1);");
    let (dice, mut statements) = (rng.u8(..4), String::new());
    session.try_rows("BEGIN")?;
    if dice == 0 {
        statements = added("NULL");
    } else {
        for row in session.try_rows(&format!("DELETE FROM t WHERE id = {id} RETURNING due, note"))? {
            let (due, note) = row.split_once('|').unwrap();
            let note = if note == "NULL" { note.to_owned() } else { format!("'{note}'") };
            statements += &format!("INSERT INTO truth VALUES ({id}, {due}, {note}, -1);");
            statements += &if dice > 1 { added(["NULL", "'a'", "'A'"][rng.usize(..3)]) } else { String::new() };
        }
    }
    session.try_rows(&(statements + "COMMIT")).map(drop)
}

/// Panics unless the two sides together have each row as often as it was committed, or more often and reported as in doubt.
pub fn judge(source: &Database, dest: &Database, reports: &Reports) -> Verdict {
    let mut surplus: HashMap<String, i64> = HashMap::new();
    let mut verdict = Verdict::default();
    for (database, list) in [(source, "1 FROM t"), (dest, "1 FROM t"), (source, "-delta FROM truth")] {
        for row in database.rows(&format!("SELECT id, due, note, {list}")) {
            let (values, count) = row.rsplit_once('|').unwrap();
            *surplus.entry(values.to_owned()).or_default() += count.parse::<i64>().unwrap();
            verdict.rows += usize::from(list.ends_with(" t"));
        }
    }
    for (values, surplus) in surplus.into_iter().filter(|(_, surplus)| *surplus != 0) {
        assert!(surplus > 0, "lost {} of {values}", -surplus);
        assert!(
            reports.say(values.split('|').next().unwrap(), "in_doubt"),
            "{surplus} too many of {values}, and not reported"
        );
        verdict.in_doubt.extend((0..surplus).map(|nth| format!("{values}|{nth}")));
    }
    verdict
}
