//! Links that break, go silent or come to lead elsewhere, and servers that restart.

use mysql::prelude::Queryable;

use crate::proxy::Flow;
use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::{PrivateServer, Server, wait_until};

fn a_cut_link_is_reconnected_at_any_stage(ends: Ends) {
    for (stage, side) in [("read", 0), ("inserted", 1), ("written", 1), ("locked", 0), ("marked", 0), ("deleted", 1)] {
        let mut scene = ends.scene(THREE_ROWS);
        let proxies = scene.proxied();
        let run = scene.held_at(stage, "archive", DUE);
        proxies[side].cut();
        scene.finish(run, stage).exits(0).says("reconnecting").moved(2).left(&[]);
        scene.holds("3|0|c", "1|1|a 2|1|b");
    }
}

fn a_commit_whose_answer_is_lost_keeps_its_copies(ends: Ends) {
    let mut scene = ends.scene(THREE_ROWS);
    let [source, _] = scene.proxied();
    let run = scene.held_at("marked", "archive", DUE);
    source.stall(Flow::Replies);
    scene.home.release("marked");
    wait_until("the commit", || scene.source.count("t") == 1);
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'again')");
    source.cut();
    run.finish().exits(3).left(&["id=1 in_doubt v"]);
    scene.holds("1|1|again 3|0|c", "1|1|a 2|1|b");
}

fn a_commit_held_up_on_a_silent_link_cannot_land_late(ends: Ends) {
    for (stage, side) in [("marked", 0), ("inserted", 1)] {
        let mut scene = ends.scene(THREE_ROWS);
        let proxies = scene.proxied();
        let run = scene.held_at(stage, "archive", "--where due=1 --statement-timeout 3s");
        proxies[side].stall(Flow::Requests);
        let run = scene.advance(run, stage, "read");
        proxies[side].resume();
        scene.finish(run, "read").exits(0).says("no answer within 3s").moved(2).left(&[]);
        scene.holds("3|0|c", "1|1|a 2|1|b");
    }
}

scenarios!([mariadb, mysql84, postgres, postgres_pooled]: [
    a_cut_link_is_reconnected_at_any_stage,
    a_commit_whose_answer_is_lost_keeps_its_copies,
    a_commit_held_up_on_a_silent_link_cannot_land_late,
]);

#[test]
fn mariadb_a_dead_runs_connection_keeps_the_next_run_out_until_it_is_gone() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let [source, _] = scene.proxied();
    let run = scene.held_at("marked", "archive", DUE);
    source.stall(Flow::Requests);
    scene.kill(run, "marked");
    scene.refuses(DUE, "another run is moving rows");
    source.resume();
    scene.archive(DUE).exits(0).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn mariadb_a_name_that_leads_to_another_server_is_noticed() {
    for (side, other) in [(0, Server::dest()), (1, Server::source())] {
        let mut scene = Ends::mariadb().scene(THREE_ROWS);
        let proxies = scene.proxied();
        let mut twin = [&scene.source, &scene.dest][side].database().clone();
        twin.server = other;
        let twin = crate::place::Place::Server(twin);
        twin.execute(THREE_ROWS);
        let run = scene.held_at("written", "archive", DUE);
        proxies[side].lead_to(other.port);
        scene.finish(run, "written").exits(1).says("now leads to another server");
        assert_eq!((twin.count("t"), twin.tables().len(), scene.source.count("t")), (3, 1, 3));
    }
}

#[test]
fn mariadb_a_paused_run_holds_no_transaction_and_outlives_its_connections() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let run = scene.held_at("deleted", "archive", "--where due=1 --batch-rows 1 --sleep 1h");
    scene.home.release("deleted");
    scene.home.run("pause 1").exits(0);
    let paused = scene.home.wait_for_run("the pause", |run| run["status"] == "paused");
    let threads = paused["progress"]["threads"].as_array().unwrap();
    assert_eq!(threads.len(), 4);
    for (thread, endpoint) in threads.iter().map(|thread| thread.as_str().unwrap().split_once(" on ").unwrap()) {
        let place = if scene.urls[0].contains(endpoint) { &scene.source } else { &scene.dest };
        let open = format!("information_schema.innodb_trx WHERE trx_mysql_thread_id = {thread}");
        // The server refreshes this view only once it has gone unread for a while.
        wait_until("no transaction", || {
            std::thread::sleep(std::time::Duration::from_millis(150));
            place.count(&open) == 0
        });
        // This is what the server's idle timeout does.
        place.execute(&format!("KILL {thread}"));
    }
    scene.home.run("retune 1 --sleep 0").exits(0);
    scene.home.run("resume 1").exits(0);
    run.finish().exits(0).moved(2);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn mariadb_a_server_restarts_turns_read_only_or_stays_down() {
    let mut private = PrivateServer::start("mariadb", &[], &[]);
    for ends in [[private.server, Server::dest()], [Server::source(), private.server]] {
        let scene = Ends(Some(ends)).scene(THREE_ROWS);
        let run = scene.held_at("written", "archive", DUE);
        private.restart();
        scene.finish(run, "written").exits(0).moved(2);
        scene.holds("3|0|c", "1|1|a 2|1|b");
    }

    let scene = Ends(Some([Server::source(), private.server])).scene(THREE_ROWS);
    let run = scene.held_at("written", "archive", "--where due=1 --reconnect-for 1s");
    private.kill();
    scene.finish(run, "written").exits(1).says("gave up after");
    private.restart();
    scene.archive(DUE).exits(0).moved(2);
    scene.holds("3|0|c", "1|1|a 2|1|b");

    // An administrator's account could still write there, so the server itself would not object.
    let scene = Ends(Some([private.server, Server::dest()])).scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    private.server.connect().query_drop("SET GLOBAL read_only = 1").unwrap();
    scene.finish(run, "verified").exits(1).says("is read-only");
    scene.holds("1|1|a 2|1|b 3|0|c", "");
    scene.refuses(DUE, "is read-only");
}

#[test]
fn mysql84_signs_in_without_tls_while_the_servers_password_cache_is_cold() {
    let mut scene = Ends::mysql84().scene(THREE_ROWS);
    scene.limit_account(0, "SELECT, DELETE");
    scene.urls[0] += "?ssl-mode=disabled";
    scene.archive(DUE).exits(0).moved(2);
}
