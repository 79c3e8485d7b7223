//! An archive is copied to another place, and the copy takes over without what came later.

use std::process::Command;

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::Ends;
use crate::support::Server;

/// Copies the archive as it is now, and returns the copy's URL.
fn copy_of(archive: &Archive) -> String {
    if archive.kind == Kind::Files {
        let [from, to] = ["cold", "copy"].map(|name| archive.home.path(name));
        assert!(Command::new("cp").arg("-a").args([&from, &to]).status().unwrap().success());
        return format!("file://{}", to.display());
    }
    let (dest, server) = (archive.dest.database(), Server::source());
    server.execute(&format!("CREATE DATABASE {}", dest.name));
    let copy = crate::support::Database { server, ..dest.clone() };
    for table in dest.rows("SHOW TABLES") {
        copy.execute(dest.rows(&format!("SHOW CREATE TABLE {table}"))[0].split_once('|').unwrap().1);
        let columns = dest.rows(&format!(
            "SELECT concat('quote(`', column_name, '`)') FROM information_schema.columns
             WHERE table_schema = database() AND table_name = '{table}' ORDER BY ordinal_position"
        ));
        for row in dest.rows(&format!("SELECT concat_ws(',', {}) FROM {table}", columns.join(", "))) {
            copy.execute(&format!("INSERT INTO {table} VALUES ({row})"));
        }
    }
    copy.url()
}

fn take(archive: &Archive, dest: &str, flags: &str) -> crate::support::Outcome {
    let (source, flags) = (&archive.urls[0], archive.flags(flags));
    archive.home.run(&format!("archive --source {source} --dest {dest} --table t --yes {flags}")).exits(0)
}

#[test]
fn mariadb_copy_that_lacks_a_run_fails_its_check_once_it_has_taken_over() {
    for archive in [Kind::Table, Kind::Files].map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.take("--where 'id <= 10'");
        let copy = copy_of(&archive);
        archive.take("--where 'id <= 20'");
        let verify = |flags: &str| archive.home.run(&format!("verify {copy} --table {} {flags}", archive.name("t")));
        // So far it is a backup.
        verify("").exits(0);
        take(&archive, &copy, "");
        verify("").exits(1).says("copied");
        verify("--new-baseline").exits(0);
        verify("").exits(0);
        archive.on_it("verify").exits(0);
    }
}

#[test]
fn mariadb_legal_hold_that_a_copy_lacks_still_holds() {
    for archive in [Kind::Table, Kind::Files].map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.take("--where 'id <= 20'");
        let (copy, keep) = (copy_of(&archive), format!("--keep-archive {}", oldest_age()));
        archive.on_it("legal-hold place --reason 'case 7'").exits(0);
        let on_copy = |words: &str| archive.home.run(&format!("{words} --dest {copy} --table {}", archive.name("t")));
        take(&archive, &copy, &keep).says("nothing expires").says("case 7");
        on_copy(&format!("erase --where id=1 --yes --source {}", archive.urls[0])).exits(1).says("case 7");
        on_copy("legal-hold place --reason 'case 7'").exits(0);
        on_copy("legal-hold lift").exits(0);
        take(&archive, &copy, &keep).says("expired");
    }
}
