//! Dropping the tables of periods that are past an age.

use anyhow::{Context, Result, bail};
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::Serialize;

use super::file_ages::on_other_parent;
use super::tables::{entry_on, minimum_ages_on, refuse_if_in_use, refuse_replica};
use crate::archive::plan::legal_hold;
use crate::archive::plan::{add_age, records, shape_of};
use crate::archive::{gates, ledger};
use crate::db::{Cutoff, Db, Filter, Table, TableName};
use crate::model::{Address, Age, LedgerAction, LedgerEntry, MinimumAges, Period};
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ExpiringTable {
    pub table: String,
    /// The first day after its period.
    pub ends: Date,
    /// By the server's statistics.
    pub rows: u64,
    #[serde(skip)]
    pub(super) name: TableName,
    /// The first of its family, which goes whole.
    #[serde(skip)]
    pub(super) root: TableName,
}

fn base_of(name: &TableName) -> TableName {
    Period::of_table(&name.table).map_or_else(|| name.clone(), |(base, _)| name.beside(base))
}

/// Whether a child table also has rows that left alone, or with a table outside `family`.
async fn has_other_rows(db: &mut Db, child: &TableName, family: &[Table]) -> Result<bool> {
    let has_left_alone = shape_of(db, child).await?.is_some_and(|shape| shape.dated_by.is_some());
    Ok(has_left_alone || parent_outside(db, child, family).await?.is_some())
}

/// A table of the same period, outside `family`, whose rows' children the table has.
async fn parent_outside(db: &mut Db, child: &TableName, family: &[Table]) -> Result<Option<TableName>> {
    let period = |table: &str| Period::of_table(table).map(|(_, period)| period);
    for other in db.engine.table_names(Some(&child.database)).await? {
        let name = child.beside(&other.table);
        if period(&name.table) == period(&child.table)
            && !family.iter().any(|own| own.name == name)
            && shape_of(db, &name).await?.is_some_and(|shape| shape.children.iter().any(|own| own.archive == *child))
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The table, and those that hold only its rows' children.
async fn family_of(db: &mut Db, table: Table, warnings: &mut Vec<String>) -> Result<Vec<Table>> {
    let mut family = vec![table];
    let mut ordinal = 0;
    while let Some(name) = family.get(ordinal).map(|table| table.name.clone()) {
        for child in shape_of(db, &name).await?.unwrap_or_default().children {
            let child = records::noted_table(db, &child.archive).await?.filter(Table::is_for_its_period);
            family.extend(child.filter(|child| !family.iter().any(|known| known.name == child.name)));
        }
        ordinal += 1;
    }
    // Parents come first, so the children of a table that stays do too.
    let mut ordinal = 1;
    while let Some(child) = family.get(ordinal).map(|table| table.name.clone()) {
        if has_other_rows(db, &child, &family).await? {
            warnings.push(format!("{child} is kept, since it has rows that were not archived with {}", family[0].name));
            family.remove(ordinal);
        } else {
            ordinal += 1;
        }
    }
    Ok(family)
}

/// The column that the table is filed by, if a row is not dated before `day` by it. Someone else has put that row there.
async fn date_of_stray_row(db: &mut Db, table: &Table, day: Date) -> Result<Option<String>> {
    let records::Shape { dated_by, date_format, .. } = shape_of(db, &table.name).await?.unwrap_or_default();
    let column = dated_by.and_then(|name| table.column(&name));
    let Some(column) = column.filter(|column| column.is_date() || date_format.is_some()) else {
        return Ok(None);
    };
    // No zone is a day ahead.
    let next = day.tomorrow()?.to_datetime(Time::midnight());
    let cutoff = Cutoff {
        local: next.strftime("%F %T").to_string(),
        zone: "UTC".to_owned(),
        unix: TimeZone::UTC.to_timestamp(next)?.as_second(),
    };
    let mut old_enough = Filter::default();
    db.add_age(&mut old_enough, column, date_format, &cutoff);
    Ok(db.has_row_outside(table, &old_enough).await?.then(|| column.name.clone()))
}

/// The minimum age that a row of the table is still under.
async fn protection(db: &mut Db, table: &Table, ages: &MinimumAges) -> Result<Option<String>> {
    for rule in minimum_ages_on(db, table, ages).await? {
        let floor = records::cutoff_in(db, table, rule.age).await?;
        // The period says nothing here: runs may have gone by different columns.
        let mut old_enough = Filter::default();
        let added = add_age(db, table, &mut old_enough, &rule.column, rule.column_format, &floor).await;
        added.with_context(|| {
            format!("{rule}, cannot be kept; if that column was renamed, rename it in the archive too")
        })?;
        if db.has_row_outside(table, &old_enough).await? {
            return Ok(Some(rule.to_string()));
        }
    }
    Ok(None)
}

/// The tables of `base` whose whole period is before `day`, with their children, and why any such table stays.
pub async fn preview_table_expiry(
    db: &mut Db,
    address: &Address,
    base: &TableName,
    day: Date,
    by_column: Option<(&str, Age)>,
    ages: &MinimumAges,
) -> Result<(Vec<ExpiringTable>, Vec<String>)> {
    let tables = db.period_tables(base).await?;
    let (mut expiring, mut warnings) = (Vec::new(), Vec::new());
    if tables.is_empty() {
        bail!("{} has no table of a month or year for {base}", db.server().name);
    }
    let neighbours = records::Neighbours::beside(db, base).await?;
    'periods: for (period, table) in tables.into_iter().filter(|(period, _)| period.end() <= day) {
        refuse_replica(db, address, &table).await?;
        if let Some((column, age)) = by_column {
            let (mut old_enough, cutoff) = (Filter::default(), records::cutoff_in(db, &table, age).await?);
            add_age(db, &table, &mut old_enough, column, None, &cutoff).await?;
            if db.has_row_outside(&table, &old_enough).await? {
                warnings.push(format!("{} is kept, since it has rows that are not that old by {column}", table.name));
                continue;
            }
        } else if let Some(parent) = parent_outside(db, &table.name, std::slice::from_ref(&table)).await? {
            // A child is filed by its parent's date, which says nothing of its own.
            warnings.push(format!(
                "{} is kept, since it has children of {parent}; expire that, or name its own date with --column",
                table.name
            ));
            continue;
        }
        // A child's rows are as young as their parents.
        let parents = records::lineage(db, &table).await?.parents;
        if let Some(rule) = parents.iter().flat_map(|name| ages.on(&name.database, &name.table)).next() {
            warnings.push(format!("{} is kept, since its rows' parents may be under {rule}; expire those", table.name));
            continue;
        }
        if let Some(aside) = records::source_notes(db, &table).await?.into_iter().find_map(|note| note.aside) {
            warnings.push(format!("{} is kept until its archive has finished {aside}", table.name));
            continue;
        }
        let family = family_of(db, table, &mut warnings).await?;
        if let Some(rule) = on_other_parent(&neighbours, base, ages).filter(|_| family.len() > 1) {
            warnings
                .push(format!("{} is kept, since its children's other parents may be under {rule}", family[0].name));
            continue;
        }
        for table in &family {
            legal_hold::check_table(db, table).await?;
            let mut pointing = db.engine.references(&table.name).await?.into_iter().map(|reference| reference.from);
            if let Some(other) = pointing.find(|from| family.iter().all(|own| own.name != *from)) {
                warnings.push(format!("{} is kept, since {other} has a foreign key to {}", family[0].name, table.name));
                continue 'periods;
            }
            if let Some(rule) = protection(db, table, ages).await? {
                warnings.push(format!("{} is kept, since rows of it may be under {rule}", family[0].name));
                continue 'periods;
            }
        }
        if by_column.is_none()
            && let Some(column) = date_of_stray_row(db, &family[0], day).await?
        {
            warnings.push(format!("{} is kept, since it has rows that are not that old by {column}", family[0].name));
            continue;
        }
        // Children first, so that an expiry that is cut short still finds the rest by their parent.
        let root = family[0].name.clone();
        expiring.extend(family.into_iter().rev().map(|table| ExpiringTable {
            root: root.clone(),
            table: table.name.to_string(),
            ends: period.end(),
            rows: table.estimated_rows,
            name: table.name,
        }));
    }
    Ok((expiring, warnings))
}

/// Drops exactly the tables of a preview. The views let go of them first.
pub async fn drop_expired_tables(store: &Store, address: &Address, db: &mut Db, seen: &[ExpiringTable]) -> Result<()> {
    let (mut bases, mut going) = (Vec::new(), Vec::<Table>::new());
    for expiring in seen {
        refuse_if_in_use(store, db, &expiring.name).await?;
        bases.extend(Some(base_of(&expiring.name)).filter(|base| !bases.contains(base)));
    }
    for base in &bases {
        let tables = db.period_tables(base).await?;
        let all = tables.iter().map(|(_, table)| table);
        let (old, kept): (Vec<&Table>, Vec<&Table>) =
            all.partition(|table| seen.iter().any(|expiring| expiring.name == table.name));
        for table in &old {
            legal_hold::check_table(db, table).await?;
        }
        db.point_view(base, &kept).await?;
        going.extend(old.into_iter().cloned());
    }
    for family in seen.chunk_by(|a, b| a.root == b.root) {
        let tables = Vec::from_iter(family.iter().filter_map(|own| going.iter().find(|table| table.name == own.name)));
        let mut entries = Vec::new();
        for table in &tables {
            store.audit("expire table", &table.name.to_string(), &db.server().name).await?;
            entries.push(LedgerEntry {
                rows: db.count_rows(table).await?,
                ..entry_on(LedgerAction::Expire, address, db, table).await?
            });
        }
        gates::pass("locked").await;
        let names = Vec::from_iter(tables.iter().map(|table| table.name.clone()));
        let dropping = async {
            for table in &tables {
                legal_hold::check_table(db, table).await?;
            }
            if !names.is_empty() {
                db.drop_tables(&names).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = dropping.await {
            for base in &bases {
                let tables = db.period_tables(base).await?;
                db.point_view(base, &Vec::from_iter(tables.iter().map(|(_, table)| table))).await?;
            }
            return Err(error);
        }
        ledger::record(store, address, &entries).await?;
        gates::pass("dropped").await;
    }
    Ok(())
}
