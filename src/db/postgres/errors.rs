//! Sorts the server's errors by their SQLSTATE.

use std::error::Error as _;

use crate::db::{DbError, Failure};

fn failure(state: &str) -> Failure {
    match state {
        // A lock, a deadlock, a row that went to another partition, or a standby's conflict with recovery.
        "55P03" | "40P01" | "40001" => Failure::Busy,
        // Too many connections, idle for too long, or read-only, as a primary that was replaced is.
        "53300" | "25P03" | "25006" => Failure::Lost,
        "42703" | "42P01" | "3F000" => Failure::Changed,
        "42501" | "28000" | "28P01" => Failure::Denied,
        // Too large for a page or an index, or a trigger's RAISE.
        "54000" | "P0001" => Failure::Data,
        _ if state.starts_with("22") || state.starts_with("23") => Failure::Data,
        // The link or the pooler failed; cancelled, shutting down or starting up.
        _ if state.starts_with("08") || state.starts_with("57") => Failure::Lost,
        _ => Failure::Other,
    }
}

/// The column in a context such as `COPY t, line 3, column v: "abc"`.
fn copied_column(context: &str) -> Option<&str> {
    Some(context.split_once(", column ")?.1.split_once(": ")?.0)
}

pub fn translate(server_name: &str, error: &tokio_postgres::Error) -> DbError {
    let Some(error) = error.as_db_error() else {
        let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        // A certificate that does not verify arrives as invalid data, and a second try would not mend it.
        let is_link = error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
        let message = match error.source() {
            Some(cause) => cause.to_string(),
            None if error.is_closed() => "the server closed the connection".to_owned(),
            None => error.to_string(),
        };
        return DbError::new(if is_link { Failure::Lost } else { Failure::Other }, format!("{server_name}: {message}"));
    };
    let state = error.code().code();
    let column = error.column().or_else(|| copied_column(error.where_()?));
    let column = column.map(|name| format!(", in the column '{name}'")).unwrap_or_default();
    let remedy = match state {
        "3D000" => "; create it, or name another in the URL",
        "22021" | "22P05" => "; rows travel as UTF-8, so correct that value, or leave its row out by a filter",
        _ => "",
    };
    // Citus gives no SQLSTATE of its own for a worker that has gone, nor for a table that is no longer distributed.
    let failure = match error.routine() {
        Some("MarkRemoteTransactionFailed" | "CheckRemoteTransactionsHealth") => Failure::Lost,
        Some("get_shard_id_for_distribution_column") if state == "42P16" => Failure::Changed,
        _ => failure(state),
    };
    let message = format!("{server_name}: {}{column} (SQLSTATE {state}){remedy}", error.message());
    DbError {
        quotation: (failure == Failure::Data).then(|| error.message().to_owned()),
        ..DbError::new(failure, message)
    }
}
