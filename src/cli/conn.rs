//! `conn`.

use clap::Subcommand;
use serde_json::json;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::address::Secret;
use crate::model::text::{bytes, count};
use crate::ops::catalog;
use crate::ops::connections::{self, NewConnection, Tested};
use crate::store::Store;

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
    /// Delete a connection that no job or group uses
    Rm { name: String },
}

pub fn print_tests(tested: &[Tested], format: Format) -> Exit {
    let failed = tested.iter().filter(|one| !one.ok).count();
    if format.json {
        output::json(&tested)?;
    } else {
        // The failures come last, where hundreds of other lines do not hide them.
        tested.iter().filter(|one| one.ok).try_for_each(|one| say(format!("{}: ok, {}", one.name, one.detail)))?;
        tested.iter().filter(|one| !one.ok).for_each(|one| note(format!("{}: failed: {}", one.name, one.detail)));
        if tested.len() > 1 {
            note(format!("{} of {} connections work", tested.len() - failed, tested.len()));
        }
    }
    Ok((failed > 0).into())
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
            Self::Test { names, format } => return print_tests(&connections::test_all(store, &names).await?, format),
            Self::Tables { name, format } if format.json => output::json(&catalog::tables(store, &name).await?)?,
            Self::Tables { name, .. } => {
                let tables = catalog::tables(store, &name).await?.into_iter();
                let rows = tables.map(|table| [table.name, count(table.facts.rows), bytes(table.facts.bytes), if table.has_job { "yes" } else { "no" }.to_owned()]);
                output::table(["TABLE", "ROWS", "SIZE", "ARCHIVE JOB"], rows)?;
            }
            Self::Rm { name } => connections::remove(store, &name).await?,
        }
        Ok(0)
    }
}
