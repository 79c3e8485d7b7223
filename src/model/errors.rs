//! The two ways in which stowdeck declines to do something.

use std::fmt::Display;

/// A bad command line or definition, as opposed to work that failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", if *.is_taken { "; pass --replace to change it" } else { "" })]
pub struct Invalid {
    /// The option at fault, for a file or a form to point at.
    pub key: Option<String>,
    pub message: String,
    /// Something has that name already. Only the command line has a flag for that.
    pub is_taken: bool,
}

impl Invalid {
    pub fn new(message: String) -> Self {
        Self { key: None, message, is_taken: false }
    }

    /// `fault` goes on from the key, as in "is missing".
    pub fn at(key: &str, fault: String) -> Self {
        Self { key: Some(key.to_owned()), ..Self::new(format!("{key} {fault}")) }
    }

    pub fn taken(key: &str, fault: String) -> Self {
        Self { is_taken: true, ..Self::at(key, fault) }
    }
}

/// For `map_err`.
pub fn not_valid<E: Display>(key: &str) -> impl Fn(E) -> Invalid {
    move |error| Invalid::at(key, format!("is not valid: {error}"))
}

/// Work that would be unsafe, turned down before it changed anything. It gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("refused: {0}")]
pub struct Refusal(pub String);

macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::model::Invalid::new(format!($($message)*)).into()) };
}
pub(crate) use invalid;

macro_rules! invalid_key {
    ($key:expr, $($fault:tt)*) => { return Err($crate::model::Invalid::at($key, format!($($fault)*)).into()) };
}
pub(crate) use invalid_key;

macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::model::Refusal(format!($($message)*)).into()) };
}
pub(crate) use refuse;
