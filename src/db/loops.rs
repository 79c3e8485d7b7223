//! Tables whose foreign keys form a loop, so that no order of tables suits all their rows.

use foldhash::HashMap;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use serde::{Deserialize, Serialize};

use super::{
    Db, DbError, DbResult, Failure, ForeignKey, Key, Layout, Link, Lock, Row, from_clause, key_conditions, linked_by,
};

/// A back link, by the places of its tables in a move and of its columns in their rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    pub table: usize,
    pub columns: Vec<usize>,
    pub target: usize,
    pub target_columns: Vec<usize>,
}

/// Each with its own table's ordinal.
pub fn back_links(layouts: &[Layout]) -> Vec<(usize, &Link)> {
    layouts.iter().enumerate().flat_map(|(table, own)| own.back_links.iter().map(move |link| (table, link))).collect()
}

pub fn has_loops(layouts: &[Layout]) -> bool {
    layouts.iter().any(|layout| !layout.back_links.is_empty())
}

/// `None` with a NULL, which points nowhere.
fn values(row: &Row, columns: &[usize]) -> Option<Row> {
    let cells: Option<Vec<&[u8]>> = columns.iter().map(|ordinal| row.cell(*ordinal)).collect();
    Some(Row::from_cells(cells?.into_iter().map(Some)))
}

/// How some families point at each other. It goes by bytes, so it can miss what a collation matches, and only ever
/// suggests an order.
pub struct Pointing {
    /// Families that must be inserted together, each such group after those that it points at.
    pub groups: Vec<Vec<usize>>,
    /// For each family, the others that it points at.
    pub targets: Vec<Vec<usize>>,
    /// The values that no family has: the family that points at them, by which pointer.
    pub outside: Vec<(usize, usize, Row)>,
}

impl Pointing {
    /// Each of `rows` has its family's ordinal and its table's.
    pub fn among<'r>(
        pointers: &[Pointer],
        families: usize,
        rows: impl Iterator<Item = (usize, usize, &'r Row)> + Clone,
    ) -> Self {
        let (mut targets, mut outside) = (vec![Vec::new(); families], Vec::new());
        for (ordinal, pointer) in pointers.iter().enumerate() {
            let values_in = |wanted: usize, columns: Vec<usize>| {
                let own = rows.clone().filter(move |(_, table, _)| *table == wanted);
                own.filter_map(move |(family, _, row)| Some((values(row, &columns)?, family)))
            };
            let owners: HashMap<Row, usize> = values_in(pointer.target, pointer.target_columns.clone()).collect();
            for (value, family) in values_in(pointer.table, pointer.columns.clone()) {
                match owners.get(&value) {
                    Some(owner) => targets[family].push(*owner),
                    None => outside.push((family, ordinal, value)),
                }
            }
        }
        let mut graph = DiGraph::<(), ()>::new();
        let nodes = Vec::from_iter((0..families).map(|_| graph.add_node(())));
        for (node, own) in nodes.iter().zip(&targets) {
            own.iter().for_each(|target| _ = graph.add_edge(*node, nodes[*target], ()));
        }
        let groups = kosaraju_scc(&graph).into_iter().map(|group| group.into_iter().map(NodeIndex::index).collect());
        Self { groups: groups.collect(), targets, outside }
    }
}

impl Pointer {
    pub fn all_of(layouts: &[Layout]) -> Vec<Self> {
        let pointer = |table: usize, link: &Link| {
            let columns = layouts[table].ordinals(&link.columns)?;
            let target_columns = layouts[link.parent].ordinals(&link.parent_columns)?;
            Some(Self { table, columns, target: link.parent, target_columns })
        };
        back_links(layouts).into_iter().filter_map(|(table, link)| pointer(table, link)).collect()
    }

    pub fn link(&self, layouts: &[Layout]) -> Link {
        let names = |table: usize, columns: &[usize]| {
            columns.iter().map(|ordinal| layouts[table].fields[*ordinal].column.name.clone()).collect()
        };
        let parent_columns = names(self.target, &self.target_columns);
        Link { parent: self.target, columns: names(self.table, &self.columns), parent_columns }
    }
}

impl Db {
    /// Inside a transaction: writes the rows of all tables, and only then checks their foreign keys.
    pub async fn insert_together(&mut self, tables: &[(&Layout, Vec<&Row>)]) -> DbResult<()> {
        self.engine.insert_together(tables).await?;
        if !self.engine.dialect().always_follows_foreign_keys() {
            for (layout, rows) in tables.iter().filter(|(_, rows)| !rows.is_empty()) {
                self.check_foreign_keys(layout, &Vec::from_iter(rows.iter().map(|row| layout.key_of(row)))).await?;
            }
        }
        Ok(())
    }

    /// Does what the server would have done for each row, and like it keeps the parents locked.
    async fn check_foreign_keys(&mut self, layout: &Layout, keys: &[Key]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let lock = dialect.lock(Lock::Shared).trim_end_matches(" NOWAIT");
        for ForeignKey { columns, parent, parent_columns, .. } in self.engine.foreign_keys_of(layout.name()).await? {
            let points: String =
                columns.iter().map(|name| format!(" AND c.{} IS NOT NULL", dialect.quote(name))).collect();
            let equal = linked_by(&*dialect, &columns, &parent_columns);
            let dangles = format!("(SELECT 1 FROM {} p WHERE {equal} LIMIT 1{lock}) IS NULL", dialect.table(&parent));
            let from = from_clause(&*dialect, layout, "c");
            for condition in key_conditions(&*dialect, layout, "c.", keys) {
                if !self
                    .texts(format!("SELECT 1 FROM {from} WHERE {condition}{points} AND {dangles} LIMIT 1"))
                    .await?
                    .is_empty()
                {
                    let cause = format!("its foreign key ({}) points at a row that {parent} lacks", columns.join(", "));
                    return Err(DbError::new(Failure::Data, cause));
                }
            }
        }
        Ok(())
    }

    /// Deletes from all tables in one statement, for a server that checks foreign keys at the end of each.
    pub async fn delete_together(&mut self, layouts: &[Layout], keys: &[Vec<&Key>]) -> DbResult<u64> {
        let (mut steps, mut counts) = (Vec::new(), Vec::new());
        for (layout, keys) in layouts.iter().zip(keys) {
            for statement in self.deletes(layout, keys).await? {
                counts.push(format!("(SELECT count(*) FROM d{})", steps.len()));
                steps.push(format!("d{} AS ({statement} RETURNING 1)", steps.len()));
            }
        }
        if steps.is_empty() {
            return Ok(0);
        }
        let sql = format!("WITH {} SELECT {}", steps.join(", "), counts.join(" + "));
        Ok(self.texts(sql).await?.concat().concat().parse().unwrap_or(0))
    }
}
