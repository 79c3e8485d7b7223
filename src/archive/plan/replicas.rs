//! The replicas that a move paces itself by, and those that must have each batch before it is deleted.

use anyhow::Result;

use super::Plan;
use super::inspect::Inspection;
use super::known_replicas::{KnownReplicas, Standby};
use crate::archive::Request;
use crate::archive::throttle::{Found, find_replicas, try_connecting};
use crate::db::{Db, DbResult, Marker, Relation, TableName};
use crate::model::{Address, Direction, counted};
use crate::store::Home;

/// Whether the replica applies each of `tables` at once, if it follows `primary`.
async fn gets_tables(primary: &mut Db, replica: &Address, tables: &[TableName]) -> DbResult<Option<Vec<bool>>> {
    let (mut replica, mut gets) = (try_connecting(replica).await?, Vec::new());
    if replica.relation_to(primary).await? != Relation::Follows {
        return Ok(None);
    }
    for table in tables {
        gets.push(replica.engine.applies_at_once(table).await?);
    }
    Ok(Some(gets))
}

/// Those of the `found` and the `named` replicas of `primary` that could take over with the rows of `tables`.
async fn standbys(
    primary: &mut Db,
    found: &Found,
    named: &[&Address],
    tables: &[TableName],
    earlier: &[Standby],
    plan: &mut Plan,
) -> Vec<Standby> {
    let (mut standbys, asked) = (Vec::new(), [&[Marker::table_beside(&tables[0])], tables].concat());
    let reached = found.reached.iter().map(|replica| (&replica.address, replica.is_standby));
    for (address, is_plain) in reached.chain(named.iter().map(|address| (*address, false))) {
        let gets = if is_plain {
            vec![true; asked.len()]
        } else {
            gets_tables(primary, address, &asked).await.ok().flatten().unwrap_or_default()
        };
        let Some((gets_stamps, gets)) = gets.split_first() else {
            standbys.extend(earlier.iter().find(|standby| standby.address == *address).cloned());
            continue;
        };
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
    earlier: &KnownReplicas,
    Inspection { plan, members, replicas, .. }: &mut Inspection,
) -> Result<()> {
    let ignored = &request.options.ignore_replica;
    if request.direction == Direction::Copy {
        return Ok(());
    }
    let named: Vec<&Address> = request.watched_replicas().collect();
    replicas.of_source = find_replicas(home, production, &request.production, &named, ignored).await?;
    replicas.of_source.keep(&earlier.of_source);
    plan.found_replicas = replicas.of_source.names();
    let limits = &request.options.limits;
    if limits.lag_in_force().is_some() && limits.rows_per_second.is_none() {
        plan.warnings.extend(replicas.of_source.caution(production));
    }
    if request.is_restore() {
        let tables = Vec::from_iter(members.iter().map(|member| member.production.name.clone()));
        let named = Vec::from_iter(request.replicas.read.iter().chain(&request.replicas.watched));
        replicas.standbys = standbys(production, &replicas.of_source, &named, &tables, &earlier.standbys, plan).await;
        return Ok(());
    }
    let Some((db, address)) = archive.zip(request.archive.as_ref()) else { return Ok(()) };
    // On one server a failover that loses a copy loses the later delete too.
    let is_apart = db.server().identity != production.server().identity;
    if is_apart {
        replicas.of_dest = find_replicas(home, db, address, &Vec::from_iter(&request.replicas.dest), ignored).await?;
        replicas.of_dest.keep(&earlier.of_dest);
    }
    let found = if is_apart { &replicas.of_dest } else { &replicas.of_source };
    let (database, server) = (&members[0].archive_name.database, db.server().name.clone());
    if !found.names().is_empty() && !db.engine.logs_changes_in(database).await? {
        replicas.of_dest = Found::default();
        let cause = format!("{server} leaves {database} out of its binlog");
        plan.warnings.push(format!("{cause}, so no replica has the archive, and none could take over"));
    } else if is_apart && found.unmeasured > 0 {
        plan.warnings.push(format!(
            "the dest has {} that this account cannot reach or see into, and that a failover could find without the latest rows. \
             Name each with --dest-replica or `conn add --replica`, or with --ignore-replica",
            counted(found.unmeasured as u64, "replica")
        ));
    }
    let tables = Vec::from_iter(members.iter().map(|member| member.archive_name.clone()));
    replicas.standbys = standbys(db, &replicas.of_dest, &[], &tables, &earlier.standbys, plan).await;
    Ok(())
}
