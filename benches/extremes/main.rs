//! A job file near its limit, and an archive of very many files. Run it as `tests/run --exec cargo bench --bench extremes`.

#[path = "../archive/measuring.rs"]
pub mod measuring;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use measuring::measured;
use support::{Home, Server};

const JOBS: u32 = 146_000;
const MOST_MEBIBYTES: f64 = 256.0;
const MANIFESTS: usize = 20_000;
/// Now and then a file takes two.
const ROWS: usize = MANIFESTS + MANIFESTS / 50;
const MOST_RESTORE_SECONDS: f64 = 2.0;

fn large_job_file() -> bool {
    let job = |number: u32| {
        let head = format!("[[job]]\nname = \"job-{number}\"\nschedule = \"{} 2 * * *\"\n", number % 60);
        format!("{head}[[job.step]]\nkind = \"shell\"\ncommand = \"echo {number}\"\n\n")
    };
    let (home, text) = (Home::default(), String::from_iter((0..JOBS).map(job)));
    std::fs::write(home.path("jobs.toml"), &text).unwrap();
    let (outcome, took, mebibytes) = measured(&home, "job apply jobs.toml --json");
    assert_eq!(outcome.exits(0).json().as_array().unwrap().len(), JOBS as usize);
    println!("{JOBS} jobs in {:.1} MB: applied in {took:.1?}, {mebibytes:.0} MiB at most", text.len() as f64 / 1e6);
    mebibytes < MOST_MEBIBYTES
}

fn many_manifests() -> bool {
    let source = Server::source().database(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v CHAR(32)); INSERT INTO t SELECT seq, MD5(seq) FROM seq_1_to_{ROWS}"
    ));
    let (home, ends) = (Home::default(), format!("--source {} --dest file://cold --table t --yes", source.url()));
    for last in [ROWS / 2, ROWS] {
        let (outcome, took, _) =
            measured(&home, &format!("archive {ends} --where id<={last} --batch-rows 1 --file-rows 1"));
        outcome.exits(0);
        println!("filing {} more rows one by one: {took:.1?}", ROWS / 2);
    }
    let manifests = home.path(&format!("cold/_stowdeck/{}/t/manifest", source.name)).read_dir().unwrap().count();
    assert!(manifests >= MANIFESTS);
    let (outcome, took, mebibytes) = measured(&home, &format!("restore {ends} --where id=4711"));
    outcome.exits(0);
    assert_eq!(source.rows("SELECT id FROM t"), ["4711"]);
    println!("restoring one row among {manifests} manifests: {took:.2?}, {mebibytes:.0} MiB at most");
    took.as_secs_f64() < MOST_RESTORE_SECONDS
}

fn main() {
    assert!(large_job_file() & many_manifests(), "a target was missed");
}
