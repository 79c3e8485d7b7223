//! Which host's journal may have unfinished work on a table. A pin only routes: the journal, the marker and the server's
//! advisory lock decide.

use anyhow::Result;

use super::membership::lease_ms;
use super::{Row, Store, Target, audit, sql};
use crate::model::{Moment, Pin, duration, refuse};

#[derive(Debug, Clone)]
pub struct NewPin {
    /// The journal's file, which is named after the table and its server's identity.
    pub journal: String,
    /// The table and its server, as the step spells them.
    pub label: String,
    pub run: i64,
    pub shard: Option<String>,
}

fn pin(row: &Row) -> Result<Pin> {
    Ok(Pin {
        table: row.get("label")?,
        host: row.get("host")?,
        run: row.get("run")?,
        job: row.get("job")?,
        shard: row.get("shard")?,
        since: row.get("since")?,
        given_up: row.get("given_up")?,
    })
}

pub(super) async fn save_pin(on: &dyn Target, host: &str, pin: &NewPin) -> Result<()> {
    let save = sql(
        "INSERT INTO pins VALUES (?1, ?2, ?3, ?4, (SELECT job FROM runs WHERE id = ?4), ?5, ?6)
         ON CONFLICT (journal) DO UPDATE SET label = ?2, host = ?3, run = ?4, job = excluded.job, shard = excluded.shard, since = ?6, given_up = 0",
    );
    save.bind(&pin.journal)
        .bind(&pin.label)
        .bind(host)
        .bind(pin.run)
        .bind(pin.shard.clone())
        .bind(Moment::now())
        .run(on)
        .await
}

impl Store {
    /// One for each move, however many tables it has.
    pub async fn pins(&self) -> Result<Vec<Pin>> {
        let query = "SELECT label, host, run, job, shard, min(since) AS since, given_up FROM pins GROUP BY 1, 2, 3, 4, 5, 7 ORDER BY 6";
        sql(query).rows(&*self.pool).await?.iter().map(pin).collect()
    }

    /// Ends a run's claim for good, so that it deletes nothing if it wakes. Refused while it may trust its lease.
    async fn revoke(&self, on: &dyn Target, run: i64) -> Result<()> {
        let settling = sql("SELECT history_since + ? - now_ms() FROM leader").bind(lease_ms());
        if let Some(wait) = settling.value::<i64>(on).await?.and_then(|wait| u64::try_from(wait).ok()) {
            let wait = duration(std::time::Duration::from_millis(wait));
            refuse!("the store has just restarted, so run {run} may still be at work; try again in {wait}");
        }
        self.lose_if_lapsed(on, run).await?;
        if let Some(host) =
            sql("SELECT host FROM runs WHERE id = ? AND ended_at IS NULL").bind(run).value::<String>(on).await?
        {
            refuse!("run {run} is still at work on the host {host}; wait for it, or kill it");
        }
        sql("UPDATE runs SET unsettled = 0 WHERE id = ? AND unsettled = 1").bind(run).run(on).await
    }

    /// Pins tables to this host, where the store is shared.
    pub async fn pin(&self, pins: &[NewPin], takes_over: bool) -> Result<()> {
        let Some(host) = self.host() else { return Ok(()) };
        let transaction = self.write().await?;
        let journals = Vec::from_iter(pins.iter().map(|pin| pin.journal.clone()));
        let others = sql(
            "SELECT pins.*, ended_at IS NULL AND lease_until > now_ms() AS is_held FROM pins LEFT JOIN runs ON id = run
             WHERE journal IN ? AND pins.host <> ?",
        );
        for row in others.bind(&journals[..]).bind(host).rows(&*transaction).await? {
            let Pin { table, host, run, .. } = pin(&row)?;
            if row.is("is_held") {
                refuse!("another run is moving rows of {table}: run {run}, on the host {host}");
            } else if !takes_over {
                refuse!(
                    "{table} is pinned to the host {host}, whose journal has the unfinished work of run {run}. Run it again there so \
                     that it recovers; if that host is gone for good, pass --takeover, or run `stowdeck hosts takeover {host}`"
                );
            }
            self.revoke(&*transaction, run).await?;
            audit::record(&*transaction, "take over", &table, &format!("from {host}, run {run}")).await?;
        }
        for pin in pins {
            save_pin(&*transaction, host, pin).await?;
        }
        transaction.commit().await
    }

    /// With `owes_takeover`, the next run on any host takes the tables over in this one's stead.
    pub async fn unpin(&self, run: i64, label: &str, shard: Option<&String>, owes_takeover: bool) -> Result<()> {
        let Some(host) = self.host() else { return Ok(()) };
        let change = if owes_takeover { "UPDATE pins SET given_up = 2" } else { "DELETE FROM pins" };
        let change = sql(format!("{change} WHERE run = ? AND label = ? AND shard IS NOT DISTINCT FROM ? AND host = ?"));
        change.bind(run).bind(label).bind(shard).bind(host).run(&*self.writers).await
    }

    /// Whether the table is to be taken over from another host.
    pub async fn is_given_up(&self, label: &str) -> Result<bool> {
        let Some(host) = self.host() else { return Ok(false) };
        let query = sql("SELECT 1 FROM pins WHERE label = ? AND (host <> ? AND given_up = 1 OR given_up = 2)")
            .bind(label)
            .bind(host);
        Ok(query.row(&*self.pool).await?.is_some())
    }

    /// Stops waiting for runs of a silent host: their jobs go on elsewhere, and take their tables over.
    pub async fn give_up(&self, host: &str, runs: &[i64], cause: &str) -> Result<()> {
        let transaction = self.write().await?;
        for run in runs {
            self.revoke(&*transaction, *run).await?;
        }
        sql("UPDATE pins SET given_up = 1 WHERE host = ? AND run IN ? AND given_up = 0")
            .bind(host)
            .bind(runs)
            .run(&*transaction)
            .await?;
        audit::record(&*transaction, "give up host", host, cause).await?;
        transaction.commit().await
    }
}
