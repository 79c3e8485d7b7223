//! Which partitions are due, and whether they can be taken whole.

use anyhow::Result;
use jiff::civil::DateTime;

use crate::archive::plan::legal_hold;
use crate::archive::plan::{Member, Plan, Verdict, asides_of, build_filter, cutoff_for, minimum_age, survey};
use crate::archive::ranges::{running_out, shown};
use crate::archive::{Request, Search, find_replicas, rowwise};
use crate::db::{Cutoff, Db, Filter, Partition, Partitioning, TriggerEvent};
use crate::model::{Age, Direction, Refusal, bytes, count, counted, refuse};
use crate::store::Home;

/// Of the due partitions, and of those that stay, the plan lists this many each.
const MOST_LISTED: usize = 5;

pub struct Survey {
    pub root: Member,
    pub partitioning: Partitioning,
    pub cutoff: Cutoff,
    /// The age, and any minimum age.
    pub filter: Filter,
    pub due: Vec<Partition>,
    /// Its bounds alone do not show that every row of a partition passes the filter.
    pub has_other_conditions: bool,
}

/// One whose end is before 1972 is there to catch NULLs.
pub fn is_due(partition: &Partition, cutoff: DateTime) -> bool {
    partition.to.is_some_and(|to| to.year() > 1971 && to <= cutoff)
}

impl Survey {
    pub async fn of(db: &mut Db, request: &Request, cutoff: Option<&Cutoff>) -> Result<Self> {
        let root = survey::production_members(db, request).await?.swap_remove(0);
        let (table, name) = (&root.production, &root.production.name);
        legal_hold::check_table(db, table).await?;
        let partitioning = db
            .partitioning(table)
            .await?
            .map_err(|cause| Refusal(format!("{name} {cause}; leave out whole_partitions")))?;
        let Some((column, age)) = &request.selection.age else {
            refuse!("whole_partitions needs column and older_than")
        };
        let (own, format) = (&partitioning.column, partitioning.scale.column_format());
        if table.column(column) != Some(own) {
            refuse!(
                "{name} is partitioned by {}, and not by {column}; go by that column, or leave out whole_partitions",
                own.name
            );
        }
        if let Some(format) = format.filter(|format| Some(*format) != request.selection.column_format) {
            refuse!(
                "the partitions of {name} count in {0}; set column_format to {0}",
                format!("{format:?}").to_lowercase()
            );
        }
        let cutoff = cutoff.cloned().unwrap_or(cutoff_for(db, table, request, *age).await?);
        if table.computes || request.options.allow_triggers {
            db.engine.compute_as_client(&db.server().clone()).await?;
        }
        let mut filter = build_filter(db, table, request, Some(&cutoff), None).await?;
        let by_age = filter.sql.clone();
        minimum_age::enforce(
            db,
            request,
            &[table],
            &mut filter,
            &mut Plan { cutoff: Some(cutoff.clone()), ..Plan::default() },
        )
        .await?;
        let due =
            partitioning.partitions.iter().filter(|one| is_due(one, partitioning.time_of(&cutoff))).cloned().collect();
        Ok(Self { has_other_conditions: filter.sql != by_age, root, partitioning, cutoff, filter, due })
    }

    fn lines(&self, age: Age) -> Vec<String> {
        let size = |one: &Partition| format!("about {} rows, {}", count(one.rows), bytes(one.bytes));
        let leaves = |one: &Partition| {
            format!("{} leaves: before {}, {}", one.name, one.to.map(shown).unwrap_or_default(), size(one))
        };
        let stays = |one: &Partition| match one.to.filter(|to| to.year() > 1971).and_then(|to| age.after(to).ok()) {
            Some(due) => format!("{} stays until {}", one.name, shown(due)),
            None => format!("{} stays, whatever its rows' age: {}", one.name, size(one)),
        };
        let others = self.partitioning.partitions.iter().filter(|one| !self.due.contains(one));
        let total = bytes(self.due.iter().map(|one| one.bytes).sum());
        let mut lines =
            vec![format!("{} of {} are due, with {total}", self.due.len(), self.partitioning.partitions.len())];
        for (own, fate) in
            [(Vec::from_iter(self.due.iter().map(leaves)), "leave"), (others.map(stays).collect(), "stay")]
        {
            let more = own.len().saturating_sub(MOST_LISTED) as u64;
            lines.extend(
                own.into_iter().take(MOST_LISTED).chain((more > 0).then(|| format!("{} more {fate}", count(more)))),
            );
        }
        lines
    }
}

async fn check(home: &Home, db: &mut Db, request: &Request, survey: &Survey) -> Result<Verdict> {
    let name = &survey.root.production.name;
    if survey.partitioning.has_subpartitions && survey.due.iter().any(|one| one.table.is_none()) {
        return Ok(Verdict::Refuse(format!(
            "{name} has subpartitions, so no partition can be exchanged; leave out whole_partitions"
        )));
    }
    if let Some(bar) = db.partitioner()?.bar_to_taking(name).await? {
        return Ok(Verdict::Refuse(bar));
    }
    let replicas = find_replicas(home, db, &Search::on(&request.production, &request.ignored_of_production())).await?;
    if let Some(replica) = replicas.reached.iter().find(|replica| !replica.is_standby) {
        return Ok(Verdict::Refuse(format!(
            "the replica {} filters or delays its changes, and halts if it lacks the table that a partition is exchanged with; \
             if it replicates all of {}, name it in ignore_replica, and otherwise leave out whole_partitions",
            replica.address.endpoint(),
            name.database
        )));
    }
    let mut effects = Vec::new();
    for (event, effect) in [
        (TriggerEvent::Delete, "would not fire, since the rows leave by DDL"),
        (TriggerEvent::Insert, "would fire for any row that cannot be moved, and is put back"),
    ] {
        let triggers = db.engine.triggers(name, event).await?;
        effects.extend((!triggers.is_empty()).then(|| format!("{} on {name} {effect}", triggers.join(", "))));
    }
    Ok(match (effects.join("; "), request.options.allow_triggers) {
        (effects, _) if effects.is_empty() => Verdict::Pass,
        (effects, true) => Verdict::Warn(effects),
        (effects, false) => Verdict::Refuse(format!("{effects}. If that is intended, set allow_triggers")),
    })
}

pub async fn plan(home: &Home, db: &mut Db, request: &Request, survey: &Survey) -> Result<Plan> {
    let table = &survey.root.production;
    let mut fixed = request.clone();
    fixed.selection.cutoff = Some(survey.cutoff.clone());
    let mut plan = rowwise::dry_run(home, &fixed).await?;
    plan.add_check("partitions", check(home, db, request, survey).await?);
    plan.partitions = request.selection.age.iter().flat_map(|(_, age)| survey.lines(*age)).collect();
    plan.estimated_rows = survey.due.iter().map(|one| one.rows).sum();
    for aside in asides_of(db, table).await? {
        let rows = db.engine.describe(&aside).await?.map_or(0, |own| own.estimated_rows);
        plan.partitions
            .insert(0, format!("{aside} was set aside earlier, and is finished first: about {}", counted(rows, "row")));
        plan.estimated_rows += rows;
    }
    plan.table_rows = survey.partitioning.partitions.iter().map(|one| one.rows).sum::<u64>().max(plan.estimated_rows);
    if request.direction == Direction::Archive && !request.has_files() {
        plan.dest_bytes = survey.due.iter().map(|one| one.bytes).sum();
    }
    plan.runs_out = running_out(&table.name, &survey.partitioning);
    plan.warnings.extend(plan.runs_out.clone());
    plan.tables = request.options.dest_per.map(|per| format!("one for each {}", per.name()));
    (plan.index, plan.estimate_is_upper_bound) = (None, false);
    Ok(plan)
}

pub async fn dry_run(home: &Home, request: &Request) -> Result<Plan> {
    let mut db = Db::connect(&request.production, &request.db_options("plan")).await?;
    let survey = Survey::of(&mut db, request, None).await?;
    plan(home, &mut db, request, &survey).await
}
