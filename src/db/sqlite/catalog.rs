//! What a SQLite file's schema says about tables.

use super::Sqlite;
use super::dialect::SqliteDialect;
use crate::db::{
    Column, DbResult, Dialect, ForeignKey, Index, IndexPart, Kind, OWN_MARK, Reference, Table, TableFacts, TableName,
    TriggerEvent,
};

impl Sqlite {
    pub(super) async fn list_tables(&mut self) -> DbResult<Vec<TableFacts>> {
        let sql = "SELECT t.name, (SELECT sum(ncell) FROM dbstat WHERE name = t.name AND pagetype = 'leaf'),
                   (SELECT sum(pgsize) FROM dbstat WHERE name = t.name) AS bytes
                   FROM pragma_table_list t WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY bytes DESC";
        let facts = |row: Vec<String>| TableFacts {
            database: "main".to_owned(),
            table: row[0].clone(),
            rows: row[1].parse().unwrap_or(0),
            bytes: row[2].parse().unwrap_or(0),
        };
        Ok(self.texts(sql.to_owned()).await?.into_iter().map(facts).collect())
    }

    pub(super) async fn describe_table(&mut self, asked: &TableName) -> DbResult<Option<Table>> {
        let sql = format!(
            "SELECT t.name, t.type, t.wr, s.sql FROM pragma_table_list t JOIN sqlite_schema s ON s.name = t.name AND s.type <> 'trigger'
             WHERE t.schema = 'main' AND t.schema = {} AND t.name = {} COLLATE NOCASE",
            SqliteDialect.text(&asked.database),
            SqliteDialect.text(&asked.table)
        );
        let Some(Ok([name, kind, without_rowid, definition])) =
            self.texts(sql).await?.pop().map(<[String; 4]>::try_from)
        else {
            return Ok(None);
        };
        let mut table = Table {
            name: asked.beside(&name),
            own_mark: definition.find(OWN_MARK).and_then(|at| definition[at..].split(" */").next()).map(str::to_owned),
            definition,
            ..Table::default()
        };
        if kind != "table" {
            table.unfit = Some(format!("is a {kind} rather than an ordinary table; name the table beneath it"));
            return Ok(Some(table));
        }
        let quoted = SqliteDialect.text(&name);
        let columns = self
            .texts(format!("SELECT name, type, `notnull`, dflt_value, pk, hidden FROM pragma_table_xinfo({quoted})"))
            .await?;
        let is_constant = |default: &&String| default.starts_with('\'') || default.parse::<f64>().is_ok();
        let column = |row: &Vec<String>| Column {
            name: row[0].clone(),
            declared: row[1].clone(),
            nullable: row[2] == "0",
            has_default: !row[3].is_empty(),
            backfill: Some(&row[3]).filter(is_constant).cloned(),
            generated: row[5] != "0",
            ..Column::default()
        };
        table.columns = columns.iter().map(column).collect();
        self.add_collations(&mut table).await?;
        self.add_indexes(&mut table).await?;
        // A key with no index of its own is the rowid, the one kind of column that can hold only integers.
        if let Some(ordinal) = columns.iter().position(|row| row[4] != "0")
            && !table.indexes.iter().any(|index| index.primary)
        {
            let rowid = &mut table.columns[ordinal];
            rowid.kind = Kind::Integer;
            rowid.nullable = false;
            let parts = vec![IndexPart { column: rowid.name.clone(), ..IndexPart::default() }];
            table.indexes.insert(0, Index { name: String::new(), primary: true, unique: true, parts });
        }
        if without_rowid == "0" {
            let from = SqliteDialect.table(&table.name);
            let span = self
                .texts(format!("SELECT (SELECT max(_rowid_) FROM {from}) - (SELECT min(_rowid_) FROM {from}) + 1"))
                .await?;
            table.estimated_rows = span.concat().concat().parse().unwrap_or(0);
        }
        Ok(Some(table))
    }

    /// No pragma shows a column's collation, but a union gives it to a constant.
    async fn add_collations(&mut self, table: &mut Table) -> DbResult<()> {
        if !table.definition.to_lowercase().contains("collate") {
            return Ok(());
        }
        let from = SqliteDialect.table(&table.name);
        for column in &mut table.columns {
            let sql = format!(
                "SELECT CASE WHEN x = 'A' THEN 'NOCASE' WHEN x = 'a ' THEN 'RTRIM' END
                 FROM (SELECT {} AS x FROM {from} WHERE 0 UNION ALL SELECT 'a' LIMIT 1)",
                SqliteDialect.quote(&column.name)
            );
            column.sort_order = match self.texts(sql).await {
                Err(error) if error.may_pass() => return Err(error),
                // Only the application has it.
                Err(_) => None,
                Ok(answer) => answer.concat().pop().filter(|name| !name.is_empty()),
            };
        }
        Ok(())
    }

    async fn add_indexes(&mut self, table: &mut Table) -> DbResult<()> {
        let sql = format!(
            "SELECT i.name, i.`unique`, i.origin, p.name, p.`desc`, p.coll FROM pragma_index_list({}) i, pragma_index_xinfo(i.name) p
             WHERE NOT i.partial AND p.key ORDER BY i.origin <> 'pk', i.name, p.seqno",
            SqliteDialect.text(&table.name.table)
        );
        let rows = self.texts(sql).await?;
        for parts in rows.chunk_by(|a, b| a[0] == b[0]).filter(|parts| parts.iter().all(|part| !part[3].is_empty())) {
            for part in parts.iter().filter(|part| part[1] == "1" && !part[5].eq_ignore_ascii_case("binary")) {
                let named = table.columns.iter_mut().filter(|column| column.name == part[3]);
                named.for_each(|column| column.collation = Some(part[5].to_lowercase()));
            }
            table.indexes.push(Index {
                name: parts[0][0].clone(),
                unique: parts[0][1] == "1",
                primary: parts[0][2] == "pk",
                parts: parts
                    .iter()
                    .map(|part| IndexPart { column: part[3].clone(), prefix: None, descending: part[4] == "1" })
                    .collect(),
            });
        }
        Ok(())
    }

    pub(super) async fn foreign_keys_to(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        // A foreign key that names no column means the parent's primary key.
        let sql = format!(
            "SELECT t.name, f.id, f.`from`, coalesce(f.`to`, (SELECT name FROM pragma_table_info(f.`table`) WHERE pk = f.seq + 1))
             FROM sqlite_schema t, pragma_foreign_key_list(t.name) f WHERE t.type = 'table' AND f.`table` = {} COLLATE NOCASE ORDER BY 1, 2, f.seq",
            SqliteDialect.text(&name.table)
        );
        let reference = |parts: &[Vec<String>]| Reference {
            from: name.beside(&parts[0][0]),
            columns: parts.iter().map(|part| part[2].clone()).collect(),
            parent_columns: parts.iter().map(|part| part[3].clone()).collect(),
        };
        Ok(self.texts(sql).await?.chunk_by(|a, b| a[..2] == b[..2]).map(reference).collect())
    }

    pub(super) async fn declared_keys(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>> {
        let sql = format!(
        "SELECT f.id, f.`table`, f.on_delete, f.`from`, coalesce(f.`to`, (SELECT name FROM pragma_table_info(f.`table`) WHERE pk = f.seq + 1))
             FROM pragma_foreign_key_list({}) f ORDER BY 1, f.seq",
        SqliteDialect.text(&name.table)
    );
        let key = |parts: &[Vec<String>]| ForeignKey {
            columns: parts.iter().map(|part| part[3].clone()).collect(),
            parent: name.beside(&parts[0][1]),
            parent_columns: parts.iter().map(|part| part[4].clone()).collect(),
            outlives_parent: parts[0][2].starts_with("SET"),
            follows_deletes: !["NO ACTION", "RESTRICT"].contains(&parts[0][2].as_str()),
        };
        Ok(self.texts(sql).await?.chunk_by(|a, b| a[0] == b[0]).map(key).collect())
    }

    pub(super) async fn triggers_on(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        let table = SqliteDialect.text(&name.table);
        let sql = format!(
            "SELECT name, upper(sql) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE"
        );
        // The schema keeps only the trigger's text, in which the event is the first of these words.
        let fires = |text: &str| {
            text.split_whitespace()
                .find(|word| ["INSERT", "DELETE", "UPDATE"].contains(word))
                .is_none_or(|word| word == event.name())
        };
        Ok(self.texts(sql).await?.into_iter().filter(|row| fires(&row[1])).map(|row| row[0].clone()).collect())
    }
}
