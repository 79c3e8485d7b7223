//! Whole families as Parquet: a file for each of their tables, with the rows in the same order.

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{Origin, TableReader, TableWriter};
use crate::db::Row;

/// What a row costs in memory beyond its bytes.
const ROW_OVERHEAD: usize = 64;

pub struct BundleWriter {
    tables: Vec<(TableWriter, Vec<(u64, Row)>)>,
    families: u64,
    waiting_bytes: usize,
}

impl BundleWriter {
    /// A bundle that is not `kept` only waits to be published.
    pub fn new(origin: &Origin, kept: bool) -> Result<Self> {
        let start = |(ordinal, table)| Ok((TableWriter::new(table, origin.spelling, ordinal > 0, kept)?, Vec::new()));
        let tables = origin.tables.iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self { tables, families: 0, waiting_bytes: 0 })
    }

    /// Adds rows, each with its table's ordinal. Each of the first table starts a family.
    pub fn push(&mut self, rows: impl IntoIterator<Item = (usize, Row)>) {
        for (table, row) in rows {
            self.waiting_bytes += row.bytes().len() + ROW_OVERHEAD;
            self.families += u64::from(table == 0);
            self.tables[table].1.push((self.families.saturating_sub(1), row));
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Compresses the rows that wait, as a row group of each file.
    pub fn flush(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        let mut busy = self.tables.iter_mut().filter(|(_, rows)| !rows.is_empty());
        busy.try_for_each(|(writer, rows)| writer.write(&std::mem::take(rows)))
    }

    pub fn finish(mut self) -> Result<Vec<Bytes>> {
        self.flush()?;
        self.tables.into_iter().map(|(writer, _)| writer.finish()).collect()
    }
}

pub struct BundleReader {
    tables: Vec<TableReader>,
    families: u64,
}

impl BundleReader {
    pub fn new(origin: &Origin, files: Vec<Bytes>) -> Result<Self> {
        ensure!(files.len() == origin.tables.len() && !files.is_empty(), "it does not have a file for each table");
        let open = |(ordinal, (file, table))| TableReader::new(file, table, origin.spelling, ordinal > 0);
        let tables = files.into_iter().zip(&origin.tables).enumerate().map(open).collect::<Result<_>>()?;
        Ok(Self { tables, families: 0 })
    }

    /// The next family's rows, the root first, each with its table's ordinal.
    pub fn next_family(&mut self) -> Result<Option<Vec<(usize, Row)>>> {
        let Some(root) = self.tables[0].next_up_to(u64::MAX)? else {
            for table in &mut self.tables[1..] {
                ensure!(table.next_up_to(u64::MAX)?.is_none(), "a child row belongs to no parent");
            }
            return Ok(None);
        };
        let mut rows = vec![(0, root)];
        for (ordinal, table) in self.tables.iter_mut().enumerate().skip(1) {
            while let Some(row) = table.next_up_to(self.families)? {
                rows.push((ordinal, row));
            }
        }
        self.families += 1;
        Ok(Some(rows))
    }
}
