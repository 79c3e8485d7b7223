//! A user's statements. An integrity check reports damage as rows, so it runs alone and is judged before the rest.

use sqlx::sqlite::SqliteRow;
use sqlx::{Column, Either, Row};

use super::dialect::SqliteDialect;
use super::{Sqlite, tagged};
use crate::db::{DbError, DbResult, Dialect, Failure, Piece, Quoting, first_piece};

const QUOTING: Quoting = Quoting { is_mysql: false, escaped: b"" };
const CHECKS: [&str; 2] = ["integrity_check", "quick_check"];

fn is_check(piece: &Piece<'_>) -> bool {
    let prefix = match piece.first_word().as_str() {
        "pragma" => "",
        "select" => "pragma_",
        _ => return false,
    };
    CHECKS.iter().any(|check| piece.body.to_lowercase().contains(&format!("{prefix}{check}")))
}

impl Sqlite {
    async fn print_results(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        let mut rows = 0;
        let mut receive = |item: Either<u64, SqliteRow>| {
            match item {
                Either::Left(_) if rows == 0 => print("ok".to_owned()),
                Either::Left(_) => rows = 0,
                Either::Right(row) => {
                    if rows == 0 {
                        print(row.columns().iter().map(Column::name).collect::<Vec<_>>().join("\t"));
                    }
                    rows += 1;
                    let text = |ordinal: usize| {
                        Ok(tagged(&row, ordinal)?.map_or("NULL".to_owned(), |cell| {
                            String::from_utf8_lossy(SqliteDialect.content(&cell)).into_owned()
                        }))
                    };
                    print((0..row.len()).map(text).collect::<Result<Vec<_>, sqlx::Error>>()?.join("\t"));
                }
            }
            Ok(())
        };
        self.stream(sql.to_owned(), &mut receive).await
    }

    async fn run_check(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        let mut lines = Vec::new();
        self.print_results(sql, &mut |line| lines.push(line)).await?;
        lines.iter().cloned().for_each(print);
        match &lines[..] {
            [check, finding, ..] if CHECKS.contains(&check.as_str()) && finding != "ok" => {
                Err(DbError::new(Failure::Other, format!("{}: {check} failed: {finding}", self.server.name)))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn run_until_damage(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        let (mut done, mut read) = (0, 0);
        while read < sql.len() {
            let piece = first_piece(&sql[read..], QUOTING);
            if is_check(&piece) {
                self.print_results(&sql[done..read], print).await?;
                self.run_check(piece.text, print).await?;
                done = read + piece.text.len();
            }
            read += piece.text.len();
        }
        self.print_results(&sql[done..], print).await
    }
}
