//! A store that hosts share. Nothing is kept in a session, so it works behind PgBouncer in transaction mode, and every
//! call has a deadline, so no hung one stops the schedules.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use regex_lite::Regex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::{Pool, Row, Statement, Target, Transaction, Value};
use crate::model::{Refusal, duration};

const DEADLINE: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// A host that freezes in a transaction loses its turn before the others give up waiting for it.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '8s';
    SET LOCAL idle_in_transaction_session_timeout = '5s'";

const LACKS_ROLE: &str = "this login's role in the store does not allow that. Running and stopping work takes an operator, \
    changing definitions and hosts an admin, and publishing the owner";

/// The store could not be reached, or kept a statement waiting. A later try may work.
#[derive(Debug, thiserror::Error)]
#[error("the store is not available: {0}")]
pub struct Unavailable(pub String);

/// A connection, and the task that drives its socket.
pub struct Connection(pub Client, pub JoinHandle<()>);

pub type Connect = Arc<dyn Fn() -> BoxFuture<'static, Result<Connection>> + Send + Sync>;

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql(kind, out),
            // PostgreSQL's text has no NUL, which an error message may quote.
            Self::Text(text) => text.replace('\0', "\u{fffd}").to_sql(kind, out),
            Self::Bytes(bytes) => bytes.to_sql(kind, out),
            Self::Integers(list) => list.to_sql(kind, out),
            Self::Texts(list) => list.to_sql(kind, out),
            Self::ByteStrings(list) => list.to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
        Value::Integers(_) => Type::INT8_ARRAY,
        Value::Texts(_) => Type::TEXT_ARRAY,
        Value::ByteStrings(_) => Type::BYTEA_ARRAY,
    }
}

fn cell(row: &tokio_postgres::Row, ordinal: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[ordinal].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(ordinal)?.into(),
        Type::INT4 => row.try_get::<_, Option<i32>>(ordinal)?.map(i64::from).into(),
        Type::BOOL => row.try_get::<_, Option<bool>>(ordinal)?.into(),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(ordinal)?.into(),
        _ => row.try_get::<_, Option<String>>(ordinal)?.into(),
    })
}

fn translate(error: tokio_postgres::Error) -> anyhow::Error {
    let Some(refusal) = error.as_db_error() else {
        return Unavailable(format!("{:#}", anyhow!(error))).into();
    };
    let (state, message) = (refusal.code().code(), refusal.message());
    match (state, &state[..2]) {
        ("42501", _) if refusal.routine() == Some("exec_stmt_raise") => Refusal(message.to_owned()).into(),
        ("42501", _) => Refusal(LACKS_ROLE.to_owned()).into(),
        // A lock, a conflict, the link, a shutdown, a full server, or a primary that was replaced.
        ("55P03" | "25P03" | "25006", _) | (_, "40" | "08" | "57" | "53") => Unavailable(message.to_owned()).into(),
        _ => anyhow!("the store: {message} (SQLSTATE {state})"),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let late = |_| Unavailable(format!("no answer within {}", duration(DEADLINE)));
    tokio::time::timeout(DEADLINE, call).await.map_err(late)?.map_err(translate)
}

impl Connection {
    async fn send(&self, statement: &Statement) -> Result<(Vec<Row>, u64)> {
        static HINT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" INDEXED BY \w+").expect("a valid pattern"));
        let text = statement.spelled(|number, value| match value {
            Value::Integers(_) | Value::Texts(_) | Value::ByteStrings(_) => {
                format!("(SELECT unnest(${number}) AS value)")
            }
            _ => format!("${number}"),
        });
        let text = HINT.replace_all(&text, "");
        let values: Vec<(&Value, Type)> = statement.values.iter().map(|value| (value, type_of(value))).collect();
        let attempt = || async {
            let mut stream = pin!(self.0.query_typed_raw(&text, values.clone()).await?);
            let mut rows: Vec<Row> = Vec::new();
            while let Some(row) = stream.try_next().await? {
                let named = || row.columns().iter().map(|column| column.name().to_owned()).collect();
                let names = rows.first().map_or_else(named, |first| first.names.clone());
                let cells = (0..row.len()).map(|ordinal| cell(&row, ordinal)).collect::<Result<_, _>>()?;
                rows.push(Row { names, cells });
            }
            Ok::<_, tokio_postgres::Error>((rows, stream.rows_affected().unwrap_or(0)))
        };
        in_time(async {
            loop {
                match attempt().await {
                    // A statement outside a transaction has the server's default isolation, and was undone whole.
                    Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {}
                    result => return result,
                }
            }
        })
        .await
    }
}

#[derive(Clone)]
pub struct Connections {
    connect: Connect,
    idle: Arc<Mutex<Vec<Connection>>>,
    places: Arc<Semaphore>,
    waits: bool,
}

/// Only a connection whose last call ended well goes back. Any other is closed, which ends its transaction.
struct Lent {
    connection: Option<Connection>,
    idle: Arc<Mutex<Vec<Connection>>>,
    _place: OwnedSemaphorePermit,
}

impl Lent {
    fn connection(&self) -> &Connection {
        self.connection.as_ref().expect("only giving it back takes it")
    }

    fn give_back(mut self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.connection.take());
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.connection.iter().for_each(|connection| connection.1.abort());
    }
}

impl Connections {
    pub fn new(connect: Connect, most: usize) -> Self {
        Self { connect, idle: Arc::default(), places: Arc::new(Semaphore::new(most)), waits: false }
    }

    async fn lend(&self) -> Result<Lent> {
        let place = self.places.clone().acquire_owned().await?;
        let idle = {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|connection| !connection.0.is_closed());
            idle.pop()
        };
        let connection = match idle {
            Some(connection) => connection,
            None => (self.connect)().await?,
        };
        Ok(Lent { connection: Some(connection), idle: self.idle.clone(), _place: place })
    }

    async fn repeating<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        loop {
            match call().await {
                Err(error) if self.waits && error.is::<Unavailable>() => {}
                result => return result,
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }
}

#[async_trait]
impl Target for Connections {
    async fn select(&self, statement: Statement) -> Result<Vec<Row>> {
        self.repeating(|| async {
            let lent = self.lend().await?;
            let (rows, _) = lent.connection().send(&statement).await?;
            lent.give_back();
            Ok(rows)
        })
        .await
    }

    /// It is sent only once, since it may have committed although no answer came.
    async fn change(&self, statement: Statement) -> Result<u64> {
        let lent = self.repeating(|| self.lend()).await?;
        let (_, changed) = lent.connection().send(&statement).await?;
        lent.give_back();
        Ok(changed)
    }
}

#[async_trait]
impl Pool for Connections {
    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let begun = self.repeating(|| async {
            let lent = self.lend().await?;
            lent.script(BEGIN).await.map(|()| lent)
        });
        Ok(Box::new(begun.await?))
    }

    async fn close(&self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn waiting(self: Arc<Self>) -> Arc<dyn Pool> {
        Arc::new(Self { waits: true, ..(*self).clone() })
    }
}

#[async_trait]
impl Target for Lent {
    async fn select(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.connection().send(&statement).await?.0)
    }

    async fn change(&self, statement: Statement) -> Result<u64> {
        Ok(self.connection().send(&statement).await?.1)
    }
}

#[async_trait]
impl Transaction for Lent {
    async fn script(&self, text: &str) -> Result<()> {
        in_time(self.connection().0.batch_execute(text)).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.script("COMMIT").await?;
        self.give_back();
        Ok(())
    }
}
