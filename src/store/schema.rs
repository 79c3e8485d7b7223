//! Brings a store of any earlier version up to this one.

use anyhow::{Result, bail};
use sqlx::{AssertSqlSafe, SqliteConnection, SqlitePool};

use super::home::{Home, open_to_append};

/// Only ever append: a released migration has already run in people's homes.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

async fn version(connection: &mut SqliteConnection) -> Result<usize> {
    let version: i64 = sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await?;
    if version as usize > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        bail!("a newer stowdeck wrote it (format {version}; this one reads up to {known}). Upgrade stowdeck");
    }
    Ok(version as usize)
}

/// Migrates if needed, and returns the home's id.
pub async fn prepare(pool: &SqlitePool, home: &Home) -> Result<String> {
    let mut connection = pool.acquire().await?;
    if version(&mut connection).await? < MIGRATIONS.len() {
        // Entering WAL mode ignores the busy timeout, so processes take turns by a lock of their own.
        let turn = open_to_append(&home.root.join("migration.lock"))?;
        turn.lock()?;
        sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut *connection).await?;
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(version(&mut connection).await?) {
            let script = format!("BEGIN IMMEDIATE; {migration} PRAGMA user_version = {}; COMMIT", index + 1);
            sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *connection).await?;
        }
    }
    Ok(sqlx::query_scalar("SELECT value FROM meta WHERE key = 'id'").fetch_one(&mut *connection).await?)
}
