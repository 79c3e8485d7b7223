//! A table whose rows move with their parents.

use std::fmt;
use std::str::FromStr;

use super::errors::{Invalid, invalid};
use super::serde_as_text;

/// A table whose rows belong to the rows of another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Child {
    pub table: String,
    /// Absent when a foreign key gives the link.
    pub link: Option<DeclaredLink>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredLink {
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
}

impl FromStr for Child {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let side = |side: &str| {
            let (table, columns) = side.trim().strip_suffix(')')?.split_once('(')?;
            Some((table.trim().to_owned(), columns.split(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>()))
        };
        match text.split_once('=').map(|(child, parent)| (side(child), side(parent))) {
            None if !text.contains('(') && !text.trim().is_empty() => {
                Ok(Self { table: text.trim().to_owned(), link: None })
            }
            Some((Some((table, columns)), Some((parent, parent_columns)))) if columns.len() == parent_columns.len() => {
                Ok(Self { table, link: Some(DeclaredLink { columns, parent, parent_columns }) })
            }
            _ => invalid!("{text:?} is not a child; write items, or items(order_id)=orders(id)"),
        }
    }
}

impl fmt::Display for Child {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.table)?;
        match &self.link {
            Some(link) => {
                write!(out, "({})={}({})", link.columns.join(","), link.parent, link.parent_columns.join(","))
            }
            None => Ok(()),
        }
    }
}

serde_as_text!(Child);
