//! The store in the home.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Column, Row as _, Sqlite, SqlitePool, TypeInfo, ValueRef};
use tokio::sync::Mutex;

use super::{Pool, Row, Statement, Target, Transaction, Value};

const SQLITE_BUSY: i32 = 5;
/// A statement with more is made for its rows, and not worth keeping prepared.
const MOST_VALUES_KEPT: usize = 20;

/// Whether a write gave up waiting for the lock, or for a connection that waits for it.
pub fn is_busy(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(sqlx::Error::PoolTimedOut) => true,
        Some(sqlx::Error::Database(error)) => {
            error.code().and_then(|code| code.parse::<i32>().ok()).is_some_and(|code| code & 0xff == SQLITE_BUSY)
        }
        _ => false,
    }
}

fn query(statement: Statement) -> Result<Query<'static, Sqlite, SqliteArguments>> {
    let text = statement.spelled(|number, value| match value {
        Value::Integers(_) | Value::Texts(_) => format!("(SELECT value FROM json_each(?{number}))"),
        Value::ByteStrings(_) => format!("(SELECT unhex(value) AS value FROM json_each(?{number}))"),
        _ => format!("?{number}"),
    });
    let is_kept = statement.values.len() <= MOST_VALUES_KEPT;
    let mut query = sqlx::query(AssertSqlSafe(text.replace(" FOR UPDATE", ""))).persistent(is_kept);
    for value in statement.values {
        query = match value {
            Value::Null => query.bind(None::<i64>),
            Value::Integer(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
            Value::Integers(list) => query.bind(serde_json::to_string(&list)?),
            Value::Texts(list) => query.bind(serde_json::to_string(&list)?),
            Value::ByteStrings(list) => {
                query.bind(serde_json::to_string(&Vec::from_iter(list.iter().map(hex::encode)))?)
            }
        };
    }
    Ok(query)
}

fn cell(row: &SqliteRow, ordinal: usize) -> Result<Value> {
    let raw = row.try_get_raw(ordinal)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "TEXT" => Value::Text(row.try_get_unchecked(ordinal)?),
        "BLOB" => Value::Bytes(row.try_get_unchecked(ordinal)?),
        _ => Value::Integer(row.try_get_unchecked(ordinal)?),
    })
}

fn rows(found: Vec<SqliteRow>) -> Result<Vec<Row>> {
    let columns = found.iter().take(1).flat_map(SqliteRow::columns);
    let names: Arc<[String]> = columns.map(|column| column.name().to_owned()).collect();
    let row = |row: SqliteRow| {
        let cells = (0..names.len()).map(|ordinal| cell(&row, ordinal)).collect::<Result<_>>()?;
        Ok(Row { names: names.clone(), cells })
    };
    found.into_iter().map(row).collect()
}

#[async_trait]
impl Target for SqlitePool {
    async fn select(&self, statement: Statement) -> Result<Vec<Row>> {
        rows(query(statement)?.fetch_all(self).await?)
    }

    async fn change(&self, statement: Statement) -> Result<u64> {
        Ok(query(statement)?.execute(self).await?.rows_affected())
    }
}

#[async_trait]
impl Pool for SqlitePool {
    /// Takes the write lock at once, since SQLite does not wait when a reader turns writer.
    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(Open(Mutex::new(self.begin_with("BEGIN IMMEDIATE").await?))))
    }

    async fn close(&self) {
        sqlx::Pool::close(self).await;
    }

    fn waiting(self: Arc<Self>) -> Arc<dyn Pool> {
        self
    }
}

struct Open(Mutex<sqlx::Transaction<'static, Sqlite>>);

#[async_trait]
impl Target for Open {
    async fn select(&self, statement: Statement) -> Result<Vec<Row>> {
        let mut transaction = self.0.lock().await;
        rows(query(statement)?.fetch_all(&mut **transaction).await?)
    }

    async fn change(&self, statement: Statement) -> Result<u64> {
        let mut transaction = self.0.lock().await;
        Ok(query(statement)?.execute(&mut **transaction).await?.rows_affected())
    }
}

#[async_trait]
impl Transaction for Open {
    async fn script(&self, text: &str) -> Result<()> {
        self.change(super::sql(text.to_owned())).await.map(drop)
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(self.0.into_inner().commit().await?)
    }
}
