//! What a move to or from files would do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::children::add_children;
use super::ownership::is_former_name;
use super::{Wanted, layouts_for, member_for, staged_under, storage};
use crate::archive::Request;
use crate::archive::plan::legal_hold::HeldFiles;
use crate::archive::plan::{
    Changed, Inspection, Member, Plan, Reuse, SourceNote, Subject, Verdict, build_filter, checks, fix_filter,
    note_attachments, prepare_for_filter, reused_in_files, suit_production, survey, with_kin,
};
use crate::db::{Column, Db, Dialect, Layout, Pointer, Server, Table, TableName};
use crate::files::{
    BundleName, DateColumn, Manifest, Origin, Storage, StoredTable, TextForm, records_of, source_record, table_folder,
};
use crate::model::{Direction, Expression, FileFormat, Moment, counted, refuse};
use crate::store::Home;

/// These are about the table that rows leave, and from files they leave none.
const CHECKS_ON_DELETES: [&str; 2] = ["references", "children"];
/// A bucket takes a round trip for each.
const MANIFESTS_AT_ONCE: usize = 16;

/// The column of the age, or else a date column that the filter limits.
fn date_column(request: &Request, inspection: &Inspection) -> Option<DateColumn> {
    let table = &inspection.members[0].production;
    if let Some((name, _)) = &request.selection.age {
        let format = request.selection.column_format;
        // A child with several parents is filed with the first, and must outlast the youngest.
        let is_age = Some(inspection.members.iter().all(|member| member.other_links.is_empty()));
        return Some(DateColumn { name: table.column(name)?.name.clone(), format, is_age });
    }
    let mut limited = inspection.filter.as_ref()?.ranged_columns().into_iter();
    let name = limited.rfind(|name| table.column(name).is_some_and(|column| column.is_date()))?;
    Some(DateColumn { name, format: None, is_age: Some(false) })
}

/// All but the run.
pub fn origin(request: &Request, production: &Db, inspection: &Inspection) -> Origin {
    let server = production.server();
    let stored = |member: &Member| StoredTable::of(&member.production, &member.key, member.archive_name.clone());
    let referrers = inspection.members.iter().flat_map(|member| &member.referrers);
    Origin {
        home_id: String::new(),
        home: String::new(),
        run: 0,
        step: 0,
        shard: request.files.shard.clone(),
        server: format!("{} ({})", production.endpoint, server.version),
        spelling: Origin::spelling_of(server),
        kept_in_source: request.direction == Direction::Copy,
        date: date_column(request, inspection),
        has_shared_children: inspection.members.iter().any(|member| !member.other_links.is_empty()),
        tables: inspection.members.iter().map(stored).collect(),
        referrers: referrers.map(|one| one.table.name.clone()).collect(),
        pointers: Pointer::all_of(&Vec::from_iter(
            inspection.members.iter().map(|member| member.layout(&member.production, Direction::Archive)),
        )),
    }
}

/// Lists the staged files too, which shows that a bucket is there and that its keys are good.
async fn check_storage(plan: &mut Plan, storage: &Storage, root: &TableName) -> Result<bool> {
    let obstacle = storage.obstacle();
    let is_usable = obstacle.is_none();
    plan.add_check("dest usable", obstacle.map_or(Verdict::Pass, Verdict::Refuse));
    Ok(is_usable && !storage.list(&staged_under(root)).await.context("dest")?.is_empty())
}

fn check_format(request: &Request, origin: &Origin) -> Verdict {
    let is_text = TextForm::of(request.files.options.format()).is_some();
    let archives: BTreeSet<String> = origin.tables.iter().map(|table| table.archive.to_string()).collect();
    if archives.len() < origin.tables.len() {
        Verdict::Refuse("two tables have one name, and would share a folder; rename one".to_owned())
    } else if !request.replicas.dest.is_empty() {
        Verdict::Refuse("files have no replica to wait for; leave out dest_replica".to_owned())
    } else if request.options.distribute_by.is_some() {
        Verdict::Refuse("files are not distributed; leave out distribute_by".to_owned())
    } else if !request.options.dest_index.is_empty() {
        Verdict::Refuse("files have no indexes; leave out dest_index".to_owned())
    } else if is_text && !TextForm::suits(origin) {
        Verdict::Refuse("tsv and csv are what MySQL's LOAD DATA reads; use parquet for this source".to_owned())
    } else if is_text && origin.tables.iter().any(TextForm::has_instants) {
        Verdict::Warn("TIMESTAMP values are written in UTC; load them after SET time_zone = '+00:00'".to_owned())
    } else {
        Verdict::Pass
    }
}

/// Completes the plan of an archive or a copy.
pub async fn add_to_plan(request: &Request, production: &mut Db, inspection: &mut Inspection) -> Result<()> {
    let storage = storage(request)?;
    let options = &request.files.options;
    let origin = origin(request, production, inspection);
    let plan = &mut inspection.plan;
    let root = &origin.tables[0].archive;
    plan.dest = Some(match (options.format(), &origin.date) {
        (FileFormat::Parquet, Some(date)) => {
            format!("Parquet files in {}, by the month of {}", storage.locate(&table_folder(root)), date.name)
        }
        (FileFormat::Parquet, None) => {
            format!("Parquet files in {}, under no date", storage.locate(&table_folder(root)))
        }
        _ => {
            let now = Moment::now().in_zone(&jiff::tz::TimeZone::system()).datetime();
            format!("text in {}", storage.locate(&options.name_at(now, &root.database, &root.table)))
        }
    });
    plan.shard.clone_from(&origin.shard);
    // The estimate is a table's, and compressed files are far smaller.
    plan.dest_bytes = 0;
    check_storage(plan, &storage, root).await?;
    plan.add_check("file format", check_format(request, &origin));
    if request.direction == Direction::Copy && inspection.members.iter().any(|member| !member.other_links.is_empty()) {
        let cause = "a child with several parents would be in the files once for each, and could not be restored";
        plan.add_check("shared children", Verdict::Refuse(format!("{cause}; with keep_source, copy to a table")));
    }
    Ok(())
}

/// The server converted its own rows when their type changed, as in some zone that nothing records.
fn check_types(dialect: &dyn Dialect, stored: &StoredTable, later: &[&StoredTable], table: &Table) -> Result<()> {
    for then in &stored.columns {
        let between = Vec::from_iter(later.iter().flat_map(|other| other.labels_of(&then.name)));
        if let Some(cause) = table.column(&then.name).and_then(|now| then.misreading(dialect, &between, now)) {
            refuse!(
                "{cause}; restore {} into a table where it has the old type or is text, with --dest-table and --adopt, \
                 and insert the rows from there",
                table.name
            );
        }
    }
    Ok(())
}

/// As `--rename-column` takes it.
fn flag_name(is_child: bool, table: &TableName, column: &str) -> String {
    if is_child { format!("{}.{column}", table.table) } else { column.to_owned() }
}

/// Rows that differ only in such a column would pass for one.
fn check_dropped_key(request: &Request, tables: &[StoredTable], layout: &Layout) -> Result<()> {
    let own = tables.iter().filter(|stored| !stored.is_keyless && stored.source.table == layout.name().table);
    let is_dropped = |name: &&String| request.drops(name) && layout.table.column(name).is_none();
    if let Some(name) = own.flat_map(|stored| &stored.key).find(is_dropped).filter(|_| !layout.is_keyless()) {
        refuse!(
            "{name} was in the key of {}, so without it several rows could become one; \
             restore into a table that has it, with --dest-table and --adopt",
            layout.name()
        );
    }
    Ok(())
}

fn check_defaults(request: &Request, layout: &Layout) -> Result<()> {
    let is_new = |column: &&Column| layout.ordinals(std::slice::from_ref(&column.name)).is_none();
    for old in layout.fields.iter().filter(|field| field.absent && !request.drops(&field.column.name)) {
        let old = Column { nullable: true, ..old.column.clone() };
        if let Some(new) = layout.table.columns.iter().filter(is_new).find(|new| new.may_fill_nulls_of(&old)) {
            refuse!(
                "{0} is not in {1}, which has {2} instead, so a NULL could come back as its default; \
                 if it was renamed, pass --rename-column {3}={2}, and otherwise drop_column discards its values",
                old.name,
                layout.name(),
                new.name,
                flag_name(layout.link.is_some(), layout.name(), &old.name)
            );
        }
    }
    Ok(())
}

/// `later` are the table's columns in files that were written after these.
async fn check_columns(
    production: &mut Db,
    request: &Request,
    stored: &StoredTable,
    later: &[&StoredTable],
    member: &Member,
    vouched_for: &BTreeSet<(TableName, String)>,
) -> Result<()> {
    // A table that is adopted for the rows takes their old labels as text.
    check_types(&*production.engine.dialect(), stored, if request.adopts { &[] } else { later }, &member.production)?;
    let is_vouched_for = |name: &str| vouched_for.contains(&(stored.archive.clone(), name.to_lowercase()));
    let Some(Reuse { name, renamed_to }) =
        reused_in_files(production, (&member.production, &member.key), stored, later, &is_vouched_for).await?
    else {
        return Ok(());
    };
    let old = flag_name(member.link.is_some(), &member.production.name, &name);
    refuse!(
        "the column {name} of {} does not seem to be the one in the files. \
         Say where its values belong, as with --rename-column {old}={}, or {old}={name} if it is the same",
        member.production.name,
        renamed_to.as_deref().unwrap_or("NEW")
    )
}

/// A connection of its own, since production's must stay in the zone that rows are written in.
async fn judge_and_filter(
    production: &Server,
    request: &Request,
    members: &[Member],
) -> Result<Option<(Db, Expression)>> {
    if request.selection.filter.is_none() {
        return Ok(None);
    }
    let mut judge = Db::connect(&request.production, &request.db_options("plan")).await?;
    prepare_for_filter(&mut judge, production, &members[0].production, request).await?;
    let changed: Vec<Changed<'_>> = members.iter().flat_map(|member| with_kin(&member.production, None)).collect();
    let expression = fix_filter(&mut judge, &members[0].production, request, &changed).await?;
    build_filter(&mut judge, &members[0].production, request, None, expression.as_ref()).await?;
    Ok(expression.map(|expression| (judge, expression)))
}

pub async fn inspect_restore(
    home: &Home,
    production: &mut Db,
    request: &Request,
    is_under_way: bool,
) -> Result<Inspection> {
    let mut members = survey::production_members(production, request).await?;
    survey::name_archives(request, &mut members);
    let storage = storage(request)?;
    let mut wanted = Wanted::by(request)?;
    let root = members[0].clone();
    let (judge, expression) = judge_and_filter(production.server(), request, &members).await?.unzip();
    let server = production.server().clone();
    let dates = &request.files.dates;
    let conditions = [
        request.selection.filter.clone(),
        dates.since.as_ref().map(|date| format!("since {date}")),
        dates.before.as_ref().map(|date| format!("before {date}")),
    ];
    let mut plan = Plan {
        action: request.direction,
        table: root.production.name.table.clone(),
        source: format!("{} on {} ({})", root.production.name, server.name, server.version),
        shard: request.files.shard.clone(),
        filter: Some(conditions.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()),
        key: root.key.clone(),
        is_keyless: root.is_keyless(),
        ..Plan::default()
    };
    let has_staged = check_storage(&mut plan, &storage, &root.archive_name).await?;
    let (mut needed, mut seen, mut notes) = (0, 0, BTreeSet::new());
    // A column that a restore drops has no other copy.
    let held = if request.drop_columns.is_empty() { HeldFiles::default() } else { HeldFiles::of(&storage).await? };
    // Each shape of a table in the files, when it was last written, and whether any of its rows is wanted.
    let mut shapes: Vec<(StoredTable, Moment, bool)> = Vec::new();
    let (mut ruled_out, mut shards, mut own_names) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let (mut swaps, mut vouched_for) = (BTreeMap::new(), BTreeSet::new());
    let ours = SourceNote::of(home, production, request, &root.production).await?;
    let load = |bundle: BundleName| {
        let (storage, name) = (&storage, Manifest::name(&root.archive_name, &bundle));
        async move { anyhow::Ok((bundle, Manifest::load(storage, &name).await?)) }
    };
    let candidates = wanted.candidates(&storage, &root.archive_name).await?;
    let mut manifests = stream::iter(candidates).map(load).buffered(MANIFESTS_AT_ONCE).boxed();
    while let Some((bundle, manifest)) = manifests.try_next().await? {
        let Some(manifest) = manifest else { continue };
        seen += 1;
        plan.table_rows += manifest.files[0].rows;
        let shard = &manifest.origin.shard;
        if request.files.shard.is_some()
            && shards.insert(shard.clone())
            && (*shard == request.files.shard || is_former_name(&storage, &root, shard, &ours).await?)
        {
            own_names.insert(shard.clone());
            // One table can be merged under several names, each for some of its rows.
            wanted.former_shards.extend((request.shard.is_none() || shard.is_none()).then(|| shard.clone()));
        }
        let is_wanted = wanted.may_be_in(&manifest, expression.as_ref());
        for stored in wanted.tables(&manifest).into_iter().filter(|_| wanted.is_of_its_shard(&manifest)) {
            match shapes
                .iter_mut()
                .find(|(known, ..)| (&known.archive, &known.columns) == (&stored.archive, &stored.columns))
            {
                Some((_, at, is_needed)) => {
                    (*at, *is_needed) = (manifest.archived_at.max(*at), *is_needed || is_wanted)
                }
                None => shapes.push((stored, manifest.archived_at, is_wanted)),
            }
        }
        if !is_wanted {
            ruled_out.insert(bundle);
            if manifest.origin.kept_in_source && !request.takes_spares {
                notes.insert(
                    "files that keep_source wrote are spare copies, and are skipped; --spares brings them back too"
                        .to_owned(),
                );
            } else if manifest.origin.shard.is_some() && request.files.shard.is_none() {
                notes.insert("the files of shards are passed over; name one with --merge-as".to_owned());
            } else if manifest.dates.is_none() && dates.is_set() {
                notes.insert("files whose rows have no date are passed over; restore those with --where".to_owned());
            }
            continue;
        }
        if manifest.origin.spelling != Origin::spelling_of(&server) {
            let server = &manifest.origin.server;
            refuse!("the files have rows from {server}, and rows move only between servers of one kind");
        }
        for (table, name, is_first) in wanted.swaps(&manifest) {
            if *swaps.entry((table, name)).or_insert(is_first) != is_first {
                refuse!(
                    "some of these files are from before {name} changed names with another column, and some from after. \
                     Restore them apart, by --run or by dates, and give --rename-column only for the earlier ones"
                );
            }
        }
        let stored = &manifest.origin.tables;
        vouched_for.extend(stored.iter().flat_map(|table| {
            wanted.renames(&stored[0], table).into_iter().map(|(_, new)| (table.archive.clone(), new.to_lowercase()))
        }));
        held.check(&manifest.origin)?;
        add_children(production, request, &manifest.origin, &mut members).await?;
        let tables = wanted.tables(&manifest);
        if let Some((judge, filter)) = judge.as_ref().zip(expression.as_ref()) {
            wanted.sieve(judge, &manifest, &root, filter)?;
        }
        for layout in layouts_for(&manifest, &tables, &members)? {
            check_defaults(request, &layout)?;
            check_dropped_key(request, &tables, &layout)?;
            let dropped = layout.fields.iter().filter(|field| field.absent).map(|field| &field.column.name);
            notes.extend(dropped.map(|name| match request.drops(name) {
                true => format!("{name} is not in {}, and is dropped", layout.name()),
                false => format!(
                    "{name} is not in {}, so rows with a value in it are not restored; if it was renamed, say so with rename_column, \
                     and otherwise drop_column discards its values",
                    layout.name()
                ),
            }));
        }
        needed += 1;
        plan.estimated_rows += manifest.files[0].rows;
    }
    if let Some(own) = request.shard.as_ref().filter(|_| !own_names.contains(&request.shard))
        && let Some(former) = own_names.iter().flatten().next()
        && storage.get(&source_record(Some(own), &root.archive_name)).await?.is_none()
    {
        refuse!("{}", ours.renamed_shard(own, former));
    }
    for (stored, at, is_needed) in &shapes {
        if let Some(member) = member_for(stored, &members).filter(|_| *is_needed) {
            let later = shapes.iter().filter(|(other, then, _)| other.archive == stored.archive && then > at);
            let later = Vec::from_iter(later.map(|(other, ..)| other));
            check_columns(production, request, stored, &later, member, &vouched_for).await?;
        }
    }
    let folder = storage.locate(&table_folder(&root.archive_name));
    if seen == 0 && !has_staged {
        if storage.list(&table_folder(&root.archive_name)).await?.iter().any(|name| name.ends_with(".parquet"))
            && storage.list(&format!("{}/manifest", records_of(Some(&root.archive_name)))).await?.is_empty()
        {
            refuse!("the files in {folder} have no manifest of their own; if they are a child's, restore its parent");
        }
        notes.insert(format!("{folder} has no such files"));
    }
    notes.extend(has_staged.then(|| "a run has staged files here; an interrupted one is recovered first".to_owned()));
    plan.estimate_is_upper_bound = plan.filter.is_some() && needed > 0;
    plan.dest = Some(format!("{} in {folder}", counted(needed, "Parquet file")));
    plan.children = members[1..].iter().map(|member| member.production.name.to_string()).collect();
    note_attachments(production, members.iter_mut().map(|member| &mut member.production)).await?;
    suit_production(production, request, &mut members).await?;
    let mut subject = Subject {
        home,
        records: &mut [],
        request,
        production,
        archive: None,
        members: &members,
        filter: None,
        walk: None,
        is_under_way,
        is_one_server: false,
    };
    for check in checks::run(&mut subject).await?.into_iter().filter(|check| !CHECKS_ON_DELETES.contains(&check.name)) {
        plan.add_check(check.name, check.verdict);
    }
    let notes = Vec::from_iter(notes).join("; ");
    plan.add_check("files", if notes.is_empty() { Verdict::Pass } else { Verdict::Warn(notes) });
    let (ruled_out, former_shards) = (Arc::new(ruled_out), wanted.former_shards);
    Ok(Inspection { plan, members, expression, ruled_out, former_shards, ..Inspection::default() })
}
