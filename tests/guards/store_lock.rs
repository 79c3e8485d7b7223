//! A write lock on a home's store, as a forgotten `sqlite3` session holds one.

use sqlx::{Connection, SqliteConnection};
use tokio::runtime::{Builder, Runtime};

use crate::support::Home;

pub struct StoreLock(Runtime, SqliteConnection);

impl StoreLock {
    pub fn take(home: &Home) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let url = format!("sqlite://{}", home.root().join("store.db").display());
        let mut store = runtime.block_on(SqliteConnection::connect(&url)).unwrap();
        runtime.block_on(sqlx::raw_sql("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").execute(&mut store)).unwrap();
        Self(runtime, store)
    }
}

impl Drop for StoreLock {
    fn drop(&mut self) {
        self.0.block_on(sqlx::raw_sql("ROLLBACK").execute(&mut self.1)).unwrap();
    }
}
