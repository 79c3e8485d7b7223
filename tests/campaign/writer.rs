//! The application: it inserts, updates and deletes the rows that are being moved.
//!
//! Each write also goes to the table `truth` in the same transaction, so that what was committed is known even when
//! the server dies before it answers. A row's `birth` names it for life, since ids are used again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;

use crate::support::{Database, Session};

pub const ROWS: u32 = 2000;
const PAUSE: Duration = Duration::from_millis(8);

pub fn tables() -> String {
    let row = |id: u32| format!("({id}, {id}, {}, {id}, 'seeded')", u8::from(!id.is_multiple_of(10)));
    let rows = (1..=ROWS).filter(|id| !id.is_multiple_of(25)).map(row).collect::<Vec<_>>().join(", ");
    format!(
        "CREATE TABLE t (id INT PRIMARY KEY, birth BIGINT, due INT, amount DECIMAL(12,4), note VARCHAR(40));
         CREATE INDEX by_due ON t (due);
         CREATE TABLE truth (id INT, birth BIGINT PRIMARY KEY, due INT, amount DECIMAL(12,4), note VARCHAR(40), alive INT);
         INSERT INTO t VALUES {rows};
         INSERT INTO truth SELECT *, 1 FROM t"
    )
}

/// Its `amount` rounds, as a hand-made archive's may, so that only the read-back saves some rows.
pub const ARCHIVE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, birth BIGINT, due INT, amount DECIMAL(12,2), note VARCHAR(40))";

pub type Write = fn(&mut Session, &mut Rng, u32) -> Result<(), String>;

pub fn write(session: &mut Session, rng: &mut Rng, front: u32) -> Result<(), String> {
    let id = if rng.bool() { front + rng.u32(..80) } else { rng.u32(1..=ROWS) };
    let amount = if rng.u8(..10) == 0 { "1.2345" } else { "1.25" };
    let (due, note) = (u8::from(rng.u8(..5) > 0), format!("'é😀{}'", rng.u64(..)));
    let changes = format!("due = {due}, amount = {amount}, note = {note}");
    let (dice, birth) = (rng.u8(..10), rng.i64(i64::from(ROWS) + 1..));
    let row = format!("{id}, {birth}, {due}, {amount}, {note}");
    let statements = match session.try_rows(&format!("BEGIN; SELECT birth FROM t WHERE id = {id} FOR UPDATE"))?.pop() {
        Some(birth) if dice == 0 => {
            format!("DELETE FROM t WHERE id = {id}; UPDATE truth SET alive = 0 WHERE birth = {birth};")
        }
        Some(birth) => {
            format!(
                "UPDATE t SET {changes} WHERE id = {id}; UPDATE truth SET {changes}, alive = 1 WHERE birth = {birth};"
            )
        }
        None if dice < 2 => format!("INSERT INTO t VALUES ({row}); INSERT INTO truth VALUES ({row}, 1);"),
        None => String::new(),
    };
    session.try_rows(&(statements + "COMMIT")).map(drop)
}

pub struct Writer {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Writer {
    /// Half of its writes go to the first due rows that `emptied` still holds, which are the ones under way.
    pub fn start(source: Database, emptied: Database, mut rng: Rng, write: Write) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(SeqCst) {
                let (mut writing, mut watching) = (Session::open(source.server), Session::open(emptied.server));
                // The rows that stay are few, so the front is just before the first long run of due ids.
                let front = format!(
                    "SELECT COALESCE(MIN(id), 1) FROM (SELECT id, LEAD(id, 10) OVER (ORDER BY id) AS ahead
                     FROM (SELECT id FROM {}.t WHERE due = 1 ORDER BY id LIMIT 200) head) runs WHERE ahead - id < 16",
                    emptied.name
                );
                let mut work = || -> Result<(), String> {
                    writing.enter(&source.name)?;
                    while !stopped.load(SeqCst) {
                        write(&mut writing, &mut rng, watching.try_rows(&front)?[0].parse().unwrap())?;
                        thread::sleep(PAUSE);
                    }
                    Ok(())
                };
                // A dead server or a deadlock. Whether the write committed is in `truth`.
                let _ = work();
            }
        });
        Self { stop, thread }
    }

    pub fn stop(self) {
        self.stop.store(true, SeqCst);
        self.thread.join().unwrap();
    }
}
