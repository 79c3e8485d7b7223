//! A real coordinator with two workers. `STOWDECK_TEST_CITUS` names the `bin` folder of a PostgreSQL that has Citus.

mod rows;
mod shards;

use crate::scene::{Ends, Scene};
use crate::support::{PrivateServer, Server, Session};

/// 600 orders of 20 tenants, of which 400 are due, with two lines each.
const ORDERS: &str = "CREATE TABLE t (tenant int, id int, due int, at timestamptz, v text, PRIMARY KEY (tenant, id));
    CREATE TABLE line (tenant int, id int, t int, PRIMARY KEY (tenant, id), FOREIGN KEY (tenant, t) REFERENCES t);
    CREATE INDEX ON line (tenant, t);
    SELECT create_distributed_table('t', 'tenant', shard_count => 6), create_distributed_table('line', 'tenant', colocate_with => 't');
    INSERT INTO t SELECT n % 20, n, (n <= 400)::int, timestamptz '2020-01-01 00:00Z' + n * interval '1 hour', md5(n::text)
        FROM generate_series(1, 600) n;
    INSERT INTO line SELECT tenant, id * 2 + n, id FROM t, generate_series(0, 1) n";

struct Cluster {
    coordinator: PrivateServer,
    workers: [PrivateServer; 2],
}

impl Cluster {
    fn start() -> Self {
        let programs = std::env::var("STOWDECK_TEST_CITUS").unwrap();
        let node = || {
            let options = [
                "--shared-preload-libraries=citus",
                "--wal-level=logical",
                "--citus.background-task-queue-interval=100",
            ];
            let node = PrivateServer::start("postgres", &options, &[("STOWDECK_TEST_POSTGRES_BIN", &programs)]);
            node.server.execute("CREATE EXTENSION citus");
            node
        };
        let cluster = Self { coordinator: node(), workers: [node(), node()] };
        cluster.rows(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {})", cluster.server().port));
        for worker in &cluster.workers {
            cluster.rows(&format!("SELECT citus_add_node('127.0.0.1', {})", worker.server.port));
        }
        cluster
    }

    fn server(&self) -> Server {
        self.coordinator.server
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        Session::open(self.server()).rows(sql)
    }

    fn worker(&self, nth: usize) -> String {
        format!("127.0.0.1:{}", self.workers[nth].server.port)
    }

    fn set_takes_shards(&self, nth: usize, takes: bool) {
        let port = self.workers[nth].server.port;
        self.rows(&format!("SELECT citus_set_node_property('127.0.0.1', {port}, 'shouldhaveshards', {takes})"));
    }

    /// Source and dest are both on the cluster.
    fn scene(&self, sql: &str) -> Scene {
        Ends(Some([self.server(); 2])).scene(sql)
    }

    /// Every shard is on the first worker, so a rebalance has three moves to make.
    fn lopsided_scene(&self) -> Scene {
        self.set_takes_shards(1, false);
        let scene = Ends(Some([self.server(), Server::postgres()[1]])).scene(ORDERS);
        self.set_takes_shards(1, true);
        scene
    }

    fn shards_by_worker(&self) -> [u32; 2] {
        self.workers.each_ref().map(|worker| {
            let sql = format!("SELECT count(*) FROM pg_dist_shard_placement WHERE nodeport = {}", worker.server.port);
            self.rows(&sql)[0].parse().unwrap()
        })
    }
}

/// The source's and the dest's rows together, in order.
fn on_both_sides(scene: &Scene, table: &str) -> Vec<String> {
    let sql = format!("SELECT own::text FROM {table} own");
    let mut rows = [scene.source.database().rows(&sql), scene.dest.database().rows(&sql)].concat();
    rows.sort();
    rows
}
