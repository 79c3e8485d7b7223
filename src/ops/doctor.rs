//! One look at everything that tonight's jobs depend on.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::{channels, connections, hosts, scheduling};
use crate::alert;
use crate::model::{Channel, HostState, Moment, bytes};
use crate::store::Store;

/// A run's journal, keys and output must all find room.
const LEAST_FREE_BYTES: u64 = 200 << 20;
const DELIVERIES_READ: u32 = 1000;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub detail: String,
}

fn finding(subject: impl Into<String>, result: Result<String>) -> Finding {
    Finding { subject: subject.into(), ok: result.is_ok(), detail: result.unwrap_or_else(|error| format!("{error:#}")) }
}

fn home(store: &Store) -> Result<String> {
    let root = store.home.root.display();
    store.home.check_writable()?;
    store.home.check_local()?;
    let disk = rustix::fs::statvfs(&store.home.root)?;
    let free = disk.f_bavail * disk.f_frsize;
    ensure!(free >= LEAST_FREE_BYTES, "{root} has only {} free", bytes(free));
    Ok(format!("{root}, {} free", bytes(free)))
}

async fn scheduler(store: &Store) -> Result<String> {
    let health = scheduling::health(store).await?;
    let state = health.describe(Moment::now());
    ensure!(health.scheduling || !health.needs_scheduler(), "{state}; start `stowdeck daemon`");
    Ok(state)
}

async fn channel(store: &Store, channel: &Channel, send: bool) -> Result<String> {
    if send {
        return channels::test(store, &channel.name).await.map(|()| "took a test alert".to_owned());
    }
    store
        .home
        .secret(&alert::secret_key(&channel.name))?
        .context("its saved target is gone, or was never on this host; add the channel again")?;
    let latest = store.deliveries(DELIVERIES_READ).await?;
    let last =
        latest.into_iter().find(|one| one.channel == channel.name && (one.sent_at.is_some() || one.error.is_some()));
    let Some(last) = last else { return Ok("no recent alert; test it with `stowdeck alert test`".to_owned()) };
    if let Some(error) = last.error {
        bail!("refused its last alert: {error}");
    }
    let sent_at = last.sent_at.unwrap_or(last.next_try);
    Ok(format!("took its last alert at {}", sent_at.local()))
}

/// With `send`, each channel gets a test alert.
pub async fn examine(store: &Store, send: bool) -> Result<Vec<Finding>> {
    let mut findings = vec![finding("home", home(store)), finding("store", store.check().await)];
    if !findings[1].ok {
        return Ok(findings);
    }
    findings.push(finding("scheduler", scheduler(store).await));
    for standing in if store.is_shared() { hosts::list(store).await? } else { Vec::new() } {
        let (host, is_awaited) = (&standing.host, standing.is_awaited());
        let remedy = if is_awaited {
            ", and has unfinished work; start its daemon, or see `stowdeck hosts takeover`"
        } else {
            ""
        };
        let ok = host.state != HostState::Silent && !is_awaited;
        findings.push(Finding {
            subject: format!("host {}", host.name),
            ok,
            detail: format!("{}{remedy}", host.state),
        });
    }
    for note in super::partitions::unfinished(store).await? {
        let detail = format!("{note}; run that archive or purge again, on the table under that name");
        findings.push(Finding { subject: "partition".to_owned(), ok: false, detail });
    }
    for one in connections::test_every(store).await? {
        findings.push(Finding { subject: format!("connection {}", one.name), ok: one.ok, detail: one.detail });
    }
    for one in store.channels().await? {
        findings.push(finding(format!("channel {}", one.name), channel(store, &one, send).await));
    }
    Ok(findings)
}
