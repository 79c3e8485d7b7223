//! A scratch table of awkward values, and a view of it that owes nothing to how a move reads rows.

use super::{Db, DbResult, TableName};

/// Three statements with `{table}` in them, an empty line between them: create, fill and dump.
/// The table's key is `id`, and the dump gives every column in order, as plain text.
pub struct Sample(pub &'static str);

impl Db {
    fn sample_statement(&self, ordinal: usize, name: &TableName) -> String {
        let dialect = self.engine.dialect();
        dialect.sample().0.split("\n\n").nth(ordinal).unwrap_or_default().replace("{table}", &dialect.table(name))
    }

    pub async fn create_sample(&mut self, name: &TableName) -> DbResult<()> {
        self.engine.change_schema(self.sample_statement(0, name)).await?;
        self.execute(self.sample_statement(1, name)).await.map(drop)
    }

    pub async fn dump_sample(&mut self, name: &TableName) -> DbResult<Vec<Vec<String>>> {
        self.texts(self.sample_statement(2, name)).await
    }
}
