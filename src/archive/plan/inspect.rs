//! Looks at both ends and says what a move would do.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::as_source::{cutoff_for, purges_archive};
use super::namesakes::refuse_namesakes;
use super::{
    Changed, Member, Plan, Record, Subject, archive_ddl, build_filter, check_bare_names, check_filter_on_archive,
    check_subqueries, checks, fix_filter, legal_hold, minimum_age, prepare_for_filter, records, space, survey, tree,
    with_kin,
};
use crate::archive::Request;
use crate::archive::journal::{TablePair, bookmark};
use crate::archive::known_holds::KnownHolds;
use crate::db::{Cutoff, Dating, Db, Filter, PackedKeys, Table, TableName, Walk};
use crate::files::BundleName;
use crate::model::{Address, Direction, Expression, refuse};
use crate::store::Home;
use crate::work::BothSides;

/// A plan, with what the move needs to carry it out.
#[derive(Default)]
pub struct Inspection {
    pub plan: Plan,
    pub members: Vec<Member>,
    /// One for each member, where the archive is tables.
    pub records: Vec<Record>,
    pub filter: Option<Filter>,
    /// The user's part of the filter.
    pub expression: Option<Expression>,
    pub walk: Option<Walk>,
    pub legal_holds: KnownHolds,
    pub replicas: BothSides,
    /// The bundles whose manifests show that a restore wants none of their rows.
    pub ruled_out: Arc<BTreeSet<BundleName>>,
    /// The other names under which a restore's source has files.
    pub former_shards: BTreeSet<Option<String>>,
}

impl Member {
    pub fn table_pair(&self, request: &Request) -> TablePair {
        TablePair {
            production: self.production.name.clone(),
            archive: self.archive_name.clone(),
            key: self.key.clone(),
            digested: self.digested(request.direction),
            shard: request.shard.clone(),
        }
    }
}

impl Inspection {
    pub fn table_pairs(&self, request: &Request) -> Vec<TablePair> {
        self.members.iter().map(|member| member.table_pair(request)).collect()
    }
}

/// What a run has fixed at its first look, and keeps through reconnects.
#[derive(Clone)]
pub struct Fixed {
    pub cutoff: Option<Cutoff>,
    pub walk: Option<Walk>,
    pub filter: Option<Expression>,
    pub tables: Vec<TableName>,
}

/// Comes before preflight, so that whatever is added after a check shows as a change.
pub async fn note_attachments(db: &mut Db, tables: impl Iterator<Item = &mut Table>) -> Result<()> {
    for table in tables {
        table.attachments = Some(db.engine.attachments(&table.name).await?);
    }
    Ok(())
}

/// Readies `db` for what the tables compute. A trigger that may fire computes too.
async fn suit_tables(db: &mut Db, request: &Request, tables: impl Iterator<Item = &mut Table>) -> Result<()> {
    let mut tables = Vec::from_iter(tables);
    for table in tables.iter_mut().filter(|table| table.own_mark.is_none()) {
        table.computes |= request.options.allow_triggers;
    }
    Ok(db.suit(&db.server().clone(), Vec::from_iter(tables.into_iter().map(|table| &*table))).await?)
}

/// A restore also has the defaults computed that its rows may lack.
pub async fn suit_production(db: &mut Db, request: &Request, members: &mut [Member]) -> Result<()> {
    for Member { production, archive, unfilled, .. } in members.iter_mut().filter(|_| request.is_restore()) {
        let may_be_lacked = |name: &String| {
            unfilled.contains(name) || archive.as_ref().is_none_or(|table| table.column(name).is_none())
        };
        let mut computed = production.columns.iter().filter(|column| column.has_default && column.backfill.is_none());
        production.computes |= computed.any(|column| may_be_lacked(&column.name));
    }
    suit_tables(db, request, members.iter_mut().map(|member| &mut member.production)).await
}

/// Every row of a partition that is set aside has been found due, so it is read in the order of its key.
pub async fn walk_aside(db: &mut Db, root: &Member, request: &Request) -> Result<(Filter, Walk)> {
    let (table, mut filter) = (root.holder(), Filter::default());
    db.add_expression(&mut filter, table, &Expression::parse("1 = 1", db.engine.dialect().syntax())?);
    if let Some(((name, _), period)) = request.selection.age.as_ref().zip(request.selection.period) {
        db.add_period(
            &mut filter,
            Dating { column: survey::column(table, name)?, format: request.selection.column_format },
            period,
        );
    }
    let index = table.index_starting_with(&root.key).context("its index is gone")?;
    let mut walk = db.plan_walk(&Table { indexes: vec![index.clone()], ..table.clone() }, index, &filter).await?;
    walk.exact = request.selection.period.is_none();
    Ok((filter, walk))
}

pub async fn inspect_tables(
    home: &Home,
    production: &mut Db,
    mut archive: Option<&mut Db>,
    request: &Request,
    fixed: Option<&Fixed>,
) -> Result<Inspection> {
    let mut members = survey::production_members(production, request).await?;
    let has_other_tables = |fixed: &Fixed| !members.iter().map(|member| &member.production.name).eq(&fixed.tables);
    if request.selection.with_children && fixed.is_some_and(has_other_tables) {
        refuse!("a child table of {} has come or gone since the run began; run it again", members[0].production.name);
    }
    survey::name_archives(request, &mut members);
    if request.archive.is_some() {
        minimum_age::add_aliases(production, request, &mut members).await?;
    }
    let mut legal_holds = KnownHolds::default();
    for member in members.iter().filter(|_| request.direction.deletes_from_production()) {
        legal_hold::check_noting(&mut legal_holds, production, &member.production).await?;
    }
    let locate = |db: &Db, table: &TableName| format!("{table} on {} ({})", db.server().name, db.server().version);
    let root = &members[0].production;
    let mut plan = Plan {
        action: request.direction,
        table: root.name.table.clone(),
        source: locate(production, &root.name),
        replica: request.read_replica().map(Address::name),
        life: request.life(),
        cutoff: fixed.and_then(|fixed| fixed.cutoff.clone()).or_else(|| request.selection.cutoff.clone()),
        ..Plan::default()
    };
    let mut records = Vec::new();
    if let Some(db) = archive.as_deref_mut() {
        survey::add_archives(db, request, &mut members).await?;
        if request.is_restore() {
            records::add_children(home, production, db, request, &mut members).await?;
            for child in records::archived_apart(db, request, &members[0]).await? {
                plan.warnings
                    .push(format!("{child} has rows that were archived alone; restore those after their parents"));
            }
            for child in &members {
                plan.warnings.extend(child.outer_parents.iter().map(|parent| {
                    let (child, parent) = (&child.production.name, parent.layout.name());
                    format!("a row of {child} whose other parent is still in {parent} comes back with that one")
                }));
            }
        }
        // A column that a restore drops has no other copy.
        for table in
            members.iter().filter_map(|member| member.archive.as_ref()).filter(|_| !request.drop_columns.is_empty())
        {
            legal_hold::check_noting(&mut legal_holds, db, table).await?;
        }
        note_attachments(db, members.iter_mut().filter_map(|member| member.archive.as_mut())).await?;
        records = records::read(home, production, db, request, &members).await?;
        for (member, record) in members.iter_mut().zip(&records) {
            (member.from_source, member.unfilled) = (record.source_columns(), record.unfilled_columns());
        }
        plan.shard.clone_from(&request.shard);
        plan.dest = Some(locate(db, &members[0].archive_name));
        plan.ddl = archive_ddl(db, request, &members).await?;
        suit_tables(db, request, members.iter_mut().filter_map(|member| member.archive.as_mut())).await?;
    }
    if plan.cutoff.is_none()
        && let Some((_, age)) = &request.selection.age
    {
        plan.cutoff = Some(cutoff_for(production, &members[0].production, request, *age).await?);
    }
    note_attachments(production, members.iter_mut().map(|member| &mut member.production)).await?;
    suit_production(production, request, &mut members).await?;
    let is_one_server = match archive.as_deref_mut() {
        Some(archive) => checks::same_server(production, archive).await?,
        None => false,
    };
    let emptied: Vec<&Table> = match request.is_restore() {
        true => members.iter().filter_map(|member| member.archive.as_ref()).collect(),
        false => members.iter().map(|member| &member.production).collect(),
    };
    let (db, table) = match (archive.as_deref_mut(), &members[0].archive) {
        (Some(db), Some(table)) if request.is_restore() => (db, table),
        _ => (&mut *production, members[0].holder()),
    };
    prepare_for_filter(db, &db.server().clone(), table, request).await?;
    let (mut filter, mut walk, mut expression) = (None, None, None);
    if let Some((files, step)) = &request.selection.moved_by {
        plan.estimated_rows =
            files.moved::<PackedKeys>(*step)?.filter_map(|keys| keys.unpack()).map(|keys| keys.len() as u64).sum();
    } else if request.selection.aside.is_some() {
        let (built, chosen) = walk_aside(db, &members[0], request).await?;
        plan.estimated_rows = chosen.entries;
        (filter, walk) = (Some(built), Some(chosen));
    } else {
        if fixed.is_none() && !request.is_restore() {
            check_bare_names(db, request, &members[0].production.name).await?;
        }
        let mut changed: Vec<Changed<'_>> = Vec::new();
        if request.direction != Direction::Copy {
            // A row with several parents can leave with any of them.
            let has_one_parent = members.iter().all(|member| member.other_links.is_empty());
            let links = members.iter().map(|member| if has_one_parent { member.link.as_ref() } else { None });
            changed.extend(emptied.iter().zip(links).flat_map(|(table, link)| with_kin(table, link)));
        }
        if request.direction != Direction::Copy && is_one_server {
            let filled =
                members.iter().map(|one| if request.is_restore() { &one.production.name } else { &one.archive_name });
            changed.extend(filled.map(|name| (name, None)));
        }
        expression = fix_filter(db, table, request, &changed).await?;
        if let Some(expression) = expression.as_ref().filter(|_| request.is_restore()) {
            check_filter_on_archive(expression, db.engine.dialect().syntax(), &members[0].production, table)?;
            super::meaning::check_lookalikes(db, expression, &members[0].production, table).await?;
            check_subqueries(db, table, expression, false).await?;
            super::drift::check_drift(db, table, expression, &members[0].production).await?;
        }
        let mut built = build_filter(db, table, request, plan.cutoff.as_ref(), expression.as_ref()).await?;
        if let Some(expression) = &expression
            && purges_archive(db, table, request).await?
        {
            super::check_meaning(db, table, expression).await?;
            super::check_late_columns(db, table, expression, &built).await?;
        }
        // A restore deletes too, and from a table that nothing shows to be an archive it may be deleting live rows.
        let deletes_live_rows = match request.direction {
            Direction::Archive | Direction::Purge => true,
            Direction::Restore => !records[0].is_archive && !request.adopts,
            Direction::Copy => false,
        };
        if deletes_live_rows {
            minimum_age::enforce(db, request, &emptied, &mut built, &mut plan).await?;
        }
        let mut chosen = match (members[0].is_keyless(), table.key(), table.index_starting_with(&members[0].key)) {
            // In any other index, too many rows could tie for a batch.
            (true, _, Some(index)) => {
                db.plan_walk(&Table { indexes: vec![index.clone()], ..table.clone() }, index, &built).await?
            }
            (false, Some(key), _) => db.plan_walk(table, key, &built).await?,
            (is_keyless, ..) => {
                let remedy = db.engine.dialect().add_index(&table.name, &members[0].key, !is_keyless);
                let below = if table.partitions.is_empty() { "" } else { ", and the same on each table below it" };
                refuse!("the archive {} has no key or index to walk by; run {remedy}{below}", table.name)
            }
        };
        chosen.exact &= !request.selection.unreferenced;
        if request.selection.whole_partitions {
            (chosen.bounds, chosen.entries) = (None, 0);
        }
        bookmark::resume(request, &mut chosen);
        db.count_entries(table, &mut chosen).await?;
        plan.filter = Some(built.sql.clone());
        plan.index = Some(chosen.index.to_string());
        plan.bounds = chosen.bounds.as_ref().map(|(first, last)| {
            [chosen.start.as_ref().unwrap_or(first), last].map(|position| db.show_named(chosen.fields(), position))
        });
        plan.estimated_rows = chosen.entries;
        plan.estimate_is_upper_bound = !chosen.exact && chosen.entries > 0;
        (filter, walk) = (Some(built), Some(chosen));
    }
    if request.is_restore() && fixed.is_none() {
        refuse_namesakes(db, &members, filter.as_ref()).await?;
        let family = members.iter().map(|member| Some((member.archive.as_ref()?, member.link.as_ref())));
        let family = family.collect::<Option<Vec<_>>>().unwrap_or_default();
        records::refuse_if_detached(db, &family, filter.as_ref(), "restore other rows by a filter").await?;
    }
    plan.table_rows = table.estimated_rows.max(plan.estimated_rows);
    space::estimate(db, request, &members, &mut plan).await?;
    plan.key.clone_from(&members[0].key);
    plan.is_keyless = members[0].is_keyless();
    plan.loops = tree::loop_lines(&members);
    plan.children = tree::child_lines(request, &members, 0);
    plan.referrers = tree::referrer_lines(&members);
    let mut subject = Subject {
        home,
        records: &mut records,
        request,
        production,
        archive,
        members: &members,
        filter: filter.as_ref(),
        walk: walk.as_ref(),
        is_one_server,
        is_under_way: fixed.is_some(),
    };
    for check in checks::run(&mut subject).await? {
        plan.add_check(check.name, check.verdict);
    }
    Ok(Inspection { plan, members, records, filter, expression, walk, legal_holds, ..Inspection::default() })
}
