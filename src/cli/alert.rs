//! `alert`.

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use super::Exit;
use super::output::{Format, note, or_dash, say};
use crate::import::read_text;
use crate::model::{Channel, Delivery, invalid};
use crate::ops::channels::{self, NewChannel};
use crate::store::Store;

const DELIVERIES_LISTED: u32 = 200;
const LONGEST_TARGET: u64 = 64 << 10;

#[derive(Subcommand)]
pub enum Command {
    /// Add a channel; its target and secret, read from standard input for -, are kept in a 0600 file in the home
    Add {
        #[command(flatten)]
        new: NewChannel,
        /// Change the channel of that name
        #[arg(long)]
        replace: bool,
    },
    /// List the channels
    Channels(Format),
    /// Send a test through the named channels, or through all
    Test { names: Vec<String> },
    /// List what was sent and what is stuck, newest first
    List(Format),
    /// Delete a channel
    Rm { name: String },
}

/// Keeps secrets out of the shell's history. When both come from the input, the signing secret is its last line.
fn fill_from_input(new: &mut NewChannel) -> Result<()> {
    let wanted = (new.target == "-", new.secret.as_deref() == Some("-"));
    if wanted == (false, false) {
        return Ok(());
    }
    let input = read_text(Path::new("-"), LONGEST_TARGET)?;
    match (wanted, input.trim().rsplit_once('\n')) {
        _ if input.trim().is_empty() => invalid!("standard input is empty"),
        ((true, true), None) => invalid!("standard input must have the target on one line and the secret on the next"),
        ((true, true), Some((target, secret))) => {
            (new.target, new.secret) = (target.trim().to_owned(), Some(secret.trim().to_owned()))
        }
        ((true, false), _) => new.target = input.trim().to_owned(),
        ((false, _), _) => new.secret = Some(input.trim().to_owned()),
    }
    Ok(())
}

async fn test(store: &Store, mut names: Vec<String>) -> Exit {
    if names.is_empty() {
        names = store.channels().await?.into_iter().map(|channel| channel.name).collect();
    }
    if names.is_empty() {
        invalid!("there is no channel yet; add one with `stowdeck alert add`");
    }
    let mut exit = 0;
    for name in names {
        channels::get(store, &name).await?;
        match channels::test(store, &name).await {
            Ok(()) => say(format!("{name}: sent"))?,
            Err(error) => {
                note(format!("{name}: failed: {error:#}"));
                exit = 1;
            }
        }
    }
    Ok(exit)
}

fn channel_row(channel: Channel) -> [String; 4] {
    [channel.name.clone(), channel.kind.name().to_owned(), channel.events_text(), or_dash(channel.host)]
}

fn delivery_row(one: Delivery) -> [String; 6] {
    [
        one.alert.at.local(),
        one.channel,
        one.state,
        one.count.to_string(),
        one.alert.subject,
        one.error.unwrap_or_default(),
    ]
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Add { mut new, replace } => {
                fill_from_input(&mut new)?;
                let name = new.name.clone();
                channels::save(store, new, replace).await?;
                note(format!("saved {name}; `stowdeck alert test` sends a test"));
            }
            Self::Channels(format) => {
                format.list(store.channels().await?, ["NAME", "KIND", "EVENTS", "HOST"], channel_row)?
            }
            Self::Test { names } => return test(store, names).await,
            Self::List(format) => {
                let header = ["TIME", "CHANNEL", "STATE", "TIMES", "ALERT", "ERROR"];
                format.list(store.deliveries(DELIVERIES_LISTED).await?, header, delivery_row)?;
            }
            Self::Rm { name } => channels::remove(store, &name).await?,
        }
        Ok(0)
    }
}
