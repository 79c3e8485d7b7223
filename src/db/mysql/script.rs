//! A user's statements, one at a time: the server would go on after a CHECK TABLE that reports its error as a row.

use sqlx::mysql::MySqlRow;
use sqlx::{Column, Either, Row};

use super::session::{MySql, cell};
use crate::db::{DbError, DbResult, Failure, Piece, Quoting, first_piece};

const REPORT_COLUMNS: [&str; 4] = ["Table", "Op", "Msg_type", "Msg_text"];
/// These give stored rows, which may be a log of old reports.
const QUERIES: [&str; 4] = ["select", "with", "table", "values"];
/// How a statement starts that may have semicolons of its own.
const BLOCK_STARTS: [&str; 10] =
    ["create", "alter", "begin", "declare", "if", "case", "loop", "while", "repeat", "for"];

fn quoting(sql_mode: &str) -> Quoting {
    let has = |name: &str| sql_mode.split(',').any(|mode| mode == name);
    let escaped: &[u8] = match (has("NO_BACKSLASH_ESCAPES"), has("ANSI_QUOTES")) {
        (true, _) => b"",
        (false, true) => b"'",
        (false, false) => b"'\"",
    };
    Quoting { is_mysql: true, escaped }
}

fn may_open_block(piece: &Piece<'_>) -> bool {
    let word = piece.first_word();
    BLOCK_STARTS.contains(&word.as_str()) || word.contains(':') || piece.body.starts_with(['/', '<'])
}

fn reported_error(names: &[&str], values: &[String]) -> Option<String> {
    match values {
        [table, operation, kind, text] if names == REPORT_COLUMNS && kind.eq_ignore_ascii_case("error") => {
            Some(format!("{operation} of {table} failed: {text}"))
        }
        _ => None,
    }
}

impl MySql {
    /// The script's first statement. Only the server knows where a block ends, so it is asked.
    async fn first_statement<'a>(&mut self, script: &'a str, quoting: Quoting) -> DbResult<&'a str> {
        let first = first_piece(script, quoting);
        let mut length = first.text.len();
        let mut may_end = true;
        while may_open_block(&first) && length < script.len() && !(may_end && self.parses(&script[..length]).await?) {
            let next = first_piece(&script[length..], quoting).text;
            length += next.len();
            may_end = next.to_lowercase().contains("end");
        }
        Ok(&script[..length])
    }

    /// Returns the first error that a row reports.
    async fn print_statement(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<Option<String>> {
        let (mut rows, mut error) = (0, None);
        let mut receive = |item: Either<u64, MySqlRow>| {
            match item {
                Either::Left(affected) if rows == 0 => print(format!("ok, {affected} affected")),
                Either::Left(_) => rows = 0,
                Either::Right(row) => {
                    let names: Vec<&str> = row.columns().iter().map(Column::name).collect();
                    if rows == 0 {
                        print(names.join("\t"));
                    }
                    rows += 1;
                    let text =
                        |ordinal| Ok(cell(&row, ordinal)?.map_or("NULL".into(), String::from_utf8_lossy).into_owned());
                    let values = (0..row.len()).map(text).collect::<Result<Vec<_>, sqlx::Error>>()?;
                    error = error.take().or_else(|| reported_error(&names, &values));
                    print(values.join("\t"));
                }
            }
            Ok(())
        };
        self.stream(std::time::Duration::MAX, sql, &mut receive).await?;
        Ok(error)
    }

    pub(super) async fn print_results(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        let mut rest = sql;
        let mut quotes = quoting(&self.server.client_mode);
        while !rest.is_empty() {
            let first = first_piece(rest, quotes);
            let statement = self.first_statement(rest, quotes).await?;
            rest = &rest[statement.len()..];
            if first.is_empty() {
                continue;
            }
            let error = self.print_statement(statement, print).await?;
            if let Some(error) = error
                && !QUERIES.contains(&first.first_word().as_str())
            {
                return Err(DbError::new(Failure::Other, format!("{}: {error}", self.server.name)));
            }
            if statement.to_lowercase().contains("sql_mode") && rest.contains('\\') {
                quotes = quoting(self.record("SELECT @@sql_mode AS mode LIMIT 1".to_owned()).await?.text("mode"));
            }
        }
        Ok(())
    }
}
