//! The replicas that a move paces itself by, and those that must have each batch before it is deleted.

use anyhow::Result;

use super::Plan;
use super::inspect::Inspection;
use crate::archive::Request;
use crate::archive::throttle::{find_replicas, try_connecting};
use crate::db::{Db, DbResult, Marker, Relation, Server, TableName};
use crate::model::{Address, Direction, counted};
use crate::store::Home;
use crate::work::{Found, KnownReplicas, Standby};

/// Whether each of `tables` gets at once from `primary` to the last replica of `path`, if each follows the one before.
async fn gets_tables(primary: &mut Db, path: &[&Address], tables: &[TableName]) -> DbResult<Option<Vec<bool>>> {
    let (mut relay, mut gets) = (None::<Db>, vec![true; tables.len()]);
    for address in path {
        let (mut replica, is_relayed) = (try_connecting(address).await?, relay.is_some());
        let upstream = relay.as_mut().unwrap_or(&mut *primary);
        if replica.relation_to(upstream).await? != Relation::Follows {
            return Ok(None);
        }
        let channel = replica.channel_from(upstream).await?;
        for (table, gets) in tables.iter().zip(&mut gets) {
            *gets &= !is_relayed || upstream.engine.logs_changes_in(&table.database).await?;
            *gets &= replica.engine.applies_at_once(table, channel).await?;
        }
        relay = Some(replica);
    }
    Ok(Some(gets))
}

/// Those of the `found` and the `named` replicas of `primary` that could take over with the rows of `tables`.
async fn standbys(
    primary: &mut Db,
    found: &Found,
    named: &[&Address],
    tables: &[TableName],
    known: &KnownReplicas,
    plan: &mut Plan,
) -> Vec<Standby> {
    let (mut standbys, asked) = (Vec::new(), [&[Marker::table_beside(&tables[0])], tables].concat());
    let reached = found.reached.iter().map(|replica| (&replica.address, &replica.relays[..], replica.is_standby));
    for (address, relays, is_plain) in reached.chain(named.iter().map(|address| (*address, &[][..], false))) {
        let gets = if is_plain && relays.is_empty() {
            vec![true; asked.len()]
        } else {
            let path = Vec::from_iter(relays.iter().chain([address]));
            gets_tables(primary, &path, &asked).await.ok().flatten().unwrap_or_default()
        };
        let Some((gets_stamps, gets)) = gets.split_first() else {
            standbys.extend(known.standby_at(address));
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
    standbys.iter().cloned().for_each(|standby| known.add_standby(standby));
    standbys
}

/// With those that the run has found earlier.
async fn find(
    home: &Home,
    primary: &mut Db,
    address: &Address,
    named: &[&Address],
    ignored: &[String],
    known: &KnownReplicas,
) -> Result<Found> {
    let found = find_replicas(home, primary, address, named, ignored).await?;
    let left_out = named.iter().map(|one| one.endpoint()).chain(ignored.iter().cloned());
    let search = |server: String| Vec::from_iter([server].into_iter().chain(left_out.clone()));
    let Server { identity, system, .. } = primary.server();
    let place = system.as_ref().map(|system| format!("{system} at {}", address.endpoint()));
    Ok(place.into_iter().chain([identity.clone()]).map(search).fold(found, |found, own| known.complete(own, found)))
}

pub async fn add_replicas(
    home: &Home,
    production: &mut Db,
    archive: Option<&mut Db>,
    request: &Request,
    known: &KnownReplicas,
    Inspection { plan, members, replicas, dest_replicas, standbys: awaited, .. }: &mut Inspection,
) -> Result<()> {
    let ignored = &request.options.ignore_replica;
    if request.direction == Direction::Copy {
        return Ok(());
    }
    let named: Vec<&Address> = request.watched_replicas().collect();
    *replicas = find(home, production, &request.production, &named, ignored, known).await?;
    plan.found_replicas = replicas.names();
    let limits = &request.options.limits;
    if limits.lag_in_force().is_some() && limits.rows_per_second.is_none() {
        plan.warnings.extend(replicas.caution(production));
    }
    if request.is_restore() {
        let tables = Vec::from_iter(members.iter().map(|member| member.production.name.clone()));
        let named = Vec::from_iter(request.replicas.read.iter().chain(&request.replicas.watched));
        *awaited = standbys(production, replicas, &named, &tables, known, plan).await;
        return Ok(());
    }
    let Some((db, address)) = archive.zip(request.archive.as_ref()) else { return Ok(()) };
    // On one server a failover that loses a copy loses the later delete too.
    let is_apart = db.server().identity != production.server().identity;
    if is_apart {
        *dest_replicas = find(home, db, address, &Vec::from_iter(&request.replicas.dest), ignored, known).await?;
    }
    let found = if is_apart { &*dest_replicas } else { &*replicas };
    let (database, server) = (&members[0].archive_name.database, db.server().name.clone());
    if !found.names().is_empty() && !db.engine.logs_changes_in(database).await? {
        *dest_replicas = Found::default();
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
    *awaited = standbys(db, dest_replicas, &[], &tables, known, plan).await;
    Ok(())
}
