//! `conn`.

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::{Connection, Secret, bytes, count};
use crate::ops::catalog::{self, CatalogEntry};
use crate::ops::connections::{self, NewConnection, Tested};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Add a connection; a password in its URL moves to a 0600 file in the home
    Add {
        #[command(flatten)]
        new: Box<NewConnection>,
        /// Ask for the password, and save it to a 0600 file in the home
        #[arg(long)]
        ask_password: bool,
        /// Replace the connection of that name
        #[arg(long)]
        replace: bool,
    },
    /// Save a connection's password, or a URL's, in this home; it is asked for, or read from standard input
    Password { name: String },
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

fn list(connections: Vec<Connection>, format: Format) -> Result<()> {
    let rows = connections.into_iter().map(|one| [one.name, one.url, one.password_from.describe()]);
    if !format.json {
        return output::table(["NAME", "URL", "PASSWORD"], rows);
    }
    let objects = rows.map(|[name, url, password]| json!({ "name": name, "url": url, "password_from": password }));
    output::json(&objects.collect::<Vec<_>>())
}

fn table_row(table: CatalogEntry) -> [String; 4] {
    let has_job = if table.has_job { "yes" } else { "no" };
    [table.name, count(table.facts.rows), bytes(table.facts.bytes), has_job.to_owned()]
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Add { new, ask_password, replace } => {
                let typed = ask_password.then(|| rpassword::prompt_password("Password: ")).transpose()?;
                let saved = connections::save(store, *new, typed.map(Secret), replace).await?;
                note(format!("saved {}: {}", saved.name, saved.url));
            }
            Self::Password { name } => {
                let password = match output::can_ask() {
                    true => rpassword::prompt_password("Password: ")?,
                    false => std::io::stdin().lines().next().context("standard input has no password")??,
                };
                connections::save_password(store, &name, &Secret(password)).await?;
            }
            Self::List(format) => list(store.connections().await?, format)?,
            Self::Test { names, format } if names.is_empty() => {
                return print_tests(&connections::test_every(store).await?, format);
            }
            Self::Test { names, format } => return print_tests(&connections::test_all(store, &names).await?, format),
            Self::Tables { name, format } => {
                let tables = catalog::tables(store, &name).await?;
                format.list(tables, ["TABLE", "ROWS", "SIZE", "ARCHIVE JOB"], table_row)?;
            }
            Self::Rm { name } => connections::remove(store, &name).await?,
        }
        Ok(0)
    }
}
