//! Reading the few rows that have given values in an index.

use super::{Column, Db, DbError, DbResult, Failure, Field, Index, Kind, Layout, Row, decode, select_list};

impl Db {
    /// A server would compare `12x` with a number as 12, and find the wrong row.
    pub fn typed_value(&self, column: &Column, text: &str) -> DbResult<String> {
        let misfit =
            |what: &str| DbError::new(Failure::Data, format!("{} takes {what}, which {text:?} is not", column.name));
        let dialect = self.engine.dialect();
        let field = Field::of(column);
        match (column.kind, text.strip_prefix("0x").and_then(|digits| hex::decode(digits).ok())) {
            (Kind::Integer, _) => {
                text.parse::<i128>().map(|number| number.to_string()).map_err(|_| misfit("a whole number"))
            }
            (Kind::Decimal | Kind::Float, _) if text.parse::<f64>().is_ok_and(f64::is_finite) => Ok(text.to_owned()),
            (Kind::Decimal | Kind::Float, _) => Err(misfit("a number")),
            (Kind::Binary, Some(bytes)) => Ok(dialect.literal(&field, &bytes)),
            _ => Ok(dialect.text(text)),
        }
    }

    /// `index` starts with exactly the columns of `values`, so the server reads no more than `most` rows.
    pub async fn look_up(
        &mut self,
        layout: &Layout,
        index: &Index,
        values: &[(&Column, &str)],
        most: usize,
    ) -> DbResult<Vec<Row>> {
        let dialect = self.engine.dialect();
        let equal = |(column, text): &(&Column, &str)| {
            Ok(format!("{} = {}", dialect.quote(&column.name), self.typed_value(column, text)?))
        };
        let sql = format!(
            "SELECT 1, {} FROM {} {} WHERE {}{} LIMIT {most}",
            select_list(&*dialect, "", &layout.fields),
            dialect.table(layout.name()),
            dialect.using(index),
            values.iter().map(equal).collect::<DbResult<Vec<_>>>()?.join(" AND "),
            layout.table.scope(&*dialect, ""),
        );
        let mut rows = Vec::new();
        self.engine.run(sql, &mut |cells| rows.push(decode(&*dialect, &layout.fields, &cells[1..]))).await?;
        Ok(rows)
    }

    /// A filter that picks this row alone, or in a table with no key, those with its index entry, numbers and dates.
    pub fn filter_for(&self, layout: &Layout, row: &Row) -> String {
        let dialect = self.engine.dialect();
        let is_plain = |field: &Field| !field.absent && (field.column.kind == Kind::Integer || field.column.is_date());
        let others = (0..layout.fields.len()).filter(|ordinal| {
            layout.is_keyless() && !layout.key.contains(ordinal) && is_plain(&layout.fields[*ordinal])
        });
        let equal = |ordinal: usize| {
            let field = &layout.fields[ordinal];
            let column = dialect.quote(&field.column.name);
            row.cell(ordinal).map_or(format!("{column} IS NULL"), |value| dialect.compare(&column, field, "=", value))
        };
        Vec::from_iter(layout.key.iter().copied().chain(others).map(equal)).join(" AND ")
    }
}
