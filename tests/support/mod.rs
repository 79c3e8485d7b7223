//! What the integration tests share: a home to run the binary in, and real servers.
//!
//! A test that needs MariaDB has `mariadb` in its name or its module's, one that needs MySQL has `mysql84`, and one
//! that needs PostgreSQL has `postgres`, so that `tests/run` can skip it by name where that server cannot be installed.

pub mod deadline;
pub mod home;
pub mod ports;
pub mod server;
pub mod session;
pub mod shared;
pub mod store;

use sqlx::{Connection, SqliteConnection};

pub use deadline::{wait_for, wait_until};
pub use home::{Home, Outcome, Running};
pub use ports::reserve_port;
pub use server::{Database, PrivateServer, Server};
pub use session::Session;
pub use store::SharedStore;

pub fn execute_sqlite(file: &std::path::Path, script: String) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut file = SqliteConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(&mut file).await.unwrap();
        file.close().await.unwrap();
    });
}
