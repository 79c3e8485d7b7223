//! Watches for a dest that is fed from the source, and so deletes each copy once its row has left.
//!
//! A feed that started without a snapshot shows no sooner than that. So a new pair of tables starts with one small
//! batch whose rows are saved in the home, and samples of the batches that follow are looked for again and again.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::end::{End, rows_under};
use super::family::Family;
use super::journal::Journal;
use super::ledger::Ledger;
use super::records::ADOPT;
use super::request::{Direction, Request};
use super::survey::Member;
use crate::db::{Db, Key, Layout, Server, Slot, TableName, Topic};
use crate::model::moment::Moment;
use crate::model::text::fingerprint;
use crate::store::home::{Home, if_present, make_folder, replace_file};

pub const TRIAL_FAMILIES: usize = 100;
/// How long a feed is given to show itself.
const WAIT: Duration = Duration::from_secs(3);
const SHORT_WAIT: Duration = Duration::from_millis(100);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A copy that is still there after this long is no longer looked for, since its owner may delete it on purpose.
const WATCHED_FOR: Duration = Duration::from_secs(3600);
const MOST_SAMPLES: usize = 40;
/// The batches that start within this much SQL stay saved, so a small move is safe from a feed of any slowness.
const KEPT_BYTES: u64 = 2 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Sample {
    table: TableName,
    /// In hexadecimal.
    key: String,
    left_at: Moment,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Samples {
    /// The archive's notes of removals when the samples were taken.
    removals: Vec<Option<String>>,
    samples: Vec<Sample>,
    /// The trial batch's rows.
    saved_in: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Untried,
    Waiting(Instant),
    Tried,
}

/// How likely a feed is.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Suspicion {
    /// It would have halted on the lack of a table that stowdeck had to create.
    OwnTable,
    /// Nothing else is connected to the dest, though a script may come and go. The run need not stand still for that:
    /// it saves every batch instead, until the wait is over.
    QuietServer,
    /// Something else is connected, or the dest has rows of the source already.
    BusyServer,
}

#[derive(Debug, Clone)]
pub struct Trial {
    path: PathBuf,
    kept: Samples,
    stage: Stage,
    suspicion: Suspicion,
    /// Every batch is saved until a check after this time.
    saves_until: Option<Instant>,
    /// How much of the script stays, if this run is writing it.
    kept_bytes: Option<u64>,
    checked_at: Instant,
    sampled_at: Instant,
}

async fn removals(archive: &mut Db, request: &Request, members: &[Member]) -> Result<Vec<Option<String>>> {
    let mut notes = Vec::new();
    for member in members {
        for shard in [None, request.shard.as_deref()] {
            notes.push(archive.note(&Slot::of(&member.archive_name, shard).on(Topic::Removal)).await?);
        }
    }
    Ok(notes)
}

impl Trial {
    /// `None` for a move that no feed can harm. The archive's tables and notes exist.
    pub async fn of(
        home: &Home,
        production: &Server,
        archive: &mut Db,
        request: &Request,
        members: &[Member],
        may_be_fed: bool,
    ) -> Result<Option<Self>> {
        if request.direction != Direction::Archive {
            return Ok(None);
        }
        let source = Journal::name(production, &members[0].production.name);
        let pair = fingerprint(&format!(
            "{source}\n{}\n{}\n{:?}\n{:?}",
            archive.server().identity,
            members[0].archive_name,
            request.shard,
            Vec::from_iter(members.iter().map(|member| &member.key))
        ));
        let (path, removals) =
            (home.root.join(format!("trials/{pair}.json")), removals(archive, request, members).await?);
        let earlier = fs::read(&path).ok().and_then(|content| serde_json::from_slice::<Samples>(&content).ok());
        let earlier = earlier.filter(|earlier| earlier.removals == removals);
        let is_own = members.iter().all(|member| member.archive.as_ref().is_some_and(|table| table.own_mark.is_some()));
        let suspicion = match () {
            () if may_be_fed => Suspicion::BusyServer,
            () if is_own => Suspicion::OwnTable,
            () if archive.engine.has_other_sessions().await? => Suspicion::BusyServer,
            () => Suspicion::QuietServer,
        };
        Ok(Some(Self {
            stage: if earlier.is_some() && !may_be_fed { Stage::Tried } else { Stage::Untried },
            kept: earlier.unwrap_or(Samples { removals, ..Samples::default() }),
            suspicion,
            saves_until: None,
            kept_bytes: None,
            checked_at: Instant::now(),
            sampled_at: Instant::now(),
            path,
        }))
    }

    pub fn is_untried(&self) -> bool {
        matches!(self.stage, Stage::Untried)
    }

    /// The cause and the remedy, if the archive has lost a sample.
    pub async fn loss(&self, archive: &mut Db, layouts: &[Layout]) -> Result<Option<String>> {
        for layout in layouts {
            let own = self.kept.samples.iter().filter(|sample| sample.table == *layout.name());
            let keys: Vec<Key> = own.filter_map(|sample| hex::decode(&sample.key).ok()).map(Key::from_bytes).collect();
            let found = rows_under(archive, &layout.keys_only(), &Vec::from_iter(&keys)).await?;
            let Some(lost) = keys.iter().find(|key| !found.contains_key(key)) else { continue };
            let saved = self
                .kept
                .saved_in
                .as_ref()
                .map(|path| format!(" The first rows that left are saved as SQL in {}.", path.display()));
            return Ok(Some(format!(
                "{} has lost its copy of {} since that row left the source. If the source's deletes reach it, as through \
                 replication or change capture, archive to a table that they do not reach.{} If the copy was deleted on purpose, {ADOPT}",
                layout.name(),
                archive.show_named(layout.key_fields(), lost),
                saved.unwrap_or_default()
            )));
        }
        Ok(None)
    }

    /// Comes after a check that found every sample.
    pub fn forget_old_samples(&mut self) -> Result<()> {
        let (before, now) = (self.kept.samples.len(), Moment::now());
        self.kept.samples.retain(|sample| now.since(sample.left_at) < WATCHED_FOR);
        if self.kept.samples.len() == before {
            return Ok(());
        }
        if let Some(path) = self.kept.saved_in.take() {
            if_present(fs::remove_file(path))?;
        }
        self.store()
    }

    fn store(&self) -> Result<()> {
        replace_file(&self.path, &serde_json::to_vec(&self.kept)?)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn wait(&self) -> Duration {
        if self.suspicion == Suspicion::BusyServer { long_wait() } else { SHORT_WAIT }
    }
}

fn long_wait() -> Duration {
    // Tests of other things need not sit it out.
    let is_skipped = cfg!(debug_assertions) && std::env::var_os("STOWDECK_SHORT_TRIALS").is_some();
    if is_skipped { SHORT_WAIT } else { WAIT }
}

fn update<T>(ledger: &Ledger, change: impl FnOnce(&mut Trial) -> T) -> Option<T> {
    ledger.state().trial.as_mut().map(change)
}

pub async fn check(ledger: &Ledger, archive: &mut End) -> Result<()> {
    let Some(trial) = update(ledger, |trial| {
        trial.checked_at = Instant::now();
        trial.clone()
    }) else {
        return Ok(());
    };
    if let Some(loss) = trial.loss(&mut archive.db, &archive.layouts).await? {
        bail!("stopped: {loss}");
    }
    if trial.saves_until.is_some_and(|end| end <= trial.checked_at)
        && let Some((length, path)) = update(ledger, |trial| {
            trial.saves_until = None;
            trial.kept_bytes.filter(|length| *length >= KEPT_BYTES).zip(trial.kept.saved_in.clone())
        })
        .flatten()
    {
        File::options().write(true).open(path)?.set_len(length)?;
    }
    Ok(())
}

pub fn is_check_due(ledger: &Ledger) -> bool {
    update(ledger, |trial| trial.checked_at.elapsed() >= CHECK_EVERY) == Some(true)
}

/// Sits out the wait after the trial batch, and says whether there was one. With `is_last`, no further row depends on it.
pub async fn sit_out(ledger: &Ledger, is_last: bool) -> bool {
    let end = update(ledger, |trial| match (trial.stage, trial.saves_until) {
        (_, Some(end)) if is_last => Some(end),
        (Stage::Waiting(end), _) if !(is_last && trial.suspicion == Suspicion::OwnTable) => Some(end),
        _ => None,
    });
    let Some(end) = end.flatten() else { return false };
    tokio::time::sleep_until(end.into()).await;
    update(ledger, |trial| trial.stage = Stage::Tried);
    true
}

/// Comes before the delete. Saves the families while a feed has yet to be ruled out.
pub fn save_if_early(ledger: &Ledger, production: &mut End, families: &[&Family]) -> Result<()> {
    let wanted = update(ledger, |trial| {
        let has_room = trial.kept_bytes.is_some_and(|length| length < KEPT_BYTES);
        (trial.is_untried() || has_room || trial.saves_until.is_some())
            .then(|| (trial.path.with_extension(""), trial.is_untried()))
    });
    let Some((stem, is_first)) = wanted.flatten() else { return Ok(()) };
    let rows_of = |(table, layout)| {
        (
            layout,
            families
                .iter()
                .flat_map(|family| &family.parts)
                .filter(|part| part.table == table)
                .map(|part| &part.row)
                .collect(),
        )
    };
    let script = production.db.script_of(&Vec::from_iter(production.layouts.iter().enumerate().map(rows_of)))?;
    let path = stem.with_extension(format!("run{}.sql", ledger.context.run));
    let write = || match is_first {
        true => path.parent().map_or(Ok(()), make_folder).and_then(|()| replace_file(&path, script.as_bytes())),
        // Waiting for the disk would hold up every delete, against a feed and a crash of this host at once.
        false => File::options().append(true).open(&path)?.write_all(script.as_bytes()),
    };
    tokio::task::block_in_place(write).with_context(|| format!("cannot write {}", path.display()))?;
    if is_first {
        let earlier = update(ledger, |trial| trial.kept.saved_in.clone()).flatten();
        earlier.filter(|earlier| *earlier != path).map(|earlier| if_present(fs::remove_file(earlier))).transpose()?;
        update(ledger, |trial| {
            trial.kept.saved_in = Some(path);
            trial.saves_until = (trial.suspicion == Suspicion::QuietServer).then(|| Instant::now() + long_wait());
        });
    }
    update(ledger, |trial| {
        let length = trial.kept_bytes.filter(|_| !is_first).unwrap_or(0);
        trial.kept_bytes = Some(if length < KEPT_BYTES { length + script.len() as u64 } else { length });
    });
    Ok(())
}

/// Takes a row of each table from families that have left. `archives` names the tables that hold their copies.
pub fn sample(ledger: &Ledger, archives: &[TableName], left: &[&Family]) -> Result<()> {
    let changed = update(ledger, |trial| {
        if left.is_empty() || !trial.is_untried() && trial.sampled_at.elapsed() < CHECK_EVERY {
            return None;
        }
        for (place, table) in archives.iter().enumerate() {
            let part = left.iter().flat_map(|family| &family.parts).find(|part| part.table == place);
            let sample = part.map(|part| Sample {
                table: table.clone(),
                key: hex::encode(part.key.bytes()),
                left_at: Moment::now(),
            });
            trial.kept.samples.extend(sample);
        }
        // The oldest show a slow feed first, and the newest one that has just started.
        while trial.kept.samples.len() > MOST_SAMPLES {
            trial.kept.samples.remove(MOST_SAMPLES / 2);
        }
        trial.sampled_at = Instant::now();
        trial.is_untried().then(|| {
            trial.stage = Stage::Waiting(Instant::now() + trial.wait());
            trial.clone()
        })
    });
    changed.flatten().map_or(Ok(()), |trial| tokio::task::block_in_place(|| trial.store()))
}

/// Leaves the samples for the next run to look for.
pub fn keep(ledger: &Ledger) -> Result<()> {
    update(ledger, |trial| trial.clone()).filter(|trial| !trial.is_untried()).map_or(Ok(()), |trial| trial.store())
}
