//! The binary that the hosts are to run, and whose turn it is to install it.

use std::io::{Read, Write};

use anyhow::Result;

use super::membership::lease_ms;
use super::{Store, audit, sql, to_json};
use crate::model::{Release, Rollout};

const PIECE_BYTES: u64 = 1 << 20;

impl Store {
    /// Replaces any earlier release. It takes no turn, which would hold up the schedules while the binary is sent.
    pub async fn publish(&self, release: &Release, binary: &mut (dyn Read + Send)) -> Result<()> {
        let transaction = self.writers.begin().await?;
        let insert = sql("INSERT INTO releases (published_at, body) VALUES (?, ?)");
        insert.bind(release.published_at).bind(to_json(release)?).run(&*transaction).await?;
        let mut start: u64 = 0;
        while let mut piece = Vec::new()
            && let length @ 1.. = binary.take(PIECE_BYTES).read_to_end(&mut piece)?
        {
            let insert = sql("INSERT INTO release_pieces VALUES (?, ?, ?)").bind(release.published_at);
            insert.bind(start).bind(piece).run(&*transaction).await?;
            start += length as u64;
        }
        sql("DELETE FROM releases WHERE published_at <> ?").bind(release.published_at).run(&*transaction).await?;
        audit::record(&*transaction, "publish", &release.version, &release.sha256).await?;
        transaction.commit().await
    }

    pub async fn rollout(&self) -> Result<Option<Rollout>> {
        self.joined()?;
        let query = sql("SELECT body, error, CASE WHEN turn_until > now_ms() THEN turn END AS turn FROM releases");
        let Some(row) = query.row(&*self.pool).await? else { return Ok(None) };
        Ok(Some(Rollout { release: row.json("body")?, upgrading: row.get("turn")?, stopped: row.get("error")? }))
    }

    pub async fn download(&self, release: &Release, to: &mut (dyn Write + Send)) -> Result<()> {
        let mut start: u64 = 0;
        let piece = |start: u64| {
            sql("SELECT body FROM release_pieces WHERE release = ? AND start = ?")
                .bind(release.published_at)
                .bind(start)
        };
        while let Some(body) = piece(start).value::<Vec<u8>>(&*self.pool).await?.filter(|body| !body.is_empty()) {
            to.write_all(&body)?;
            start += body.len() as u64;
        }
        Ok(())
    }

    /// Takes or keeps the turn for some leases. False while another host has it, or once the rollout has stopped.
    pub async fn take_upgrade_turn(&self, release: &Release, leases: i64) -> Result<bool> {
        let take = "UPDATE releases SET turn = ?1, turn_until = now_ms() + ?2
                    WHERE published_at = ?3 AND error IS NULL AND (turn = ?1 OR turn_until <= now_ms())";
        sql(take).bind(self.host()).bind(leases * lease_ms()).bind(release.published_at).changes(&*self.writers).await
    }

    /// With an error, no other host goes on.
    pub async fn end_upgrade_turn(&self, release: &Release, error: Option<String>) -> Result<()> {
        let end = "UPDATE releases SET turn_until = 0, error = coalesce(error, ?) WHERE published_at = ?";
        sql(end).bind(error).bind(release.published_at).run(&*self.writers).await
    }
}
