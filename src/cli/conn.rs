//! `conn`.

use clap::Subcommand;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::address::{Secret, is_url};
use crate::model::text::{bytes, count};
use crate::ops::connections::{self, NewConnection};
use crate::runner::places;
use crate::store::Store;

const TESTED_AT_ONCE: usize = 16;

#[derive(Subcommand)]
pub enum Command {
    /// Add a connection; a password in its URL moves to a 0600 file in the home
    Add {
        #[command(flatten)]
        new: NewConnection,
        /// Ask for the password, and save it to a 0600 file in the home
        #[arg(long)]
        ask_password: bool,
        /// Replace the connection of that name
        #[arg(long)]
        replace: bool,
    },
    /// List the connections
    List(Format),
    /// Connect to the named connections, or to all
    Test {
        names: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List a connection's tables, the largest first
    Tables {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a connection that no job uses
    Rm { name: String },
}

async fn test(store: &Store, mut names: Vec<String>, format: Format) -> Exit {
    for name in names.iter().filter(|name| !is_url(name)) {
        places::named(store, name).await?;
    }
    if names.is_empty() {
        names = store.connections().await?.into_iter().map(|connection| connection.name).collect();
    }
    let results: Vec<_> =
        stream::iter(&names).map(|name| connections::test(store, name)).buffered(TESTED_AT_ONCE).collect().await;
    let mut report = Vec::new();
    for (name, result) in names.iter().zip(&results) {
        let (name, detail) = (
            if is_url(name) { "URL" } else { name },
            result.as_ref().map_or_else(|error| format!("{error:#}"), String::clone),
        );
        match (format.json, result.is_ok()) {
            (true, ok) => report.push(json!({ "name": name, "ok": ok, "detail": detail })),
            (false, true) => say(format!("{name}: ok, {detail}"))?,
            (false, false) => note(format!("{name}: failed: {detail}")),
        }
    }
    if format.json {
        output::json(&report)?;
    }
    Ok(results.iter().any(Result::is_err).into())
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Add { new, ask_password, replace } => {
                let typed = ask_password.then(|| rpassword::prompt_password("Password: ")).transpose()?;
                let saved = connections::save(store, new, typed.map(Secret), replace).await?;
                note(format!("saved {}: {}", saved.name, saved.url));
            }
            Self::List(format) if format.json => output::json(&store.connections().await?.iter().map(|one| json!({ "name": one.name, "url": one.url, "password_from": one.password_from.describe() })).collect::<Vec<_>>())?,
            Self::List(_) => output::table(["NAME", "URL", "PASSWORD"], store.connections().await?.into_iter().map(|one| [one.name, one.url, one.password_from.describe()]))?,
            Self::Test { names, format } => return test(store, names, format).await,
            Self::Tables { name, format } if format.json => output::json(&connections::tables(store, &name).await?)?,
            Self::Tables { name, .. } => {
                let tables = connections::tables(store, &name).await?.into_iter();
                let rows = tables.map(|table| [table.name, count(table.facts.rows), bytes(table.facts.bytes), if table.has_job { "yes" } else { "no" }.to_owned()]);
                output::table(["TABLE", "ROWS", "SIZE", "ARCHIVE JOB"], rows)?;
            }
            Self::Rm { name } => connections::remove(store, &name).await?,
        }
        Ok(0)
    }
}
