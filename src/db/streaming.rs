//! Reading an archive's rows by a filter, which no index need answer.

use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::block_in_place;

use super::{Db, DbResult, Filter, Layout, Row, SHARD_COLUMN, Table, decode, select_list};

const CHUNK_ROWS: usize = 2000;
const CHUNK_BYTES: usize = 2 << 20;

impl Db {
    /// A short column goes first: the driver takes a row that starts with a 16 MiB value for the end of the result.
    fn select_where(&self, layout: &Layout, filter: &Filter) -> String {
        let dialect = self.engine.dialect();
        let (list, table) = (select_list(&*dialect, "", &layout.fields), dialect.table(layout.name()));
        let condition = if filter.sql.is_empty() { "1 = 1" } else { &filter.sql };
        format!("SELECT 1, {list} FROM {table} WHERE {condition}{}", layout.table.scope(&*dialect, ""))
    }

    pub async fn first_matching(&mut self, layout: &Layout, filter: &Filter, most: usize) -> DbResult<Vec<Row>> {
        let (dialect, mut rows) = (self.engine.dialect(), Vec::new());
        let sql = format!("{} LIMIT {most}", self.select_where(layout, filter));
        self.engine.run(sql, &mut |cells| rows.push(decode(&*dialect, &layout.fields, &cells[1..]))).await?;
        Ok(rows)
    }

    /// The rows of one statement, in chunks, which are read no faster than they are taken. An error comes last.
    pub fn stream(mut self, layout: Layout, filter: &Filter) -> Receiver<DbResult<Vec<Row>>> {
        let (sql, (chunks, taken)) = (self.select_where(&layout, filter), channel(1));
        tokio::spawn(async move {
            let (dialect, mut rows, mut bytes) = (self.engine.dialect(), Vec::new(), 0);
            let mut keep = |cells: &[Option<&[u8]>]| {
                let row = decode(&*dialect, &layout.fields, &cells[1..]);
                bytes += row.bytes().len();
                rows.push(row);
                if rows.len() >= CHUNK_ROWS || bytes >= CHUNK_BYTES {
                    bytes = 0;
                    let _ = block_in_place(|| chunks.blocking_send(Ok(std::mem::take(&mut rows))));
                }
            };
            let read = tokio::select! {
                read = self.engine.run(sql, &mut keep) => read,
                () = chunks.closed() => return,
            };
            let _ = chunks.send(read.map(|_| rows)).await;
        });
        taken
    }

    pub async fn count_rows(&mut self, table: &Table) -> DbResult<u64> {
        let sql = format!("SELECT count(*) FROM {}", self.engine.dialect().table(&table.name));
        Ok(self.texts(sql).await?.concat().concat().parse().unwrap_or(0))
    }

    /// The shards whose rows a shared archive has.
    pub async fn shards_in(&mut self, table: &Table) -> DbResult<Vec<String>> {
        let dialect = self.engine.dialect();
        let sql = format!("SELECT DISTINCT {} FROM {}", dialect.quote(SHARD_COLUMN), dialect.table(&table.name));
        Ok(self.texts(sql).await?.concat())
    }
}
