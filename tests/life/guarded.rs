//! An archive's guards and checks, where its parts are hidden, renamed, copied, shared or replicated.

use crate::archive::{Archive, Kind};
use crate::scene::Ends;
use crate::support::server::{PASSWORD, Pair};
use crate::support::{PrivateServer, Server, wait_until};

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    a_hold_is_not_passed_by_an_account_that_cannot_see_it,
    a_hold_stops_a_purge_or_an_expiry_that_is_under_way,
    a_hold_stops_a_restore_that_is_dropping_a_column,
    a_hidden_child_or_month_is_not_taken_for_gone,
    a_month_that_has_lost_its_comment_is_not_passed_over,
    a_check_misses_a_table_that_no_expiry_dropped,
    a_purge_of_an_archive_keeps_its_sources_minimum_age,
    a_minimum_age_follows_rows_into_their_next_archive,
    work_on_a_copy_of_an_archive_leaves_the_original_whole,
    each_shards_minimum_age_guards_a_shared_archive,
    a_rotated_child_stays_guarded,
    a_hold_follows_a_month_to_another_database,
    a_childs_months_keep_their_parents_minimum_age,
    a_minimum_age_on_an_archives_name_binds_every_command,
    a_renamed_childs_older_files_have_its_minimum_age,
    a_minimum_age_goes_by_the_dates_in_its_own_column,
    what_one_shard_has_recorded_holds_for_the_whole_archive,
    files_from_before_a_rename_have_the_new_names_minimum_age,
    a_child_that_moves_on_alone_keeps_its_parents_minimum_age,
]);

fn archived(ends: Ends, kind: Kind) -> Archive {
    let archive = Archive::new(ends, kind);
    archive.take("");
    archive
}

/// The dest's URL for an account that has only these tables.
fn dest_with_only(archive: &Archive, tables: &[&str]) -> String {
    let database = archive.dest.database();
    let name = &database.name;
    database.execute(&match database.server.is_postgres() {
        true => format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {name} TO {name}"),
        false => format!("CREATE USER {name} IDENTIFIED BY '{PASSWORD}'; GRANT PROCESS ON *.* TO {name}"),
    });
    tables.iter().for_each(|table| database.execute(&format!("GRANT ALL ON {table} TO {name}")));
    archive.urls[1].replace("dba:", &format!("{name}:"))
}

fn a_hold_is_not_passed_by_an_account_that_cannot_see_it(ends: Ends) {
    let archive = archived(ends, Kind::Table);
    archive.on_it("legal-hold place --reason case").exits(0);
    let purge = format!("archive --purge --source {} --table t --where id=1 --yes", dest_with_only(&archive, &["t"]));
    archive.home.run(&purge).exits(1).says("may not see whether it has a legal hold");
    assert_eq!(archive.dest.count("t"), 30);
}

fn a_hold_stops_a_purge_or_an_expiry_that_is_under_way(ends: Ends) {
    for (kind, stage, left) in
        [(Kind::Table, "deleted", 20), (Kind::Monthly, "locked", 30), (Kind::Files, "deleted", 20)]
    {
        let archive = archived(ends, kind);
        let line = match kind {
            Kind::Table => format!(
                "archive --purge --source {} --table t --where id>0 --child line(t_id)=t(id) --batch-rows 10 --yes",
                archive.urls[1]
            ),
            _ => archive.command("expire --older-than 30d --yes"),
        };
        archive.home.hold(stage);
        let run = archive.home.start(&line);
        wait_until(stage, || archive.home.reached(stage));
        archive.on_it("legal-hold place --reason case").exits(0);
        archive.home.release(stage);
        run.finish().exits(1).says("under a legal hold");
        assert_eq!(archive.ids("t").len(), left, "{kind:?}");
    }
}

fn a_hold_stops_a_restore_that_is_dropping_a_column(ends: Ends) {
    for (kind, left) in [(Kind::Table, 30), (Kind::Files, 20)] {
        let archive = archived(ends, kind);
        archive.source.execute("ALTER TABLE t DROP COLUMN v");
        let run = archive.held_at("verified", "restore", "--where id>0 --drop-column v");
        archive.on_it("legal-hold place --reason case").exits(0);
        archive.home.release("verified");
        run.finish().exits(1).says("under a legal hold");
        assert_eq!(archive.ids("t").len(), left, "{kind:?}");
    }
}

fn a_hidden_child_or_month_is_not_taken_for_gone(ends: Ends) {
    for (kind, tables) in [(Kind::Table, &["t"][..]), (Kind::Monthly, &["t_200501", "line_200501"])] {
        let archive = archived(ends, kind);
        let dest = dest_with_only(&archive, &[tables, &["_stowdeck_movers"]].concat());
        archive
            .home
            .run(&format!("erase --dest {dest} --table t --where customer=1 --yes"))
            .exits(1)
            .says("GRANT SELECT");
        if kind == Kind::Table {
            let restore = format!("restore --source {} --dest {dest} --table t --where id=1 --yes", archive.urls[0]);
            let purge = format!("archive --purge --source {dest} --table t --where id=1 --yes");
            [restore, purge].iter().for_each(|line| drop(archive.home.run(line).exits(1).says("GRANT SELECT")));
        }
        assert_eq!(archive.ids("t").len(), 30);
    }
}

fn a_month_that_has_lost_its_comment_is_not_passed_over(ends: Ends) {
    let archive = archived(ends, Kind::Monthly);
    let comment = |text: &str| match archive.dest.database().server.is_postgres() {
        true => archive.dest.execute(&format!("COMMENT ON TABLE t_202001 IS '{text}'")),
        false => archive.dest.execute(&format!("ALTER TABLE t_202001 COMMENT '{text}'")),
    };
    comment("cold");
    archive.restore("--where customer=1 --dest-per month").exits(1).says("has lost its comment");
    archive.on_it("verify").exits(1).says("has lost its comment");
    let erase = archive.filtered("erase --yes", "customer = 1");
    let refusal = archive.home.run(&erase).exits(1);
    comment(refusal.err.split('\'').nth(1).unwrap());
    archive.home.run(&erase).exits(0).says("6 rows of");
}

fn a_check_misses_a_table_that_no_expiry_dropped(ends: Ends) {
    let archive = archived(ends, Kind::Monthly);
    archive.on_it(&format!("expire --older-than {} --yes", crate::archive::oldest_age())).exits(0);
    archive.on_it("verify").exits(0);
    archive.dest.execute("DROP VIEW t_all, line_all; DROP TABLE t_202001, line_202002");
    archive.on_it("verify").exits(1).says("t_202001 is gone").says("line_202002 is gone");
    archive.on_it("verify --new-baseline").exits(0);
    archive.on_it("verify").exits(0);
}

fn a_purge_of_an_archive_keeps_its_sources_minimum_age(ends: Ends) {
    let archive = archived(ends, Kind::Monthly);
    archive.home.run("min-age set t 90y --column created").exits(0);
    let child = "--child 'line_202001(t_id)=t_202001(id)'";
    let purge = format!("archive --purge --source {} --table t_202001 --where 'id > 0' {child} --yes", archive.urls[1]);
    archive.home.run(&purge).exits(0);
    let purge = format!("archive --purge --source {} --table line_202001 --where 'id > 0' --yes", archive.urls[1]);
    archive.home.run(&purge).exits(1).says("were archived with their parents");
    assert_eq!([archive.ids("t").len(), archive.ids("line").len()], [30, 60]);
}

fn a_minimum_age_follows_rows_into_their_next_archive(ends: Ends) {
    let archive = archived(ends, Kind::Table);
    let source = archive.source.database();
    let database = if source.server.is_postgres() { "postgres" } else { &source.name };
    archive.home.run(&format!("min-age set {database}.t 90y --column created")).exits(0);
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(1).says("minimum age");
    archive.home.run(&format!("min-age rm {database}.t")).exits(0);
    let cold = format!("file://{}", archive.home.path("colder").display());
    let onward = "--column created --older-than 30d --child 'line(t_id)=t(id)' --yes";
    archive.home.run(&format!("archive --source {} --dest {cold} --table t {onward}", archive.urls[1])).exits(0);
    archive.home.run(&format!("min-age set {}.t 90y --column created", source.name)).exits(0);
    archive.home.run(&format!("expire {cold} --older-than 1y --yes")).exits(0).says("minimum age");
    archive.home.run(&format!("verify {cold}")).exits(0).says("90 rows");
}

fn each_shards_minimum_age_guards_a_shared_archive(ends: Ends) {
    let shards = [(); 3].map(|()| Archive::new(ends, Kind::Table));
    let (home, dest) = (&shards[0].home, &shards[0].urls[1]);
    for (name, shard) in ["ap", "eu", "us"].iter().zip(&shards) {
        let flags = shard.flags(&format!("--merge-as {name} --where id=1 --yes"));
        home.run(&format!("archive --source {} --dest {dest} --table t {flags}", shard.urls[0])).exits(0);
    }
    for shard in &shards {
        let table = format!("{}.t", shard.source.database().name);
        home.run(&format!("min-age set {table} 90y --column created")).exits(0);
        home.run(&format!("erase --dest {dest} --table t --where id=1 --yes")).exits(1).says("minimum age");
        home.run(&format!("min-age rm {table}")).exits(0);
    }
}

fn what_one_shard_has_recorded_holds_for_the_whole_archive(ends: Ends) {
    for names in [["a", "b"], ["b", "a"]] {
        let shards = [(); 2].map(|()| Archive::new(ends, Kind::Table));
        let (home, dest) = (&shards[0].home, &shards[0].urls[1]);
        let take = |ordinal: usize, id: u32| {
            let flags = shards[ordinal].flags(&format!("--merge-as {} --where id={id} --yes", names[ordinal]));
            home.run(&format!("archive --source {} --dest {dest} --table t {flags}", shards[ordinal].urls[0])).exits(0);
        };
        shards[1].source.execute("DROP TABLE line");
        [0, 1].into_iter().for_each(|ordinal| take(ordinal, 1));
        shards[0].source.execute("ALTER TABLE t ADD consent INT NOT NULL DEFAULT 0");
        take(0, 2);
        let erase = |rows: &str| home.run(&format!("erase --dest {dest} --table {rows} --yes"));
        erase("t --where consent=0").exits(1).says("need not be theirs");
        erase("t --where id=1").exits(0);
        assert_eq!(shards[0].dest.count("line"), 2);
        home.run(&format!("legal-hold place --dest {dest} --table t --reason case")).exits(0);
        erase("line --where id=4").exits(1).says("legal hold");
    }
}

#[test]
fn postgres_partition_of_an_archive_keeps_its_sources_minimum_age() {
    let columns = "(id int PRIMARY KEY, created date)";
    let scene = Ends::postgres().scene(&format!("CREATE TABLE t {columns}; INSERT INTO t VALUES (1, '2020-01-01')")).with_dest(&format!(
        "CREATE TABLE kept {columns} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF kept FOR VALUES FROM (0) TO (9)"
    ));
    scene.archive("--where id=1 --dest-table kept").exits(0);
    scene.home.run("min-age set t 90y --column created").exits(0);
    scene.home.run(&format!("archive --purge --source {} --table part --where id=1 --yes", scene.urls[1])).exits(0);
    assert_eq!(scene.dest.count("kept"), 1);
}

fn a_minimum_age_goes_by_the_dates_in_its_own_column(ends: Ends) {
    let archive = Archive::new(ends, Kind::Files);
    archive.source.execute("ALTER TABLE t ADD ends DATE; UPDATE t SET ends = '2021-01-01'");
    archive.source.execute("UPDATE t SET ends = '2999-01-01' WHERE id = 1");
    archive.take("");
    archive.home.run("min-age set t 1s --column ends").exits(0);
    std::thread::sleep(std::time::Duration::from_secs(2));
    archive.home.run(&format!("expire {} --older-than 1y --yes", archive.urls[1])).exits(0).says("minimum age");
    assert_eq!(archive.ids("t"), Vec::from_iter(1..=10));
}

#[test]
fn mariadb_an_age_in_an_archive_is_counted_on_its_sources_clocks() {
    let source = PrivateServer::start("mariadb", &["--default-time-zone=-08:00"], &[]);
    for kind in [Kind::Table, Kind::Files] {
        let archive = Archive::new(Ends(Some([source.server, Server::dest()])), kind);
        archive.source.execute(
            "ALTER TABLE t MODIFY created DATETIME;
             UPDATE t SET created = UTC_TIMESTAMP() - INTERVAL 8 + 70 HOUR WHERE id > 10",
        );
        archive.archive("--column created --older-than 1d --with-children --keep-archive 3d").exits(0);
        assert_eq!(archive.ids("t").len(), 20);
        archive.home.run("min-age set t 3d --column created").exits(0);
        archive.home.run(&archive.filtered("erase --yes", "id = 11")).exits(1).says("minimum age");
    }
}

#[test]
fn mariadb_hold_on_a_folder_covers_a_link_to_it() {
    let archive = archived(Ends::mariadb(), Kind::Files);
    let link = archive.home.path("link");
    std::os::unix::fs::symlink(archive.home.path("cold"), &link).unwrap();
    archive.home.run(&format!("conn add cold {}", archive.urls[1])).exits(0);
    archive.home.run("hold --connection cold --reason audit").exits(0);
    archive.home.run(&format!("expire file://{} --older-than 1y --yes", link.display())).exits(1).says("audit");
    assert_eq!(archive.ids("t").len(), 30);
}

fn a_childs_months_keep_their_parents_minimum_age(ends: Ends) {
    let archive = Archive::new(ends, Kind::Monthly);
    archive.source.execute("ALTER TABLE line ADD sent DATE DEFAULT '2001-01-01'");
    archive.take("");
    archive.home.run("min-age set t 90y --column created").exits(0);
    let expire = format!("expire --dest {} --table line --column sent --older-than 1y --yes", archive.urls[1]);
    archive.home.run(&expire).exits(0).says("minimum age");
    assert_eq!(archive.ids("line").len(), 60);
}

fn a_minimum_age_on_an_archives_name_binds_every_command(ends: Ends) {
    let archive = Archive::new(ends, Kind::Monthly);
    archive.source.execute("DROP TABLE line");
    archive.archive("--column created --older-than 30d --dest-per month --dest-table kept").exits(0);
    let (stored, dest) = (archive.dest.database(), &archive.urls[1]);
    let database = if stored.server.is_postgres() { "postgres" } else { &stored.name };
    archive.home.run(&format!("min-age set {database}.kept 90y --column created")).exits(0);
    for command in [
        format!("archive --purge --source {dest} --table kept_202001 --where 'id > 0'"),
        format!("erase --dest {dest} --table kept --where 'id > 0'"),
        format!("expire --dest {dest} --table kept --older-than 1y"),
    ] {
        archive.home.run(&format!("{command} --yes")).says("minimum age");
        assert_eq!(archive.ids("kept").len(), 30);
    }
}

fn a_renamed_childs_older_files_have_its_minimum_age(ends: Ends) {
    let archive = Archive::new(ends, Kind::Files);
    archive.source.execute("ALTER TABLE line ADD sent DATE DEFAULT '2020-01-01'");
    archive.take("--where id<9");
    archive.source.execute("ALTER TABLE line RENAME TO item");
    archive.take("");
    archive.home.run("min-age set item 90y --column sent").exits(0);
    archive.home.run(&format!("expire {} --older-than 1y --yes", archive.urls[1])).exits(0).says("minimum age");
    assert_eq!(archive.ids("t").len(), 30);
}

fn a_hold_follows_a_month_to_another_database(ends: Ends) {
    let archive = archived(ends, Kind::Monthly);
    archive.on_it("legal-hold place --reason case").exits(0);
    let cold = archive.dest.database().server.database("");
    archive.dest.execute(&match cold.server.is_postgres() {
        true => format!("ALTER TABLE t_200501 SET SCHEMA {}", cold.name),
        false => format!("RENAME TABLE t_200501 TO {}.t_200501", cold.name),
    });
    archive
        .home
        .run(&format!("expire --dest {} --table t --older-than 1y --yes", cold.url()))
        .exits(1)
        .says("legal hold");
    assert_eq!(cold.count("t_200501"), 10);
}

fn a_rotated_child_stays_guarded(ends: Ends) {
    let archive = archived(ends, Kind::Table);
    archive.dest.execute("ALTER TABLE t RENAME TO t_old; ALTER TABLE line RENAME TO line_old");
    let dest = &archive.urls[1];
    let refuses = |cause| {
        for command in ["erase --dest", "archive --purge --source"] {
            archive.home.run(&format!("{command} {dest} --table line_old --where id=4 --yes")).exits(1).says(cause);
        }
    };
    archive.home.run("min-age set t 90y --column created").exits(0);
    refuses("minimum age");
    archive.home.run("min-age rm t").exits(0);
    archive.home.run(&format!("legal-hold place --dest {dest} --table t_old --reason case")).exits(0);
    refuses("legal hold");
}

fn files_from_before_a_rename_have_the_new_names_minimum_age(ends: Ends) {
    let archive = Archive::new(ends, Kind::Files);
    archive.take("--where id<9");
    archive.source.execute("ALTER TABLE t RENAME TO sale");
    let flags = archive.flags("--dest-table t --adopt --yes");
    archive.home.run(&format!("archive {} --table sale {flags}", archive.ends())).exits(0);
    archive.home.run("min-age set sale 90y --column created").exits(0);
    archive.home.run(&format!("expire {} --older-than 1y --yes", archive.urls[1])).exits(0).says("minimum age");
    archive.home.run(&format!("verify {}", archive.urls[1])).exits(0).says("90 rows");
}

fn a_child_that_moves_on_alone_keeps_its_parents_minimum_age(ends: Ends) {
    let archive = archived(ends, Kind::Table);
    let next = archive.dest.database().server.database("");
    archive.home.run("min-age set t 90y --column created").exits(0);
    let rows = "--table line --where id=4 --yes";
    archive.home.run(&format!("archive --source {} --dest {} {rows}", archive.urls[1], next.url())).exits(0);
    archive.home.run(&format!("archive --purge --source {} {rows}", next.url())).exits(1).says("minimum age");
}

fn work_on_a_copy_of_an_archive_leaves_the_original_whole(ends: Ends) {
    let archive = archived(ends, Kind::Table);
    let original = archive.dest.database();
    let copy = original.server.database("");
    for table in ["t", "line", "_stowdeck_movers"] {
        let from = format!("{}.{table}", original.name);
        let like =
            if copy.server.is_postgres() { format!("(LIKE {from} INCLUDING ALL)") } else { format!("LIKE {from}") };
        copy.execute(&format!("CREATE TABLE {table} {like}; INSERT INTO {table} SELECT * FROM {from}"));
    }
    archive.home.run(&format!("erase --dest {} --table t --where id=2 --yes", copy.url())).exits(0);
    assert_eq!([copy.count("line"), original.count("line")], [58, 60]);
    let purge = format!("archive --purge --source {} --table t --where id=3 --yes", copy.url());
    archive.home.run(&purge).exits(1).says(&format!("{}.line, which would be orphaned", copy.name));
}

#[test]
fn mariadb_hold_is_not_placed_on_a_replica() {
    let pair = Pair::start(&[]);
    let archive = archived(Ends(Some([Server::source(), pair.primary.server])), Kind::Table);
    pair.catch_up();
    let replica = pair.mirror(archive.dest.database()).url();
    archive
        .home
        .run(&format!("legal-hold place --dest {replica} --table t --reason case"))
        .exits(1)
        .says("is a replica of");
}

#[test]
fn postgres_subscriber_is_neither_erased_nor_expired() {
    let servers = [&["--wal-level=logical"][..], &[]].map(|options| PrivateServer::start("postgres", options, &[]));
    let archive = archived(Ends(Some([Server::postgres()[0], servers[0].server])), Kind::Monthly);
    let mut subscriber = archive.dest.database().clone();
    subscriber.server = servers[1].server;
    let programs = std::env::var("STOWDECK_TEST_POSTGRES_BIN").unwrap();
    let [from, to] = servers
        .each_ref()
        .map(|own| format!("host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres", own.server.port));
    let copy = format!("{programs}/pg_dump '{from}' | {programs}/psql -q '{to}'");
    assert!(std::process::Command::new("sh").args(["-c", &copy]).output().unwrap().status.success());
    archive.dest.execute("CREATE PUBLICATION p FOR ALL TABLES");
    subscriber.execute(&format!("CREATE SUBSCRIPTION s CONNECTION '{from}' PUBLICATION p WITH (copy_data = false)"));
    for command in ["erase --where id=1", "expire --older-than 1y"] {
        archive
            .home
            .run(&format!("{command} --dest {} --table t --yes", subscriber.url()))
            .exits(1)
            .says("is a replica of");
    }
}
