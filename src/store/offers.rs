//! The runs that are offered to this host.

use anyhow::Result;

use super::membership::lease_ms;
use super::{Store, sql, to_json};
use crate::model::Moment;

pub struct Offer {
    pub run: i64,
    /// How often it has been offered, this time included.
    pub launches: u32,
    /// As it was saved, with any keys that this version does not know.
    pub definition: String,
    declined: std::collections::BTreeMap<String, (Moment, String)>,
}

const STANDS: &str =
    " WHERE id = ? AND launches = ? AND status = 'queued' AND admitted = 1 AND pulled = 0 AND host = ?";

impl Store {
    /// An ad-hoc run is never among them, since any operator may write its definition.
    pub async fn offers(&self) -> Result<Vec<Offer>> {
        let query = "SELECT id, launches, definition, declined FROM runs
                     WHERE status = 'queued' AND admitted = 1 AND pulled = 0 AND host = ? AND job IS NOT NULL ORDER BY id";
        let offer = |row: &super::Row| {
            let (run, launches) = (row.get("id")?, row.get("launches")?);
            Ok(Offer { run, launches, definition: row.get("definition")?, declined: row.json("declined")? })
        };
        sql(query).bind(self.host()).rows(&*self.pool).await?.iter().map(offer).collect()
    }

    /// False when the offer no longer stands.
    pub async fn accept(&self, offer: &Offer) -> Result<bool> {
        let update = sql("UPDATE runs SET pulled = 1, lease_until = now_ms() + ?").bind(lease_ms()).and(STANDS);
        update.bind(offer.run).bind(offer.launches).bind(self.host()).changes(&*self.writers).await
    }

    pub async fn decline(&self, mut offer: Offer, cause: String) -> Result<()> {
        offer.declined.insert(self.joined()?.name.clone(), (Moment::now(), cause));
        let update =
            sql("UPDATE runs SET admitted = 0, host = NULL, launches = launches - 1, declined = ?").and(STANDS);
        let update = update.bind(to_json(&offer.declined)?).bind(offer.run).bind(offer.launches).bind(self.host());
        update.run(&*self.writers).await
    }

    /// Takes back an offer that was not answered in time. It counts as no launch, since no process was started.
    pub async fn withdraw_offer(&self, run: i64) -> Result<()> {
        let update = "UPDATE runs SET admitted = 0, host = NULL, launches = launches - 1
                      WHERE id = ? AND status = 'queued' AND admitted = 1 AND pulled = 0 AND lease_until < now_ms()";
        sql(update).bind(run).run(&*self.writers).await
    }
}
