//! A PostgreSQL database for hosts to share.

use super::server::{Kind, PASSWORD};
use super::{Home, Server, Session, shared};

#[derive(Debug, Clone)]
pub struct SharedStore {
    pub server: Server,
    pub name: String,
    /// In seconds.
    pub lease: u32,
}

impl SharedStore {
    /// The one that tests share for their stores.
    pub fn server() -> Server {
        Server {
            port: shared::port("stores", "postgres", &["--fsync=off", "--max-connections=400"]),
            kind: Kind::Postgres,
        }
    }

    /// An empty database.
    pub fn on(server: Server, lease: u32) -> Self {
        let name = server.unborn_database().name;
        server.execute(&format!("CREATE DATABASE {name}"));
        Self { server, name, lease }
    }

    pub fn url(&self, user: &str, port: u16) -> String {
        format!("postgres://{user}:{PASSWORD}@127.0.0.1:{port}/{}", self.name)
    }

    /// `flags` start with the host's name.
    pub fn line_to_join(&self, flags: &str) -> String {
        format!("join {} --name {flags}", self.url("dba", self.server.entrance()))
    }

    pub fn host(&self, flags: &str) -> Home {
        self.host_at(&self.url("dba", self.server.entrance()), flags)
    }

    pub fn host_at(&self, url: &str, flags: &str) -> Home {
        let mut home = Home::alone();
        home.store = Some(self.clone());
        home.run(&format!("join {url} --name {flags}")).exits(0);
        home
    }

    pub fn session(&self, user: &str) -> Session {
        Session::on_postgres(self.server, user, &self.name)
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.session("dba").rows(sql)
    }
}
