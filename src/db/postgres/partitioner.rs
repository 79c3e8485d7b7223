//! Partitions on PostgreSQL.
//!
//! A partition is set aside by a plain DETACH, in one short transaction. The concurrent form can be left half done, and
//! is refused beside a default partition.

use async_trait::async_trait;

use super::catalog::{ROWS, about};
use super::dialect::BEGIN;
use super::session::Postgres;
use super::values::quoted;
use super::wire::Record;
use crate::db::{DbError, DbResult, Declared, Dialect, Failure, Partition, Partitioner, Privilege, TableName};

/// A change can wait for several locks in turn: the table's, a partition's, and those of foreign keys' parents.
const BRIEF_WAIT: &str = "SET LOCAL lock_timeout = '400ms'; SET LOCAL enable_seqscan = on";

fn partition(row: &Record) -> Partition<String> {
    let bounds = row
        .text("bound")
        .strip_prefix("FOR VALUES FROM (")
        .and_then(|rest| rest.strip_suffix(')')?.split_once(") TO ("));
    let bound = |text: &str| {
        Some(text.trim_matches('\'').to_owned()).filter(|text| !text.ends_with("VALUE") && !text.ends_with("infinity"))
    };
    Partition {
        name: row.text("name").to_owned(),
        table: Some(TableName { database: row.text("schema").to_owned(), table: row.text("name").to_owned() }),
        from: bounds.and_then(|(from, _)| bound(from)),
        to: bounds.and_then(|(_, to)| bound(to)),
        is_default: row.text("bound") == "DEFAULT",
        rows: row.number("rows"),
        bytes: row.number("bytes"),
    }
}

/// A partition with its subpartitions, as a list for IN.
fn tree_of(table: &str) -> String {
    format!("(SELECT relid FROM pg_partition_tree({}::regclass))", quoted(table))
}

impl Postgres {
    fn table_of(&self, partition: &Partition) -> String {
        self.dialect.table(&partition.table.clone().unwrap_or_default())
    }

    async fn begin_briefly(&mut self) -> DbResult<()> {
        self.run_statement(BEGIN, &mut |_| {}).await?;
        self.records(BRIEF_WAIT).await.map(drop)
    }

    async fn end_after<T>(&mut self, result: DbResult<T>) -> DbResult<T> {
        let ended = self.run_statement(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }, &mut |_| {}).await;
        result.and_then(|value| ended.map(|_| value))
    }

    /// It would be dropped with the table, and an application may call nextval() on it, of which the catalog knows nothing.
    async fn check_owns_no_sequence(&mut self, table: &str) -> DbResult<()> {
        let owned = format!(
            "SELECT objid::regclass AS name FROM pg_depend JOIN pg_class c ON c.oid = objid
             WHERE refobjid IN {} AND classid = 'pg_class'::regclass AND relkind = 'S' AND deptype = 'a'",
            tree_of(table)
        );
        let answer = self.record(&owned).await?;
        let Some(name) = answer.get("name") else { return Ok(()) };
        let cause =
            format!("it owns the sequence {name}, which others may use; run ALTER SEQUENCE {name} OWNED BY NONE");
        Err(DbError::new(Failure::Other, cause))
    }

    /// Views and foreign keys follow a table through a rename, and could still change its rows. Each subpartition has
    /// its own, and its own name.
    async fn detach(&mut self, table: &TableName, partition: &Partition, aside: &TableName) -> DbResult<()> {
        let own = self.table_of(partition);
        let tree = tree_of(&own);
        let views = format!(
            "SELECT ev_class::regclass AS name FROM pg_depend JOIN pg_rewrite r ON r.oid = objid WHERE refobjid IN {tree}"
        );
        if let Some(view) = self.records(&views).await?.first() {
            return Err(DbError::new(Failure::Other, format!("the view {} reads it", view.text("name"))));
        }
        let users = format!(
            "SELECT pg_describe_object(classid, objid, objsubid) AS name FROM pg_depend WHERE deptype = 'n' AND
             (refobjid IN (SELECT reltype FROM pg_class WHERE oid IN {tree}) OR refobjid IN {tree} AND (classid = 'pg_proc'::regclass
                 OR classid = 'pg_policy'::regclass AND objid IN (SELECT oid FROM pg_policy WHERE polrelid NOT IN {tree})))"
        );
        if let Some(user) = self.records(&users).await?.first() {
            return Err(DbError::new(Failure::Other, format!("{} depends on it", user.text("name"))));
        }
        self.check_owns_no_sequence(&own).await?;
        self.records(&format!("ALTER TABLE {} DETACH PARTITION {own}", self.dialect.table(table))).await?;
        // Once it is detached, the catalog gives a tree only for one that has subpartitions.
        let oid = format!("{}::regclass", quoted(&own));
        let changes = format!(
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) AS sql, 1 AS turn FROM pg_constraint
                 WHERE (conrelid = {oid} OR conrelid IN {tree}) AND contype = 'f' AND conparentid = 0
             UNION ALL SELECT format('ALTER TABLE %s RENAME TO _stowdeck_subpartition_%s', relid, relid::oid), 2
                 FROM {tree} tree WHERE relid <> {oid} ORDER BY turn"
        );
        for change in self.records(&changes).await? {
            self.records(change.text("sql")).await?;
        }
        self.records(&format!("ALTER TABLE {own} RENAME TO {}", self.dialect.quote(&aside.table))).await.map(drop)
    }

    /// `locked` comes first, so that locks are taken in the application's order.
    async fn drop_if(&mut self, locked: String, table: &str, condition: String) -> DbResult<bool> {
        self.begin_briefly().await?;
        let dropping = async {
            let holds = self.record(&format!("LOCK TABLE {locked}; SELECT {condition} AS holds")).await?.is("holds");
            if holds {
                self.records(&format!("DROP TABLE {table}")).await?;
            }
            Ok(holds)
        };
        let dropped = dropping.await;
        self.end_after(dropped).await
    }
}

#[async_trait]
impl Partitioner for Postgres {
    async fn declared(&mut self, table: &TableName) -> DbResult<Option<Declared>> {
        let about = about(table);
        let key = self.record(&format!("{about}SELECT pg_get_partkeydef(oid) AS key FROM root")).await?;
        let Some((method, expression)) = key.text("key").strip_suffix(')').and_then(|key| key.split_once(" (")) else {
            return Ok(None);
        };
        let sql = format!(
            "{about}SELECT nspname AS schema, c.relname AS name, c.relkind = 'p' AS is_divided, pg_get_expr(c.relpartbound, c.oid) AS bound, sizes.*
             FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = c.relnamespace,
                 LATERAL (SELECT sum({ROWS}) AS rows, sum(pg_total_relation_size(oid)) AS bytes
                     FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid) sizes
             WHERE inhparent = (SELECT oid FROM root)"
        );
        let rows = self.records(&sql).await?;
        Ok(Some(Declared {
            method: method.to_owned(),
            expression: expression.to_owned(),
            has_subpartitions: rows.iter().any(|row| row.is("is_divided")),
            partitions: rows.iter().map(partition).collect(),
        }))
    }

    async fn bar_to_taking(&mut self, table: &TableName) -> DbResult<Option<String>> {
        if let Some(grant) = self.grant_for(table, &[Privilege::Insert, Privilege::Create, Privilege::Alter]).await? {
            return Ok(Some(format!(
                "only the table's owner can detach a partition; use that account, or run {grant}"
            )));
        }
        let sql = format!("{}SELECT oid::regclass AS name FROM tree WHERE row_security_active(oid)", about(table));
        if let Some(name) = self.record(&sql).await?.get("name") {
            return Ok(Some(format!(
                "the partition {name} has row-level security, which would hide its rows from this account; \
                 give the account BYPASSRLS, or leave out whole_partitions"
            )));
        }
        let sql = format!(
            "{}SELECT pubname FROM pg_publication_tables WHERE format('%I.%I', schemaname, tablename)::regclass IN (SELECT oid FROM tree)
             AND EXISTS (SELECT FROM pg_replication_slots WHERE plugin = 'pgoutput' AND database = current_database())",
            about(table)
        );
        Ok(self.record(&sql).await?.get("pubname").map(|name| {
            format!("the subscribers of the publication {name} would see no delete, and keep the rows; leave out whole_partitions")
        }))
    }

    async fn bar_to_adding(&mut self, table: &TableName) -> DbResult<Option<String>> {
        let partman = "SELECT extnamespace::regnamespace AS schema FROM pg_extension WHERE extname = 'pg_partman'";
        if let Some(schema) = self.record(partman).await?.get("schema") {
            let sql = format!("SELECT 1 FROM {schema}.part_config WHERE parent_table = {}", quoted(&table.to_string()));
            if !self.records(&sql).await?.is_empty() {
                return Ok(Some("pg_partman manages it; raise its premake in part_config instead".to_owned()));
            }
        }
        self.bar_by_subscribers(table).await
    }

    async fn bar_by_subscribers(&mut self, table: &TableName) -> DbResult<Option<String>> {
        let is_published = self.subscribed_publication(table).await?;
        Ok(is_published.map(|name| format!("a subscriber of the publication {name} could halt on a partition that it lacks; create it on both sides")))
    }

    fn rows_in(&self, _: &TableName, partition: &Partition) -> String {
        self.table_of(partition)
    }

    /// Beside the newest, whose schema may not be the table's.
    fn adding(&self, table: &TableName, existing: &[Partition], new: &[Partition<String>]) -> Vec<String> {
        let beside = existing.iter().rfind(|one| !one.is_default).and_then(|one| one.table.as_ref()).unwrap_or(table);
        let create = |one: &Partition<String>| {
            let [own, parent] = [&beside.beside(&one.name), table].map(|name| self.dialect.table(name));
            let [from, to] = [&one.from, &one.to].map(|bound| bound.as_deref().unwrap_or_default());
            format!("CREATE TABLE {own} PARTITION OF {parent} FOR VALUES FROM ({from}) TO ({to})")
        };
        new.iter().map(create).collect()
    }

    async fn change_briefly(&mut self, sql: String) -> DbResult<()> {
        self.records(&format!("{BRIEF_WAIT}; {sql}")).await.map(drop)
    }

    async fn set_aside(&mut self, table: &TableName, partition: &Partition, aside: &TableName) -> DbResult<()> {
        self.begin_briefly().await?;
        let detached = self.detach(table, partition, aside).await;
        self.end_after(detached).await
    }

    async fn drop_if_empty(&mut self, table: &TableName, partition: &Partition) -> DbResult<bool> {
        let own = self.table_of(partition);
        self.check_owns_no_sequence(&own).await?;
        self.drop_if(
            format!("ONLY {}, {own}", self.dialect.table(table)),
            &own,
            format!("NOT EXISTS (SELECT FROM {own})"),
        )
        .await
    }

    async fn drop_aside(&mut self, aside: &TableName, rows: u64) -> DbResult<bool> {
        let own = self.dialect.table(aside);
        self.drop_if(own.clone(), &own, format!("(SELECT count(*) FROM {own}) = {rows}")).await
    }
}
