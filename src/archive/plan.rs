//! Looks at both ends and says what a move would do.

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use super::discovery::{Found, find_replicas};
use super::due::build_filter;
use super::files;
use super::journal::Journal;
use super::preflight::{self, Check, Subject, Verdict};
use super::records::{self, Record, SourceNote};
use super::request::{Direction, Request};
use super::steady::{Changed, fix_filter};
use super::survey::{self, Member};
use super::{bookmark, minimum_age, space};
use crate::db::{Column, Cutoff, Db, Filter, Marker, Options, PackedKeys, SHARD_COLUMN, Server, Table, Walk};
use crate::model::address::Address;
use crate::model::filter::Expression;
use crate::model::group::ShardPlan;
use crate::model::space::Footprints;
use crate::model::text::{bytes, count, one_line};
use crate::store::home::Home;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Plan {
    pub action: &'static str,
    pub table: String,
    pub source: String,
    pub dest: Option<String>,
    /// The name that the rows carry in an archive that shards share.
    pub shard: Option<String>,
    /// The replica that the rows are read from.
    pub replica: Option<String>,
    /// The source's other replicas, which were found and are watched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub found_replicas: Vec<String>,
    /// Which tables, where the dest has one for each period. The rest of the plan is the first one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<String>,
    pub children: Vec<String>,
    pub filter: Option<String>,
    pub cutoff: Option<Cutoff>,
    pub key: Vec<String>,
    pub index: Option<String>,
    /// The first and last entry that the run will look at; null when no row is due.
    pub bounds: Option<[String; 2]>,
    pub estimated_rows: u64,
    /// The index answers only part of the filter, so fewer rows may be due.
    pub estimate_is_upper_bound: bool,
    pub table_rows: u64,
    /// About how much reaches the dest, and the binlog or WAL of the side that the rows leave.
    pub dest_bytes: u64,
    pub log_bytes: u64,
    #[serde(skip)]
    pub footprints: Footprints,
    pub ddl: Vec<String>,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
    /// In the summed plan of a group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardPlan>,
}

/// A plan, with what the move needs to carry it out.
#[derive(Default)]
pub struct Inspection {
    pub plan: Plan,
    pub members: Vec<Member>,
    /// One for each member, where the archive is tables.
    pub records: Vec<Record>,
    /// What an archive in files is to record of its source, if that is news to it.
    pub source_of_files: Option<SourceNote>,
    pub filter: Option<Filter>,
    /// The user's part of the filter.
    pub expression: Option<Expression>,
    pub walk: Option<Walk>,
    pub replicas: Found,
    pub dest_replicas: Found,
}

impl Plan {
    pub(super) fn add_check(&mut self, name: &'static str, verdict: Verdict) {
        match &verdict {
            Verdict::Pass => {}
            Verdict::Warn(message) => self.warnings.push(message.clone()),
            Verdict::Refuse(message) => self.refusals.push(message.clone()),
        }
        self.checks.push(Check { name, verdict });
    }

    pub fn refuse_if_unsafe(&self) -> Result<()> {
        if self.refusals.is_empty() { Ok(()) } else { Err(anyhow!("refused: {}", self.refusals.join(". Also: "))) }
    }

    pub fn rows_text(&self) -> String {
        format!(
            "{} {}",
            if self.estimate_is_upper_bound { "at most about" } else { "about" },
            count(self.estimated_rows)
        )
    }

    /// Each line's label and text.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let passed: Vec<&str> =
            self.checks.iter().filter(|check| check.verdict == Verdict::Pass).map(|check| check.name).collect();
        let mut lines = vec![("action", self.action.to_owned()), ("source", self.source.clone())];
        lines.push(("dest", self.dest.clone().unwrap_or_else(|| "none: the rows are deleted for good".to_owned())));
        lines.extend(self.shard.clone().map(|shard| ("shard", shard)));
        lines.extend(self.replica.clone().map(|replica| ("replica", replica)));
        lines.extend(self.found_replicas.iter().map(|replica| ("watched", replica.clone())));
        lines.extend(self.tables.clone().map(|tables| ("tables", tables)));
        lines.extend(self.children.iter().map(|child| ("child", child.clone())));
        lines.extend(self.filter.clone().map(|filter| ("filter", filter)));
        lines.extend(
            self.cutoff
                .iter()
                .map(|cutoff| ("cutoff", format!("{} in the server's zone, {}", cutoff.local, cutoff.zone))),
        );
        lines.push(("key", self.key.join(", ")));
        if let Some(index) = &self.index {
            lines.push(("index", index.clone()));
            lines.push((
                "bounds",
                self.bounds
                    .as_ref()
                    .map_or("no row is due".to_owned(), |[first, last]| format!("({first}) to ({last})")),
            ));
        }
        lines.push(("rows", format!("{}, in a table of about {}", self.rows_text(), count(self.table_rows))));
        let arriving = if self.action == Direction::Restore.name() { "the source" } else { "the dest" };
        let sizes = [(self.dest_bytes, arriving), (self.log_bytes, "the replication log, for the deletes")];
        let sizes =
            sizes.iter().filter(|(size, _)| *size > 0).map(|(size, to)| format!("about {} to {to}", bytes(*size)));
        lines.extend(sizes.reduce(|a, b| format!("{a}; {b}")).map(|sizes| ("space", sizes)));
        for statement in &self.ddl {
            lines.extend(
                statement
                    .lines()
                    .enumerate()
                    .map(|(place, line)| (if place == 0 { "ddl" } else { "" }, line.to_owned())),
            );
        }
        lines.push(("passed", passed.join(", ")));
        lines.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        lines.extend(self.refusals.iter().map(|refusal| ("refused", refusal.clone())));
        lines.into_iter().map(|(label, text)| (label, one_line(&text))).collect()
    }
}

/// Connections to production and to the archive.
pub async fn connect(request: &Request, options: impl Fn(&str) -> Options) -> Result<(Db, Option<Db>)> {
    let production = Db::connect(&request.production, &options("production")).await.context("source")?;
    let Some(address) = request.archive.as_ref().filter(|_| !request.has_files()) else {
        return Ok((production, None));
    };
    let archive = Db::connect(address, &Options { may_be_missing: !request.is_restore(), ..options("archive") })
        .await
        .context("dest")?;
    let (ours, theirs) = (production.server().family, archive.server().family);
    if ours != theirs {
        bail!("refused: rows cannot move between {ours} and {theirs}; source and dest must be of one kind");
    }
    Ok((production, Some(archive)))
}

/// Readies a connection to evaluate the user's filter as their own client would on `server`.
pub async fn prepare_for_filter(db: &mut Db, server: &Server, table: &Table, request: &Request) -> Result<()> {
    db.engine.use_database(&table.name.database).await?;
    if request.selection.filter.is_some() {
        db.engine.read_filters_as_client(server).await?;
    }
    Ok(())
}

pub async fn archive_ddl(db: &mut Db, request: &Request, members: &[Member]) -> Result<Vec<String>> {
    let mut ddl = Vec::new();
    let ours = |member: &&Member| {
        !request.is_restore() && member.archive.as_ref().is_none_or(|table| table.own_mark.is_some())
    };
    for member in members.iter().filter(ours) {
        let mut lookup = member.link.as_ref().map(|link| link.columns.clone()).unwrap_or_default();
        let merged =
            (request.shard.is_some() && member.archive.is_none()).then(|| member.production.with_shard_column());
        if merged.is_some() && !lookup.is_empty() {
            lookup.insert(0, SHARD_COLUMN.to_owned());
        }
        if request.selection.period.is_none() && member.archive.as_ref().is_some_and(Table::is_for_period) {
            bail!("refused: {} holds one month or year, and expires with it; set dest_table", member.archive_name);
        }
        let shape =
            &Table { archived_period: request.selection.period, ..merged.unwrap_or_else(|| member.production.clone()) };
        for statement in db.engine.archive_ddl(shape, &lookup, &member.archive_name, member.archive.as_ref()).await? {
            if !ddl.contains(&statement) {
                ddl.push(statement);
            }
        }
    }
    for wanted in request.options.dest_index.iter().filter(|_| ours(&&members[0])) {
        let Member { production, archive, archive_name, .. } = &members[0];
        let columns = wanted.split('+').map(|name| survey::column(production, name.trim()).cloned());
        let columns: Vec<Column> = columns.collect::<Result<_>>().context("dest_index")?;
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let statement = db.engine.dialect().add_look_up_index(archive_name, &columns);
        if archive.as_ref().and_then(|table| table.index_starting_with(&names)).is_none() && !ddl.contains(&statement) {
            ddl.push(statement);
        }
    }
    if db.engine.describe(&Marker::table_beside(&members[0].archive_name)).await?.is_none() {
        ddl.push(db.marker_table_ddl(&members[0].archive_name));
    }
    Ok(ddl)
}

/// What a run has fixed at its first look, and keeps through reconnects.
#[derive(Clone)]
pub struct Fixed {
    pub cutoff: Option<Cutoff>,
    pub walk: Option<Walk>,
    pub filter: Option<Expression>,
}

/// Comes before preflight, so that whatever is added after a check shows as a change.
pub async fn note_attachments(db: &mut Db, tables: impl Iterator<Item = &mut Table>) -> Result<()> {
    for table in tables {
        table.attachments = Some(db.engine.attachments(&table.name).await?);
    }
    Ok(())
}

async fn add_replicas(
    home: &Home,
    production: &mut Db,
    archive: Option<&mut Db>,
    request: &Request,
    inspection: &mut Inspection,
) -> Result<()> {
    let ignored = &request.options.ignore_replica;
    if request.direction == Direction::Copy {
        return Ok(());
    }
    let named: Vec<&Address> = request.watched_replicas().collect();
    inspection.replicas = find_replicas(home, production, &request.production, &named, ignored).await?;
    inspection.plan.found_replicas = inspection.replicas.names();
    let limits = &request.options.limits;
    if limits.lag_in_force().is_some() && limits.rows_per_second.is_none() {
        inspection.plan.warnings.extend(inspection.replicas.caution(production));
    }
    // On one server a failover that loses a copy loses the later delete too.
    if let Some((db, address)) = archive.zip(request.archive.as_ref())
        && !request.is_restore()
        && db.server().identity != production.server().identity
    {
        inspection.dest_replicas =
            find_replicas(home, db, address, &Vec::from_iter(&request.replicas.dest), ignored).await?;
    }
    Ok(())
}

pub async fn inspect(
    home: &Home,
    production: &mut Db,
    mut archive: Option<&mut Db>,
    request: &Request,
    fixed: Option<&Fixed>,
) -> Result<Inspection> {
    request.files.check_use(request.has_files())?;
    let mut request = request.clone();
    if let Some(fixed) = fixed {
        request.selection.fixed_filter.clone_from(&fixed.filter);
    }
    let mut inspection = match request.is_restore() && request.has_files() {
        true => files::inspect_restore(home, production, &request, fixed.is_some()).await?,
        false => inspect_tables(home, production, archive.as_deref_mut(), &request, fixed).await?,
    };
    add_replicas(home, production, archive, &request, &mut inspection).await?;
    Ok(inspection)
}

async fn inspect_tables(
    home: &Home,
    production: &mut Db,
    mut archive: Option<&mut Db>,
    request: &Request,
    fixed: Option<&Fixed>,
) -> Result<Inspection> {
    let mut members = survey::production_members(production, request).await?;
    survey::name_archives(request, &mut members);
    let place = |db: &Db, table: &dyn std::fmt::Display| {
        format!("{table} on {} ({})", db.server().endpoint, db.server().version)
    };
    let root = &members[0].production;
    let mut plan = Plan {
        action: request.direction.name(),
        table: root.name.table.clone(),
        source: place(production, &root.name),
        shard: request.shard.clone().filter(|_| archive.is_some()),
        replica: request.read_replica().map(|address| address.endpoint()),
        cutoff: fixed.and_then(|fixed| fixed.cutoff.clone()).or_else(|| request.selection.cutoff.clone()),
        ..Plan::default()
    };
    let mut records = Vec::new();
    if let Some(db) = archive.as_deref_mut() {
        survey::add_archives(db, request, &mut members).await?;
        if request.is_restore() {
            records::add_children(home, production, db, request, &mut members).await?;
        }
        note_attachments(db, members.iter_mut().filter_map(|member| member.archive.as_mut())).await?;
        records = records::read(home, production, db, request, &members).await?;
        plan.dest = Some(place(db, &members[0].archive_name));
        plan.ddl = archive_ddl(db, request, &members).await?;
    }
    if let Some((_, age)) = request.selection.age.as_ref().filter(|_| plan.cutoff.is_none()) {
        plan.cutoff = Some(production.engine.cutoff(*age).await?);
    }
    note_attachments(production, members.iter_mut().map(|member| &mut member.production)).await?;
    let is_one_server =
        archive.as_ref().is_some_and(|archive| archive.server().identity == production.server().identity);
    let emptied: Vec<&Table> = match request.is_restore() {
        true => members.iter().filter_map(|member| member.archive.as_ref()).collect(),
        false => members.iter().map(|member| &member.production).collect(),
    };
    let (db, table) = match (archive.as_deref_mut(), &members[0].archive) {
        (Some(db), Some(table)) if request.is_restore() => (db, table),
        _ => (&mut *production, &members[0].production),
    };
    prepare_for_filter(db, &db.server().clone(), table, request).await?;
    let (mut filter, mut walk, mut expression) = (None, None, None);
    if let Some((files, step)) = &request.selection.moved_by {
        plan.estimated_rows =
            files.moved::<PackedKeys>(*step)?.filter_map(|keys| keys.unpack()).map(|keys| keys.len() as u64).sum();
    } else {
        let mut changed: Vec<Changed<'_>> = Vec::new();
        if request.direction != Direction::Copy {
            changed.extend(emptied.iter().zip(&members).map(|(table, member)| (&table.name, member.link.as_ref())));
            let filled = members
                .iter()
                .map(|member| if request.is_restore() { &member.production.name } else { &member.archive_name });
            changed.extend(filled.filter(|_| is_one_server).map(|name| (name, None)));
        }
        expression = fix_filter(db, request, &changed).await?;
        let mut built = build_filter(db, table, request, plan.cutoff.as_ref(), expression.as_ref()).await?;
        // A restore deletes too, and from a table that nothing shows to be an archive it may be deleting live rows.
        let deletes_live_rows = match request.direction {
            Direction::Archive | Direction::Purge => true,
            Direction::Restore => !records[0].is_archive && !request.adopts,
            Direction::Copy => false,
        };
        if deletes_live_rows {
            minimum_age::enforce(db, request, &emptied, &mut built, &mut plan).await?;
        }
        let key = table.key().with_context(|| {
            format!("refused: the archive {} has no primary or unique key to walk by; add one", table.name)
        })?;
        let mut chosen = db.plan_walk(table, key, &built).await?;
        bookmark::resume(request, &mut chosen);
        db.count_entries(table, &mut chosen).await?;
        plan.filter = Some(built.sql.clone());
        plan.index = Some(chosen.index.to_string());
        plan.bounds = chosen.bounds.as_ref().map(|(first, last)| {
            [chosen.start.as_ref().unwrap_or(first), last].map(|position| db.show_named(chosen.fields(), position))
        });
        (plan.estimated_rows, plan.estimate_is_upper_bound) = (chosen.entries, !chosen.exact && chosen.entries > 0);
        (filter, walk) = (Some(built), Some(chosen));
    }
    plan.table_rows = table.estimated_rows.max(plan.estimated_rows);
    space::estimate(db, request, &members, &mut plan).await?;
    plan.key.clone_from(&members[0].key);
    for (member, link) in members.iter().filter_map(|member| Some((member, member.link.as_ref()?))) {
        let (parent, to) = (
            &members[link.parent].production.name,
            (request.direction != Direction::Purge).then(|| format!(", archived in {}", member.archive_name)),
        );
        plan.children.push(format!(
            "{}({}) = {parent}({}){}",
            member.production.name,
            link.columns.join(", "),
            link.parent_columns.join(", "),
            to.unwrap_or_default()
        ));
    }
    let checks = preflight::run(&mut Subject {
        home,
        records: &mut records,
        request,
        production,
        archive,
        members: &members,
        filter: filter.as_ref(),
        walk: walk.as_ref(),
        is_under_way: fixed.is_some(),
    })
    .await?;
    for check in checks {
        plan.add_check(check.name, check.verdict);
    }
    let mut inspection = Inspection { plan, members, records, filter, expression, walk, ..Inspection::default() };
    if request.has_files() {
        files::add_to_plan(home, request, production, &mut inspection).await?;
    }
    Ok(inspection)
}

/// A dry run.
pub async fn plan(home: &Home, request: &Request) -> Result<Plan> {
    match request.options.dest_per {
        Some(per) => super::periods::plan(home, request, per).await,
        None => plan_once(home, request).await,
    }
}

pub async fn plan_once(home: &Home, request: &Request) -> Result<Plan> {
    let (mut production, mut archive) =
        connect(request, |_| Options { label: "plan".to_owned(), ..request.db_options() }).await?;
    let Inspection { mut plan, members, .. } = inspect(home, &mut production, archive.as_mut(), request, None).await?;
    if Journal::is_in_use(home, &Journal::name(production.server(), &members[0].production.name)) {
        plan.warnings
            .push("another run is moving this table, or one was interrupted and will be recovered first".to_owned());
    }
    Ok(plan)
}
