//! A replica is promoted in mid-run, on either side, and the connection's name comes to lead to it.

use crate::place::Place;
use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS};
use crate::support::Server;
use crate::support::server::Pair;

#[test]
fn mariadb_a_promoted_source_that_lacks_the_last_deletes_loses_no_row() {
    let mut pair = Pair::start(&[]);
    let mut scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    let [name, _] = scene.proxied();
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE");
    let run = scene.held_at("deleted", "archive", "--where due=1 --batch-rows 1 --max-lag 0");
    pair.promote();
    name.lead_to(pair.replica.server.port);
    scene.source = Place::Server(pair.mirror(scene.source.database()));
    scene.finish(run, "deleted").exits(1).says("now leads to another server");
    assert_eq!(scene.source.count("t"), 3);

    // The journal tells of the old server, so the operator must say that it is gone.
    scene.refuses(DUE, "after a failover of the source, pass --takeover");
    scene.archive("--where due=1 --takeover").exits(0).moved(2).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

fn a_replica_that_drops_the_table_is_never_taken_to_have_it(pair: &Pair) {
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let replica = pair.mirror(scene.dest.database()).url();
    scene.dest.execute(&format!("CREATE TABLE unsent ({COLUMNS})"));
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE");
    pair.replica.server.execute("SET GLOBAL replicate_wild_ignore_table = '%.unsent'");
    pair.replica.server.execute("START SLAVE");
    let mut run =
        scene.home.start(&scene.line("archive", &format!("{DUE} --dest-table unsent --dest-replica {replica}")));
    scene.waits_for(&mut run, "has applied the batch, but id=1");
    scene.home.run("retune 1 --max-time 1ms").exits(0);
    run.finish().exits(4).says("time limit").moved(0);
    assert_eq!([scene.source.count("t"), scene.dest.count("unsent"), scene.dest.markers()], [3, 0, 0]);
}

#[test]
fn mariadb_a_promoted_dest_has_every_row_that_left() {
    let mut pair = Pair::start(&[]);
    a_replica_that_drops_the_table_is_never_taken_to_have_it(&pair);

    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let ([_, name], mirror) = (scene.proxied(), pair.mirror(scene.dest.database()));
    let flags = format!("--where due=1 --batch-rows 1 --sleep 1h --dest-replica {}", mirror.url());
    let mut run = scene.held_at("deleted", "archive", &flags);
    assert_eq!(mirror.count("t"), 1);
    mirror.execute("STOP SLAVE");
    scene.home.release("deleted");
    scene.home.run("retune 1 --sleep 0").exits(0);
    scene.waits_for(&mut run, "does not have the batch yet: replication is stopped");
    scene.holds("2|1|b 3|0|c", "1|1|a 2|1|b");

    name.lead_to(mirror.server.port);
    pair.promote();
    scene.dest = Place::Server(mirror);
    run.finish().exits(1).says("now leads to another server");
    scene.holds("2|1|b 3|0|c", "1|1|a");
    scene.archive(DUE).exits(0).moved(1).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}
