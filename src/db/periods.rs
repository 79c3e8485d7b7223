//! A table for each month or year: which rows belong to one, which tables there are, and the view over them.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Column, Db, DbResult, Failure, Field, Filter, Index, Kind, Table, TableName, decode, select_list};
use crate::model::{ColumnFormat, ColumnRange, Condition, Period, Syntax};

/// A column and how it stores its date. An instant falls in a period by UTC.
#[derive(Clone, Copy)]
pub struct Dating<'a> {
    pub column: &'a Column,
    pub format: Option<ColumnFormat>,
}

impl TableName {
    pub fn in_period(&self, period: Period) -> Self {
        self.beside(&period.table(&self.table))
    }

    pub fn view_of_periods(&self) -> Self {
        self.beside(&format!("{}_all", self.table))
    }
}

impl Db {
    /// Keeps the rows from `day` on, or else those before it.
    fn add_day_bound(&self, filter: &mut Filter, Dating { column, format }: Dating<'_>, day: Date, from: bool) {
        let dialect = self.engine.dialect();
        let name = dialect.quote(&column.name);
        let operator = if from { ">=" } else { "<" };
        let unix = day.duration_since(Date::constant(1970, 1, 1)).as_secs();
        let against = |value: String| format!("{name} {operator} {value}");
        let sql = match format {
            // Not every dialect has `>=` for an instant, and none counts finer than a microsecond.
            None if column.kind == Kind::Timestamp => {
                let (operator, time) = match day.yesterday() {
                    Ok(eve) if from => (">", format!("{eve} 23:59:59.999999")),
                    _ => ("<", format!("{day} 00:00:00")),
                };
                dialect.compare(&name, &Field::of(column), operator, time.as_bytes())
            }
            None | Some(ColumnFormat::Text) => against(dialect.text(&day.to_string())),
            Some(ColumnFormat::Seconds) => against(unix.to_string()),
            Some(ColumnFormat::Milliseconds) => against((unix * 1000).to_string()),
            Some(ColumnFormat::Yyyymmdd) => {
                let digits = day.strftime("%Y%m%d").to_string();
                against(if column.kind == Kind::Text { dialect.text(&digits) } else { digits })
            }
        };
        filter.add(vec![Condition { sql, range: Some(ColumnRange { column: column.name.clone(), equality: false }) }]);
    }

    pub fn add_period(&self, filter: &mut Filter, dating: Dating<'_>, period: Period) {
        self.add_day_bound(filter, dating, period.start(), true);
        self.add_day_bound(filter, dating, period.end(), false);
    }

    /// The earliest date that `filter` lets through, after `period` if there is one. `index` starts with the column;
    /// without one, it reads the whole table.
    pub async fn first_date(
        &mut self,
        (table, index): (&Table, Option<&Index>),
        filter: &Filter,
        dating: Dating<'_>,
        after: Option<Period>,
    ) -> DbResult<Option<String>> {
        let dialect = self.engine.dialect();
        let field = Field::of(dating.column);
        let mut filter = filter.clone();
        if let Some(period) = after {
            self.add_day_bound(&mut filter, dating, period.end(), true);
        }
        let from = dialect.table(&table.name);
        let name = dialect.quote(&dating.column.name);
        let list = select_list(&*dialect, "", [&field]);
        let using = index.map(|index| dialect.using(index)).unwrap_or_default();
        let sql = format!("SELECT {list} FROM {from} {using} WHERE {} ORDER BY {from}.{name} LIMIT 1", filter.sql);
        let mut found = None;
        self.engine.run(sql, &mut |cells| found = Some(decode(&*dialect, [&field], cells))).await?;
        let Some(cell) = found.as_ref().and_then(|row| row.cell(0)) else { return Ok(None) };
        let text = String::from_utf8_lossy(dialect.content(cell)).into_owned();
        let in_a_second = match dating.format {
            Some(ColumnFormat::Seconds) => 1.0,
            Some(ColumnFormat::Milliseconds) => 1000.0,
            _ => return Ok(Some(text)),
        };
        let instant =
            text.parse::<f64>().ok().and_then(|count| Timestamp::from_second((count / in_a_second) as i64).ok());
        Ok(Some(instant.map_or(text, |instant| TimeZone::UTC.to_datetime(instant).date().to_string())))
    }

    /// The tables that stowdeck made for the periods of `base`, the oldest first.
    pub async fn period_tables(&mut self, base: &TableName) -> DbResult<Vec<(Period, Table)>> {
        let mut found = Vec::new();
        for name in self.engine.table_names(Some(&base.database)).await? {
            if let Some((_, period)) = Period::of_table(&name.table).filter(|(own, _)| *own == base.table) {
                let table = self.engine.describe(&base.in_period(period)).await?;
                found.extend(table.filter(Table::is_for_its_period).map(|table| (period, table)));
            }
        }
        found.sort_by_key(|(period, _)| *period);
        Ok(found)
    }

    /// Makes the view of `base` read `tables`, or drops it when there are none. A column that a table lacks is NULL.
    pub async fn point_view(&mut self, base: &TableName, tables: &[&Table]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let view = dialect.table(&base.view_of_periods());
        let syntax = dialect.syntax();
        let drop = format!("DROP VIEW IF EXISTS {view}");
        let mut columns: Vec<&Column> = Vec::new();
        for column in tables.iter().flat_map(|table| &table.columns).filter(|column| !column.generated) {
            if !columns.iter().any(|known| known.name.to_lowercase() == column.name.to_lowercase()) {
                columns.push(column);
            }
        }
        let select = |table: &&Table| {
            let value = |column: &&Column| match table.column(&column.name) {
                Some(own) => dialect.quote(&own.name),
                // Two bare NULLs in a row would be taken for text.
                None if syntax == Syntax::Postgres => {
                    format!("NULL::{} AS {}", column.declared, dialect.quote(&column.name))
                }
                None => format!("NULL AS {}", dialect.quote(&column.name)),
            };
            // A SQLite file may be attached under any name.
            let from =
                if syntax == Syntax::Sqlite { dialect.quote(&table.name.table) } else { dialect.table(&table.name) };
            format!("SELECT {} FROM {from}", columns.iter().map(value).collect::<Vec<_>>().join(", "))
        };
        let Some(union) = tables.iter().map(select).reduce(|a, b| format!("{a}\nUNION ALL {b}")) else {
            return self.engine.change_schema(drop).await;
        };
        let anew = format!("{drop}; CREATE VIEW {view} AS {union}");
        if syntax == Syntax::Sqlite {
            return self.engine.change_schema(anew).await;
        }
        match self.engine.change_schema(format!("CREATE OR REPLACE VIEW {view} AS {union}")).await {
            // Replacing keeps the view's grants, but there it can only add columns.
            Err(error) if syntax == Syntax::Postgres && error.failure == Failure::Other => {
                self.engine.change_schema(anew).await
            }
            result => result,
        }
    }

    /// In one statement, so that where the server can, all go or none does.
    pub async fn drop_tables(&mut self, names: &[TableName]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let between = if dialect.syntax() == Syntax::Sqlite { "; DROP TABLE IF EXISTS " } else { ", " };
        let list = Vec::from_iter(names.iter().map(|name| dialect.table(name))).join(between);
        self.engine.change_schema(format!("DROP TABLE IF EXISTS {list}")).await?;
        for name in names {
            self.forget_notes_on(name).await?;
        }
        Ok(())
    }
}
