//! What a move to or from files would do, and which bundles a restore needs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use super::staging::staged_under;
use crate::archive::plan::{Inspection, Plan};
use crate::archive::preflight::{self, Subject, Verdict};
use crate::archive::request::{Direction, Request};
use crate::archive::survey::{self, Member};
use crate::db::files::{
    BundleName, DateColumn, Manifest, Origin, Sieve, Storage, StoredTable, TextForm, records_of, table_folder,
};
use crate::db::{Db, Layout, Row, Server, TableName};
use crate::model::files::FileFormat;
use crate::model::moment::Moment;
use crate::model::text::counted;

/// These are about the table that rows leave, and from files they leave none.
const CHECKS_ON_DELETES: [&str; 2] = ["references", "children"];

pub fn storage(request: &Request) -> Result<Storage> {
    Storage::at(request.archive.as_ref().context("a purge has no files")?, request.db_options().deadline)
        .context("dest")
}

/// The column of the age, or else a date column that the filter limits.
fn date_column(request: &Request, inspection: &Inspection) -> Option<DateColumn> {
    let table = &inspection.members[0].production;
    if let Some((name, _)) = &request.selection.age {
        return Some(DateColumn { name: table.column(name)?.name.clone(), format: request.selection.column_format });
    }
    let mut limited = inspection.filter.as_ref()?.ranged_columns().into_iter();
    let name = limited.rfind(|name| table.column(name).is_some_and(|column| column.is_date()))?;
    Some(DateColumn { name, format: None })
}

/// All but the run.
pub fn origin(request: &Request, server: &Server, inspection: &Inspection) -> Origin {
    let stored = |member: &Member| StoredTable::of(&member.production, &member.key, member.archive_name.clone());
    Origin {
        home_id: String::new(),
        home: String::new(),
        run: 0,
        step: 0,
        shard: request.files.shard.clone(),
        server: format!("{} ({})", server.endpoint, server.version),
        spelling: Origin::spelling_of(server),
        kept_in_source: request.direction == Direction::Copy,
        date: date_column(request, inspection),
        tables: inspection.members.iter().map(stored).collect(),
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
        Verdict::Refuse("two tables of the family would share a folder; rename one".to_owned())
    } else if request.replicas.dest.is_some() {
        Verdict::Refuse("files have no replica to wait for; leave out dest_replica".to_owned())
    } else if !request.options.dest_index.is_empty() {
        Verdict::Refuse("files have no indexes; leave out dest_index".to_owned())
    } else if is_text && !TextForm::suits(origin) {
        Verdict::Refuse("tsv and csv are what MySQL's LOAD DATA reads; use parquet for this source".to_owned())
    } else if is_text && origin.tables.iter().any(TextForm::holds_instants) {
        Verdict::Warn("TIMESTAMP values are written in UTC; load them after SET time_zone = '+00:00'".to_owned())
    } else {
        Verdict::Pass
    }
}

/// Completes the plan of an archive or a copy.
pub async fn add_to_plan(request: &Request, server: &Server, inspection: &mut Inspection) -> Result<()> {
    let (storage, options, origin) = (storage(request)?, &request.files.options, origin(request, server, inspection));
    let (plan, root) = (&mut inspection.plan, &origin.tables[0].archive);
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
    if origin.kept_in_source {
        plan.warnings
            .push("files are not searched for earlier copies, so each run copies every matching row again".to_owned());
    }
    Ok(())
}

/// The rows that a restore asks for.
pub struct Wanted<'a> {
    request: &'a Request,
    since: Option<String>,
    before: Option<String>,
}

impl<'a> Wanted<'a> {
    pub fn by(request: &'a Request) -> Result<Self> {
        let [since, before] = request.files.dates.bounds()?;
        Ok(Self { request, since, before })
    }

    fn overlaps(&self, oldest: &str, newest: &str) -> bool {
        self.since.as_deref().is_none_or(|since| newest >= since)
            && self.before.as_deref().is_none_or(|before| oldest < before)
    }

    /// The bundles whose names do not rule them out, in the order in which they are restored.
    pub async fn candidates(&self, storage: &Storage, root: &TableName) -> Result<Vec<BundleName>> {
        let names = storage.list(&format!("{}/manifest", records_of(Some(root)))).await?;
        let may_hold_some = |bundle: &BundleName| {
            let month = bundle.month();
            (month == "none" || self.overlaps(month, &format!("{month}-99")))
                && self.request.files.run.as_ref().is_none_or(|(_, run, _)| bundle.is_of_run(*run))
        };
        let manifests = names.iter().filter(|name| Manifest::is_name(name));
        let mut bundles: Vec<BundleName> =
            manifests.map(|name| BundleName::of_file(name)).filter(may_hold_some).collect();
        bundles.sort_by(|a, b| a.lineage().cmp(b.lineage()));
        Ok(bundles)
    }

    /// `None` when the bundle holds no wanted row. Otherwise the sieve for the filter, if there is one.
    pub async fn sieve_for(&self, manifest: &Manifest) -> Result<Option<Option<Sieve>>> {
        let (files, origin) = (&self.request.files, &manifest.origin);
        let is_of_run = |(home, run, step): &(String, i64, usize)| {
            (home, *run, *step) == (&origin.home_id, origin.run, origin.step)
        };
        let is_in_range =
            manifest.dates.as_ref().map_or(!files.dates.is_set(), |[oldest, newest]| self.overlaps(oldest, newest));
        if origin.shard != files.shard || !is_in_range || !files.run.as_ref().is_none_or(is_of_run) {
            return Ok(None);
        }
        let Some(filter) = &self.request.selection.filter else { return Ok(Some(None)) };
        let mut sieve = Sieve::new(origin, filter).await?;
        Ok(sieve.may_match(manifest).await?.then_some(Some(sieve)))
    }

    pub fn range_test(&self, manifest: &Manifest) -> impl Fn(&Row) -> bool + Send + Sync + use<'_, 'a> {
        let date_of = manifest.origin.dating();
        move |row| !self.request.files.dates.is_set() || date_of(row).is_some_and(|date| self.overlaps(&date, &date))
    }
}

/// Production's tables in the order of the bundle's, laid out as its rows are.
pub fn layouts_for(manifest: &Manifest, members: &[Member]) -> Result<Vec<Layout>> {
    if let Some(load) = &manifest.files[0].load {
        bail!("refused: {} is a text file, which the server itself loads: {load}", manifest.files[0].path);
    }
    let layout = |stored: &StoredTable| {
        let Some(member) = members.iter().find(|member| member.archive_name.table == stored.archive.table) else {
            bail!(
                "refused: these rows left with their children in {0}; bring them back too with --child {0}",
                stored.source.table
            )
        };
        let lacking = |column: &&crate::db::Column| {
            let is_stored = stored.columns.iter().any(|own| own.name.to_lowercase() == column.name.to_lowercase());
            !is_stored && column.needs_value()
        };
        if let Some(column) = member.production.columns.iter().find(lacking) {
            bail!(
                "refused: {} needs a value for {}, which its files lack; give it a default",
                member.production.name,
                column.name
            );
        }
        stored.layout(&member.production, &member.key, None)
    };
    manifest.origin.tables.iter().map(layout).collect()
}

pub async fn inspect_restore(production: &mut Db, request: &Request, is_under_way: bool) -> Result<Inspection> {
    let mut members = survey::production_members(production, request).await?;
    survey::name_archives(request, &mut members);
    let (storage, wanted, root) = (storage(request)?, Wanted::by(request)?, &members[0]);
    let (server, dates) = (production.server().clone(), &request.files.dates);
    let conditions = [
        request.selection.filter.clone(),
        dates.since.as_ref().map(|date| format!("since {date}")),
        dates.before.as_ref().map(|date| format!("before {date}")),
    ];
    let mut plan = Plan {
        action: request.direction.name(),
        table: root.production.name.table.clone(),
        source: format!("{} on {} ({})", root.production.name, server.endpoint, server.version),
        shard: request.files.shard.clone(),
        children: members[1..].iter().map(|member| member.production.name.to_string()).collect(),
        filter: Some(conditions.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()),
        key: root.key.clone(),
        ..Plan::default()
    };
    let has_staged = check_storage(&mut plan, &storage, &root.archive_name).await?;
    let (mut needed, mut seen, mut notes) = (0, 0, BTreeSet::new());
    for bundle in wanted.candidates(&storage, &root.archive_name).await? {
        let Some(manifest) = Manifest::load(&storage, &Manifest::name(&root.archive_name, &bundle)).await? else {
            continue;
        };
        seen += 1;
        plan.table_rows += manifest.files[0].rows;
        if wanted.sieve_for(&manifest).await?.is_none() {
            if manifest.origin.shard.is_some() && request.files.shard.is_none() {
                notes.insert("the files of shards are passed over; name one with --merge-as".to_owned());
            } else if manifest.dates.is_none() && dates.is_set() {
                notes.insert("files whose rows have no date are passed over; restore those with --where".to_owned());
            }
            continue;
        }
        if manifest.origin.spelling != Origin::spelling_of(&server) {
            bail!(
                "refused: the files hold rows from {}, and rows move only between servers of one kind",
                manifest.origin.server
            );
        }
        for layout in layouts_for(&manifest, &members)? {
            let dropped = layout.fields.iter().filter(|field| field.absent).map(|field| &field.column.name);
            notes.extend(
                dropped.map(|name| format!("{name} is not in {}, so rows with a value in it stay", layout.name())),
            );
        }
        (needed, plan.estimated_rows) = (needed + 1, plan.estimated_rows + manifest.files[0].rows);
    }
    let folder = storage.locate(&table_folder(&root.archive_name));
    notes.extend((seen == 0 && !has_staged).then(|| format!("{folder} holds no such files")));
    notes.extend(has_staged.then(|| "a run has staged files here; an interrupted one is recovered first".to_owned()));
    plan.estimate_is_upper_bound = plan.filter.is_some() && needed > 0;
    plan.dest = Some(format!("{} in {folder}", counted(needed, "Parquet file")));
    let mut subject =
        Subject { request, production, archive: None, members: &members, filter: None, walk: None, is_under_way };
    for check in
        preflight::run(&mut subject).await?.into_iter().filter(|check| !CHECKS_ON_DELETES.contains(&check.name))
    {
        plan.add_check(check.name, check.verdict);
    }
    plan.add_check(
        "files",
        if notes.is_empty() { Verdict::Pass } else { Verdict::Warn(Vec::from_iter(notes).join("; ")) },
    );
    Ok(Inspection { plan, members, filter: None, walk: None })
}
