//! The conditions that find rows by their keys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Counts, Dialect, Field, Key, Kind, Layout, tally};

/// Fewer consecutive integers than this are cheaper as a list.
const SHORTEST_RUN: usize = 4;

enum Term {
    Listed(String),
    Whole(String),
}

/// Whether the value may stand in an IN list.
fn is_listable(dialect: &dyn Dialect, field: &Field, value: &[u8]) -> bool {
    dialect.can_list(field) && !(dialect.rejects_odd_dates() && field.column.is_odd_date(value))
}

fn term(dialect: &dyn Dialect, column: &str, field: &Field, value: &[u8]) -> Term {
    match is_listable(dialect, field, value) {
        true => Term::Listed(dialect.literal(field, value)),
        false => Term::Whole(dialect.compare(column, field, "=", value)),
    }
}

/// Terms that match exactly `values` in one column. Consecutive integers become a range, which has no other row.
fn terms(dialect: &dyn Dialect, column: &str, field: &Field, values: &[&[u8]]) -> Vec<Term> {
    let integers: Option<Vec<i128>> = values.iter().map(|value| str::from_utf8(value).ok()?.parse().ok()).collect();
    let (Some(mut integers), Kind::Integer) = (integers, field.column.kind) else {
        return values.iter().map(|value| term(dialect, column, field, value)).collect();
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

/// The condition that a column has one of `values`.
pub(super) fn one_of(dialect: &dyn Dialect, column: &str, field: &Field, values: &[&[u8]]) -> String {
    let term = |value: &&[u8]| term(dialect, column, field, value);
    any_of(column, &Vec::from_iter(values.iter().map(term)))
}

/// Conditions that together match `keys`, each small enough for one statement. In a table with no key they match
/// other rows too.
pub(super) fn key_conditions<'a>(
    dialect: &dyn Dialect,
    layout: &Layout,
    alias: &str,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Vec<String> {
    match layout.is_keyless() {
        true => ties(dialect, layout, alias, keys).into_iter().map(|(condition, _)| condition).collect(),
        false => {
            let keys = Vec::from_iter(keys);
            let routing = routing(dialect, layout, (alias, layout), &keys);
            let runs = layout.id_runs.as_ref().and_then(|_| run_terms(dialect, layout, alias, &keys));
            runs.unwrap_or_else(|| key_terms(dialect, layout, alias, keys))
                .iter()
                .map(|any| within_table(dialect, layout, alias, any) + &routing)
                .collect()
        }
    }
}

/// Bounds on the dates of a key, which let the server pass over other partitions. `keys` are lists of cells.
pub(super) fn date_bounds(dialect: &dyn Dialect, layout: &Layout, alias: &str, keys: &[Vec<&[u8]>]) -> String {
    // Only such dates sort as their text does.
    let is_usual =
        |value: &&[u8]| value.get(4) == Some(&b'-') && value[0] > b'0' && value.last().is_some_and(u8::is_ascii_digit);
    let bounds = |(ordinal, field): (usize, &Field)| {
        let values: Vec<&[u8]> =
            keys.iter().map(|cells| cells.get(ordinal).copied().filter(is_usual)).collect::<Option<_>>()?;
        let ends = [values.iter().min()?, values.iter().max()?];
        if !ends.iter().all(|value| is_listable(dialect, field, value)) {
            return None;
        }
        let [low, high] = ends.map(|value| dialect.literal(field, value));
        Some(format!(" AND {alias}{} BETWEEN {low} AND {high}", dialect.quote(&field.column.name)))
    };
    let is_date = |(_, field): &(usize, &Field)| {
        matches!(field.column.kind, Kind::Date | Kind::Timestamp) && dialect.can_list(field)
    };
    layout.key_fields().enumerate().filter(is_date).filter_map(bounds).collect()
}

/// For keys that share no leading values, such as an id with its time. `groups` has the last cells by the others.
fn tuple_terms(
    dialect: &dyn Dialect,
    layout: &Layout,
    alias: &str,
    groups: &BTreeMap<Vec<&[u8]>, Vec<&[u8]>>,
) -> Option<Vec<String>> {
    let fields = Vec::from_iter(layout.key_fields());
    let keys = Vec::from_iter(
        groups.iter().flat_map(|(leading, lasts)| lasts.iter().map(|last| [leading, &[*last][..]].concat())),
    );
    if !keys.iter().all(|cells| fields.iter().zip(cells).all(|(field, cell)| is_listable(dialect, field, cell))) {
        return None;
    }
    let columns =
        Vec::from_iter(fields.iter().map(|field| format!("{alias}{}", dialect.quote(&field.column.name)))).join(", ");
    let tuple = |cells: &Vec<&[u8]>| {
        format!(
            "({})",
            Vec::from_iter(fields.iter().zip(cells).map(|(field, cell)| dialect.literal(field, cell))).join(",")
        )
    };
    let term = |keys: &[Vec<&[u8]>]| {
        let list = dialect.tuple_list(&fields, &Vec::from_iter(keys.iter().map(tuple)).join(","))?;
        let bounds =
            if layout.table.partitions.is_empty() { String::new() } else { date_bounds(dialect, layout, alias, keys) };
        Some(format!("({columns}) IN {list}{bounds}"))
    };
    // Even parts, since MariaDB does not seek by a list of one.
    let statements = (keys.len() * fields.len()).div_ceil(dialect.terms_per_statement());
    let ends = Vec::from_iter((0..=statements).map(|nth| keys.len() * nth / statements));
    ends.windows(2).map(|ends| term(&keys[ends[0]..ends[1]])).collect()
}

/// The keys in the order of their ids, if those are integers and differ.
pub(super) fn by_id<'k>(keys: &[&'k Key]) -> Option<Vec<(i128, &'k Key)>> {
    let with_id = |key: &&'k Key| Some((str::from_utf8(key.cell(0)?).ok()?.parse().ok()?, *key));
    let mut keys: Vec<(i128, &Key)> = keys.iter().map(with_id).collect::<Option<_>>()?;
    keys.sort_unstable_by_key(|(id, _)| *id);
    keys.windows(2).all(|pair| pair[0].0 < pair[1].0).then_some(keys)
}

pub(super) fn runs<'a, 'k>(keys: &'a [(i128, &'k Key)]) -> impl Iterator<Item = &'a [(i128, &'k Key)]> {
    keys.chunk_by(|(a, _), (b, _)| a + 1 == *b)
}

/// A statement's worth of comparisons each. `None` where the keys make no runs.
fn run_terms(dialect: &dyn Dialect, layout: &Layout, alias: &str, keys: &[&Key]) -> Option<Vec<String>> {
    let name = |field: &Field| format!("{alias}{}", dialect.quote(&field.column.name));
    let exactly = |(_, key): &(i128, &Key)| {
        let equal = |(field, cell): (&Field, Option<&[u8]>)| Some(dialect.compare(&name(field), field, "=", cell?));
        let parts: Vec<String> = layout.key_fields().zip(key.cells()).map(equal).collect::<Option<_>>()?;
        Some(format!("({})", parts.join(" AND ")))
    };
    let (id, mut terms) = (name(layout.key_fields().next()?), Vec::new());
    for run in runs(&by_id(keys)?) {
        match run {
            // A range scan locks the record after its end. Ending one short makes that record ours.
            [(first, _), .., (before_last, _), last] => {
                terms.extend([format!("{id} BETWEEN {first} AND {before_last}"), exactly(last)?]);
            }
            _ => terms.extend(run.iter().filter_map(exactly)),
        }
    }
    Some(terms.chunks(dialect.terms_per_statement()).map(|terms| terms.join(" OR ")).collect())
}

/// A statement's worth of comparisons each. A key with a NULL matches nothing.
fn key_terms<'a>(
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
        values.extend(key.cells().take(columns.len()).map_while(|cell| cell));
        let (Some(last), true) = (values.pop(), values.len() == leading.len()) else { continue };
        match groups.get_mut(&values) {
            Some(lasts) => lasts.push(last),
            None => drop(groups.insert(values.clone(), vec![last])),
        }
    }
    let most = dialect.terms_per_statement();
    let rows: usize = groups.values().map(Vec::len).sum();
    if rows >= SHORTEST_RUN
        && groups.len() * 2 > rows
        && let Some(lists) = tuple_terms(dialect, layout, alias, &groups)
    {
        return lists;
    }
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
    statements
}

/// A condition on the key, kept to the table's shard and to its index.
pub(super) fn within_table(dialect: &dyn Dialect, layout: &Layout, alias: &str, condition: &str) -> String {
    let no_scan = layout.index.as_ref().map(|index| dialect.forbid_scan(&layout.table, index, alias));
    format!("({condition}){}{}", layout.table.scope(dialect, alias), no_scan.unwrap_or_default())
}

/// Conditions that match the rows which tie with `keys` in the index, each with the keys that it is for. Under a
/// collation two of them can match one row.
pub(super) fn ties<'k>(
    dialect: &dyn Dialect,
    layout: &Layout,
    alias: &str,
    keys: impl IntoIterator<Item = &'k Key>,
) -> Vec<(String, Counts<'k>)> {
    let mut by_entry: BTreeMap<Vec<Option<&[u8]>>, Vec<&Key>> = BTreeMap::new();
    for key in keys {
        by_entry.entry(key.cells().take(layout.key.len()).collect()).or_default().push(key);
    }
    let equal = |(field, cell): (&Field, &Option<&[u8]>)| {
        let column = format!("{alias}{}", dialect.quote(&field.column.name));
        cell.map_or(format!("{column} IS NULL"), |value| dialect.compare(&column, field, "=", value))
    };
    let mut conditions = Vec::new();
    for entries in Vec::from_iter(by_entry).chunks(dialect.terms_per_statement()) {
        let mut terms = key_terms(dialect, layout, alias, entries.iter().map(|(_, keys)| keys[0]));
        for (cells, _) in entries.iter().filter(|(cells, _)| cells.contains(&None)) {
            terms.push(format!("({})", Vec::from_iter(layout.key_fields().zip(cells).map(equal)).join(" AND ")));
        }
        let keys = tally(entries.iter().flat_map(|(_, keys)| keys).copied());
        conditions.push((within_table(dialect, layout, alias, &terms.join(" OR ")), keys));
    }
    conditions
}

/// A condition, starting with AND, by which Citus finds the shards of `keys`. It cannot tell from a range or from tuples.
/// `table` is the layout's own, or one that is colocated with it.
pub(super) fn routing(
    dialect: &dyn Dialect,
    layout: &Layout,
    (alias, table): (&str, &Layout),
    keys: &[&Key],
) -> String {
    let Some(((ordinal, field), (_, own))) = layout.distributed_by().zip(table.distributed_by()) else {
        return String::new();
    };
    let values = BTreeSet::from_iter(keys.iter().filter_map(|key| key.cell(ordinal)));
    let list = Vec::from_iter(values.into_iter().map(|value| dialect.literal(field, value))).join(",");
    format!(" AND {alias}{} IN ({list})", dialect.quote(&own.column.name))
}
