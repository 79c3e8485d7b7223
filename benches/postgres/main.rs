//! Moves 500,000 of 600,000 rows between two PostgreSQL servers, against an unverified COPY pipe and one DELETE.
//! Run it as `tests/run --exec cargo bench --bench postgres`.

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

fn stowdeck(source: &Database, dest: &Database) -> String {
    let (home, ends) = (Home::default(), format!("--source {} --dest {}", source.url(), dest.url()));
    home.run(&format!("archive {ends} --table messages --column create_time --older-than 70d --yes")).exits(0);
    format!("; locks: {}", home.lock_times(1))
}

fn main() {
    let options = ["--shared-buffers=2GB", "--max-wal-size=4GB", "--autovacuum=off"];
    let servers = [(); 2].map(|()| PrivateServer::start("postgres", &options, &[]));
    let time = |name: &str, contender: fn(&Database, &Database) -> String| {
        let [source, dest] = servers.each_ref().map(|private| private.server.database(TABLE));
        fill(&source);
        let before = [checksum(&source, OLD), checksum(&source, &format!("NOT {OLD}"))];
        [&source, &dest].iter().for_each(|database| database.execute("CHECKPOINT"));
        let started = Instant::now();
        let note = contender(&source, &dest);
        let seconds = started.elapsed().as_secs_f64();
        assert_eq!([checksum(&dest, "true"), checksum(&source, "true")], before);
        [source, dest].iter().for_each(|database| database.execute("DROP TABLE messages"));
        println!("{name}: {seconds:.1} s{note}");
        seconds
    };
    let rounds: Vec<[f64; 2]> =
        (0..ROUNDS).map(|_| [time("COPY pipe and DELETE", pipe), time("stowdeck", stowdeck)]).collect();
    let [theirs, ours] = [0, 1].map(|contender| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[contender]).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("medians: pipe {theirs:.1} s, stowdeck {ours:.1} s: {:.2} times the pipe's (target 1.5)", ours / theirs);
}
