//! Runs' files in a shared store. Each file only grows, and has one writer, which sends it on in pieces. Any other
//! host copies what it wants to read into its own home.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::Result;

use super::home::numbered_in;
use super::run_files::UNSENT;
use super::{RunFiles, Store, if_present, is_locked, make_folder, sql};

const PIECE_BYTES: u64 = 256 << 10;
const PIECES_AT_ONCE: u32 = 8;

/// Which of a run's files are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Output,
    Unmoved,
    RunningOut,
    Keys,
}

impl Contents {
    /// A name comes from the store, so it must not lead out of the run's folder.
    fn of(name: &str) -> Option<Self> {
        match name {
            "output.log" => Some(Self::Output),
            "left.jsonl" => Some(Self::Unmoved),
            "running-out.jsonl" => Some(Self::RunningOut),
            _ => (name.ends_with(".jsonl") && !name.contains('/')).then_some(Self::Keys),
        }
    }
}

impl Store {
    async fn sent_lengths(&self, run: i64) -> Result<HashMap<String, u64>> {
        let query = sql("SELECT name, max(start + length(body)) AS length FROM run_pieces WHERE run = ? GROUP BY 1");
        query.bind(run).rows(&*self.pool).await?.iter().map(|row| Ok((row.get("name")?, row.get("length")?))).collect()
    }

    /// A run's files, of which `contents` have all that its host has sent.
    pub async fn run_files(&self, run: i64, contents: Contents) -> Result<RunFiles> {
        let files = self.home.run(run);
        let sent = if self.is_shared() { self.sent_lengths(run).await? } else { HashMap::new() };
        for (name, length) in sent.into_iter().filter(|(name, _)| Contents::of(name) == Some(contents)) {
            make_folder(&files.folder)?;
            let file = OpenOptions::new()
                .create(true)
                .truncate(false)
                .write(true)
                .mode(0o600)
                .open(files.folder.join(&name))?;
            while let own = file.metadata()?.len()
                && own < length
            {
                let query = "SELECT start, body FROM run_pieces WHERE run = ? AND name = ? AND start + length(body) > ? ORDER BY start LIMIT ?";
                let pieces = sql(query).bind(run).bind(&name).bind(own).bind(PIECES_AT_ONCE).rows(&*self.pool).await?;
                if pieces.is_empty() {
                    break;
                }
                for piece in pieces {
                    file.write_all_at(&piece.get::<Vec<u8>>("body")?, piece.get("start")?)?;
                }
            }
        }
        Ok(files)
    }

    /// Sends what the home has of a run's files, and the store lacks.
    pub async fn send_files(&self, run: i64) -> Result<()> {
        let sent = self.sent_lengths(run).await?;
        for entry in fs::read_dir(self.home.run(run).folder).into_iter().flatten().flatten() {
            let Some(name) = entry.file_name().into_string().ok().filter(|name| Contents::of(name).is_some()) else {
                continue;
            };
            let (file, mut start) = (File::open(entry.path())?, sent.get(&name).copied().unwrap_or(0));
            let length = file.metadata()?.len();
            while start < length {
                let mut body = vec![0; (length - start).min(PIECE_BYTES) as usize];
                file.read_exact_at(&mut body, start)?;
                let end = start + body.len() as u64;
                // Of two senders, the one whose piece is not taken leaves the rest to the other.
                let insert = sql(
                    "INSERT INTO run_pieces SELECT id, ?2, ?3, ?4 FROM runs WHERE id = ?1 AND ?3 = coalesce(
                        (SELECT start + length(body) FROM run_pieces WHERE run = ?1 AND name = ?2 ORDER BY start DESC LIMIT 1), 0)
                     ON CONFLICT DO NOTHING",
                );
                if !insert.bind(run).bind(&name).bind(start).bind(body).changes(&*self.writers).await? {
                    break;
                }
                start = end;
            }
        }
        Ok(())
    }

    /// Sends the files of runs that have no process to do it, such as the keys that a recovery has credited to one.
    pub async fn send_unsent_files(&self) -> Result<()> {
        for (run, mark) in numbered_in(&self.home.root.join(UNSENT)) {
            let files = self.home.run(run);
            if is_locked(&files.lock_path()) {
                continue;
            }
            let bytes = files.bytes();
            self.send_files(run).await?;
            if_present(fs::remove_file(mark))?;
            if files.bytes() != bytes {
                files.mark_unsent()?;
            }
        }
        Ok(())
    }

    /// Removes this home's files of the oldest runs, once retention has removed theirs from the store.
    pub async fn forget_stray_files(&self) -> Result<()> {
        for (_, thousand) in numbered_in(&self.home.root.join("runs")) {
            let own = Vec::from_iter(numbered_in(&thousand).into_iter().map(|(run, _)| run));
            let stray = sql("SELECT value FROM ? AS own LEFT JOIN runs ON id = value
                 WHERE value < (SELECT max(id) FROM runs) AND (id IS NULL OR bytes = 0 AND ended_at IS NOT NULL)");
            for run in stray.bind(&own[..]).column::<i64>(&*self.pool).await? {
                if self.home.claim(run)?.is_none() && !self.home.root.join(format!("{UNSENT}/{run}")).exists() {
                    self.home.run(run).remove()?;
                }
            }
            if thousand.exists() {
                break;
            }
        }
        Ok(())
    }
}
