//! Finding due rows by walking one index in bounded steps.
//!
//! The index that narrows the filter most is walked, so that the rows read stay in proportion to the
//! rows due. A position is a row of that index's columns, and only the server orders positions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{
    Db, DbResult, Dialect, Field, Filter, Index, IndexPart, Kind, Layout, Lock, Row, Table, decode, joined, select_list,
};
use crate::model::Condition;

const COUNT_STEP: u64 = 50_000;
const COUNT_BUDGET: Duration = Duration::from_millis(500);
/// A seek costs about as much as reading 100 entries, so skipping pays where this many entries have few leading values.
const SKIP_SAMPLE: usize = 1000;
const MOST_LEADS_IN_SAMPLE: usize = 10;
/// SQLite and MySQL plan a list of this length well.
const LEADS_IN_SECTION: usize = 100;

/// The conditions that an index answers under each value of its first column, about which the filter says nothing.
#[derive(Debug, Clone)]
struct Skip {
    narrowing: String,
    exact: bool,
}

#[derive(Debug, Clone)]
pub struct Walk {
    pub index: Index,
    /// The index's columns, then the key's. True marks a descending one.
    order: Vec<(Field, bool)>,
    /// How many of the first of those hold no NULL here, and run in one direction.
    uniform: usize,
    /// The part of the filter that the index answers.
    narrowing: String,
    /// The index answers the whole filter, so every entry walked is a due row.
    pub exact: bool,
    /// The first and last position, or `None` when nothing is due. Rows that arrive past the last wait for the next run.
    pub bounds: Option<(Row, Row)>,
    /// An earlier run has walked up to and including this position.
    pub start: Option<Row>,
    /// About how many entries lie within the bounds.
    pub entries: u64,
    /// Set where the walk can go section by section, and pass over most of each.
    skip: Option<Skip>,
    /// In a section, the condition that lists its leading values.
    leads: Option<String>,
}

pub struct Scan {
    pub rows: Vec<Row>,
    /// Where to go on from, or `None` when the stretch is exhausted.
    pub resume: Option<Row>,
}

/// The part of a walk after one position, and up to and including another.
#[derive(Clone, Copy, Default)]
struct Stretch<'a> {
    condition: &'a str,
    after: Option<&'a Row>,
    until: Option<&'a Row>,
    backwards: bool,
}

/// The conditions that a range on an index with these parts answers.
fn narrowing<'a>(parts: &[IndexPart], filter: &'a Filter) -> Vec<&'a Condition> {
    let mut found = Vec::new();
    for part in parts {
        let ranges = filter
            .conditions
            .iter()
            .filter(|condition| condition.range.as_ref().is_some_and(|range| range.column == part.column));
        let goes_on = ranges.clone().any(|condition| condition.range.as_ref().is_some_and(|range| range.equality));
        found.extend(ranges);
        if !goes_on {
            break;
        }
    }
    found
}

/// Ruling out a scan costs a look-up for each entry, so it is done only where the statistics could tempt the planner.
fn no_scan(dialect: &dyn Dialect, table: &Table, index: &Index) -> String {
    if table.estimated_rows < COUNT_STEP { dialect.forbid_scan(table, index, "") } else { String::new() }
}

impl Walk {
    fn along(dialect: &dyn Dialect, table: &Table, index: &Index, key: &Index, filter: &Filter) -> Self {
        let conditions = narrowing(&index.parts, filter);
        let never_null = |name: &str| {
            table.column(name).is_some_and(|column| !column.nullable)
                || conditions.iter().any(|condition| condition.range.as_ref().is_some_and(|range| range.column == name))
        };
        let distinct = index.unique && index.parts.iter().all(|part| never_null(&part.column));
        let tie_break =
            key.parts.iter().filter(|part| !distinct && !index.parts.iter().any(|own| own.column == part.column));
        let parts = index.parts.iter().chain(tie_break);
        let order =
            parts.filter_map(|part| Some((dialect.in_index_order(table.column(&part.column)?), part.descending)));
        let order: Vec<(Field, bool)> = order.collect();
        let is_uniform =
            |(field, descending): &&(Field, bool)| never_null(&field.column.name) && *descending == order[0].1;
        Self {
            index: index.clone(),
            uniform: order.iter().take_while(is_uniform).count(),
            order,
            exact: conditions.len() == filter.conditions.len(),
            narrowing: joined(conditions.into_iter()),
            bounds: None,
            start: None,
            entries: table.estimated_rows,
            skip: None,
            leads: None,
        }
    }

    pub fn is_narrowed(&self) -> bool {
        !self.narrowing.is_empty()
    }

    pub fn skips(&self) -> bool {
        self.skip.is_some()
    }

    /// Whether a position in `other` means the same here.
    pub fn is_ordered_like(&self, other: &Self) -> bool {
        self.order == other.order
    }

    /// Text that is the same for walks whose positions mean the same.
    pub fn order_text(&self) -> String {
        let part = |(field, descending): &(Field, bool)| {
            let column = &field.column;
            format!("{} {} {:?} {descending};", column.name, column.declared, column.collation)
        };
        self.order.iter().map(part).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.order.iter().map(|(field, _)| field)
    }

    /// Positions after `position`, or else up to and including it. It is spelled out with ORs, because
    /// servers use an index poorly for `(a, b) > (x, y)`.
    fn beyond(&self, dialect: &dyn Dialect, position: &Row, after: bool) -> String {
        let (mut equal_so_far, mut ways) = (String::new(), Vec::new());
        for ((field, descending), value) in self.order.iter().zip(position.cells()) {
            let column = dialect.quote(&field.column.name);
            let (upwards, operator) = if after != *descending { (true, ">") } else { (false, "<") };
            let toward_nulls = upwards == dialect.nulls_sort_last();
            let past = match value {
                Some(value) if toward_nulls && field.column.nullable => {
                    format!("({} OR {column} IS NULL)", dialect.compare(&column, field, operator, value))
                }
                Some(value) => dialect.compare(&column, field, operator, value),
                None if toward_nulls => "1 = 0".to_owned(),
                None => format!("{column} IS NOT NULL"),
            };
            ways.push(format!("({equal_so_far}{past})"));
            equal_so_far +=
                &value.map_or(format!("{column} IS NULL"), |value| dialect.compare(&column, field, "=", value));
            equal_so_far += " AND ";
        }
        if !after {
            ways.push(self.ties_with(dialect, position));
        }
        // SQLite seeks only by a plain bound on the first column.
        let seek = match (&self.order[..], position.cell(0)) {
            ([(first, descending), ..], Some(value))
                if dialect.seeks_by_plain_bounds()
                    && (after != *descending || !first.column.nullable || self.is_narrowed()) =>
            {
                let operator = if after != *descending { ">=" } else { "<=" };
                format!("{} AND ", dialect.compare(&dialect.quote(&first.column.name), first, operator, value))
            }
            _ => String::new(),
        };
        format!("{seek}({})", ways.join(" OR "))
    }

    fn ties_with(&self, dialect: &dyn Dialect, position: &Row) -> String {
        let equal = |(field, value): (&Field, Option<&[u8]>)| {
            let column = dialect.quote(&field.column.name);
            value.map_or(format!("{column} IS NULL"), |value| dialect.compare(&column, field, "=", value))
        };
        format!("({})", Vec::from_iter(self.fields().zip(position.cells()).map(equal)).join(" AND "))
    }

    /// The same bounds as rows, where the planner seeks by those. What both ends share becomes an equality, since a
    /// seek starts no deeper in the index than the filter's own equalities reach.
    fn row_bounds(&self, dialect: &dyn Dialect, after: Option<&Row>, until: Option<&Row>) -> Vec<String> {
        let [low, high] = [after, until].map(|position| {
            let cells = position.into_iter().flat_map(|position| position.cells().map_while(|cell| cell));
            self.fields().zip(cells).take(self.uniform).collect::<Vec<_>>()
        });
        let shared = low.iter().zip(&high).take_while(|(low, high)| low.1 == high.1).count();
        let (from, to) =
            if self.order.first().is_some_and(|(_, descending)| *descending) { ("<=", ">=") } else { (">=", "<=") };
        let parts = [(&low[..shared], "="), (&low[shared..], from), (&high[shared..], to)];
        let bounds = parts.into_iter().filter(|(values, _)| !values.is_empty());
        bounds.filter_map(|(values, operator)| dialect.compare_rows(values, operator)).collect()
    }

    fn whole(&self) -> Stretch<'_> {
        Stretch { condition: &self.narrowing, ..Stretch::default() }
    }

    /// The same walk, in the order of the index's own columns alone.
    fn without_tie_break(&self) -> Self {
        Self { order: self.order[..self.index.parts.len()].to_vec(), ..self.clone() }
    }

    /// `FROM … WHERE … ORDER BY …` for one stretch of the walk.
    fn clauses(&self, dialect: &dyn Dialect, table: &Table, stretch: Stretch<'_>) -> String {
        let Stretch { condition, after, until, backwards } = stretch;
        let bounds = [
            after.map(|after| self.beyond(dialect, after, true)),
            until.map(|until| self.beyond(dialect, until, false)),
        ];
        let condition = if condition.is_empty() { "1 = 1" } else { condition };
        let all = bounds.into_iter().flatten().chain(self.row_bounds(dialect, after, until));
        let conditions: Vec<String> = all.chain(self.leads.clone()).chain([condition.to_owned()]).collect();
        let from = dialect.table(&table.name);
        // Qualified, so that a name never means an expression in the select list.
        let sort = |(field, descending): &(Field, bool)| {
            let direction = if *descending != backwards { " DESC" } else { "" };
            format!("{from}.{}{direction}", dialect.quote(&field.column.name))
        };
        let order = self.order.iter().map(sort).collect::<Vec<_>>().join(", ");
        let conditions = conditions.join(" AND ") + &table.scope(dialect, "") + &no_scan(dialect, table, &self.index);
        format!("FROM {from} {} WHERE {conditions} ORDER BY {order}", dialect.using(&self.index))
    }
}

impl Db {
    /// Picks the index, and reads the bounds from its two ends.
    pub async fn plan_walk(&mut self, table: &Table, key: &Index, filter: &Filter) -> DbResult<Walk> {
        let dialect = self.engine.dialect();
        let mut walk =
            Walk { narrowing: String::new(), exact: false, ..Walk::along(&*dialect, table, key, key, filter) };
        for index in
            table.indexes.iter().filter(|index| *index == key || index.parts.iter().all(|part| part.prefix.is_none()))
        {
            let mut candidate = Walk::along(&*dialect, table, index, key, filter);
            if !candidate.is_narrowed() {
                continue;
            }
            let range = candidate.narrowing.clone() + &table.scope(&*dialect, "") + &no_scan(&*dialect, table, index);
            let Some(entries) = self.engine.range_size(&table.name, index, &range).await? else {
                continue;
            };
            candidate.entries = entries;
            if !walk.is_narrowed()
                || (!candidate.exact, entries, candidate.order.len()) < (!walk.exact, walk.entries, walk.order.len())
            {
                walk = candidate;
            }
        }
        if !walk.is_narrowed()
            && let Some(skipping) = self.skipping_walk(table, key, filter).await?
        {
            walk = skipping;
        }
        if let Some(first) = self.position(table, &walk, walk.whole(), 0).await? {
            let last = self.position(table, &walk, Stretch { backwards: true, ..walk.whole() }, 0).await?;
            walk.bounds = last.map(|last| (first, last));
        }
        if walk.bounds.is_none() {
            walk.entries = 0;
        }
        Ok(walk)
    }

    /// A walk along an index such as `(item, clock)`, for a filter on `clock`.
    async fn skipping_walk(&mut self, table: &Table, key: &Index, filter: &Filter) -> DbResult<Option<Walk>> {
        let dialect = self.engine.dialect();
        for index in table.indexes.iter().filter(|index| index.parts.iter().all(|part| part.prefix.is_none())) {
            let conditions = narrowing(index.parts.get(1..).unwrap_or_default(), filter);
            let walk = Walk::along(&*dialect, table, index, key, filter);
            let Some((lead, _)) = walk.order.first() else { continue };
            if conditions.is_empty() || walk.is_narrowed() || lead.column.nullable || !dialect.can_list(lead) {
                continue;
            }
            let list = select_list(&*dialect, "", [lead]);
            let start = walk.without_tie_break().clauses(&*dialect, table, Stretch::default());
            let mut sample: Vec<Row> = Vec::new();
            let mut keep = |cells: &[Option<&[u8]>]| sample.push(decode(&*dialect, [lead], cells));
            self.engine.run(format!("SELECT {list} {start} LIMIT {SKIP_SAMPLE}"), &mut keep).await?;
            if sample.len() == SKIP_SAMPLE && sample.chunk_by(|a, b| a == b).count() <= MOST_LEADS_IN_SAMPLE {
                let exact = conditions.len() == filter.conditions.len();
                return Ok(Some(Walk {
                    skip: Some(Skip { narrowing: joined(conditions.into_iter()), exact }),
                    ..walk
                }));
            }
        }
        Ok(None)
    }

    /// The part of a skipping walk that has the next leading values, as a walk that the index narrows. Its `entries`
    /// count those that it passes over too.
    pub async fn section(&mut self, table: &Table, walk: &Walk, after: Option<&Row>) -> DbResult<Option<Walk>> {
        let (Some(skip), Some((_, last))) = (&walk.skip, &walk.bounds) else { return Ok(None) };
        let dialect = self.engine.dialect();
        let (lead, descending) = &walk.order[0];
        let column = dialect.quote(&lead.column.name);
        let compared = |operator: &str, position: &Row| {
            dialect.compare(&column, lead, operator, position.cell(0).unwrap_or_default())
        };
        let mut starts: Vec<Row> = Vec::new();
        while starts.len() < LEADS_IN_SECTION {
            let past = starts.last().map(|start| compared(if *descending { "<" } else { ">" }, start));
            let after = if past.is_none() { after } else { None };
            let rest =
                Stretch { condition: past.as_deref().unwrap_or_default(), after, until: Some(last), backwards: false };
            let Some(start) = self.position(table, walk, rest, 0).await? else { break };
            starts.push(start);
        }
        let Some((first, last_start)) = starts.first().zip(starts.last()) else { return Ok(None) };
        let condition = &compared("=", last_start);
        let last_group = Stretch { condition, after: Some(last_start), until: Some(last), backwards: true };
        let end = self.position(table, walk, last_group, 0).await?.unwrap_or_else(|| last_start.clone());
        let values = Vec::from_iter(starts.iter().map(|start| start.cell(0).unwrap_or_default()));
        let leads = super::conditions::one_of(&*dialect, &column, lead, &values);
        let entries =
            self.engine.range_size(&table.name, &walk.index, &(leads.clone() + &table.scope(&*dialect, ""))).await?;
        Ok(Some(Walk {
            narrowing: skip.narrowing.clone(),
            exact: skip.exact,
            bounds: Some((first.clone(), end)),
            entries: entries.unwrap_or(0),
            skip: None,
            leads: Some(leads),
            ..walk.clone()
        }))
    }

    /// Improves on the server's estimate, which can be off by half, by counting for as long as that is cheap.
    pub async fn count_entries(&mut self, table: &Table, walk: &mut Walk) -> DbResult<()> {
        let is_worth_it = walk.is_narrowed() || table.shard.is_some() || walk.entries < COUNT_STEP;
        let is_worth_it = is_worth_it && !walk.skips();
        let (Some((_, last)), true) = (walk.bounds.clone(), is_worth_it) else {
            return Ok(());
        };
        let started = Instant::now();
        let mut counted = 0;
        let mut after = walk.start.clone();
        while started.elapsed() < COUNT_BUDGET {
            // A step that is expected to be the last is only counted, and so read once.
            let expects_more = walk.entries.max(counted * 2) >= counted + COUNT_STEP;
            if expects_more && let Some(fence) = self.fence(table, walk, after.as_ref(), COUNT_STEP).await? {
                counted += COUNT_STEP;
                after = Some(fence);
                continue;
            }
            let rest = Stretch { after: after.as_ref(), until: Some(&last), ..walk.whole() };
            let (rest, _) = self.first_of(table, walk, rest, COUNT_STEP).await?;
            let sql = format!("SELECT count(*) FROM (SELECT 1 AS one {rest} LIMIT {COUNT_STEP}) AS rest");
            let count: u64 = self.texts(sql).await?.concat().concat().parse().unwrap_or(0);
            walk.entries = counted + count;
            if count < COUNT_STEP {
                return Ok(());
            }
        }
        walk.entries = walk.entries.max(counted);
        Ok(())
    }

    async fn entry_at<'f>(
        &mut self,
        fields: impl Iterator<Item = &'f Field>,
        clauses: String,
        skip: u64,
    ) -> DbResult<Option<Row>> {
        let (dialect, fields, mut entry) = (self.engine.dialect(), Vec::from_iter(fields), None);
        let sql =
            format!("SELECT {} {clauses} LIMIT 1 OFFSET {skip}", select_list(&*dialect, "", fields.iter().copied()));
        self.engine.run(sql, &mut |cells| entry = Some(decode(&*dialect, fields.iter().copied(), cells))).await?;
        Ok(entry)
    }

    /// The clauses for the first `most` entries of a stretch. Where the server would sort all of it for them, it is cut
    /// short first, which the second value says. Rows can go meanwhile, so fewer entries then do not mean that it has ended.
    async fn first_of(
        &mut self,
        table: &Table,
        walk: &Walk,
        stretch: Stretch<'_>,
        most: u64,
    ) -> DbResult<(String, bool)> {
        let dialect = self.engine.dialect();
        if !table.sorts_whole_ranges || walk.order.len() == walk.index.parts.len() {
            return Ok((walk.clauses(&*dialect, table, stretch), false));
        }
        // The bounds need the whole position.
        let ends = [(stretch.after, true), (stretch.until, false)];
        let bounds = ends.into_iter().filter_map(|(end, after)| Some(walk.beyond(&*dialect, end?, after)));
        let own = Some(stretch.condition.to_owned()).filter(|condition| !condition.is_empty());
        let mut conditions = Vec::from_iter(bounds.chain(own));
        let (by_index, within) = (walk.without_tie_break(), conditions.join(" AND "));
        let unbounded = Stretch { backwards: stretch.backwards, ..Stretch::default() };
        let clauses = by_index.clauses(&*dialect, table, Stretch { condition: &within, ..unbounded });
        let cut = self.entry_at(by_index.fields(), clauses, most + most / 8).await?;
        conditions.extend(cut.iter().map(|cut| {
            let up_to = by_index.beyond(&*dialect, cut, false);
            let ties = by_index.ties_with(&*dialect, cut);
            if stretch.backwards { format!("({} OR {ties})", by_index.beyond(&*dialect, cut, true)) } else { up_to }
        }));
        Ok((
            walk.clauses(&*dialect, table, Stretch { condition: &conditions.join(" AND "), ..unbounded }),
            cut.is_some(),
        ))
    }

    async fn position(&mut self, table: &Table, walk: &Walk, stretch: Stretch<'_>, skip: u64) -> DbResult<Option<Row>> {
        loop {
            let (clauses, is_cut) = self.first_of(table, walk, stretch, skip + 1).await?;
            match self.entry_at(walk.fields(), clauses, skip).await? {
                None if is_cut => {}
                position => return Ok(position),
            }
        }
    }

    /// The position `entries` further on, or `None` when the walk ends sooner.
    pub async fn fence(
        &mut self,
        table: &Table,
        walk: &Walk,
        after: Option<&Row>,
        entries: u64,
    ) -> DbResult<Option<Row>> {
        let last = walk.bounds.as_ref().map(|(_, last)| last);
        self.position(table, walk, Stretch { after, until: last, ..walk.whole() }, entries - 1).await
    }

    /// The next due rows in a stretch, without locks: at most `most.0` rows and about `most.1` bytes.
    pub async fn scan(
        &mut self,
        layout: &Layout,
        filter: &Filter,
        walk: &Walk,
        (after, until): (Option<&Row>, &Row),
        most: (usize, usize),
    ) -> DbResult<Scan> {
        if !layout.is_distributed() || layout.is_keyless() {
            return self.scan_values(layout, filter, walk, (after, until), most).await;
        }
        // Every shard gives as many rows as are asked for in all, so it is asked only for their keys.
        let keys_only = layout.keys_only();
        let found = self.scan_values(&keys_only, filter, walk, (after, until), most).await?;
        let rows = self.fetch(layout, &Vec::from_iter(&found.rows), Lock::None, Some(filter)).await?;
        let mut due: HashMap<Row, Row> =
            rows.into_iter().filter(|(matches, _)| *matches).map(|(_, row)| (layout.key_of(&row), row)).collect();
        Ok(Scan { rows: found.rows.iter().filter_map(|key| due.remove(key)).collect(), ..found })
    }

    async fn scan_values(
        &mut self,
        layout: &Layout,
        filter: &Filter,
        walk: &Walk,
        (after, until): (Option<&Row>, &Row),
        most: (usize, usize),
    ) -> DbResult<Scan> {
        let dialect = self.engine.dialect();
        // A position is read from the row's own values where it can be. Its first part is sent anyway unless the row
        // starts with a number: the driver takes a row that starts with a 16 MiB value for the end of the result.
        let starts_short = layout.fields[0].column.kind == Kind::Integer;
        let is_further = |(nth, field): &(usize, &Field)| *nth == 0 && !starts_short || !layout.fields.contains(field);
        let further = Vec::from_iter(walk.fields().enumerate().filter(is_further).map(|(_, field)| field));
        let selected = Vec::from_iter(further.iter().copied().chain(&layout.fields));
        let places = Vec::from_iter(walk.fields().filter_map(|field| selected.iter().position(|own| *own == field)));
        let list = select_list(&*dialect, "", selected);
        let stretch = Stretch { condition: &filter.sql, after, until: Some(until), backwards: false };
        loop {
            // Any other walk is fenced.
            let (clauses, is_cut) = match walk.exact {
                true => self.first_of(&layout.table, walk, stretch, most.0 as u64).await?,
                false => (walk.clauses(&*dialect, &layout.table, stretch), false),
            };
            let mut scan = Scan { rows: Vec::new(), resume: None };
            let mut bytes = 0;
            let mut keep = |cells: &[Option<&[u8]>]| {
                // The rest of a result must still be read off the wire.
                if scan.resume.is_some() {
                    return;
                }
                let row = decode(&*dialect, &layout.fields, &cells[further.len()..]);
                bytes += row.bytes().len();
                scan.rows.push(row);
                if scan.rows.len() >= most.0 || bytes >= most.1 {
                    let position = Vec::from_iter(places.iter().map(|place| cells[*place]));
                    scan.resume = Some(decode(&*dialect, walk.fields(), &position));
                }
            };
            self.engine.run(format!("SELECT {list} {clauses} LIMIT {}", most.0), &mut keep).await?;
            if self.blurs_instants_of(layout) {
                let rows = self
                    .read_again_in_utc(layout, scan.rows.drain(..).map(|row| ((), row)).collect(), Lock::None)
                    .await?;
                scan.rows.extend(rows.into_iter().map(|((), row)| row));
            }
            if scan.resume.is_some() || !is_cut {
                return Ok(scan);
            }
        }
    }
}
