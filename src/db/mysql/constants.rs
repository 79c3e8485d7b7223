//! Values as constants that compare as the column or the expression that they came from would.

use super::session::MySql;
use crate::db::DbResult;

impl MySql {
    /// Only for numbers and times, whose coercibility is 5, and only where their text is exact. A text would lose its
    /// collation.
    pub(super) async fn constant_of(&mut self, expression: &str) -> DbResult<Option<String>> {
        let sql = format!(
            "SELECT x AS value, COERCIBILITY(x) = 5 AND x = CONCAT(x) AS is_exact,
                x * 0 + 1 + 0.00000000000000000001 = 1 AS is_double FROM (SELECT {expression} AS x LIMIT 1) answer"
        );
        let answer = self.record(sql).await?;
        let Some(value) = answer.get("value") else { return Ok(Some("NULL".to_owned())) };
        let is_plain = value.bytes().all(|byte| byte.is_ascii_digit() || b"-+.:e ".contains(&byte));
        if answer.number("is_exact") != 1 || !is_plain {
            return Ok(None);
        }
        if answer.number("is_double") == 1 && value.parse::<f64>().is_ok() {
            return Ok(Some(format!("({value}{})", if value.contains('e') { "" } else { "e0" })));
        }
        // MySQL compares an average by more decimals than it shows.
        if value.contains('.') && value.parse::<f64>().is_ok() {
            let sql = format!(
                "SELECT CAST(({expression}) AS DECIMAL(65, 30)) AS value FROM (SELECT {expression} AS x LIMIT 1) answer WHERE ({expression}) <> x"
            );
            if let Some(whole) = self.records(sql).await?.first() {
                return Ok(Some(format!("({})", whole.text("value"))));
            }
        }
        Ok(Some(match (value.parse::<f64>().is_ok(), value.contains(' '), value.contains(':')) {
            (true, ..) => format!("({value})"),
            (_, true, _) => format!("TIMESTAMP '{value}'"),
            (_, _, true) => format!("TIME '{value}'"),
            _ => format!("DATE '{value}'"),
        }))
    }
}
