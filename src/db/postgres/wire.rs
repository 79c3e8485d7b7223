//! The link to a server: exchanges with a deadline.
//!
//! The driver is tokio-postgres, because sqlx sets a zone of its own at start-up, after which an ordinary account
//! cannot learn the zone that a DBA's client gets.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio_postgres::error::DbError as Notice;
use tokio_postgres::{Client, Error, SimpleQueryMessage, SimpleQueryRow};

use super::errors::translate;
use super::opening;
use crate::db::{DbError, DbResult, Failure};
use crate::model::{ServerAddress, duration};

pub type Receiver<'a> = dyn FnMut(SimpleQueryMessage) + Send + 'a;

/// What a script gets back.
pub enum Reply {
    Result(SimpleQueryMessage),
    Notice(Box<Notice>),
}

/// A row of a small result, by column name. NULL reads as empty.
#[derive(Debug, Clone, Default)]
pub struct Record(HashMap<String, String>);

impl Record {
    pub fn of(row: &SimpleQueryRow) -> Self {
        let cells = row.columns().iter().enumerate();
        let cells = cells.filter_map(|(ordinal, column)| Some((column.name(), row.try_get(ordinal).ok()??)));
        Self(cells.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn is(&self, name: &str) -> bool {
        self.text(name) == "t"
    }

    pub fn number(&self, name: &str) -> u64 {
        self.text(name).split('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}

pub struct Wire {
    client: Client,
    pump: JoinHandle<()>,
    notices: UnboundedReceiver<Box<Notice>>,
    server_name: String,
    /// Set during an exchange. Still set afterwards, it means that the server's state is unknown.
    broken: bool,
}

impl Drop for Wire {
    /// Left alone, the driver would hold the socket, and so the locks, until every reply had come.
    fn drop(&mut self) {
        if self.broken {
            self.pump.abort();
        }
    }
}

async fn pipeline(client: &Client, queries: &[&str], main: usize, each: &mut Receiver<'_>) -> Result<(), Error> {
    let (mut replies, mut first_error) = (Vec::new(), None);
    for query in queries {
        replies.push(Box::pin(client.simple_query_raw(query).await?));
    }
    for (ordinal, mut reply) in replies.into_iter().enumerate() {
        // Read to the end even after an error: a pooler may give the server away until it has said that it is ready.
        while let Some(message) = reply.next().await {
            match message {
                Ok(message) if ordinal == main => each(message),
                Ok(_) => {}
                Err(error) if error.as_db_error().is_some() => first_error = first_error.or(Some(error)),
                Err(error) => return Err(first_error.unwrap_or(error)),
            }
        }
    }
    first_error.map_or(Ok(()), Err)
}

async fn copy_in(client: &Client, sql: &str, pieces: impl Iterator<Item = Bytes>) -> Result<(), Error> {
    let mut sink = pin!(client.copy_in(sql).await?);
    for piece in pieces {
        sink.send(piece).await?;
    }
    sink.finish().await.map(drop)
}

async fn within(deadline: Duration, server_name: &str, work: impl Future<Output = Result<(), Error>>) -> DbResult<()> {
    match tokio::time::timeout(deadline, work).await {
        Ok(result) => result.map_err(|error| translate(server_name, &error)),
        Err(_) => Err(DbError::new(Failure::Lost, format!("{server_name}: no answer within {}", duration(deadline)))),
    }
}

impl Wire {
    pub async fn open(address: &ServerAddress, server_name: &str, name: &str, deadline: Duration) -> DbResult<Self> {
        let (client, pump, notices) = opening::open(address, server_name, name, deadline).await?;
        Ok(Self { client, pump, notices, server_name: server_name.to_owned(), broken: false })
    }

    fn start(&mut self) -> DbResult<()> {
        // Only a script reads them, and only its own.
        while self.notices.try_recv().is_ok() {}
        match std::mem::replace(&mut self.broken, true) {
            true => Err(DbError::new(Failure::Lost, format!("{}: the connection was interrupted", self.server_name))),
            false => Ok(()),
        }
    }

    fn end(&mut self, result: DbResult<()>) -> DbResult<()> {
        self.broken = result.as_ref().is_err_and(|error| error.failure == Failure::Lost);
        result
    }

    /// Sends `messages` in one round trip. `each` gets the reply to the one at `main`.
    pub async fn send_all(
        &mut self,
        deadline: Duration,
        messages: &[&str],
        main: usize,
        each: &mut Receiver<'_>,
    ) -> DbResult<()> {
        self.start()?;
        let work = pipeline(&self.client, messages, main, each);
        let result = within(deadline, &self.server_name, work).await;
        self.end(result)
    }

    /// Sends a user's statements, and passes on notices as they come.
    pub async fn script(&mut self, sql: &str, each: &mut (dyn FnMut(Reply) + Send)) -> DbResult<()> {
        self.start()?;
        let work = async {
            let mut reply = pin!(self.client.simple_query_raw(sql).await?);
            let mut outcome = Ok(());
            loop {
                tokio::select! {
                    biased;
                    Some(notice) = self.notices.recv() => each(Reply::Notice(notice)),
                    message = reply.next() => match message {
                        Some(Ok(message)) => each(Reply::Result(message)),
                        Some(Err(error)) if error.as_db_error().is_some() => outcome = outcome.and(Err(error)),
                        Some(Err(error)) => return outcome.and(Err(error)),
                        None => return outcome,
                    },
                }
            }
        };
        let result = work.await.map_err(|error| translate(&self.server_name, &error));
        while let Ok(notice) = self.notices.try_recv() {
            each(Reply::Notice(notice));
        }
        self.end(result)
    }

    pub async fn copy(&mut self, deadline: Duration, sql: &str, pieces: impl Iterator<Item = Bytes>) -> DbResult<()> {
        self.start()?;
        let result = within(deadline, &self.server_name, copy_in(&self.client, sql, pieces)).await;
        self.end(result)
    }
}
