//! Reading, writing and deleting rows by their keys.

use super::conditions::date_bounds;
use super::{
    Db, DbResult, Dialect, Failure, Field, Filter, Index, Key, Layout, Link, Lock, Row, Server, Table, TableName,
    key_conditions, routing, ties,
};
use crate::model::{Selected, Syntax};

const UPDATES_AT_ONCE: usize = 100;

/// How much more may be read.
#[derive(Debug, Clone)]
pub struct Budget {
    pub rows: usize,
    pub bytes: usize,
    /// The table that had more. What was read is then incomplete.
    pub overrun_by: Option<TableName>,
}

impl Budget {
    pub const UNLIMITED: Self = Self { rows: usize::MAX, bytes: usize::MAX, overrun_by: None };

    pub fn is_overrun(&self) -> bool {
        self.overrun_by.is_some()
    }

    fn spend(&mut self, row: &Row, table: &TableName) -> bool {
        match self.rows.checked_sub(1).zip(self.bytes.checked_sub(row.bytes().len())) {
            Some(rest) => (self.rows, self.bytes) = rest,
            None => _ = self.overrun_by.get_or_insert_with(|| table.clone()),
        }
        !self.is_overrun()
    }

    fn limit(&self) -> String {
        u32::try_from(self.rows).map_or(String::new(), |rows| format!(" LIMIT {}", u64::from(rows) + 1))
    }
}

/// The expressions that read `fields`. `alias` is empty, or a table alias with its dot.
pub(super) fn select_list<'a>(
    dialect: &dyn Dialect,
    alias: &str,
    fields: impl IntoIterator<Item = &'a Field>,
) -> String {
    let read = |field: &Field| match field.absent {
        true => "NULL".to_owned(),
        false => dialect.read(&format!("{alias}{}", dialect.quote(&field.column.name)), field),
    };
    fields.into_iter().map(read).collect::<Vec<_>>().join(", ")
}

pub fn decode<'a>(dialect: &dyn Dialect, fields: impl IntoIterator<Item = &'a Field>, cells: &[Option<&[u8]>]) -> Row {
    let mut row = Row::with_capacity(cells.iter().map(|cell| 4 + cell.map_or(0, <[u8]>::len)).sum());
    for (field, cell) in fields.into_iter().zip(cells) {
        match cell {
            Some(cell) => dialect.decode(field, cell, &mut row),
            None => row.push(None),
        }
    }
    row
}

pub(super) fn from_clause(dialect: &dyn Dialect, layout: &Layout, alias: &str) -> String {
    let index = layout.index.as_ref().map(|index| dialect.using(index)).unwrap_or_default();
    format!("{} {alias} {index}", dialect.table_of(layout))
}

/// The condition that a row of `c` points at a row of `p`.
pub(super) fn linked_by(dialect: &dyn Dialect, columns: &[String], parent_columns: &[String]) -> String {
    let equal = |(own, parents): (&String, &String)| format!("p.{} = c.{}", dialect.quote(parents), dialect.quote(own));
    columns.iter().zip(parent_columns).map(equal).collect::<Vec<_>>().join(" AND ")
}

/// A SELECT that joins each row, as `p`, to its own entry in each of `indexes`. The rows are among `keys`, if any are given.
pub fn entry_join(dialect: &dyn Dialect, layout: &Layout, indexes: &[Index], keys: &[&Key]) -> Option<String> {
    let keys = Vec::from_iter(keys.iter().map(|key| Vec::from_iter(key.cells().map(Option::unwrap_or_default))));
    let join = |(ordinal, index): (usize, &Index)| {
        let alias = format!("s{ordinal}");
        // A unique index is not searched by the key, so a NULL there would find every other NULL.
        let equal = if index.unique { "=" } else { "<=>" };
        let key = layout.key_fields().map(|field| (field.column.name.clone(), "="));
        let same = |(name, equal): (String, &str)| format!("{alias}.{0} {equal} p.{0}", dialect.quote(&name));
        let conditions: Vec<String> =
            index.columns().into_iter().map(|name| (name, equal)).chain(key).map(same).collect();
        let alias_dot = format!("{alias}.");
        let rest = layout.table.scope(dialect, &alias_dot) + &dialect.forbid_scan(&layout.table, index, &alias_dot);
        let (table, dates) = (dialect.table_of(layout), date_bounds(dialect, layout, &alias_dot, &keys));
        format!(" LEFT JOIN {table} {alias} {} ON {}{rest}{dates}", dialect.using(index), conditions.join(" AND "))
    };
    let joins: String = indexes.iter().enumerate().map(join).collect();
    // MariaDB drops a join of which nothing is selected.
    let count =
        |(ordinal, index): (usize, &Index)| format!("count(s{ordinal}.{})", dialect.quote(&index.parts[0].column));
    let counts = Vec::from_iter(indexes.iter().enumerate().map(count)).join(", ");
    (!joins.is_empty()).then(|| format!("SELECT {counts} FROM {}{joins}", from_clause(dialect, layout, "p")))
}

impl Db {
    /// The rows that the server finds under `keys`, each with whether it matches `filter`.
    /// Under a collation a row's key may be spelled unlike the one asked for.
    pub async fn fetch(
        &mut self,
        layout: &Layout,
        keys: &[&Key],
        lock: Lock,
        filter: Option<&Filter>,
    ) -> DbResult<Vec<(bool, Row)>> {
        let mut rows = Vec::new();
        self.fetch_each(layout, keys, lock, filter, &mut |matches, row| rows.push((matches, row))).await?;
        Ok(rows)
    }

    /// The keys of those rows.
    pub async fn fetch_keys(
        &mut self,
        layout: &Layout,
        keys: &[&Key],
        lock: Lock,
        filter: Option<&Filter>,
    ) -> DbResult<Vec<(bool, Key)>> {
        let layout = layout.keys_only();
        let mut found = Vec::new();
        self.fetch_each(&layout, keys, lock, filter, &mut |matches, row| found.push((matches, layout.key_of(&row))))
            .await?;
        Ok(found)
    }

    /// The same rows as they arrive, for a comparison that need not keep them.
    pub async fn fetch_each(
        &mut self,
        layout: &Layout,
        keys: &[&Key],
        lock: Lock,
        filter: Option<&Filter>,
        each: &mut (dyn FnMut(bool, Row) + Send),
    ) -> DbResult<()> {
        if layout.is_distributed() && lock != Lock::None {
            return self.lock_by_citus_shard(layout, keys, lock, filter, each).await;
        }
        if !self.blurs_instants_of(layout) {
            return self.read_each(layout, keys, lock, filter, each).await;
        }
        let mut rows = Vec::new();
        self.read_each(layout, keys, lock, filter, &mut |matches, row| rows.push((matches, row))).await?;
        self.read_again_in_utc(layout, rows, lock).await?.into_iter().for_each(|(matches, row)| each(matches, row));
        Ok(())
    }

    pub(super) async fn read_each(
        &mut self,
        layout: &Layout,
        keys: &[&Key],
        lock: Lock,
        filter: Option<&Filter>,
        each: &mut (dyn FnMut(bool, Row) + Send),
    ) -> DbResult<()> {
        let dialect = self.engine.dialect();
        // A short column goes first: the driver takes a row that starts with a 16 MiB value for the end of the result.
        let matches = filter.map_or("1".to_owned(), |filter| format!("({}) IS TRUE", filter.sql));
        let list = select_list(&*dialect, "", &layout.fields);
        let head = format!("SELECT {matches}, {list} FROM {}", from_clause(&*dialect, layout, ""));
        let conditions: Vec<(String, Option<_>)> = match layout.is_keyless() {
            true => ties(&*dialect, layout, "", keys.iter().copied())
                .into_iter()
                .map(|(sql, own)| (sql, Some(own)))
                .collect(),
            false => {
                key_conditions(&*dialect, layout, "", keys.iter().copied()).into_iter().map(|sql| (sql, None)).collect()
            }
        };
        for (condition, asked) in conditions {
            let sql = format!("{head} WHERE {condition}{}", dialect.lock(lock));
            let mut sink = |cells: &[Option<&[u8]>]| {
                let row = decode(&*dialect, &layout.fields, &cells[1..]);
                if asked.as_ref().is_none_or(|asked| asked.contains_key(&layout.key_of(&row))) {
                    each(matches!(cells[0], Some(b"1" | b"t")), row);
                }
            };
            self.engine.run(sql, &mut sink).await?;
            if lock != Lock::None && filter.is_some_and(|filter| filter.has_expression) {
                // A virtual column's own warnings would pass for the filter's, or crowd those out.
                if matches!(dialect.syntax(), Syntax::MySql { .. })
                    && layout.fields.iter().any(|field| field.column.generated)
                {
                    let from = from_clause(&*dialect, layout, "");
                    self.execute(format!("SELECT {matches} FROM {from} WHERE {condition}{}", dialect.lock(lock)))
                        .await?;
                }
                self.heed_filter_warnings(layout.key_fields().any(|field| !dialect.can_list(field))).await?;
            }
        }
        Ok(())
    }

    /// The rows of `child` that belong to the given parents, each with its parent's key.
    /// The server joins them, because it alone knows which values are equal under a collation.
    pub async fn fetch_children(
        &mut self,
        parent: &Layout,
        (child, link): (&Layout, &Link),
        keys: &[&Key],
        lock: Lock,
        budget: &mut Budget,
    ) -> DbResult<Vec<(Key, Row)>> {
        let parent = &parent.keys_only();
        let dialect = self.engine.dialect();
        let mut rows = Vec::new();
        let head = format!(
            "SELECT {}, {} FROM {} CROSS JOIN {} c {} WHERE {}{}{}",
            select_list(&*dialect, "p.", &parent.fields),
            select_list(&*dialect, "c.", &child.fields),
            from_clause(&*dialect, parent, "p"),
            dialect.table(child.name()),
            child.table.index_starting_with(&link.columns).map(|index| dialect.using(index)).unwrap_or_default(),
            linked_by(&*dialect, &link.columns, &link.parent_columns),
            child.table.scope(&*dialect, "c."),
            if lock == Lock::None { String::new() } else { routing(&*dialect, parent, ("c.", child), keys) },
        );
        for condition in key_conditions(&*dialect, parent, "p.", keys.iter().copied()) {
            let sql =
                dialect.in_written_order(format!("{head} AND {condition}{}{}", budget.limit(), dialect.lock(lock)));
            let mut keep = |cells: &[Option<&[u8]>]| {
                let (key, values) = cells.split_at(parent.fields.len());
                let row = decode(&*dialect, &child.fields, values);
                if budget.spend(&row, child.name()) {
                    rows.push((parent.key_of(&decode(&*dialect, &parent.fields, key)), row));
                }
            };
            self.engine.run(sql, &mut keep).await?;
            if budget.is_overrun() {
                break;
            }
        }
        self.read_again_in_utc(child, rows, lock).await
    }

    /// The key of each of `keys` that has a parent by `link`, with that parent's key.
    pub async fn fetch_parents(
        &mut self,
        parent: &Layout,
        (child, link): (&Layout, &Link),
        keys: &[&Key],
    ) -> DbResult<Vec<(Key, Key)>> {
        let upward = Link { parent: 0, columns: link.parent_columns.clone(), parent_columns: link.columns.clone() };
        self.fetch_children(child, (&parent.keys_only(), &upward), keys, Lock::None, &mut { Budget::UNLIMITED }).await
    }

    pub async fn insert(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        self.engine.insert(layout, rows).await
    }

    /// Locks the entries of rows, already locked, in the layout's `claimed` indexes, or fails with `Busy` at once.
    pub async fn claim_index_entries(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let Some(head) = entry_join(&*dialect, layout, &layout.claimed, keys) else { return Ok(()) };
        for condition in key_conditions(&*dialect, layout, "p.", keys.iter().copied()) {
            self.execute(format!("{head} WHERE {condition}{}", dialect.lock(Lock::All))).await?;
        }
        Ok(())
    }

    pub(super) async fn deletes(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Vec<String>> {
        if layout.is_keyless() {
            return self.keyless_deletes(layout, keys).await;
        }
        let dialect = self.engine.dialect();
        let id_runs = layout.id_runs.clone().filter(|runs| runs.serve_deletes);
        let conditions = key_conditions(&*dialect, &Layout { id_runs, ..layout.clone() }, "", keys.iter().copied());
        Ok(conditions.iter().map(|condition| dialect.delete(layout, condition)).collect())
    }

    pub async fn delete(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<u64> {
        self.check_one_citus_shard(layout, keys).await?;
        let mut deleted = 0;
        for statement in self.deletes(layout, keys).await? {
            deleted += self.execute(statement).await?;
        }
        Ok(deleted)
    }

    /// Gives rows that this transaction has inserted the values that they were written with. Each comes with what the
    /// server stored instead.
    pub async fn put_back(&mut self, layout: &Layout, rows: &[(&Row, &Row)]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let update = |(written, stored): &(&Row, &Row)| {
            let cells = layout.fields.iter().zip(written.cells().zip(stored.cells()));
            // A date that is not set would be stamped by its ON UPDATE.
            let cells = cells
                .filter(|(field, (ours, theirs))| field.is_written() && (ours != theirs || field.column.is_date()));
            let set = |(field, (cell, _)): (&Field, (Option<&[u8]>, _))| {
                let value = cell.map_or("NULL".to_owned(), |value| dialect.assigned(field, value));
                format!("{} = {value}", dialect.quote(&field.column.name))
            };
            let changes = cells.map(set).reduce(|a, b| format!("{a}, {b}"))?;
            let condition = key_conditions(&*dialect, layout, "", [&layout.key_of(written)]).pop()?;
            Some(format!("UPDATE {} SET {changes} WHERE {condition}", from_clause(&*dialect, layout, "")))
        };
        let need_utc = self.engine.which_need_utc(layout, &Vec::from_iter(rows.iter().map(|(row, _)| *row))).await?;
        let [local, in_utc] = [false, true].map(|wanted| {
            Vec::from_iter(
                rows.iter().zip(&need_utc).filter(|(_, own)| **own == wanted).filter_map(|(row, _)| update(row)),
            )
        });
        for statements in local.chunks(UPDATES_AT_ONCE) {
            self.execute(statements.join("; ")).await?;
        }
        for statements in in_utc.chunks(UPDATES_AT_ONCE) {
            self.engine.suspend_client_zone(true).await?;
            let updated = self.execute(statements.join("; ")).await;
            updated.and(self.engine.suspend_client_zone(false).await)?;
        }
        Ok(())
    }

    /// The row at the far end of an index that starts with `column`.
    pub async fn last_row(&mut self, layout: &Layout, column: &str) -> DbResult<Option<Row>> {
        Ok(self.rows_at_end(layout, column, "DESC", 1).await?.pop())
    }

    /// The rows with the highest keys, which are usually the newest.
    pub async fn last_rows(&mut self, layout: &Layout, most: usize) -> DbResult<Vec<Row>> {
        self.rows_at_end(layout, &layout.fields[layout.key[0]].column.name, "DESC", most).await
    }

    pub async fn first_rows(&mut self, layout: &Layout, most: usize) -> DbResult<Vec<Row>> {
        self.rows_at_end(layout, &layout.fields[layout.key[0]].column.name, "ASC", most).await
    }

    async fn rows_at_end(&mut self, layout: &Layout, column: &str, order: &str, most: usize) -> DbResult<Vec<Row>> {
        let dialect = self.engine.dialect();
        let mut rows = Vec::new();
        let Some(index) = layout.table.index_starting_with(&[column.to_owned()]) else { return Ok(rows) };
        let list = select_list(&*dialect, "", &layout.fields);
        let table = dialect.table(layout.name());
        let using = dialect.using(index);
        let column = dialect.quote(column);
        let sql = format!("SELECT 1, {list} FROM {table} {using} ORDER BY {table}.{column} {order} LIMIT {most}");
        self.engine.run(sql, &mut |cells| rows.push(decode(&*dialect, &layout.fields, &cells[1..]))).await?;
        Ok(rows)
    }

    /// Whether the server finds `value` in a subquery's tables alone. It reads no row.
    pub async fn can_select(&mut self, subquery: &Selected, value: &str) -> DbResult<bool> {
        match self.execute(format!("{} SELECT {value} {} LIMIT 0", subquery.with, subquery.from)).await {
            Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => Err(error),
            // A privilege is checked only for what is there.
            Err(error) => Ok(error.failure == Failure::Denied),
            Ok(_) => Ok(true),
        }
    }

    pub async fn has_rows(&mut self, table: &Table) -> DbResult<bool> {
        let dialect = self.engine.dialect();
        let sql =
            format!("SELECT 1 FROM {} WHERE 1 = 1{} LIMIT 1", dialect.table(&table.name), table.scope(&*dialect, ""));
        Ok(!self.texts(sql).await?.is_empty())
    }

    /// Gives the connection the application's settings on `server`, if any of `tables` computes values by them.
    pub async fn suit<'t>(&mut self, server: &Server, tables: impl IntoIterator<Item = &'t Table>) -> DbResult<()> {
        let computes = tables.into_iter().any(|table| table.computes);
        if computes { self.engine.compute_as_client(server).await } else { Ok(()) }
    }

    /// A script that puts `rows` into the layout's table, for the server's own client.
    pub fn script_of(&self, rows: &[(&Layout, Vec<&Row>)]) -> DbResult<String> {
        let dialect = self.engine.dialect();
        let mut script = dialect.script_settings();
        for (layout, rows) in rows {
            script.extend(dialect.inserts(layout, rows)?.into_iter().map(|insert| insert + ";\n"));
        }
        Ok(script)
    }
}
