//! Partitions on MySQL, MariaDB and TiDB.
//!
//! A partition is set aside by EXCHANGE PARTITION, which outlives a crash of the server whole or not at all. MariaDB's
//! CONVERT PARTITION does not.

use async_trait::async_trait;

use super::Flavor;
use super::session::{MySql, Record};
use crate::db::{ASIDE_PREFIX, DbResult, Declared, Dialect, Failure, Partition, Partitioner, Privilege, TableName};

const BRIEF_WAIT: &str = "SET lock_wait_timeout = 1";

impl MySql {
    /// TiDB and Galera lock no table across their nodes.
    fn locks_tables(&self) -> bool {
        self.has_named_locks && !self.server.is_tidb
    }

    async fn lock_tables(&mut self, tables: &[&TableName]) -> DbResult<()> {
        let list = Vec::from_iter(tables.iter().map(|name| self.dialect.table(name) + " WRITE")).join(", ");
        self.execute(if self.locks_tables() {
            format!("{BRIEF_WAIT}; LOCK TABLES {list}")
        } else {
            BRIEF_WAIT.to_owned()
        })
        .await
    }

    async fn unlock_after<T>(&mut self, result: DbResult<T>) -> DbResult<T> {
        let unlocked = if self.locks_tables() { self.execute("UNLOCK TABLES".to_owned()).await } else { Ok(()) };
        result.and_then(|value| unlocked.map(|()| value))
    }

    async fn next_id(&mut self, table: &TableName) -> DbResult<u64> {
        let shown = self.record(format!("SHOW CREATE TABLE {}", self.dialect.table(table))).await?;
        let options = shown.text("create table").split_once("\n) ").and_then(|(_, rest)| rest.lines().next());
        let counter = options.unwrap_or_default().split(' ').find_map(|word| word.strip_prefix("AUTO_INCREMENT="));
        Ok(counter.and_then(|digits| digits.parse().ok()).unwrap_or(0))
    }

    /// The counter follows the partitions that remain, and would hand out the ids of archived rows again.
    async fn alter_keeping_ids(&mut self, table: &TableName, change: String) -> DbResult<()> {
        let (name, before) = (self.dialect.table(table), self.next_id(table).await?);
        self.execute(format!("ALTER TABLE {name} {change}")).await?;
        if self.dialect.flavor != Flavor::TiDb && self.next_id(table).await? < before {
            self.execute(format!("ALTER TABLE {name} AUTO_INCREMENT = {before}, ALGORITHM = INPLACE")).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Partitioner for MySql {
    async fn declared(&mut self, table: &TableName) -> DbResult<Option<Declared>> {
        // MySQL 8 would answer with the figures of up to a day ago.
        let caches = self.dialect.flavor == Flavor::MySql && self.dialect.version >= [8, 0, 3];
        let sql = format!(
            "{}SELECT * FROM information_schema.partitions WHERE {} AND partition_name IS NOT NULL ORDER BY partition_ordinal_position",
            if caches { "SET information_schema_stats_expiry = 0; " } else { "" },
            self.catalog_row("table_schema", "table_name", table)
        );
        let mut rows = self.records(sql).await?;
        rows.retain(|row| self.is_named(table, row.text("table_schema"), row.text("table_name")));
        let Some(first) = rows.first() else { return Ok(None) };
        let mut from = None;
        let partition = |parts: &[Record]| {
            let to = Some(parts[0].text("partition_description").trim_matches('\'').to_owned())
                .filter(|to| to != "MAXVALUE");
            let sum = |name: &str| parts.iter().map(|part| part.number(name)).sum::<u64>();
            Partition {
                name: parts[0].text("partition_name").to_owned(),
                from: std::mem::replace(&mut from, to.clone()),
                to,
                rows: sum("table_rows"),
                bytes: sum("data_length") + sum("index_length"),
                ..Partition::default()
            }
        };
        Ok(Some(Declared {
            method: first.text("partition_method").to_owned(),
            expression: first.text("partition_expression").to_owned(),
            has_subpartitions: first.get("subpartition_name").is_some(),
            partitions: rows
                .chunk_by(|a, b| a.text("partition_name") == b.text("partition_name"))
                .map(partition)
                .collect(),
        }))
    }

    async fn bar_to_taking(&mut self, table: &TableName) -> DbResult<Option<String>> {
        use Privilege::{Alter, Create, Delete, Insert, Select};
        // The server checks a privilege before it looks for the table, and none has this name.
        let absent = table.beside(&format!("{ASIDE_PREFIX}none"));
        let mut lacks_one = self.grant_for(&absent, &[Select, Insert, Delete, Create, Alter]).await?.is_some();
        let name = self.dialect.table(&absent);
        let locking = self.locks_tables().then(|| format!("LOCK TABLES {name} READ"));
        // A hidden trigger that only refuses deletes shows in no other way, and DDL would pass it by.
        let sees_triggers = self.sight(table).await?.triggers || self.is_granted_triggers(table).await?;
        let to_see_triggers = if sees_triggers { "" } else { ", TRIGGER" };
        lacks_one |= !sees_triggers;
        for probe in [format!("DROP TABLE {name}")].into_iter().chain(locking) {
            match self.execute(probe).await {
                Err(error) if error.failure == Failure::Lost => return Err(error),
                probed => lacks_one |= probed.is_err_and(|error| error.failure == Failure::Denied),
            }
        }
        Ok(lacks_one.then(|| {
            let database = self.dialect.quote(&table.database);
            format!("privileges are missing; run GRANT SELECT, INSERT, DELETE, CREATE, ALTER, DROP, LOCK TABLES{to_see_triggers} ON {database}.* TO {}", self.grantee())
        }))
    }

    fn rows_in(&self, table: &TableName, partition: &Partition) -> String {
        format!("{} PARTITION ({})", self.dialect.table(table), self.dialect.quote(&partition.name))
    }

    fn adding(&self, table: &TableName, existing: &[Partition], new: &[Partition<String>]) -> Vec<String> {
        let clause = |name: &str, to: &str| format!("PARTITION {} VALUES LESS THAN ({to})", self.dialect.quote(name));
        let mut clauses =
            Vec::from_iter(new.iter().map(|one| clause(&one.name, one.to.as_deref().unwrap_or_default())));
        let change = match existing.last().filter(|last| last.to.is_none()) {
            Some(open) => {
                clauses.push(clause(&open.name, "MAXVALUE"));
                format!("REORGANIZE PARTITION {} INTO", self.dialect.quote(&open.name))
            }
            None => "ADD PARTITION".to_owned(),
        };
        vec![format!("ALTER TABLE {} {change} (\n  {}\n)", self.dialect.table(table), clauses.join(",\n  "))]
    }

    async fn change_briefly(&mut self, sql: String) -> DbResult<()> {
        self.execute(format!("{BRIEF_WAIT}; {sql}")).await
    }

    async fn prepare_aside(&mut self, table: &TableName, aside: &TableName) -> DbResult<()> {
        let [own, like] = [aside, table].map(|name| self.dialect.table(name));
        self.execute(format!("CREATE TABLE {own} LIKE {like}; ALTER TABLE {own} REMOVE PARTITIONING")).await
    }

    async fn set_aside(&mut self, table: &TableName, partition: &Partition, aside: &TableName) -> DbResult<()> {
        // Under LOCK TABLES MariaDB would wait for its own lock on the tables that a trigger writes to.
        let is_lockable =
            self.dialect.flavor != Flavor::MariaDb || self.visible_triggers(table, None).await?.is_empty();
        match is_lockable {
            true => self.lock_tables(&[table, aside]).await?,
            false => self.execute(BRIEF_WAIT.to_owned()).await?,
        }
        let change = format!(
            "EXCHANGE PARTITION {} WITH TABLE {}",
            self.dialect.quote(&partition.name),
            self.dialect.table(aside)
        );
        let exchanged = self.alter_keeping_ids(table, change).await;
        self.unlock_after(exchanged).await
    }

    async fn drop_if_empty(&mut self, table: &TableName, partition: &Partition) -> DbResult<bool> {
        if !self.locks_tables() {
            return Ok(false);
        }
        self.lock_tables(&[table]).await?;
        let dropping = async {
            let is_empty =
                self.records(format!("SELECT 1 FROM {} LIMIT 1", self.rows_in(table, partition))).await?.is_empty();
            if is_empty {
                self.alter_keeping_ids(table, format!("DROP PARTITION {}", self.dialect.quote(&partition.name)))
                    .await?;
            }
            Ok(is_empty)
        };
        let dropped = dropping.await;
        self.unlock_after(dropped).await
    }

    async fn drop_aside(&mut self, aside: &TableName, rows: u64) -> DbResult<bool> {
        let name = self.dialect.table(aside);
        self.lock_tables(&[aside]).await?;
        let dropping = async {
            let has_them = self.record(format!("SELECT count(*) AS found FROM {name}")).await?.get("found")
                == Some(&rows.to_string());
            if has_them {
                self.execute(format!("DROP TABLE {name}")).await?;
            }
            Ok(has_them)
        };
        let dropped = dropping.await;
        self.unlock_after(dropped).await
    }
}
