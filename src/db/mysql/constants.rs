//! Values as constants that compare as the column or the expression that they came from would.

use super::session::MySql;
use super::types::{PRINTED_TYPES, base_type};
use super::values;
use crate::db::error::DbResult;
use crate::db::layout::Field;
use crate::db::table::Kind;

/// A bare literal has no type of its own, and would take that of whatever the filter compares it with.
pub fn typed(field: &Field, cell: Option<&[u8]>) -> String {
    let column = &field.column;
    let mut literal = String::new();
    match cell {
        Some(value) => values::write_literal(&mut literal, field, value),
        None => literal.push_str("NULL"),
    }
    let digits = column.room[1];
    let cast = match (column.kind, base_type(column)) {
        (Kind::Integer, "bit") => "UNSIGNED".to_owned(),
        (Kind::Integer, _) if column.declared.contains("unsigned") => "UNSIGNED".to_owned(),
        (Kind::Integer, _) => "SIGNED".to_owned(),
        (Kind::Decimal, _) => column.declared.split(' ').next().unwrap_or_default().to_owned(),
        (Kind::Date, "date") => "DATE".to_owned(),
        (Kind::Date, _) => format!("DATETIME({digits})"),
        (Kind::Timestamp, _) => {
            // The session's zone is the client's.
            literal = cell.and_then(values::unix_of).map_or(literal, |unix| format!("FROM_UNIXTIME({unix})"));
            format!("DATETIME({digits})")
        }
        (Kind::Time, _) => format!("TIME({digits})"),
        (Kind::Json, _) => "JSON".to_owned(),
        (Kind::Text, printed) if PRINTED_TYPES.contains(&printed) => printed.to_owned(),
        (Kind::Float | Kind::Binary | Kind::Dynamic, _) => return literal,
        (Kind::Text | Kind::Choice, _) => {
            let spelled = |name: &Option<String>| name.as_deref().unwrap_or("binary").replace("utf8mb3", "utf8");
            return format!(
                "CONVERT({literal} USING {}) COLLATE `{}`",
                spelled(&column.charset),
                spelled(&column.collation)
            );
        }
    };
    format!("CAST({literal} AS {cast})")
}

impl MySql {
    /// Only for numbers and times, whose coercibility is 5, and only where their text is exact. A text would lose its
    /// collation.
    pub(super) async fn constant_of(&mut self, expression: &str) -> DbResult<Option<String>> {
        let sql = format!(
            "SELECT x AS value, COERCIBILITY(x) = 5 AND x = CONCAT(x) AS is_exact FROM (SELECT {expression} AS x LIMIT 1) answer"
        );
        let answer = self.record(sql).await?;
        let Some(value) = answer.get("value") else { return Ok(Some("NULL".to_owned())) };
        let is_plain = value.bytes().all(|byte| byte.is_ascii_digit() || b"-+.:e ".contains(&byte));
        if answer.number("is_exact") != 1 || !is_plain {
            return Ok(None);
        }
        Ok(Some(match (value.parse::<f64>().is_ok(), value.contains(' '), value.contains(':')) {
            (true, ..) => format!("({value})"),
            (_, true, _) => format!("TIMESTAMP '{value}'"),
            (_, _, true) => format!("TIME '{value}'"),
            _ => format!("DATE '{value}'"),
        }))
    }
}
