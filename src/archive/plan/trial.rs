//! Watches for a dest that is fed from the source, and so deletes each copy once its row has left.
//!
//! A feed that started without a snapshot shows no sooner than that. So a new pair of tables starts with one small
//! batch whose rows are saved in the home, and samples of the batches that follow are looked for again and again.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{ADOPT, Member, records};
use crate::archive::journal::Journal;
use crate::archive::{Family, Request, rows_under};
use crate::db::{Db, Key, Layout, Server, Slot, TableName, Topic};
use crate::model::{Direction, Moment, fingerprint};
use crate::store::{Home, if_present, make_folder, replace_file};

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
    #[serde(rename = "left_at")]
    moved_at: Moment,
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
    /// it saves every batch and checks more often instead, until the wait is over.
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
    /// Each run samples its first batch, however short it is.
    sampled_at: Option<Instant>,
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

async fn missing<'k>(archive: &mut Db, layout: &Layout, keys: Vec<&'k Key>) -> Result<Vec<&'k Key>> {
    if !layout.is_keyless() {
        let found = rows_under(archive, &layout.keys_only(), &keys).await?;
        return Ok(keys.into_iter().filter(|key| !found.contains_key(key)).collect());
    }
    // A digest changes with the table's columns, so only the index entry is looked for.
    let mut lost = Vec::new();
    for key in keys {
        lost.extend((!archive.ties_exceed(layout, &[key], 0).await?).then_some(key));
    }
    Ok(lost)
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
        let path = home.root.join(format!("trials/{pair}.json"));
        let removals = removals(archive, request, members).await?;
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
            sampled_at: None,
            path,
        }))
    }

    pub fn is_untried(&self) -> bool {
        matches!(self.stage, Stage::Untried)
    }

    /// The cause and the remedy, if the archive has lost a sample.
    pub async fn loss(&self, request: &Request, archive: &mut Db, layouts: &[Layout]) -> Result<Option<String>> {
        for layout in layouts {
            let own = self.kept.samples.iter().filter(|sample| sample.table == *layout.name());
            let keys: Vec<Key> = own.filter_map(|sample| hex::decode(&sample.key).ok()).map(Key::from_bytes).collect();
            let mut lost = missing(archive, layout, Vec::from_iter(&keys)).await?;
            if !lost.is_empty() {
                for table in records::with_detached(archive, &layout.table).await?.into_iter().skip(1) {
                    lost = missing(archive, &Layout { table: table.into(), ..layout.clone() }, lost).await?;
                }
            }
            let Some(lost) = lost.first() else { continue };
            let saved = |path: &PathBuf| format!(" The first rows that moved are saved as SQL in {}.", path.display());
            let saved = self.kept.saved_in.as_ref().map(saved);
            return Ok(Some(format!(
                "{} has lost its copy of {} since that row was archived. If the source's deletes reach it, as through \
                 replication or change capture, archive to a table that they do not reach.{} If the copy was deleted on purpose, {ADOPT}",
                layout.name(),
                request.show_key(archive, layout, lost),
                saved.unwrap_or_default()
            )));
        }
        Ok(None)
    }

    /// Comes after a check that found every sample.
    pub fn forget_old_samples(&mut self) -> Result<()> {
        let before = self.kept.samples.len();
        let now = Moment::now();
        self.kept.samples.retain(|sample| now.since(sample.moved_at) < WATCHED_FOR);
        if self.kept.samples.len() == before {
            return Ok(());
        }
        if let Some(path) = self.kept.saved_in.take() {
            if_present(fs::remove_file(path))?;
        }
        self.store()
    }

    /// For copies that are about to be withdrawn, since their batch of a partition was cut off.
    pub fn forget_samples(&mut self, layouts: &[Layout], keys: &[Vec<Key>]) -> Result<()> {
        let before = self.kept.samples.len();
        for (layout, keys) in layouts.iter().zip(keys) {
            let keys: HashSet<String> = keys.iter().map(|key| hex::encode(key.bytes())).collect();
            self.kept.samples.retain(|sample| sample.table != *layout.name() || !keys.contains(&sample.key));
        }
        if self.kept.samples.len() == before { Ok(()) } else { self.store() }
    }

    /// Leaves the samples for the next run to look for.
    pub fn keep(&self) -> Result<()> {
        if self.is_untried() { Ok(()) } else { self.store() }
    }

    fn store(&self) -> Result<()> {
        replace_file(&self.path, &serde_json::to_vec(&self.kept)?)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn is_check_due(&self) -> bool {
        self.checked_at.elapsed() >= if self.saves_until.is_some() { SHORT_WAIT } else { CHECK_EVERY }
    }

    /// Returns the trial as it stands, to look for its samples.
    pub fn begin_check(&mut self) -> Self {
        self.checked_at = Instant::now();
        self.clone()
    }

    /// Once a check that `began` after the wait has found every sample, only the first rows stay saved.
    pub fn pass_check(&mut self, began: &Self) -> Result<()> {
        if self.saves_until.take_if(|end| *end <= began.checked_at).is_some()
            && let Some((length, path)) = self.kept_bytes.zip(self.kept.saved_in.as_ref())
            && length >= KEPT_BYTES
        {
            File::options().write(true).open(path)?.set_len(length)?;
        }
        Ok(())
    }

    /// The end of the wait that the next delete must sit out, or with `is_last`, the end of the run.
    pub fn wait(&self, is_last: bool) -> Option<Instant> {
        match (self.stage, self.saves_until) {
            (_, Some(end)) if is_last => Some(end),
            (Stage::Waiting(end), _) if !(is_last && self.suspicion == Suspicion::OwnTable) => Some(end),
            _ => None,
        }
    }

    pub fn end_wait(&mut self) {
        self.stage = Stage::Tried;
    }

    /// Whether rows must be saved before their delete, since a feed has yet to be ruled out.
    pub fn saves_rows(&self) -> bool {
        self.is_untried() || self.saves_until.is_some() || self.kept_bytes.is_some_and(|length| length < KEPT_BYTES)
    }

    pub fn save(&mut self, run: i64, script: &str) -> Result<()> {
        let path = self.path.with_extension(format!("run{run}.sql"));
        let unwritable = || format!("cannot write {}", path.display());
        if self.is_untried() {
            let written =
                path.parent().map_or(Ok(()), make_folder).and_then(|()| replace_file(&path, script.as_bytes()));
            written.with_context(unwritable)?;
            if let Some(earlier) = self.kept.saved_in.replace(path.clone()).filter(|earlier| *earlier != path) {
                if_present(fs::remove_file(earlier))?;
            }
            self.saves_until = (self.suspicion == Suspicion::QuietServer).then(|| Instant::now() + long_wait());
            self.kept_bytes = None;
        } else {
            // Waiting for the disk would slow every delete, against a feed and a crash of this host at once.
            let file = File::options().append(true).open(&path);
            file.and_then(|mut file| file.write_all(script.as_bytes())).with_context(unwritable)?;
        }
        let length = self.kept_bytes.unwrap_or(0);
        self.kept_bytes = Some(if length < KEPT_BYTES { length + script.len() as u64 } else { length });
        Ok(())
    }

    /// Takes a row of each table from families that have moved to the tables `archives`.
    pub fn sample(&mut self, archives: &[TableName], moved: &[&Family]) -> Result<()> {
        if moved.is_empty() || !self.is_untried() && self.sampled_at.is_some_and(|at| at.elapsed() < CHECK_EVERY) {
            return Ok(());
        }
        for (ordinal, table) in archives.iter().enumerate() {
            if let Some(part) = moved.iter().flat_map(|family| &family.parts).find(|part| part.table == ordinal) {
                let key = hex::encode(part.key.bytes());
                self.kept.samples.push(Sample { table: table.clone(), key, moved_at: Moment::now() });
            }
        }
        // The oldest show a slow feed first, and the newest one that has just started.
        while self.kept.samples.len() > MOST_SAMPLES {
            self.kept.samples.remove(MOST_SAMPLES / 2);
        }
        self.sampled_at = Some(Instant::now());
        if !self.is_untried() {
            return Ok(());
        }
        let wait = match self.suspicion {
            Suspicion::OwnTable => SHORT_WAIT,
            Suspicion::QuietServer => Duration::ZERO,
            Suspicion::BusyServer => long_wait(),
        };
        self.stage = Stage::Waiting(Instant::now() + wait);
        self.store()
    }
}

fn long_wait() -> Duration {
    // Tests of other things need not sit it out.
    let is_skipped = cfg!(debug_assertions) && std::env::var_os("STOWDECK_SHORT_TRIALS").is_some();
    if is_skipped { SHORT_WAIT } else { WAIT }
}
