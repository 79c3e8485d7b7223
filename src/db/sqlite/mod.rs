//! SQLite files. A write transaction locks the whole file, so it has every row's lock.

mod catalog;
mod constants;
mod ddl;
mod dialect;
mod footprint;
mod script;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use jiff::tz::TimeZone;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Row, TypeInfo, ValueRef};

use super::{
    Ancestry, Column, Cutoff, DbError, DbResult, Dialect, Engine, Failure, ForeignKey, Index, Lag, Layout, Lineage,
    Options, Privilege, Reference, Server, Sink, Table, TableFacts, TableName, TriggerEvent,
};
use crate::model::{Age, Footprint, Moment};
use crate::store::{make_folder, open_to_append};
use dialect::SqliteDialect;

const BUSY_WAIT: Duration = Duration::from_secs(5);
/// SQLite keeps no statistics on ranges, so they are counted up to here.
const LARGEST_RANGE_COUNTED: u64 = 100_000;

pub struct Sqlite {
    connection: SqliteConnection,
    server: Server,
    /// The file that the first change will create. Until then the connection is to an empty database in memory.
    to_create: Option<PathBuf>,
    /// The file that is open, and its inode.
    opened: Option<(PathBuf, String)>,
}

fn inode(path: &Path) -> Option<String> {
    path.metadata().ok().map(|facts| format!("{}:{}", facts.dev(), facts.ino()))
}

fn translate(server_name: &str, error: &sqlx::Error) -> DbError {
    let Some(error) = error.as_database_error() else {
        return DbError::new(Failure::Other, format!("{server_name}: {error}"));
    };
    let failure = match error.code().and_then(|code| code.parse::<u32>().ok()).map(|extended| extended & 0xff) {
        Some(5 | 6) => Failure::Busy,
        Some(17) => Failure::Changed,
        Some(18..=20) => Failure::Data,
        _ => Failure::Other,
    };
    DbError::new(failure, format!("{server_name}: {}", error.message()))
}

/// A value in the tagged form that [`SqliteDialect`] describes.
fn tagged(row: &SqliteRow, ordinal: usize) -> Result<Option<Vec<u8>>, sqlx::Error> {
    let value = row.try_get_raw(ordinal)?;
    let bytes = || row.try_get_unchecked::<&[u8], _>(ordinal);
    Ok(Some(match value.type_info().name() {
        _ if value.is_null() => return Ok(None),
        "INTEGER" => row.try_get_unchecked::<i64, _>(ordinal)?.to_string().into_bytes(),
        "REAL" => format!("r{:?}", row.try_get_unchecked::<f64, _>(ordinal)?).into_bytes(),
        "TEXT" => [b"t", row.try_get_unchecked::<&str, _>(ordinal).map(str::as_bytes).or_else(|_| bytes())?].concat(),
        _ => [b"b", bytes()?].concat(),
    }))
}

async fn open(options: SqliteConnectOptions, server_name: &str) -> DbResult<SqliteConnection> {
    // With foreign keys off, no delete can cascade to rows that were never copied. Below `Extra`, a power cut can bring
    // back the rollback journal of the last commit.
    let options =
        options.foreign_keys(false).synchronous(SqliteSynchronous::Extra).busy_timeout(BUSY_WAIT).row_buffer_size(256);
    options.disable_statement_logging().connect().await.map_err(|error| translate(server_name, &error))
}

impl Sqlite {
    pub async fn connect(path: &Path, server_name: String, options: &Options) -> DbResult<Self> {
        let unusable =
            |error: std::io::Error| DbError::new(Failure::Other, format!("cannot open {server_name}: {error}"));
        let missing = options.may_be_missing && !path.exists();
        let real = match path.parent().zip(path.file_name()) {
            Some((folder, name)) if missing => folder.canonicalize().unwrap_or(folder.to_owned()).join(name),
            _ => path.canonicalize().map_err(unusable)?,
        };
        let file = if missing { Path::new(":memory:") } else { &real };
        let connection = open(SqliteConnectOptions::new().filename(file), &server_name).await?;
        let server = Server {
            kind: "SQLite",
            version: "SQLite".to_owned(),
            identity: real.display().to_string(),
            // Hard links give one file several names.
            cluster: inode(&real),
            read_only: !missing && rustix::fs::access(&real, rustix::fs::Access::WRITE_OK).is_err(),
            name: server_name,
            ..Server::default()
        };
        let opened = server.cluster.clone().map(|inode| (real.clone(), inode));
        Ok(Self { connection, server, to_create: missing.then_some(real), opened })
    }

    /// In WAL mode SQLite goes on writing to a file that has lost its name.
    async fn check_in_place(&mut self) -> DbResult<()> {
        if self.opened.as_ref().is_none_or(|(path, opened)| inode(path).as_ref() == Some(opened)) {
            return Ok(());
        }
        // A file that was renamed has left its log behind, and gets no checkpoint when it is closed.
        let _ = self.texts("PRAGMA wal_checkpoint(FULL)".to_owned()).await;
        let cause = format!("{} has been moved, replaced or removed; run again with its new place", self.server.name);
        Err(DbError::new(Failure::Other, cause))
    }

    async fn stream(
        &mut self,
        sql: String,
        each: &mut (dyn FnMut(Either<u64, SqliteRow>) -> Result<(), sqlx::Error> + Send),
    ) -> DbResult<()> {
        let failed = |error: sqlx::Error| translate(&self.server.name, &error);
        let mut results = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(&mut self.connection);
        while let Some(item) = results.try_next().await.map_err(failed)? {
            each(item.map_left(|result| result.rows_affected())).map_err(failed)?;
        }
        Ok(())
    }

    /// A small result, as text. NULL reads as empty.
    async fn texts(&mut self, sql: String) -> DbResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        let text = |cell: &Option<&[u8]>| {
            String::from_utf8_lossy(SqliteDialect.content(cell.unwrap_or_default())).into_owned()
        };
        self.run(sql, &mut |cells| rows.push(cells.iter().map(text).collect())).await?;
        Ok(rows)
    }
}

#[async_trait]
impl Engine for Sqlite {
    fn server(&self) -> &Server {
        &self.server
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(SqliteDialect)
    }

    async fn run(&mut self, sql: String, each: &mut Sink<'_>) -> DbResult<u64> {
        let mut affected = 0;
        let mut receive = |item: Either<u64, SqliteRow>| {
            match item {
                Either::Left(rows) => affected = rows,
                Either::Right(row) => {
                    let cells = (0..row.len()).map(|ordinal| tagged(&row, ordinal)).collect::<Result<Vec<_>, _>>()?;
                    each(&cells.iter().map(Option::as_deref).collect::<Vec<_>>());
                }
            }
            Ok(())
        };
        self.stream(sql, &mut receive).await?;
        Ok(affected)
    }

    async fn insert_together(&mut self, tables: &[(&Layout, Vec<&super::Row>)]) -> DbResult<()> {
        self.run("PRAGMA defer_foreign_keys = ON".to_owned(), &mut |_| {}).await?;
        for (layout, rows) in tables {
            self.insert(layout, rows).await?;
        }
        Ok(())
    }

    async fn change_schema(&mut self, sql: String) -> DbResult<()> {
        if let Some(path) = self.to_create.take() {
            // An archive is as private as the home.
            let made = path.parent().map_or(Ok(()), make_folder).and_then(|()| open_to_append(&path));
            made.map_err(|error| DbError::new(Failure::Other, format!("cannot create {}: {error}", path.display())))?;
            self.connection =
                open(SqliteConnectOptions::new().filename(&path).create_if_missing(true), &self.server.name).await?;
            self.opened = inode(&path).map(|inode| (path, inode));
        }
        self.stream(sql, &mut |_| Ok(())).await
    }

    async fn run_script(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        self.run_until_damage(sql, print).await
    }

    async fn use_database(&mut self, _: &str) -> DbResult<()> {
        Ok(())
    }

    async fn read_filters_as_client(&mut self, _: &Server) -> DbResult<()> {
        Ok(())
    }

    async fn prepare_to_delete(&mut self, _: &mut [Layout]) -> DbResult<()> {
        Ok(())
    }

    async fn enforce_foreign_keys(&mut self) -> DbResult<()> {
        self.run("PRAGMA foreign_keys = ON".to_owned(), &mut |_| {}).await.map(drop)
    }

    async fn advisory_lock(&mut self, _: &str) -> DbResult<Option<String>> {
        Ok(None)
    }

    async fn evict(&mut self, _: &str) -> DbResult<()> {
        Ok(())
    }

    async fn is_read_only(&mut self) -> DbResult<bool> {
        Ok(self.server.read_only)
    }

    async fn lock_definition(&mut self, _: &TableName) -> DbResult<()> {
        self.check_in_place().await
    }

    async fn unflushed_commits(&mut self) -> DbResult<Option<u64>> {
        self.check_in_place().await.map(|()| None)
    }

    async fn definition(&mut self, name: &TableName) -> DbResult<String> {
        let table = SqliteDialect.text(&name.table);
        let sql = format!("SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = {table}");
        Ok(self.texts(sql).await?.concat().concat())
    }

    async fn tables(&mut self, _: Option<&str>) -> DbResult<Vec<TableFacts>> {
        self.list_tables().await
    }

    async fn describe(&mut self, name: &TableName) -> DbResult<Option<Table>> {
        self.describe_table(name).await
    }

    async fn footprint(&mut self, name: &TableName) -> DbResult<Footprint> {
        self.measure(name).await
    }

    async fn references(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        self.foreign_keys_to(name).await
    }

    async fn links(&mut self) -> DbResult<Vec<(TableName, TableName)>> {
        let sql = "SELECT DISTINCT t.name, p.name FROM sqlite_schema t, pragma_foreign_key_list(t.name) f
                   JOIN sqlite_schema p ON p.name = f.`table` COLLATE NOCASE WHERE t.type = 'table' AND p.type = 'table'";
        let name = |table: &String| TableName { database: "main".to_owned(), table: table.clone() };
        Ok(self.texts(sql.to_owned()).await?.iter().map(|row| (name(&row[0]), name(&row[1]))).collect())
    }

    async fn foreign_keys_of(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>> {
        self.declared_keys(name).await
    }

    async fn attachments(&mut self, name: &TableName) -> DbResult<String> {
        let triggers =
            [self.triggers_on(name, TriggerEvent::Insert).await?, self.triggers_on(name, TriggerEvent::Delete).await?];
        Ok(format!("{triggers:?} {:?}", self.foreign_keys_to(name).await?))
    }

    async fn stored_queries(&mut self, names: &[String]) -> DbResult<Vec<(String, String)>> {
        let list = names.iter().map(|name| SqliteDialect.text(name)).collect::<Vec<_>>().join(", ");
        let views = self
            .texts(format!("SELECT name, sql FROM sqlite_schema WHERE type = 'view' AND lower(name) IN ({list})"))
            .await?;
        Ok(views.into_iter().map(|row| (row[0].clone(), row[1].clone())).collect())
    }

    async fn constant(&mut self, expression: &str) -> DbResult<Option<String>> {
        self.constant_of(expression).await
    }

    async fn ancestry(&mut self) -> DbResult<Ancestry> {
        Ok(Ancestry { id: self.server.identity.clone(), ..Ancestry::default() })
    }

    async fn triggers(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        self.triggers_on(name, event).await
    }

    async fn missing_grant(&mut self, _: &TableName, _: &[Privilege]) -> DbResult<Option<String>> {
        Ok(None)
    }

    async fn replicates(&mut self, _: &Server, _: &TableName, _: &TableName) -> DbResult<Option<bool>> {
        Ok(Some(false))
    }

    async fn lag(&mut self) -> DbResult<Lag> {
        Ok(Lag::NotAReplica)
    }

    async fn lineage(&mut self) -> DbResult<Lineage> {
        Ok(Lineage::default())
    }

    async fn load(&mut self, _: &str) -> DbResult<Option<u64>> {
        Ok(None)
    }

    /// In UTC, as SQLite's own CURRENT_TIMESTAMP is.
    async fn cutoff(&mut self, age: Age) -> DbResult<Cutoff> {
        let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime());
        let cutoff = cutoff.map_err(|error| DbError::new(Failure::Other, error.message))?;
        Ok(Cutoff {
            local: cutoff.strftime("%Y-%m-%d %H:%M:%S").to_string(),
            zone: "UTC".to_owned(),
            unix: cutoff.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_secs(),
        })
    }

    async fn range_size(&mut self, name: &TableName, index: &Index, condition: &str) -> DbResult<Option<u64>> {
        let select =
            format!("SELECT 1 FROM {} {} WHERE {condition}", SqliteDialect.table(name), SqliteDialect.using(index));
        let plan = self.texts(format!("EXPLAIN QUERY PLAN {select}")).await?;
        if !plan.concat().iter().any(|step| step.starts_with("SEARCH")) {
            return Ok(None);
        }
        let counted = self.texts(format!("SELECT count(*) FROM ({select} LIMIT {LARGEST_RANGE_COUNTED})")).await?;
        Ok(counted.concat().concat().parse().ok())
    }

    async fn archive_ddl(
        &mut self,
        source: &Table,
        lookup: &[String],
        name: &TableName,
        existing: Option<&Table>,
    ) -> DbResult<Vec<String>> {
        if let Some(existing) = existing {
            return Ok(SqliteDialect.follow(source, existing));
        }
        let mut statements = vec![SqliteDialect.create_table(source, name)];
        if !lookup.is_empty() && !source.key().is_some_and(|key| key.starts_with(lookup)) {
            let columns = Vec::from_iter(lookup.iter().map(|name| Column { name: name.clone(), ..Column::default() }));
            statements.push(self.look_up_index_ddl(name, &columns).await?);
        }
        Ok(statements)
    }

    async fn look_up_index_ddl(&mut self, table: &TableName, columns: &[Column]) -> DbResult<String> {
        let taken = self.texts("SELECT lower(name) FROM sqlite_schema".to_owned()).await?.concat();
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        Ok(SqliteDialect.create_index(table, &names, false, &taken))
    }
}
