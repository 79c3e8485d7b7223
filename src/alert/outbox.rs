//! Sends what is due on a channel, and records when it may be used again.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::message::Message;
use super::{Undelivered, channels};
use crate::model::{Alert, Channel, ChannelKind, Delivery, Event, Moment};
use crate::store::Store;

const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Keeps under each service's limit: 20 a minute for DingTalk and WeCom, one a second for Slack.
fn gap(kind: ChannelKind) -> Duration {
    Duration::from_millis(if matches!(kind, ChannelKind::Dingtalk | ChannelKind::Wecom) { 3500 } else { 1100 })
}

pub async fn deliver(store: Store, channel: Channel, due: Vec<Delivery>) -> Result<()> {
    let refusal = channels::send(&store.home, &channel, &Message(&due)).await.err();
    let attempts = due.iter().map(|delivery| delivery.attempts).max().unwrap_or(0);
    let backoff = |refusal: &Undelivered| {
        Duration::from_secs(1 << attempts.min(10)).min(LONGEST_BACKOFF).max(refusal.wait.min(GIVE_UP_AFTER))
    };
    let now = Moment::now();
    if let Some(refusal) = &refusal {
        tracing::warn!("alert channel {}: {}", channel.name, refusal.cause);
    }
    let failure = refusal.as_ref().filter(|refusal| !refusal.has_reached_others);
    let free_at = now + failure.map_or(Duration::ZERO, backoff).max(gap(channel.kind));
    let error = refusal.as_ref().map(|refusal| refusal.cause.as_str());
    store.record_try(&due, failure.is_none(), error, free_at, now - GIVE_UP_AFTER).await
}

/// Sends at once, past the outbox, so that the operator sees the service's answer.
pub async fn send_test(store: &Store, channel: &Channel) -> Result<()> {
    let now = Moment::now();
    let detail = format!("{} is testing the channel {}", Store::operator(), channel.name);
    let alert = Alert { event: Event::Test, job: None, run: None, subject: "test alert".to_owned(), detail, at: now };
    let test = Delivery {
        id: 0,
        channel: channel.name.clone(),
        alert,
        count: 1,
        state: String::new(),
        attempts: 0,
        next_try: now,
        sent_at: None,
        error: None,
    };
    channels::send(&store.home, channel, &Message(&[test])).await.map_err(|refusal| anyhow!(refusal.cause))
}
