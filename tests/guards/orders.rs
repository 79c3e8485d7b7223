//! A table of orders that come in day by day, and the job that archives it.

use serde_json::Value;

use crate::desk::text;
use crate::support::{Database, Home, Server, wait_until};

pub const A_DAY: u64 = 50;

/// It has the orders of 72 days. Those of two days are older than 70 days, and of 65 older than 7.
pub struct Orders {
    pub home: Home,
    pub source: Database,
    pub archive: Database,
}

/// The job `j`, whose schedule fires only when a test says so. `keys` are the job's, then the step's.
pub fn job(age: &str, keys: [&str; 2]) -> String {
    let [job, step] = keys;
    format!(
        "[[job]]\nname = 'j'\nschedule = 'every 1000d'\non_missed = 'run_once'\n{job}\n[[job.step]]\nkind = 'archive'\nsource = 'shop'\n\
         dest = 'history'\ntable = 'orders'\ncolumn = 'created'\nolder_than = '{age}'\n{step}\n"
    )
}

impl Orders {
    pub fn new() -> Self {
        let source = Server::source().database(&format!(
            "CREATE TABLE orders (id INT PRIMARY KEY, created TIMESTAMP NULL, state INT DEFAULT 0, KEY (created))
             SELECT seq AS id, NOW() - INTERVAL (seq DIV {A_DAY}) * 24 + 12 HOUR AS created FROM seq_0_to_{}; ANALYZE TABLE orders",
            72 * A_DAY - 1
        ));
        let (home, archive) = (Home::default(), Server::dest().unborn_database());
        home.run(&format!("conn add shop {}", source.url())).exits(0);
        home.run(&format!("conn add history {}", archive.url())).exits(0);
        home.run("alert add log command true").exits(0);
        Self { home, source, archive }
    }

    pub fn days_left(&self) -> u64 {
        self.source.count("orders") / A_DAY
    }

    pub fn a_day_passes(&self) {
        self.source.execute("UPDATE orders SET created = created - INTERVAL 1 DAY");
    }
}

impl Home {
    /// Makes the time of the job `j` come, for a daemon that is up. Returns the run.
    pub fn fire(&self) -> i64 {
        let runs = self.runs().len();
        // An earlier firing has claimed the same time.
        self.in_store(
            "UPDATE runs SET scheduled_for = NULL; UPDATE jobs SET next_at = next_at - 86400000000 WHERE name = 'j'",
        );
        self.wait_for_run("the scheduled run", |run| run["id"].as_u64() > Some(runs as u64))["id"].as_i64().unwrap()
    }

    /// Each alert's event and detail, once the rules have seen every ended run.
    pub fn alerts(&self) -> Vec<String> {
        wait_until("the review", || self.in_store("SELECT id FROM runs WHERE ended_at AND NOT reviewed").is_empty());
        let line = |alert: &Value| format!("{}: {}", text(&alert["event"]), text(&alert["detail"]));
        self.list("alert list").iter().map(line).collect()
    }
}
