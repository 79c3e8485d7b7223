//! Bringing a crontab's lines in as jobs.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use crate::import::crontab::{self, Imported};
use crate::import::{inline_secrets, read_commented_text};
use crate::model::Job;
use crate::store::Store;

pub struct Candidate {
    pub imported: Imported,
    /// The job as it may be shown.
    pub public: Job,
    /// An earlier import, or an earlier line, has made this job already.
    pub exists: bool,
}

pub async fn preview(store: &Store, path: &Path, user_column: Option<bool>) -> Result<Vec<Candidate>> {
    let is_system_file =
        path == Path::new("/etc/crontab") || path.parent().is_some_and(|folder| folder.ends_with("cron.d"));
    let text = read_commented_text(path, crontab::LARGEST_BYTES)?;
    let (mut seen, mut candidates) = (HashSet::new(), Vec::new());
    for imported in crontab::parse(&path.display().to_string(), &text, user_column.or(is_system_file.then_some(true)))?
    {
        let mut public = imported.job.clone();
        public.steps.iter_mut().try_for_each(|step| step.strip_passwords().map(drop))?;
        candidates.push(Candidate {
            exists: !seen.insert(public.name.clone()) || store.job(&public.name).await?.is_some(),
            public,
            imported,
        });
    }
    Ok(candidates)
}

pub fn save_secrets(store: &Store, imported: &Imported) -> Result<()> {
    let mut secrets = imported.secrets.iter();
    secrets.try_for_each(|(name, secret)| store.home.save_secret(&inline_secrets::secret_key(name), secret))
}

/// Returns how many jobs were new.
pub async fn import(store: &Store, candidates: Vec<Candidate>, enabled: bool) -> Result<usize> {
    let mut jobs = Vec::new();
    for Candidate { imported, .. } in candidates.into_iter().filter(|candidate| !candidate.exists) {
        save_secrets(store, &imported)?;
        jobs.push(Job { enabled, ..imported.job });
    }
    Ok(super::jobs::apply(store, jobs, "crontab import").await?.len())
}
