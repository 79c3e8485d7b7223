//! The hosts of a shared store, their heartbeats and their leader.

use anyhow::{Context, Result};

use super::membership::{follow_clock, lease_ms};
use super::{Row, Store, audit, is_locked, sql, to_json};
use crate::model::{Host, HostState, Vitals};

fn host(row: &Row, is_dead: bool) -> Result<Host> {
    let state = match () {
        () if !row.is("agent_pid") => {
            if row.is("slots") {
                HostState::Stopped
            } else {
                HostState::Console
            }
        }
        () if is_dead || !row.is("is_heard") => HostState::Silent,
        () if row.is("is_upgrading") => HostState::Upgrading,
        () if row.is("draining") => HostState::Draining,
        () => HostState::Up,
    };
    Ok(Host {
        name: row.get("name")?,
        state,
        leader: row.is("leads") && !is_dead,
        draining: row.is("draining"),
        tags: row.json("tags")?,
        slots: row.get("slots")?,
        pid: row.get("agent_pid")?,
        last_heartbeat: row.get("heartbeat_at")?,
        vitals: row.json("vitals")?,
    })
}

impl Store {
    /// Of its own agent a host need not wait for a lease to know.
    fn has_no_agent(&self, host: &str) -> bool {
        Some(host) == self.host() && !is_locked(&self.home.scheduler_lock())
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        self.joined()?;
        let query = sql(
            "SELECT hosts.*, heartbeat_at > now_ms() - ? AS is_heard, leader.host = name AND until > now_ms() AS leads,
                EXISTS (SELECT FROM releases WHERE turn = name AND turn_until > now_ms()) AS is_upgrading
             FROM hosts, leader ORDER BY slots = 0, name",
        );
        query
            .bind(lease_ms())
            .rows(&*self.pool)
            .await?
            .iter()
            .map(|row| host(row, self.has_no_agent(row.text("name"))))
            .collect()
    }

    /// The host that leads now.
    pub async fn leader(&self) -> Result<Option<String>> {
        let leader: Option<String> = sql("SELECT host FROM leader WHERE until > now_ms()").value(&*self.pool).await?;
        Ok(leader.filter(|host| !self.has_no_agent(host)))
    }

    /// The heartbeats that the store has had from this host, and the history of its server.
    pub async fn heartbeats(&self) -> Result<(u64, String)> {
        let query = sql("SELECT heartbeats, store_history() AS history FROM hosts WHERE home_id = ?").bind(&*self.id);
        let row = query
            .row(&*self.pool)
            .await?
            .context("this host has been removed from the store; run `stowdeck join` again")?;
        Ok((row.get("heartbeats")?, row.get("history")?))
    }

    pub async fn heartbeat(&self, count: u64, history: &str, vitals: &Vitals) -> Result<()> {
        let update = "UPDATE hosts SET heartbeat_at = now_ms(), heartbeats = ?, history = ?, vitals = ?, agent_pid = ? WHERE home_id = ?";
        let update = sql(update).bind(count).bind(history).bind(to_json(vitals)?).bind(std::process::id());
        update.bind(&*self.id).run(&*self.writers).await?;
        follow_clock(&*self.pool).await
    }

    /// The store for a new term, if no other host leads. Only one process of a home may ask.
    pub async fn lead(&self) -> Result<Option<Self>> {
        if self.leader().await?.is_some_and(|leader| Some(leader.as_str()) != self.host()) {
            return Ok(None);
        }
        let transaction = self.write().await?;
        let take = "UPDATE leader SET host = ?1, term = term + 1, until = now_ms() + ?2 WHERE until <= now_ms() OR host = ?1 RETURNING term";
        let term: Option<i64> = sql(take).bind(self.host()).bind(lease_ms()).value(&*transaction).await?;
        transaction.commit().await?;
        Ok(term.map(|term| Self { term: Some(term), ..self.clone() }))
    }

    /// False once the term is over.
    pub async fn renew_term(&self) -> Result<bool> {
        let renewal = sql("UPDATE leader SET until = now_ms() + ? WHERE term = ? AND host = ? AND until > now_ms()");
        renewal.bind(lease_ms()).bind(self.term).bind(self.host()).changes(&*self.writers).await
    }

    /// Says that this process has stopped as an agent, so that another host leads at once, and none is alerted.
    pub async fn sign_off(&self) -> Result<()> {
        let stop = sql("UPDATE hosts SET agent_pid = NULL WHERE home_id = ? AND agent_pid = ?");
        if self.is_shared() && stop.bind(&*self.id).bind(std::process::id()).changes(&*self.writers).await? {
            sql("UPDATE leader SET until = 0 WHERE host = ?").bind(self.host()).run(&*self.writers).await?;
        }
        Ok(())
    }

    /// False when the login may not change that host.
    pub async fn set_draining(&self, name: &str, is_draining: bool) -> Result<bool> {
        let transaction = self.write().await?;
        let update = sql("UPDATE hosts SET draining = ? WHERE name = ?").bind(is_draining).bind(name);
        if !update.changes(&*transaction).await? {
            return Ok(false);
        }
        audit::record(&*transaction, if is_draining { "drain host" } else { "resume host" }, name, "").await?;
        transaction.commit().await.map(|()| true)
    }

    pub async fn remove_host(&self, name: &str) -> Result<()> {
        let transaction = self.write().await?;
        sql("DELETE FROM hosts WHERE name = ?").bind(name).run(&*transaction).await?;
        audit::record(&*transaction, "delete host", name, "").await?;
        transaction.commit().await
    }
}
