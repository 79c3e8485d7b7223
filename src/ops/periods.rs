//! Expiring the tables of old months and years.

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::files::FileArchive;
use crate::archive::periods::{ExpiringTable, expire_tables, preview_table_expiry};
use crate::db::{Db, Options, TableName};
use crate::model::address::Address;
use crate::model::invalid;
use crate::model::moment::Moment;
use crate::model::span::Age;
use crate::runner::places;
use crate::store::Store;

#[derive(Debug, Serialize)]
pub struct Expiry {
    pub cutoff: Date,
    pub expiring: Vec<ExpiringTable>,
    #[serde(skip)]
    address: Address,
    #[serde(skip)]
    base: TableName,
}

async fn open(address: &Address) -> Result<Db> {
    Ok(Db::connect(address, &Options { label: "expire".to_owned(), ..Options::default() }).await?)
}

impl Expiry {
    /// `None` when the dest is not a server of tables.
    pub async fn preview(store: &Store, archive: &FileArchive, age: Age) -> Result<Option<Self>> {
        if archive.dest.trim().is_empty() {
            return Ok(None);
        }
        let address = places::resolve(store, &archive.dest).await?;
        if address.holds_files() {
            return Ok(None);
        }
        let Some(base) = archive.table.as_ref().and_then(|table| TableName::parse(table, address.database())) else {
            invalid!("table is missing: name the archive without its month or year, as DATABASE.TABLE");
        };
        let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime())?.date();
        let expiring = preview_table_expiry(&mut open(&address).await?, &base, cutoff).await?;
        Ok(Some(Self { cutoff, expiring, address, base }))
    }

    /// On a new connection, since the server may have ended one that waited for the operator's answer.
    pub async fn carry_out(&self, store: &Store) -> Result<()> {
        expire_tables(store, &mut open(&self.address).await?, &self.base, &self.expiring).await
    }
}
