//! Reading, writing and deleting rows by their keys.

use std::collections::BTreeMap;

use super::{Db, DbResult, Dialect, Field, Filter, Index, Key, Kind, Layout, Link, Lock, Row, Table};

/// Fewer consecutive integers than this are cheaper as a list.
const SHORTEST_RUN: usize = 4;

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

enum Term {
    Listed(String),
    Whole(String),
}

/// Terms that match exactly `values` in one column. Consecutive integers become a range, which has no other row.
fn terms(dialect: &dyn Dialect, column: &str, field: &Field, values: &[&[u8]]) -> Vec<Term> {
    let integers: Option<Vec<i128>> = values.iter().map(|value| str::from_utf8(value).ok()?.parse().ok()).collect();
    let (Some(mut integers), Kind::Integer) = (integers, field.column.kind) else {
        let term = |value: &&[u8]| match dialect.can_list(field) {
            true => Term::Listed(dialect.literal(field, value)),
            false => Term::Whole(dialect.compare(column, field, "=", value)),
        };
        return values.iter().map(term).collect();
    };
    integers.sort_unstable();
    integers.dedup();
    let mut terms = Vec::new();
    for run in integers.chunk_by(|a, b| a + 1 == *b) {
        match run {
            [first, .., last] if !dialect.seeks_by_several_ranges() && run.len() == integers.len() => {
                terms.push(Term::Whole(format!("{column} BETWEEN {first} AND {last}")));
            }
            // A range scan locks the record after its end. Ending one short makes that record ours.
            [first, .., before_last, last] if run.len() >= SHORTEST_RUN && dialect.seeks_by_several_ranges() => {
                terms.push(Term::Whole(format!("{column} BETWEEN {first} AND {before_last} OR {column} = {last}")));
            }
            _ => terms.extend(run.iter().map(|value| Term::Listed(value.to_string()))),
        }
    }
    terms
}

fn any_of(column: &str, terms: &[Term]) -> String {
    let (mut listed, mut parts) = (Vec::new(), Vec::new());
    for term in terms {
        match term {
            Term::Listed(literal) => listed.push(literal.as_str()),
            Term::Whole(condition) => parts.push(condition.clone()),
        }
    }
    if !listed.is_empty() {
        parts.push(format!("{column} IN ({})", listed.join(",")));
    }
    format!("({})", parts.join(" OR "))
}

/// Conditions that together match `keys`, each small enough for one statement. A key with a NULL matches nothing.
pub(super) fn key_conditions<'a>(
    dialect: &dyn Dialect,
    layout: &Layout,
    alias: &str,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Vec<String> {
    let columns: Vec<(String, &Field)> =
        layout.key_fields().map(|field| (format!("{alias}{}", dialect.quote(&field.column.name)), field)).collect();
    let Some(((last_column, last_field), leading)) = columns.split_last() else { return Vec::new() };
    let mut groups: BTreeMap<Vec<&[u8]>, Vec<&[u8]>> = BTreeMap::new();
    let mut values: Vec<&[u8]> = Vec::new();
    for key in keys {
        values.clear();
        values.extend(key.cells().map_while(|cell| cell));
        let (Some(last), true) = (values.pop(), values.len() == leading.len()) else { continue };
        match groups.get_mut(&values) {
            Some(lasts) => lasts.push(last),
            None => drop(groups.insert(values.clone(), vec![last])),
        }
    }
    let most = dialect.terms_per_statement();
    let (mut statements, mut parts, mut used) = (Vec::new(), Vec::<String>::new(), 0);
    for (prefix, lasts) in groups {
        let values = leading.iter().zip(prefix);
        let shared: String =
            values.map(|((column, field), value)| dialect.compare(column, field, "=", value) + " AND ").collect();
        for chunk in terms(dialect, last_column, last_field, &lasts).chunks(most) {
            if used + chunk.len() > most {
                statements.push(std::mem::take(&mut parts).join(" OR "));
                used = 0;
            }
            parts.push(format!("({shared}{})", any_of(last_column, chunk)));
            used += chunk.len();
        }
    }
    statements.extend((!parts.is_empty()).then(|| parts.join(" OR ")));
    statements.iter().map(|any| within_table(dialect, layout, alias, any)).collect()
}

/// A condition on the key, kept to the table's shard and to its index.
pub(super) fn within_table(dialect: &dyn Dialect, layout: &Layout, alias: &str, condition: &str) -> String {
    let no_scan = layout.index.as_ref().map(|index| dialect.forbid_scan(&layout.table, index, alias));
    format!("({condition}){}{}", layout.table.scope(dialect, alias), no_scan.unwrap_or_default())
}

pub(super) fn from_clause(dialect: &dyn Dialect, layout: &Layout, alias: &str) -> String {
    let index = layout.index.as_ref().map(|index| dialect.using(index)).unwrap_or_default();
    format!("{} {alias} {index}", dialect.table(layout.name()))
}

/// The condition that a row of `c` points at a row of `p`.
pub(super) fn linked_by(dialect: &dyn Dialect, columns: &[String], parent_columns: &[String]) -> String {
    let equal = |(own, parents): (&String, &String)| format!("p.{} = c.{}", dialect.quote(parents), dialect.quote(own));
    columns.iter().zip(parent_columns).map(equal).collect::<Vec<_>>().join(" AND ")
}

/// A SELECT that joins each row, as `p`, to its own entry in each of `indexes`.
pub fn entry_join(dialect: &dyn Dialect, layout: &Layout, indexes: &[Index]) -> Option<String> {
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
        let table = dialect.table(layout.name());
        format!(" LEFT JOIN {table} {alias} {} ON {}{rest}", dialect.using(index), conditions.join(" AND "))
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

    /// The same rows as they arrive, for a comparison that need not keep them.
    pub async fn fetch_each(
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
        for condition in key_conditions(&*dialect, layout, "", keys.iter().copied()) {
            let sql = format!("{head} WHERE {condition}{}", dialect.lock(lock));
            let mut sink = |cells: &[Option<&[u8]>]| {
                each(matches!(cells[0], Some(b"1" | b"t")), decode(&*dialect, &layout.fields, &cells[1..]))
            };
            self.engine.run(sql, &mut sink).await?;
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
    ) -> DbResult<Vec<(Key, Row)>> {
        let dialect = self.engine.dialect();
        let mut rows = Vec::new();
        let head = format!(
            "SELECT {}, {} FROM {} CROSS JOIN {} c {} WHERE {}{}",
            select_list(&*dialect, "p.", parent.key_fields()),
            select_list(&*dialect, "c.", &child.fields),
            from_clause(&*dialect, parent, "p"),
            dialect.table(child.name()),
            child.table.index_starting_with(&link.columns).map(|index| dialect.using(index)).unwrap_or_default(),
            linked_by(&*dialect, &link.columns, &link.parent_columns),
            child.table.scope(&*dialect, "c."),
        );
        for condition in key_conditions(&*dialect, parent, "p.", keys.iter().copied()) {
            let sql = dialect.in_written_order(format!("{head} AND {condition}{}", dialect.lock(lock)));
            let mut keep = |cells: &[Option<&[u8]>]| {
                let (key, values) = cells.split_at(parent.key.len());
                rows.push((decode(&*dialect, parent.key_fields(), key), decode(&*dialect, &child.fields, values)));
            };
            self.engine.run(sql, &mut keep).await?;
        }
        Ok(rows)
    }

    /// The key of each of `keys` that has a parent by `link`, with that parent's key.
    pub async fn fetch_parents(
        &mut self,
        parent: &Layout,
        (child, link): (&Layout, &Link),
        keys: &[&Key],
    ) -> DbResult<Vec<(Key, Key)>> {
        let upward = Link { parent: 0, columns: link.parent_columns.clone(), parent_columns: link.columns.clone() };
        self.fetch_children(child, (&parent.keys_only(), &upward), keys, Lock::None).await
    }

    pub async fn insert(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        self.engine.insert(layout, rows).await
    }

    /// Locks the entries of rows, already locked, in the layout's `claimed` indexes, or fails with `Busy` at once.
    pub async fn claim_index_entries(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let Some(head) = entry_join(&*dialect, layout, &layout.claimed) else { return Ok(()) };
        for condition in key_conditions(&*dialect, layout, "p.", keys.iter().copied()) {
            self.execute(format!("{head} WHERE {condition}{}", dialect.lock(Lock::All))).await?;
        }
        Ok(())
    }

    pub async fn delete(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<u64> {
        let dialect = self.engine.dialect();
        let mut deleted = 0;
        for condition in key_conditions(&*dialect, layout, "", keys.iter().copied()) {
            deleted += self.execute(dialect.delete(layout, &condition)).await?;
        }
        Ok(deleted)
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

    pub async fn has_rows(&mut self, table: &Table) -> DbResult<bool> {
        let dialect = self.engine.dialect();
        let sql =
            format!("SELECT 1 FROM {} WHERE 1 = 1{} LIMIT 1", dialect.table(&table.name), table.scope(&*dialect, ""));
        Ok(!self.texts(sql).await?.is_empty())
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
