//! Lists the manifests of an archive in files, and the tables that are being worked on.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::archive::dest::{claimed_by, erasing, unclaimed};
use crate::db::TableName;
use crate::files::{Manifest, Storage, records_of, table_folder};

/// The names of an archive's records.
pub struct Records {
    pub manifests: Vec<String>,
    /// The record folders of the tables that a run is moving, or was interrupted on.
    pub busy: BTreeSet<String>,
    pub unclaimed: Vec<String>,
}

/// Tells the names of the records of `table`.
pub fn records_test(table: Option<&str>) -> impl Fn(&String) -> bool {
    let folder = table.and_then(|table| TableName::parse(table, Some(""))).map(|name| table_folder(&name));
    move |name| {
        let own: String = name.split('/').skip(1).take(2).map(|part| format!("/{part}")).collect();
        folder
            .as_ref()
            .is_none_or(|folder| if folder.starts_with('/') { own.ends_with(folder) } else { own[1..] == *folder })
    }
}

impl Records {
    /// `table` is `TABLE` in any database, or `DATABASE.TABLE`.
    pub async fn find(storage: &Storage, table: Option<&str>) -> Result<Self> {
        let is_wanted = records_test(table);
        let names: Vec<String> = storage.list(&records_of(None)).await?.into_iter().filter(is_wanted).collect();
        Ok(Self {
            busy: names
                .iter()
                .filter_map(|name| claimed_by(name).or(erasing::pending_in(name)))
                .map(str::to_owned)
                .collect(),
            unclaimed: unclaimed(&names).cloned().collect(),
            manifests: names.into_iter().filter(|name| Manifest::is_name(name)).collect(),
        })
    }

    /// Whether nothing was at work on the records in `folder` from then until `later`.
    pub fn stood_still(&self, later: &Self, folder: &str) -> bool {
        let stem = format!("{folder}/");
        let [then, now] = [self, later].map(|records| records.manifests.iter().filter(|name| name.starts_with(&stem)));
        !self.busy.contains(folder) && !later.busy.contains(folder) && then.eq(now)
    }

    pub fn require_some(&self, storage: &Storage, table: Option<&str>) -> Result<()> {
        if self.manifests.is_empty() && self.busy.is_empty() {
            let of = table.map(|table| format!(" of {table}")).unwrap_or_default();
            bail!(
                "{} has no manifest{of}; give the dest as it was given to archive, and for a child its parent",
                storage.locate("")
            );
        }
        Ok(())
    }
}
