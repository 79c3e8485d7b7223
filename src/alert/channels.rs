//! Hands one message to a channel: a command, a mail server, or a webhook.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use lettre::message::Mailbox;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::message::{LONGEST_TEXT, Message};
use super::{Undelivered, mail, webhooks};
use crate::model::{Channel, ChannelKind, ChannelSecrets, Invalid, invalid, invalid_key};
use crate::store::Home;

const DEADLINE: Duration = Duration::from_secs(20);

pub fn secret_key(channel: &str) -> String {
    format!("channel {channel}")
}

/// Checks a channel before it is saved, and returns the part of its target that is safe to show.
pub fn check_target(channel: &Channel, target: &str) -> Result<Option<String>, Invalid> {
    let schemes = match channel.kind {
        ChannelKind::Command if target.trim().is_empty() => {
            invalid_key!("target", "is missing: give the command to run")
        }
        ChannelKind::Command => return Ok(None),
        ChannelKind::Mail if channel.to.is_empty() => invalid_key!("to", "is missing: mail needs a recipient"),
        ChannelKind::Mail if channel.from.is_none() => invalid_key!("from", "is missing: mail needs a sender"),
        ChannelKind::Mail => ["smtp", "smtps"],
        _ => ["https", "http"],
    };
    if let Some(address) = channel.to.iter().chain(&channel.from).find(|address| address.parse::<Mailbox>().is_err()) {
        invalid!("{address:?} is not a mail address");
    }
    let Some(url) = Url::parse(target).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_host()) else {
        invalid_key!("target", "must be a URL that starts with {}:// or {}://", schemes[0], schemes[1])
    };
    // A misspelt option would be dropped.
    let is_known = |key: &str, value: &str| match key {
        "tls" => ["required", "opportunistic"].contains(&value),
        _ => key == "ssl-ca" && value.starts_with('/'),
    };
    if channel.kind == ChannelKind::Mail && !url.query_pairs().all(|(key, value)| is_known(&key, &value)) {
        invalid_key!(
            "target",
            "takes the options tls=required or tls=opportunistic, and ssl-ca with a file's full path"
        );
    }
    Ok(url.host_str().map(str::to_owned))
}

/// The process group of a command, which is killed if the wait for it is given up.
struct Unfinished(Option<Pid>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// The alert's text arrives as input and in variables, never as part of the command.
async fn run_command(command: &str, message: &Message<'_>) -> Result<()> {
    let first = &message.0[0].alert;
    let text = message.text(LONGEST_TEXT);
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", command])
        .env("STOWDECK_SUBJECT", message.subject())
        .env("STOWDECK_TEXT", &text)
        .env("STOWDECK_EVENT", first.event.name())
        .env("STOWDECK_JOB", first.job.as_deref().unwrap_or_default())
        .env("STOWDECK_RUN", first.run.map(|run| run.to_string()).unwrap_or_default())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot start the command")?;
    let mut unfinished = Unfinished(child.id().and_then(|id| Pid::from_raw(id as i32)));
    if let Some(mut input) = child.stdin.take() {
        // A command is free not to read its input.
        let _ = input.write_all((text + "\n").as_bytes()).await;
    }
    let status = child.wait().await?;
    unfinished.0 = None;
    status.success().then_some(()).with_context(|| format!("the command failed ({status})"))
}

pub async fn send(home: &Home, channel: &Channel, message: &Message<'_>) -> Result<(), Undelivered> {
    let saved = home.secret(&secret_key(&channel.name))?.context("its saved target is gone; add the channel again")?;
    let secrets: ChannelSecrets =
        serde_json::from_str(&saved.0).ok().context("its saved target is damaged; add the channel again")?;
    let sending = async {
        match channel.kind {
            ChannelKind::Command => Ok(run_command(&secrets.target, message).await?),
            ChannelKind::Mail => mail::send(channel, &secrets.target, message).await,
            kind => webhooks::post(kind, &secrets, message).await,
        }
    };
    tokio::time::timeout(DEADLINE, sending).await.ok().context("no answer within 20s")?
}
