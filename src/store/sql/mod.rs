//! Statements that SQLite and PostgreSQL both understand, so that one body of logic serves both.
//!
//! A value is `?` or `?N`. A list stands for a subquery with the one column `value`. `INDEXED BY` is only for SQLite,
//! and `FOR UPDATE` only for PostgreSQL.

pub mod postgres;
pub mod sqlite;
mod value;

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

pub use value::{Cell, Row, Value};

pub struct Statement {
    text: Cow<'static, str>,
    values: Vec<Value>,
}

pub fn sql(text: impl Into<Cow<'static, str>>) -> Statement {
    Statement { text: text.into(), values: Vec::new() }
}

/// Where a statement is sent: a pool, or a transaction.
#[async_trait]
pub trait Target: Send + Sync {
    async fn select(&self, statement: Statement) -> Result<Vec<Row>>;
    /// Returns how many rows it changed.
    async fn change(&self, statement: Statement) -> Result<u64>;
}

#[async_trait]
pub trait Pool: Target {
    async fn begin(&self) -> Result<Box<dyn Transaction>>;
    async fn close(&self);
    /// The same connections, for a caller that would rather wait than fail while the server is away.
    fn waiting(self: Arc<Self>) -> Arc<dyn Pool>;
}

/// It is rolled back when dropped.
#[async_trait]
pub trait Transaction: Target {
    /// Several statements, with no values.
    async fn script(&self, text: &str) -> Result<()>;
    async fn commit(self: Box<Self>) -> Result<()>;
}

impl Statement {
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Adds text, whose values are bound next.
    pub fn and(mut self, text: &str) -> Self {
        self.text.to_mut().push_str(text);
        self
    }

    /// Adds a VALUES clause.
    pub fn of_rows(mut self, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        for (ordinal, row) in rows.into_iter().enumerate() {
            let lead = if ordinal == 0 { " VALUES " } else { ", " };
            self = self.and(&format!("{lead}({})", vec!["?"; row.len()].join(", ")));
            self.values.extend(row);
        }
        self
    }

    /// The text, with each value as `place` spells it by its number.
    fn spelled(&self, place: impl Fn(usize, &Value) -> String) -> String {
        let mut pieces = self.text.split('?');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (nth, piece) in (1..).zip(pieces) {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number: usize = piece[..piece.len() - rest.len()].parse().unwrap_or(nth);
            text.extend([&place(number, &self.values[number - 1]), rest]);
        }
        text
    }

    pub async fn rows(self, on: &dyn Target) -> Result<Vec<Row>> {
        on.select(self).await
    }

    pub async fn row(self, on: &dyn Target) -> Result<Option<Row>> {
        Ok(on.select(self).await?.pop())
    }

    /// The first value of each row.
    pub async fn column<T: Cell>(self, on: &dyn Target) -> Result<Vec<T>> {
        on.select(self).await?.into_iter().map(Row::into_first).collect()
    }

    pub async fn value<T: Cell>(self, on: &dyn Target) -> Result<Option<T>> {
        self.row(on).await?.map(Row::into_first).transpose()
    }

    pub async fn run(self, on: &dyn Target) -> Result<()> {
        on.change(self).await.map(drop)
    }

    /// Whether it changed any row.
    pub async fn changes(self, on: &dyn Target) -> Result<bool> {
        Ok(on.change(self).await? > 0)
    }
}
