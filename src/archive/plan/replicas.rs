//! The replicas that a move paces itself by, and those that must have each batch before it is deleted.

use anyhow::Result;

use super::Plan;
use super::checks::Verdict;
use crate::archive::Request;
use crate::archive::throttle::{Search, find_replicas, flags_to_ignore, try_connecting};
use crate::db::{Db, DbResult, Marker, PublishedTable, Relation, Role, Server, TableName};
use crate::model::{Address, Direction, counted};
use crate::store::Home;
use crate::work::{BothSides, Found, KnownReplicas, Obstacle, Standby, Untracked};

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

/// Those of the `found` and the `named` replicas of `primary` that could take over with the rows of any of `tables`.
/// Those that are named as `receivers` are waited for in any case, and are listed only if they lack some tables.
async fn standbys(
    primary: &mut Db,
    found: &Found,
    [named, receivers]: [&[&Address]; 2],
    tables: &[TableName],
    known: &KnownReplicas,
    plan: &mut Plan,
) -> Result<Vec<Standby>> {
    let (mut standbys, asked) = (Vec::new(), [&[Marker::table_beside(&tables[0])], tables].concat());
    let reached = found.reached.iter().map(|replica| (&replica.address, &replica.relays[..], replica.is_standby));
    let named = named.iter().chain(receivers.iter().filter(|_| tables.len() > 1));
    for (address, relays, is_plain) in reached.chain(named.map(|address| (*address, &[][..], false))) {
        let mut gets = if is_plain && relays.is_empty() {
            vec![true; asked.len()]
        } else {
            let path = Vec::from_iter(relays.iter().chain([address]));
            gets_tables(primary, &path, &asked).await.ok().flatten().unwrap_or_default()
        };
        for (table, gets) in asked.iter().zip(&mut gets) {
            *gets &= primary.engine.logs_changes_in(&table.database).await?;
        }
        let Some((&gets_stamps, gets)) = gets.split_first() else {
            standbys.extend(known.standby_at(address));
            continue;
        };
        let left_out = Vec::from_iter((0..tables.len()).filter(|ordinal| !gets[*ordinal]));
        if left_out.len() == tables.len() || left_out.is_empty() && receivers.contains(&address) {
            continue;
        }
        plan.warnings.extend(left_out.iter().map(|ordinal| {
            format!("the replica {} leaves {} out, and would take over without it", address.name(), tables[*ordinal])
        }));
        standbys.push(Standby { address: address.clone(), gets_stamps, left_out });
    }
    standbys.iter().cloned().for_each(|standby| known.add_standby(standby));
    Ok(standbys)
}

/// With those that the run has found earlier.
async fn find(home: &Home, primary: &mut Db, search: &Search<'_>, known: &KnownReplicas) -> Result<Found> {
    let found = find_replicas(home, primary, search).await?;
    let left_out = search.named.iter().map(|one| one.endpoint()).chain(search.ignored.iter().cloned());
    let key = |server: String| Vec::from_iter([server].into_iter().chain(left_out.clone()));
    let Server { identity, system, database, .. } = primary.server();
    let place = system.as_ref().map(|system| format!("{database:?} of {system} at {}", search.address.endpoint()));
    Ok(place.into_iter().chain([identity.clone()]).map(key).fold(found, |found, own| known.complete(own, found)))
}

/// A subscriber has only the tables that are published.
async fn drop_idle_subscribers(
    primary: &mut Db,
    found: &mut Found,
    tables: &[TableName],
    plan: &mut Plan,
) -> DbResult<()> {
    let mut roles = found.tracked.iter().map(|one| one.follower.role).chain(found.untracked.iter().map(|one| one.role));
    if !roles.any(|role| role == Role::Subscriber) {
        return Ok(());
    }
    let mut left_out = Vec::new();
    for table in tables {
        left_out.extend(primary.engine.publication_of(table).await?.is_none().then_some(table));
    }
    if left_out.len() < tables.len() {
        let warning = |table| format!("no publication has {table}, so a subscriber would take over without it");
        plan.warnings.extend(left_out.into_iter().map(warning));
        return Ok(());
    }
    found.has_idle_subscribers = true;
    found.tracked.retain(|one| one.follower.role != Role::Subscriber);
    found.untracked.retain(|one| one.role != Role::Subscriber);
    Ok(())
}

/// Why a subscriber would halt at restored rows, or lack archived ones, with the remedy.
async fn misfit_of_publications(
    primary: &mut Db,
    found: &Found,
    tables: &[TableName],
    request: &Request,
) -> DbResult<Option<String>> {
    let subscribers = found.tracked.iter().map(|one| &one.follower).filter(|one| one.role == Role::Subscriber);
    let names = Vec::from_iter(subscribers.map(|one| one.key().to_owned()));
    for table in tables.iter().filter(|_| !names.is_empty()) {
        let publications = primary.engine.publications(table).await?;
        let cause = if request.is_restore() {
            publications.iter().find(|one| one.has_inserts && !one.has_deletes).map(|PublishedTable { publication, .. }| {
                format!(
                    "the publication {publication} leaves out the deletes of {table}, so a subscriber may still have these rows, and would \
                     halt at their keys. Delete them there first. Then, or if no subscriber has them"
                )
            })
        } else {
            let has_whole = publications.iter().any(|one| one.has_inserts && one.is_whole);
            publications.first().filter(|_| !has_whole).map(|PublishedTable { publication, .. }| {
                format!(
                    "the publication {publication} leaves out rows, columns or the inserts of {table}, so a failover to a subscriber could \
                     lose rows that have moved. Publish the whole table. If no subscriber ever takes over"
                )
            })
        };
        if let Some(cause) = cause {
            return Ok(Some(format!("{cause}, pass {}", flags_to_ignore(&names))));
        }
    }
    Ok(None)
}

/// Why a failover of `receiver` could lose rows that have moved, with the remedy.
fn refusal(receiver: &Db, untracked: &[Untracked], request: &Request) -> Option<String> {
    let obstacle = &untracked.first()?.obstacle;
    let is_alike = |one: &&Untracked| one.obstacle == *obstacle;
    let names = Vec::from_iter(untracked.iter().filter(is_alike).map(|one| one.name.clone()));
    let (server, listed) = (&receiver.server().name, names.join(", "));
    let naming = if request.is_restore() || names.len() > 1 { "" } else { "--dest-replica or " };
    let (cause, remedy) = match obstacle {
        Obstacle::Unseen => (
            format!(
                "{server} has {} that this account cannot reach or see into",
                counted(names.len() as u64, "replica")
            ),
            format!(
                "Run {} there, or name each with {naming}`conn add --replica`. If none ever takes over",
                receiver.engine.grant_for_followers()
            ),
        ),
        Obstacle::Closed(how) => (
            format!("the replica {listed} of {server} {how}"),
            format!(
                "Bring it back, let this account in there, or name it with {naming}`conn add --replica`. If it never takes over"
            ),
        ),
        Obstacle::Gone(how) => (
            format!("the replica {listed} of {server}, which an earlier run met, {how}"),
            "Bring it back. If it is gone for good".to_owned(),
        ),
        Obstacle::Expected(setting) => (
            format!("{server} has {setting} set, and no replica is connected"),
            "Bring its replica back, or turn that off. If that replica never takes over".to_owned(),
        ),
        Obstacle::VacantSlot => (
            format!("nothing is connected to the replication slot {listed} of {server}"),
            "Bring its replica back, or drop the slot. If that replica never takes over".to_owned(),
        ),
    };
    let is_gone = matches!(obstacle, Obstacle::Gone(_));
    let names =
        Vec::from_iter(names.iter().map(|name| if is_gone { Search::name_of_gone(name) } else { name.clone() }));
    Some(format!(
        "{cause}, so a failover could lose rows that have moved. {remedy}, pass {}, or put that name in the \
         ignore_replica of the job or of its connection",
        flags_to_ignore(&names)
    ))
}

/// `tables` are those that take the rows.
pub async fn find_both_sides(
    home: &Home,
    production: &mut Db,
    archive: Option<&mut Db>,
    request: &Request,
    known: &KnownReplicas,
    tables: &[TableName],
    plan: &mut Plan,
) -> Result<BothSides> {
    let mut both = BothSides::default();
    let BothSides { of_production: replicas, of_dest: dest_replicas, standbys: awaited } = &mut both;
    if request.direction == Direction::Copy {
        return Ok(both);
    }
    let (ignored, is_restore) = (&request.ignored_of_production(), request.is_restore());
    let named: Vec<&Address> = request.watched_replicas().collect();
    let search = Search { address: &request.production, named: &named, ignored, is_receiver: is_restore };
    *replicas = find(home, production, &search, known).await?;
    plan.found_replicas = replicas.names();
    let limits = &request.options.limits;
    if limits.lag_in_force().is_some() && limits.rows_per_second.is_none() {
        plan.warnings.extend(replicas.caution(production));
    }
    // On one server a failover that loses a copy loses the later delete too.
    let archive = archive.zip(request.archive.as_ref());
    let life = |db: &Db| (db.server().identity.clone(), db.server().started.clone());
    let is_apart = archive.as_ref().is_none_or(|(db, _)| life(db) != life(production));
    let shares_log = archive.as_ref().is_some_and(|(db, address)| {
        let system = &db.server().system;
        system.is_some() && *system == production.server().system && address.endpoint() == request.production.endpoint()
    });
    let (receiver, found, also_named) = match archive {
        _ if is_restore => {
            (production, replicas, Vec::from_iter(request.replicas.read.iter().chain(&request.replicas.watched)))
        }
        None => return Ok(both),
        Some((db, address)) => {
            if is_apart {
                let named = Vec::from_iter(&request.replicas.dest);
                let ignored = &[&request.options.ignore_replica[..], &request.replicas.ignored_of_dest].concat();
                let search = Search { address, named: &named, ignored, is_receiver: true };
                *dest_replicas = find(home, db, &search, known).await?;
            } else {
                // One subscription can bring the delete, and another the copy.
                dest_replicas
                    .tracked
                    .extend(replicas.tracked.iter().filter(|one| one.follower.role == Role::Subscriber).cloned());
                dest_replicas.untracked.clone_from(&replicas.untracked);
            }
            let found = if is_apart { &*dest_replicas } else { &*replicas };
            let (database, server) = (&tables[0].database, db.server().name.clone());
            let has_any = !found.names().is_empty() || !found.untracked.is_empty();
            if has_any && !db.engine.logs_changes_in(database).await? {
                *dest_replicas = Found::default();
                let cause = format!("{server} leaves {database} out of its binlog");
                plan.warnings.push(format!("{cause}, so no replica has the archive, and none could take over"));
            }
            (db, dest_replicas, Vec::new())
        }
    };
    drop_idle_subscribers(receiver, found, tables, plan).await?;
    found.rosters.retain(|_| is_apart);
    found.untracked.retain(|one| is_apart && !shares_log || one.role == Role::Subscriber);
    if let Some(refusal) = refusal(receiver, &found.untracked, request) {
        plan.add_check("failover", Verdict::Refuse(refusal));
        if found.untracked.iter().any(|one| matches!(one.obstacle, Obstacle::Unseen | Obstacle::Closed(_))) {
            found.remember_in(home)?;
        }
    } else if let Some(misfit) = misfit_of_publications(receiver, found, tables, request).await? {
        plan.add_check("subscribers", Verdict::Refuse(misfit));
    }
    let receivers = Vec::from_iter(request.receiving_replicas());
    *awaited = standbys(receiver, found, [&also_named, &receivers], tables, known, plan).await?;
    Ok(both)
}
