//! Remembers the MySQL and MariaDB replicas that an account sees listed, or only counts, and cannot enter. Their notes have
//! no port, and an id only if the account sees registrations.

use super::memory::{missed, pair_off};
use super::search::Search;
use crate::db::{Follower, Role};
use crate::work::{Found, Obstacle, Remembered};

/// Under the name that `ignore_replica` takes. That of one which is only counted depends on the job, and is left empty.
pub fn note(search: &Search<'_>, follower: &Follower) -> Remembered {
    let name = match follower.registration {
        _ if follower.name == search.name_of_unnamed() => String::new(),
        Some(own) => format!("{}:{}", follower.name, own.port),
        None => follower.name.clone(),
    };
    let id = follower.registration.map(|own| own.server_id.to_string()).unwrap_or_default();
    Remembered { name, port: None, id, slot: None, identity: None, missed_since: None }
}

/// What to remember of `unentered`, which are among all that are `listed`.
pub fn notes(search: &Search<'_>, unentered: &[Follower], listed: &[Follower]) -> Vec<Remembered> {
    // Without ids, only the number of all shows that one is missing.
    let is_counted = unentered.iter().any(|one| one.role == Role::Standby && one.registration.is_none());
    let standbys = if is_counted { listed } else { unentered }.iter().filter(|one| one.role == Role::Standby);
    standbys.map(|one| note(search, one)).collect()
}

/// Tells `found` of those of `earlier` that are not `present`, and returns the ones that stay in memory.
pub fn miss(
    search: &Search<'_>,
    mut earlier: Vec<Remembered>,
    present: &[Remembered],
    found: &mut Found,
) -> Vec<Remembered> {
    let mut present = Vec::from_iter(present);
    pair_off(&mut present, &mut earlier, |old, new| !old.id.is_empty() && old.id == new.id);
    pair_off(&mut present, &mut earlier, |old, new| old.name == new.name);
    pair_off(&mut present, &mut earlier, |old, new| old.id.is_empty() || new.id.is_empty());
    let mut kept = Vec::new();
    for replica in earlier {
        let name = if replica.name.is_empty() { search.name_of_unnamed() } else { replica.name.clone() };
        if search.gives_up(&name) {
            continue;
        }
        let host = name.rsplit_once(':').filter(|_| !replica.id.is_empty()).map_or(&name[..], |(host, _)| host);
        if !(search.ignores(&name) || search.ignores(host)) {
            found.add_untracked(&name, Role::Standby, Obstacle::Gone("is not seen to be connected".to_owned()));
        }
        kept.extend(missed(&replica));
    }
    kept
}
