//! Sorts the servers' errors by their number.

use sqlx::mysql::MySqlDatabaseError;

use crate::db::{DbError, Failure};

/// Galera also fails a COMMIT so, when another node has written one of its rows.
const DEADLOCK: u16 = 1213;
/// It quotes the value, and has no SQLSTATE of its own.
const WRONG_VALUE_FOR_FUNCTION: u16 = 1411;

fn failure(number: u16, state: &str) -> Failure {
    match number {
        // Lock wait, deadlock, changed since read, NOWAIT; then TiDB's write conflicts and schema races.
        1205 | 1213 | 1020 | 3572 | 8002 | 8022 | 8027 | 8028 | 9007 => Failure::Busy,
        // The catalog skipped a table that another session is altering.
        1684 => Failure::Busy,
        // Too many connections, shutting down, not ready, killed, timed out, a failed commit.
        1040 | 1047 | 1053 | 1152 | 1158..=1161 | 1180 | 1317 | 1927 | 1969 | 3024 | 4031 => Failure::Lost,
        // A primary that turned read-only has probably been replaced.
        1290 | 1792 | 1836 => Failure::Lost,
        // TiDB cannot reach its storage, or cannot tell whether a commit took effect.
        9001..=9005 | 9008 | 9010 | 9011 | 8229 => Failure::Lost,
        1054 | 1136 | 1146 | 1176 | 1412 => Failure::Changed,
        1044 | 1045 | 1142 | 1143 | 1227 | 1698 => Failure::Denied,
        // Too large, truncated, no default, badly encoded, no partition, a trigger's signal, a CHECK.
        1118 | 1265 | 1300 | 1301 | 1364 | 1366 | 1526 | 1644 | 3643 | 3819 | 3854 | 3988 | 8004 | 8025 => {
            Failure::Data
        }
        _ if state.starts_with("22") || state.starts_with("23") => Failure::Data,
        _ => Failure::Other,
    }
}

pub fn translate(server_name: &str, error: &sqlx::Error) -> DbError {
    let from_server = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>());
    match (from_server, error) {
        (Some(error), _) => {
            let message = format!("{server_name}: {} (error {})", error.message(), error.number());
            let failure = failure(error.number(), error.code().unwrap_or_default());
            let may_quote = failure == Failure::Data || error.number() == WRONG_VALUE_FOR_FUNCTION;
            let quotation = may_quote.then(|| error.message().to_owned());
            DbError { is_rolled_back: error.number() == DEADLOCK, quotation, ..DbError::new(failure, message) }
        }
        (None, sqlx::Error::Io(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            DbError::new(Failure::Lost, format!("{server_name}: the server closed the connection"))
        }
        (None, sqlx::Error::Io(error)) => DbError::new(Failure::Lost, format!("{server_name}: {error}")),
        (None, sqlx::Error::Protocol(_)) => DbError::new(Failure::Lost, format!("{server_name}: {error}")),
        (None, _) => DbError::new(Failure::Other, format!("{server_name}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_is_being_altered_is_looked_at_again() {
        assert_eq!(failure(1684, "HY000"), Failure::Busy);
    }

    #[test]
    fn tidb_conflicts_are_retried_and_its_size_limits_leave_the_row() {
        for number in [8002, 8022, 8028, 9007, 1213, 9004, 9005, 9008, 9010, 9011] {
            assert!(DbError::new(failure(number, "HY000"), "").may_pass(), "{number}");
        }
        for number in [8025, 8004] {
            assert_eq!(failure(number, "HY000"), Failure::Data);
        }
        assert!(!DbError::new(failure(1064, "42000"), "").may_pass());
    }
}
