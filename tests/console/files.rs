//! Verifying and expiring an archive's files.

use crate::support::{Home, execute_sqlite};
use crate::terminal::{ENTER, SUBMIT, Terminal};

#[test]
fn files_are_verified_and_expire_once_the_connection_is_named() {
    let home = Home::default();
    let rows = "CREATE TABLE t (id INTEGER PRIMARY KEY, at DATETIME); CREATE INDEX t_at ON t (at);
                INSERT INTO t VALUES (1, '2001-01-01 00:00:00'), (2, datetime('now', '-100 days'))";
    execute_sqlite(&home.path("shop.db"), rows.to_owned());
    home.run("conn add shop sqlite://shop.db").exits(0);
    home.run(&format!("conn add cold file://{}", home.path("cold").display())).exits(0);
    home.run("archive --source shop --table t --column at --older-than 70d --dest cold --yes").exits(0);

    let mut console = Terminal::console(&home, &[]);
    console.press("4V").sees("The files of cold").sees("✓ ").sees("2 files").press(ENTER).loses("The files of cold");
    console.press("X").sees("Expire old archives").press("7y").press(SUBMIT).sees("Delete 1 file with 1 row");
    console.press("y").press(ENTER).sees("That is not it");
    home.run("verify cold").exits(0).says("2 files");
    console.press("\x7fcold").press(ENTER).sees("deleted 1 file");
    home.run("verify cold").exits(0).says("1 file");
}
