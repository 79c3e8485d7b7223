//! Moves 500,000 of 600,000 rows between two PostgreSQL servers, against an unverified COPY pipe and one DELETE,
//! and from partitions.
//! Run it as `tests/run --exec cargo bench --bench postgres`, with `-- PART...` for only some parts.

#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::process::{Command, Stdio};
use std::time::Instant;

use support::server::PASSWORD;
use support::{Database, Home, PrivateServer};

const ROWS: u64 = 600_000;
const DUE: u64 = 500_000;
const ROUNDS: usize = 5;
const OLD: &str = "create_time < now() - interval '70 days'";
const TABLE: &str = "CREATE TABLE messages (id bigint PRIMARY KEY, sender bigint NOT NULL, body varchar(500),
        score double precision, price numeric(12,4), token bytea, create_time timestamptz NOT NULL);
    CREATE INDEX ON messages (create_time); CREATE INDEX ON messages (sender)";

fn fill(source: &Database) {
    source.execute(&format!(
        "INSERT INTO messages
         SELECT id, hashint8(id), 'é中😀' || E'\\n' || repeat(md5(id::text), 5), id / 7::float8, id / 16.0, decode(md5(id::text), 'hex'),
                now() - CASE WHEN id <= {DUE} THEN interval '100d' ELSE '10d' END + id * interval '1s'
         FROM generate_series(1, {ROWS}) id"
    ));
    source.execute("VACUUM ANALYZE messages");
}

fn checksum(database: &Database, condition: &str) -> Vec<String> {
    database.rows(&format!("SELECT count(*), sum(hashtextextended(m::text, 0)) FROM messages m WHERE {condition}"))
}

fn psql(database: &Database, sql: &str) -> Command {
    let mut command = Command::new(std::env::var("STOWDECK_TEST_POSTGRES_BIN").unwrap() + "/psql");
    command.args([
        "-Xq",
        "-h",
        "127.0.0.1",
        "-U",
        "dba",
        "-p",
        &database.server.port.to_string(),
        "-c",
        sql,
        "postgres",
    ]);
    command.env("PGPASSWORD", PASSWORD).env("PGOPTIONS", format!("-c search_path={}", database.name));
    command
}

fn pipe(source: &Database, dest: &Database) -> String {
    let copy_out = format!("COPY (SELECT * FROM messages WHERE {OLD}) TO STDOUT");
    let mut reader = psql(source, &copy_out).stdout(Stdio::piped()).spawn().unwrap();
    assert!(psql(dest, "COPY messages FROM STDIN").stdin(reader.stdout.take().unwrap()).status().unwrap().success());
    assert!(reader.wait().unwrap().success());
    source.execute(&format!("DELETE FROM messages WHERE {OLD}"));
    String::new()
}

fn archive(source: &Database, dest: &Database, flags: &str) -> String {
    let (home, ends) = (Home::default(), format!("--source {} --dest {}", source.url(), dest.url()));
    home.run(&format!("archive {ends} --table messages --column create_time --older-than 70d --yes {flags}")).exits(0);
    if flags.is_empty() { format!("; locks: {}", home.lock_times(1)) } else { String::new() }
}

/// The due rows fill all the partitions but the last.
fn partitioned(partitions: u64) -> String {
    let bound = |nth: u64| format!("now() - interval '100d' + interval '{}s'", DUE * nth / (partitions - 1) + 100);
    let create = |nth: u64| {
        let from = if nth == 0 { "MINVALUE".to_owned() } else { bound(nth) };
        let to = if nth + 1 == partitions { "now() + interval '1y'".to_owned() } else { bound(nth + 1) };
        format!("; CREATE TABLE p{nth} PARTITION OF messages FOR VALUES FROM ({from}) TO ({to})")
    };
    keyed_by_time().replace("create_time));", "create_time)) PARTITION BY RANGE (create_time);")
        + &String::from_iter((0..partitions).map(create))
}

fn keyed_by_time() -> String {
    TABLE.replace(" PRIMARY KEY", "").replace("NOT NULL);", "NOT NULL, PRIMARY KEY (id, create_time));")
}

/// A name, the source's table, and what moves its rows.
type Contender = (&'static str, String, fn(&Database, &Database) -> String);

fn time(servers: &[PrivateServer; 2], (name, table, contender): &Contender) -> f64 {
    let dest_table = if table == TABLE { TABLE.to_owned() } else { keyed_by_time() };
    let [source, dest] = [servers[0].server.database(table), servers[1].server.database(&dest_table)];
    fill(&source);
    let before = [checksum(&source, OLD), checksum(&source, &format!("NOT {OLD}"))];
    [&source, &dest].iter().for_each(|database| database.execute("CHECKPOINT"));
    let wal = || source.rows("SELECT pg_current_wal_insert_lsn() - '0/0'").concat().parse::<f64>().unwrap();
    let (started, wal_before, cpu_before) = (Instant::now(), wal(), servers[0].cpu_seconds());
    let note = contender(&source, &dest);
    let (seconds, logged) = (started.elapsed().as_secs_f64(), (wal() - wal_before) / 1e6);
    let cpu = servers[0].cpu_seconds() - cpu_before;
    assert_eq!([checksum(&dest, "true"), checksum(&source, "true")], before);
    [source, dest].iter().for_each(|database| database.execute("DROP TABLE messages"));
    println!("  {name}: {seconds:.1} s; the source: {cpu:.1} s of CPU, {logged:.2} MB of WAL{note}");
    seconds
}

fn main() {
    let options = ["--shared-buffers=2GB", "--max-wal-size=4GB", "--autovacuum=off", "--max-locks-per-transaction=256"];
    let servers = [(); 2].map(|()| PrivateServer::start("postgres", &options, &[]));
    let by_rows: fn(&Database, &Database) -> String = |source, dest| archive(source, dest, "");
    let parts: [(&str, [Contender; 2]); 3] = [
        ("main", [("COPY pipe and DELETE", TABLE.to_owned(), pipe), ("stowdeck", TABLE.to_owned(), by_rows)]),
        (
            "many-partitions",
            [("no partitions", keyed_by_time(), by_rows), ("500 partitions", partitioned(500), by_rows)],
        ),
        (
            "whole-partitions",
            [
                ("row by row", partitioned(5), by_rows),
                ("whole", partitioned(5), |source, dest| archive(source, dest, "--whole-partitions")),
            ],
        ),
    ];
    let names = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let rounds: usize = std::env::var("STOWDECK_BENCH_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    for (part, contenders) in parts.iter().filter(|(part, _)| names.is_empty() || names.iter().any(|name| name == part))
    {
        let heats =
            Vec::from_iter((0..rounds).map(|_| contenders.each_ref().map(|contender| time(&servers, contender))));
        let [first, second] = [0, 1].map(|contender| {
            let mut times = Vec::from_iter(heats.iter().map(|round| round[contender]));
            times.sort_by(f64::total_cmp);
            times[rounds / 2]
        });
        let [first_name, second_name] = [contenders[0].0, contenders[1].0];
        println!(
            "{part}, medians: {first_name} {first:.1} s, {second_name} {second:.1} s: {:.2} times the time",
            second / first
        );
    }
}
