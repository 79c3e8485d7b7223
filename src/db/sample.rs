//! A scratch table of awkward values, and a view of it that owes nothing to how a move reads rows.

use super::{Db, DbResult, TableName};

/// Three statements with `{table}` in them, an empty line between them: create, fill and dump.
/// The table's key is `id`, and the dump gives every column in order, as plain text.
/// A fourth may widen columns of the emptied table, and add rows that sort last.
#[derive(Clone, Copy)]
pub struct Sample(pub &'static str);

impl Sample {
    /// What TiDB treats otherwise than MySQL: a drawn key of two columns, latin1, and changes to both.
    pub const TIDB: Self = Self(include_str!("mysql/tidb_sample.sql"));
}

impl Db {
    fn sample_statement(&self, sample: Sample, ordinal: usize, name: &TableName) -> String {
        sample.0.split("\n\n").nth(ordinal).unwrap_or_default().replace("{table}", &self.engine.dialect().table(name))
    }

    pub async fn create_sample(&mut self, sample: Sample, name: &TableName) -> DbResult<()> {
        self.engine.change_schema(self.sample_statement(sample, 0, name)).await?;
        self.execute(self.sample_statement(sample, 1, name)).await.map(drop)
    }

    pub async fn dump_sample(&mut self, sample: Sample, name: &TableName) -> DbResult<Vec<Vec<String>>> {
        self.texts(self.sample_statement(sample, 2, name)).await
    }

    /// Whether the sample has such a change.
    pub async fn widen_sample(&mut self, sample: Sample, name: &TableName) -> DbResult<bool> {
        let change = self.sample_statement(sample, 3, name);
        if change.is_empty() { Ok(false) } else { self.engine.change_schema(change).await.map(|()| true) }
    }
}
