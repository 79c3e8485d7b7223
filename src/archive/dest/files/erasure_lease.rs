//! Lets one erasure at a time rewrite a table's files, since two would each publish a successor of one bundle.
//!
//! Homes share nothing but the files. So each writes its lease there, and only then looks for another's.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::archive::journal::{Journal, home_name};
use crate::db::TableName;
use crate::files::{Storage, records_of};
use crate::model::{Moment, duration, fingerprint, refuse};
use crate::store::{Home, try_lock};

/// Far longer than one bundle takes.
const LASTS: Duration = Duration::from_secs(600);
const RENEW_AFTER: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Holder {
    home: String,
    at: Moment,
}

pub struct ErasureLease {
    storage: Storage,
    root: TableName,
    id: String,
    holder: Holder,
    /// Shows that a lease in this home's name is a dead process's.
    _lock: File,
}

impl ErasureLease {
    pub async fn take(home: &Home, storage: &Storage, root: &TableName) -> Result<Self> {
        home.folder("journals")?;
        let place = storage.locate(&records_of(Some(root)));
        let Some(_lock) = try_lock(&Journal::lock_path(home, &place))? else {
            refuse!("an erasure is rewriting the files of {root}; run this again when it has ended")
        };
        let holder = Holder { home: home_name(home), at: Moment(0) };
        // One home can reach a folder by two paths, which have two locks.
        let id = fingerprint(&format!("{}\n{place}", holder.home));
        let mut lease = Self { storage: storage.clone(), root: root.clone(), id, holder, _lock };
        lease.renew().await.map(|()| lease)
    }

    fn folder(&self) -> String {
        format!("{}/lease", records_of(Some(&self.root)))
    }

    fn name(&self) -> String {
        format!("{}/{}.json", self.folder(), self.id)
    }

    pub async fn renew(&mut self) -> Result<()> {
        let now = Moment::now();
        if self.holder.at > now - RENEW_AFTER {
            return Ok(());
        }
        self.holder.at = now;
        self.storage.put_record(&self.name(), &self.holder).await?;
        let names = self.storage.list(&self.folder()).await?;
        for name in names.iter().filter(|name| name.ends_with(".json") && **name != self.name()) {
            match self.storage.record::<Holder>(name).await? {
                Some(Holder { home, at }) if at > now - LASTS => {
                    self.storage.remove(&self.name()).await?;
                    refuse!(
                        "an erasure from {home} is rewriting the files of {}; run this again when it has ended, or {} after it was killed",
                        self.root,
                        duration(LASTS)
                    );
                }
                Some(_) => self.storage.remove(name).await?,
                None => {}
            }
        }
        Ok(())
    }

    /// Whatever the work has come to.
    pub async fn release_after<T>(self, result: Result<T>) -> Result<T> {
        let released = self.storage.remove(&self.name()).await;
        result.and_then(|done| released.map(|()| done))
    }
}
