//! Setting up and testing alert channels.

use anyhow::{Result, bail};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::alert;
use crate::model::{
    Channel, ChannelKind, ChannelSecrets, Event, Invalid, Secret, check_name, invalid, invalid_key, not_valid,
    suggestion,
};
use crate::store::Store;

/// As a job's only alert channel, it means none.
pub const NO_CHANNEL: &str = "none";

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct NewChannel {
    /// Name that jobs use for it
    #[serde(default)]
    pub name: String,
    /// The kind of service
    pub kind: ChannelKind,
    /// The webhook's URL, smtp://user:password@host:587?tls=required, or the command to run
    #[serde(default)]
    #[arg(default_value = "", hide_default_value = true)]
    pub target: String,
    /// Signing secret, for DingTalk and Feishu
    #[arg(long, value_name = "SECRET")]
    pub secret: Option<String>,
    /// Events to send; by default all
    #[arg(long, value_delimiter = ',')]
    #[serde(default)]
    pub events: Vec<Event>,
    /// Sender's address, for mail
    #[arg(long, value_name = "ADDRESS")]
    pub from: Option<String>,
    /// Recipients, for mail
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    #[serde(default)]
    pub to: Vec<String>,
}

pub async fn get(store: &Store, name: &str) -> Result<Channel> {
    let channels = store.channels().await?;
    match channels.iter().find(|channel| channel.name == name) {
        Some(channel) => Ok(channel.clone()),
        None => invalid!(
            "there is no alert channel {name:?}{}",
            suggestion(name, channels.iter().map(|channel| channel.name.as_str()))
        ),
    }
}

/// A replaced channel keeps its target and its secret where none is given.
pub async fn save(store: &Store, new: NewChannel, replace: bool) -> Result<()> {
    check_name("channel", &new.name).map_err(not_valid("name"))?;
    if new.name == NO_CHANNEL {
        invalid_key!("name", "{NO_CHANNEL:?} is how a job asks for no alerts; choose another");
    }
    let replaced = store.channels().await?.into_iter().find(|channel| channel.name == new.name);
    if replaced.is_some() && !replace {
        bail!(Invalid::taken("name", format!("{:?} is taken", new.name)));
    }
    if new.secret.is_some() && !matches!(new.kind, ChannelKind::Dingtalk | ChannelKind::Feishu) {
        invalid_key!("secret", "is only for dingtalk and feishu; a {} channel signs nothing", new.kind.name());
    }
    let key = alert::secret_key(&new.name);
    // Another kind's target is of no use: a URL would be run as a command.
    let saved = if replaced.as_ref().is_some_and(|old| old.kind == new.kind) { store.home.secret(&key)? } else { None };
    let old: ChannelSecrets = saved.and_then(|saved| serde_json::from_str(&saved.0).ok()).unwrap_or_default();
    let secrets = ChannelSecrets {
        target: if new.target.is_empty() { old.target } else { new.target },
        signing_key: new.secret.or(old.signing_key),
    };
    let mut channel =
        Channel { name: new.name, kind: new.kind, host: None, events: new.events, from: new.from, to: new.to };
    channel.host = alert::check_target(&channel, &secrets.target)?;
    store.home.save_secret(&key, &Secret(serde_json::to_string(&secrets)?))?;
    // A host that may change no channel still needs the target.
    if replaced.as_ref() != Some(&channel) {
        store.save_channel(&channel).await?;
    }
    store.forget_pace(&channel.name).await?;
    store.audit("save channel", &channel.name, channel.kind.name()).await
}

pub async fn remove(store: &Store, name: &str) -> Result<()> {
    get(store, name).await?;
    if let Some(stored) = store.jobs().await?.iter().find(|stored| stored.job.alert.iter().any(|used| used == name)) {
        anyhow::bail!("the job {} sends its alerts to {name}; change it first", stored.job.name);
    }
    store.remove_channel(name).await?;
    store.home.forget_secret(&alert::secret_key(name))?;
    store.audit("delete channel", name, "").await
}

pub async fn test(store: &Store, name: &str) -> Result<()> {
    alert::send_test(store, &get(store, name).await?).await
}
