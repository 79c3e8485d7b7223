//! The replicas that a move paces itself by, and those that must have each batch before it is deleted.

use anyhow::Result;

use super::Plan;
use super::inspect::{Inspection, Standby};
use crate::archive::Request;
use crate::archive::throttle::{Found, find_replicas, try_connecting};
use crate::db::{Db, DbResult, Marker, Relation, TableName};
use crate::model::{Address, Direction, counted};
use crate::store::Home;

/// Whether the replica follows `primary`, and applies each of `tables` at once.
async fn gets_tables(primary: &mut Db, replica: &Address, tables: &[TableName]) -> DbResult<Vec<bool>> {
    let (mut replica, mut gets) = (try_connecting(replica).await?, Vec::new());
    let follows = replica.relation_to(primary).await? == Relation::Follows;
    for table in tables {
        gets.push(follows && replica.engine.applies_at_once(table).await?);
    }
    Ok(gets)
}

/// Those of the `found` and the `named` replicas of `primary` that could take over with the rows of `tables`.
async fn standbys(
    primary: &mut Db,
    found: &Found,
    named: &[&Address],
    tables: &[TableName],
    plan: &mut Plan,
) -> Vec<Standby> {
    let (mut standbys, asked) = (Vec::new(), [&[Marker::table_beside(&tables[0])], tables].concat());
    let reached = found.reached.iter().map(|replica| (&replica.address, replica.is_standby));
    for (address, is_plain) in reached.chain(named.iter().map(|address| (*address, false))) {
        let gets = if is_plain {
            vec![true; asked.len()]
        } else {
            gets_tables(primary, address, &asked).await.unwrap_or_default()
        };
        let Some((gets_stamps, gets)) = gets.split_first() else { continue };
        match tables.iter().zip(gets).find(|(_, gets)| !**gets) {
            None => standbys.push(Standby { address: address.clone(), gets_stamps: *gets_stamps }),
            Some((lacked, _)) if gets.contains(&true) => plan
                .warnings
                .push(format!("the replica {} leaves {lacked} out, so it cannot take over", address.name())),
            Some(_) => {}
        }
    }
    standbys
}

pub async fn add_replicas(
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
    if request.is_restore() {
        let tables = Vec::from_iter(inspection.members.iter().map(|member| member.production.name.clone()));
        let named = Vec::from_iter(request.replicas.read.iter().chain(&request.replicas.watched));
        inspection.standbys = standbys(production, &inspection.replicas, &named, &tables, &mut inspection.plan).await;
        return Ok(());
    }
    let Some((db, address)) = archive.zip(request.archive.as_ref()) else { return Ok(()) };
    // On one server a failover that loses a copy loses the later delete too.
    let is_apart = db.server().identity != production.server().identity;
    if is_apart {
        inspection.dest_replicas =
            find_replicas(home, db, address, &Vec::from_iter(&request.replicas.dest), ignored).await?;
    }
    let found = if is_apart { &inspection.dest_replicas } else { &inspection.replicas };
    let (database, server) = (&inspection.members[0].archive_name.database, db.server().name.clone());
    if !found.names().is_empty() && !db.engine.logs_changes_in(database).await? {
        inspection.dest_replicas = Found::default();
        let cause = format!("{server} leaves {database} out of its binlog");
        inspection.plan.warnings.push(format!("{cause}, so no replica has the archive, and none could take over"));
    } else if is_apart && found.unmeasured > 0 {
        inspection.plan.warnings.push(format!(
            "the dest has {} that this account cannot see into, and that a failover could find without the latest rows. \
             Name each with --dest-replica or `conn add --replica`, or with --ignore-replica",
            counted(found.unmeasured as u64, "replica")
        ));
    }
    let tables = Vec::from_iter(inspection.members.iter().map(|member| member.archive_name.clone()));
    inspection.standbys = standbys(db, &inspection.dest_replicas, &[], &tables, &mut inspection.plan).await;
    Ok(())
}
