//! A sharded table on two real servers, and a home that knows it as the group `shop`.

use serde_json::Value;

use crate::support::{Database, Home, Server};

pub const DUE: &str = "--group shop --table orders --where due=1";

/// Each shard has the rows 1 to `rows`, of which all but the last are due.
pub struct Shop {
    pub home: Home,
    /// The first holds the first half of the shards.
    pub sources: [Database; 2],
    pub archive: Database,
    pub shards: usize,
}

impl Shop {
    /// `options` go to `group add`.
    pub fn new(shards: usize, rows: usize, options: &str) -> Self {
        let table = |shard: usize| {
            format!(
                "CREATE TABLE orders_{shard:03} (id INT PRIMARY KEY, due INT, v TEXT)
                 SELECT seq AS id, seq < {rows} AS due, concat('{shard}-', seq) AS v FROM seq_1_to_{rows};"
            )
        };
        let halves = [(Server::source(), 0..shards / 2), (Server::dest(), shards / 2..shards)];
        let sources = halves.map(|(server, half)| server.database(&half.map(table).collect::<String>()));
        let (home, archive) = (Home::default(), Server::dest().unborn_database());
        for (name, database) in [("db0", &sources[0]), ("db1", &sources[1]), ("history", &archive)] {
            home.run(&format!("conn add {name} {}", database.url())).exits(0);
        }
        let ranges = format!("--shards {{000..{:03}}} --source db{{0..1}} --table {{table}}_{{shard}}", shards - 1);
        home.run(&format!("group add shop {ranges} --dest history {options}")).exits(0);
        Self { home, sources, archive, shards }
    }

    pub fn source_of(&self, shard: usize) -> &Database {
        &self.sources[shard * 2 / self.shards]
    }

    /// The rows of every shard in production, in order.
    pub fn production(&self) -> Vec<String> {
        let half = |place: usize| {
            let shards = place * self.shards / 2..(place + 1) * self.shards / 2;
            let selects: Vec<String> =
                shards.map(|shard| format!("SELECT {shard} AS shard, t.* FROM orders_{shard:03} t")).collect();
            self.sources[place].rows(&(selects.join(" UNION ALL ") + " ORDER BY shard, id"))
        };
        [half(0), half(1)].concat()
    }

    /// Each shard of a run, as "name status moved".
    pub fn results(&self, run: i64) -> Vec<String> {
        let line =
            |shard: &Value| format!("{} {} {}", shard["shard"], shard["status"], shard["rows_moved"]).replace('"', "");
        self.home.list(&format!("shards {run}")).iter().map(line).collect()
    }

    /// A job `j` that archives the group. `keys` are the job's, then the step's.
    pub fn job(&self, keys: [&str; 2]) {
        let [job, step] = keys;
        self.home.apply(&format!(
            "[[job]]\nname = 'j'\n{job}\n[[job.step]]\nkind = 'archive'\ngroup = 'shop'\ntable = 'orders'\nwhere = 'due = 1'\n{step}"
        ));
    }
}
