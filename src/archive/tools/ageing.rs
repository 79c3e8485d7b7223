//! `keep_archive`: after a move, expires what is past that age in its archive, whatever its kind.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::claims_on_rows::{Claims, Resolver};
use super::file_ages::DATE_FORM;
use super::file_expiry::{ExpiryRule, expire_files, preview_file_expiry};
use super::file_records::Records;
use super::former_places::refuse_if_hold_is_left_behind;
use super::keepers::Keepers;
use super::table_erasure::{Doomed, TableErasure};
use super::table_expiry::{drop_expired_tables, preview_table_expiry};
use super::tables::{connect, family};
use crate::archive::Request;
use crate::archive::dest::storage;
use crate::archive::plan::{ADOPT, ColumnNote, SourceNote, add_age, records, reused_name, shape_of, survey};
use crate::db::{Db, Filter, Index, Table, TableName};
use crate::files::{Manifest, source_record};
use crate::model::{Address, Age, ColumnFormat, Moment, Refusal, counted, refuse};
use crate::work::{LogEvent, Work};

/// An earlier run may have filed the table's rows by another column.
async fn is_past_age(
    db: &mut Db,
    table: &Table,
    (column, format): (&str, Option<ColumnFormat>),
    age: Age,
) -> Result<bool> {
    let dated_by = shape_of(db, &table.name).await?.and_then(|shape| shape.dated_by);
    if table.column(column).is_none() || dated_by.is_some_and(|own| table.column(&own) != table.column(column)) {
        return Ok(false);
    }
    let (mut old_enough, cutoff) = (Filter::default(), records::cutoff_in(db, table, age).await?);
    add_age(db, table, &mut old_enough, column, format, &cutoff).await?;
    Ok(!db.has_row_outside(table, &old_enough).await?)
}

/// Refuses if the age's column has the name that another had in one of `shapes`, by whose dates old rows are filed.
async fn check_column(
    work: &Work,
    request: &Request,
    root: &TableName,
    column: &str,
    mut shapes: Vec<Vec<ColumnNote>>,
) -> Result<()> {
    shapes.dedup();
    if shapes.is_empty() {
        return Ok(());
    }
    let mut db = connect(&request.production, &work.label).await?;
    let table = db.engine.describe(root).await?.with_context(|| format!("{root} is gone"))?;
    let Some(key) = table.key().or(table.indexes.first()).map(Index::columns) else { return Ok(()) };
    for then in shapes {
        let was_there = |name: &str| then.iter().any(|own| own.name.eq_ignore_ascii_case(name));
        let reuse = reused_name(&mut db, (&table, &key), &then, &was_there).await?;
        if reuse.is_some_and(|reuse| reuse.name.eq_ignore_ascii_case(column)) {
            refuse!(
                "{column} of {root} does not seem to be the column that older rows were filed by; remove those with `expire`"
            );
        }
    }
    Ok(())
}

fn root_of(request: &Request) -> Result<TableName> {
    TableName::parse(&request.table, request.production.database()).context("the source names no database")
}

/// Without any month.
pub fn archive_of(request: &Request) -> Result<TableName> {
    let root = root_of(request)?;
    Ok(survey::archive_name(request, &root, &root))
}

/// The source's table, unless the archive is another's. A run that had no row to move may not have looked.
async fn own_source(work: &Work, request: &Request, archive: Option<&mut Db>) -> Result<(Db, Table)> {
    let (root, name) = (root_of(request)?, archive_of(request)?);
    let mut source = connect(&request.production, &work.label).await?;
    let live = source.engine.describe(&root).await?.with_context(|| format!("{root} is gone"))?;
    let mut ours = SourceNote::of(&work.store.home, &mut source, request, &live).await?;
    let seen: Option<SourceNote> = match archive {
        Some(db) => {
            let seen = records::noted_source(db, request, &name).await?;
            if seen.is_none()
                && request.shard.is_none()
                && request.options.dest_per.is_some()
                && !db.period_tables(&name).await?.is_empty()
            {
                refuse!("{name} does not yet record whose archive it is. If it is this source's, {ADOPT}");
            }
            seen
        }
        None => storage(request)?.record(&source_record(request.files.shard.as_ref(), &name)).await?,
    };
    ours.rule_out_clone(seen.as_ref(), source.server(), request).await;
    if let Some(seen) = seen {
        let owner = seen.unless_displaced(&mut source, &ours).await?;
        if !owner.is_of(&ours, request) {
            refuse!("{}", SourceNote::refusal(&name.to_string(), &owner.to_string(), request));
        }
    }
    Ok((source, live))
}

async fn check_keepers(work: &Work, requests: &[Request], dest: &Address, age: Age) -> Result<Keepers> {
    let mut db = if dest.is_files() { None } else { Some(connect(dest, &work.label).await?) };
    let (mut sharers, mut first, mut failure) = (Vec::new(), None, None);
    for request in requests {
        match own_source(work, request, db.as_mut()).await {
            Ok(source) => {
                first.get_or_insert(source);
                sharers.push(request);
            }
            Err(error) if error.is::<Refusal>() => return Err(error),
            // The rows of a shard that is down are judged as another step's are.
            Err(error) => failure = Some(error),
        }
    }
    let Some((mut source, live)) = first else { return Err(failure.context("it has no shard")?) };
    let (request, name) = (sharers[0], archive_of(sharers[0])?);
    // A child's files are its parent's alone, and its monthly tables stay if they have other rows.
    let mut tables = Vec::new();
    if let Some(db) = db.as_mut().filter(|_| request.options.dest_per.is_none())
        && let Some(table) = db.engine.describe(&name).await?
    {
        tables.extend(family(db, table).await?.into_iter().map(|(table, _)| table));
    }
    let keepers = Keepers::of(&work.store, request, &name, db.as_mut().map(|db| (db, &tables[..]))).await?;
    keepers.check_survivors(&mut source, request, &live).await?;
    keepers.check(&work.store, &sharers, &live, age).await?;
    Ok(keepers)
}

/// `requests` are those of a step's shards that share one archive.
pub async fn age_out<'a>(work: &'a Work, requests: &[Request], age: Age, resolve: Resolver<'a>) -> Result<()> {
    let request = &requests[0];
    let (store, (dest, (column, _))) =
        (&work.store, request.archive.as_ref().zip(request.selection.age.as_ref()).context("it has no dated archive")?);
    let (root, name) = (root_of(request)?, archive_of(request)?);
    refuse_if_hold_is_left_behind(store, dest, Some(&name.to_string())).await?;
    let keepers = check_keepers(work, requests, dest, age).await?;
    let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime())?;
    let may_delete = || work.stop().is_none() && !work.control.borrow().forbids_deletes();
    let (mut gone, mut warnings, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    if dest.is_files() {
        let (storage, table) = (storage(request)?, name.to_string());
        if Records::find(&storage, Some(&table)).await?.manifests.is_empty() {
            return Ok(());
        }
        let rule = ExpiryRule {
            cutoff: cutoff.strftime(DATE_FORM).to_string(),
            column: None,
            required_column: Some(column.clone()),
            minimum_ages: request.minimum_ages.clone(),
        };
        let seen = preview_file_expiry(store, &storage, Some(&table), rule).await?;
        for bundle in &seen.expiring {
            if let Some(manifest) = Manifest::load(&storage, &bundle.manifest).await? {
                keepers.check_files(store, request, &manifest.origin).await?;
                shapes.push(manifest.origin.tables[0].columns.iter().map(ColumnNote::of_stored).collect());
            }
        }
        check_column(work, request, &root, column, shapes).await?;
        if !seen.expiring.is_empty() && may_delete() {
            store
                .audit("expire files", &storage.locate(""), &format!("{}, older than {}", seen.summary(), seen.cutoff))
                .await?;
            expire_files(store, dest, &storage, &seen).await?;
            gone.push(seen.summary());
        }
        warnings = seen.warnings;
    } else {
        let (mut db, mut claims) = (connect(dest, &work.label).await?, Claims::new(store, &keepers.feeders, resolve));
        if request.options.dest_per.is_none() {
            let roots = Vec::from_iter(db.engine.describe(&name).await?);
            for table in &roots {
                keepers.check_rows(&mut db, request, table, age).await?;
                claims.check(&mut db, request, table, age).await?;
            }
            let doomed = Doomed::OlderThan(column, request.selection.column_format, age);
            let erasure = TableErasure { store, dest, doomed, minimum_ages: &request.minimum_ages, work: Some(work) };
            let entries = erasure.run(roots, true).await?;
            gone.extend(
                entries
                    .into_iter()
                    .map(|own| format!("{} of {}", counted(own.rows, "row"), own.archive_table.unwrap_or_default())),
            );
        } else if !db.period_tables(&name).await?.is_empty() {
            let mut expiring;
            (expiring, warnings) =
                preview_table_expiry(&mut db, dest, &name, cutoff.date(), None, &request.minimum_ages).await?;
            for root in Vec::from_iter(expiring.iter().filter(|old| old.name == old.root).map(|old| old.root.clone())) {
                let Some(table) = db.engine.describe(&root).await? else { continue };
                if is_past_age(&mut db, &table, (column, request.selection.column_format), age).await? {
                    keepers.check_rows(&mut db, request, &table, age).await?;
                    claims.check(&mut db, request, &table, age).await?;
                    shapes.extend(shape_of(&mut db, &root).await?.map(|shape| shape.columns));
                } else {
                    warnings.push(format!("{root} is kept, since its rows are not known to be that old by {column}"));
                    expiring.retain(|old| old.root != root);
                }
            }
            check_column(work, request, &root, column, shapes).await?;
            if may_delete() {
                drop_expired_tables(store, dest, &mut db, &expiring).await?;
                gone.extend(expiring.into_iter().map(|old| old.table));
            }
        }
    }
    warnings.into_iter().for_each(|warning| work.warn(warning));
    gone.into_iter().for_each(|what| work.tell(LogEvent::Fact("expired", format!("{what}, older than {age}"))));
    Ok(())
}
