//! Chooses the index that stands for a key in a root table that has none.

use anyhow::Result;

use super::member::Member;
use crate::archive::Request;
use crate::db::{Db, Index, Table};
use crate::model::refuse;

/// A batch can then be about as small as it likes.
const FEW_TIES: usize = 100;

/// The columns of production's index that tells the rows of `sampled` apart best, and that table has too.
pub async fn choose_index(
    db: &mut Db,
    request: &Request,
    production: &Table,
    sampled: &Table,
) -> Result<Option<Vec<String>>> {
    let is_usable = |index: &&Index| {
        index.parts.iter().all(|part| part.prefix.is_none()) && sampled.index_starting_with(&index.columns()).is_some()
    };
    let mut candidates = Vec::from_iter(production.indexes.iter().filter(is_usable).map(Index::columns));
    if candidates.len() < 2 {
        return Ok(candidates.pop());
    }
    let age = request.selection.age.as_ref().and_then(|(name, _)| production.column(name));
    let mut ranked = Vec::new();
    for columns in candidates {
        let (rows, entries) = db.sample_ties(sampled, &columns).await?;
        let place = columns.iter().position(|name| age.is_some_and(|age| age.name == *name));
        let has_few_ties = entries * FEW_TIES >= rows;
        ranked.push((
            has_few_ties,
            place.filter(|_| has_few_ties).map(std::cmp::Reverse),
            entries,
            columns.len(),
            columns,
        ));
    }
    Ok(ranked.into_iter().max().map(|(.., columns)| columns))
}

pub async fn add_index(db: &mut Db, request: &Request, root: &mut Member) -> Result<()> {
    let table = &root.production;
    let Some(columns) = choose_index(db, request, table, table).await? else {
        let age = request.selection.age.as_ref().and_then(|(name, _)| table.column(name));
        let column = age.or(table.columns.iter().find(|column| column.is_date())).or(table.columns.first());
        let columns = Vec::from_iter(column.map(|column| column.name.clone()));
        let dialect = db.engine.dialect();
        let remedy = match table.partitions.first() {
            Some(part) => format!("index each table below it, as by {}", dialect.add_index(part, &columns, false)),
            None => format!("run {}", dialect.add_index(&table.name, &columns, false)),
        };
        refuse!("{} has no key and no index, so each batch would read all of it; {remedy}", table.name);
    };
    root.key = columns;
    Ok(())
}
