//! A subquery's value as a constant with the same affinity, which decides whether it compares as text or as a number.

use super::Sqlite;
use super::dialect::SqliteDialect;
use crate::db::{DbResult, Dialect, Engine, Field};
use crate::model::{Expression, Syntax};

impl Sqlite {
    /// How `operand`, whose value is `value`, compares with that as text and as a number.
    async fn conversions(&mut self, operand: &str, value: &str) -> DbResult<Vec<Vec<String>>> {
        let others =
            [format!("CAST({value} AS TEXT)"), format!("{value} || ''"), format!("{value} + 0"), "9e999".to_owned()];
        let comparisons = others.map(|other| format!("{operand} = {other}, {operand} < {other}"));
        self.texts(format!("SELECT quote({operand}), {}", comparisons.join(", "))).await
    }

    pub(super) async fn constant_of(&mut self, expression: &str) -> DbResult<Option<String>> {
        let Ok(expression) = Expression::parse(expression, Syntax::Sqlite) else { return Ok(None) };
        let (sql, mut value) = (expression.with_names_in_backticks(), None);
        let literal = |value: &[u8]| format!("({})", SqliteDialect.literal(&Field::default(), value));
        self.run(format!("SELECT {sql}"), &mut |cells| value = cells[0].map(literal)).await?;
        let Some(value) = value else { return Ok(Some("NULL".to_owned())) };
        if expression.tables_read().is_empty() && !expression.calls().any(|call| call == "cast") {
            return Ok(Some(value));
        }
        let wanted = self.conversions(&sql, &value).await?;
        let casts = ["INTEGER", "REAL", "TEXT"].map(|affinity| format!("CAST({value} AS {affinity})"));
        let untyped = format!("(SELECT x FROM (SELECT {value} AS x UNION ALL SELECT CAST(NULL AS BLOB)) LIMIT 1)");
        for constant in [value.clone()].into_iter().chain(casts).chain([untyped]) {
            if self.conversions(&constant, &value).await? == wanted {
                return Ok(Some(constant));
            }
        }
        Ok(None)
    }
}
