//! A copy of a server's files, started as it is, has that server's identity and is still another server.

use crate::ALL;
use crate::place::Place;
use crate::proxy::Proxy;
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::{Database, PrivateServer, Server};

fn postgres_clone_of(original: &PrivateServer) -> PrivateServer {
    let mut clone = PrivateServer::start("standby", &[&original.server.port.to_string()], &[]);
    clone.kill();
    std::fs::remove_file(clone.folder.path().join("data/standby.signal")).unwrap();
    clone.restart();
    clone
}

fn move_source(scene: &mut Scene, server: Server) {
    let moved = Database { server, ..scene.source.database().clone() };
    (scene.urls[0], scene.source) = (moved.url(), Place::Server(moved));
}

fn only_the_original_is_the_source(mut scene: Scene, mut original: PrivateServer, clone: PrivateServer) {
    move_source(&mut scene, clone.server);
    scene.restore(ALL).exits(1).says("is the archive of");
    scene.refuses(ALL, "is the archive of");

    original.restart();
    let alias = Proxy::to(original.server.port);
    move_source(&mut scene, Server { port: alias.port, ..original.server });
    scene.restore("--where id=1").exits(0).moved(1);
    drop(scene);
}

#[test]
fn postgres_clone_is_not_the_source() {
    let original = PrivateServer::start("postgres", &[], &[]);
    let scene = Ends(Some([original.server, Server::postgres()[1]])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let clone = postgres_clone_of(&original);
    only_the_original_is_the_source(scene, original, clone);
}

#[test]
fn mysql84_clone_is_not_the_source() {
    let [original, mut clone] = [(); 2].map(|()| PrivateServer::start("mysql", &[], &[]));
    let scene = Ends(Some([original.server, Server::mysql84()])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let name = &scene.source.database().name;
    clone.server.execute(&format!("CREATE DATABASE {name}; USE {name}; {THREE_ROWS}; DELETE FROM t WHERE due = 1"));
    let [from, to] = [&original, &clone].map(|own| own.folder.path().join("data/auto.cnf"));
    std::fs::copy(from, to).unwrap();
    clone.restart();
    only_the_original_is_the_source(scene, original, clone);
}

#[test]
fn postgres_clone_of_the_archive_is_not_restored_from() {
    let original = PrivateServer::start("postgres", &[], &[]);
    let mut scene = Ends(Some([Server::postgres()[0], original.server])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let clone = postgres_clone_of(&original);
    scene.urls[1] = Database { server: clone.server, ..scene.dest.database().clone() }.url();
    scene.restore(ALL).exits(1).says("is a copy of the archive");
}
