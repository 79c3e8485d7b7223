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
    /// The server's own words in `message`, where they may quote a row.
    pub quotation: Option<String>,
}

pub type DbResult<T> = Result<T, DbError>;

/// The text of an error, if a server may have quoted a row in it, without the server's words.
pub fn without_values(error: &anyhow::Error) -> Option<String> {
    let quotation = error.chain().find_map(|cause| cause.downcast_ref::<DbError>()?.quotation.as_deref())?;
    Some(format!("{error:#}").replace(quotation, "a value is invalid; the output or `job plan` has it"))
}

impl DbError {
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure, message: message.into(), is_rolled_back: false, quotation: None }
    }

    /// Whether a fresh connection and a fresh look at the tables may succeed.
    pub fn may_pass(&self) -> bool {
        matches!(self.failure, Failure::Lost | Failure::Busy | Failure::Changed)
    }
}
