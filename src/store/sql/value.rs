//! What goes into a statement, and what comes out.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::model::Moment;

/// A truth is the integer 0 or 1.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
    Integers(Vec<i64>),
    Texts(Vec<String>),
    ByteStrings(Vec<Vec<u8>>),
}

macro_rules! values {
    ($($from:ty, $name:ident => $value:expr;)*) => {
        $(impl From<$from> for Value { fn from($name: $from) -> Self { $value } })*
    };
}

values! {
    i64, number => Self::Integer(number);
    u32, number => Self::Integer(number.into());
    u64, number => Self::Integer(number as i64);
    usize, number => Self::Integer(number as i64);
    bool, truth => Self::Integer(truth.into());
    Moment, time => Self::Integer(time.0);
    String, text => Self::Text(text);
    &String, text => Self::Text(text.clone());
    &str, text => Self::Text(text.to_owned());
    Vec<u8>, bytes => Self::Bytes(bytes);
    &[i64], list => Self::Integers(list.to_vec());
    &[String], list => Self::Texts(list.to_vec());
    &[&[u8]], list => Self::ByteStrings(list.iter().map(|bytes| bytes.to_vec()).collect());
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub trait Cell: Sized {
    fn of(value: Value) -> Option<Self>;
}

macro_rules! cells {
    ($($to:ty, $pattern:pat => $cell:expr;)*) => {
        $(impl Cell for $to { fn of(value: Value) -> Option<Self> { if let $pattern = value { $cell } else { None } } })*
    };
}

cells! {
    i64, Value::Integer(number) => Some(number);
    u32, Value::Integer(number) => number.try_into().ok();
    u64, Value::Integer(number) => number.try_into().ok();
    bool, Value::Integer(number) => Some(number != 0);
    Moment, Value::Integer(number) => Some(Moment(number));
    String, Value::Text(text) => Some(text);
    Vec<u8>, Value::Bytes(bytes) => Some(bytes);
}

impl<T: Cell> Cell for Option<T> {
    fn of(value: Value) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::of(value).map(Some) }
    }
}

#[derive(Debug, Clone)]
pub struct Row {
    pub names: Arc<[String]>,
    pub cells: Vec<Value>,
}

fn damaged(name: &str) -> String {
    format!("the store has a damaged {name}")
}

impl Row {
    /// A column that only a shared store has is NULL in any other.
    pub fn cell(&self, name: &str) -> &Value {
        self.names.iter().position(|own| own == name).map_or(&Value::Null, |ordinal| &self.cells[ordinal])
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        if let Some(ordinal) = self.names.iter().position(|own| own == name) {
            self.cells[ordinal] = value.into();
        }
    }

    pub fn get<T: Cell>(&self, name: &str) -> Result<T> {
        T::of(self.cell(name).clone()).with_context(|| damaged(name))
    }

    /// Empty for anything but text.
    pub fn text(&self, name: &str) -> &str {
        if let Value::Text(text) = self.cell(name) { text } else { "" }
    }

    pub fn is(&self, name: &str) -> bool {
        matches!(self.cell(name), Value::Integer(number) if *number != 0)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = if let Value::Text(text) = self.cell(name) { text } else { "null" };
        serde_json::from_str(text).with_context(|| damaged(name))
    }

    pub(super) fn into_first<T: Cell>(mut self) -> Result<T> {
        T::of(self.cells.swap_remove(0)).with_context(|| damaged(&self.names[0]))
    }
}
