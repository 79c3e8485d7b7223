//! Expiring an archive's oldest files, or its tables of old months and years.

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::files::FileArchive;
use crate::archive::tools::refuse_if_hold_is_left_behind;
use crate::archive::{
    ExpiringTable, ExpiryRule, FileExpiry, drop_expired_tables, expire_files, preview_file_expiry, preview_table_expiry,
};
use crate::db::{Db, TableName};
use crate::model::{Address, Age, Moment, bytes, count, counted, invalid_key, refuse};
use crate::resolve::{self, Holds};
use crate::store::Store;

/// A preview. Carrying it out deletes exactly what it lists.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Expiry {
    Files {
        #[serde(flatten)]
        seen: FileExpiry,
        #[serde(skip)]
        archive: FileArchive,
    },
    Tables {
        cutoff: Date,
        expiring: Vec<ExpiringTable>,
        #[serde(skip)]
        address: Box<Address>,
        warnings: Vec<String>,
    },
}

async fn open(address: &Address) -> Result<Db> {
    crate::archive::tools::tables::connect(address, "expire").await
}

impl Expiry {
    pub async fn preview(store: &Store, archive: FileArchive, age: Age, column: Option<String>) -> Result<Self> {
        let minimum_ages = resolve::minimum_ages(store).await?;
        let address = archive.address(store).await?;
        refuse_if_hold_is_left_behind(store, &address, archive.table.as_deref()).await?;
        let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime())?;
        if address.is_files() {
            let cutoff = cutoff.strftime("%Y-%m-%d %H:%M:%S").to_string();
            let rule = ExpiryRule { cutoff, required_column: column.clone(), column, minimum_ages };
            let seen = preview_file_expiry(store, &archive.open(store).await?, archive.table.as_deref(), rule).await?;
            return Ok(Self::Files { seen, archive });
        }
        let Some(base) = archive.table.as_ref().and_then(|table| TableName::parse(table, address.database())) else {
            invalid_key!("table", "is missing: name the archive without its month or year, as DATABASE.TABLE");
        };
        let (db, by_column) = (&mut open(&address).await?, column.as_deref().map(|column| (column, age)));
        let (expiring, warnings) =
            preview_table_expiry(db, &address, &base, cutoff.date(), by_column, &minimum_ages).await?;
        Ok(Self::Tables { cutoff: cutoff.date(), expiring, address: address.into(), warnings })
    }

    /// A heading, and a row for each file or table that would go.
    pub fn listing(&self) -> ([&'static str; 3], Vec<[String; 3]>) {
        match self {
            Self::Files { seen, .. } => {
                let rows = seen.expiring.iter().flat_map(|bundle| {
                    bundle.files.iter().map(|(path, size)| [path.clone(), bytes(*size), bundle.newest.clone()])
                });
                (["FILE", "SIZE", "NEWEST"], rows.collect())
            }
            Self::Tables { expiring, .. } => {
                let rows = expiring.iter().map(|old| [old.table.clone(), count(old.rows), old.ends.to_string()]);
                (["TABLE", "ABOUT ROWS", "BEFORE"], rows.collect())
            }
        }
    }

    pub fn warnings(&self) -> &[String] {
        match self {
            Self::Files { seen, .. } => &seen.warnings,
            Self::Tables { warnings, .. } => warnings,
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Files { seen, .. } => seen.summary(),
            Self::Tables { expiring, .. } => counted(expiring.len() as u64, "table"),
        }
    }

    pub fn cutoff(&self) -> String {
        match self {
            Self::Files { seen, .. } => format!("{} UTC", seen.cutoff),
            Self::Tables { cutoff, .. } => cutoff.to_string(),
        }
    }

    pub fn why_nothing(&self) -> String {
        match self {
            Self::Files { .. } => format!("no file older than {} can be deleted", self.cutoff()),
            Self::Tables { .. } => format!("no table whose period ended by {} can be dropped", self.cutoff()),
        }
    }

    /// It connects anew, since a server may have ended a connection that waited for the operator's answer.
    pub async fn carry_out(&self, store: &Store) -> Result<()> {
        let dest = match self {
            Self::Files { archive, .. } => resolve::server(&archive.address(store).await?),
            Self::Tables { address, .. } => resolve::server(address),
        };
        let holds = Holds::in_force(store).await?;
        if let Some(hold) = holds.on_work_at(store, &[dest]).await? {
            refuse!("it would delete rows, and is {}", hold.as_reason());
        }
        match self {
            Self::Files { seen, archive } => {
                let storage = archive.open(store).await?;
                // First, so that no deletion goes unrecorded.
                let detail = format!("{}, older than {}", seen.summary(), seen.cutoff);
                store.audit("expire files", &storage.locate(""), &detail).await?;
                expire_files(store, &archive.address(store).await?, &storage, seen).await
            }
            Self::Tables { expiring, address, .. } => {
                drop_expired_tables(store, address, &mut open(address).await?, expiring).await
            }
        }
    }
}
