//! What the integration tests share: a home to run the binary in, and real servers.
//!
//! A test that needs MariaDB has `mariadb` in its name or its module's, one that needs MySQL has `mysql84`, and one
//! that needs PostgreSQL has `postgres`, so that `tests/run` can skip it by name where that server cannot be installed.

pub mod home;
pub mod server;
pub mod session;

use std::time::{Duration, Instant};

use sqlx::{Connection, SqliteConnection};

pub use home::{Home, Outcome, Running};
pub use server::{Database, PrivateServer, Server};
pub use session::Session;

/// Polls until `probe` gives a value. The deadline only turns a hang into a failure.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn execute_sqlite(file: &std::path::Path, script: String) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut file = SqliteConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(&mut file).await.unwrap();
        file.close().await.unwrap();
    });
}
