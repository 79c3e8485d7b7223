//! Database errors, sorted by what the caller can do about them.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The link broke or went silent, or the server stopped serving. A commit's outcome is unknown.
    Lost,
    /// Another transaction was in the way.
    Busy,
    /// The server refused a row's values.
    Data,
    /// A table is not as it was described.
    Changed,
    Denied,
    Other,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DbError {
    pub failure: Failure,
    pub message: String,
    /// The server has said that it rolled the whole transaction back.
    pub is_rolled_back: bool,
}

pub type DbResult<T> = Result<T, DbError>;

impl DbError {
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure, message: message.into(), is_rolled_back: false }
    }

    /// Whether a fresh connection and a fresh look at the tables may succeed.
    pub fn may_pass(&self) -> bool {
        matches!(self.failure, Failure::Lost | Failure::Busy | Failure::Changed)
    }
}
