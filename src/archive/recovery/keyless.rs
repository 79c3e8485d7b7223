//! Whether an interrupted transaction committed, in a table with no key, where only the number of identical rows tells.

use anyhow::Result;
use foldhash::HashMap;

use super::ended_boot;
use crate::archive::End;
use crate::archive::journal::{Entry, Write, unpack};
use crate::db::{Counts, Key, PackedKeys, tally};

/// So many unmarked neighbours that are gone look less like the application's work than like a delete which the journal
/// has lost, as when its host was set back to a snapshot.
const GONE_IN_A_ROW: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    Undone,
    Unknown,
}

pub fn keys_in(packed: Option<&PackedKeys>) -> Result<Vec<Key>> {
    Ok(unpack(packed.map(std::slice::from_ref).unwrap_or_default())?.pop().unwrap_or_default())
}

fn count(counts: &Counts<'_>, key: &Key) -> usize {
    counts.get(key).copied().unwrap_or(0)
}

/// The application may have added or deleted an identical row since, so a key counts only if it looks like most others
/// of its transaction. `absent` is how missing rows look. One DELETE can take most of a batch, so that needs them all.
fn by_majority(looks: &mut [(&Key, Outcome)], absent: Outcome) {
    let fewest = |outcome: Outcome| if outcome == absent { looks.len() } else { looks.len() / 2 + 1 };
    let has_most = |outcome: &Outcome| looks.iter().filter(|(_, look)| look == outcome).count() >= fewest(*outcome);
    let majority = [Outcome::Committed, Outcome::Undone].into_iter().find(has_most);
    looks.iter_mut().filter(|(_, look)| Some(*look) != majority).for_each(|(_, look)| *look = Outcome::Unknown);
}

/// What became of the delete of each marked key, and of each other that may have had one.
pub async fn deletes(entry: &Entry, from: &mut End) -> Result<HashMap<Key, Outcome>> {
    let mut outcomes: HashMap<Key, Outcome> = entry.marked(0)?.into_iter().map(|key| (key, Outcome::Unknown)).collect();
    // Rows that are there again may be twins, or a replica may have their delete.
    let has_restarted = ended_boot(entry, from).await?.is_some();
    for removal in &entry.removals {
        let (rows, remaining) = (keys_in(Some(&removal.rows))?, keys_in(Some(&removal.remaining))?);
        let (deleted, remaining) = (tally(&rows), tally(&remaining));
        let now = from.counts(0, &Vec::from_iter(&rows)).await?;
        let look = |key: &Key| match now[key].saturating_sub(count(&remaining, key)) {
            _ if removal.is_committed && !has_restarted => Outcome::Committed,
            0 => Outcome::Committed,
            present if present >= deleted[key] && !has_restarted => Outcome::Undone,
            _ => Outcome::Unknown,
        };
        let mut looks = Vec::from_iter(deleted.keys().map(|key| (*key, look(key))));
        by_majority(&mut looks, Outcome::Committed);
        outcomes.extend(looks.into_iter().map(|(key, outcome)| (key.clone(), outcome)));
    }
    let mut owned = keys_in(entry.owned.first())?;
    owned.dedup();
    let unmarked = Vec::from_iter(owned.iter().filter(|key| entry.aside.is_none() && !outcomes.contains_key(*key)));
    let now = from.counts(0, &unmarked).await?;
    let is_gone = |key: &&Key| now[key] == 0;
    if unmarked.windows(owned.len().clamp(2, GONE_IN_A_ROW)).any(|neighbours| neighbours.iter().all(is_gone)) {
        outcomes.extend(unmarked.iter().copied().filter(is_gone).map(|key| (key.clone(), Outcome::Unknown)));
    }
    Ok(outcomes)
}

/// What became of a restore's write of each owned key, with the number of its rows.
pub async fn writes(entry: &Entry, production: &mut End) -> Result<HashMap<Key, (Outcome, usize)>> {
    let (rows, earlier) = (keys_in(entry.owned.first())?, keys_in(entry.earlier.first())?);
    let (written, earlier) = (tally(&rows), tally(&earlier));
    let now = production.counts(0, &Vec::from_iter(&rows)).await?;
    let look = |key: &Key| match now[key].saturating_sub(count(&earlier, key)) {
        _ if entry.write == Write::Confirmed => Outcome::Committed,
        _ if entry.is_unsent => Outcome::Undone,
        0 => Outcome::Undone,
        added if added >= written[key] => Outcome::Committed,
        _ => Outcome::Unknown,
    };
    let mut looks = Vec::from_iter(written.keys().map(|key| (*key, look(key))));
    if entry.write == Write::AtOnce {
        by_majority(&mut looks, Outcome::Undone);
    }
    Ok(looks.into_iter().map(|(key, outcome)| (key.clone(), (outcome, written[key]))).collect())
}
