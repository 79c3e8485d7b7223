//! What the planner's statistics say of a range, and the disk that a table takes.

use super::catalog::about;
use super::citus::rows_in_plan;
use super::session::{Postgres, Purpose};
use super::values::quoted;
use crate::db::{DbResult, Dialect, Index, TableName};
use crate::model::{Footprint, Logged};

/// Rows that share one value of an index. Up to the first figure, sorting them for each batch costs little; past the
/// second, one such statement would hurt.
const SMALL_TIE: u64 = 20_000;
const LARGEST_TIE: u64 = 1_000_000;
const USUAL_BATCH: u64 = 2_000;

impl Postgres {
    /// The most rows that share a value of `index`, and the table's rows. Both are 0 without statistics.
    async fn largest_tie(&mut self, name: &TableName, index: &Index) -> DbResult<(u64, u64)> {
        let columns = index.parts.iter().map(|part| quoted(&part.column)).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "{}SELECT max(tie)::int8 AS tie, sum(reltuples)::int8 AS rows FROM (
                SELECT reltuples, reltuples * exp(sum(ln(greatest(most_common_freqs[1],
                    1 / CASE WHEN n_distinct > 0 THEN n_distinct ELSE -n_distinct * reltuples END)))) AS tie
                FROM tree JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
                    JOIN pg_stats ON schemaname = nspname AND tablename = relname
                WHERE attname IN ({columns}) AND relkind = 'r' AND reltuples > 0 AND n_distinct <> 0
                GROUP BY tree.oid, reltuples) parts",
            about(name)
        );
        let found = self.record(&sql).await?;
        Ok((found.number("tie"), found.number("rows")))
    }

    /// An index does not order rows that tie by their key, so each batch sorts its whole tie. Where that would read
    /// more than a walk of the table does, the index is passed over.
    pub(super) async fn entries_in(
        &mut self,
        name: &TableName,
        index: &Index,
        condition: &str,
    ) -> DbResult<Option<u64>> {
        let explain = format!("EXPLAIN SELECT 1 FROM {} WHERE {condition}", self.dialect.table(name));
        let plan = self.records_for(Purpose::Rows, &explain).await?;
        let mut lines = plan.iter().map(|line| line.text("QUERY PLAN").trim_start());
        let seeks = |line: &str| ["Index Cond:", "One-Time Filter: false"].iter().any(|sign| line.starts_with(sign));
        let (Some(entries), true) = (rows_in_plan(&plan), lines.any(seeks)) else { return Ok(None) };
        if index.unique || entries <= SMALL_TIE {
            return Ok(Some(entries));
        }
        let (tie, rows) = self.largest_tie(name, index).await?;
        let tie = tie.min(entries);
        Ok((tie <= SMALL_TIE || (tie <= LARGEST_TIE && entries * (tie / USUAL_BATCH) <= rows)).then_some(entries))
    }

    pub(super) async fn measure(&mut self, name: &TableName) -> DbResult<Footprint> {
        let [data, all] = match self.distributed.contains(name) {
            true => ["citus_table_size(oid)", "citus_total_relation_size(oid)"],
            false => ["pg_table_size(oid)", "pg_total_relation_size(oid)"],
        };
        let sql = format!(
            "{}SELECT sum({data}) AS data, sum({all} - {data}) AS indexes,
                bool_or(relreplident = 'f') AND current_setting('wal_level') = 'logical' AS logs_rows
             FROM tree JOIN pg_class USING (oid)",
            about(name)
        );
        let sizes = self.record(&sql).await?;
        Ok(Footprint {
            table: name.to_string(),
            data_bytes: sizes.number("data"),
            index_bytes: sizes.number("indexes"),
            logged: if sizes.is("logs_rows") { Logged::Rows } else { Logged::Keys },
            rebuild: Some(format!(
                "VACUUM FULL {} -- it blocks reads and writes meanwhile; pg_repack does not",
                self.dialect.table(name)
            )),
            ..Footprint::default()
        })
    }
}
