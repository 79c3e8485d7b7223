//! `restore --copy-to`: copies archived rows into a new table beside production's, and leaves the archive whole.

use anyhow::{Context, Result};

use super::export::{Extract, RowSink};
use super::tables::connect;
use crate::archive::Request;
use crate::archive::plan::{Plan, survey};
use crate::archive::throttle::strain;
use crate::db::{Db, Row, Table, TableName};
use crate::files::StoredTable;
use crate::model::{Address, Direction, refuse};
use crate::work::Work;

struct Unused;

impl RowSink for Unused {
    async fn take(&mut self, _: &StoredTable, _: Option<&Table>, _: &[&Row]) -> Result<()> {
        Ok(())
    }
}

struct SideTable<'a> {
    work: &'a Work,
    request: &'a Request,
    db: Db,
    table: Table,
}

impl RowSink for SideTable<'_> {
    async fn take(&mut self, part: &StoredTable, _: Option<&Table>, rows: &[&Row]) -> Result<()> {
        let (work, limits) = (self.work, self.work.limits(&self.request.options));
        while work.stop().is_none() && (work.is_paused() || strain(&mut self.db, &limits).await?.is_some()) {
            self.db.ping().await?;
            tokio::time::sleep(crate::work::PAUSE_POLL).await;
        }
        anyhow::ensure!(work.stop().is_none(), "it was stopped, and {} has only some of the rows", self.table.name);
        let layout = part.layout(&self.table, &[], None)?;
        self.db.check_fit(&self.table, &layout.fields, &Vec::from_iter(rows.iter().copied().cloned())).await?;
        self.db.begin().await?;
        self.db.insert(&layout, rows).await?;
        self.db.commit().await?;
        work.meter.counters().moved += rows.len() as u64;
        Ok(())
    }
}

/// The side table's name, the rows, and the statements that create the table.
async fn prepare<'r>(db: &mut Db, request: &'r Request, side: &str) -> Result<(TableName, Extract<'r>, Vec<String>)> {
    let dest = request.archive.as_ref().context("it has no dest")?;
    let root = survey::production_members(db, request).await?.remove(0).production;
    let name = TableName::parse(side, Some(&root.name.database)).context("the table has no name")?;
    if db.engine.describe(&name).await?.is_some() {
        refuse!("{name} exists; copy_to names a table that is yet to be created");
    }
    let archive = survey::archive_name(request, &root.name, &root.name).to_string();
    let source = dest.is_files().then_some(&request.production);
    let mut extract = Extract::open(dest, source, &archive, request.selection.filter.as_deref()).await?;
    let columns = extract.shapes.iter().flat_map(|shape| &shape.columns);
    let dialect = db.engine.dialect();
    if let Some(cause) = columns.clone().find_map(|then| then.misreading(&*dialect, &[], root.column(&then.name)?)) {
        refuse!("{cause}; take the rows with `export`");
    }
    let lacking = std::collections::BTreeSet::from_iter(
        columns.filter(|own| root.column(&own.name).is_none()).map(|own| own.name.clone()),
    );
    extract
        .warnings
        .extend(lacking.into_iter().map(|column| format!("{column} is not in {}, and is not copied", root.name)));
    // An archive can have a key several times, and rows from before a column was added.
    let mut plain = Table { indexes: Vec::new(), distribution: None, ..root };
    plain.columns.iter_mut().for_each(|column| column.nullable = true);
    let ddl = db.engine.archive_ddl(&plain, &[], &name, None).await?;
    Ok((name, extract, ddl))
}

pub async fn plan_side_table(request: &Request, side: &str) -> Result<Plan> {
    let (name, extract, ddl) = prepare(&mut connect(&request.production, "plan").await?, request, side).await?;
    Ok(Plan {
        action: Direction::Copy,
        table: name.table.clone(),
        source: format!("{} in {}", request.table, request.archive.as_ref().map(Address::name).unwrap_or_default()),
        dest: Some(format!("{name} on {}", request.production.name())),
        filter: request.selection.filter.clone(),
        warnings: extract.warnings.clone(),
        estimated_rows: extract.pour_into(&mut Unused).await?,
        ddl,
        ..Plan::default()
    })
}

pub async fn copy_to_side_table(work: &Work, request: &Request, side: &str) -> Result<()> {
    let mut db = connect(&request.production, &work.label).await?;
    let (name, extract, ddl) = prepare(&mut db, request, side).await?;
    extract.warnings.iter().for_each(|warning| work.warn(warning));
    for statement in ddl {
        db.engine.change_schema(statement).await?;
    }
    let table = db.engine.describe(&name).await?.with_context(|| format!("{name} is gone"))?;
    extract.pour_into(&mut SideTable { work, request, db, table }).await.map(drop)
}
