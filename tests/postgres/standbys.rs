//! Reading from a standby, waiting for it, and failing over to it.

use crate::place::Place;
use crate::proxy::{Flow, Proxy};
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::{Database, PrivateServer, Server, wait_until};

struct Pair {
    primary: PrivateServer,
    standby: PrivateServer,
    /// Carries the WAL.
    link: Proxy,
}

impl Pair {
    fn start() -> Self {
        let primary = PrivateServer::start("postgres", &[], &[]);
        let link = Proxy::to(primary.server.port);
        let options = [&link.port.to_string(), "--wal-retrieve-retry-interval=100ms"];
        Self { standby: PrivateServer::start("standby", &options, &[]), primary, link }
    }

    /// A scene whose source is on the pair, and the standby's side of it.
    fn scene(&self) -> (Scene, Database) {
        let scene = Ends(Some([self.primary.server, Server::postgres()[1]])).scene(THREE_ROWS);
        let mirror = Database { server: self.standby.server, ..scene.source.database().clone() };
        wait_until("the standby", || mirror.session().try_rows("SELECT FROM t").is_ok());
        (scene, mirror)
    }
}

fn rows_are_found_there_and_confirmed_on_the_primary(pair: &Pair) {
    let (scene, mirror) = pair.scene();
    mirror.execute("SELECT pg_wal_replay_pause()");
    wait_until("the pause", || mirror.rows("SELECT pg_is_wal_replay_paused()") == ["t"]);
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    scene.archive(&format!("--where due=1 --replica {} --max-lag 0s", mirror.url())).exits(0).moved(2);
    scene.holds("3|0|c", "1|1|new 2|1|b");
    mirror.execute("SELECT pg_wal_replay_resume()");
    wait_until("the standby's count", || {
        mirror.count("pg_stat_user_tables WHERE relid = 't'::regclass AND idx_scan > 0") > 0
    });
}

fn only_its_own_standby_is_taken_and_none_is_written_to(pair: &Pair) {
    let (mut scene, mirror) = pair.scene();
    scene.refuses(&format!("--where due=1 --replica {}", scene.urls[0]), "is not a replica");
    Ends::postgres().scene(THREE_ROWS).refuses(&format!("--where due=1 --replica {}", mirror.url()), "which is not");
    scene.urls[1] = mirror.url();
    scene.refuses(DUE, "is read-only");
}

fn one_that_is_paused_or_hears_nothing_holds_the_run(pair: &Pair) {
    let (scene, mirror) = pair.scene();
    let flags = format!("--where due=1 --batch-rows 1 --sleep 3s --max-lag 1s --replica {}", mirror.url());
    mirror.execute("SELECT pg_wal_replay_pause()");
    let mut run = scene.home.start(&scene.line("archive", &flags));
    scene.waits_for(&mut run, "its replay is paused");
    scene.home.hold("verified");
    mirror.execute("SELECT pg_wal_replay_resume()");
    wait_until("the first batch", || scene.home.reached("verified"));
    pair.link.stall(Flow::Replies);
    scene.source.execute("UPDATE t SET v = 'unheard' WHERE id = 3");
    scene.home.release("verified");
    scene.waits_for(&mut run, "behind, over 1s");
    pair.link.resume();
    run.finish().exits(0).moved(2);
}

fn a_promoted_one_is_another_server(pair: &mut Pair) {
    let (mut scene, mirror) = pair.scene();
    let [name, _] = scene.proxied();
    pair.link.stall(Flow::Replies);
    let run = scene.held_at("deleted", "archive", "--where due=1 --batch-rows 1");
    pair.primary.kill();
    pair.link.lead_to(pair.primary.server.port);
    mirror.execute("SELECT pg_promote()");
    name.lead_to(mirror.server.port);
    scene.source = Place::Server(mirror);
    scene.finish(run, "deleted").exits(1).says("now leads to another server");
    scene.archive("--where due=1 --takeover").exits(0).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_standby_is_read_waited_for_and_promoted() {
    let mut pair = Pair::start();
    rows_are_found_there_and_confirmed_on_the_primary(&pair);
    only_its_own_standby_is_taken_and_none_is_written_to(&pair);
    one_that_is_paused_or_hears_nothing_holds_the_run(&pair);
    a_promoted_one_is_another_server(&mut pair);
}
