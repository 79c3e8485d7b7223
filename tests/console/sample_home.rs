//! A busy home, frozen at one moment, so that every screen looks the same each time.

use std::fs::{self, File};

use crate::support::{Home, execute_sqlite};

/// Far ahead, so that nothing in the home is due or late.
pub const SHOWN_TIME: &str = "2096-03-07T14:20:30Z";

const LOG: &str = "14:12:00 step 1: archive im_message
14:12:01 WARN sync_binlog is 0 on the dest, so a crash there can lose a commit
14:13:00 moved 212,000 rows, 3,530 a second
14:14:00 \x1b[32m已归档\x1b[0m 424,000 rows
14:15:12 ERROR lost the link to the dest; reconnecting, which goes on for up to 2min before the run is given up
14:15:14 reconnected
";

fn lock(home: &Home, path: &str) -> File {
    let path = home.root().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::create(path).unwrap();
    file.lock().unwrap();
    file
}

/// While the locks are held, the home has a scheduler and its runs are alive.
pub fn fill(home: &Home) -> Vec<File> {
    for line in [
        "conn add chat mysql://archiver@127.0.0.1:1/chat --password-env CHAT_PASSWORD",
        "conn add history mysql://archiver@127.0.0.1:2/history",
        "group add sales --shards {00..63} --source chat --table {table}_{shard} --dest history --merge",
        "min-age set im_message 60d --column create_time",
        "alert add on-call slack http://127.0.0.1:3/hook",
    ] {
        home.run(line).exits(0);
    }
    home.apply(include_str!("sample_jobs.toml"));
    let now = SHOWN_TIME.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    execute_sqlite(&home.root().join("store.db"), include_str!("sample_runs.sql").replace("$now", &now.to_string()));
    let locks =
        ["scheduler.lock", "runs/2/2001/lock", "runs/2/2002/lock", "runs/2/2003/lock", "logs/stowdeck.2096-03-07.log"];
    let locks = locks.map(|path| lock(home, path));
    fs::write(home.root().join("runs/2/2001/output.log"), LOG).unwrap();
    fs::write(
        home.root().join("logs/stowdeck.2096-03-07.log"),
        "2096-03-07T00:00:01Z  INFO scheduling as daemon 4242\n",
    )
    .unwrap();
    locks.into()
}
